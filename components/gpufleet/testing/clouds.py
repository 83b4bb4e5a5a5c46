"""Plausible answers in place of a cloud's, for the mocks and the sandbox."""

import hashlib
from collections.abc import Mapping
from typing import Any

from gpufleet.cluster.kubeconfig import exec_kubeconfig

EKS_CLUSTER = "aws:eks/getCluster:getCluster"
EKS_NODE_GROUPS = "aws:eks/getNodeGroups:getNodeGroups"
SUBNET = "aws:ec2/getSubnet:getSubnet"
AKS_CLUSTER = "azure:containerservice/getKubernetesCluster:getKubernetesCluster"
GKE_CLUSTER = "gcp:container/getCluster:getCluster"

_ACCOUNT = "123456789012"
_SUBSCRIPTION = "/subscriptions/00000000-0000-0000-0000-000000000000"


def looked_up(
    token: str, args: Mapping[str, Any], host: str | None = None, authority: str = "Y2E="
) -> dict[str, Any]:
    """:param host: The API server's address. Default: one that differs for each cluster name."""
    name = args.get("name")
    host = host or f"{name}.cluster.invalid"
    if token == EKS_CLUSTER:
        return {
            "name": name,
            "arn": f"arn:aws:eks:us-west-2:{_ACCOUNT}:cluster/{name}",
            "endpoint": f"https://{host}",
            "certificateAuthorities": [{"data": authority}],
            "kubernetesNetworkConfigs": [{"serviceIpv4Cidr": "172.20.0.0/16"}],
            "vpcConfig": {
                "vpcId": "vpc-0c1a57e2",
                "clusterSecurityGroupId": "sg-0c1a57e2",
                "subnetIds": ["subnet-0a1", "subnet-0b2"],
            },
        }
    if token == EKS_NODE_GROUPS:
        return {"clusterName": args["clusterName"], "names": []}
    if token == SUBNET:
        return {"id": args["id"], "availabilityZone": "us-west-2a", "mapPublicIpOnLaunch": False}
    if token == AKS_CLUSTER:
        group = f"{_SUBSCRIPTION}/resourceGroups/{args['resourceGroupName']}"
        # As for a cluster that uses Entra ID.
        login = ["kubelogin", "get-token", "--login", "devicecode"]
        return {
            "id": f"{group}/providers/Microsoft.ContainerService/managedClusters/{name}",
            "name": name,
            "kubeConfigRaw": exec_kubeconfig(f"https://{host}", authority, login),
        }
    if token == GKE_CLUSTER:
        return {
            "name": name,
            "location": args.get("location") or "us-central1",
            "endpoint": host,
            "masterAuths": [{"clusterCaCertificate": authority}],
            "nodeLocations": ["us-central1-a", "us-central1-b", "us-central1-c"],
            "enableAutopilot": False,
        }
    return {}


def created(token: str, name: str, inputs: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """A new resource's ID, and the outputs that its provider would compute."""
    digest = hashlib.sha256(name.encode()).hexdigest()
    physical = f"{name}-{digest[:7]}"
    match token.rpartition(":")[2]:
        case "StackReference":
            return name, {"outputs": {}, "secretOutputNames": []}
        case "Role":
            return physical, {"name": physical, "arn": f"arn:aws:iam::{_ACCOUNT}:role/{physical}"}
        case "LaunchTemplate":
            return f"lt-{digest[:17]}", {"name": physical, "latestVersion": 1}
        case "SecurityGroup":
            return f"sg-{digest[:17]}", {"name": physical}
        case "PlacementGroup":
            return physical, {"name": physical}
        case "NodeGroup":
            return physical, {
                "nodeGroupName": physical,
                "amiType": inputs.get("amiType", "CUSTOM"),
                "releaseVersion": "1.34.1-20260101",
                "resources": [{"autoscalingGroups": [{"name": f"eks-{physical}"}]}],
            }
        case "NodePool" if token.startswith("gcp:"):
            return physical, {"name": physical, "version": "1.34.1-gke.100"}
        case "IbmWorkerPool":
            return physical, {"name": inputs.get("adopt") or inputs["new_name"]}
        case "ClaudieKubeconfig":
            return physical, {
                "kubeconfig": exec_kubeconfig(f"https://{name}.invalid", "Y2E=", ["true"])
            }
        case "Schematic":
            return hashlib.sha256(inputs["schematic"].encode()).hexdigest(), {}
        case _:
            return physical, {}
