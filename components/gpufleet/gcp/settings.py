"""The arguments of GcpSpotGpuPool."""

from collections.abc import Sequence
from typing import Annotated, Literal, Required, cast

from gpufleet.arguments.pools import (
    AllocationSettings,
    AutoscalingSettings,
    OperatorDriverSettings,
    PoolComponentSettings,
)
from gpufleet.arguments.types import GpuModel, Identifier
from gpufleet.arguments.validation import default

GkeLogin = Literal["application-default", "gcloud"]


class GcpPoolSettings(
    PoolComponentSettings,
    AutoscalingSettings,
    AllocationSettings,
    OperatorDriverSettings,
    total=False,
):
    machine_type: Required[str]
    """An N1 type, or one with GPUs built in, such as `g2-standard-8`."""
    gpu_type: Annotated[str | None, default(None)]
    """The accelerator, such as `nvidia-tesla-t4`. Required on N1; otherwise the machine's own."""
    gpu_count: Annotated[int | None, default(None, ge=1)]
    """GPUs on each node. Default: 1 on N1; otherwise the machine's own."""
    image: Annotated[Literal["ubuntu", "cos"] | None, default(None)]
    """The nodes' OS. `ubuntu` gets the operator's driver, and `cos` gets Google's. Default:
    `ubuntu`, or `cos` with `rdma` or GKE's latest driver."""
    gke_driver: Annotated[Literal["default", "latest"] | None, default(None)]
    """Use [GKE's own driver](gke.md#the-driver), in this version, and its device plugin."""
    spot: Annotated[bool | None, default(None)]
    """Use Spot VMs, and taint them as such. Default: true, unless the pool has `reservation`,
    `flex_start` or `queued_provisioning`."""
    reservation: Annotated[Identifier | None, default(None)]
    """The name of the [reservation](gke.md#capacity) to use, or of one of its blocks."""
    flex_start: Annotated[bool, default(False)]
    """Use flex-start VMs, which wait for capacity and run for up to 7 days. They are tainted
    `cloud.google.com/gke-flex-start`."""
    max_run_seconds: Annotated[int | None, default(None, ge=600, le=7 * 24 * 60 * 60)]
    """How long a flex-start node may run. Default: 7 days."""
    queued_provisioning: Annotated[bool, default(False)]
    """Start all the nodes for a ProvisioningRequest at once. It usually goes with `flex_start`. GKE
    taints the nodes `cloud.google.com/gke-queued`."""
    rdma: Annotated[bool, default(False)]
    """Gives A3 Ultra or A4 nodes their [RDMA interfaces](training.md#rdma). Needs one zone."""
    gvnic: Annotated[bool | None, default(None)]
    """Use Google's faster virtual NIC, which needs `cos`. Default: only with `rdma`."""
    compact_placement: Annotated[bool | None, default(None)]
    """Keep the nodes close together. Needs one zone. Default: only with `placement_policy`."""
    placement_policy: Annotated[Identifier | None, default(None)]
    """An existing resource policy for the nodes' placement, such as a reservation's."""
    local_ssd_count: Annotated[int | None, default(None, ge=1)]
    """Local SSDs for images and `emptyDir` volumes. Default: those that the machine comes with."""
    max_surge: Annotated[int | None, default(None, ge=0)]
    """Extra nodes during an upgrade. Default: 1, or 0 with `reservation` or `max_unavailable`."""
    max_unavailable: Annotated[int | None, default(None, ge=0)]
    """Nodes that an upgrade may stop at once. Default: 1 if there is no surge, and otherwise 0."""
    auto_upgrade: Annotated[bool | None, default(None)]
    """GKE upgrades the nodes. A cluster on a release channel refuses false. Default: GKE's."""
    zones: Annotated[Sequence[str] | None, default(None, min_length=1)]
    """The nodes' zones, which must offer the GPU. Default: all of the cluster's zones."""
    disk_size_gib: Annotated[int, default(200, ge=50)]
    """The boot disk, which holds container images."""
    service_account: Annotated[Identifier | None, default(None)]
    """The nodes' service account. Default: the project's Compute Engine one."""
    gpu: Annotated[GpuModel | None, default(None)]
    """The GPU of a machine type that gpufleet does not know."""


class GcpSpotGpuPoolArgs(GcpPoolSettings, total=False):
    cluster_name: Required[Identifier]
    """An existing GKE Standard cluster."""
    location: Annotated[Identifier | None, default(None)]
    """The cluster's region or zone. Default: the provider's."""
    project: Annotated[Identifier | None, default(None)]
    """The cluster's project. Default: the provider's."""
    login: Annotated[GkeLogin | None, default(None)]
    """Whose credentials `kubeconfig` uses: `application-default`, or the account of `gcloud`.
    Default: the first, unless the provider has credentials of its own."""


def completed(args: GcpSpotGpuPoolArgs) -> GcpSpotGpuPoolArgs:
    """Returns `args` with the defaults that follow from other settings."""
    is_flexible = args["flex_start"] or args["queued_provisioning"]
    is_compact = args["compact_placement"] or args["placement_policy"] is not None
    location = args["location"]
    is_one_zone = args["rdma"] or is_compact or args["reservation"] is not None
    is_zonal = isinstance(location, str) and location.count("-") == 2
    defaults = {
        "image": "cos" if args["rdma"] or args["gke_driver"] == "latest" else "ubuntu",
        "spot": args["reservation"] is None and not is_flexible,
        "gvnic": args["rdma"],
        "compact_placement": is_compact,
        "zones": [location] if is_one_zone and is_zonal else None,
    }
    unset = {key: value for key, value in defaults.items() if args.get(key) is None}
    return cast(GcpSpotGpuPoolArgs, {**args, **unset})
