"""Kubernetes platforms: one row each, saying what the node image ships and what it needs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from gpufleet.core.kube import labels


class Layer(StrEnum):
    """A node can run GPU work when each of these has exactly one owner that can reach it."""

    DRIVER = "driver"
    TOOLKIT = "toolkit"
    DEVICE_PLUGIN = "device_plugin"

    @property
    def noun(self) -> str:
        return {"toolkit": "container toolkit"}.get(self.value, self.value.replace("_", " "))


class Owner(StrEnum):
    IMAGE = "image"
    CLOUD = "cloud"
    OPERATOR = "operator"
    PLUGIN_CHART = "plugin-chart"
    NOT_NEEDED = "not-needed"


@dataclass(frozen=True)
class Platform:
    name: str
    family: str
    """Platforms of one family can be pools of one cluster."""
    os: str = "ubuntu 24.04"
    driver: Owner = Owner.OPERATOR
    toolkit: Owner = Owner.OPERATOR
    device_plugin: Owner = Owner.OPERATOR
    vfio: Owner = Owner.OPERATOR
    """Who binds a passthrough pool's GPUs to vfio-pci."""
    image_driver_branch: int | None = None
    host_driver_dir: str | None = None
    """Where a driver that is not the operator's lives, if the operator cannot find it."""
    host_runtime_class: str | None = None
    """The handler that a preinstalled toolkit registers, if it is not `nvidia`."""
    toolkit_beside_driver: bool = False
    """Whether the operator's toolkit must be installed in `host_driver_dir` too."""
    toolkit_env: Mapping[str, str] = field(default_factory=dict, hash=False)
    runtime_paths: Mapping[str, str] = field(default_factory=dict, hash=False)
    """Containerd's real paths, by the toolkit's variable, where `toolkit_env` leaves them out."""
    nri: bool = False
    cdi: bool | None = None
    """None where either setting works."""
    runtime_reason: str = ""
    """Why `toolkit_env`, `nri` or `cdi` is set."""
    needs_priority_quota: bool = False
    spot_taint: str | None = None
    """The taint that the platform itself puts on spot nodes."""
    rewrites_runtime_config: bool = False
    """Whether it keeps undoing the toolkit's changes, so that nothing but NRI lasts."""
    has_toolkit_only_image: bool = True
    """Whether a node can have a toolkit of its own without a driver of its own."""
    node_labels: Mapping[str, str] = field(default_factory=dict, hash=False)

    @property
    def is_cloud(self) -> bool:
        return self.family in ("aks", "claudie", "eks", "gke")


_CONFIG_FROM_FILE = {"RUNTIME_CONFIG_SOURCE": "file"}
_CONFIG_FROM_FILE_REASON = (
    "The toolkit must read containerd's configuration from the file; "
    "asking the binary gives settings that break the node."
)
_GOOGLE_DRIVER_DIR = "/home/kubernetes/bin/nvidia"
_MICROK8S = "/var/snap/microk8s"
_RANCHER_CONFIG = "/var/lib/rancher/{}/agent/etc/containerd/config.toml"
_K3S_SOCKET = "/run/k3s/containerd/containerd.sock"

