"""A pool's settings, each declared once, and the public constructor that takes them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Unpack

from pydantic import Field
from typing_extensions import TypedDict

from gpufleet.arguments.types import Allocation, GpuModels, LabelSelector, Sharing, UncheckedLabels
from gpufleet.arguments.validation import default, strict_keys, validated
from gpufleet.core.catalog.platforms import PLATFORMS
from gpufleet.core.findings import Problems, Refused
from gpufleet.core.kube.labels import GPU_RESOURCE
from gpufleet.core.kube.taints import GPU_TAINT
from gpufleet.core.pools import network
from gpufleet.core.pools import pool as core
from gpufleet.core.pools.parsing import check_registration_labels, several
from gpufleet.core.values import from_pulumi
from gpufleet.engine.errors import refusals_name_the


@strict_keys
class NodeSettings(TypedDict, total=False):
    labels: Annotated[UncheckedLabels, default({})]
    """Node labels, besides those that gpufleet sets."""
    taints: Annotated[Sequence[str], default([])]
    """Node taints as `key=value:Effect`, besides those that gpufleet sets."""


class CommonPoolSettings(NodeSettings, total=False):
    """What `Pool` and every pool component take."""

    sharing: Annotated[Sharing | None, default(None)]
    """[Shares](sharing.md) each GPU: replicas such as `4` or `{"mps": 4}`, or a MIG profile."""
    protect_workloads: Annotated[bool | None, default(None)]
    """By default an edit that evicts GPU pods is [stopped](changing-a-fleet.md#protection) if any
    run. True stops it always, and `destroy` too. False only announces it."""
    accept: Annotated[Sequence[str], default([])]
    """Tokens that [accept such an edit](changing-a-fleet.md#accepting-an-edit), once."""
    upcoming_taints: Annotated[Sequence[str], default([])]
    """Taints that the [operands](concepts.md#operand) tolerate now, so that a later update can add
    them to `taints`."""


@strict_keys
class DriverUpgrade(TypedDict, total=False):
    max_parallel: Annotated[int | None, default(None, ge=1)]
    """How many nodes change their driver at once. Default: 1."""
    wait_for: Annotated[LabelSelector | None, default(None)]
    """A label selector, such as `app=train`. A node waits until its matching pods have finished."""
    delete_scratch_data: Annotated[bool, default(False)]
    """Evict GPU pods that keep data in an `emptyDir` on disk. That data is lost."""
    delete_bare_pods: Annotated[bool, default(False)]
    """Evict GPU pods that have no controller to start them again."""


class OperatorDriverSettings(TypedDict, total=False):
    """The settings of a pool whose driver the operator can install."""

    driver_version: Annotated[str | None, default(None)]
    """The driver version that the operator installs. Default: `driver.version` in the release's
    `values`, or else gpufleet's [pinned version](operator.md#drivers) for the GPU."""
    driver_upgrade: Annotated[DriverUpgrade | None, default(None)]
    """How a [rollout](changing-a-fleet.md#changing-a-driver) of that driver treats this pool."""


class PoolComponentSettings(CommonPoolSettings, total=False):
    waive: Annotated[Sequence[str], default([])]
    """Names of [rules](rules.md) to skip for this pool, among those that its component reports."""


@strict_keys
class AutoscalingSettings(TypedDict, total=False):
    min_size: Annotated[int, default(0, ge=0)]
    """The fewest nodes, over all zones. A new pool starts with this many."""
    max_size: Annotated[int | None, default(None, ge=1)]
    """The most nodes, over all zones. Default: 4, or `min_size` if that is more."""


class AllocationSettings(TypedDict, total=False):
    allocation: Annotated[Allocation | None, default(None)]
    """Set it to `dra` if the release uses DRA, so that [the autoscaler](dra.md#autoscaling) does
    not wait for `nvidia.com/gpu`."""


def max_size_of(args: AutoscalingSettings) -> int:
    return args["max_size"] or max(4, args["min_size"])


class PoolSettings(CommonPoolSettings, AllocationSettings, OperatorDriverSettings, total=False):
    os: str | None
    """The nodes' OS, such as `ubuntu 22.04` or `Amazon Linux 2023`. Default: the platform's usual
    OS."""
    gpu: GpuModels | None
    """The GPU model, or a list of models. Without it, the checks that depend on the GPU are
    skipped."""
    gpu_count: Annotated[int | None, Field(ge=1)]
    """GPUs on each node. Without it, `count_per_node` is None."""
    machine_types: Sequence[str]
    """The nodes' instance or machine types. The rules judge them, but they do not imply `gpu`."""
    secure_boot: bool
    """The nodes use secure boot, so their kernel loads only signed modules."""
    runtime: str | None
    """The container runtime and its version, such as `containerd://1.7.27`."""
    kernel: str | None
    """What `uname -r` prints on the nodes, such as `6.8.0-1031-aws`."""
    min_size: Annotated[int | None, Field(ge=0)]
    """The fewest nodes. Above zero, the CUDA check waits for a node and is never skipped."""
    max_size: Annotated[int | None, Field(ge=0)]
    """The most nodes."""
    node_selector: UncheckedLabels | None
    """Labels that already pick out these nodes and no others. Default: `gpufleet.io/pool` with the
    pool's name, which you must then give the nodes."""
    implied_labels: bool | None
    """False if the nodes lack the labels that gpufleet gives nodes of this platform and workload.
    The rules then judge the pool without them."""
    relabels_nodes: bool
    """True if your own tooling applies a change of `node_labels` to the running nodes. A change of
    `sharing` then need not restart the device plugin on the other pools."""
    workload: str
    """`container` (the default), `vm-passthrough` or `vm-vgpu`."""
    host_driver: bool
    """The hosts bring their own driver."""
    image_driver_branch: Annotated[int | None, Field(ge=100, le=999)]
    """A driver branch that the node image has besides the platform's usual one, such as 595."""
    host_toolkit: bool
    """The hosts bring their own container toolkit."""
    cloud_plugin: bool
    """GKE's own driver and device plugin run on the nodes, and the operator adds the rest."""
    efa_count: Annotated[int | None, Field(ge=1)]
    """EFA devices on each EKS node. The release then [installs their plugin](training.md)."""
    rdma_count: Annotated[int | None, Field(ge=1)]
    """RDMA interfaces that GKE's DRANET offers on each node. The release then installs gIB,
    Google's NCCL plugin."""
    pci_ids: Sequence[str]
    """The cards' PCI IDs, such as `10de:2330`, for KubeVirt."""
    vgpu_profile: str | None
    """For `vm-vgpu`: a profile such as `A10-12Q`, or the device's whole name."""
    vgpu_manager_image: str | None
    """For `vm-vgpu`: your vGPU manager image, with no OS in its tag."""


@dataclass(frozen=True, init=False, eq=False)
class Pool(core.Pool):
    """Describes nodes, and creates nothing. Nodes made elsewhere must carry its `node_labels`."""

    resource_limits = property(network.resource_limits)
    pod_spec = property(network.pod_spec)
    claim_template = property(network.claim_template)
    gpu_claim_template = property(network.gpu_claim_template)
    claim_pod_spec = property(network.claim_pod_spec)

    @refusals_name_the("pool")
    def __init__(self, name: str, platform: str, **settings: Unpack[PoolSettings]) -> None:
        given: dict[str, Any] = {**settings}
        for key in given.keys() & {
            "taints",
            "upcoming_taints",
            "pci_ids",
            "machine_types",
            "accept",
        }:
            given[key] = [str(item) for item in several(given[key])]
        if "gpu" in given:
            given["gpu"] = [*several(given["gpu"])]
        typed = validated(f"Pool {name!r}", PoolSettings, from_pulumi(given), strict=True)
        super().__init__(name, platform, **typed)


def described_pool(
    name: str, platform: str, args: Mapping[str, Any], problems: Problems, **derived: Any
) -> Pool:
    """Returns a component's pool. If it is refused, `problems` is reported with the refusal.

    Every argument that is also a setting of Pool is passed on, so a component cannot forget one.
    :param derived: What the component works out. It replaces an argument of the same name.
    """
    shared = {key: value for key, value in args.items() if key in PoolSettings.__annotations__}
    settings: Any = {"relabels_nodes": True, **shared, **derived}
    if PLATFORMS[platform].kubelet_sets_labels:
        check_registration_labels(settings["labels"], problems)
    try:
        return Pool(name, platform, **settings)
    except Refused as refused:
        raise Refused(problems.subject, [*problems.findings, *refused.findings]) from None


def with_gpu_taint(taints: Sequence[str]) -> list[str]:
    """Adds the default GPU taint, unless one of these taints has its key."""
    has_own = any(taint.startswith((f"{GPU_RESOURCE}=", f"{GPU_RESOURCE}:")) for taint in taints)
    return [*taints] if has_own else [str(GPU_TAINT), *taints]
