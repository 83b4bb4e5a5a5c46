"""A pool: nodes that are alike in everything that matters to their GPUs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from types import MappingProxyType
from typing import Any

from gpufleet.core.catalog import drivers
from gpufleet.core.catalog.gpus import Gpu
from gpufleet.core.catalog.platforms import PLATFORMS, Layer, Owner, Platform
from gpufleet.core.findings import Problems
from gpufleet.core.kube import labels as label_keys
from gpufleet.core.kube.images import REFERENCE_SYNTAX, Image
from gpufleet.core.kube.taints import Taint
from gpufleet.core.pools import parsing as reading
from gpufleet.core.pools.sharing import Sharing, SharingSetting, read_sharing
from gpufleet.core.pools.vgpu import VgpuProfile

MAX_POOLS = 250
"""For one release. Every pool can add a toleration to each of the operator's pods."""

_PROFILE_SYNTAX = "Give a profile such as A10-12Q, or the name in the host's mdev_supported_types."


class Workload(StrEnum):
    CONTAINER = "container"
    PASSTHROUGH = "vm-passthrough"
    VGPU = "vm-vgpu"


@dataclass(frozen=True, init=False)
class Pool:
    """Describes nodes; creates nothing. Nodes made elsewhere must carry `node_labels`."""

    name: str
    platform: Platform
    os: str
    gpus: tuple[Gpu, ...]
    gpu_count: int | None
    sharing: Sharing
    relabels_nodes: bool
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    workload: Workload
    driver_version: str | None
    host_driver: bool
    host_toolkit: bool
    pci_ids: tuple[str, ...]
    vgpu_profile: VgpuProfile | None
    vgpu_manager_image: Image | None
    _selector: Mapping[str, str]

    def __init__(
        self,
        name: str,
        platform: str,
        *,
        os: str | None = None,
        gpu: str | Gpu | Sequence[str | Gpu] | None = None,
        labels: Mapping[str, str] | None = None,
        taints: Iterable[str | Taint] = (),
        workload: str = Workload.CONTAINER,
        driver_version: str | None = None,
        host_driver: bool = False,
        host_toolkit: bool = False,
        pci_ids: Iterable[str] = (),
        vgpu_profile: str | None = None,
        vgpu_manager_image: str | None = None,
        node_selector: Mapping[str, str] | None = None,
        gpu_count: int | None = None,
        sharing: SharingSetting | None = None,
        relabels_nodes: bool = False,
    ) -> None:
        """
        :param os: ID and VERSION_ID from os-release, such as `ubuntu 22.04`. Default: the
            platform's usual one.
        :param gpu: The model, or models. Without it, checks that depend on the GPU are skipped.
        :param labels: Labels that the nodes have, besides those that gpufleet needs.
        :param taints: Each as `key=value:Effect`.
        :param workload: `container`, `vm-passthrough` or `vm-vgpu`.
        :param driver_version: Pins the operator's driver. Default: the newest that fits the GPU.
        :param host_driver: The hosts bring their own driver.
        :param host_toolkit: The hosts bring their own container toolkit.
        :param pci_ids: The cards' PCI IDs, such as `10de:2330`, for KubeVirt.
        :param vgpu_profile: For `vm-vgpu`: a profile such as `A10-12Q`, or the device's whole name.
        :param vgpu_manager_image: For `vm-vgpu`: your vGPU manager image, with no OS in its tag.
        :param node_selector: Labels that already pick out these nodes and no others. Default:
            `gpufleet.io/pool` with the pool's name, which you then give them.
        :param gpu_count: GPUs on each node. Without it, `count_per_node` is None.
        :param sharing: Replicas of each GPU, such as `4` or `{"mps": 4}`, or a MIG profile.
        :param relabels_nodes: Something applies a change of `node_labels` to the running nodes,
            so a change of sharing need not restart the plugin on the other pools.
        """
        problems = Problems(f"Pool {name!r}")
        reading.check_types(
            problems,
            os=os,
            labels=labels,
            node_selector=node_selector,
            host_driver=host_driver,
            host_toolkit=host_toolkit,
            relabels_nodes=relabels_nodes,
        )
        reading.check_gpu_count(gpu_count, problems)
        problems.refuse_if_any()
        reading.check_name(name, problems)
        row = PLATFORMS.get(str(platform).strip().lower())
        if row is None:
            problems.add_unknown("platform", platform, "a known platform", PLATFORMS)
            raise problems.refusal()
        device_ids = reading.read_pci_ids(pci_ids, problems)
        gpus = reading.read_gpus(gpu, device_ids, problems)
        settings = {
            "name": name,
            "platform": row,
            "os": " ".join((os or row.os).lower().split()),
            "gpus": gpus,
            "gpu_count": gpu_count,
            "sharing": read_sharing(sharing, gpus, problems),
            "relabels_nodes": relabels_nodes,
            "labels": MappingProxyType(dict(labels or {})),
            "taints": reading.read_taints(taints, problems),
            "workload": _read_workload(workload, problems),
            "driver_version": driver_version,
            "host_driver": host_driver,
            "host_toolkit": host_toolkit,
            "pci_ids": device_ids,
            "vgpu_profile": reading.parsed(
                "vgpu_profile", vgpu_profile, VgpuProfile.parse, _PROFILE_SYNTAX, problems
            ),
            "vgpu_manager_image": reading.parsed(
                "vgpu_manager_image", vgpu_manager_image, Image.parse, REFERENCE_SYNTAX, problems
            ),
            "_selector": MappingProxyType(dict(node_selector or {label_keys.POOL: name})),
        }
        for setting, value in settings.items():
            object.__setattr__(self, setting, value)
        self._check_labels(problems)
        self._check_driver_version(problems)
        self._check_vgpu(problems)
        self._check_sharing(problems)
        problems.refuse_if_any()

    def __hash__(self) -> int:
        return hash(self.name)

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
    def resource_name(self) -> str:
        """What a container requests to get one of the pool's GPUs, or a share of one."""
        return self.sharing.resource_name

    @property
    def count_per_node(self) -> int | None:
        """How many of those a node offers; where nodes differ, the least."""
        per_gpu = self.sharing.count_per_gpu(self.gpus)
        return self.gpu_count * per_gpu if self.gpu_count and per_gpu else None

    @property
    def plugin_entry(self) -> str:
        """Its entry in the device plugin's ConfigMap."""
        return self.sharing.config_name if self.relabels_nodes else f"pool-{self.name}"

    @property
    def node_labels(self) -> dict[str, str]:
        """Every label that the pool's nodes register with. They depend on this pool alone."""
        return {**self.labels, **self._required_labels}

    @property
    def _required_labels(self) -> dict[str, str]:
        settings = {
            label_keys.WORKLOAD: None if self.runs_containers else self.workload.value,
            label_keys.VGPU_CONFIG: self.vgpu_profile and self.vgpu_profile.name,
            label_keys.MIG_CONFIG: self.sharing.mig and f"all-{self.sharing.mig}",
            label_keys.PLUGIN_CONFIG: self.sharing.method and self.plugin_entry,
        }
        chosen = {key: value for key, value in settings.items() if value}
        return {**self.node_selector, **self.platform.node_labels, **chosen}

    @property
    def owners(self) -> dict[Layer, Owner]:
        """Who is meant to provide each layer."""
        row = self.platform
        if not self.runs_containers:
            vgpu_manager = Owner.IMAGE if self.host_driver else Owner.OPERATOR
            return {
                Layer.DRIVER: row.vfio if self.workload is Workload.PASSTHROUGH else vgpu_manager,
                Layer.TOOLKIT: Owner.NOT_NEEDED,
                Layer.DEVICE_PLUGIN: Owner.OPERATOR,
            }
        return {
            Layer.DRIVER: Owner.IMAGE if self.host_driver else row.driver,
            Layer.TOOLKIT: Owner.IMAGE if self.host_toolkit else row.toolkit,
            Layer.DEVICE_PLUGIN: row.device_plugin,
        }

    def needs_operators(self, layer: Layer) -> bool:
        """Whether its containers rely on the operator for that layer."""
        return self.runs_containers and self.owners[layer] is Owner.OPERATOR

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "platform": self.platform.name,
            "labels": self.node_labels,
            "taints": [str(taint) for taint in self.taints],
            "owners": {layer.value: owner.value for layer, owner in self.owners.items()},
        }

    def _check_labels(self, problems: Problems) -> None:
        required = {label_keys.WORKLOAD: self.workload.value, **self._required_labels}
        own_selector = {} if self._selector == {label_keys.POOL: self.name} else self._selector
        for key, value in (*self.labels.items(), *own_selector.items()):
            if not label_keys.is_key(key):
                problems.add("labels", f"{key!r} is not a label key.", label_keys.KEY_SYNTAX)
            elif not label_keys.is_value(value):
                message = f"{value!r} is not a label value, as {key} needs."
                problems.add("labels", message, label_keys.VALUE_SYNTAX)
            elif required.get(key, value) != value:
                problems.add(
                    "labels",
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
        elif self.sharing and not self.needs_operators(Layer.DEVICE_PLUGIN):
            message = f"{self.platform.name} runs its own plugin, which gpufleet cannot configure."
            problems.add(
                "sharing", message, "Use another image, such as al2023, or remove sharing."
            )

    def _check_driver_version(self, problems: Problems) -> None:
        version = self.driver_version
        if version is None:
            return
        if not self.needs_operators(Layer.DRIVER):
            problems.add(
                "driver_version",
                f"{version!r} would have no effect: the operator installs no driver on this pool.",
                "Remove driver_version.",
            )
        elif not drivers.is_release(version):
            problems.add(
                "driver_version",
                f"{version!r} is not a driver version.",
                f"Give the full version with no OS suffix, such as {drivers.PINNED_VERSIONS[0]}.",
            )


def _read_workload(given: str, problems: Problems) -> Workload:
    if given in list(Workload):
        return Workload(given)
    problems.add_unknown("workload", given, "a GPU workload", Workload)
    return Workload.CONTAINER
