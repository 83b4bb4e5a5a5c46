"""The kinds of project that `gpufleet init` writes. There is one for each of our stacks.

A kind's program and its test are in `templates/`.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gpufleet.cli.projects.writer import NewProject

TEMPLATES = Path(__file__).parent / "templates"


class Setting(NamedTuple):
    """A key of the stack's config."""

    key: str
    value: str
    """An example. Whatever picks out a cluster or an account gets a word that names no real one."""
    comment: str


class Kind(NamedTuple):
    summary: str
    settings: Sequence[Setting]
    extras: Sequence[str] = ()
    advice: str = ""
    """What the user must have, or must edit, before `pulumi up`."""


_CLUSTER = Setting("cluster_name", "YOUR_CLUSTER", "The name of the cluster, which must exist.")
_CONTEXT = Setting(
    "context", "YOUR_CONTEXT", "The cluster, as `kubectl config get-contexts` names it."
)
_EKS = (Setting("aws:region", "us-west-2", "The cluster's region."), _CLUSTER)
_GKE = (
    Setting("gcp:project", "YOUR_PROJECT", "The ID of the cluster's Google Cloud project."),
    _CLUSTER,
    Setting("location", "us-central1", "The cluster's region or zone."),
)
_IBM = (
    _CONTEXT,
    _CLUSTER,
    Setting("vpc_id", "YOUR_VPC_ID", "The cluster's VPC."),
    Setting("zone", "us-south-1", "The zone for the new workers."),
    Setting("subnet_id", "YOUR_SUBNET_ID", "A subnet in that zone."),
)

_AWS_LOGIN = "`pulumi up` needs AWS credentials and the `aws` command."
_GOOGLE_LOGIN = "`pulumi up` needs Google credentials and the `gke-gcloud-auth-plugin` command."
_IBM_LOGIN = "`pulumi up` needs an API key in IBMCLOUD_API_KEY."
_EDIT_POOLS = "Edit __main__.py so that it describes your own GPU nodes."

KINDS = {
    "eks": Kind("On-demand and Spot GPU node groups on EKS", _EKS, ["aws"], _AWS_LOGIN),
    "eks-karpenter": Kind(
        "GPU nodes on demand, on EKS with Karpenter",
        [
            *_EKS,
            Setting("node_role", "YOUR_NODE_ROLE", "The IAM role that Karpenter gives its nodes."),
            Setting(
                "ami_version",
                "v20260801",
                "An AMI version that exists for your Kubernetes version.",
            ),
        ],
        ["aws"],
        _AWS_LOGIN,
    ),
    "eks-mixed": Kind(
        "AL2023, Bottlerocket and Ubuntu pools on EKS", _EKS, ["aws"], f"{_EDIT_POOLS} {_AWS_LOGIN}"
    ),
    "eks-shared": Kind("Time slicing, MPS and MIG on EKS", _EKS, ["aws"], _AWS_LOGIN),
    "eks-training": Kind(
        "Multi-node training with EFA on EKS",
        [
            *_EKS,
            Setting("subnet_id", "YOUR_SUBNET_ID", "A private subnet, in the zone with capacity."),
        ],
        ["aws"],
        _AWS_LOGIN,
    ),
    "gcp-spot": Kind(
        "A Spot GPU node pool on GKE",
        [
            *_GKE,
            Setting("zones", "us-central1-a,us-central1-b", "Zones there that offer the GPU."),
        ],
        ["gcp"],
        _GOOGLE_LOGIN,
    ),
    "gcp-training": Kind(
        "Multi-node training with RDMA on GKE",
        [
            *_GKE,
            Setting("reservation", "your-reservation", "The reservation that has the machines."),
            Setting("zone", "us-central1-b", "The reservation's zone."),
        ],
        ["gcp"],
        _GOOGLE_LOGIN,
    ),
    "aks": Kind(
        "Regular and Spot GPU node pools on AKS",
        [
            Setting("azure:subscriptionId", "YOUR_SUBSCRIPTION_ID", "The cluster's subscription."),
            Setting("resource_group", "YOUR_RESOURCE_GROUP", "The cluster's resource group."),
            _CLUSTER,
        ],
        ["azure"],
        "`pulumi up` needs Azure credentials, and with Entra ID the `kubelogin` command.",
    ),
    "existing": Kind("The operator, for GPU nodes that you have", [_CONTEXT], advice=_EDIT_POOLS),
    "dra": Kind("The operator, with dynamic resource allocation", [_CONTEXT], advice=_EDIT_POOLS),
    "rancher": Kind("The operator on k3s, RKE2 or RKE", [_CONTEXT], advice=_EDIT_POOLS),
    "talos": Kind("GPU containers on Talos 1.12", [_CONTEXT], ["talos"], _EDIT_POOLS),
    "talos-kubevirt": Kind(
        "GPU containers and VMs on Talos 1.13 or newer", [_CONTEXT], ["talos"], _EDIT_POOLS
    ),
    "kubevirt-vgpu": Kind(
        "Whole GPUs and vGPUs for KubeVirt's VMs",
        [
            _CONTEXT,
            Setting(
                "vgpu_manager_image",
                "registry.example.com/nvidia/vgpu-manager:580.95.02",
                "Your build of NVIDIA's licensed vGPU manager, with no OS in its tag.",
            ),
        ],
        advice=_EDIT_POOLS,
    ),
    "claudie": Kind(
        "A new GPU cluster that Claudie builds",
        [
            _CONTEXT._replace(comment="The context of the cluster that runs Claudie."),
            Setting("cluster_name", "gpu-cluster", "A name for the new cluster."),
        ],
        advice="Edit __main__.py so that it names your own cloud account and machines.",
    ),
    "openshift": Kind("A GPU worker pool on OpenShift on IBM Cloud", _IBM, ["ibm"], _IBM_LOGIN),
    "openshift-migration": Kind(
        "A move from RHEL to RHCOS on IBM Cloud",
        [*_IBM, Setting("stage", "start", "Advance it by one stage for each `pulumi up`.")],
        ["ibm"],
        f"{_EDIT_POOLS} {_IBM_LOGIN}",
    ),
}


def project_of(name: str) -> NewProject:
    kind, folder = KINDS[name], TEMPLATES / name.replace("-", "_")
    return NewProject(
        description=kind.summary,
        program=(folder / "program.py").read_text("utf-8"),
        test=(folder / "test_program.py").read_text("utf-8"),
        config={it.key: it.value for it in kind.settings},
        extras=kind.extras,
        comments={it.key: it.comment for it in kind.settings},
    )
