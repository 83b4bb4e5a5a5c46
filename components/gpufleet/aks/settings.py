"""The arguments of AksGpuNodePool, and the pool that they describe."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, Required, cast

from pydantic import BeforeValidator

from gpufleet.arguments.pools import (
    AutoscalingSettings,
    OperatorDriverSettings,
    Pool,
    PoolComponentSettings,
    described_pool,
    max_size_of,
    with_gpu_taint,
)
from gpufleet.arguments.types import GpuModel, Identifier, NodeCount
from gpufleet.arguments.validation import default
from gpufleet.core import kinds
from gpufleet.core.catalog.azure_sizes import Size, resolve_size
from gpufleet.core.catalog.gpus import Gpu
from gpufleet.core.catalog.platforms import PLATFORMS
from gpufleet.core.findings import Finding, Problems
from gpufleet.core.kube.labels import INSTANCE_TYPES
from gpufleet.core.kube.taints import Taint
from gpufleet.core.rules.base import error_rule, warning_rule
from gpufleet.core.versions import minor_of

IMAGE_NOT_FOR_CLUSTER = warning_rule("image-not-for-cluster", on=[kinds.AKS])(
    "AKS offers each version of Ubuntu for a range of Kubernetes versions: 22.04 up to 1.36, and "
    "24.04 from 1.32 to 1.38. It would refuse to create or upgrade this pool.",
    "Choose another `image`, which replaces the pool.",
)
LABEL_RESERVED = error_rule("label-reserved", on=[kinds.AKS])(
    "AKS sets some labels on every node, such as `agentpool` and `accelerator`, and refuses a pool "
    "that states one. A deployed pool keeps a label that AKS has accepted.",
    "Use a key of your own. To select the pool's nodes, use its `node_selector`.",
)

_PLATFORM = PLATFORMS["aks"]
SPOT_TAINT = Taint.parse(str(_PLATFORM.spot_taint))
_RESERVED_PREFIXES = ("kubernetes.azure.com/", "kubernetes.io/")
_RESERVED_LABELS = (
    *("accelerator", "agentpool", "storageprofile", "storagetier"),
    *("topology.kubernetes.io/region", "topology.kubernetes.io/zone", *INSTANCE_TYPES),
)
_MOST_NODES = 1000

AksLogin = Literal["azurecli", "spn", "msi", "workloadidentity", "admin"]
_Zone = Annotated[Literal["1", "2", "3", "4"], BeforeValidator(str)]


class NodeImage(NamedTuple):
    os_sku: str
    os: str
    kubernetes_minors: range
    is_ubuntu: bool = True


# AKS's plain `Ubuntu` follows the Kubernetes version, and would change the driver's image with it.
IMAGES = {
    "ubuntu-24.04": NodeImage("Ubuntu2404", "ubuntu 24.04", range(32, 39)),
    "ubuntu-22.04": NodeImage("Ubuntu2204", "ubuntu 22.04", range(37)),
    "azure-linux": NodeImage("AzureLinux", "azurelinux 3.0", range(100), is_ubuntu=False),
}


class AksPoolSettings(
    PoolComponentSettings, AutoscalingSettings, OperatorDriverSettings, total=False
):
    vm_size: Required[str]
    """A size with NVIDIA GPUs, such as `Standard_NC24ads_A100_v4`."""
    image: Annotated[
        Literal["ubuntu-24.04", "ubuntu-22.04", "azure-linux"], default("ubuntu-24.04")
    ]
    """The nodes' OS."""
    aks_driver: Annotated[bool | None, default(None)]
    """Have AKS install [the driver](aks.md#the-driver) and the toolkit. Default: true only for
    Azure Linux, and for sizes that need the GRID driver."""
    spot: Annotated[bool, default(False)]
    """Use Spot VMs, at up to the regular price. AKS taints them."""
    zones: Annotated[Sequence[_Zone] | None, default(None, min_length=1)]
    """Availability zones, such as `["1", "2"]`. Default: wherever the region has room."""
    subnet_id: Annotated[Identifier | None, default(None)]
    """The nodes' subnet. Default: that of the cluster's first pool."""
    pod_subnet_id: Annotated[Identifier | None, default(None)]
    """The [pods' subnet](aks.md#subnets), on a cluster whose pools have one. Default: the one that
    the pool has, or else that of the cluster's system nodes."""
    capacity_reservation_group_id: Annotated[Identifier | None, default(None)]
    """Start the nodes in this group's reservations."""
    proximity_placement_group_id: Annotated[Identifier | None, default(None)]
    """Keep the nodes close together, in this existing group. Needs at most one zone."""
    disk_size_gib: Annotated[int, default(200, ge=50, le=2048)]
    """The OS disk, which holds container images."""
    max_surge: Annotated[NodeCount | None, default(None)]
    """Extra nodes in an upgrade, such as `1` or `25%`. Default: 10%, or none on a reservation."""
    max_unavailable: Annotated[NodeCount | None, default(None)]
    """Nodes that an upgrade may stop at once, in place of a surge. Default: 1 on a reservation."""
    tags: Annotated[Mapping[str, Identifier], default({})]
    """Azure tags for the pool's scale set."""
    gpu: Annotated[GpuModel | None, default(None)]
    """The GPU of a size that gpufleet does not know."""
    gpu_count: Annotated[int | None, default(None, ge=1)]
    """The number of GPUs on a size that gpufleet does not know. Default: 1."""