_ROWS = (
    Platform(
        "eks-al2023",
        "eks",
        os="amzn 2023",
        driver=Owner.IMAGE,
        toolkit=Owner.IMAGE,
        image_driver_branch=580,
        cdi=False,
        runtime_reason="The image makes nvidia containerd's default runtime; CDI expects runc.",
        node_labels=labels.TOOLKIT_OPT_OUT,
    ),
    Platform(
        "eks-bottlerocket",
        "eks",
        os="bottlerocket",
        driver=Owner.IMAGE,
        toolkit=Owner.IMAGE,
        device_plugin=Owner.IMAGE,
        node_labels={f"{labels.DEPLOY_PREFIX}device-plugin": "false", **labels.TOOLKIT_OPT_OUT},
    ),
    Platform("eks-ubuntu", "eks"),
    Platform(
        "gke-cos",
        "gke",
        os="cos",
        driver=Owner.CLOUD,
        host_driver_dir=_GOOGLE_DRIVER_DIR,
        toolkit_beside_driver=True,
        toolkit_env=_CONFIG_FROM_FILE,
        cdi=True,
        runtime_reason=_CONFIG_FROM_FILE_REASON,
        needs_priority_quota=True,
        node_labels={labels.GKE_PLUGIN_OFF: "true"},
    ),
    Platform(
        "gke-ubuntu",
        "gke",
        host_driver_dir=_GOOGLE_DRIVER_DIR,
        toolkit_beside_driver=True,
        toolkit_env=_CONFIG_FROM_FILE,
        runtime_reason=_CONFIG_FROM_FILE_REASON,
        needs_priority_quota=True,
        node_labels={labels.GKE_PLUGIN_OFF: "true"},
    ),
    Platform(
        "aks",
        "aks",
        host_runtime_class="nvidia-container-runtime",
        has_toolkit_only_image=False,
        spot_taint="kubernetes.azure.com/scalesetpriority=spot:NoSchedule",
        toolkit_env=_CONFIG_FROM_FILE,
        runtime_reason=_CONFIG_FROM_FILE_REASON,
    ),
    Platform(
        "talos",
        "talos",
        os="talos v1.13",
        driver=Owner.IMAGE,
        toolkit=Owner.IMAGE,
        vfio=Owner.IMAGE,
        cdi=True,
        host_driver_dir="/usr/local",
    ),
    Platform(
        "claudie",
        "claudie",
        nri=True,
        rewrites_runtime_config=True,
        spot_taint="claudie.io/spot=true:NoSchedule",
        runtime_reason="Claudie rewrites containerd's configuration; NRI needs no change to it.",
    ),
    Platform(
        "k3s",
        "k3s",
        nri=True,
        runtime_paths={
            "CONTAINERD_SOCKET": _K3S_SOCKET,
            "CONTAINERD_CONFIG": _RANCHER_CONFIG.format("k3s"),
        },
        runtime_reason="k3s regenerates containerd's configuration; NRI needs no change to it.",
    ),
    Platform(
        "rke2",
        "rke2",
        toolkit_env={"CONTAINERD_SOCKET": _K3S_SOCKET},
        runtime_paths={"CONTAINERD_CONFIG": _RANCHER_CONFIG.format("rke2")},
        runtime_reason="RKE2 keeps containerd's socket under /run/k3s.",
    ),
    Platform("rke", "rke"),
    Platform(
        "microk8s",
        "microk8s",
        toolkit_env={
            "CONTAINERD_CONFIG": f"{_MICROK8S}/current/args/containerd-template.toml",
            "CONTAINERD_SOCKET": f"{_MICROK8S}/common/run/containerd.sock",
            "RUNTIME_CONFIG_SOURCE": f"file={_MICROK8S}/current/args/containerd.toml",
        },
        runtime_reason="MicroK8s keeps containerd's files inside its snap.",
    ),
    Platform(
        "k0s",
        "k0s",
        toolkit_env={
            "CONTAINERD_CONFIG": "/run/k0s/containerd-cri.toml",
            "CONTAINERD_SOCKET": "/run/k0s/containerd.sock",
            "RUNTIME_DROP_IN_CONFIG": "/etc/k0s/containerd.d/nvidia.toml",
            "CONTAINERD_RUNTIME_CLASS": "nvidia",
        },
        runtime_reason="k0s has its own paths for containerd's socket, configuration and drop-ins.",
    ),
    Platform("kubeadm", "kubeadm"),
    Platform("openshift", "openshift", os="rhcos"),
)

PLATFORMS: Mapping[str, Platform] = {platform.name: platform for platform in _ROWS}
