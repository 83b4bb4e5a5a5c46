"""Takes a running Helm release over, if the program matches it and nothing else manages it."""

from dataclasses import replace
from functools import partial
from typing import Any

import pulumi

from gpufleet.base.report import note
from gpufleet.cluster.operator import read_operator, revisions
from gpufleet.core.adoption.differences import mismatches
from gpufleet.core.adoption.managers import no_release, obstacles, other_tools
from gpufleet.core.findings import errors
from gpufleet.core.plan.impact import Unknown, holds
from gpufleet.core.plan.release import ReleasePlan
from gpufleet.core.rules.update_rules import NOTHING_TO_ADOPT, UPDATE_UNCHECKED
from gpufleet.updates.engine import resolved
from gpufleet.updates.guard import Guard
from gpufleet.updates.handover import Handover
from gpufleet.updates.helm import own_release
from gpufleet.updates.objects import retain
from gpufleet.updates.state import HELM_RELEASE, JUST_ADOPTED, is_deployed


async def is_due(guard: Guard, plan: ReleasePlan) -> bool:
    """Whether this update must take the release over: for the first time, or after a failure."""
    old = own_release(guard)
    if not old:
        return plan.adopts
    # The provider puts a release in the state even if Helm failed at it.
    if is_deployed(old) or not (old.get("replace") and guard.old and guard.cluster):
        return False
    if not guard.old.record:
        return True
    # Helm counts a revision as deployed after an upgrade that failed, but not after a takeover.
    history = await guard.cluster.read(lambda it: revisions(it, old["name"], old["namespace"]))
    return not any(revision.status == "deployed" for revision in history or ())


async def adopt(guard: Guard, plan: ReleasePlan, version: str, values: Any) -> None:
    """:param version: That of the chart that would be installed."""
    # Pulumi saves this option before it knows the outcome, so the next update has to lift it.
    guard.adjustments[f"{guard.name}-release"].append(retain)
    guard.record[JUST_ADOPTED] = guard.is_live
    cluster = guard.cluster
    if not (cluster and cluster.is_settled and guard.is_live):
        return
    operator = await cluster.read(lambda reader: read_operator(reader, plan.name, plan.namespace))
    if operator is None or cluster.route is None or await guard.update.state is None:
        message = "gpufleet cannot read the cluster or the state, so it cannot take a release over."
        fix = "Remove the cause. If the provider has `cluster` set, give it a context instead."
        is_certain = not pulumi.runtime.is_dry_run()
        guard.found(NOTHING_TO_ADOPT, "adopt", message, fix, is_certain=is_certain)
        return
    running, found = operator.release, [*obstacles(operator), *other_tools(operator)]
    if running is None and not errors(found):
        found.append(replace(no_release(operator), key="adopt"))
    for finding in found:
        guard.add(finding)
    if running is None or running.unsettled():
        return
    known = await resolved(values)
    if holds(known, Unknown):
        message = "Some values are not known yet, so they are compared only during the update."
        guard.found(UPDATE_UNCHECKED, "values", message, "Nothing is changed if they differ.")
    for finding in mismatches(running, plan, version, known):
        guard.add(finding)
    _as_adopted(guard, plan)
    if not pulumi.runtime.is_dry_run():
        handover = Handover(guard, cluster.route, running.revision)
        guard.adjustments[f"{guard.name}-release"].append(handover.begin)
    if not guard.has_errors:
        text = f"The Helm release {plan.name} runs already, and is taken over in place."
        later = "After one more pulumi up, destroying the stack uninstalls it."
        note(f"{text} Pulumi lists it as created. {later}", guard.component)


def stay_adopted(guard: Guard, plan: ReleasePlan) -> None:
    """Keeps the inputs that the takeover set, so that removing `adopt` changes nothing."""
    deployed = guard.state.child(guard.old, HELM_RELEASE, "release")
    if deployed.get("replace") and deployed.get("namespace") == plan.namespace:
        _as_adopted(guard, plan)


def _as_adopted(guard: Guard, plan: ReleasePlan) -> None:
    guard.adjustments[f"{guard.name}-release"].append(_in_place)
    guard.adjustments[f"{guard.name}-namespace"].append(partial(_unlabelled, plan.namespace))


def _in_place(args: pulumi.ResourceTransformArgs) -> None:
    args.props = {**args.props, "replace": True}


def _unlabelled(namespace: str, args: pulumi.ResourceTransformArgs) -> None:
    """The operator runs in the namespace as it is."""
    if args.type_.endswith("Patch"):
        args.props = {**args.props, "metadata": {"name": namespace}}
