"""Which DaemonSets land on a node: a model of NFD, the operator's labelling and the scheduler."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from gpufleet.core.catalog.systems import image_suffix
from gpufleet.core.chart.lines import CHART_NAME
from gpufleet.core.chart.values import ChartValues
from gpufleet.core.kube import affinity, labels
from gpufleet.core.kube.taints import GPU_TAINT, Taint, Toleration, untolerated
from gpufleet.core.pools.pool import Pool, Workload
from gpufleet.core.values import NFD, lookup, mappings_in

NFD_WORKER = f"{CHART_NAME}-node-feature-discovery-worker"
NFD_TOLERATIONS = f"{NFD}.worker.tolerations"
NFD_AFFINITY = f"{NFD}.worker.affinity"
OPERAND_TOLERATIONS = "daemonsets.tolerations"
SHARED_DRIVER = "nvidia-driver-daemonset"
DRIVER_IDENTITY = ("repository", "image", "version", "kernelModuleType", "usePrecompiled")
"""The settings that decide which driver a node runs."""
SIDECARS = {"gds": "GPUDirect Storage", "gdrcopy": "GDRCopy"}
"""The kernel modules that the driver's pod can build besides the driver."""

_CONTAINERS = (Workload.CONTAINER,)
_PASSTHROUGH = (Workload.PASSTHROUGH,)
_VGPU = (Workload.VGPU,)
_VMS = _PASSTHROUGH + _VGPU


class Operand(NamedTuple):
    daemonset: str
    role: str
    """The end of the `nvidia.com/gpu.deploy.` label that it selects."""
    component: str | None
    """The section of the values whose `enabled` switches it; None if nothing does."""
    workloads: tuple[Workload, ...] = _CONTAINERS
    sandbox_mode: str | None = None
    also_selects: str | None = None
    own_tolerations: tuple[Toleration, ...] = (GPU_TAINT.toleration,)
    """What its manifest tolerates. `daemonsets.tolerations` replaces that, unless it is empty."""


OPERANDS = (
    Operand(SHARED_DRIVER, "driver", "driver"),
    Operand("nvidia-container-toolkit-daemonset", "container-toolkit", "toolkit"),
    Operand("nvidia-operator-validator", "operator-validator", None),
    Operand("nvidia-device-plugin-daemonset", "device-plugin", "devicePlugin"),
    Operand(
        "nvidia-device-plugin-mps-control-daemon",
        "device-plugin",
        "devicePlugin",
        also_selects=labels.MPS_CAPABLE,
    ),
    Operand("gpu-feature-discovery", "gpu-feature-discovery", "gfd"),
    Operand("nvidia-dcgm", "dcgm", "dcgm"),
    Operand("nvidia-dcgm-exporter", "dcgm-exporter", "dcgmExporter"),
    Operand("nvidia-mig-manager", "mig-manager", "migManager", also_selects=labels.MIG_CAPABLE),
    Operand("nvidia-node-status-exporter", "node-status-exporter", "nodeStatusExporter"),
    Operand("nvidia-sandbox-validator", "sandbox-validator", None, _VMS),
    Operand("nvidia-vfio-manager", "vfio-manager", "vfioManager", _PASSTHROUGH),
    Operand("nvidia-vgpu-manager-daemonset", "vgpu-manager", "vgpuManager", _VGPU),
    Operand("nvidia-vgpu-device-manager", "vgpu-device-manager", "vgpuDeviceManager", _VGPU),
    Operand(
        "nvidia-sandbox-device-plugin-daemonset",
        "sandbox-device-plugin",
        "sandboxDevicePlugin",
        _VMS,
        "kubevirt",
    ),
    Operand(
        "nvidia-kata-sandbox-device-plugin-daemonset",
        "kata-sandbox-device-plugin",
        "kataSandboxDevicePlugin",
        _PASSTHROUGH,
        "kata",
    ),
    Operand("nvidia-cc-manager", "cc-manager", "ccManager", _VMS, "kata"),
)
DRA_OPERANDS = (
    OPERANDS[0],
    Operand("nvidia-dra-driver-kubelet-plugin", "dra-driver", None, own_tolerations=()),
    Operand("nvidia-dra-validator", "dra-validator", None, own_tolerations=()),
    Operand("nvidia-dcgm-dra", "dcgm-dra", "dcgm", own_tolerations=()),
    Operand("nvidia-dcgm-exporter-dra", "dcgm-exporter-dra", "dcgmExporter", own_tolerations=()),
)
"""What a GPUCluster runs in place of a ClusterPolicy's operands."""
DRIVER_ROLES = ("driver", "vgpu-manager")


