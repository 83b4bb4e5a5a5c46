"""A pool: nodes that are alike in everything that matters to their GPUs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from enum import StrEnum
from types import MappingProxyType
from typing import Any

from gpufleet.core.catalog import drivers
from gpufleet.core.catalog.gpus import GPUS, Gpu
from gpufleet.core.catalog.platforms import Layer, Owner, Platform
from gpufleet.core.catalog.systems import System, normalised_os, system_of
from gpufleet.core.findings import Problems
from gpufleet.core.kube import labels as label_keys
from gpufleet.core.kube.images import Image
from gpufleet.core.kube.taints import Taint
from gpufleet.core.pools import claims, parsing
from gpufleet.core.pools.sharing import Sharing, read_sharing
from gpufleet.core.pools.vgpu import VgpuProfile

MAX_POOLS = 250
"""The limit for one release, because each pool can add a toleration to the operator's pods."""

_SETTING_OF_FIELD = {"gpus": "gpu", "_labels": "labels", "_selector": "node_selector"}


class Workload(StrEnum):
    CONTAINER = "container"
    PASSTHROUGH = "vm-passthrough"
    VGPU = "vm-vgpu"


class Agent(StrEnum):
    """A DaemonSet that is no operand, and that a release runs for each pool apart."""

    COS_INSTALLER = "installer of Google's driver"
    EFA_PLUGIN = "EFA device plugin"
    GIB_INSTALLER = "installer of gIB"


