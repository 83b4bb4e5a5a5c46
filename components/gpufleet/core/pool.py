"""A pool: nodes that are alike in everything that matters to their GPUs."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from types import MappingProxyType
from typing import Any

from gpufleet.core import drivers
from gpufleet.core import labels as label_keys
from gpufleet.core.findings import Problems
from gpufleet.core.gpus import GPUS, Gpu, find_gpu, gpu_with_device
from gpufleet.core.platforms import PLATFORMS, Layer, Owner, Platform
from gpufleet.core.taints import Taint

# Leaves room, within 63 characters, for the prefixes and suffixes of the objects named after it.
MAX_NAME_LENGTH = 48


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
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    workload: Workload
    driver_version: str | None
    host_driver: bool
    host_toolkit: bool
    pci_ids: tuple[str, ...]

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
        """
        problems = Problems(f"Pool {name!r}")
        _check_types(
            problems, os=os, labels=labels, host_driver=host_driver, host_toolkit=host_toolkit
        )
        problems.refuse_if_any()
        _check_name(name, problems)
        row = PLATFORMS.get(str(platform).strip().lower())
        if row is None:
            problems.add_unknown("platform", platform, "a known platform", PLATFORMS)
            raise problems.refusal()
        device_ids = _read_pci_ids(pci_ids, problems)
        settings = {
            "name": name,
            "platform": row,
            "os": " ".join((os or row.os).lower().split()),
            "gpus": _read_gpus(gpu, device_ids, problems),
            "labels": MappingProxyType(dict(labels or {})),
            "taints": read_taints(taints, problems),
            "workload": _read_workload(workload, problems),
            "driver_version": driver_version,
            "host_driver": host_driver,
            "host_toolkit": host_toolkit,
            "pci_ids": device_ids,
        }
        for setting, value in settings.items():
            object.__setattr__(self, setting, value)
        self._check_labels(problems)
        self._check_driver_version(problems)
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
        return {label_keys.POOL: self.name}

    @property
    def tolerations(self) -> list[dict[str, str]]:
        return [taint.toleration for taint in self.taints]

    @property
    def node_labels(self) -> dict[str, str]:
        """Every label that the pool's nodes register with. They depend on this pool alone."""
        return {**self.labels, **self._required_labels}

    @property
    def _required_labels(self) -> dict[str, str]:
        workload = {} if self.runs_containers else {label_keys.WORKLOAD: self.workload.value}
        return {**self.node_selector, **self.platform.node_labels, **workload}

    @property
    def owners(self) -> dict[Layer, Owner]:
        """Who is meant to provide each layer."""
        row = self.platform
        if not self.runs_containers:
            return {
                Layer.DRIVER: row.vfio if self.workload is Workload.PASSTHROUGH else Owner.OPERATOR,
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
        for key, value in self.labels.items():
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


def _check_types(problems: Problems, **given: object) -> None:
    kinds: dict[str, tuple[Any, str]] = {"os": (str, "a string"), "labels": (Mapping, "a mapping")}
    for setting, value in given.items():
        kind, noun = kinds.get(setting, (bool, "True or False"))
        if not isinstance(value, kind | None):
            problems.add(setting, f"{value!r} is not {noun}.", f"Give {noun}.")


def _several(given: Any) -> Iterable[Any]:
    """One item stands for a list of one."""
    if given is None:
        return ()
    return given if isinstance(given, list | tuple | set | Iterator) else [given]


def _check_name(name: str, problems: Problems) -> None:
    if not label_keys.is_dns_label(name) or len(name) > MAX_NAME_LENGTH:
        problems.add(
            "name",
            f"{name!r} cannot name a pool, because it goes into labels and object names.",
            f"Use up to {MAX_NAME_LENGTH} lower-case letters, digits and inner hyphens.",
        )


def read_gpu(given: str | Gpu, problems: Problems) -> Gpu | None:
    model = given if isinstance(given, Gpu) else find_gpu(str(given))
    if model is None:
        known = [*GPUS, "or a Gpu with its name and architecture"]
        problems.add_unknown("gpu", given, "a known GPU", known)
    return model


def _read_gpus(
    given: str | Gpu | Sequence[str | Gpu] | None, device_ids: Sequence[str], problems: Problems
) -> tuple[Gpu, ...]:
    stated = [model for name in _several(given) if (model := read_gpu(name, problems))]
    seen = {id_: model for id_ in device_ids if (model := gpu_with_device(id_))}
    for device_id, model in seen.items():
        if stated and not any(device_id in gpu.devices for gpu in stated):
            problems.add(
                "gpu",
                f"The pool states {stated[0].name}, but its PCI device 10de:{device_id} "
                f"is {model.name}.",
                "Correct gpu, or leave it out so that it follows the PCI devices.",
            )
    return tuple(dict.fromkeys(stated or seen.values()))


def _read_pci_ids(given: Iterable[str], problems: Problems) -> tuple[str, ...]:
    device_ids = []
    for text in _several(given):
        if match := re.fullmatch(r"(?:10de:|0x)?([0-9a-f]{4})", str(text).strip().lower()):
            device_ids.append(match[1])
        else:
            message = f"{text!r} is not the PCI ID of an NVIDIA device."
            problems.add("pci_ids", message, "Write it as 10de:2330.")
    return tuple(dict.fromkeys(device_ids))


def read_taints(given: Iterable[str | Taint], problems: Problems) -> tuple[Taint, ...]:
    taints: dict[tuple[str, str], Taint] = {}
    for item in _several(given):
        try:
            taint = Taint.parse(str(item))
        except ValueError as error:
            problems.add("taints", str(error), "Write each taint as key=value:Effect.")
            continue
        earlier = taints.setdefault((taint.key, taint.effect), taint)
        if earlier != taint:
            message = f"{taint} has the same key and effect as {earlier}; a node can have only one."
            problems.add("taints", message, f"Remove {taint}.")
    return tuple(taints.values())


def _read_workload(given: str, problems: Problems) -> Workload:
    if given in list(Workload):
        return Workload(given)
    problems.add_unknown("workload", given, "a GPU workload", Workload)
    return Workload.CONTAINER


def check_registration_labels(labels: Iterable[str], problems: Problems) -> None:
    """For pools whose kubelets register the labels themselves."""
    for key in labels:
        if not label_keys.kubelet_may_set(key):
            problems.add(
                "labels",
                f"A node may not give itself the label {key}, so the pool would never join.",
                "Use a key outside kubernetes.io and k8s.io.",
            )
