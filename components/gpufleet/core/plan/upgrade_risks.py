"""Changes to a deployed operator that NVIDIA does not support, or that need care."""

from collections.abc import Iterator, Sequence

from gpufleet.core import kinds
from gpufleet.core.chart.lines import LINES, sound_chart
from gpufleet.core.findings import Finding
from gpufleet.core.plan.driver_changes import AUTO_UPGRADE, PER_POOL
from gpufleet.core.plan.release import NRI
from gpufleet.core.plan.release_impact import Installed, has_shared_driver, waits_for_restart
from gpufleet.core.pools.claims import DEVICE_PLUGIN, DRA
from gpufleet.core.pools.pool import Pool
from gpufleet.core.rules.base import error_rule, warning_rule
from gpufleet.core.text import listed
from gpufleet.core.versions import is_before, line_of

CHART_LINE_SKIPPED = warning_rule("chart-line-skipped", on=[kinds.OPERATOR])(
    "NVIDIA supports upgrading the operator by one chart line at a time, such as 25.10 to 26.3.",
    "Take one update for each chart line.",
)
CHART_DOWNGRADED = error_rule("chart-downgraded", on=[kinds.OPERATOR])(
    "The chart goes back to an older chart line. Its hook puts the older CRDs back, and the "
    "operator's objects lose the fields that those CRDs lack.",
    "Set `chart_version` to the version that runs.",
)
CRDS_NOT_UPGRADED = warning_rule("crds-not-upgraded", on=[kinds.OPERATOR])(
    "Helm never upgrades CRDs, so the chart has a hook that does. With the hook off, the API "
    "server silently drops the fields that the new chart line adds.",
    "Remove operator.upgradeCRD from values, or apply the new chart's crds folder first.",
)
RUNTIME_CLASS_DELETED = error_rule("runtime-class-deleted", on=[kinds.OPERATOR])(
    "With NRI on, the operator deletes its RuntimeClass, and Kubernetes refuses new pods that name "
    "it.",
    "First remove runtimeClassName from your GPU workloads, and then waive this rule.",
)
DRIVERS_MOVE_AT_ONCE = error_rule("drivers-move-at-once", on=[kinds.OPERATOR])(
    "The operator would delete every driver pod together, and not one node at a time. Before chart "
    "26.7 it does so in the move from one shared driver to a driver for each pool. Chart 26.7 can "
    "do so as it starts, if gpufleet cannot label the nodes first. It is only a warning for the "
    "move from the chart's default NVIDIADriver, which no version makes gradually.",
    "Reach chart 26.7 with the shared driver, and move in a later update.",
)
ALLOCATION_CHANGED = error_rule("allocation-changed", on=[kinds.OPERATOR])(
    "A running release would move between the device plugin and DRA. NVIDIA supports neither "
    "move: the chart leaves a GPUCluster behind, and running pods hold GPUs that the other side "
    "does not know to be taken.",
    "Undo the change, and use a new cluster. Or stop all GPU work, delete its claims, remove the "
    "release in one update, and add it again in the next.",
)
DRIVER_CHANGE_DEFERRED = warning_rule("driver-change-deferred", on=[kinds.OPERATOR], pools=True)(
    "A pool's driver or vGPU manager changes, but the operator will not restart its pods. So the "
    "running nodes keep the old one, and new nodes get the new one.",
    "Turn `autoUpgrade` on, or empty each node in turn and delete its driver pod.",
)

_RESTART_DRIVER = "On each node in turn, stop the GPU pods and then delete the driver's pod."
_RESTART_VGPU_MANAGER = (
    "On each node in turn, stop the virtual machines and then delete the vGPU manager's pod."
)


def version_risks(old: str, new: str) -> Iterator[Finding]:
    change = f"The chart goes from {old} to {new}"
    if is_before(old, next(iter(LINES))):
        return  # A chart from NVIDIA's repository on GitHub has a placeholder for a version.
    if skipped := [it for it in LINES if is_before(old, it) and is_before(it, line_of(new))]:
        fix = f"Set chart_version to {LINES[skipped[0]].release} for one update first."
        message = f"{change}, which skips chart line {listed(skipped)}."
        yield CHART_LINE_SKIPPED.finding("chart_version", message, fix)
    elif is_before(new, line_of(old)):
        message = f"{change}, an older chart line."
        fix = f"To stay on the line that runs, set chart_version to {sound_chart(old)}."
        yield CHART_DOWNGRADED.finding("chart_version", message, fix)


def value_risks(old: Installed, new: Installed) -> Iterator[Finding]:
    before, after = old.chart_values, new.chart_values
    if is_before(old.version, line_of(new.version)) and not after.on("operator.upgradeCRD"):
        message = f"The cluster would keep the CRDs of {old.version} under {new.version}."
        yield CRDS_NOT_UPGRADED.finding("operator.upgradeCRD", message)
    if before.uses_dra != after.uses_dra:
        was, now = (DRA, DEVICE_PLUGIN) if before.uses_dra else (DEVICE_PLUGIN, DRA)
        message = f"The release runs with {was}, and this update would change that to {now}."
        yield ALLOCATION_CHANGED.finding("allocation", message)
    if after.on(NRI) and not before.on(NRI):
        name = before.get("operator.runtimeClass")
        message = f"This update turns NRI on, so the operator deletes the RuntimeClass {name}."
        yield RUNTIME_CLASS_DELETED.finding(NRI, message)
    if has_shared_driver(old) and new.drivers and not before.line.moves_drivers_gradually:
        message = f"Operator {old.version} takes the shared driver off every node at once."
        yield DRIVERS_MOVE_AT_ONCE.finding(PER_POOL, message)


def driver_risks(old: Installed, new: Installed, pools: Sequence[Pool]) -> Iterator[Finding]:
    """Warns where a driver does not change node by node, as a user would expect it to."""
    for pool in waits_for_restart(old, new, pools):
        if pool.vgpu_manager_image:
            reason, fix = "never restarts a vGPU manager", _RESTART_VGPU_MANAGER
        elif new.chart_values.on(AUTO_UPGRADE):
            reason, fix = "upgrades no such driver while sandboxWorkloads is on", _RESTART_DRIVER
        else:
            reason = "has autoUpgrade off"
            fix = f"Set {AUTO_UPGRADE} to true when its GPU pods may be evicted."
        message = (
            f"The running nodes of pool {pool.name!r} keep their present driver, because the "
            f"operator {reason}. New nodes get the changed one."
        )
        yield DRIVER_CHANGE_DEFERRED.finding("pools", message, fix, pool.name)
    moving = [it.name for it in pools if it.name in new.drivers.keys() - old.drivers.keys()]
    if moving and old.chart_values.has_default_driver:
        message = (
            f"The operator takes the chart's default driver off every node of {listed(moving)} at "
            "once. It cordons none of them, and does not wait for their GPU pods."
        )
        fix = "Drain those nodes first, or move them one by one as docs/adoption.md describes."
        yield DRIVERS_MOVE_AT_ONCE.finding("existing_drivers", message, fix).lowered()
