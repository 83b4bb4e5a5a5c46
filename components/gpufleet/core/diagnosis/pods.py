"""What a pod does for GPUs, and what its status says is wrong with it."""

import re
from functools import cache, lru_cache
from typing import NamedTuple

from gpufleet.core.chart.placement import OPERANDS
from gpufleet.core.kube.affinity import named_node
from gpufleet.core.kube.objects import Object, condition, is_leaving, is_ready, last_change
from gpufleet.core.values import lookup, mappings_in

NFD_ROLE = "nfd"
DRA_ROLE = "dra-driver"
MIG_MANAGER = "mig-manager"
_ROLE_PATTERNS: tuple[tuple[str, str | None], ...] = (
    (r"(.*-)?(node-feature-discovery|nfd)-worker", NFD_ROLE),
    # Their names can start with the device plugin's.
    (r".*(node-feature-discovery|nfd)-(master|gc|prune|topology)|.*device-plugin-validator", None),
    (r".*(nvidia-dra-driver|dra-driver-nvidia).*-kubelet-plugin", DRA_ROLE),
    (r"nvidia-dra-validator", "dra-validator"),
    (r"nvidia-vgpu-(host-manager-driver|manager-)", "vgpu-manager"),
    (r"nvidia-v?gpu-driver-|nvidia-driver-installer|cos-driver-", "driver"),
    (r".*mps-control-daemon", "mps-control-daemon"),
    # Longest first, as nvidia-dcgm is the start of nvidia-dcgm-exporter.
    *((o.daemonset, o.role) for o in sorted(OPERANDS, key=lambda o: -len(o.daemonset))),
    (r".*gpu-feature-discovery", "gpu-feature-discovery"),
    (r"(.*-)?nvidia-(gpu-)?device-plugin", "device-plugin"),
)

# These are no operands, but their failure explains that of something else.
OPERATOR, NFD_MASTER, TEST_WORKLOAD = HELPER_ROLES = ("operator", "nfd_master", "test_workload")
_HELPERS = re.compile(
    rf"(?P<{NFD_MASTER}>.*(node-feature-discovery|nfd)-master)"
    rf"|(?P<{TEST_WORKLOAD}>nvidia-(cuda|device-plugin)-validator)"
    rf"|(?P<{OPERATOR}>gpu-operator-[b-df-hj-np-tv-z2-9]+-[a-z0-9]*$)"
)
# A reboot leaves containers terminated for an Unknown reason until they start again.
_STILL_STARTING = ("PodInitializing", "ContainerCreating", "Completed", "Unknown")


@lru_cache(maxsize=256)
def role_of(name: str) -> str | None:
    """Returns what a DaemonSet or a pod of this name does for GPUs, or None if it does nothing."""
    match = _any_role().match(name)
    return _ROLE_PATTERNS[int(str(match.lastgroup)[1:])][1] if match else None


@cache
def _any_role() -> re.Pattern[str]:
    """Joins the patterns, each in a group that is named after its position."""
    return re.compile("|".join(f"(?P<_{n}>{it})" for n, (it, _) in enumerate(_ROLE_PATTERNS)))


def _helper_role_of(pod: Object, name: str) -> str | None:
    if lookup(pod, "metadata.labels.app") == "gpu-operator":
        return OPERATOR
    match = _HELPERS.match(name)
    return match.lastgroup if match else None


class Container(NamedTuple):
    """The container that keeps a pod from being ready."""

    name: str
    image: str
    memory_limit: str | None
    reason: str | None
    """Why it waits or has ended. None while it runs."""
    message: str
    last_exit: Object
    """The `terminated` state of its latest run that has ended. Empty if none has."""
    has_restarted: bool
    """That run is not its current one."""


class Pod(NamedTuple):
    """The few facts about a pod that are kept, so that a large cluster fits in memory."""

    namespace: str
    name: str
    role: str
    node: str | None
    is_ready: bool
    failure: str | None
    unschedulable: str | None
    changed: str | None
    container: Container | None
    """None if the pod is ready, or if none of its containers has been tried yet."""
    ended: str | None
    """Why the kubelet gave the whole pod up, as it does in an eviction."""
    main_container: str

    @classmethod
    def of(cls, pod: Object) -> "Pod | None":
        """Summarises a pod. Returns None if it is unrelated to GPUs, is leaving, or is done."""
        metadata, status = pod["metadata"], pod.get("status", {})
        name = metadata.get("generateName") or metadata["name"]
        role = role_of(name) or _helper_role_of(pod, name)
        if role is None or is_leaving(pod) or status.get("phase") == "Succeeded":
            return None
        scheduled, container = condition(pod, "PodScheduled"), _troubled_container(pod)
        has_failed = status.get("phase") == "Failed"
        is_given_up = has_failed and bool(status.get("reason"))
        failure: str | None
        if container and container.reason and not is_given_up:
            failure = f"{container.reason} in its container {container.name}"
        else:
            failure = (status.get("reason") or "Failed") if has_failed else None
        return cls(
            metadata["namespace"],
            metadata["name"],
            role,
            pod["spec"].get("nodeName") or named_node(pod["spec"].get("affinity")),
            is_ready(pod),
            failure,
            scheduled.get("message", "") if scheduled.get("status") == "False" else None,
            last_change(pod),
            container,
            status.get("message", "") if is_given_up else None,
            _main_container_of(pod),
        )

    @property
    def is_unwell(self) -> bool:
        return bool(self.failure) or not self.is_ready


def _main_container_of(pod: Object) -> str:
    """Returns the first container that is not a sidecar. The plugin's chart lists one first."""
    names = (item.get("name", "") for item in pod["spec"].get("containers", ()))
    return next((name for name in names if not name.endswith("-sidecar")), "")


def _troubled_container(pod: Object) -> Container | None:
    """Returns the first container that has failed, or else the first that runs but is not ready."""
    kinds = ("initContainerStatuses", "containerStatuses")
    statuses = [item for kind in kinds for item in lookup(pod, f"status.{kind}", ())]
    found = next(filter(_failure_of, statuses), None)
    if found is None and not is_ready(pod):
        running = (item for item in statuses if "running" in item.get("state", {}))
        found = next((item for item in running if not item.get("ready")), None)
    if found is None:
        return None
    specs = mappings_in(pod["spec"].get("initContainers")) + pod["spec"].get("containers", [])
    spec: Object = next((item for item in specs if item.get("name") == found["name"]), {})
    ended, earlier = lookup(found, "state.terminated"), lookup(found, "lastState.terminated")
    has_restarted = not ended and _has_failed(earlier or {})
    return Container(
        found["name"],
        found.get("image") or spec.get("image", ""),
        lookup(spec, "resources.limits.memory"),
        _failure_of(found),
        lookup(found, "state.waiting.message", ""),
        earlier if has_restarted else ended or {},
        has_restarted,
    )


def _has_failed(ended: Object) -> bool:
    return bool(ended) and ended.get("reason") not in _STILL_STARTING


def _failure_of(container: Object) -> str | None:
    state = container.get("state", {})
    stopped = state.get("waiting") or state.get("terminated") or {}
    code = stopped.get("exitCode")
    reason = stopped.get("reason") or (f"exit code {code}" if code else None)
    return None if reason in _STILL_STARTING else reason
