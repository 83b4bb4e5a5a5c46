"""Keeps a deployed value that gpufleet would not choose today, where changing it would do harm."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from gpufleet.core.chart.values import KUBELET_ROOT
from gpufleet.core.deployed.state import POLICY_SUFFIX
from gpufleet.core.findings import errors
from gpufleet.core.plan.changes import changed_keys, unless_empty
from gpufleet.core.plan.derive import CUDA_VALIDATION_OFF
from gpufleet.core.plan.release import NRI, ReleasePlan
from gpufleet.core.rules.kubelet import wrong_kubelet_root
from gpufleet.core.rules.runtime import wrong_config_source
from gpufleet.core.rules.validation import validation_cannot_pass
from gpufleet.core.values import lookup
from gpufleet.engine.checks import Case, Edit, Results
from gpufleet.engine.inputs import input_of, with_key, without_key
from gpufleet.engine.secrets import concealed
from gpufleet.safeguards.releases import compare

_TOOLKIT_ENV = "toolkit.env"
_NEW_VARIABLES = ("RUNTIME_EXECUTABLE_PATH", "RUNTIME_CONFIG_SOURCE")
# For each value that a deployed release may lack, the rule that reports that, and the problem.
_DEFERRED = {
    CUDA_VALIDATION_OFF.key: (validation_cannot_pass, "The deployed CUDA validation cannot pass."),
    KUBELET_ROOT: (wrong_kubelet_root, "The deployed exporter misses the kubelet's folder."),
    _TOOLKIT_ENV: (
        wrong_config_source,
        "k0s 1.36 refuses the deployed toolkit's drop-in.",
    ),
}
# The children that hold the values under Helm and under OLM, and the input that each has them in.
_HOLDERS = {"release": "values", POLICY_SUFFIX: "spec"}


async def keep_nri_off(case: Case, plan: ReleasePlan) -> Results:
    """Keeps NRI off for a release that runs without it.

    With NRI the operator deletes its RuntimeClass, and Kubernetes refuses new pods that name it.
    """
    kept, old = plan.without_nri, case.old and case.old.release
    if not (kept and old) or old.is_hidden or old.chart_values.on(NRI):
        return
    yield errors(kept.findings)
    values, shown = input_of(kept.values, is_secret=kept.is_secret), case.run.releases
    yield {"values": values}
    yield Edit.inputs("release", lambda props: {**props, "values": concealed(values)})
    yield partial(shown.__setitem__, shown.index(plan), replace(plan, derived=kept.derived))


async def defer_new_values(case: Case, plan: ReleasePlan) -> Results:
    """Holds back what gpufleet newly derives until the values change anyway, as pods restart."""
    derived = {it.key: it.value for it in plan.derived if it.key in _DEFERRED}
    keys = {key for key in derived if lookup(plan.overrides, key) is None}
    it = await compare(case) if keys else None
    if not it or it.old.identity != it.new.identity:
        return
    changed = changed_keys(it.old.values, it.old.comparable(it.new).values)
    deployed = {key: unless_empty(lookup(it.old.values, key)) for key in changed}
    if not changed or not all(
        key in keys and _was_derived(key, deployed[key], derived[key]) for key in changed
    ):
        return
    yield {"values": _with_values(case.record["values"], deployed)}
    for suffix, holder in _HOLDERS.items():
        held = {f"{holder}.{key}": value for key, value in deployed.items()}
        yield Edit.inputs(suffix, partial(_with_values, wanted=held))
        # A ClusterPolicy that seems to change gains an annotation, which alone would be an update.
        yield Edit.options(suffix, ignore_changes=["metadata.annotations"])
    for key in changed:
        rule, problem = _DEFERRED[key]
        message = f"{problem} The next change to the values mends that."
        fix = f"To mend it now, set {key} to {json.dumps(derived[key])} in values."
        yield rule.finding(key, message, fix).lowered(True)


def _was_derived(key: str, deployed: Any, derived: Any) -> bool:
    """Whether the deployed value is the one that gpufleet used to choose."""
    if key != _TOOLKIT_ENV:
        return deployed is None
    former = [it for it in derived if it["name"] not in _NEW_VARIABLES]
    return deployed == former and len(derived) == len(former) + len(_NEW_VARIABLES)


def _with_values(values: Any, wanted: Mapping[str, Any]) -> Any:
    for path, value in wanted.items():
        values = without_key(values, path) if value is None else with_key(values, path, value)
    return values