class Controller(NamedTuple):
    """A Deployment of the chart. It has a selector and tolerations of its own, and no others."""

    name: str
    section: str
    switches: tuple[str, ...] = ()


CONTROLLERS = (
    Controller("the operator", "operator"),
    Controller("NFD's master", f"{NFD}.master", ("nfd.enabled", f"{NFD}.master.enable")),
    Controller("NFD's garbage collector", f"{NFD}.gc", ("nfd.enabled", f"{NFD}.gc.enable")),
)


@dataclass(frozen=True)
class Node:
    """A node as it registers, before NFD or the operator has seen it."""

    name: str
    labels: Mapping[str, str]
    taints: Sequence[Taint] = ()
    os: str = "ubuntu 24.04"
    has_gpu: bool = True
    runtime: str | None = None
    """The container runtime as a live node reports it, such as `containerd://2.1.4`."""
    kubernetes: str | None = None
    pool: str | None = None
    """The name of its pool. None under `check`, whose one pool has no name."""
    machine_type: str | None = None
    architecture: str | None = None
    """As Kubernetes names it: `amd64` or `arm64`."""
    kernel: str | None = None
    """What `uname -r` prints."""
    secure_boot: bool = False

    @classmethod
    def of(cls, pool: Pool) -> "Node":
        node_labels = {**discovered_labels(pool), **pool.node_labels}
        return cls(
            pool.name,
            node_labels,
            pool.taints,
            pool.os,
            runtime=pool.runtime,
            pool=pool.name,
            kernel=pool.kernel,
            secure_boot=bool(pool.secure_boot),
        ).completed_by_labels()

    def completed_by_labels(self) -> "Node":
        """Takes the facts that were not stated from the well-known labels."""
        types = (self.machine_type, *map(self.labels.get, labels.INSTANCE_TYPES))
        return replace(
            self,
            machine_type=next(filter(None, types), None),
            architecture=self.architecture or self.labels.get(labels.ARCHITECTURE),
            kernel=self.kernel or self.labels.get(labels.KERNEL),
        )

    @cached_property
    def known_labels(self) -> Mapping[str, str]:
        """Its labels, and those that every node gets."""
        is_gpu_node = str(self.has_gpu).lower()
        return {"kubernetes.io/os": "linux", labels.GPU_PRESENT: is_gpu_node, **self.labels}

    def matches(self, selector: Any) -> bool:
        wanted = selector.items() if isinstance(selector, Mapping) else ()
        return all(self.known_labels.get(key) == value for key, value in wanted)

    def is_admitted_by(self, pod_affinity: Any) -> bool | None:
        return affinity.admits(pod_affinity, {"kubernetes.io/os": "linux", **self.labels})


class DaemonSet(NamedTuple):
    """A DaemonSet that selects a node. It runs there unless a taint is in the way."""

    name: str
    role: str
    tolerations: Sequence[Toleration]
    tolerations_key: str
    driver: Mapping[str, Any] | None = None
    """For a driver, its settings: an NVIDIADriver's spec, or the same fields of the values."""
    driver_name: str | None = None
    """The NVIDIADriver behind it, or None if the chart makes the driver from the values."""


