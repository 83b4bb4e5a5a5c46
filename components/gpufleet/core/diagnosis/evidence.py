"""Everything in a snapshot that bears on one GPU node."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any, NamedTuple

from gpufleet.core.diagnosis import detection
from gpufleet.core.diagnosis.pods import DRA_ROLE, NFD_ROLE, Pod, role_of
from gpufleet.core.diagnosis.snapshot import TIME_TO_START, Snapshot
from gpufleet.core.kube import affinity, labels
from gpufleet.core.kube.objects import Object, labels_of, last_change, name_of, namespace_of
from gpufleet.core.kube.taints import Taint, untolerated
from gpufleet.core.rules.base import Violation
from gpufleet.core.rules.subject import Site
from gpufleet.core.values import lookup, mappings_in

# Those without which no GPU is advertised, each before the ones that wait for it.
ESSENTIAL_ROLES = (
    "driver",
    "vfio-manager",
    "vgpu-manager",
    "container-toolkit",
    "vgpu-device-manager",
    "operator-validator",
    "sandbox-validator",
    "device-plugin",
    "sandbox-device-plugin",
    "kata-sandbox-device-plugin",
    DRA_ROLE,
)
MIG_STATE_LABEL = f"{labels.MIG_CONFIG}.state"
# NFD looks at a node once a minute.
_TIME_TO_LABEL = timedelta(minutes=2)


def position_of(role: str) -> int:
    """Returns an operand's place in the start-up order. One that nothing waits for comes last."""
    return ESSENTIAL_ROLES.index(role) if role in ESSENTIAL_ROLES else len(ESSENTIAL_ROLES)


def broken(message: str, fix: str, *, certain: bool = True) -> Violation:
    """Returns a fault of one node. The diagnosis later fills in the key, which names the pool."""
    return Violation("", message, fix, certain=certain)


class Running(NamedTuple):
    """A live DaemonSet."""

    namespace: str
    name: str
    role: str
    pod_spec: Object

    @classmethod
    def of(cls, daemonset: Object) -> "Running":
        name, spec = name_of(daemonset), lookup(daemonset, "spec.template.spec")
        return cls(namespace_of(daemonset), name, role_of(name) or "", spec)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def containers(self) -> list[Any]:
        return [item.get("name") for item in mappings_in(self.pod_spec.get("containers"))]

    @property
    def tolerations(self) -> list[Object]:
        return mappings_in(self.pod_spec.get("tolerations"))


def _is_nvidia_gpu(device: Object) -> bool:
    is_nvidias = str(device.get("pciVendorSelector", "10de")).lower().startswith("10de")
    return is_nvidias and "audio" not in str(device.get("resourceName")).lower()


