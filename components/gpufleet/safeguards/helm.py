"""Looks at a Helm release in its cluster: whose it is, what it runs, and whether it is whole."""

import shlex
from collections.abc import Mapping
from typing import Any

from gpufleet.cluster.client import Reader
from gpufleet.cluster.operator import revisions
from gpufleet.core import kinds
from gpufleet.core.adoption.managers import MANAGERS, Operator
from gpufleet.core.adoption.running import interruption_of
from gpufleet.core.chart.lines import CHART_NAME
from gpufleet.core.chart.values import ChartValues
from gpufleet.core.deployed.records import JUST_ADOPTED
from gpufleet.core.deployed.state import HELM_RELEASE
from gpufleet.core.findings import Finding
from gpufleet.core.kube.commands import HELM_ON_CLUSTER, ON_CLUSTER
from gpufleet.core.kube.helm_revisions import Revision
from gpufleet.core.kube.objects import (
    CLUSTER_POLICIES,
    GPU_CLUSTERS,
    helm_namespace_of,
    helm_release_of,
    name_of,
)
from gpufleet.core.plan.release import ReleasePlan
from gpufleet.core.rules.base import warning_rule
from gpufleet.engine.checks import Case, Edit, Results
from gpufleet.safeguards.identity import standing_of
from gpufleet.safeguards.new_objects import ALREADY_EXISTS

EDITED_BY_HAND = warning_rule("edited-by-hand", on=kinds.RELEASES, pools=True)(
    "Something else has changed or deleted one of the release's objects in the cluster.",
    "Put the change in the program if it should stay. Otherwise run `pulumi refresh`, then "
    "`pulumi up`.",
)

_REPAIRED = "gpufleet restored the ClusterPolicy of revision "


async def own_release(case: Case) -> Mapping[str, Any]:
    """Returns the outputs of the Helm release that the stack has in this cluster, if it has one."""
    deployed = (await standing_of(case)).objects_here
    return next((child.outputs for child in deployed if child.type == HELM_RELEASE), {})


async def history(case: Case, name: str, namespace: str) -> list[Revision] | None:
    """Returns a Helm release's revisions that are not superseded. None if they cannot be read."""
    if not (cluster := case.cluster):
        return None
    key = (history, case, name, namespace)
    return await case.run.once(key, lambda: cluster.read(lambda it: revisions(it, name, namespace)))


async def running_revisions(case: Case) -> list[Revision]:
    """Returns the revision that Helm last completed, and any that have failed since."""
    own = await own_release(case)
    found = await history(case, own["name"], own["namespace"]) or [] if own else []
    completed = [number for number, it in enumerate(found) if it.status == "deployed"]
    return found[completed[-1] :] if completed else found


async def check_helm_release(case: Case, plan: ReleasePlan) -> Results:
    mark = case.deployed(HELM_RELEASE, "release").get("description")
    if str(mark).startswith(_REPAIRED):
        # Without the mark, the update after a repair would upgrade the Helm release again.
        yield Edit.inputs("release", lambda props: {"description": mark, **props})
    cluster, old = case.cluster, await own_release(case)
    if not (cluster and (await standing_of(case)).is_settled) or case.record.get(JUST_ADOPTED):
        return
    found = await history(case, plan.name, plan.namespace)
    policies = await cluster.read(_policies)
    if found is None or policies is None:
        return
    latest = found[-1] if found else None
    if stuck := latest and interruption_of(latest):
        yield stuck
    elif case.state.failure:
        return
    elif (old.get("namespace"), old.get("name")) != (plan.namespace, plan.name):
        others = [policy for policy in policies if not _is_left_by(plan, policy)]
        if latest or (others and not old and plan.chart == CHART_NAME):
            yield _other_release(plan, None if latest else others[0])
    elif latest and not policies and _has_lost_its_policy(plan, old):
        fix = "Nothing more is needed. Without it, the operator runs none of its operands."
        kind = "GPUCluster" if plan.chart_values.uses_dra else "ClusterPolicy"
        yield EDITED_BY_HAND.finding("release", f"The {kind} is gone, so Helm restores it.", fix)
        # A new description makes Helm run an upgrade, which creates whatever is missing.
        description = f"{_REPAIRED}{latest.number}"
        yield Edit.inputs("release", lambda props: {**props, "description": description})


def _policies(reader: Reader) -> list[Any]:
    """Returns the ClusterPolicies, and the GPUClusters that take their place under DRA."""
    paths = {"ClusterPolicy": CLUSTER_POLICIES, "GPUCluster": GPU_CLUSTERS}
    return [{**it, "kind": kind} for kind, path in paths.items() for it in reader.items(path)]


def _is_left_by(plan: ReleasePlan, policy: Any) -> bool:
    """Whether a failed install of this Helm release left the policy, so that Helm can reuse it."""
    is_its = (helm_release_of(policy), helm_namespace_of(policy)) == (plan.name, plan.namespace)
    return is_its and not any(Operator([policy]).marks(manager.marks) for manager in MANAGERS)


def _has_lost_its_policy(plan: ReleasePlan, old: Mapping[str, Any]) -> bool:
    """Whether both the deployed values and the new ones call for a policy."""
    if plan.chart != CHART_NAME or not plan.chart_values.runs_operands:
        return False
    return ChartValues(old.get("values") or {}, old["version"]).runs_operands


def _other_release(plan: ReleasePlan, policy: Any) -> Finding:
    fix = "If another stack manages it, add your pools to that stack."
    if policy:
        owner = helm_release_of(policy)
        what = f"the {policy['kind']} {name_of(policy)}"
        what += f" of Helm release {owner}" if owner else ""
    else:
        what = f"the Helm release {plan.name} in namespace {plan.namespace}"
    if plan.chart == CHART_NAME:
        command = f"gpufleet import {ON_CLUSTER}"
        fix += f" To take it over as it runs, use the stack file that `{command}` prints, or adopt."
    if not policy:
        words = ["helm", "uninstall", plan.name, f"--namespace={plan.namespace}", HELM_ON_CLUSTER]
        fix += (
            " Only if a killed update of this very stack left it, remove it, which stops its "
            f"operands: {shlex.join(words)}"
        )
    message = f"The cluster has {what} already, and this stack did not deploy it."
    return ALREADY_EXISTS.finding("release", message, fix)