class Placement:
    def __init__(
        self, values: ChartValues, nodes: Iterable[Node], objects: Iterable[Mapping[str, Any]] = ()
    ) -> None:
        self.values = values
        self.nodes = {node.name: node for node in nodes}
        self.own_drivers = {
            str(lookup(item, "metadata.name")): item["spec"]
            for item in objects
            if item.get("kind") == "NVIDIADriver" and isinstance(item.get("spec"), Mapping)
        }
        if values.has_default_driver and not values.line.default_driver_is_fallback:
            # The chart's own NVIDIADriver then selects nodes as any other does.
            selector = values.get("driver.nvidiaDriverCRD.nodeSelector")
            self.own_drivers["default"] = {**self._default_driver, "nodeSelector": selector}
        self._selecting_drivers = _selecting_drivers(self.nodes.values(), self.own_drivers)
        self.driver_conflicts = {
            node: names for node, names in self._selecting_drivers.items() if len(names) > 1
        }

    @property
    def uses_driver_crd(self) -> bool:
        return self.values.on("driver.nvidiaDriverCRD.enabled")

    def daemonsets(self, name: str) -> list[str]:
        """Returns the names of the DaemonSets that have a pod on that node."""
        node = self.nodes[name]
        selecting = self.operands(node) if self.is_discovered(node) else []
        if worker := self.nfd_worker(node):
            selecting.append(worker)
        return sorted(
            item.name for item in selecting if not untolerated(node.taints, item.tolerations)
        )

    def strips_opt_outs(self, node: Node) -> bool:
        """Whether the operator removes the node's opt-out labels before it finds its GPU."""
        return self.values.line.strips_opt_outs and not registers_as_gpu_node(node)

    def nfd_worker(self, node: Node) -> DaemonSet | None:
        values = self.values
        if not (values.on("nfd.enabled") and values.on(f"{NFD}.worker.enable")):
            return None
        if not node.matches(values.get(f"{NFD}.worker.nodeSelector")):
            return None
        if node.is_admitted_by(values.get(NFD_AFFINITY)) is False:
            return None
        return DaemonSet(NFD_WORKER, "nfd", self._nfd_tolerations, NFD_TOLERATIONS)

    @cached_property
    def _nfd_tolerations(self) -> Sequence[Toleration]:
        return mappings_in(self.values.get(NFD_TOLERATIONS))

    def is_discovered(self, node: Node) -> bool:
        """Whether the operator learns that the node has a GPU."""
        if registers_as_gpu_node(node):
            return True
        if not self.values.on("nfd.enabled"):
            return node.has_gpu  # Someone else's NFD is taken to reach every node.
        worker = self.nfd_worker(node)
        return node.has_gpu and bool(worker and not untolerated(node.taints, worker.tolerations))

    def workload(self, node: Node) -> Workload:
        if self.values.uses_dra or not self.values.on("sandboxWorkloads.enabled"):
            return Workload.CONTAINER
        default = self.values.get("sandboxWorkloads.defaultWorkload")
        wanted = (node.labels.get(labels.WORKLOAD), default)
        return next((Workload(w) for w in wanted if w in list(Workload)), Workload.CONTAINER)

    def opts_out(self, node: Node, role: str) -> bool:
        if node.labels.get(labels.ALL_OPERANDS) == "false" and not self.values.uses_dra:
            return True
        is_set = self.is_off(node.labels.get(labels.DEPLOY_PREFIX + role, "true"))
        return is_set and not self.strips_opt_outs(node)

    def is_off(self, deploy_label: str) -> bool:
        """Whether a deploy label with this value keeps its operand off the node."""
        is_refilled = not deploy_label and self.values.line.refills_empty_labels
        return deploy_label != "true" and not is_refilled

    def operands(self, node: Node) -> list[DaemonSet]:
        """Returns the operator's DaemonSets that select the node once it is discovered."""
        workload = self.workload(node)
        selecting: list[DaemonSet] = []
        for operand in self._possible_operands:
            if workload not in operand.workloads or self.opts_out(node, operand.role):
                continue
            has_label = not operand.also_selects or node.labels.get(operand.also_selects) == "true"
            if operand.role in DRIVER_ROLES and self.uses_driver_crd:
                selecting += self.nvidia_drivers(node, operand.role)
            elif self._is_on(operand) and has_label:
                driver = self._driver_in_values if operand.role == "driver" else None
                tolerations = self._operand_tolerations or operand.own_tolerations
                name, role = operand.daemonset, operand.role
                selecting.append(DaemonSet(name, role, tolerations, OPERAND_TOLERATIONS, driver))
        return selecting

    @property
    def _possible_operands(self) -> Sequence[Operand]:
        if self.values.uses_dra:
            return DRA_OPERANDS
        return OPERANDS if self.values.has_cluster_policy else ()

    def _is_on(self, operand: Operand) -> bool:
        mode = self.values.get("sandboxWorkloads.mode") or "kubevirt"
        is_enabled = operand.component is None or self.values.on(f"{operand.component}.enabled")
        return is_enabled and operand.sandbox_mode in (None, mode)

    @cached_property
    def components(self) -> frozenset[str]:
        """The sections of the values that describe something which runs, on any kind of node."""
        values = self.values
        has_vms = values.on("sandboxWorkloads.enabled")
        running = {"operator", "validator"} | {
            operand.component
            for operand in self._possible_operands
            if operand.component
            and self._is_on(operand)
            and (has_vms or operand.workloads == _CONTAINERS)
        }
        if self.uses_driver_crd:
            running.discard("vgpuManager")
        if "driver" in running:
            running |= {"driver.manager", *(s for s in SIDECARS if values.on(f"{s}.enabled"))}
        running |= {f"{name}.driverManager" for name in running & {"vfioManager", "vgpuManager"}}
        return frozenset(running | ({"draDriver"} if values.uses_dra else set()))

    @cached_property
    def _operand_tolerations(self) -> Sequence[Toleration]:
        return mappings_in(self.values.get(OPERAND_TOLERATIONS))

    @property
    def _driver_in_values(self) -> Mapping[str, Any]:
        return {name: self.values.get(f"driver.{name}") for name in DRIVER_IDENTITY}

    @property
    def _default_driver(self) -> Mapping[str, Any]:
        return {
            **self._driver_in_values,
            "driverType": self.values.get("driver.nvidiaDriverCRD.driverType"),
            "tolerations": self.values.get(OPERAND_TOLERATIONS),
        }

    def nvidia_drivers(self, node: Node, role: str) -> list[DaemonSet]:
        if self.driver_conflicts:
            return []  # One contested node stalls every NVIDIADriver.
        fallbacks = [name for name, spec in self.own_drivers.items() if spec.get("default")]
        if names := self._selecting_drivers[node.name] or fallbacks:
            spec, key = self.own_drivers[names[0]], f"NVIDIADriver.{names[0]}.spec.tolerations"
            if self.values.has_default_driver and names == ["default"]:
                key = OPERAND_TOLERATIONS
        elif self.values.has_default_driver and self.values.line.default_driver_is_fallback:
            spec, key = self._default_driver, OPERAND_TOLERATIONS
        else:
            return []
        driver_type = spec.get("driverType") or "gpu"
        if (driver_type == "vgpu-host-manager") != (role == "vgpu-manager"):
            return []
        name = f"nvidia-{driver_type}-driver-{image_suffix(node.os)}"
        tolerations = [GPU_TAINT.toleration, *mappings_in(spec.get("tolerations"))]
        own_name = None if key == OPERAND_TOLERATIONS else names[0]
        return [DaemonSet(name, role, tolerations, key, spec, own_name)]


