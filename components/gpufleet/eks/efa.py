"""Gives a pool with `efa` its interfaces, security group, placement group and zone."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import pulumi
import pulumi_aws as aws

from gpufleet.base.component import Component
from gpufleet.cluster.client import Reader
from gpufleet.core import kinds
from gpufleet.core.catalog.aws_devices import EFA_CARDS
from gpufleet.core.catalog.aws_instances import INSTANCES, is_settled
from gpufleet.core.findings import Finding, Problems
from gpufleet.core.kube.labels import POOL
from gpufleet.core.kube.objects import name_of
from gpufleet.core.pools.parsing import several
from gpufleet.core.pools.pool import Pool
from gpufleet.core.rules.base import error_rule, warning_rule
from gpufleet.core.text import listed
from gpufleet.eks.node_settings import Ec2NodeSettings
from gpufleet.engine.checks import Case, Results, resolved
from gpufleet.engine.errors import without_traceback

EFA_MISSING = warning_rule("efa-missing", on=kinds.ON_EC2)(
    "The pool can have several nodes with 8 GPUs each, and has no EFA. NCCL then sends its traffic "
    "between nodes over TCP, which uses a small part of their bandwidth.",
    "Set `efa`. Waive this rule if no job spans nodes, or if a transform adds the interfaces.",
)
EFA_SUBNET_IS_PUBLIC = error_rule("efa-subnet-is-public", on=kinds.ON_EC2)(
    "EC2 gives no public address to an instance with several interfaces. In a subnet that relies "
    "on such addresses, an EFA node reaches neither the registries nor a public cluster endpoint.",
    "Use a private subnet with a NAT gateway. Waive this rule if VPC endpoints serve the nodes.",
)
EFA_GROUP_IN_USE = error_rule("efa-group-in-use", on=[kinds.KARPENTER])(
    "An edit deletes the security group or the placement group that a Karpenter pool got for EFA. "
    "Karpenter keeps the running nodes in them, and EC2 cannot delete a group that is in use, so "
    "the update would fail at its end. A pool that has no node is not refused.",
    "Add a second pool with the new settings, and move the work there. Edit or remove this one "
    "once it has no node.",
)

DISCOVERY_TAG = "karpenter.sh/discovery"
"""Without `subnet_ids`, Karpenter uses the subnets that have the cluster's name in this tag."""
TRAINING_GPUS = 8
"""A node with this many GPUs is usually meant for jobs that span nodes."""
TWO_INTERFACES_ON_FIRST_CARD = ("p5.48xlarge", "p5e.48xlarge")

_ZONE_TAG = "gpufleet.io/zone"
SECURITY_GROUP = "aws:ec2/securityGroup:SecurityGroup"
_PLACEMENT_GROUP = "aws:ec2/placementGroup:PlacementGroup"
_ONE_ZONE = "EFA does not cross zones"


class Interface(NamedTuple):
    card: int
    device: int
    type: str


def interfaces(cards: Sequence[int], on_primary: bool = False) -> list[Interface]:
    """Returns the primary interface, which cannot be `efa-only`, and an EFA device per card."""
    if on_primary:
        return [Interface(card, 0, "efa-only" if card else "efa") for card in cards]
    efas = (Interface(card, 1 if card == 0 else 0, "efa-only") for card in cards)
    return [Interface(0, 0, "interface"), *efas]


def fills_first_card(args: Mapping[str, Any]) -> bool:
    """Whether the nodes' first card has no room for a further interface."""
    has_own_device = args["efa"] and 0 in (args["efa_cards"] or [0])
    is_small = any(it in TWO_INTERFACES_ON_FIRST_CARD for it in args["instance_types"])
    return bool(is_small and has_own_device and not args.get("efa_on_primary"))


