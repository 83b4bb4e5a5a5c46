"""Looks at a Helm release in its cluster: whose it is, and whether it is whole."""

import shlex
from collections.abc import Mapping
from typing import Any

import pulumi

from gpufleet.cluster.client import Reader
from gpufleet.cluster.operator import revisions
from gpufleet.core.adoption.managers import MANAGERS, Operator
from gpufleet.core.adoption.running import interruption_of
from gpufleet.core.chart.lines import CHART_NAME
from gpufleet.core.chart.values import ChartValues
from gpufleet.core.kube.commands import HELM_ON_CLUSTER, ON_CLUSTER
from gpufleet.core.kube.objects import (
    CLUSTER_POLICIES,
    GPU_CLUSTERS,
    helm_namespace_of,
    helm_release_of,
    name_of,
)
from gpufleet.core.plan.release import ReleasePlan
from gpufleet.core.rules.update_rules import ALREADY_EXISTS, EDITED_BY_HAND
from gpufleet.updates.guard import Guard
from gpufleet.updates.state import HELM_RELEASE, is_deployed

_REPAIRED = "gpufleet restored the ClusterPolicy of revision "


async def check_live_release(guard: Guard, plan: ReleasePlan) -> None:
    cluster = guard.cluster
    if not (
        cluster
        and cluster.is_settled
        and any(child.type == HELM_RELEASE for child in guard.children)
    ):
        return
    history = await cluster.read(lambda reader: revisions(reader, plan.name, plan.namespace))
    policies = await cluster.read(_policies)
    if history is None or policies is None:
        return
    old, latest = own_release(guard), history[-1] if history else None
    if stuck := latest and interruption_of(latest):
        guard.add(stuck)
    elif await guard.update.state is None:
        return
    elif (old.get("namespace"), old.get("name")) != (plan.namespace, plan.name):
        others = [policy for policy in policies if not _is_left_by(plan, policy)]
        if latest or (others and not old and plan.chart == CHART_NAME):
            _report_other_release(guard, plan, None if latest else others[0])
    elif latest and not policies and _has_policy(plan) and _has_policy_in(old):
        fix = "Nothing more is needed. Without it, the operator runs none of its operands."
        kind = "GPUCluster" if plan.chart_values.uses_dra else "ClusterPolicy"
        guard.found(EDITED_BY_HAND, "release", f"The {kind} is gone, so Helm restores it.", fix)
        _describe(guard, f"{_REPAIRED}{latest.number}")


def _policies(reader: Reader) -> list[Any]:
    """A GPUCluster takes the ClusterPolicy's place."""
    kinds = {"ClusterPolicy": CLUSTER_POLICIES, "GPUCluster": GPU_CLUSTERS}
    return [{**it, "kind": kind} for kind, path in kinds.items() for it in reader.items(path)]


def own_release(guard: Guard) -> Mapping[str, Any]:
    """The outputs of the Helm release that the stack has in this cluster. Empty if it has none."""
    cluster = guard.cluster
    deployed = cluster.deployed_objects if cluster and not cluster.is_another else []
    return next((child.outputs for child in deployed if child.type == HELM_RELEASE), {})


def keep_repair_mark(guard: Guard) -> None:
    """Without this, the update after a repair would upgrade the release again."""
    mark = guard.state.child(guard.old, HELM_RELEASE, "release").get("description")

    def adjust(args: pulumi.ResourceTransformArgs) -> None:
        args.props = {"description": mark, **args.props}

    if str(mark).startswith(_REPAIRED):
        guard.adjustments[f"{guard.name}-release"].append(adjust)


def spare_unchanged_release(guard: Guard, plan: ReleasePlan) -> None:
    """Ignores inputs that an older gpufleet set differently, as they would cause a Helm upgrade.

    They take today's values with the next real change to the release.
    """
    old = own_release(guard)
    today = {"skipAwait": not plan.awaits_pods, "allowNullValues": False}
    stale = [key for key, value in today.items() if bool(old.get(key)) != value]

    def adjust(args: pulumi.ResourceTransformArgs) -> None:
        args.opts.ignore_changes = [*(args.opts.ignore_changes or ()), *stale]

    if old and stale and is_deployed(old):
        guard.adjustments[f"{guard.name}-release"].append(adjust)


def _describe(guard: Guard, description: str) -> None:
    """A new description makes Helm upgrade the release, which creates whatever is missing."""

    def adjust(args: pulumi.ResourceTransformArgs) -> None:
        args.props = {**args.props, "description": description}

    guard.adjustments[f"{guard.name}-release"].append(adjust)


def _is_left_by(plan: ReleasePlan, policy: Any) -> bool:
    """Helm takes back what an unfinished install of the same release has left."""
    is_its = (helm_release_of(policy), helm_namespace_of(policy)) == (plan.name, plan.namespace)
    return is_its and not any(Operator([policy]).marks(manager.marks) for manager in MANAGERS)


def _has_policy(plan: ReleasePlan) -> bool:
    return plan.chart == CHART_NAME and plan.chart_values.runs_operands


def _has_policy_in(release: Mapping[str, Any]) -> bool:
    return ChartValues(release.get("values") or {}, release["version"]).runs_operands


def _report_other_release(guard: Guard, plan: ReleasePlan, policy: Any) -> None:
    fix = "If another stack manages it, add your pools to that stack."
    if policy:
        owner = helm_release_of(policy)
        what = f"the {policy['kind']} {name_of(policy)}" + (
            f" of Helm release {owner}" if owner else ""
        )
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
    guard.found(ALREADY_EXISTS, "release", message, fix)
