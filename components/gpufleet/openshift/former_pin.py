"""Keeps the tag of a shared driver on OpenShift, since dropping it would change the driver."""

from typing import Any

import pulumi

from gpufleet.core.kube.objects import CLUSTER_POLICIES, policy_in_force
from gpufleet.core.plan.release import ReleasePlan
from gpufleet.core.values import lookup, merge
from gpufleet.engine.checks import Case, Results


async def keep_driver_pin(case: Case, plan: ReleasePlan) -> Results:
    if await keeps_pin(case, plan):
        yield {"values": with_pin(case.record["values"], plan)}


async def keeps_pin(case: Case, plan: ReleasePlan) -> bool:
    if not plan.former_pin:
        return False
    if (await case.ready()).state.failure and (cluster := case.cluster):
        await cluster.find_route()
        live = await cluster.read(lambda reader: policy_in_force(reader.items(CLUSTER_POLICIES)))
        return bool(lookup(live, "spec.driver.version") == plan.former_pin)
    old = case.old and case.old.release
    return bool(old and lookup(old.values, "driver.version") == plan.former_pin)


def with_pin(values: Any, plan: ReleasePlan) -> Any:
    """Returns the values with the tag. They are an Output if they are secret."""
    if isinstance(values, pulumi.Output):
        return values.apply(lambda known: with_pin(known, plan))
    return merge(values, {"driver": {"version": plan.former_pin}})