def cards_of(args: Ec2NodeSettings, types: Sequence[str], problems: Problems) -> tuple[int, ...]:
    """Returns the network cards that get an EFA device. There are none without `efa`."""
    stated = tuple(sorted(set(args["efa_cards"] or ())))
    if not args["efa"]:
        if stated:
            problems.add("efa_cards", "It has no effect without efa.", "Set efa too.")
        return ()
    if len(set(types)) != 1 or "." not in types[0]:
        message = "With efa, the network interfaces depend on the exact instance type."
        problems.add("instance_types", message, "List one type, such as p5.48xlarge.")
        return ()
    name, known = types[0], EFA_CARDS.get(types[0], ())
    if is_settled(name) and not known:
        sizes = [it for it in EFA_CARDS if it.partition(".")[0] == name.partition(".")[0]]
        other = f"one of these: {listed(sizes)}" if sizes else "a type such as p5.48xlarge"
        problems.add("efa", f"{name} has no EFA.", f"Remove efa, or use {other}.")
    elif is_settled(name) and (others := [card for card in stated if card not in known]):
        message = f"{name} takes no EFA device on card {listed(others)}."
        problems.add("efa_cards", message, "Remove efa_cards, since gpufleet knows this type.")
    elif not (stated or known):
        fix = "List them in efa_cards. `aws ec2 describe-instance-types` shows each card's types."
        problems.add("efa", f"gpufleet does not know which of {name}'s cards take EFA.", fix)
    return stated or known


def check_one_subnet(subnets: Any, problems: Problems, otherwise: str = "") -> None:
    """Refuses anything but one subnet. `otherwise` ends the fix with another way to name a zone."""
    if not isinstance(subnets, pulumi.Output) and len(set(subnets or ())) != 1:
        cause = "several subnets may" if subnets else "the default subnets"
        fix = f"Give one private subnet, in a zone that has the instance type{otherwise}."
        problems.add("subnet_ids", f"{_ONE_ZONE}, and {cause} span them.", fix)


def warnings_about(pool: Pool, most_nodes: int) -> Iterator[Finding]:
    """Warns of a pool of several training nodes that has no EFA, unless it shares its GPUs."""
    types = [
        name
        for name, instance in INSTANCES.items()
        if {name, name.partition(".")[0]} & {*pool.machine_types}
        and instance.gpu_count >= TRAINING_GPUS
        and name in EFA_CARDS
    ]
    # A family such as g6 is rarely chosen for its largest size, but one such as p5 is.
    has_nvswitch = any(INSTANCES[name].gpu.nvswitch for name in types)
    is_large = has_nvswitch or (types and (pool.gpu_count or 0) >= TRAINING_GPUS)
    if is_large and most_nodes > 1 and not (pool.efa_count or pool.sharing):
        message = (
            f"Pool {pool.name!r} can have {most_nodes} {listed(types)} nodes, but has no EFA. "
            "A job that spans them would be slow."
        )
        yield EFA_MISSING.finding("efa", message)


