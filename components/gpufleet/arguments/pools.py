"""Settings that every pool component has."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, cast

from pydantic import SkipValidation
from typing_extensions import TypedDict

from gpufleet.arguments.types import GpuModel, Labels
from gpufleet.arguments.validation import default, strict_keys
from gpufleet.core.findings import Problems, Refused
from gpufleet.core.kube.labels import GPU_RESOURCE
from gpufleet.core.kube.taints import GPU_TAINT
from gpufleet.core.pools.parsing import check_registration_labels
from gpufleet.core.pools.pool import Pool
from gpufleet.core.pools.sharing import SharingSetting


@strict_keys
class NodeSettings(TypedDict, total=False):
    labels: Annotated[Labels, default({})]
    """Node labels, besides those that gpufleet sets."""
    taints: Annotated[Sequence[str], default([])]
    """Node taints as `key=value:Effect`, besides those that gpufleet sets."""


@strict_keys
class GpuNodeSettings(NodeSettings, total=False):
    sharing: Annotated[SharingSetting | None, SkipValidation, default(None)]
    """[Shares](sharing.md) each GPU: replicas such as `4` or `{"mps": 4}`, or a MIG profile."""


@strict_keys
class BarePoolSettings(GpuNodeSettings, total=False):
    """The arguments of Pool, as config gives them."""

    os: str
    gpu: GpuModel
    gpu_count: int
    relabels_nodes: bool
    workload: str
    driver_version: str
    host_driver: bool
    host_toolkit: bool
    pci_ids: Sequence[str]
    vgpu_profile: str
    vgpu_manager_image: str
    node_selector: Labels


def bare_pools(
    pools: Mapping[str, BarePoolSettings], platform: str, problems: Problems, key: str = "pools"
) -> list[Pool]:
    """:param platform: For the pools that name none."""
    described = []
    for name, settings in pools.items():
        with problems.within(f"{key}.{name}"):
            described.append(Pool(name, **cast(Any, {"platform": platform, **settings})))
    return described


def with_gpu_taint(taints: Sequence[str]) -> list[str]:
    """The default GPU taint, unless one of these has its key."""
    has_own = any(taint.startswith((f"{GPU_RESOURCE}=", f"{GPU_RESOURCE}:")) for taint in taints)
    return [*taints] if has_own else [str(GPU_TAINT), *taints]


def checked_pool(name: str, platform: str, problems: Problems, **settings: Any) -> Pool:
    """The pool. If it cannot be described, refuses with the earlier problems too."""
    try:
        pool = Pool(name, platform, **{"relabels_nodes": True, **settings})
    except Refused as refused:
        problems.findings += refused.findings
        raise problems.refusal() from None
    check_registration_labels(pool.labels, problems)
    return pool


def check_size(min_size: int, max_size: int, problems: Problems) -> None:
    if min_size > max_size:
        message = f"min_size is {min_size}, above max_size, which is {max_size}."
        problems.add("min_size", message, f"Raise max_size to {min_size} or more.")
