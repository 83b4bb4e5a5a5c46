"""A managed node group of GPU instances on an existing EKS cluster."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Unpack, cast

import pulumi
import pulumi_aws as aws

from gpufleet.arguments.pools import max_size_of
from gpufleet.arguments.validation import validated
from gpufleet.base.component import PoolComponent
from gpufleet.base.errors import refusals_name_the
from gpufleet.core.catalog.aws_instances import ARM, Instance
from gpufleet.core.findings import Problems
from gpufleet.core.kube.labels import EFA_RESOURCE, GPU_RESOURCE
from gpufleet.core.plan.impact import Effect, Impact, Unknown, Watched, holds
from gpufleet.core.pools.claims import DRA
from gpufleet.core.rules.update_rules import ROLE_DELETED
from gpufleet.core.values import lookup
from gpufleet.eks import desired_size, efa, impact, login, repair
from gpufleet.eks.addon import WatchedByAgent
from gpufleet.eks.launch_template import network_inputs, template_inputs
from gpufleet.eks.release_pin import TEMPLATE_INPUT, ReleasePin
from gpufleet.eks.role import declare_role
from gpufleet.eks.rolling import Rolling
from gpufleet.eks.settings import EksGpuNodePoolArgs, describe
from gpufleet.updates.engine import resolved

_TOKEN = "gpufleet:index:EksGpuNodePool"
_ROLE, _TEMPLATE = "aws:iam/role:Role", "aws:ec2/launchTemplate:LaunchTemplate"
_RESOURCE_TAG = "k8s.io/cluster-autoscaler/node-template/resources/"


@pulumi.type_token(_TOKEN)
class EksGpuNodePool(PoolComponent, WatchedByAgent):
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
        problems = Problems(f"EksGpuNodePool {name!r}")
        self._args = args = validated(problems.subject, EksGpuNodePoolArgs, args)
        pool, instances, efa_cards = describe(name, args, problems)
        problems.refuse_if_any()
        super().__init__(_TOKEN, pool, opts, waive=args["waive"])

        self.cluster = {"cluster_name": args["cluster_name"]}
        self._eks, self.kubeconfig = login.look_up(args, self._guard)
        self._access = repair.Access(self._eks.name, self.kubeconfig)
        self.kubernetes_version = self._eks.version
        self._report(efa.warnings_about(pool, max_size_of(args)))
        policies: list[pulumi.Resource] = []
        if args["node_role_arn"] is None:
            self.role, policies = declare_role(name, args, self._eks, self._child())
            self.node_role_arn = self.role.arn
        else:
            self.role, self.node_role_arn = None, pulumi.Output.from_input(args["node_role_arn"])
        self._rolling = Rolling(
            self._guard,
            args,
            self._deployed_group,
            lambda: self._recover().get("capacity_reservation_id"),
        )
        self._pin = ReleasePin(
            self._guard, problems.subject, args, self._rolling, self._deployed_group
        )
        self.launch_template = self._declare_launch_template(problems.subject, efa_cards)
        self.node_group = group = self._declare_node_group(instances, efa_cards, policies)
        self._watch_identity(group, "nodes", self.node_role_arn)
        self._watch_identity(self.launch_template, "template")
        self.node_image = pulumi.Output.format("{} {}", group.ami_type, group.release_version)
        self.node_group_name = group.node_group_name
        self._export("node_role_arn", "node_group_name")

    def _declare_launch_template(
        self, subject: str, efa_cards: Sequence[int]
    ) -> aws.ec2.LaunchTemplate:
        args, network = self._args, None
        if efa_cards:
            is_reserved = args["capacity_reservation_id"] is not None
            vpc_id = self._eks.vpc_id
            network = efa.EfaNetwork(self._guard, subject, args, vpc_id, is_reserved=is_reserved)
        self._template_inputs = {
            **template_inputs(subject, args, self.pool, self._eks),
            **network_inputs(args, self._eks, network, efa_cards),
        }
        return aws.ec2.LaunchTemplate(
            f"{self.pool.name}-template", opts=self._child(), **self._template_inputs
        )

    def _declare_node_group(
        self, instances: list[Instance], efa_cards: Sequence[int], policies: list[pulumi.Resource]
    ) -> aws.eks.NodeGroup:
        args, pool = self._args, self.pool
        low, high = args["min_size"], max_size_of(args)
        self._size = desired_size.DesiredSize(self._guard, self._eks, (low, high))
        cpu = "ARM_64" if instances[0].architecture == ARM else "x86_64"
        on_demand = "CAPACITY_BLOCK" if args["capacity_block"] else "ON_DEMAND"
        ami_type = f"{args['image'].upper()}_{cpu}_NVIDIA" if args["ami_id"] is None else "CUSTOM"
        capacity_type = "SPOT" if args["spot"] else on_demand
        clusters_group = self._eks.security_group_id
        self._check(impact.watched(args, pool, ami_type, capacity_type, clusters_group, efa_cards))
        subnets, repairs = args["subnet_ids"], args["node_repair"]
        # With sliced GPUs under their own name, the instance type's whole ones must not count.
        count = 0 if pool.allocation == DRA else pool.count_per_node
        offered = {GPU_RESOURCE: 0, pool.resource_name: count}
        offered |= {EFA_RESOURCE: pool.efa_count} if pool.efa_count else {}
        return aws.eks.NodeGroup(
            f"{pool.name}-nodes",
            cluster_name=args["cluster_name"],
            node_role_arn=self.node_role_arn,
            subnet_ids=self._eks.subnet_ids if subnets is None else subnets,
            ami_type=ami_type,
            release_version=self._pin.value,
            capacity_type=capacity_type,
            instance_types=None if args["capacity_block"] else [*pool.machine_types],
            launch_template={
                "id": self.launch_template.id,
                # A user's mocks may give no version, and a template's first one is 1.
                "version": self.launch_template.latest_version.apply(lambda n: str(int(n or 1))),
            },
            scaling_config={"min_size": low, "max_size": high, "desired_size": self._size.value},
            update_config=cast(Any, self._rolling.config),
            force_update_version=args["force_update"] or None,
            node_repair_config=None if repairs is None else {"enabled": repairs},
            labels=pool.node_labels,
            taints=cast(Any, [taint.for_cloud() for taint in pool.taints]),
            # At zero nodes the autoscaler reads this, and the labels and taints, from the group.
            tags={**{_RESOURCE_TAG + name: str(n) for name, n in offered.items()}, **args["tags"]},
            opts=self._child(
                depends_on=[*policies, *self._guard.passed()],
                # A change in the cluster's subnets would replace the group.
                ignore_changes=[desired_size.PATH, *(["subnetIds"] if subnets is None else [])],
                replace_on_changes=self._pin.replace_on_changes,
                custom_timeouts=self._rolling.timeouts,
                transforms=[self._fit_to_deployed_group],
            ),
        )

    def _check(self, watched: Iterable[Watched]) -> None:
        guard = self._guard
        guard.checks += [self._rolling.choose_strategy, self._pin.check]
        self._watch(watched, self._recover)
        # A new version of the template would roll the nodes even after the edit is undone, so
        # this first runs before the template changes, and again once its version is known.
        has_room = partial(self._rolling.check_spare_capacity, self._size.value)
        guard.checks += [self._check_role_is_kept, partial(has_room, is_last=False)]
        guard.checks.append(self._check_repair)
        guard.late_checks += [
            self._check_live_group,
            partial(self._pin.check_it_fits, self._eks.version),
            partial(has_room, is_last=True),
        ]

    def _deployed_group(self) -> Mapping[str, Any]:
        return self._deployed(login.NODE_GROUP, "nodes")

    def _repair(self) -> repair.Repair:
        """EKS keeps the setting when a program stops giving it."""
        was_on = bool(lookup(self._deployed_group(), "nodeRepairConfig.enabled"))
        given = self._args["node_repair"]
        return repair.Repair(was_on, was_on if given is None else given)

    async def _check_repair(self) -> None:
        if (setting := self._repair()).is_on:
            await repair.check_node_group(self._guard, self.pool, self._access, setting)

    def _recover(self) -> dict[str, Any]:
        template, role = self._deployed(_TEMPLATE, "template"), self._deployed(_ROLE, "role")
        return impact.recovered(self._deployed_group(), template, bool(role))

    async def _fit_to_deployed_group(
        self, args: pulumi.ResourceTransformArgs
    ) -> pulumi.ResourceTransformResult | None:
        """A transform runs once the inputs are known, which an option alone cannot wait for."""
        if self._guard.is_active:
            await self._guard.checked
        props, opts = dict(args.props), args.opts
        deployed, types = self._deployed_group().get("instanceTypes"), props.get("instanceTypes")
        # Spot capacity ignores their order, but a new order would replace the group.
        if self._args["spot"] and isinstance(types, list) and isinstance(deployed, list):
            props["instanceTypes"] = deployed if set(types) == set(deployed) else types
        if self._rolling.config and not props.get("updateConfig"):
            props["updateConfig"] = self._rolling.config
        if self._size.bounds_change:
            ignored = opts.ignore_changes or []
            opts.ignore_changes = [path for path in ignored if path != desired_size.PATH]
        is_pinned = self._args["release_version"] is not None
        if is_pinned:
            others = [path for path in opts.replace_on_changes or () if path != TEMPLATE_INPUT]
            opts.replace_on_changes = [*others, *self._pin.replace_on_changes]
            opts.delete_before_replace = self._rolling.deletes_first or opts.delete_before_replace
        is_changed = is_pinned or self._size.bounds_change or props != args.props
        return pulumi.ResourceTransformResult(props, opts) if is_changed else None

    async def _check_role_is_kept(self) -> None:
        own = self._deployed(_ROLE, "role").get("arn")
        if own and own == await resolved(self._args["node_role_arn"]):
            message = "It names the role that this pool created, which Pulumi would then delete."
            self._guard.found(ROLE_DELETED, "node_role_arn", message)

    async def _check_live_group(self) -> None:
        """Catches what the settings do not show, such as a transform of the launch template."""
        guard, name = self._guard, self.pool.name
        version = lookup(self._deployed_group(), "launchTemplate.version")
        if not (guard.is_live and version):
            return
        await resolved(self._size.value)
        if self._size.removes_nodes:
            guard.disturbs([Impact(name, Effect.EVICTS_GPU_PODS, "`max_size` is below its size")])
        if str(await resolved(self.launch_template.latest_version)) != version:
            cause = "its launch template gets a new version"
            # A preview also shows a new version for a template whose inputs are not known yet.
            is_certain = not holds(await resolved(self._template_inputs), Unknown)
            guard.disturbs([Impact(name, Effect.ROLLS_NODES, cause, is_certain)])