class EfaNetwork:
    """Declares a pool's security group and placement group."""

    def __init__(self, pool: Component, args: Mapping[str, Any], vpc_id: pulumi.Input[str]) -> None:
        self._name, self._subject = pool._case.name, pool._problems.subject
        self._lookups = pulumi.InvokeOptions(parent=pool)
        self.zone: pulumi.Input[str]
        if zone := args.get("zone"):
            self.zone, public = zone, self._public_subnets_in(zone, args)
        else:
            subnet_id = pulumi.Output.from_input(args["subnet_ids"]).apply(self._only)
            subnet = aws.ec2.get_subnet_output(id=subnet_id, opts=self._lookups)
            self.zone = subnet.availability_zone
            public = subnet.apply(lambda it: [it.id] if it.map_public_ip_on_launch else [])
        pool._gate.add(partial(_check_none_is_public, public=public))
        # EFA's traffic is not IP, so a rule for an address range does not cover it, even outbound.
        within: Any = {"protocol": "-1", "from_port": 0, "to_port": 0, "self": True}
        self.security_group = aws.ec2.SecurityGroup(
            f"{self._name}-efa",
            description="EFA traffic between the nodes of a GPU pool",
            vpc_id=vpc_id,
            ingress=[within],
            egress=[within],
            tags=args["tags"] or None,
            opts=pulumi.ResourceOptions(parent=pool),
        )
        self.placement_group: pulumi.Input[str] | None = args["placement_group"]
        # Reserved capacity is placed already, and cannot start in a group that is made later.
        placed_by = ("placement_group", "capacity_reservation_id", "capacity_reservation_ids")
        self.has_own_placement = all(args.get(key) is None for key in placed_by)
        if self.has_own_placement:
            self.placement_group = aws.ec2.PlacementGroup(
                f"{self._name}-placement",
                strategy="cluster",
                tags={**args["tags"], _ZONE_TAG: self.zone},
                # A group stays in the zone of its first instance.
                opts=pulumi.ResourceOptions(
                    parent=pool, replace_on_changes=[f'tags["{_ZONE_TAG}"]']
                ),
            ).name

    def _public_subnets_in(self, zone: str, args: Mapping[str, Any]) -> pulumi.Output[Any]:
        """Returns the public subnets among those that Karpenter would choose from."""
        key, values = f"tag:{DISCOVERY_TAG}", [args["cluster_name"]]
        if args["subnet_ids"] is not None:
            given: Any = pulumi.Output.from_input(args["subnet_ids"])
            key, values = "subnet-id", given.apply(lambda known: [*several(known)])
        wanted = {key: values, "availability-zone": [zone], "map-public-ip-on-launch": ["true"]}
        filters: Any = [{"name": name, "values": it} for name, it in wanted.items()]
        return aws.ec2.get_subnets_output(filters=filters, opts=self._lookups).ids

    def _only(self, subnets: Any) -> str:
        given, problems = [*several(subnets)], Problems(self._subject)
        check_one_subnet(given, problems)
        with without_traceback(pool=self._name):
            problems.refuse_if_any()
        return str(given[0])


async def _check_none_is_public(case: Case, public: pulumi.Output[Any]) -> Results:
    if isinstance(found := await resolved(public), list) and found:
        message = f"EC2 gives an EFA node no public address, and {listed(found)} is public."
        yield EFA_SUBNET_IS_PUBLIC.finding("subnet_ids", message)


async def check_groups_are_kept(case: Case, network: EfaNetwork | None) -> Results:
    """Stops the deletion of a group in which a Karpenter pool's running nodes would stay."""
    security = case.deployed(SECURITY_GROUP, "efa")
    placement = case.deployed(_PLACEMENT_GROUP, "placement")
    deleted = ["security group"] if security and network is None else []
    if placement:
        zone = await resolved(network.zone) if network and network.has_own_placement else None
        # A made-up zone from mocks says nothing about a real one.
        is_comparable = isinstance(zone, str) and (case.is_live or case.state.is_simulated)
        if zone is None or (is_comparable and zone != placement["tags"].get(_ZONE_TAG)):
            deleted.append("placement group")
    if not (deleted and case.cluster):
        return
    nodes = await case.cluster.read(partial(_nodes_of, case.name))
    if nodes != []:
        users = f"These nodes still run: {listed(nodes)}." if nodes else "It may still have nodes."
        message = f"This update deletes the {' and the '.join(deleted)} of pool {case.name!r}."
        yield EFA_GROUP_IN_USE.finding("efa", f"{message} {users}")


def _nodes_of(pool: str, reader: Reader) -> list[str]:
    """Returns the pool's nodes, or else its NodeClaims, whose instances have not joined yet."""

    def names_at(path: str) -> list[str]:
        return [*map(name_of, reader.items(path, labelSelector=f"{POOL}={pool}"))]

    return names_at("/api/v1/nodes") or names_at("/apis/karpenter.sh/v1/nodeclaims")
