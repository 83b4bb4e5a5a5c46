"""What `allocation="dra"` changes in a release's values, and what it refuses or warns of."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gpufleet.core import kinds
from gpufleet.core.chart.lines import LINES
from gpufleet.core.chart.values import ChartValues
from gpufleet.core.findings import Finding, Problems, Severity
from gpufleet.core.kube import labels
from gpufleet.core.kube.taints import Taint
from gpufleet.core.pools.claims import DEVICE_PLUGIN, DRA
from gpufleet.core.pools.pool import Pool
from gpufleet.core.rules.base import error_rule, warning_rule
from gpufleet.core.values import Setting, leaves

IGNORED_UNDER_DRA = error_rule("ignored-under-dra", on=[kinds.OPERATOR])(
    "The release has `allocation` set to `dra`, and its `values` set up something that a "
    "GPUCluster does not have, such as the toolkit, the device plugin, GFD or the MIG manager.",
    "Remove it from values, or set allocation to device-plugin.",
)
DRA_EXPERIMENTAL = warning_rule("dra-experimental", on=[kinds.OPERATOR])(
    "NVIDIA calls the GPUCluster experimental, and supports no move to it or from it in place.",
    "Try it on a cluster that you can rebuild, then waive this rule.",
)
DRA_AUTOSCALING = warning_rule("dra-autoscaling", on=[kinds.OPERATOR], pools=True)(
    "An autoscaler may not know that a pool's nodes satisfy a claim, so a pod with one stays "
    "pending. That rests on users' reports. Running nodes still serve claims.",
    "Do as the finding says, or keep a node in the pool.",
)
DRA_CONTROLLER_KEEPS_NODE = warning_rule(
    "dra-controller-keeps-node", on=[kinds.OPERATOR], pools=True
)(
    "With ComputeDomains on, NVIDIA runs a controller that tolerates the pools' taints, and has no "
    "setting for where it runs. Karpenter and EksClusterAutoscaler remove only empty nodes, so "
    "that pod's node stays.",
    "Give the pool a PreferNoSchedule taint, which sends the controller to another node if there "
    "is one. Or set draDriver.computeDomains.enabled to false in values.",
)

COMPUTE_DOMAINS_OFF = Setting(
    "draDriver.computeDomains.enabled",
    False,
    "No pool has NVLink between nodes, and the controller for that could keep a GPU node running.",
)
CONTROLLER = "nvidia-dra-driver-controller"
CONTROLLER_TAINT = Taint("gpufleet.io/gpu-work", "only", "PreferNoSchedule")
"""The operands are given no toleration for it, so the controller avoids the nodes that have it."""

_SWITCH = "gpuCluster.deployCR"
_KEY = "allocation"


def check_pools_agree(allocation: str, pools: Sequence[Pool], problems: Problems) -> None:
    for pool in pools:
        if pool.allocation not in (None, allocation):
            message = f"Pool {pool.name!r} has {pool.allocation}, and the release has {allocation}."
            problems.add(_KEY, message, "Give both the same allocation.", pool.name)


def check_allocation(
    allocation: str, pools: Sequence[Pool], chart_version: str, problems: Problems
) -> None:
    """Refuses what no waiver could make work."""
    check_pools_agree(allocation, pools, problems)
    if allocation != DRA:
        return
    if not ChartValues({}, chart_version).can_use_dra:
        fit = (it.release for it in LINES.values() if ChartValues({}, it.release).can_use_dra)
        message = f"Chart {chart_version} has no GPUCluster, which DRA needs."
        problems.add("chart_version", message, f"Use {next(fit)} or newer.")
    if any(pool.platform.uses_olm for pool in pools):
        message = "gpufleet installs DRA only with NVIDIA's chart, and not through OLM."
        problems.add(_KEY, message, f"Set allocation to {DEVICE_PLUGIN}.")


def settings(derived: Iterable[Setting], pools: Sequence[Pool]) -> Iterator[Setting]:
    yield Setting(_SWITCH, True, "A GPUCluster hands out the GPUs through DRA.")
    yield Setting("clusterPolicy.deployCR", False, "The GPUCluster takes its place.")
    if any(map(_can_shrink, pools)) and not any(map(_may_have_nvlink_between_nodes, pools)):
        yield COMPUTE_DOMAINS_OFF
    yield from (it for it in derived if not ChartValues.is_ignored_under_dra(it.key))


def findings(
    found: Iterable[Finding],
    pools: Sequence[Pool],
    values: ChartValues,
    overrides: Mapping[str, Any],
) -> list[Finding]:
    """Returns the findings of a release under DRA, given what the usual rules have `found`."""
    own = [*_ignored_values(values, overrides), *_warnings(pools)]
    own += controller_findings(pools) if values.on(COMPUTE_DOMAINS_OFF.key) else ()
    kept = [
        _as_certain(it, pools)
        for it in found
        # This rule's warnings are errors here.
        if not (it.rule == "setting-has-no-effect" and ChartValues.is_ignored_under_dra(it.key))
    ]
    return [*kept, *own]


def controller_findings(pools: Sequence[Pool]) -> Iterator[Finding]:
    """Warns of each pool on which the controller of ComputeDomains could keep a node."""
    # The other clouds' autoscalers move that pod if it fits elsewhere.
    for pool in (it for it in pools if it.platform.lacks_autoscaler and _can_shrink(it)):
        if all(taint.repels for taint in pool.taints):
            message = (
                f"NVIDIA's controller can land on pool {pool.name!r}, and keep a node running."
            )
            fix = (
                f"Add {CONTROLLER_TAINT} to the pool's taints. If no job uses a ComputeDomain, set "
                f"{COMPUTE_DOMAINS_OFF.key} to false instead."
            )
            yield DRA_CONTROLLER_KEEPS_NODE.finding("taints", message, fix, pool.name)


def _can_shrink(pool: Pool) -> bool:
    return pool.min_size is not None and pool.min_size != pool.max_size


def _is_karpenters(pool: Pool) -> bool:
    return pool.platform.has_karpenter and pool.min_size == 0 and pool.max_size is None


def _may_have_nvlink_between_nodes(pool: Pool) -> bool:
    """Only boards with a Grace CPU have it. A Karpenter pool that names no types starts none."""
    return any(gpu.has_grace_cpu for gpu in pool.gpus) if pool.gpus else not _is_karpenters(pool)


def turned_on_by_values(values: ChartValues) -> Iterator[Finding]:
    if values.uses_dra:
        message = (
            "The values turn on DRA, which NVIDIA calls experimental. Without allocation, some of "
            "its checks do not run, and a stack exports resources that no node offers."
        )
        yield DRA_EXPERIMENTAL.finding(_SWITCH, message, f"Set allocation to {DRA}.")


def _as_certain(finding: Finding, pools: Sequence[Pool]) -> Finding:
    """Makes `two-owners` an error. A program would have told us if the image's plugin were off."""
    if (finding.rule, finding.key) != ("two-owners", _SWITCH):
        return finding
    is_clouds = any(pool.cloud_plugin for pool in pools)
    fix = "Remove gke_driver or cloud_plugin." if is_clouds else finding.fix
    return replace(finding, severity=Severity.ERROR, key=_KEY, fix=fix)


