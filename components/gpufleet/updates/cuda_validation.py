"""Leaves the CUDA validation on in a deployed release, until its values change anyway.

Turning it off restarts the operator's validator, which an upgrade of gpufleet alone must not do.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any, cast

import pulumi

from gpufleet.core.plan.derive import CUDA_VALIDATION_OFF
from gpufleet.core.plan.release import ReleasePlan
from gpufleet.core.plan.release_impact import Installed, changed_keys
from gpufleet.core.rules.validation import validation_cannot_pass
from gpufleet.core.values import Opaque, lookup
from gpufleet.updates.engine import resolved
from gpufleet.updates.guard import Guard
from gpufleet.updates.records import DeployedRelease

_KEY = CUDA_VALIDATION_OFF.key
# The children that hold the values under Helm and under OLM, and the input that each has them in.
_HOLDERS = {"release": "values", "clusterpolicy-gpu-cluster-policy": "spec"}


async def values_to_deploy(
    guard: Guard, plan: ReleasePlan, old: DeployedRelease | None, wanted: Mapping[str, Any]
) -> Any:
    """:param wanted: The fields of `Installed`, as inputs."""
    is_derived = CUDA_VALIDATION_OFF in plan.derived and lookup(plan.overrides, _KEY) is None
    if not (old and is_derived) or old.is_hidden or lookup(old.values, _KEY):
        return wanted["values"]
    new = Installed(**await resolved(wanted))
    if isinstance(new.values, Opaque) or old.identity != new.identity:
        return wanted["values"]
    if changed_keys(old.values, old.comparable(new).values) != [_KEY]:
        return wanted["values"]
    for suffix, holder in _HOLDERS.items():
        guard.adjustments[f"{guard.name}-{suffix}"].append(partial(_leave_on, holder))
    message = "The deployed CUDA validation cannot pass. The next change to the values ends it."
    guard.found(validation_cannot_pass, _KEY, message, f"In {_KEY}, set WITH_WORKLOAD to false.")
    return _without(wanted["values"], _KEY)


def _leave_on(holder: str, args: pulumi.ResourceTransformArgs) -> None:
    args.props = {**args.props, holder: _without(cast(Any, args.props)[holder], _KEY)}
    # A ClusterPolicy that seems to change gains an annotation, which alone would be an update.
    args.opts.ignore_changes = [*(args.opts.ignore_changes or ()), "metadata.annotations"]


def _without(values: Any, path: str) -> Any:
    """Also drops the sections that this leaves empty. Secret values are an Output."""
    if isinstance(values, pulumi.Output):
        return values.apply(partial(_without, path=path))
    head, _, rest = path.partition(".")
    below = rest and head in values and _without(values[head], rest)
    others = {key: value for key, value in values.items() if key != head}
    return others if not below else {**others, head: below}
