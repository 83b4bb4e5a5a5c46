"""Changes to a deployed operator that NVIDIA does not support, or that need care."""

from collections.abc import Iterator

from gpufleet.core.chart.lines import LINES
from gpufleet.core.findings import Finding
from gpufleet.core.plan.release import NRI
from gpufleet.core.plan.release_impact import Installed
from gpufleet.core.pools.claims import DEVICE_PLUGIN, DRA
from gpufleet.core.rules import update_rules as rules
from gpufleet.core.rules.component_warnings import finding_of
from gpufleet.core.text import listed
from gpufleet.core.versions import is_before, line_of

_PER_POOL = "driver.nvidiaDriverCRD.enabled"


def version_risks(old: str, new: str) -> Iterator[Finding]:
    change = f"The chart goes from {old} to {new}"
    if is_before(old, next(iter(LINES))):
        return  # A chart from NVIDIA's repository on GitHub has a placeholder for a version.
    if skipped := [it for it in LINES if is_before(old, it) and is_before(it, line_of(new))]:
        fix = f"Set chart_version to {LINES[skipped[0]].release} for one update first."
        message = f"{change}, which skips line {listed(skipped)}."
        yield finding_of(rules.CHART_LINE_SKIPPED, "chart_version", message, fix)
    elif is_before(new, line_of(old)):
        message, fix = f"{change}, an older line.", f"To stay, set chart_version to {old}."
        yield finding_of(rules.CHART_DOWNGRADED, "chart_version", message, fix)


def value_risks(old: Installed, new: Installed) -> Iterator[Finding]:
    before, after = old.chart_values, new.chart_values
    if is_before(old.version, line_of(new.version)) and not after.on("operator.upgradeCRD"):
        message = f"The cluster would keep the CRDs of {old.version} under {new.version}."
        yield finding_of(rules.CRDS_NOT_UPGRADED, "operator.upgradeCRD", message)
    if before.uses_dra != after.uses_dra:
        was, now = (DRA, DEVICE_PLUGIN) if before.uses_dra else (DEVICE_PLUGIN, DRA)
        message = f"The release runs with {was}, and this update would change that to {now}."
        yield finding_of(rules.ALLOCATION_CHANGED, "allocation", message)
    if after.on(NRI) and not before.on(NRI):
        name = before.get("operator.runtimeClass")
        message = f"This update turns NRI on, so the operator deletes the RuntimeClass {name}."
        yield finding_of(rules.RUNTIME_CLASS_DELETED, NRI, message)
    if has_shared_driver(old) and new.drivers and not before.line.moves_drivers_gradually:
        message = f"Operator {old.version} takes the shared driver off every node at once."
        yield finding_of(rules.DRIVERS_MOVE_AT_ONCE, _PER_POOL, message)


def has_shared_driver(release: Installed) -> bool:
    return release.chart_values.on("driver.enabled") and not release.chart_values.on(_PER_POOL)
