import pytest

from gpufleet.core.catalog.gpus import gpu_in_product
from gpufleet.core.catalog.platforms import PLATFORMS
from gpufleet.core.diagnosis import detection


def node(labels=None, annotations=None, kubelet="v1.34.1", os="Ubuntu 24.04.2 LTS", provider=""):
    return {
        "metadata": {"labels": labels or {}, "annotations": annotations or {}},
        "spec": {"providerID": provider},
        "status": {"nodeInfo": {"kubeletVersion": kubelet, "osImage": os}},
    }


OKE = "oke.oraclecloud.com/node.info.private_worker"
NODES = {
    "eks-al2023": node(kubelet="v1.34.1-eks-113cf36", os="Amazon Linux 2023.9.20251014"),
    "eks-bottlerocket": node(os="Bottlerocket OS 1.50.0 (aws-k8s-1.34-nvidia)"),
    "eks-auto": node(
        {"eks.amazonaws.com/compute-type": "auto"},
        os="Bottlerocket (EKS Auto, Nvidia) 2026.4.23 (aws-k8s-1.34-nvidia)",
    ),
    "oke": node({OKE: "true"}, os="Oracle Linux Server 8.10"),
    "oke-custom": node({OKE: "true", "oci.oraclecloud.com/disable-gpu-device-plugin": "true"}),
    "eks-ubuntu": node({"eks.amazonaws.com/nodegroup": "a"}),
    "gke-cos": node(kubelet="v1.34.1-gke.1", os="Container-Optimized OS from Google"),
    "gke-ubuntu": node({"cloud.google.com/gke-nodepool": "a"}),
    "aks": node({"kubernetes.azure.com/agentpool": "a"}),
    "talos": node(os="Talos (v1.13.7)", provider="aws:///a/i-1"),
    "claudie": node({"claudie.io/nodepool": "a"}),
    "k3s": node(kubelet="v1.34.1+k3s1", os="Amazon Linux 2023"),
    "rke2": node(kubelet="v1.34.1+rke2r1"),
    "rke": node(annotations={"rke.cattle.io/internal-ip": "192.0.2.1"}),
    "microk8s": node({"microk8s.io/cluster": "true"}),
    "k0s": node(kubelet="v1.34.1+k0s"),
    "kubeadm": node(provider="aws:///a/i-1"),
    "openshift": node(os="Red Hat Enterprise Linux CoreOS 9.6"),
}


@pytest.mark.parametrize("platform", PLATFORMS)
def test_every_platform_is_told_from_its_node(platform):
    assert detection.platform_of(NODES[platform]).name == platform


@pytest.mark.parametrize(
    ("instance_type", "has_gpu"),
    [
        *(
            (name, True)
            for name in (
                "g6.xlarge",
                "p9.48xlarge",
                "g2-standard-8",
                "Standard_NC24ads_A100_v4",
                "gx3.16x80.l4",
                "gpu2.small",
                "VM.GPU.A10.1",
                "BM.GPU4.8",
            )
        ),
        *(
            (name, False)
            for name in (
                "m5.large",
                "g4ad.xlarge",
                "n1-standard-4",
                "Standard_NV8as_v4",
                "gx3d.160x1792.8gaudi3",
                "g1-small",
                "gpu.intel",
                "BM.GPU.MI300X.8",
                "gpuamd.large",
            )
        ),
    ],
)
def test_a_gpu_node_is_told_from_its_instance_type(instance_type, has_gpu):
    assert detection.has_gpu(node({"node.kubernetes.io/instance-type": instance_type})) is has_gpu


@pytest.mark.parametrize(
    ("product", "model"),
    [
        ("NVIDIA-A100-SXM4-80GB", "A100-80GB"),
        ("NVIDIA-A100-SXM4-40GB-MIG-1g.5gb", "A100-40GB"),
        ("Tesla-V100-SXM2-16GB", "V100"),
        ("NVIDIA-H100-80GB-HBM3", "H100"),
        ("NVIDIA-H100-NVL", "H100-NVL"),
        ("NVIDIA-L40S-SHARED", "L40S"),
        ("nvidia-tesla-t4", "T4"),
    ],
)
def test_the_model_is_told_from_a_product_label(product, model):
    assert gpu_in_product(product).name == model
