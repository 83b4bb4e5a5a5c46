"""Keeps a deployed value that gpufleet would not choose today, where changing it would do harm."""

from dataclasses import replace
from functools import partial

from gpufleet.core.deployed.state import POLICY_SUFFIX
from gpufleet.core.findings import errors
from gpufleet.core.plan.changes import changed_keys
from gpufleet.core.plan.derive import CUDA_VALIDATION_OFF
from gpufleet.core.plan.release import NRI, ReleasePlan
from gpufleet.core.rules.validation import validation_cannot_pass
from gpufleet.core.values import lookup
from gpufleet.engine.checks import Case, Edit, Results
from gpufleet.engine.inputs import input_of, without_key
from gpufleet.engine.secrets import concealed
from gpufleet.safeguards.releases import compare

_VALIDATION = CUDA_VALIDATION_OFF.key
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


async def keep_cuda_validation(case: Case, plan: ReleasePlan) -> Results:
    """Leaves the CUDA validation on until the values change anyway, as ending it restarts pods."""
    if CUDA_VALIDATION_OFF not in plan.derived or lookup(plan.overrides, _VALIDATION) is not None:
        return
    it = await compare(case)
    if not it or it.old.identity != it.new.identity or lookup(it.old.values, _VALIDATION):
        return
    if changed_keys(it.old.values, it.old.comparable(it.new).values) != [_VALIDATION]:
        return
    yield {"values": without_key(case.record["values"], _VALIDATION)}
    for suffix, holder in _HOLDERS.items():
        yield Edit.inputs(suffix, partial(without_key, path=f"{holder}.{_VALIDATION}"))
        # A ClusterPolicy that seems to change gains an annotation, which alone would be an update.
        yield Edit.options(suffix, ignore_changes=["metadata.annotations"])
    message = "The deployed CUDA validation cannot pass. The next change to the values ends it."
    fix = f"In {_VALIDATION}, set WITH_WORKLOAD to false."
    yield validation_cannot_pass.finding(_VALIDATION, message, fix)
