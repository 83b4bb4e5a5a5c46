"""Kubernetes platforms. A row says how to recognise one, what its nodes ship and what they need."""

import re
from collections.abc import Mapping
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from gpufleet.core.kube import labels
from gpufleet.core.kube.commands import ON_CLUSTER
from gpufleet.core.text import not_among
from gpufleet.core.values import Setting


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


class Marks(NamedTuple):
    """Signs of a platform on a live Node. Any one of them is enough."""

    kubelet: str | None = None
    """A part of the kubelet's version."""
    provider_id: str | None = None
    """The start of `spec.providerID`."""
    system: str | None = None
    keys: tuple[str, ...] = ()
    """The start of a label's or an annotation's key."""
    label: tuple[str, str] | None = None


class GpuLabel(NamedTuple):
    """The label for which the cluster autoscaler expects a node to offer `nvidia.com/gpu`."""

    key: str
    is_set_by_cloud: bool = True
    """Every GPU node has it, and a pool cannot leave it out."""


_AWS_LABEL = GpuLabel(labels.AWS_ACCELERATOR, is_set_by_cloud=False)


class Platform(NamedTuple):
    name: str
    marks: Marks = Marks()
    pool_labels: tuple[str, ...] = ()
    """Node labels whose value is the name of the node's pool."""
    is_cloud: bool = False
    os: str = "ubuntu 24.04"
    driver: Owner = Owner.OPERATOR
    toolkit: Owner = Owner.OPERATOR
    device_plugin: Owner = Owner.OPERATOR
    vfio: Owner = Owner.OPERATOR
    """Who binds a passthrough pool's GPUs to vfio-pci."""
    image_driver_branch: int | None = None
    is_upgraded_by_hand: bool = False
    """A new image reaches a node only through a command that the user runs after `up`."""
    host_driver_dir: str | None = None
    """Where the host's own driver is installed, if the operator cannot find it by itself."""
    host_runtime_class: str | None = None
    """The handler that a preinstalled toolkit registers, if it is not `nvidia`."""
    toolkit_beside_driver: bool = False
    """Whether the operator's toolkit must be installed in `host_driver_dir` too."""
    toolkit_env: Mapping[str, str] = {}
    runtime_paths: Mapping[str, str] = {}
    """The right values of the toolkit's path variables that `toolkit_env` does not set."""
    runtime_program: str | None = None
    """Its own containerd, if that is not on the host's PATH."""
    nri: bool = False
    cdi: bool | None = None
    """What `cdi.enabled` must be, or None if either value works."""
    runtime_reason: str = ""
    """Why `toolkit_env`, `nri` or `cdi` is set."""
    needs_priority_quota: bool = False
    spot_taint: str | None = None
    """The taint that the platform itself puts on spot nodes."""
    rewrites_runtime_config: bool = False
    """The platform keeps undoing the toolkit's changes to containerd, so only NRI works."""
    has_toolkit_only_image: bool = True
    """Whether a node can have a toolkit of its own without a driver of its own."""
    node_labels: Mapping[str, str] = {}

    kubelet_sets_labels: bool = True
    """False if a controller labels the nodes, which unlike a kubelet may set any label."""
    chart_settings: tuple[Setting, ...] = ()
    """Helm values that the platform always needs."""
    oldest_chart: str | None = None
    """The first chart version that can run GPU containers here."""
    config_source_since: str | None = None
    """The first Kubernetes version that needs the RUNTIME_CONFIG_SOURCE in `toolkit_env`."""
    config_source_is_certain: bool = True
    """False if some of the platform's nodes work without that variable."""
    only_runtime: str | None = None
    kernel_flavour: str | None = None
    """The end of the kernel's name on its Ubuntu nodes, if that is always the same."""
    has_efa: bool = False
    """Its fast network is AWS's own, and not made of Mellanox adapters."""
    rdma_device_class: str | None = None
    """The DeviceClass from which a pod claims its node's RDMA interfaces."""
    is_clouds_own_os: bool = False
    """The cloud offers its latest driver and its virtual NIC on this OS alone."""
    offers_own_plugin: bool = False
    """The cloud runs its driver and device plugin on any node that lacks `node_labels`."""
    kubelet_dir: str | None = None
    """The kubelet's root folder, if it is not `/var/lib/kubelet`."""
    linked_kubelet_dir: str | None = None
    """The kubelet's root folder, if `/var/lib/kubelet` is a link to it. Either path works."""
    customised: str | None = None
    """The platform that its nodes become once the user replaces what the cloud provides."""
    vgpu_is_documented: bool = True
    dra_is_documented: bool = True
    dra_node_labels: Mapping[str, str] = {}
    """With these, the platform's autoscaler starts a node for a claim on a GPU."""
    gpu_label: GpuLabel = _AWS_LABEL
    """Any distribution can run on AWS, whose label is therefore the default."""
    scales_for_named_slices: bool = True
    """False if its autoscaler cannot be told that an empty pool offers MIG slices by name."""
    has_karpenter: bool = False
    lacks_autoscaler: bool = False
    """Its node groups have a range of sizes, but nothing changes their size by itself."""
    uses_olm: bool = False
    """The Operator Lifecycle Manager installs the operator and NFD, in place of Helm."""
    shared_driver_system: str | None = None
    """An OS that an NVIDIADriver passes over here, so that only the shared driver serves it."""
    unsupported_driver_os: str | None = None
    """The OS, as a driver image's tag names it, on which NVIDIA does not support its driver."""
    has_cluster_version: bool = False
    """The control plane's version is in a ClusterVersion object, and is not Kubernetes' own."""
    upgrade_command: str | None = None
    """Upgrades the control plane alone. `{cluster}` and `{version}` are filled in."""

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def family(self) -> str:
        """The name up to a hyphen, such as `eks`. One family's platforms can share a cluster."""
        return self.name.partition("-")[0]

    def toolkit_variables(self, *, has_nri: bool) -> Mapping[str, str]:
        """Returns the toolkit's variables. A platform that prefers NRI needs more without it."""
        return self.runtime_paths if self.nri and not has_nri else self.toolkit_env


