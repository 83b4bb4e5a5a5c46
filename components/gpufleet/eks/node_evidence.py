"""Finds out which security groups let a new node talk to the cluster's other nodes."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from gpufleet.eks.vpc import Filters, Vpc

_OF_PULUMI_EKS = "*-nodeSecurityGroup-*"


@dataclass(frozen=True)
class Evidence:
    primary: str
    """The group that EKS made for the cluster, and gives to a node by default."""
    tagged: frozenset[str]
    """The groups with the cluster's tag. The load balancer controller needs one on each node."""
    carriers: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """The running nodes in each group whose members admit each other."""
    open_to_primary: frozenset[str] = frozenset()
    """The running nodes whose group and the primary one admit each other, as eksctl arranges."""
    prepared: Sequence[str] = ()
    """The groups that nodes may get once the cluster has some."""

    @property
    def nodes(self) -> frozenset[str]:
        return self.reached_from(self.carriers)

    def reached_from(self, groups: Collection[str]) -> frozenset[str]:
        direct = frozenset(node for it in groups for node in self.carriers.get(it, ()))
        return direct | self.open_to_primary if self.primary in groups else direct

    def choices(self, extra: Collection[str] = ()) -> list[list[str]]:
        """Returns the one best set of groups for a node that also has `extra`, or else the rivals.

        Each set has exactly one tagged group.
        """
        if not self.nodes:
            found = [[it] for it in self.prepared or [self.primary]]
        elif self.nodes == self.carriers[self.primary]:
            found = [[self.primary]]
        else:
            used = sorted(it for it, nodes in self.carriers.items() if nodes and it != self.primary)
            found = [[it] for it in used if it in self.tagged] + [[self.primary]]
            found += [[self.primary, it] for it in used if it not in self.tagged]
            beside = {*extra} - self.tagged
            whole = [it for it in found if self.reached_from({*it, *beside}) == self.nodes]
            found = whole[:1] or [it for it in found if self.reached_from(it)]
        named = [it for it in found if it[0] in extra]
        return named if len(named) == 1 else found


async def gather(vpc: Vpc) -> Evidence:
    """Raises ServiceError if AWS does not answer.

    A tag alone proves nothing: load balancers' groups have it, and so do a former cluster's.
    """
    cluster, primary = vpc.cluster, vpc.cluster.security_group_id
    control_plane = {primary, *cluster.other_security_group_ids}

    async def admitting(*groups: str) -> frozenset[str]:
        return await vpc.ids("getSecurityGroups", {"ip-permission.group-id": sorted(groups)})

    with_tag, open_to_control_plane = await asyncio.gather(
        vpc.ids("getSecurityGroups", {"tag-key": [vpc.tag]}), admitting(*control_plane)
    )
    tagged, others = with_tag | {primary}, sorted((with_tag | open_to_control_plane) - {primary})
    hosts = dict(zip(others, await asyncio.gather(*map(admitting, others)), strict=True))
    if not (meshed := [it for it in others if it in hosts[it]]):
        return Evidence(primary, tagged)
    groups = [primary, *meshed]
    nodes = await asyncio.gather(*(vpc.nodes({"instance.group-id": [it]}) for it in groups))
    carriers = dict(zip(groups, nodes, strict=True))
    # If the control plane has no other group, such rules are only for the API server's ports.
    linked = await admitting(primary) if len(control_plane) > 1 else ()
    open_to_primary = (carriers[it] for it in meshed if it in linked and primary in hosts[it])
    prepared = [it for it in meshed if it in tagged and hosts[it] & control_plane]
    if prepared and not any(nodes) and await _may_stay_unused(vpc, prepared):
        prepared.append(primary)
    return Evidence(primary, tagged, carriers, frozenset[str]().union(*open_to_primary), prepared)


async def _may_stay_unused(vpc: Vpc, groups: Collection[str]) -> bool:
    """Whether CoreDNS may run in the primary group, although these were prepared for nodes."""
    # Auto Mode's nodes get the primary group. So do the managed groups of pulumi-eks, which makes
    # a group for nodes even if none will use it.
    of_pulumi_eks = await vpc.ids("getSecurityGroups", {"group-name": [_OF_PULUMI_EKS]})
    if vpc.cluster.is_auto_mode or not of_pulumi_eks.isdisjoint(groups):
        return True
    # So do Fargate's pods, whose interfaces belong neither to the control plane nor to an instance.
    members = {"group-id": [vpc.cluster.security_group_id]}
    kinds: list[Filters] = [
        {},
        {"description": ["Amazon EKS *"]},
        {"attachment.instance-id": ["i-*"]},
    ]
    asked = (vpc.ids("getNetworkInterfaces", {**members, **it}) for it in kinds)
    every, *explained = await asyncio.gather(*asked)
    return bool(every.difference(*explained))
