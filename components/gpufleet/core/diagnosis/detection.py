"""What a live Node object says about its platform, pool and GPU."""

import re
from typing import Any

from gpufleet.core.catalog import aws_instances
from gpufleet.core.catalog.gpus import Gpu, gpu_in_product
from gpufleet.core.catalog.machines import MachineType, machine_named
from gpufleet.core.catalog.platforms import GENERIC, PLATFORMS, Marks, Platform
from gpufleet.core.catalog.systems import os_in_node_image, system_of
from gpufleet.core.kube import labels
from gpufleet.core.kube.capacity import allocatable
from gpufleet.core.kube.objects import Object, labels_of
from gpufleet.core.kube.taints import Taint
from gpufleet.core.values import lookup, mappings_in

_MODEL_LABELS = (
    labels.GPU_PRODUCT,
    "cloud.google.com/gke-accelerator",
    labels.AWS_ACCELERATOR,
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",
)
_VENDOR_LABELS = (
    *_MODEL_LABELS,
    "karpenter.k8s.aws/instance-gpu-manufacturer",
    "eks.amazonaws.com/instance-gpu-manufacturer",
    "kubernetes.azure.com/accelerator",
    "accelerator",
)
_OTHER_GPU_TYPES = re.compile(
    r"standard_n[cdv](?!.*(mi300|v710|v620))(?!\d+as_v4).*"  # Azure, without AMD and FPGA sizes
    r"|gx\d\w*\.(?!.*(gaudi|mi300)).*"  # IBM
    r"|[bv]m\.gpu(?!\.mi\d).*"  # Oracle, without AMD shapes
    r"|gpu(?!.*(intel|amd))\w*\.\w+"  # Exoscale. Private clouds name their own types alike.
)
# Kubernetes, autoscalers and node agents put these on a node that is starting, leaving or unwell.
_PASSING_TAINTS = re.compile(
    r"(node\.kubernetes\.io|node\.cloudprovider\.kubernetes\.io|karpenter\.sh|readiness\.k8s\.io)/.*"
    r"|(startup|status|ignore)-taint\.cluster-autoscaler\.kubernetes\.io/.*"
    r"|.*/(agent-not-ready|not-ready|uninitialized)"
    r"|(ToBeDeletedBy|DeletionCandidateOf)ClusterAutoscaler"
)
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


def machine_type_of(node: Object) -> str | None:
    return _first_label(node, labels.INSTANCE_TYPES) or None


def machine_of(node: Object) -> MachineType | None:
    """Looks up the node's machine type. Returns None unless it is known to have GPUs."""
    return machine_named(machine_type_of(node))


def os_image_of(node: Object) -> str:
    return _info(node, "osImage")


def os_of(node: Object) -> str:
    """Returns the node's OS, or an empty string if the node does not report it."""
    if os := os_in_node_image(os_image_of(node)):
        return os
    release = "feature.node.kubernetes.io/system-os_release"
    parts = (labels_of(node).get(f"{release}.{part}", "") for part in ("ID", "VERSION_ID"))
    return " ".join(parts).strip()


def platform_of(node: Object) -> Platform:
    kubelet, provider = _info(node, "kubeletVersion"), lookup(node, "spec.providerID") or ""
    system = system_of(os_of(node)).id
    keys = (*labels_of(node), *(lookup(node, "metadata.annotations") or ()))

    def has(marks: Marks) -> bool:
        return bool(
            (marks.kubelet and marks.kubelet in kubelet)
            or (marks.provider_id and provider.startswith(marks.provider_id))
            or marks.system == system
            or any(key.startswith(marks.keys) for key in keys)
            or (marks.label and marks.label in labels_of(node).items())
        )

    return next((row for row in PLATFORMS.values() if has(row.marks)), GENERIC)


def _all_taints(node: Object) -> list[Taint]:
    return sorted(map(Taint.from_object, mappings_in(lookup(node, "spec.taints"))))


def taints_of(node: Object) -> tuple[Taint, ...]:
    """Returns the taints that belong to the node's pool, without those that come and go."""
    return tuple(taint for taint in _all_taints(node) if not _PASSING_TAINTS.fullmatch(taint.key))


def passing_taints_of(node: Object) -> list[Taint]:
    return [taint for taint in _all_taints(node) if _PASSING_TAINTS.fullmatch(taint.key)]


def resources_of(node: Object) -> list[str]:
    """Returns the resources under `nvidia.com/` of which the node has at least one."""
    names = lookup(node, "status.allocatable") or ()
    return [name for name in names if name.startswith("nvidia.com/") and allocatable(node, name)]


def advertised_by(node: Object) -> list[str]:
    """Returns the node's resources that are GPUs, for containers or for VMs."""
    prefixes = (*labels.CONTAINER_RESOURCES, KATA_RESOURCE)
    return [n for n in resources_of(node) if n.startswith(prefixes) or _VM_RESOURCE.fullmatch(n)]


def is_discovered(node: Object) -> bool:
    node_labels = labels_of(node)
    has_pci = any(node_labels.get(key) == "true" for key in labels.NVIDIA_PCI_VARIANTS)
    # The operator gives its deploy labels to discovered nodes only.
    return has_pci or any(
        k.startswith(labels.DEPLOY_PREFIX) and v == "true" for k, v in node_labels.items()
    )


def has_gpu(node: Object) -> bool:
    """Whether the node has an NVIDIA GPU. This works even if NFD never reached the node."""
    node_labels, instance_type = labels_of(node), _first_label(node, labels.INSTANCE_TYPES)
    return bool(
        is_discovered(node)
        or advertised_by(node)
        or labels.POOL in node_labels
        or labels.WORKLOAD in node_labels
        or node_labels.get(labels.GPU_PRESENT) == "true"
        or any(node_labels.get(key, "").lower().startswith("nvidia") for key in _VENDOR_LABELS)
        or any(taint.key == labels.GPU_RESOURCE for taint in taints_of(node))
        or aws_instances.is_gpu_type(instance_type)
        or machine_of(node)
        or _OTHER_GPU_TYPES.fullmatch(instance_type.lower())
    )


def gpu_of(node: Object) -> Gpu | None:
    machine = machine_of(node)
    return machine.gpu if machine else gpu_in_product(_first_label(node, _MODEL_LABELS))


def provisioners_labels() -> tuple[str, ...]:
    """Returns the labels in which whatever makes nodes names their pool."""
    return "karpenter.sh/nodepool", *(key for row in PLATFORMS.values() for key in row.pool_labels)


def pool_label_of(node: Object) -> str | None:
    """Returns the key of the label whose value names the node's pool."""
    keys = (labels.POOL, *provisioners_labels(), *labels.INSTANCE_TYPES, *_MODEL_LABELS)
    return next(filter(labels_of(node).get, keys), None)


def pool_of(node: Object) -> str:
    """Returns the name that the node's labels suggest. `Snapshot.pool_of` knows the program's."""
    return labels_of(node).get(pool_label_of(node) or "", "unnamed")


def facts_of(node: Object) -> dict[str, Any]:
    """Returns the arguments with which to build a `Node`, except for its names and labels."""
    architecture = _info(node, "architecture") or labels_of(node).get(labels.ARCHITECTURE)
    return {
        "taints": taints_of(node),
        "os": os_of(node),
        "runtime": runtime_of(node),
        "kubernetes": kubernetes_of(node),
        "machine_type": machine_type_of(node),
        "architecture": architecture or None,
        "kernel": _info(node, "kernelVersion") or None,
    }
