"""Keeps node repair from replacing healthy nodes, which someone else's agent can cause."""

from collections.abc import Iterable
from typing import NamedTuple

import pulumi

from gpufleet.core import kinds
from gpufleet.core.deployed.state import Deployed
from gpufleet.core.findings import ServiceError
from gpufleet.core.rules.base import error_rule
from gpufleet.eks.agent import NAME, Agent, karpenter_repairs_nodes, read_agent, shortfall
from gpufleet.engine.checks import Case, Results, resolved
from gpufleet.engine.reach import read_wanted_cluster

REPAIR_REPLACES_HEALTHY_NODES = error_rule("repair-replaces-healthy-nodes", on=kinds.ON_EC2)(
    "The cluster runs the EKS node monitoring agent, but its DaemonSet `dcgm-server` cannot reach "
    "the pool. By default it tolerates no taint. The agent reports a GPU node without that pod as "
    "broken, so node repair replaces the node, and then its successor. gpufleet changes no add-on "
    "that it did not install.",
    "Have the add-on's owner give it the values that the finding lists. Or turn node repair off.",
)
NODE_REPAIR_UNCHECKED = error_rule("node-repair-unchecked", on=kinds.ON_EC2)(
    "gpufleet cannot read the cluster's DaemonSets, or the stack's state. So it cannot tell "
    "whether the cluster has a node monitoring agent, whose that is, and whether it would have "
    "healthy nodes replaced. It is only a warning for a pool whose repair is on already.",
    "Remove the cause. Or check yourself that `dcgm-server` tolerates the pool's taints, and waive "
    "this rule. gpufleet then installs no agent.",
)

ADDON = "aws:eks/addon:Addon"


class Repair(NamedTuple):
    """Whether a pool's nodes are repaired, as it is deployed and after this update."""

    was_on: bool = False
    is_on: bool = False


class Access(NamedTuple):
    """The name of a pool's cluster, and the kubeconfig that reaches it."""

    name: pulumi.Output[str]
    kubeconfig: pulumi.Output[str]


async def check_node_group(case: Case, cluster: Access, repair: Repair) -> Results:
    """Checks that the cluster's agent can reach a node group whose repair is on."""
    if not case.is_live or await has_our_agent(case.state.components, cluster):
        return
    may_change = await case.may_yet_be_mended()
    try:
        agent = await find_agent(case, cluster)
    except ServiceError as reason:
        message = f"gpufleet cannot check the cluster's node monitoring agent. {reason}"
        unchecked = NODE_REPAIR_UNCHECKED.finding("node_repair", message)
        yield unchecked.lowered(repair.was_on or may_change)
        return
    if agent and (found := shortfall(agent, case.pools[0])):
        yield REPAIR_REPLACES_HEALTHY_NODES.finding("node_repair", *found).lowered(may_change)


async def check_karpenter_pool(case: Case, cluster: Access) -> Results:
    """Checks that the agent can reach a Karpenter pool, unless Karpenter's node repair is off."""
    if not (case.is_live and case.cluster) or await has_our_agent(case.state.components, cluster):
        return
    may_change = await case.may_yet_be_mended()
    agent = await case.cluster.read(read_agent)
    if agent and (found := shortfall(agent, case.pools[0])):
        is_on = await case.cluster.read(karpenter_repairs_nodes)
        if is_on is not False:
            finding = REPAIR_REPLACES_HEALTHY_NODES.finding("taints", *found)
            yield finding.lowered(may_change or not is_on)


async def has_our_agent(components: Iterable[Deployed], cluster: Access) -> bool:
    """Whether one of these components has deployed the add-on in this cluster."""
    addons = (child for it in components for child in it.children if child.type == ADDON)
    agents = (addon.outputs for addon in addons if addon.outputs.get("addonName") == NAME)
    clusters = [agent.get("clusterName") for agent in agents]
    return bool(clusters) and await resolved(cluster.name) in clusters


async def find_agent(case: Case, cluster: Access) -> Agent | None:
    """Returns the cluster's agent. None if it has none or is not known yet. Raises ServiceError."""
    return await read_wanted_cluster(case, cluster.kubeconfig, read_agent)
