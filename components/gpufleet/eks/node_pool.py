"""A managed node group of GPU instances on an existing EKS cluster."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Unpack, cast

import pulumi
import pulumi_aws as aws

from gpufleet.arguments.pools import max_size_of
from gpufleet.core import kinds
from gpufleet.core.catalog.aws_instances import ARM, Instance
from gpufleet.core.kube.labels import EFA_RESOURCE, GPU_RESOURCE
from gpufleet.core.plan.impact import Effect, Impact, Step
from gpufleet.core.pools.claims import DRA
from gpufleet.core.pools.supply import capacity_type
from gpufleet.core.rules.base import error_rule
from gpufleet.core.values import Unknown, holds, lookup
from gpufleet.eks import (
    desired_size,
    disk,
    efa,
    impact,
    login,
    prerequisites,
    release_pin,
    repair,
    rolling,
    subnets,
    tags,
)
from gpufleet.eks.addon import WatchedByAgent
from gpufleet.eks.health import Health
from gpufleet.eks.launch_template import network_inputs, template_inputs
from gpufleet.eks.release_pin import TEMPLATE_INPUT
from gpufleet.eks.role import declare_role
from gpufleet.eks.scaling import check_it_can_grow
from gpufleet.eks.security_groups import SecurityGroups
from gpufleet.eks.settings import EksGpuNodePoolArgs, describe
from gpufleet.engine.checks import Case, Edit, Results, Stage, each, resolved
from gpufleet.engine.errors import refusals_name_the
from gpufleet.safeguards.pools import SettingsCheck

ROLE_DELETED = error_rule("role-deleted", on=[kinds.EKS])(
    "An EKS pool's `node_role_arn` names the role that the pool itself created. The pool would "
    "stop declaring that role, so Pulumi would delete it while the nodes use it.",
    "Remove `node_role_arn`.",
)

_TOKEN = "gpufleet:index:EksGpuNodePool"


@pulumi.type_token(_TOKEN)
class EksGpuNodePool(WatchedByAgent):
    """A managed node group with an NVIDIA image, tainted for GPU work and able to scale to zero."""

    node_group: aws.eks.NodeGroup
    """The managed node group."""
    node_group_name: pulumi.Output[str]
    """The name that EKS knows the node group by."""
    launch_template: aws.ec2.LaunchTemplate
    """The node group's launch template."""
    role: aws.iam.Role | None
    """The nodes' IAM role, or None if `node_role_arn` was given."""
    node_role_arn: pulumi.Output[str]
    """The ARN of the nodes' role, whether it was given or created."""

    @refusals_name_the("pool")
    def __init__(
        self,
        name: str,
        opts: pulumi.ResourceOptions | None = None,
        **args: Unpack[EksGpuNodePoolArgs],
    ) -> None:
        self._args = args = self._validated(_TOKEN, name, EksGpuNodePoolArgs, args)
        pool, instances, efa_cards = describe(name, args, self._problems)
        self._problems.refuse_if_any()
        supply = capacity_type(is_spot=args["spot"], reservation=args["capacity_reservation_id"])
        super().__init__(_TOKEN, pool, opts, waive=args["waive"], supply=supply)

        self._is_in(cluster_name=args["cluster_name"])
        self._eks, self.kubeconfig = login.look_up(args, self._case)
        self._access = repair.Access(self._eks.name, self.kubeconfig)
        self.kubernetes_version = self._eks.version
        self._gate.report(efa.warnings_about(pool, max_size_of(args)))
        policies: list[pulumi.Resource] = []
        if args["node_role_arn"] is None:
            self.role, policies = declare_role(name, args, self._eks, self._child())
            self.node_role_arn = self.role.arn
            self._gate.add(partial(prerequisites.check_own_role, cluster=self._eks))
        else:
            self.role, self.node_role_arn = None, pulumi.Output.from_input(args["node_role_arn"])
        self._security = SecurityGroups(self._case, args, self._eks)
        self.launch_template = self._declare_launch_template(efa_cards)
        self.node_group = group = self._declare_node_group(instances, efa_cards, policies)
        self._gate.add(partial(tags.check, tags=args["tags"], group=group))
        can_grow = partial(check_it_can_grow, access=self._access, size=self._size.value)
        self._gate.add(can_grow, stage=Stage.END)
        self._gate.add(
            partial(prerequisites.check_endpoint, cluster=self._eks, access=self._access),
            partial(prerequisites.check_auto_mode, cluster=self._eks, access=self._access),
            partial(prerequisites.check_pod_interface, args=args, access=self._access),
        )
        self.node_image = pulumi.Output.format("{} {}", group.ami_type, group.release_version)
        self.node_group_name = group.node_group_name
        self._export("node_role_arn", "node_group_name")

    def _declare_launch_template(self, efa_cards: Sequence[int]) -> aws.ec2.LaunchTemplate:
        args = self._args
        network = efa.EfaNetwork(self, args, self._eks.vpc_id) if efa_cards else None
        self._template_inputs = {
            **template_inputs(self._problems.subject, args, self.pool, self._eks),
            **network_inputs(args, self._security, network, efa_cards),
        }
        opts = self._child(
            ignore_changes=[*tags.TEMPLATE_PATHS], transforms=[self._gate.apply_edits]
        )
        return aws.ec2.LaunchTemplate(
            f"{self.pool.name}-template", opts=opts, **self._template_inputs
        )

    def _declare_node_group(
        self, instances: list[Instance], efa_cards: Sequence[int], policies: list[pulumi.Resource]
    ) -> aws.eks.NodeGroup:
        args, pool = self._args, self.pool
        low, high = args["min_size"], max_size_of(args)
        self._size = desired_size.DesiredSize(self._case, self._eks, (low, high))
        cpu = "ARM_64" if instances[0].architecture == ARM else "x86_64"
        on_demand = "CAPACITY_BLOCK" if args["capacity_block"] else "ON_DEMAND"
        # EKS's API says to leave the type out for a custom AMI.
        ami_type = f"{args['image'].upper()}_{cpu}_NVIDIA" if args["ami_id"] is None else None
        capacity_type = "SPOT" if args["spot"] else on_demand
        kind, shared = ami_type or impact.CUSTOM, self._security.shared
        watched = impact.watched(args, pool, kind, capacity_type, shared, efa_cards)
        self._health = Health(args, self._eks, self._size.groups)
        self._settings = SettingsCheck(pool, [*watched], impact.recovered)
        self._gate.add(self._check_settings, self._check_role_is_kept, self._check_repair)
        self._gate.add(self._size.check, self._check_live_group, stage=Stage.DURING)
        given, repairs = args["subnet_ids"], args["node_repair"]
        subnet_ids = subnets.default_for(self._case, args, self._eks) if given is None else given
        check_subnets = partial(subnets.check, args=args, cluster=self._eks, wanted=subnet_ids)
        self._gate.add(
            self._check_ami_type, self._health.check, self._security.check, check_subnets
        )
        # With sliced GPUs under their own name, the instance type's whole ones must not count.
        count = 0 if pool.allocation == DRA else pool.count_per_node
        offered = {GPU_RESOURCE: 0, pool.resource_name: count}
        offered |= {EFA_RESOURCE: pool.efa_count} if pool.efa_count else {}
        resources = {**offered, **disk.offered(args)}
        for_autoscaler = {tags.RESOURCE_TAG + name: str(n) for name, n in resources.items()}
        return aws.eks.NodeGroup(
            f"{pool.name}-nodes",
            cluster_name=args["cluster_name"],
            node_role_arn=self.node_role_arn,
            subnet_ids=subnet_ids,
            ami_type=ami_type,
            release_version=release_pin.checked_input(self._problems.subject, pool.name, args),
            capacity_type=capacity_type,
            instance_types=None if args["capacity_block"] else [*pool.machine_types],
            launch_template={
                "id": self.launch_template.id,
                # A user's mocks may give no version, and a template's first one is 1.
                "version": self.launch_template.latest_version.apply(lambda n: str(int(n or 1))),
            },
            scaling_config={"min_size": low, "max_size": high, "desired_size": self._size.value},
            update_config=cast(Any, rolling.update_config(args)),
            force_update_version=args["force_update"] or None,
            node_repair_config=None if repairs is None else {"enabled": repairs},
            labels=pool.node_labels,
            taints=cast(Any, [taint.for_cloud() for taint in pool.taints]),
            # At zero nodes the autoscaler reads this, and the labels and taints, from the group.
            tags={**for_autoscaler, **args["tags"]},
            opts=self._child(
                depends_on=[*policies, *self._gate.passed()],
                # A change in the cluster's subnets would replace the group.
                ignore_changes=[desired_size.PATH, *(["subnetIds"] if given is None else [])],
                replace_on_changes=[] if args["release_version"] is None else [TEMPLATE_INPUT],
                custom_timeouts=rolling.timeouts(args),
                transforms=[self._gate.apply_edits],
            ),
        )

    def _repair(self) -> repair.Repair:
        """Returns whether repair was and will be on. EKS keeps it if `node_repair` is removed."""
        was_on = bool(lookup(login.deployed_group(self._case), "nodeRepairConfig.enabled"))
        given = self._args["node_repair"]
        return repair.Repair(was_on, was_on if given is None else given)

    async def _check_repair(self, case: Case) -> Results:
        if (setting := self._repair()).is_on:
            yield repair.check_node_group(case, self._access, setting)

    async def _check_settings(self, case: Case) -> Results:
        args, pin = self._args, await release_pin.compare(case, self._args)
        settings = await self._security.watched_by(self._settings)
        changed = [it async for it in each(settings(case))]
        keys = {it.step.key for it in changed if isinstance(it, Impact) and it.step}
        has_other_ami = "ami_id" in keys or (pin.is_known and not pin.is_kept)
        explained = partial(impact.explained, args=args, has_other_ami=has_other_ami)
        yield [explained(it) if isinstance(it, Impact) else it for it in pin.changes()]
        for it in changed:
            yield map(explained, pin.consequences(it)) if isinstance(it, Impact) else it
        yield self._health.replacement(case)
        # Spot capacity ignores the order of the types, but a new order would replace the group.
        deployed = login.deployed_group(case).get("instanceTypes")
        if args["spot"] and isinstance(deployed, list):
            yield Edit.inputs("nodes", partial(_in_deployed_order, deployed))
        # A new version of the template would roll the nodes even after the edit is undone. So this
        # runs before the template changes, and again once its version is known.
        deletes_first = await self._deletes_first(case, pin)
        if found := await rolling.lack_of_room(case, args, self._size.value, deletes_first):
            yield found

    async def _deletes_first(self, case: Case, pin: release_pin.Pin) -> bool:
        """Whether a replacement would delete the group before it creates the new one."""
        return pin.deletes_first or await self._health.is_beyond_repair(case)

    async def _check_ami_type(self, case: Case) -> Results:
        """Makes up for the provider, which sees no change in an AMI type that is left out."""
        if self._args["ami_id"] is not None and (group := login.deployed_group(case)):
            if group.get("amiType") in (None, "", impact.CUSTOM):
                yield Edit.options("nodes", ignore_changes=["amiType"])
            else:
                yield Edit.options("nodes", replace_on_changes=[TEMPLATE_INPUT])

    async def _check_role_is_kept(self, case: Case) -> Results:
        own = case.deployed(impact.ROLE, "role").get("arn")
        if own and own == await resolved(self._args["node_role_arn"]):
            message = "It names the role that this pool created, which Pulumi would then delete."
            yield ROLE_DELETED.finding("node_role_arn", message)

    async def _check_live_group(self, case: Case) -> Results:
        """Reports what only the outputs show, such as a transform's change to the template."""
        args, pin = self._args, await release_pin.compare(case, self._args)
        version = lookup(login.deployed_group(case), "launchTemplate.version")
        latest = self.launch_template.latest_version
        # Where a setting has explained the new version, one edit must not count as two.
        is_explained = impact.takes_the_nodes(case.impacts)
        if case.is_live and version and not is_explained and str(await resolved(latest)) != version:
            # A preview does not know the new version, so only the old one tells this edit apart.
            cause, step = "its launch template gets a new version", Step("launch_template", version)
            rolls = Impact(case.name, Effect.ROLLS_NODES, cause, step=step)
            # A preview also shows a new version for a template whose inputs are not known yet.
            is_pending = holds(await resolved(self._template_inputs), Unknown)
            for it in pin.consequences(rolls.pending(is_pending)):
                yield impact.explained(it, args, has_other_ami=False)
        yield release_pin.check_fits_cluster(case, args, self._eks.version)
        lack_of_room = partial(rolling.lack_of_room, case, args, self._size.value)
        deletes_first = await self._deletes_first(case, pin)
        if found := await lack_of_room(deletes_first):
            yield found
        elif found := await lack_of_room(deletes_first, counts_uncertain=True):
            yield found.lowered()


def _in_deployed_order(deployed: list[str], props: Mapping[str, Any]) -> Mapping[str, Any]:
    types = props.get("instanceTypes")
    is_same = isinstance(types, list) and set(types) == set(deployed)
    return {**props, "instanceTypes": deployed} if is_same else props