class AksGpuNodePoolArgs(AksPoolSettings, total=False):
    cluster_name: Required[Identifier]
    """An existing AKS cluster."""
    resource_group: Required[Identifier]
    """The cluster's resource group."""
    login: Annotated[AksLogin | None, default(None)]
    """How `kubeconfig` [logs in](aks.md#login) where the cluster uses Entra ID. Default: as the
    provider does."""


def describe(name: str, args: AksPoolSettings, problems: Problems) -> Pool:
    stated = cast(Gpu | None, args["gpu"])
    vm_size, size = resolve_size(args["vm_size"], problems, stated, args["gpu_count"])
    image = IMAGES[args["image"]]
    _check_limits(args, problems)
    if size and size.needs_ubuntu and not image.is_ubuntu:
        problems.add("image", f"AKS runs only Ubuntu on {vm_size}.", "Remove image.")
    has_aks_driver = _uses_aks_driver(args, size)
    if has_aks_driver and args["driver_version"] is not None:
        message = "AKS installs this pool's driver, and picks its version."
        problems.add("driver_version", message, "Remove driver_version.")
    return described_pool(
        name,
        _PLATFORM.name,
        args,
        problems,
        os=image.os,
        gpu=size.gpu if size else None,
        gpu_count=size.gpu_count if size else None,
        machine_types=[vm_size],
        max_size=max_size_of(args),
        host_driver=has_aks_driver,
        host_toolkit=has_aks_driver,
        driver_version=None if has_aks_driver else args["driver_version"],
        taints=with_gpu_taint([*([str(SPOT_TAINT)] if args["spot"] else []), *args["taints"]]),
    )


def _uses_aks_driver(args: AksPoolSettings, size: Size | None) -> bool:
    """Whether AKS installs the driver. By default it does where the operator cannot."""
    # NVIDIA publishes neither a GRID guest driver nor a driver image for Azure Linux.
    if args["aks_driver"] is not None:
        return args["aks_driver"]
    return bool(size and size.is_vgpu) or not IMAGES[args["image"]].is_ubuntu


def _check_limits(args: AksPoolSettings, problems: Problems) -> None:
    for key in args["labels"]:
        if key.startswith(_RESERVED_PREFIXES):
            problems.add("labels", f"AKS reserves the label {key}.", "Use another prefix.")
    if max_size_of(args) > _MOST_NODES:
        problems.add("max_size", f"An AKS pool has at most {_MOST_NODES} nodes.", "Lower it.")
    upgrade = [key for key in ("max_surge", "max_unavailable") if args.get(key) is not None]
    if upgrade and args["spot"]:
        problems.add(upgrade[0], "AKS refuses it on a Spot pool.", f"Remove {upgrade[0]} or spot.")
    elif len(upgrade) > 1:
        message = "AKS takes either max_surge or max_unavailable."
        problems.add("max_surge", message, "Remove one of the two settings.")
    if args["spot"] and args["capacity_reservation_group_id"] is not None:
        fix = "Remove spot or capacity_reservation_group_id."
        problems.add("spot", "Spot VMs cannot use a reservation.", fix)
    if args["proximity_placement_group_id"] is not None and len(set(args["zones"] or ())) > 1:
        message = "A proximity placement group is in one zone."
        problems.add("zones", message, "List only the group's zone.")


def label_findings(keys: Iterable[str]) -> Iterator[Finding]:
    for key in keys:
        if key in _RESERVED_LABELS:
            yield LABEL_RESERVED.finding("labels", f"AKS reserves the label {key}.")


def image_findings(args: AksPoolSettings, cluster_version: Any) -> Iterator[Finding]:
    """Warns if AKS does not offer the pool's image for the cluster's version, if that is known."""
    minors, version = IMAGES[args["image"]].kubernetes_minors, minor_of(cluster_version)
    if version and version[1] not in minors:
        message = f"AKS does not offer {args['image']} on Kubernetes {cluster_version}."
        yield IMAGE_NOT_FOR_CLUSTER.finding("image", message)