def _selecting_drivers(
    nodes: Iterable[Node], specs: Mapping[str, Mapping[str, Any]]
) -> dict[str, list[str]]:
    """Returns the drivers that select each node. For speed, one label narrows each search."""
    having: dict[tuple[str, str] | None, list[Node]] = defaultdict(list)
    selecting: dict[str, list[str]] = {}
    for node in nodes:
        selecting[node.name] = []
        for label in (None, *node.known_labels.items()):
            having[label].append(node)
    for name, spec in specs.items():
        selector = spec.get("nodeSelector")
        wanted = selector.items() if isinstance(selector, Mapping) else ()
        one_label = next((pair for pair in wanted if isinstance(pair[1], str)), None)
        for node in having[one_label]:
            if not spec.get("default") and node.matches(selector):
                selecting[node.name].append(name)
    return selecting


def discovered_labels(pool: Pool) -> dict[str, str]:
    """Returns the labels that GPU feature discovery adds soon after a node joins."""
    found = {
        labels.MIG_CAPABLE: any(gpu.mig_profiles for gpu in pool.gpus),
        labels.MPS_CAPABLE: pool.sharing.is_mps,
    }
    return {key: "true" for key, is_so in found.items() if is_so}


def registers_as_gpu_node(node: Node) -> bool:
    return any(node.labels.get(key) == "true" for key in labels.NVIDIA_PCI_VARIANTS)