def _ignored_values(values: ChartValues, overrides: Mapping[str, Any]) -> Iterator[Finding]:
    if not values.on(_SWITCH):
        message = "The values turn off the GPUCluster that allocation asks for."
        yield IGNORED_UNDER_DRA.finding(_SWITCH, message)
    for key, value in leaves(overrides):
        turns_off = value is False and key.endswith(("enabled", "Enabled"))
        is_stated = not (turns_off or value in (None, {}, [], values.default(key)))
        if is_stated and ChartValues.is_ignored_under_dra(key):
            yield IGNORED_UNDER_DRA.finding(key, f"A GPUCluster ignores {key}.")


def _warnings(pools: Sequence[Pool]) -> Iterator[Finding]:
    message = "NVIDIA calls its operator's DRA mode experimental."
    if undocumented := {it.platform.family for it in pools if not it.platform.dra_is_documented}:
        message += f" It gives no procedure for {undocumented.pop().upper()}."
    yield DRA_EXPERIMENTAL.finding(_KEY, message)
    for pool in pools:
        if pool.runs_containers and (found := _autoscaler_trouble(pool)):
            yield DRA_AUTOSCALING.finding(_KEY, *found, pool=pool.name)


def _autoscaler_trouble(pool: Pool) -> tuple[str, str] | None:
    set_it = "Set allocation to dra on the pool too."
    if labels.AWS_ACCELERATOR in pool.node_labels:
        message = (
            f"The nodes of pool {pool.name!r} have the label {labels.AWS_ACCELERATOR}. The cluster "
            f"autoscaler takes such a node for broken while it offers no {labels.GPU_RESOURCE}."
        )
        return message, "Remove the label." if pool.allocation else set_it
    if not _can_shrink(pool):
        return None
    if needed := pool.platform.dra_node_labels:
        message = f"The autoscaler starts no node of pool {pool.name!r} for a claim."
        return None if needed.items() <= pool.node_labels.items() else (message, set_it)
    if pool.min_size:
        return None
    if _is_karpenters(pool):
        message = (
            f"Before 1.15, Karpenter starts no node of pool {pool.name!r} for a claim. Neither "
            "does the cluster autoscaler, while a pool has none."
        )
        return message, "Turn Karpenter's settings.enableDRA on, then waive this rule."
    message = f"While pool {pool.name!r} has no node, its autoscaler starts none for a claim."
    return message, "Set min_size to 1 or more."
