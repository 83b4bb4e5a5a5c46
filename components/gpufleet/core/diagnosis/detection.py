"""What a live Node object says about its platform, pool and GPU."""

import re

from gpufleet.core.catalog import aws_instances, gcp_machines
from gpufleet.core.catalog.gpus import Gpu, gpu_in_product
from gpufleet.core.kube import labels
from gpufleet.core.kube.objects import Object, labels_of
from gpufleet.core.kube.taints import Taint
from gpufleet.core.values import lookup, mappings_in

_POOL_LABELS = (
    labels.POOL,
    "eks.amazonaws.com/nodegroup",
    "karpenter.sh/nodepool",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "claudie.io/nodepool",
    labels.IBM_POOL,
)
_INSTANCE_TYPE_LABELS = ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type")
_MODEL_LABELS = (
    "nvidia.com/gpu.product",
    "cloud.google.com/gke-accelerator",
    "k8s.amazonaws.com/accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
)
_VENDOR_LABELS = (
    *_MODEL_LABELS,
    "karpenter.k8s.aws/instance-gpu-manufacturer",
    "kubernetes.azure.com/accelerator",
    "accelerator",
)
_OTHER_GPU_TYPES = re.compile(
    r"standard_n[cdv](?!.*(mi300|v710|v620))(?!\d+as_v4).*"  # Azure, without AMD and FPGA sizes
    r"|gx\d\w*\.(?!.*(gaudi|mi300)).*"  # IBM
    r"|gpu(?!.*(intel|amd))\w*\.\w+"  # Exoscale. Private clouds name their own types alike.
)
_OS_IMAGES = {
    r"Ubuntu (\d+\.\d+)": "ubuntu {}",
    r"Amazon Linux (\d+)": "amzn {}",
    r"Bottlerocket()": "bottlerocket",
    r"Container-Optimized OS()": "cos",
    r"Talos \((v[\w.-]+)\)": "talos {}",
    r"Red Hat Enterprise Linux CoreOS()": "rhcos",
    r"Red Hat Enterprise Linux.*?(\d+\.\d+)": "rhel {}",
    r"Rocky Linux (\d+\.\d+)": "rocky {}",
}
# Kubernetes, autoscalers and node agents put these on a node that is starting, leaving or unwell.
_PASSING_TAINTS = re.compile(
    r"(node\.kubernetes\.io|node\.cloudprovider\.kubernetes\.io|karpenter\.sh|readiness\.k8s\.io)/.*"
    r"|(startup|status|ignore)-taint\.cluster-autoscaler\.kubernetes\.io/.*"
    r"|.*/(agent-not-ready|not-ready|uninitialized)"
    r"|(ToBeDeletedBy|DeletionCandidateOf)ClusterAutoscaler"
)
# Network adapters are advertised under nvidia.com/ too, by lower-case names of the admin's choice.
CONTAINER_RESOURCES = ("nvidia.com/gpu", "nvidia.com/mig-")
KATA_RESOURCE = "nvidia.com/pgpu"
# For VMs a GPU goes by its model or PCI id, as do the other functions of its board.
_VM_RESOURCE = re.compile(r"nvidia\.com/(?!.*(AUDIO|USB|NVSWITCH))[A-Z0-9].*")


def _first_label(node: Object, keys: tuple[str, ...]) -> str:
    return next(filter(None, map(labels_of(node).get, keys)), "")


def _info(node: Object, field: str) -> str:
    return lookup(node, f"status.nodeInfo.{field}") or ""


def runtime_of(node: Object) -> str | None:
    return _info(node, "containerRuntimeVersion") or None


def kubernetes_of(node: Object) -> str | None:
    return _info(node, "kubeletVersion") or None


def os_image_of(node: Object) -> str:
    return _info(node, "osImage")


def os_of(node: Object) -> str:
    """Empty if the node does not say."""
    for pattern, name in _OS_IMAGES.items():
        if match := re.match(pattern, os_image_of(node)):
            return name.format(match[1])
    release = "feature.node.kubernetes.io/system-os_release"
    return " ".join(
        labels_of(node).get(f"{release}.{part}", "") for part in ("ID", "VERSION_ID")
    ).strip()