@dataclass(frozen=True, init=False)
class Pool:
    """Plain data about some nodes. `gpufleet.Pool` documents the settings and checks their types.

    A setting that needs no parsing is copied to the field of its name, and into `description`.
    """

    name: str
    platform: Platform
    os: str
    gpus: tuple[Gpu, ...]
    sharing: Sharing
    _labels: dict[str, str]
    taints: tuple[Taint, ...]
    workload: Workload
    pci_ids: tuple[str, ...]
    vgpu_profile: VgpuProfile | None
    vgpu_manager_image: Image | None
    _selector: dict[str, str]
    gpu_count: int | None = None
    machine_types: tuple[str, ...] = ()
    min_size: int | None = None
    max_size: int | None = None
    relabels_nodes: bool = False
    driver_version: str | None = None
    host_driver: bool = False
    host_toolkit: bool = False
    protect_workloads: bool | None = None
    upcoming_taints: tuple[Taint, ...] = ()
    implied_labels: bool | None = None
    image_driver_branch: int | None = None
    secure_boot: bool | None = None
    runtime: str | None = None
    kernel: str | None = None
    cloud_plugin: bool | None = None
    efa_count: int | None = None
    rdma_count: int | None = None
    allocation: str | None = None
    driver_upgrade: Mapping[str, Any] | None = None
    accept: Sequence[str] = field(default=(), compare=False)
    """It is about one update and not about the nodes, so `description` leaves it out."""

    def __init__(self, name: str, platform: str, **settings: Any) -> None:
        problems, given = Problems(f"Pool {name!r}"), settings.get
        parsing.check_name(name, problems)
        parsing.check_size(given("min_size"), given("max_size"), problems)
        row = parsing.read_platform(platform, problems)
        device_ids = parsing.read_pci_ids(given("pci_ids", ()), problems)
        gpus = parsing.read_gpus(given("gpu"), device_ids, problems)
        upcoming = given("upcoming_taints", ())
        parsed = {
            "name": name,
            "platform": row,
            "os": normalised_os(given("os") or row.os),
            "gpus": gpus,
            "sharing": read_sharing(given("sharing"), gpus, problems),
            "_labels": dict(given("labels", {})),
            "taints": parsing.read_taints(given("taints", ()), problems),
            "upcoming_taints": parsing.read_taints(upcoming, problems, "upcoming_taints"),
            "workload": _read_workload(given("workload", Workload.CONTAINER), problems),
            "pci_ids": device_ids,
            # None keeps these out of `description`, which deployed stacks store and compare.
            "secure_boot": given("secure_boot") or None,
            "cloud_plugin": given("cloud_plugin") or None,
            "driver_upgrade": {k: v for k, v in (given("driver_upgrade") or {}).items() if v}
            or None,
            "runtime": parsing.read_runtime(given("runtime"), problems),
            "kernel": parsing.read_kernel(given("kernel"), problems),
            "vgpu_profile": parsing.read_vgpu_profile(given("vgpu_profile"), problems),
            "vgpu_manager_image": parsing.read_manager_image(given("vgpu_manager_image"), problems),
            "_selector": dict(given("node_selector") or {label_keys.POOL: name}),
        }
        for it in fields(self):
            value = parsed.get(it.name, given(it.name, it.default))
            object.__setattr__(self, it.name, tuple(value) if type(value) is list else value)

        self._check_platform_offers(problems)
        self._check_labels(problems)
        self._check_driver(problems)
        self._check_vgpu(problems)
        self._check_sharing(problems)
        problems.refuse_if_any()

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def description(self) -> dict[str, Any]:
        """The pool as JSON data. `Pool(**description)` gives an equal pool."""
        values = ((it.name, getattr(self, it.name)) for it in fields(self) if it.compare)
        return {_SETTING_OF_FIELD.get(k, k): _as_setting(v) for k, v in values if v is not None}

    @property
    def labels(self) -> Mapping[str, str]:
        """The labels that the user gave, as a read-only mapping."""
        return MappingProxyType(self._labels)

    @property
    def system(self) -> System:
        return system_of(self.os)

    @property
    def needs_shared_driver(self) -> bool:
        """Whether the pool's OS needs the ClusterPolicy's driver, as no NVIDIADriver serves it."""
        return self.system.id == self.platform.shared_driver_system

    @property
    def gpu(self) -> Gpu | None:
        return self.gpus[0] if self.gpus else None

    @property
    def runs_containers(self) -> bool:
        return self.workload is Workload.CONTAINER

    @property
    def node_selector(self) -> dict[str, str]:
        return dict(self._selector)

    @property
    def tolerations(self) -> list[dict[str, str]]:
        return [taint.toleration for taint in self.taints]

    @property
    def tolerated_taints(self) -> tuple[Taint, ...]:
        """What the pods of a release must tolerate on this pool."""
        return (*self.taints, *self.upcoming_taints)

    @property
    def resource_name(self) -> str:
        """What a container requests to get one of the pool's GPUs, or a share of one."""
        return self.sharing.resource_name

    @property
    def has_named_slices(self) -> bool:
        """Whether its nodes offer MIG slices by their profiles' names, and no `nvidia.com/gpu`."""
        layout = self.labels.get(label_keys.MIG_CONFIG)
        return self.sharing.is_mixed or layout == label_keys.BALANCED_MIG

    @property
    def offers_gpu_resource(self) -> bool:
        """Whether its nodes are meant to advertise `nvidia.com/gpu`."""
        return not self.has_named_slices and self.allocation != claims.DRA

    @property
    def count_per_node(self) -> int | None:
        """How many of `resource_name` a node offers. If the nodes differ, the smallest number."""
        per_gpu = self.sharing.count_per_gpu(self.gpus)
        return self.gpu_count * per_gpu if self.gpu_count and per_gpu else None

    @property
    def needs_autoscaler_to_start(self) -> bool:
        """Whether it is a node group of ours that may be empty, and that its cloud never grows."""
        is_our_group = self.relabels_nodes and self._selector == {label_keys.POOL: self.name}
        may_be_empty = bool(self.max_size) and not self.min_size
        return self.platform.lacks_autoscaler and is_our_group and may_be_empty

    @property
    def has_fast_network(self) -> bool:
        return bool(self.efa_count or self.rdma_count)

    @property
    def plugin_entry(self) -> str:
        """The name of the pool's entry in the device plugin's ConfigMap."""
        return self.sharing.config_name if self.relabels_nodes else f"pool-{self.name}"

    @property
    def node_labels(self) -> dict[str, str]:
        """Every label that the pool's nodes register with. They depend on this pool alone."""
        return {**self.labels, **self._required_labels}

    @property
    def _required_labels(self) -> dict[str, str]:
        implied = {
            **({} if self.cloud_plugin else self.platform.node_labels),
            **(self.platform.dra_node_labels if self.allocation == claims.DRA else {}),
            label_keys.EFA_PRESENT: "true" if self.efa_count else None,
            label_keys.GKE_DRANET: "true" if self.rdma_count else None,
            label_keys.WORKLOAD: None if self.runs_containers else self.workload.value,
        }
        settings = {
            **({} if self.implied_labels is False else implied),
            label_keys.VGPU_CONFIG: self.vgpu_profile and self.vgpu_profile.name,
            label_keys.MIG_CONFIG: self.sharing.mig and f"all-{self.sharing.mig}",
            label_keys.PLUGIN_CONFIG: self.sharing.method and self.plugin_entry,
        }
        return {**self.node_selector, **{key: value for key, value in settings.items() if value}}

    @property
    def owners(self) -> dict[Layer, Owner]:
        """Maps the driver, the toolkit and the device plugin to whoever provides each."""
        row = self.platform
        if not self.runs_containers:
            vgpu_manager = Owner.IMAGE if self.host_driver else Owner.OPERATOR
            return {
                Layer.DRIVER: row.vfio if self.workload is Workload.PASSTHROUGH else vgpu_manager,
                Layer.TOOLKIT: Owner.NOT_NEEDED,
                Layer.DEVICE_PLUGIN: Owner.OPERATOR,
            }
        driver = Owner.CLOUD if self.cloud_plugin else row.driver
        return {
            Layer.DRIVER: Owner.IMAGE if self.host_driver else driver,
            Layer.TOOLKIT: Owner.IMAGE if self.host_toolkit else row.toolkit,
            Layer.DEVICE_PLUGIN: Owner.CLOUD if self.cloud_plugin else row.device_plugin,
        }

    @property
    def agents(self) -> list[Agent]:
        needs = {
            Agent.COS_INSTALLER: self.owners[Layer.DRIVER] is Owner.CLOUD and not self.cloud_plugin,
            Agent.EFA_PLUGIN: self.efa_count,
            Agent.GIB_INSTALLER: self.rdma_count,
        }
        return [agent for agent, is_needed in needs.items() if is_needed]

    @property
    def released_layers(self) -> list[Layer]:
        """The layers that its nodes lack until a release provides them."""
        if self.cloud_plugin:
            return []  # GKE's plugin mounts the driver into containers, and needs no toolkit.
        if not self.runs_containers and self.owners[Layer.DRIVER] is not Owner.OPERATOR:
            return []  # KubeVirt's own plugin offers the GPUs that the nodes bind themselves.
        installed = [Layer.DRIVER] if Agent.COS_INSTALLER in self.agents else []
        return installed + [layer for layer, it in self.owners.items() if it is Owner.OPERATOR]

    def image_supports(self, gpu: Gpu) -> bool:
        """Whether the node image has a driver for the GPU. True if its drivers are not known."""
        branches = [*filter(None, (self.platform.image_driver_branch, self.image_driver_branch))]
        return not branches or any(map(gpu.runs_on, branches))

    def needs_operators(self, layer: Layer) -> bool:
        """Whether the pool runs containers, and the operator provides that layer for them."""
        return self.runs_containers and self.owners[layer] is Owner.OPERATOR

    def as_json(self) -> dict[str, Any]:
        """Returns the pool's entry in the output of `gpufleet plan --json`."""
        return {
            "name": self.name,
            "platform": self.platform.name,
            "labels": self.node_labels,
            "taints": [str(taint) for taint in self.taints],
            "owners": {layer.value: owner.value for layer, owner in self.owners.items()},
        }

    def _check_platform_offers(self, problems: Problems) -> None:
        row = self.platform
        offers = (
            ("cloud_plugin", self.cloud_plugin, row.offers_own_plugin, "GKE"),
            ("efa_count", self.efa_count, row.has_efa, "EKS"),
            ("rdma_count", self.rdma_count, row.rdma_device_class, "GKE with COS"),
        )
        for setting, value, is_offered, where in offers:
            if value and not (is_offered and self.runs_containers):
                message = f"It is only for container pools on {where}."
                problems.add(setting, message, f"Remove {setting}.")

    def _check_labels(self, problems: Problems) -> None:
        for key, value in self.platform.node_labels.items() if self.cloud_plugin else ():
            if {**self.labels, **self._selector}.get(key) == value:
                message = f"{key}={value} turns off the cloud's own driver and device plugin."
                problems.add("labels", message, "Remove the label.")
        required = {label_keys.WORKLOAD: self.workload.value, **self._required_labels}
        own_selector = {} if self._selector == {label_keys.POOL: self.name} else self._selector
        for setting, given in (("labels", self.labels), ("node_selector", own_selector)):
            for mistake in label_keys.mistakes_in(given):
                problems.add(setting, *mistake)
            for key, value in given.items():
                if required.get(key, value) != value:
                    problems.add(
                        setting,
                        f"{key}={value} contradicts {key}={required[key]}, which this pool needs.",
                        "Remove the label; gpufleet derives it from the pool's other settings.",
                    )

    def _check_vgpu(self, problems: Problems) -> None:
        is_host = self.workload is Workload.VGPU
        if self.vgpu_manager_image and (self.host_driver or not is_host):
            message = "It would have no effect: the operator runs no vGPU manager on this pool."
            problems.add("vgpu_manager_image", message, "Remove it, or set workload to vm-vgpu.")
        if (profile := self.vgpu_profile) and not is_host:
            message = f"{profile.name} would have no effect on a {self.workload} pool."
            problems.add("vgpu_profile", message, "Remove it, or set workload to vm-vgpu.")
        elif profile and (unfit := [gpu.name for gpu in self.gpus if not profile.fits(gpu)]):
            message = f"{profile.name} is a profile of the {profile.board}, not of the {unfit[0]}."
            problems.add("vgpu_profile", message, "Use one of the GPU's own profiles.")

    def _check_sharing(self, problems: Problems) -> None:
        if self.sharing and not self.runs_containers:
            message = f"A {self.workload} pool gives its GPUs to virtual machines, not to a plugin."
            problems.add("sharing", message, "Remove sharing. For VMs, vm-vgpu splits a GPU.")
        elif self.sharing and self.cloud_plugin:
            message = "The pool runs the cloud's device plugin, which gpufleet cannot configure."
            problems.add("sharing", message, "Use the operator's plugin, or remove sharing.")
        elif self.sharing and not self.needs_operators(Layer.DEVICE_PLUGIN):
            message = f"{self.platform.name} runs its own plugin, which gpufleet cannot configure."
            other = self.platform.customised or "another image, such as al2023"
            fix = f"Use {other}, or remove sharing."
            problems.add("sharing", message, fix)

    def _check_driver(self, problems: Problems) -> None:
        if self.driver_upgrade and not self.needs_operators(Layer.DRIVER):
            message = "It would have no effect: the operator installs no driver here."
            problems.add("driver_upgrade", message, "Remove driver_upgrade.")
        version = self.driver_version
        if version is None:
            return
        if not self.needs_operators(Layer.DRIVER):
            message = f"{version!r} would have no effect: the operator installs no driver here."
            problems.add("driver_version", message, "Remove driver_version.")
        elif not drivers.is_release(version):
            fix = f"Give the full version with no OS suffix, such as {drivers.PINNED_VERSIONS[0]}."
            problems.add("driver_version", f"{version!r} is not a driver version.", fix)


def _read_workload(given: str, problems: Problems) -> Workload:
    if given in list(Workload):
        return Workload(given)
    problems.add_unknown("workload", given, "a GPU workload", Workload)
    return Workload.CONTAINER


def _as_setting(value: Any) -> Any:
    """Converts a field's value back to the plain form that the constructor takes."""
    match value:
        case Platform():
            return value.name
        case Gpu() if GPUS.get(value.name) == value:
            return value.name
        case Gpu():
            return _as_setting(vars(value))
        case Sharing():
            return value.as_setting()
        case VgpuProfile():
            return value.device
        case Taint() | Image() | StrEnum():
            return str(value)
        case Mapping():
            return {key: _as_setting(item) for key, item in value.items()}
        case tuple():
            return [_as_setting(item) for item in value]
    return value