@dataclass
class Evidence:
    node: Object
    site: Site
    snapshot: Snapshot
    daemonsets: Sequence[Running]

    @property
    def name(self) -> str:
        return name_of(self.node)

    @cached_property
    def has_operator(self) -> bool:
        return bool(self.snapshot.policies)

    @cached_property
    def needs_discovery(self) -> bool:
        """Whether an operator would serve the node, but has not been told of its GPUs."""
        is_managed = self.has_operator or bool(self.snapshot.gpu_clusters)
        return is_managed and not detection.is_discovered(self.node)

    def label(self, key: str) -> str:
        return labels_of(self.node).get(key, "")

    @cached_property
    def permitted(self) -> dict[str, Object]:
        """The host devices that KubeVirt permits, by resource name."""
        return {
            str(device.get("resourceName")): device
            for kubevirt in self.snapshot.kubevirts or ()
            for kind in ("pciHostDevices", "mediatedDevices")
            for device in mappings_in(
                lookup(kubevirt, f"spec.configuration.permittedHostDevices.{kind}")
            )
        }

    @cached_property
    def advertised(self) -> list[str]:
        """The resources by which its kind of workload gets a GPU."""
        names = detection.advertised_by(self.node)
        if not self.site.pool.runs_containers:
            # Where KubeVirt advertises a GPU itself, it goes by any name that it was given.
            if "kubevirts" in self.snapshot.unread_kinds:
                return names or detection.resources_of(self.node)
            own = self.permitted.keys() & detection.resources_of(self.node)
            return names or sorted(n for n in own if _is_nvidia_gpu(self.permitted[n]))
        if self.has_operator:
            return [name for name in names if name.startswith(labels.CONTAINER_RESOURCES)]
        return names

    @cached_property
    def uses_dra(self) -> bool:
        # Beside a device plugin, the DRA driver often serves only NVLink's compute domains.
        return not self.advertised and any(
            item.role == DRA_ROLE and item.containers != ["compute-domains"]
            for item in self.selecting
        )

    @cached_property
    def offers_gpus(self) -> bool:
        """Whether the node offers GPUs, as resources or to DRA claims."""
        if self.advertised:
            return True
        if self.snapshot.dra_nodes is not None:
            return self.name in self.snapshot.dra_nodes
        return self.uses_dra and any(pod.role == DRA_ROLE and pod.is_ready for pod in self.pods)

    def needs(self, role: str) -> bool:
        """Whether its GPUs depend on that operand."""
        if role == NFD_ROLE:
            return not detection.is_discovered(self.node)
        return self.uses_dra if role == DRA_ROLE else role in ESSENTIAL_ROLES

    def is_recent(self, pod: Pod | None = None, limit: timedelta = TIME_TO_START) -> bool:
        """Whether the node, or that pod, has started or restarted too lately to be judged."""
        times = (last_change(self.node), pod.changed if pod else None)
        return any(self.snapshot.is_recent(time, limit) for time in times)

    @cached_property
    def is_joining(self) -> bool:
        """Whether the node is new, and waits for NFD or for a start-up taint to go."""
        if self.needs_discovery and any(
            self.is_recent(pod, _TIME_TO_LABEL if pod.is_ready else TIME_TO_START)
            for pod in self.pods
            if pod.role == NFD_ROLE and not pod.failure
        ):
            return True
        return any(map(self.delaying, self.podless)) and self.is_recent()

    def fails_before(self, role: str) -> bool:
        """Whether an operand that this one waits for crashes or is refused."""
        failing = [pod.role for pod in self.pods if pod.failure]
        failing += [item.role for item in self.podless if self.refusal_of(item)]
        return any(position_of(other) < position_of(role) for other in failing)

    @cached_property
    def selecting(self) -> list[Running]:
        labels, name = labels_of(self.node), self.name
        return [item for item in self.daemonsets if affinity.selects(item.pod_spec, labels, name)]

    @property
    def pods(self) -> Sequence[Pod]:
        return self.snapshot.pods.get(self.name, ())

    def pod_for(self, role: str) -> Pod | None:
        """Returns the node's pod with this role. A sandbox device plugin counts as a plugin too."""
        return next((pod for pod in self.pods if pod.role.endswith(role)), None)

    @property
    def has_log(self) -> bool:
        return any(self.snapshot.logs.get((pod.namespace, pod.name)) for pod in self.pods)

    @cached_property
    def roles(self) -> set[str]:
        """The roles of the DaemonSets that select the node, and of the pods that it has."""
        return {item.role for item in self.selecting} | {pod.role for pod in self.pods}

    def blocking(self, daemonset: Running) -> list[Taint]:
        return untolerated(self.site.node.taints, daemonset.tolerations)

    def delaying(self, daemonset: Running) -> list[Taint]:
        """Returns the taints that keep the DaemonSet off the node, but should go by themselves."""
        return untolerated(detection.passing_taints_of(self.node), daemonset.tolerations)

    def has_pod(self, daemonset: Running) -> bool:
        wanted = daemonset.namespace, daemonset.role
        return any((pod.namespace, pod.role) == wanted for pod in self.pods)

    @cached_property
    def podless(self) -> list[Running]:
        """DaemonSets that should have a pod here, and have none."""
        return [item for item in self.selecting if not (self.has_pod(item) or self.blocking(item))]

    def refusal_of(self, daemonset: Running) -> str:
        """Returns why the API server refuses the DaemonSet's pods, or an empty string."""
        snapshot, namespace = self.snapshot, daemonset.namespace
        if message := snapshot.refusals.get((namespace, daemonset.name)):
            return message
        # Events expire after an hour.
        settings = labels_of(snapshot.namespaces.get(namespace, {}))
        level = settings.get("pod-security.kubernetes.io/enforce", "privileged")
        if level != "privileged":
            return f"the namespace enforces the PodSecurity level {level}"
        is_critical = str(daemonset.pod_spec.get("priorityClassName")).endswith("-critical")
        needs_quota = is_critical and self.site.pool.platform.needs_priority_quota
        if needs_quota and namespace != "kube-system" and snapshot.quotas.get(namespace) == []:
            return "GKE admits critical-priority pods only to a namespace with a quota for them"
        return ""
