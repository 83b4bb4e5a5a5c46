"""Looks up an EKS cluster, and the kubeconfig that reaches it."""

from collections.abc import Mapping
from typing import Annotated, Any, Required

import pulumi
import pulumi_aws as aws
from typing_extensions import TypedDict

from gpufleet.arguments.types import Identifier
from gpufleet.arguments.validation import default, strict_keys
from gpufleet.base.lookups import cluster_look_up
from gpufleet.cluster.kubeconfig import exec_kubeconfig
from gpufleet.eks.cluster import Cluster
from gpufleet.engine.inputs import none_if_unset
from gpufleet.engine.run import Case

NODE_GROUP = "aws:eks/nodeGroup:NodeGroup"


@strict_keys
class EksClusterArgs(TypedDict, total=False):
    cluster_name: Required[Identifier]
    """An existing EKS cluster."""
    aws_profile: Annotated[str | None, default(None)]
    """The profile that `kubeconfig` logs in with. Default: the AWS provider's."""
    aws_role_arn: Annotated[Identifier | None, default(None)]
    """A role that `kubeconfig` assumes. Give it if the AWS provider assumes one."""


def deployed_group(case: Case) -> Mapping[str, Any]:
    return case.deployed(NODE_GROUP, "nodes")


async def stays_in_its_cluster(case: Case, args: EksClusterArgs) -> bool:
    """Whether the pool has a node group, and is not known to move to another cluster."""
    if not (group := deployed_group(case)):
        return False
    names = group.get("clusterName"), await case.comparable(args["cluster_name"])
    return not all(isinstance(it, str) for it in names) or names[0] == names[1]


def unnamed(text: str, case: Case, cluster: Cluster) -> str:
    """Takes the cluster's name out of a text from AWS, if that name may be a secret."""
    return text if case.cluster_name else text.replace(cluster.name, "<cluster>")


def profile_of(args: EksClusterArgs, case: Case) -> Any:
    if args["aws_profile"]:
        return args["aws_profile"]
    if isinstance(provider := case.resource.get_provider(NODE_GROUP), aws.Provider):
        return none_if_unset(provider.profile)
    return pulumi.Config("aws").get("profile")


def look_up(args: EksClusterArgs, case: Case) -> tuple[pulumi.Output[Cluster], pulumi.Output[str]]:
    provider, name = case.resource.get_provider(NODE_GROUP), args["cluster_name"]

    def invoke(opts: pulumi.InvokeOptions) -> pulumi.Output[Cluster]:
        found = pulumi.Output.all(name, aws.eks.get_cluster_output(name, opts=opts))
        return found.apply(lambda known: Cluster.of(*known))

    cluster = cluster_look_up(case, ("eks", name, provider), name, invoke)
    login = pulumi.Output.all(cluster, profile_of(args, case), args["aws_role_arn"])
    return cluster, login.apply(lambda known: _kubeconfig_for(*known))


def _kubeconfig_for(cluster: Cluster, profile: str | None, role: str | None) -> str:
    options = {"cluster-name": cluster.name, "region": cluster.region, "role-arn": role}
    flags = [f"--{name}={value}" for name, value in options.items() if value]
    return exec_kubeconfig(
        cluster.endpoint,
        cluster.authority,
        ["aws", "eks", "get-token", *flags, "--output=json"],
        {"AWS_PROFILE": profile} if profile else None,
    )
