"""The autoscaler's permissions, and how its pod gets them through EKS Pod Identity."""

import json
from collections.abc import Sequence
from typing import Any

from gpufleet.cluster.client import Reader
from gpufleet.core.values import Values
from gpufleet.eks.cluster import Cluster

AGENT = "eks-pod-identity-agent"

_SERVICE = "pods.eks.amazonaws.com"
_TOKEN, _TOKEN_FOLDER = "eks-pod-identity-token", f"/var/run/secrets/{_SERVICE}/serviceaccount"
_AGENT_ON_IPV4, _AGENT_ON_IPV6 = "169.254.170.23", "[fd00:ec2::23]"

_READS = (
    "autoscaling:DescribeAutoScalingGroups",
    "autoscaling:DescribeAutoScalingInstances",
    "autoscaling:DescribeLaunchConfigurations",
    "autoscaling:DescribeScalingActivities",
    "ec2:DescribeImages",
    "ec2:DescribeInstanceTypes",
    "ec2:DescribeLaunchTemplateVersions",
    "ec2:GetInstanceTypesFromInstanceRequirements",
)
"""AWS cannot limit these to a resource."""
_WRITES = ("autoscaling:SetDesiredCapacity", "autoscaling:TerminateInstanceInAutoScalingGroup")


def trust_policy() -> str:
    return _allowing(
        {"Principal": {"Service": _SERVICE}, "Action": ["sts:AssumeRole", "sts:TagSession"]}
    )


def policy(cluster: Cluster, groups: Sequence[str]) -> str:
    """Returns a policy that can resize these Auto Scaling groups, and no others."""

    def arn(service: str, resource: str) -> str:
        return f"arn:{cluster.partition}:{service}:{cluster.region}:*:{resource}"

    own = [arn("autoscaling", f"autoScalingGroup:*:autoScalingGroupName/{it}") for it in groups]
    # Not by name: if IAM lagged behind a new group, it would take that one to have no taints.
    node_groups = arn("eks", f"nodegroup/{cluster.name}/*")
    return _allowing(
        {"Action": _READS, "Resource": "*"},
        {"Action": ["eks:DescribeNodegroup"], "Resource": node_groups},
        {"Action": _WRITES, "Resource": own},
    )


def _allowing(*statements: dict[str, Any]) -> str:
    allowed = [{"Effect": "Allow", **statement} for statement in statements]
    return json.dumps({"Version": "2012-10-17", "Statement": allowed})


def agent_address(cluster: Cluster) -> str:
    host = _AGENT_ON_IPV6 if ":" in cluster.service_cidr else _AGENT_ON_IPV4
    return f"http://{host}/v1/credentials"


def pod_values(address: Any) -> Values:
    """Returns the chart's values that give the pod what EKS's webhook would add to it.

    The webhook learns of a new association only after a while. A pod that is created sooner would
    lack credentials for good, because a restart does not pass through the webhook again.
    """
    token = {"audience": _SERVICE, "expirationSeconds": 86400, "path": _TOKEN}
    return {
        "extraEnv": {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": address,
            "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": f"{_TOKEN_FOLDER}/{_TOKEN}",
        },
        "extraVolumes": [
            {"name": _TOKEN, "projected": {"sources": [{"serviceAccountToken": token}]}}
        ],
        "extraVolumeMounts": [{"name": _TOKEN, "mountPath": _TOKEN_FOLDER, "readOnly": True}],
    }


def has_agent(reader: Reader) -> bool:
    return reader.get(f"/apis/apps/v1/namespaces/kube-system/daemonsets/{AGENT}") is not None
