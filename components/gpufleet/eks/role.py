"""The IAM role of a node group's nodes."""

import json
from typing import Any

import pulumi
import pulumi_aws as aws

from gpufleet.eks.settings import EksPoolSettings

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


def declare_role(
    name: str, args: EksPoolSettings, cluster: pulumi.Output[Any], opts: pulumi.ResourceOptions
) -> tuple[aws.iam.Role, list[pulumi.Resource]]:
    """The role, and its policy attachments, which nodes need from first boot to last."""
    role = aws.iam.Role(
        f"{name}-role",
        assume_role_policy=json.dumps(_EC2_MAY_ASSUME),
        tags=args["tags"] or None,
        opts=opts,
    )
    policies = {"worker": "AmazonEKSWorkerNodePolicy", "pull": "AmazonEC2ContainerRegistryPullOnly"}
    if args["attach_cni_policy"]:
        policies["cni"] = "AmazonEKS_CNI_Policy"
    partition = cluster.partition
    return role, [
        aws.iam.RolePolicyAttachment(
            f"{name}-{purpose}-policy",
            role=role.name,
            policy_arn=pulumi.Output.format("arn:{}:iam::aws:policy/{}", partition, policy),
            opts=opts,
        )
        for purpose, policy in policies.items()
    ]
