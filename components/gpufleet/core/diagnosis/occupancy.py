"""What runs where: how many of a pool's GPUs are in use, and with which drivers."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpufleet.core.diagnosis.counts import GKE_REPLICAS
from gpufleet.core.diagnosis.detection import KATA_RESOURCE, advertised_by
from gpufleet.core.kube import labels
from gpufleet.core.kube.capacity import allocatable, gpus_used, whole_number
from gpufleet.core.kube.labels import CONTAINER_RESOURCES
from gpufleet.core.kube.objects import Object, is_ready, labels_of, name_of
from gpufleet.core.pools.claims import GPU_CLASS
from gpufleet.core.rollout.workloads import is_active
from gpufleet.core.values import lookup, mappings_in

_GPUS = (*CONTAINER_RESOURCES, KATA_RESOURCE)
_REPLICAS = (f"{labels.GPU_RESOURCE}.replicas", GKE_REPLICAS)
_GKE_SLICES = "cloud.google.com/gke-gpu-partition-size"


@dataclass
class Holdings:
    """What a cluster's pods and resource claims hold, by the name of their node."""

    by_pods: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    devices: dict[str, set[tuple[str, str]]] = field(default_factory=lambda: defaultdict(set))
    """Under DRA, the resource pool and the name of each device that a node offers."""
    claimed: set[tuple[str, str]] = field(default_factory=set)
    dra_drivers: dict[str, str] = field(default_factory=dict)

    def add_pods(self, pods: Iterable[Object]) -> None:
        for pod in filter(is_active, pods):
            self.by_pods[lookup(pod, "spec.nodeName")].update(gpus_used(pod))

    def add_slices(self, slices: Iterable[Object]) -> None:
        for item in slices:
            node, pool = lookup(item, "spec.nodeName"), str(lookup(item, "spec.pool.name"))
            for device in mappings_in(lookup(item, "spec.devices")):
                self.devices[node].add((pool, str(device.get("name"))))
                if version := lookup(device, "attributes.driverVersion.version"):
                    self.dra_drivers[node] = str(version)

    def add_claims(self, claims: Iterable[Object]) -> None:
        for claim in claims:
            for it in mappings_in(lookup(claim, "status.allocation.devices.results")):
                # Monitoring claims a device with admin access, which leaves it free for others.
                if it.get("driver") == GPU_CLASS and not it.get("adminAccess"):
                    self.claimed.add((str(it.get("pool")), str(it.get("device"))))


def may_hold_gpus(pod: Object) -> bool:
    """Quickly rules out most pods, whatever their shape."""
    containers = (lookup(pod, "spec.containers"), lookup(pod, "spec.initContainers"))
    return any(
        "nvidia.com/" in str(it.get("resources")) for each in containers for it in mappings_in(each)
    )


class Occupancy(NamedTuple):
    in_use: int
    free: int
    """What a new pod could get. A node that is cordoned or not ready has nothing free."""
    unit: str
    """`shares` or `slices` if some of those are counted, and empty for whole GPUs."""
    drivers: Counter[str]
    """How many nodes run each version."""


def occupancy_of(nodes: Sequence[Object], holdings: Holdings) -> Occupancy:
    in_use = free = 0
    for node in nodes:
        name, offered = name_of(node), advertised_by(node)
        held, devices = holdings.by_pods.get(name, Counter()), holdings.devices.get(name, set())
        # A pod keeps its GPUs when the plugin stops offering them.
        in_use += sum(n for it, n in held.items() if it in offered or it.startswith(_GPUS))
        in_use += len(devices & holdings.claimed)
        if is_ready(node) and not lookup(node, "spec.unschedulable"):
            free += sum(max(0, allocatable(node, it) - held[it]) for it in offered)
            free += len(devices - holdings.claimed)
    versions = (_driver_of(it) or holdings.dra_drivers.get(name_of(it)) for it in nodes)
    unit = min(filter(None, map(_unit_of, nodes)), default="")
    return Occupancy(in_use, free, unit, Counter(filter(None, versions)))


def _unit_of(node: Object) -> str:
    found = labels_of(node)
    if any(whole_number(found.get(key)) > 1 for key in _REPLICAS):
        return "shares"
    has_slices = any("/mig-" in it for it in advertised_by(node)) or _GKE_SLICES in found
    return "slices" if has_slices or "-MIG-" in found.get(labels.GPU_PRODUCT, "") else ""


def _driver_of(node: Object) -> str:
    """Reads the label of GPU feature discovery, which once split the version into three."""
    found = labels_of(node)
    parts = (found.get(f"nvidia.com/cuda.driver.{it}") for it in ("major", "minor", "rev"))
    return found.get(labels.LOADED_DRIVER) or ".".join(filter(None, parts))
