"""Takes a running Helm release over, if the program matches it and nothing else manages it."""

from dataclasses import replace
from functools import partial
from typing import Any

import pulumi

from gpufleet.cluster.operator import read_operator
from gpufleet.core.adoption.differences import mismatches, placeholders_in
from gpufleet.core.adoption.managers import (
    NOTHING_TO_ADOPT,
    Operator,
    no_release,
    obstacles,
    other_tools,
)
from gpufleet.core.deployed.records import JUST_ADOPTED
from gpufleet.core.deployed.state import HELM_RELEASE, is_healthy
from gpufleet.core.findings import errors
from gpufleet.core.plan.release import ReleasePlan
from gpufleet.core.values import Unknown, holds, without
from gpufleet.engine.checks import Case, Edit, Results, note, resolved
from gpufleet.engine.cluster import Cluster
from gpufleet.engine.gate import UPDATE_UNCHECKED
from gpufleet.gpu_operator.handover import Handover
from gpufleet.safeguards.helm import own_release, running_revisions
from gpufleet.safeguards.identity import standing_of


async def check_adoption(case: Case, plan: ReleasePlan) -> Results:
    deployed = case.deployed(HELM_RELEASE, "release")
    # The inputs that the takeover set stay, so that removing `adopt` changes nothing.
    is_adopted = deployed.get("replace") and deployed.get("namespace") == plan.namespace
    if await _is_due(case, plan):
        # Pulumi saves this option before it knows the outcome, so the next update has to lift it.
        yield Edit.options("release", retain_on_delete=True)
        yield {JUST_ADOPTED: case.is_live}
        if case.cluster and case.is_live and (await standing_of(case)).is_settled:
            is_adopted = True
            yield await _take_over(case, case.cluster, plan)
    elif case.is_live and (unset := placeholders_in(plan)):
        yield unset
    if is_adopted:
        yield Edit.inputs("release", lambda props: {**props, "replace": True})
        yield Edit("namespace", _unlabelled)


async def _is_due(case: Case, plan: ReleasePlan) -> bool:
    """Whether this update must take the release over: for the first time, or after a failure."""
    if not (old := await own_release(case)):
        return plan.adopts
    # The provider puts a release in the state even if Helm failed at it.
    if is_healthy(old) or not (old.get("replace") and case.old):
        return False
    if not case.old.record:
        return True
    # Helm counts a revision as deployed after an upgrade that failed, but not after a takeover.
    return not any(revision.status == "deployed" for revision in await running_revisions(case))


async def _take_over(case: Case, cluster: Cluster, plan: ReleasePlan) -> list[Any]:
    operator, is_preview = await running_operator(case, plan), pulumi.runtime.is_dry_run()
    if operator is None or cluster.route is None or case.state.failure:
        message = "gpufleet cannot read the cluster or the state, so it cannot take a release over."
        fix = "Remove the cause. If the provider has `cluster` set, give it a context instead."
        return [NOTHING_TO_ADOPT.finding("adopt", message, fix).lowered(is_preview)]
    running, found = operator.release, [*obstacles(operator), *other_tools(operator)]
    if running is None and not errors(found):
        found.append(replace(no_release(operator), key="adopt"))
    if running is None or running.unsettled():
        return found
    values = await resolved(case.record["values"])
    if holds(values, Unknown):
        message = "Some values are not known yet, so they are compared only during the update."
        fix = "Nothing is changed if they differ."
        found.append(UPDATE_UNCHECKED.finding("values", message, fix))
    found += mismatches(running, plan, case.record["version"], values)
    if case.would_stop(found):
        return found
    text = (
        f"The Helm release {plan.name} runs already, and is taken over in place. Pulumi lists it "
        "as created. After one more pulumi up, destroying the stack uninstalls it."
    )
    handover = Handover(case, cluster.route, running.revision)
    return [*found, note(case, text), *([] if is_preview else [Edit("release", handover.begin)])]


async def running_operator(case: Case, plan: ReleasePlan) -> Operator | None:
    """Reads the cluster's operator, once for all the checks. None if it cannot be read."""
    look = partial(read_operator, name=plan.name, namespace=plan.namespace)
    cluster = case.cluster
    if not cluster:
        return None
    return await case.run.once((read_operator, case), lambda: cluster.read(look))


def _unlabelled(args: pulumi.ResourceTransformArgs) -> None:
    """Leaves the namespace's labels alone, since the operator runs there as it is."""
    if args.type_.endswith("Patch"):
        args.props = without(args.props, "metadata.labels")
