"""Chooses the few logs that can explain a cluster's failures."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

from gpufleet.core.diagnosis import counts, detection
from gpufleet.core.diagnosis.causes import cause_of
from gpufleet.core.diagnosis.evidence import ESSENTIAL_ROLES, MIG_STATE_LABEL, position_of
from gpufleet.core.diagnosis.pods import MIG_MANAGER, Pod
from gpufleet.core.diagnosis.snapshot import Snapshot
from gpufleet.core.kube.objects import Object, labels_of, name_of

_MOST_LOGS = 20


class Log(NamedTuple):
    pod: Pod
    container: str
    is_previous: bool


def worth_reading(snapshot: Snapshot) -> list[Log]:
    """One for each pool and operand whose status leaves the cause open, earliest layers first."""
    nodes = {name_of(node): node for node in snapshot.nodes}
    chosen: dict[Hashable, Log] = {}
    for log in (*_of_unwell_pods(snapshot), *_of_ready_pods(snapshot)):
        node = nodes.get(log.pod.node or "")
        chosen.setdefault((node and snapshot.pool_of(node), log.pod.role, log.pod.is_unwell), log)
    return list(chosen.values())[:_MOST_LOGS]


def _of_unwell_pods(snapshot: Snapshot) -> Iterator[Log]:
    # A probe's event tells only the symptom, so it is no reason to leave the log unread.
    by_status = replace(snapshot, pod_events={})
    for pod in sorted(snapshot.unwell_pods, key=lambda it: (not it.failure, position_of(it.role))):
        container = pod.container
        if container is None:
            continue
        is_stuck = container.reason is None and not snapshot.is_recent(pod.changed)
        has_run = container.last_exit or container.reason == "CrashLoopBackOff" or is_stuck
        if has_run and not cause_of(pod, by_status).is_known:
            # While a container waits to restart, its current log is that of the run that failed.
            yield Log(pod, container.name, container.has_restarted and container.reason is None)


def _of_ready_pods(snapshot: Snapshot) -> Iterator[Log]:
    """The device plugin and the MIG manager stay ready when their work fails."""
    for node in snapshot.nodes:
        pods = snapshot.pods.get(name_of(node), ())
        if any(pod.is_unwell and pod.role in ESSENTIAL_ROLES for pod in pods):
            continue
        for pod in pods:
            if not pod.is_unwell and _has_failed_on(node, pod.role):
                yield Log(pod, pod.main_container, False)


def _has_failed_on(node: Object, role: str) -> bool:
    if role == MIG_MANAGER:
        return labels_of(node).get(MIG_STATE_LABEL) == "failed"
    if not role.endswith("device-plugin"):
        return False
    offered = detection.advertised_by(node)
    # Many a cluster runs the plugin on every node.
    return any(counts.unhealthy(node, offered)) if offered else detection.has_gpu(node)
