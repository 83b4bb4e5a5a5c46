"""Has the provider wait for an EC2NodeClass to be Ready, and explains a long wait."""

import asyncio
import math
from functools import partial

import pulumi

from gpufleet.base.component import Component
from gpufleet.base.kubernetes_object import KubernetesObject
from gpufleet.cluster.client import path_of
from gpufleet.core import kinds
from gpufleet.core.kube.objects import Manifest, Object, annotated, name_of
from gpufleet.core.rules.base import warning_rule
from gpufleet.core.text import listed
from gpufleet.core.values import lookup, mappings_in
from gpufleet.engine.checks import Case, Results, Stage
from gpufleet.safeguards.objects import WAIT_FOR, WAIT_SECONDS

NODE_CLASS_NOT_READY = warning_rule("node-class-not-ready", on=[kinds.KARPENTER])(
    "Karpenter cannot resolve the pool's role, image, subnets or security groups, so it would "
    "start no node. The update fails if that lasts for `wait_minutes`, unless the pool itself "
    "waives this rule.",
    "Correct the setting that the finding names. Karpenter's log has the answer from AWS.",
)

_USUAL_SECONDS = 30
_SETTING_BY_CONDITION = {
    "AMIsReady": "`ami_version`, which must exist for the cluster's version, or `ami_id`",
    "CapacityReservationsReady": "`capacity_reservation_ids`",
    "PlacementGroupReady": "`placement_group`, and that Karpenter may describe such groups",
    "InstanceProfileReady": "`node_role`",
    "SubnetsReady": "`subnet_ids`, or the subnets' discovery tag",
    "SecurityGroupsReady": "`security_group_ids`, or the groups' discovery tag",
}


def declare_and_wait(
    pool: Component, item: Manifest, minutes: float, opts: pulumi.ResourceOptions
) -> KubernetesObject:
    case = pool._case
    if seconds := 0 if case.waives(NODE_CLASS_NOT_READY) else math.ceil(minutes * 60):
        item = annotated(item, {WAIT_FOR: "condition=Ready", WAIT_SECONDS: str(seconds)})
    node_class = KubernetesObject(f"{case.name}-class", item, opts)
    if seconds and case.is_live and not pulumi.runtime.is_dry_run():
        patience = min(_USUAL_SECONDS, seconds / 3)
        explain = partial(_explain_wait, node_class=node_class, item=item, patience=patience)
        pool._gate.add(explain, stage=Stage.DURING)
    return node_class


async def _explain_wait(
    case: Case, node_class: pulumi.Resource, item: Manifest, patience: float
) -> Results:
    """Watches the class until it is deployed, and reports a fault that it sees twice in a row."""
    deployed = asyncio.ensure_future(node_class.urn.future())
    deployed.add_done_callback(lambda done: done.cancelled() or done.exception())
    was_pending = False
    while case.cluster and not (await asyncio.wait([deployed], timeout=patience))[0]:
        if case.run.errors:
            return
        live = await case.cluster.get(path_of(item))
        pending = live and _pending(live)
        if pending and was_pending:
            yield NODE_CLASS_NOT_READY.finding("wait_minutes", *pending)
            return
        was_pending = bool(pending)


def _pending(node_class: Object) -> tuple[str, str] | None:
    """Returns why the class is not Ready, and the fix. A condition may be Unknown or stale."""
    start = f"The EC2NodeClass {name_of(node_class)}"
    generation = node_class["metadata"]["generation"]
    conditions = mappings_in(lookup(node_class, "status.conditions"))
    if not conditions:
        fix = "Check that Karpenter is running. If it starts later, set wait_minutes to 0."
        return f"{start} has no status.", fix
    unmet = {
        it["type"]: it.get("message")
        for it in conditions
        if it["status"] != "True" or it.get("observedGeneration", generation) < generation
    }
    if "Ready" not in unmet:
        return None
    del unmet["Ready"]
    each = listed(f"{kind} ({said})" if said else kind for kind, said in unmet.items())
    checks = [f"Check {_SETTING_BY_CONDITION[it]}." for it in unmet if it in _SETTING_BY_CONDITION]
    fix = " ".join([*checks, "Karpenter's log has the answer from AWS."])
    return f"{start} is not Ready. It waits for: {each or 'Ready'}.", fix
