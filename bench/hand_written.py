"""The resources of the `eks` stack, as a careful person would write them without gpufleet."""

import json
import os

import pulumi
import pulumi_aws as aws
import pulumi_kubernetes as k8s
from pulumi_kubernetes.helm.v3 import Release

CLUSTER = "my-cluster"
POLICIES = {
    "worker": "AmazonEKSWorkerNodePolicy",
    "pull": "AmazonEC2ContainerRegistryPullOnly",
    "cni": "AmazonEKS_CNI_Policy",
}
cluster = aws.eks.get_cluster_output(CLUSTER)


def node_group(name: str, types: list[str], capacity: str, low: int, high: int) -> None:
    principal = {"Service": "ec2.amazonaws.com"}
    statement = {"Effect": "Allow", "Principal": principal, "Action": "sts:AssumeRole"}
    trust = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    role = aws.iam.Role(f"{name}-role", assume_role_policy=trust)
    attachments: list[pulumi.Resource] = [
        aws.iam.RolePolicyAttachment(
            f"{name}-{purpose}-policy",
            role=role.name,
            policy_arn=f"arn:aws:iam::aws:policy/{policy}",
        )
        for purpose, policy in POLICIES.items()
    ]
    template = aws.ec2.LaunchTemplate(
        f"{name}-template",
        block_device_mappings=[
            {
                "device_name": "/dev/xvda",
                "ebs": {
                    "delete_on_termination": "true",
                    "encrypted": "true",
                    "volume_size": 200,
                    "volume_type": "gp3",
                },
            }
        ],
        metadata_options={
            "http_endpoint": "enabled",
            "http_put_response_hop_limit": 1,
            "http_tokens": "required",
        },
        tag_specifications=[
            {"resource_type": kind, "tags": {"Name": name}} for kind in ("instance", "volume")
        ],
    )
    aws.eks.NodeGroup(
        f"{name}-nodes",
        cluster_name=CLUSTER,
        ami_type="AL2023_x86_64_NVIDIA",
        capacity_type=capacity,
        instance_types=types,
        labels={
            "feature.node.kubernetes.io/pci-10de.present": "true",
            "gpufleet.io/pool": name,
            "k8s.amazonaws.com/accelerator": "nvidia-l4",
            "nvidia.com/gpu.deploy.container-toolkit": "false",
        },
        launch_template={
            "id": template.id,
            "version": template.latest_version.apply(lambda number: str(int(number))),
        },
        node_role_arn=role.arn,
        scaling_config={"desired_size": low, "min_size": low, "max_size": high},
        subnet_ids=cluster.vpc_config.subnet_ids,
        tags={
            "k8s.io/cluster-autoscaler/node-template/resources/nvidia.com/gpu": "1",
            "k8s.io/cluster-autoscaler/node-template/resources/ephemeral-storage": "175Gi",
        },
        taints=[{"effect": "NO_SCHEDULE", "key": "nvidia.com/gpu", "value": "present"}],
        opts=pulumi.ResourceOptions(
            depends_on=attachments, ignore_changes=["scalingConfig.desiredSize"]
        ),
    )


def kubeconfig(found: aws.eks.GetClusterResult) -> str:
    login = {
        "apiVersion": "client.authentication.k8s.io/v1beta1",
        "command": "aws",
        "args": ["eks", "get-token", f"--cluster-name={CLUSTER}"],
    }
    authority = found.certificate_authorities[0].data
    server = {"server": found.endpoint, "certificate-authority-data": authority}
    return json.dumps(
        {
            "clusters": [{"name": "eks", "cluster": server}],
            "users": [{"name": "eks", "user": {"exec": login}}],
            "contexts": [{"name": "eks", "context": {"cluster": "eks", "user": "eks"}}],
            "current-context": "eks",
        }
    )


node_group("base", ["g6.xlarge"], "ON_DEMAND", 1, 2)
node_group("burst", ["g6.xlarge", "g6.2xlarge"], "SPOT", 0, 20)

provider = k8s.Provider("gpu-cluster", kubeconfig=cluster.apply(kubeconfig))
# Untyped, as in gpufleet: importing core.v1 would make this program the larger by far.
namespace = pulumi.CustomResource(
    "kubernetes:core/v1:Namespace",
    "gpu-namespace",
    {
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {
            "name": "gpu-operator",
            "labels": {"pod-security.kubernetes.io/enforce": "privileged"},
            "annotations": {"gpufleet.io/pools": '{"burst": {"from_zero": true}}'},
        },
    },
    pulumi.ResourceOptions(provider=provider),
)
local_chart = os.environ.get("GPUFLEET_CHART")
control_plane = {
    "key": "node-role.kubernetes.io/control-plane",
    "operator": "Equal",
    "value": "",
    "effect": "NoSchedule",
}
Release(
    "gpu-release",
    name="gpu-operator",
    namespace="gpu-operator",
    chart=local_chart or "gpu-operator",
    repository_opts=None if local_chart else {"repo": "https://helm.ngc.nvidia.com/nvidia"},
    version="v26.7.0",
    timeout=900,
    disable_openapi_validation=True,
    values={
        **{name: {"enabled": False} for name in ("cdi", "driver", "migManager", "toolkit")},
        "node-feature-discovery": {"gc": {"tolerations": [control_plane]}},
    },
    opts=pulumi.ResourceOptions(provider=provider, depends_on=[namespace]),
)