_CONFIG_FROM_FILE = {"RUNTIME_CONFIG_SOURCE": "file"}
_CONFIG_FROM_FILE_REASON = (
    "The toolkit must read containerd's configuration from the file; "
    "asking the binary gives settings that break the node."
)
_DRIVER_TOOLKIT_REASON = "RHCOS builds its driver in OpenShift's Driver Toolkit."
_MICROK8S = "/var/snap/microk8s"
_RANCHER_CONFIG = "/var/lib/rancher/{}/agent/etc/containerd/config.toml"
_K3S_SOCKET = "/run/k3s/containerd/containerd.sock"
_K0S_CONTAINERD = "/var/lib/k0s/bin/containerd"
_OKE_PLUGIN_OFF = ("oci.oraclecloud.com/disable-gpu-device-plugin", "true")
_OPTS_OUT_OF_LAYERS = {f"{labels.DEPLOY_PREFIX}device-plugin": "false", **labels.TOOLKIT_OPT_OUT}

_eks = partial(
    Platform,
    pool_labels=("eks.amazonaws.com/nodegroup",),
    has_efa=True,
    has_karpenter=True,
    lacks_autoscaler=True,
    is_cloud=True,
    upgrade_command="aws eks update-cluster-version --name {cluster} "
    "--kubernetes-version {version}",
)
_gke = partial(
    Platform,
    pool_labels=("cloud.google.com/gke-nodepool",),
    is_cloud=True,
    host_driver_dir="/home/kubernetes/bin/nvidia",
    toolkit_beside_driver=True,
    kernel_flavour="gke",
    toolkit_env=_CONFIG_FROM_FILE,
    config_source_since="1.33",
    runtime_reason=_CONFIG_FROM_FILE_REASON,
    needs_priority_quota=True,
    offers_own_plugin=True,
    dra_is_documented=False,
    dra_node_labels={"cloud.google.com/gke-nvidia-gpu-dra-driver": "true"},
    gpu_label=GpuLabel("cloud.google.com/gke-accelerator"),
    scales_for_named_slices=False,
    node_labels={labels.GKE_PLUGIN_OFF: "true"},
    upgrade_command="gcloud container clusters upgrade {cluster} --master "
    "--cluster-version {version}",
)
_oke = partial(
    Platform,
    pool_labels=("oke.oraclecloud.com/pool.name",),
    is_cloud=True,
    only_runtime="cri-o",
    dra_is_documented=False,
    upgrade_command="oci ce cluster update --cluster-id <OCID of {cluster}> "
    "--kubernetes-version v{version}.<patch>",
)