def platform_of(node: Object) -> str:
    """`kubeadm` stands for any node that bears no distribution's mark."""
    kubelet, provider, os = (
        _info(node, "kubeletVersion"),
        lookup(node, "spec.providerID") or "",
        os_of(node),
    )
    keys = (*labels_of(node), *(lookup(node, "metadata.annotations") or ()))
    prefixes = {key.partition("/")[0] for key in keys}
    # Distributions come first, since any of them can run in a cloud.
    for name in ("rke2", "k3s", "k0s"):
        if f"+{name}" in kubelet or provider.startswith(f"{name}://"):
            return name
    marks = {
        "talos": os.startswith("talos"),
        "openshift": os.startswith("rhcos") or "node.openshift.io" in prefixes,
        "claudie": "claudie.io" in prefixes,
        "microk8s": "microk8s.io" in prefixes,
        "rke": "rke.cattle.io" in prefixes,
        "aks": "kubernetes.azure.com" in prefixes,
        "eks-al2023": os.startswith("amzn"),
        "eks-bottlerocket": os.startswith("bottlerocket"),
        "eks-ubuntu": "-eks-" in kubelet
        or not prefixes.isdisjoint({"eks.amazonaws.com", "karpenter.k8s.aws"}),
        "gke-cos": os.startswith("cos")
        or labels_of(node).get("cloud.google.com/gke-os-distribution") == "cos",
        "gke-ubuntu": "-gke." in kubelet
        or any(key.startswith("cloud.google.com/gke-") for key in keys),
    }
    return next((name for name, is_marked in marks.items() if is_marked), "kubeadm")


def _all_taints(node: Object) -> list[Taint]:
    return sorted(
        Taint(item["key"], item.get("value") or "", item["effect"])
        for item in mappings_in(lookup(node, "spec.taints"))
    )


def taints_of(node: Object) -> tuple[Taint, ...]:
    """Those that belong to its pool."""
    return tuple(taint for taint in _all_taints(node) if not _PASSING_TAINTS.fullmatch(taint.key))


def passing_taints_of(node: Object) -> list[Taint]:
    return [taint for taint in _all_taints(node) if _PASSING_TAINTS.fullmatch(taint.key)]


def resources_of(node: Object) -> list[str]:
    """The resources under `nvidia.com/` of which it has at least one."""
    allocatable = lookup(node, "status.allocatable") or {}
    return [
        name
        for name, count in allocatable.items()
        if name.startswith("nvidia.com/") and count != "0"
    ]


def advertised_by(node: Object) -> list[str]:
    """Those of its resources that are GPUs, for containers or for VMs."""
    return [
        name
        for name in resources_of(node)
        if name.startswith((*CONTAINER_RESOURCES, KATA_RESOURCE)) or _VM_RESOURCE.fullmatch(name)
    ]


def is_discovered(node: Object) -> bool:
    node_labels = labels_of(node)
    has_pci = any(node_labels.get(key) == "true" for key in labels.NVIDIA_PCI_VARIANTS)
    # The operator gives its deploy labels to discovered nodes only.
    return has_pci or any(
        k.startswith(labels.DEPLOY_PREFIX) and v == "true" for k, v in node_labels.items()
    )


def has_gpu(node: Object) -> bool:
    """Also for a node that NFD never reached."""
    node_labels, instance_type = labels_of(node), _first_label(node, _INSTANCE_TYPE_LABELS)
    return bool(
        is_discovered(node)
        or advertised_by(node)
        or labels.POOL in node_labels
        or labels.WORKLOAD in node_labels
        or node_labels.get(labels.GPU_PRESENT) == "true"
        or any(node_labels.get(key, "").lower().startswith("nvidia") for key in _VENDOR_LABELS)
        or any(taint.key == labels.GPU_RESOURCE for taint in taints_of(node))
        or aws_instances.is_gpu_type(instance_type)
        or instance_type in gcp_machines.BUILT_IN
        or _OTHER_GPU_TYPES.fullmatch(instance_type.lower())
    )


def gpu_of(node: Object) -> Gpu | None:
    instance_type = _first_label(node, _INSTANCE_TYPE_LABELS)
    machine = aws_instances.INSTANCES.get(instance_type) or gcp_machines.BUILT_IN.get(instance_type)
    return machine.gpu if machine else gpu_in_product(_first_label(node, _MODEL_LABELS))


def pool_of(node: Object) -> str:
    return _first_label(node, (*_POOL_LABELS, *_INSTANCE_TYPE_LABELS, *_MODEL_LABELS)) or "unnamed"
