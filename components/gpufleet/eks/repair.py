"""Keeps node repair from replacing healthy nodes, which someone else's agent can cause."""

from collections.abc import Iterable
from typing import NamedTuple

import pulumi

from gpufleet.core.findings import ServiceError
from gpufleet.core.plan.impact import Unknown
from gpufleet.core.pools.pool import Pool
from gpufleet.core.rules.monitoring import NODE_REPAIR_UNCHECKED, REPAIR_REPLACES_HEALTHY_NODES
from gpufleet.eks.agent import Agent, karpenter_repairs_nodes, read_agent, shortfall
from gpufleet.updates.cluster import Route, read_through
from gpufleet.updates.engine import resolved
from gpufleet.updates.guard import Guard
from gpufleet.updates.state import Deployed

ADDON = "aws:eks/addon:Addon"


class Repair(NamedTuple):
    """Whether a pool's nodes are repaired, as it is deployed and after this update."""

    was_on: bool = False
    is_on: bool = False


class Access(NamedTuple):
    """A pool's cluster."""

    name: pulumi.Output[str]
    kubeconfig: pulumi.Output[str]


async def check_node_group(guard: Guard, pool: Pool, cluster: Access, repair: Repair) -> None:
    """For a group whose repair is on."""
    if not guard.is_live or await is_among(guard.state.of_type(ADDON), cluster):
        return
    may_change = await _may_change(guard)
    try:
        agent = await find_agent(guard, cluster)
    except ServiceError as reason:
        message = f"gpufleet cannot check the cluster's node monitoring agent. {reason}"
        is_certain = not (repair.was_on or may_change)
        guard.found(NODE_REPAIR_UNCHECKED, "node_repair", message, is_certain=is_certain)
        return
    if agent and (found := shortfall(agent, pool)):
        guard.found(REPAIR_REPLACES_HEALTHY_NODES, "node_repair", *found, is_certain=not may_change)


async def check_karpenter_pool(guard: Guard, pool: Pool, cluster: Access) -> None:
    """Repair is a feature gate of Karpenter itself, so the cluster says whether it is on."""
    if not (guard.is_live and guard.cluster) or await is_among(guard.state.of_type(ADDON), cluster):
        return
    may_change = await _may_change(guard)
    agent = await guard.cluster.read(read_agent)
    if agent and (found := shortfall(agent, pool)):
        is_on = await guard.cluster.read(karpenter_repairs_nodes)
        if is_on is not False:
            is_certain = bool(is_on) and not may_change
            guard.found(REPAIR_REPLACES_HEALTHY_NODES, "taints", *found, is_certain=is_certain)


async def is_among(addons: Iterable[Deployed], cluster: Access) -> bool:
    """Whether one of the add-ons that gpufleet has deployed is this cluster's."""
    clusters = [it.outputs.get("clusterName") for it in addons]
    return bool(clusters) and await resolved(cluster.name) in clusters


async def find_agent(guard: Guard, cluster: Access) -> Agent | None:
    """None too while the cluster is not known. Raises ServiceError if it cannot be read."""
    kubeconfig = await resolved(cluster.kubeconfig)
    if isinstance(kubeconfig, Unknown):
        return None
    try:
        return await _agent_at(guard, Route(kubeconfig, None))
    except ServiceError:
        # A release is given its own way into the cluster where the pools' login does not work.
        await guard.update.let_it_run()
        for other in guard.update.guards:
            if other.cluster and (other is guard or guard in other.waits_for):
                await other.cluster.find_route()
                if other.cluster.route:
                    return await _agent_at(other, other.cluster.route)
        raise


async def _agent_at(guard: Guard, route: Route) -> Agent | None:
    try:
        return await read_through(guard, route, read_agent)
    except ServiceError as reason:
        raise ServiceError(guard.secrets.hidden_in(str(reason))) from None


async def _may_change(guard: Guard) -> bool:
    """Whether this is a preview, and the pool waits for something that may mend the agent."""
    return await guard.waits_for_other_work() and pulumi.runtime.is_dry_run()
