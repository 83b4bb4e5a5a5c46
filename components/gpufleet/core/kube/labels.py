"""Node label keys that matter to gpufleet, and Kubernetes' rules for labels and names."""

import re
from collections.abc import Iterator, Mapping

from gpufleet.core.patterns import regex

POOL = "gpufleet.io/pool"
GPU_RESOURCE = "nvidia.com/gpu"
CONTAINER_RESOURCES = (GPU_RESOURCE, "nvidia.com/mig-")
"""How the names of GPU resources start. Network adapters are offered under nvidia.com/ too."""
GPU_PRESENT = "nvidia.com/gpu.present"
VGPU_CONFIG = "nvidia.com/vgpu.config"
WORKLOAD = "nvidia.com/gpu.workload.config"
DEPLOY_PREFIX = "nvidia.com/gpu.deploy."
MIG_CAPABLE = "nvidia.com/mig.capable"
AWS_ACCELERATOR = "k8s.amazonaws.com/accelerator"
BALANCED_MIG = "all-balanced"
MIG_CONFIG = "nvidia.com/mig.config"
PLUGIN_CONFIG = "nvidia.com/device-plugin.config"
CC_MODE = "nvidia.com/cc.mode"
SKIP_UPGRADE = "nvidia.com/gpu-driver-upgrade.skip"
LOADED_DRIVER = "nvidia.com/cuda.driver-version.full"
DRIVER_OWNER = "nvidia.com/gpu-operator.driver.owner"
GPU_PRODUCT = "nvidia.com/gpu.product"
INSTANCE_TYPES = ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type")
ARCHITECTURE = "kubernetes.io/arch"
NFD_PREFIX = "feature.node.kubernetes.io/"
KERNEL = f"{NFD_PREFIX}kernel-version.full"
MPS_CAPABLE = "nvidia.com/mps.capable"
NVIDIA_PCI = "feature.node.kubernetes.io/pci-10de.present"
NVIDIA_PCI_VARIANTS = (
    NVIDIA_PCI,
    "feature.node.kubernetes.io/pci-0300_10de.present",
    "feature.node.kubernetes.io/pci-0302_10de.present",
)
ALL_OPERANDS = f"{DEPLOY_PREFIX}operands"
# The operator strips an opt-out from a node that it does not yet know to have a GPU.
TOOLKIT_OPT_OUT = {f"{DEPLOY_PREFIX}container-toolkit": "false", NVIDIA_PCI: "true"}
IBM_POOL = "ibm-cloud.kubernetes.io/worker-pool-name"
GKE_PLUGIN_OFF = "gke-no-default-nvidia-gpu-device-plugin"
GKE_DRANET = "cloud.google.com/gke-networking-dra-driver"
EFA_RESOURCE = "vpc.amazonaws.com/efa"
EFA_PRESENT = "vpc.amazonaws.com/efa.present"

_NAME = r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_KEY = regex(rf"((?=[^/]{{1,253}}/){_DNS_LABEL}(\.{_DNS_LABEL})*/)?{_NAME}")

_FROM_THE_DRIVER = regex(
    r"nvidia\.com/(cuda\..*|gfd\..*|(mig|mps|vgpu)\.(capable|strategy|present)"
    r"|gpu\.(product|family|memory|count|machine|replicas|mode|sharing-strategy|compute\..*))"
)

KEY_SYNTAX = (
    "Use an optional lower-case DNS prefix and '/', then up to 63 letters, digits, '-', '_' "
    "or '.', starting and ending with a letter or digit."
)
VALUE_SYNTAX = (
    "Use up to 63 letters, digits, '-', '_' or '.', starting and ending with a letter or digit."
)


def needs_driver(key: str) -> bool:
    """Whether GPU feature discovery sets the label, which it can do only once a driver runs."""
    return _FROM_THE_DRIVER.fullmatch(key) is not None


def needs_nfd(key: str) -> bool:
    """Whether a node gets the label only once Node Feature Discovery has run on it."""
    return key.startswith((NFD_PREFIX, DEPLOY_PREFIX, GPU_PRESENT)) or needs_driver(key)


def is_key(text: object) -> bool:
    return isinstance(text, str) and _KEY.fullmatch(text) is not None


def is_value(text: object) -> bool:
    return isinstance(text, str) and re.fullmatch(f"({_NAME})?", text) is not None


def is_dns_label(text: object) -> bool:
    return isinstance(text, str) and re.fullmatch(_DNS_LABEL, text) is not None


def mistakes_in(labels: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """A message and a fix for each label that Kubernetes would refuse."""
    for key, value in labels.items():
        if not is_key(key):
            yield f"{key!r} is not a label key.", KEY_SYNTAX
        elif not is_value(value):
            yield f"{value!r} is not a label value, as {key} needs.", VALUE_SYNTAX


def as_selector(labels: Mapping[str, str]) -> str:
    """The labels as one selector, in the form that kubectl and the API take."""
    return ",".join(f"{key}={value}" for key, value in labels.items())


def kubelet_may_set(key: str) -> bool:
    """Whether a node can register with this label. A kubelet given any other does not start."""
    prefix = "." + key.rpartition("/")[0]
    if not prefix.endswith((".kubernetes.io", ".k8s.io")):
        return True
    return prefix.endswith((".node.kubernetes.io", ".kubelet.kubernetes.io")) or key in {
        "kubernetes.io/hostname",
        "kubernetes.io/os",
        "kubernetes.io/arch",
        "topology.kubernetes.io/zone",
        "topology.kubernetes.io/region",
    }
