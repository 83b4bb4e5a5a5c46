"""Keeps NRI off for a release that runs without it.

With NRI the operator deletes its RuntimeClass, and Kubernetes refuses new pods that name it. So
gpufleet chooses NRI only for a new release.
"""

from dataclasses import replace
from typing import Any

import pulumi

from gpufleet.base.config_secrets import concealed
from gpufleet.base.hidden_outputs import input_of
from gpufleet.base.report import report
from gpufleet.core.findings import errors
from gpufleet.core.plan.release import NRI, ReleasePlan
from gpufleet.updates.guard import Guard
from gpufleet.updates.records import DeployedRelease


def keep_nri_off(guard: Guard, plan: ReleasePlan, old: DeployedRelease | None) -> Any:
    """Returns the values that Helm gets instead of the plan's, or None if the plan's stay."""
    kept = plan.without_nri
    if not (kept and old) or old.is_hidden or old.chart_values.on(NRI):
        return None
    for finding in errors(kept.findings):
        guard.add(finding)
    releases = report().releases
    releases[:] = [replace(plan, derived=kept.derived) if it is plan else it for it in releases]
    values = input_of(kept.values, is_secret=kept.is_secret)

    def adjust(args: pulumi.ResourceTransformArgs) -> None:
        args.props = {**args.props, "values": concealed(values)}

    guard.adjustments[f"{guard.name}-release"].append(adjust)
    return values
