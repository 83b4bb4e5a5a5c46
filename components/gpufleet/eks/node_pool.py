"""A managed node group of GPU instances on an existing EKS cluster."""

import json
from typing import Any, Unpack

import pulumi
import pulumi_aws as aws

from gpufleet.arguments.pools import max_size_of
from gpufleet.arguments.validation import validated
from gpufleet.base.component import PoolComponent
from gpufleet.base.errors import refusals_name_the
from gpufleet.core.catalog.aws_instances import ARM, Instance
from gpufleet.core.findings import Problems
from gpufleet.core.kube.labels import GPU_RESOURCE
from gpufleet.eks import desired_size, login
from gpufleet.eks.settings import EksGpuNodePoolArgs, describe

_TOKEN = "gpufleet:index:EksGpuNodePool"
_RESOURCE_TAG = "k8s.io/cluster-autoscaler/node-template/resources/"
_EC2_MAY_ASSUME = {
    "Version": "2012-10-17",
    "Statement": [
        {
            "Effect": "Allow",
            "Principal": {"Service": "ec2.amazonaws.com"},
            "Action": "sts:AssumeRole",
        }
    ],
}


@pulumi.type_token(_TOKEN)
class EksGpuNodePool(PoolComponent):
    """A managed node group with an NVIDIA image, tainted for GPU work and able to scale to zero."""

    node_group: aws.eks.NodeGroup
    """The managed node group."""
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
        pool, instances = describe(name, args, problems)
        problems.refuse_if_any()
        super().__init__(_TOKEN, pool, opts)

        self.cluster = {"cluster_name": args["cluster_name"]}
        self._eks, self.kubeconfig = login.look_up(args, self)
        policies = self._declare_role()
        self.launch_template = self._declare_launch_template()
        self.node_group = self._declare_node_group(instances, policies)
        group = self.node_group
        self.node_image = pulumi.Output.format("{} {}", group.ami_type, group.release_version)
        self._export("node_role_arn", node_group_name=group.node_group_name)

    def _declare_role(self) -> list[pulumi.Resource]:
        """Returns the policy attachments, which nodes need from first boot to last."""
        name, args = self.pool.name, self._args
        if args["node_role_arn"] is not None:
            self.role, self.node_role_arn = None, pulumi.Output.from_input(args["node_role_arn"])
            return []
        self.role = aws.iam.Role(
            f"{name}-role",
            assume_role_policy=json.dumps(_EC2_MAY_ASSUME),
            tags=args["tags"] or None,
            opts=self._child(),
        )
        self.node_role_arn = self.role.arn
        policies = {
            "worker": "AmazonEKSWorkerNodePolicy",
            "pull": "AmazonEC2ContainerRegistryPullOnly",
        }
        if args["attach_cni_policy"]:
            policies["cni"] = "AmazonEKS_CNI_Policy"
        partition = self._eks.arn.apply(lambda arn: arn.split(":")[1])
        return [
            aws.iam.RolePolicyAttachment(
                f"{name}-{purpose}-policy",
                role=self.role.name,
                policy_arn=pulumi.Output.format("arn:{}:iam::aws:policy/{}", partition, policy),
                opts=self._child(),
            )
            for purpose, policy in policies.items()
        ]

    def _declare_launch_template(self) -> aws.ec2.LaunchTemplate:
        args = self._args
        disk: Any = {"encrypted": "true", "volume_type": "gp3", "delete_on_termination": "true"}
        images: Any = {**disk, "volume_size": args["disk_size_gib"]}
        disks = {"/dev/xvda": images}
        if self.pool.system.has_data_disk:
            disks = {"/dev/xvda": disk, "/dev/xvdb": images}
        extras: dict[str, Any] = {}
        if args["security_group_ids"] is not None:
            # Groups in a template displace the cluster's, without which nodes cannot join.
            extras["vpc_security_group_ids"] = pulumi.Output.all(
                self._eks.vpc_config.cluster_security_group_id, args["security_group_ids"]
            ).apply(_with_clusters_group)
        if args["capacity_reservation_id"] is not None:
            target = {"capacity_reservation_id": args["capacity_reservation_id"]}
            extras["capacity_reservation_specification"] = {"capacity_reservation_target": target}
        if args["capacity_block"]:
            extras["instance_market_options"] = {"market_type": "capacity-block"}
            extras["instance_type"] = args["instance_types"][0]
        return aws.ec2.LaunchTemplate(
            f"{self.pool.name}-template",
            block_device_mappings=[
                {"device_name": path, "ebs": ebs} for path, ebs in disks.items()
            ],
            metadata_options={
                "http_endpoint": "enabled",
                "http_tokens": "required",
                "http_put_response_hop_limit": args["metadata_hop_limit"],
            },
            # A node group's own tags do not reach its instances.
            tag_specifications=[
                {"resource_type": kind, "tags": {"Name": self.pool.name, **args["tags"]}}
                for kind in ("instance", "volume")
            ],
            tags=args["tags"] or None,
            opts=self._child(),
            **extras,
        )

    def _declare_node_group(
        self, instances: list[Instance], policies: list[pulumi.Resource]
    ) -> aws.eks.NodeGroup:
        args = self._args
        low, high = args["min_size"], max_size_of(args)
        size = desired_size.DesiredSize(
            self.pool.name, self._eks.name, (low, high), pulumi.InvokeOptions(parent=self)
        )
        cpu = "ARM_64" if instances[0].architecture == ARM else "x86_64"
        on_demand = "CAPACITY_BLOCK" if args["capacity_block"] else "ON_DEMAND"
        subnets = args["subnet_ids"]
        # With sliced GPUs under their own name, the instance type's whole ones must not count.
        offered = {GPU_RESOURCE: 0, self.pool.resource_name: self.pool.count_per_node}
        return aws.eks.NodeGroup(
            f"{self.pool.name}-nodes",
            cluster_name=args["cluster_name"],
            node_role_arn=self.node_role_arn,
            subnet_ids=self._eks.vpc_config.subnet_ids if subnets is None else subnets,
            ami_type=f"{args['image'].upper()}_{cpu}_NVIDIA",
            capacity_type="SPOT" if args["spot"] else on_demand,
            instance_types=None if args["capacity_block"] else [*self.pool.machine_types],
            launch_template={
                "id": self.launch_template.id,
                "version": self.launch_template.latest_version.apply(lambda n: str(int(n))),
            },
            scaling_config={"min_size": low, "max_size": high, "desired_size": size.value},
            labels=self.pool.node_labels,
            taints=[aws.eks.NodeGroupTaintArgs(**taint.for_cloud()) for taint in self.pool.taints],
            # At zero nodes the autoscaler reads this, and the labels and taints, from the group.
            tags={**{_RESOURCE_TAG + name: str(n) for name, n in offered.items()}, **args["tags"]},
            opts=self._child(
                depends_on=policies,
                ignore_changes=[desired_size.PATH],
                transforms=[size.stop_ignoring_if_bounds_change],
            ),
        )


def _with_clusters_group(groups: list[Any]) -> list[str]:
    clusters, given = groups
    return list(dict.fromkeys([clusters, *([given] if isinstance(given, str) else given or [])]))