GENERIC = Platform("kubeadm")
"""The platform of a node that has no other platform's marks."""

# The first row whose marks a node has wins. Distributions come first, as they can run in a cloud.
_ROWS = (
    Platform(
        "k3s",
        Marks(kubelet="+k3s", provider_id="k3s://"),
        nri=True,
        runtime_paths={
            "CONTAINERD_SOCKET": _K3S_SOCKET,
            "CONTAINERD_CONFIG": _RANCHER_CONFIG.format("k3s"),
        },
        runtime_program="/var/lib/rancher/k3s/data/current/bin/containerd",
        runtime_reason="k3s regenerates containerd's configuration; NRI needs no change to it.",
    ),
    Platform(
        "rke2",
        Marks(kubelet="+rke2", provider_id="rke2://"),
        toolkit_env={"CONTAINERD_SOCKET": _K3S_SOCKET},
        runtime_paths={"CONTAINERD_CONFIG": _RANCHER_CONFIG.format("rke2")},
        runtime_program="/var/lib/rancher/rke2/bin/containerd",
        runtime_reason="RKE2 keeps containerd's socket under /run/k3s.",
    ),
    Platform(
        "k0s",
        Marks(kubelet="+k0s", provider_id="k0s://"),
        toolkit_env={
            "CONTAINERD_CONFIG": "/run/k0s/containerd-cri.toml",
            "CONTAINERD_SOCKET": "/run/k0s/containerd.sock",
            "RUNTIME_DROP_IN_CONFIG": "/etc/k0s/containerd.d/nvidia.toml",
            "CONTAINERD_RUNTIME_CLASS": "nvidia",
            # Toolkits before v1.18 take no source, and always ask the program.
            "RUNTIME_EXECUTABLE_PATH": _K0S_CONTAINERD,
            # k0s 1.36 starts only if each drop-in has this file's version, which is 3. Its
            # containerd would report 4, and with no file to read the toolkit writes 2.
            "RUNTIME_CONFIG_SOURCE": "file=/etc/k0s/containerd.toml",
        },
        runtime_program=_K0S_CONTAINERD,
        config_source_since="1.36",
        config_source_is_certain=False,
        runtime_reason="k0s has its own containerd, with its own socket and configuration.",
        kubelet_dir="/var/lib/k0s/kubelet",
    ),
    Platform(
        "talos",
        Marks(system="talos"),
        os="talos v1.13",
        driver=Owner.IMAGE,
        toolkit=Owner.IMAGE,
        vfio=Owner.IMAGE,
        cdi=True,
        host_driver_dir="/usr/local",
        is_upgraded_by_hand=True,
        oldest_chart="26.3.1",
        vgpu_is_documented=False,
        upgrade_command="talosctl upgrade-k8s --nodes <control plane node> --to {version}.<patch>",
    ),
    Platform(
        "openshift",
        Marks(system="rhcos", keys=("node.openshift.io/",)),
        pool_labels=(labels.IBM_POOL,),
        os="rhcos",
        chart_settings=(
            Setting("platform.openshift", True, "The pools are on OpenShift."),
            Setting("operator.use_ocp_driver_toolkit", True, _DRIVER_TOOLKIT_REASON),
        ),
        only_runtime="cri-o",
        uses_olm=True,
        shared_driver_system="rhel",
        unsupported_driver_os="rhel9",
        has_cluster_version=True,
        upgrade_command=f"oc adm upgrade channel stable-{{version}} {ON_CLUSTER} && "
        f"oc adm upgrade --to-latest {ON_CLUSTER}",
    ),
    Platform(
        "claudie",
        Marks(keys=("claudie.io/",)),
        pool_labels=("claudie.io/nodepool",),
        is_cloud=True,
        nri=True,
        rewrites_runtime_config=True,
        kubelet_sets_labels=False,
        spot_taint="claudie.io/spot=true:NoSchedule",
        runtime_reason="Claudie rewrites containerd's configuration; NRI needs no change to it.",
    ),
    Platform(
        "microk8s",
        Marks(keys=("microk8s.io/",)),
        toolkit_env={
            "CONTAINERD_CONFIG": f"{_MICROK8S}/current/args/containerd-template.toml",
            "CONTAINERD_SOCKET": f"{_MICROK8S}/common/run/containerd.sock",
            "RUNTIME_CONFIG_SOURCE": f"file={_MICROK8S}/current/args/containerd.toml",
        },
        runtime_program="/snap/microk8s/current/bin/containerd",
        linked_kubelet_dir=f"{_MICROK8S}/common/var/lib/kubelet",
        runtime_reason="MicroK8s keeps containerd's files inside its snap.",
    ),
    Platform("rke", Marks(keys=("rke.cattle.io/",)), only_runtime="docker"),
    Platform(
        "aks",
        Marks(keys=("kubernetes.azure.com/",)),
        pool_labels=("kubernetes.azure.com/agentpool", "agentpool"),
        is_cloud=True,
        host_runtime_class="nvidia-container-runtime",
        has_toolkit_only_image=False,
        gpu_label=GpuLabel("kubernetes.azure.com/accelerator"),
        spot_taint="kubernetes.azure.com/scalesetpriority=spot:NoSchedule",
        toolkit_env=_CONFIG_FROM_FILE,
        config_source_is_certain=False,
        runtime_reason=_CONFIG_FROM_FILE_REASON,
        upgrade_command="az aks upgrade --name {cluster} --resource-group <group> "
        "--control-plane-only --kubernetes-version {version}",
    ),
    _eks(
        "eks-al2023",
        marks=Marks(system="amzn"),
        os="amzn 2023",
        driver=Owner.IMAGE,
        toolkit=Owner.IMAGE,
        image_driver_branch=580,
        cdi=False,
        runtime_reason="The image makes nvidia containerd's default runtime; CDI expects runc.",
        node_labels=labels.TOOLKIT_OPT_OUT,
    ),
    _eks(
        "eks-auto",
        marks=Marks(label=("eks.amazonaws.com/compute-type", "auto")),
        os="bottlerocket",
        driver=Owner.IMAGE,
        toolkit=Owner.IMAGE,
        device_plugin=Owner.IMAGE,
        lacks_autoscaler=False,
        node_labels=_OPTS_OUT_OF_LAYERS,
    ),
    _eks(
        "eks-bottlerocket",
        marks=Marks(system="bottlerocket"),
        os="bottlerocket",
        driver=Owner.IMAGE,
        toolkit=Owner.IMAGE,
        device_plugin=Owner.IMAGE,
        image_driver_branch=580,
        node_labels=_OPTS_OUT_OF_LAYERS,
    ),
    _eks("eks-ubuntu", marks=Marks("-eks-", keys=("eks.amazonaws.com/", "karpenter.k8s.aws/"))),
    _gke(
        "gke-cos",
        marks=Marks(system="cos", label=("cloud.google.com/gke-os-distribution", "cos")),
        os="cos",
        driver=Owner.CLOUD,
        rdma_device_class="mrdma.google.com",
        is_clouds_own_os=True,
        cdi=True,
    ),
    _gke("gke-ubuntu", marks=Marks(kubelet="-gke.", keys=("cloud.google.com/gke-",))),
    _oke("oke-custom", marks=Marks(label=_OKE_PLUGIN_OFF), node_labels=dict([_OKE_PLUGIN_OFF])),
    _oke(
        "oke",
        marks=Marks(keys=("oke.oraclecloud.com/",)),
        os="ol 8",
        driver=Owner.IMAGE,
        toolkit=Owner.IMAGE,
        device_plugin=Owner.CLOUD,
        node_labels=_OPTS_OUT_OF_LAYERS,
        customised="oke-custom",
    ),
    GENERIC,
)

PLATFORMS: Mapping[str, Platform] = {platform.name: platform for platform in _ROWS}
_SERVED_BY_ANOTHER_ROW = {"okd": "Use openshift, and state the OS, such as 'scos 4.18'."}


def platform_in(family: str) -> Platform:
    """Returns any one platform of the family, to read a fact that all of them share."""
    return next(platform for platform in PLATFORMS.values() if platform.family == family)


def unknown_platform(given: object) -> tuple[str, str]:
    """Returns the message and the fix. For a family's name, such as `eks`, it lists the members."""
    family = re.split(r"[^a-z0-9]", str(given).strip().lower())[0]
    members = [row.name for row in _ROWS if row.family == family]
    message, fix = not_among(given, "a known platform", members if len(members) > 1 else PLATFORMS)
    return message, _SERVED_BY_ANOTHER_ROW.get(family, fix)
