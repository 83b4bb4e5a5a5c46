"""Chooses a node group's default subnets, and reports those in which no node can start."""

import asyncio
from collections.abc import Collection
from enum import StrEnum, auto
from functools import partial

import pulumi

from gpufleet.core import kinds
from gpufleet.core.findings import ServiceError
from gpufleet.core.plan.impact import Effect
from gpufleet.core.pools.parsing import several
from gpufleet.core.rules.base import error_rule
from gpufleet.core.text import listed
from gpufleet.core.values import Opaque, all_leaves, holds, mappings_in
from gpufleet.eks.cluster import Cluster
from gpufleet.eks.login import deployed_group, stays_in_its_cluster
from gpufleet.eks.settings import EksGpuNodePoolArgs
from gpufleet.eks.vpc import Vpc
from gpufleet.engine.checks import Case, Results, resolved

SUBNET_UNFIT = error_rule("subnet-unfit", on=[kinds.EKS])(
    "A node cannot join the cluster or pull an image from this subnet. Either the subnet has no "
    "route out of the VPC, or its route is an internet gateway and it gives no public address. "
    "For a group that stays, this is a warning.",
    "Give `subnet_ids` that have a NAT gateway. Waive this rule if a proxy or another VPC's "
    "endpoints serve the nodes.",
)

_KEY = "subnet_ids"
_EVERYWHERE = ("0.0.0.0/0", "0.0.0.0/1")


class _Way(StrEnum):
    """How a node's traffic leaves a subnet."""

    PRIVATE = auto()
    PUBLIC = auto()
    NO_ROUTE = "no route leads out of the VPC"
    NO_ADDRESS = "the route is an internet gateway, but a node gets no public address"


def default_for(
    case: Case, args: EksGpuNodePoolArgs, cluster: pulumi.Output[Cluster]
) -> pulumi.Output[list[str]]:
    """Returns the subnets for a group that is created now. A group that stays ignores them."""

    async def chosen(known: Cluster) -> list[str]:
        if not (vpc := await Vpc.of(case, cluster)):
            return known.subnet_ids
        try:
            return await _usable(vpc) or known.subnet_ids
        except ServiceError:
            stays = await stays_in_its_cluster(await case.ready(), args)
            deployed = deployed_group(case).get("subnetIds") if stays else None
            return deployed if isinstance(deployed, list) else known.subnet_ids

    return cluster.apply(chosen)


async def check(
    case: Case, args: EksGpuNodePoolArgs, cluster: pulumi.Output[Cluster], wanted: object
) -> Results:
    """Judges the subnets that the group will have. It runs after the check of the settings."""
    stays = await stays_in_its_cluster(case, args) and Effect.REPLACES_POOL not in case.effects
    subnets = deployed_group(case).get("subnetIds") if stays else await resolved(wanted)
    if not subnets or holds(subnets, Opaque) or not (vpc := await Vpc.of(case, cluster)):
        return
    try:
        found = await _by_way_out(vpc, [*several(subnets)])
        faults = [way for way in (_Way.NO_ROUTE, _Way.NO_ADDRESS) if found[way]]
        if _Way.NO_ROUTE in faults and await _has_isolated_nodes(vpc):
            faults.remove(_Way.NO_ROUTE)
        better = await _usable(vpc) if faults else []
    except ServiceError as reason:
        if not stays:
            message = f"gpufleet cannot check that nodes can start in its subnets. {reason}"
            fix = "Allow the AWS provider to describe EC2's route tables, subnets and instances."
            yield SUBNET_UNFIT.finding(_KEY, message, fix).lowered()
        return
    # The program may be about to give a subnet of its own making a route.
    is_ours = any(isinstance(it, pulumi.Output) for it in all_leaves([args["subnet_ids"]]))
    for fault in faults:
        message = f"Pool {case.name!r} would start nodes in {listed(found[fault])}, where {fault}."
        which = f"one of {better}" if args["efa"] or args["capacity_reservation_id"] else better
        fix = f"Set {_KEY} to {which if better else 'subnets with a NAT gateway'}."
        fix += " That replaces the pool." if stays else ""
        may_work = is_ours or await case.may_yet_be_mended()
        if fault is _Way.NO_ROUTE and await _has_registry_endpoint(vpc):
            may_work, fix = True, f"{fix} Or mirror the images in ECR, and waive this rule."
        yield SUBNET_UNFIT.finding(_KEY, message, fix).lowered(stays or may_work)


async def _usable(vpc: Vpc) -> list[str]:
    """Returns the best of the cluster's subnets, or else of those in which its nodes run."""
    own = await _by_way_out(vpc, vpc.cluster.subnet_ids)
    if routed := own[_Way.PRIVATE] or own[_Way.PUBLIC]:
        return routed
    theirs = await _by_way_out(vpc, await _inhabited(vpc))
    return theirs[_Way.PRIVATE] or theirs[_Way.PUBLIC] or theirs[_Way.NO_ROUTE]


async def _inhabited(vpc: Vpc) -> list[str]:
    subnets = sorted(await vpc.ids("getSubnets", {}))
    nodes = await asyncio.gather(*(vpc.nodes({"subnet-id": [it]}) for it in subnets))
    return [subnet for subnet, found in zip(subnets, nodes, strict=True) if found]


async def _has_isolated_nodes(vpc: Vpc) -> bool:
    """Whether nodes run without a route out, which shows that endpoints or a proxy serve them."""
    return bool((await _by_way_out(vpc, await _inhabited(vpc)))[_Way.NO_ROUTE])


async def _has_registry_endpoint(vpc: Vpc) -> bool:
    filters = [{"name": "service-name", "values": ["*.ecr.dkr"]}]
    try:
        return bool(
            await vpc.ask("ec2", "getVpcEndpoint", vpcId=vpc.cluster.vpc_id, filters=filters)
        )
    except ServiceError:  # The look-up fails if there is none.
        return False


async def _by_way_out(vpc: Vpc, subnets: Collection[str]) -> dict[_Way, list[str]]:
    found = [
        *zip(subnets, await asyncio.gather(*map(partial(_way_out, vpc), subnets)), strict=True)
    ]
    return {way: [subnet for subnet, it in found if it is way] for way in _Way}


async def _way_out(vpc: Vpc, subnet: str) -> _Way:
    tables = partial(vpc.ids, "getRouteTables")
    own = await tables({"association.subnet-id": [subnet]})
    if not (table := min(own or await tables({"association.main": ["true"]}), default=None)):
        return _Way.PRIVATE  # Nothing speaks against it, as under mocks.
    routes = mappings_in((await vpc.ask("ec2", "getRouteTable", routeTableId=table)).get("routes"))
    gateways = [str(it.get("gatewayId")) for it in routes if it.get("cidrBlock") in _EVERYWHERE]
    # The filter also sees a route that a VPN propagates, which a table's description leaves out.
    if not (gateways or table in await tables({"route.destination-cidr-block": _EVERYWHERE})):
        return _Way.NO_ROUTE
    if not any(it.startswith("igw-") for it in gateways):
        return _Way.PRIVATE
    gives_address = (await vpc.ask("ec2", "getSubnet", id=subnet)).get("mapPublicIpOnLaunch")
    return _Way.PUBLIC if gives_address else _Way.NO_ADDRESS
