"""Why a GPU pod stays pending, and whether anything would start a node of an empty pool."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from gpufleet.core.diagnosis import detection
from gpufleet.core.diagnosis.causes import quoted
from gpufleet.core.diagnosis.installation import error, warning
from gpufleet.core.diagnosis.snapshot import TIME_TO_START, Scaling, Snapshot
from gpufleet.core.kube import affinity
from gpufleet.core.kube.autoscalers import Autoscaler
from gpufleet.core.kube.commands import ON_CLUSTER
from gpufleet.core.kube.labels import POOL
from gpufleet.core.kube.objects import Object, condition, labels_of, name_of, namespace_of
from gpufleet.core.kube.taints import untolerated
from gpufleet.core.rollout.workloads import is_gpu_work, must_move, named
from gpufleet.core.rules.base import Violation
from gpufleet.core.text import some_of
from gpufleet.core.values import lookup, mappings_in

_MOST_KINDS_OF_POD = 10
_UNDER_WAY = ("TriggeredScaleUp", "Nominated")
_DECLINED = ("NotTriggerScaleUp", "FailedScaleUp")
_FROM_KARPENTER = "Failed to schedule pod, "
"""Karpenter's event has the same reason as the scheduler's, and starts with this."""
_INSTALL_ONE = (
    "On EKS, add an EksClusterAutoscaler for the pool. Or give the pool a min_size above zero."
)
# Parts of the reasons that the cluster autoscaler and Karpenter give, in lower case.
_AT_A_LIMIT = ("max node group size", "max total nodes", "max cluster", "exceed limits")
_BACKING_OFF = ("in backoff", "not ready for scale-up", "failed")


class Explanation(NamedTuple):
    text: str
    fix: str
    is_stuck: bool = False
    """Waiting will not help."""


def waiting_pods(pods: Iterable[Object]) -> list[list[Object]]:
    """Groups the GPU pods that the scheduler cannot place by what they ask for, oldest first."""
    alike = defaultdict(list)
    for pod in sorted(pods, key=lambda it: it["metadata"].get("creationTimestamp", "")):
        # A pod that a queue holds back has another reason.
        is_unplaced = condition(pod, "PodScheduled").get("reason") == "Unschedulable"
        if is_unplaced and is_gpu_work(pod) and must_move(pod):
            wishes = [pod["spec"].get(it) for it in ("nodeSelector", "affinity", "tolerations")]
            wishes += [it.get("resources") for it in pod["spec"].get("containers", ())]
            alike[namespace_of(pod), repr(wishes)].append(pod)
    return [*alike.values()][:_MOST_KINDS_OF_POD]


def empty_pools(snapshot: Snapshot) -> list[str]:
    """Returns the pools that a release has listed as needing an autoscaler, and have no node."""
    names = {name for name, pool in snapshot.listed_pools.items() if pool.from_zero}
    return sorted(names - {labels_of(it).get(POOL) for it in snapshot.nodes})


def is_idle_without_help(snapshot: Snapshot) -> bool:
    """Whether an operator has no GPU node, on a platform that brings no autoscaler of its own."""
    nodes, has_operator = snapshot.nodes, snapshot.policy or snapshot.gpu_clusters
    if not (has_operator and nodes) or any(map(detection.has_gpu, nodes)):
        return False
    return detection.platform_of(nodes[0]).lacks_autoscaler


@error("gpu-pod-pending")
def gpu_pod_pending(snapshot: Snapshot) -> Iterator[Violation]:
    """The scheduler finds no node for a pod that asks for a GPU. The finding quotes the autoscaler,
    if there is one. It is only a warning while the pod may yet get a node: one is starting, or
    those that suit it are busy.

    Fix: Take the step that the finding gives for that reason.
    """
    for pods in snapshot.scaling.waiting:
        pod, count = pods[0], len(pods)
        why = _explained(pod, snapshot)
        subject = f"{count} GPU pods are" if count > 1 else "A GPU pod is"
        message = f"{subject} pending: {named(pods)}. {why.text}"
        key = f"pods.{namespace_of(pod)}/{name_of(pod)}"
        yield Violation(key, message, why.fix, certain=why.is_stuck)


def _explained(pod: Object, snapshot: Snapshot) -> Explanation:
    scaling, nodes = snapshot.scaling, _nodes_for(pod, snapshot.nodes)
    said = quoted(condition(pod, "PodScheduled").get("message", ""))
    events = scaling.events.get((namespace_of(pod), name_of(pod)), ())
    if why := _latest_word([*filter(_is_from_autoscaler, events)], scaling):
        return why._replace(is_stuck=why.is_stuck and not nodes)
    if nodes:
        text = f"It suits {some_of([*map(name_of, nodes)])}, but the scheduler says: {said}"
        return Explanation(text, "Wait for other work to end, add a node, or ask for less.")
    text = f"No GPU node has the labels that it selects and only taints that it tolerates: {said}"
    if down := [it for it in scaling.autoscalers if it.is_running is False]:
        fix = f"Run: kubectl describe deployment {down[0].name} -n {down[0].namespace} {ON_CLUSTER}"
        is_alone = len(down) == len(scaling.autoscalers) and not scaling.has_karpenter
        return Explanation(f"{text} The autoscaler {down[0]} has no ready pod.", fix, is_alone)
    if scaling.autoscalers or scaling.has_karpenter or not scaling.is_complete:
        fix = "Run doctor again in a minute. If nothing has changed, read the autoscaler's log."
        return Explanation(f"{text} No autoscaler has said anything about it.", fix)
    fix = f"Use the node_selector and tolerations that the pool exports. {_INSTALL_ONE}"
    return Explanation(f"{text} The cluster has no autoscaler to start one.", fix, is_stuck=True)


def _nodes_for(pod: Object, nodes: Sequence[Object]) -> list[Object]:
    tolerations = mappings_in(lookup(pod, "spec.tolerations"))
    return [
        node
        for node in filter(detection.has_gpu, nodes)
        if affinity.selects(pod["spec"], labels_of(node), name_of(node))
        and not untolerated(detection.taints_of(node), tolerations)
    ]


def _is_from_autoscaler(event: Object) -> bool:
    is_karpenters = event.get("message", "").startswith(_FROM_KARPENTER)
    return is_karpenters or event.get("reason") in (*_UNDER_WAY, *_DECLINED)


def _latest_word(events: Sequence[Object], scaling: Scaling) -> Explanation | None:
    """Prefers an autoscaler that has a group for the pod, since every other one declines it."""
    if not events:
        return None
    last = events[-1].get("lastTimestamp")
    since = last and datetime.fromisoformat(last) - TIME_TO_START
    times = ((it, it.get("lastTimestamp")) for it in reversed(events))
    recent = (it for it, at in times if not (since and at) or datetime.fromisoformat(at) >= since)
    return min((_in_autoscalers_words(it, scaling) for it in recent), key=lambda it: it.is_stuck)


def _in_autoscalers_words(event: Object, scaling: Scaling) -> Explanation:
    message = event.get("message", "")
    text, reason = f"The autoscaler says: {quoted(message)}", message.lower()
    if event.get("reason") in _UNDER_WAY:
        return Explanation(text, "Wait for the node. A GPU node takes several minutes to start.")
    if any(it in reason.removeprefix(_FROM_KARPENTER.lower()) for it in _BACKING_OFF):
        groups = (group for it in scaling.autoscalers for group in it.groups.values())
        for group in [it for it in groups if it.backoff_reason][:3]:
            name = group.eks_node_group or group.name
            text += f" The group {name} could not grow: {quoted(group.backoff_reason)}"
        fix = "It tries again by itself. Raise the cloud's quota, or add a pool to fall back on."
        return Explanation(text, fix)
    if any(it in reason for it in _AT_A_LIMIT):
        return Explanation(text, "Wait for other work to end, or raise that limit.")
    fix = (
        "Use the node_selector and tolerations that the pool exports, ask for no more than one of "
        "its nodes has, and check that the autoscaler manages the pool."
    )
    return Explanation(text, fix, is_stuck=True)


@warning("empty-pool-without-autoscaler", names_pools=True)
def empty_pool_without_autoscaler(snapshot: Snapshot) -> Iterator[Violation]:
    """An EKS pool has no node, and no autoscaler manages it. EKS never starts a node by itself, so
    a pod that needs the pool stays pending.

    Fix: Add an EksClusterAutoscaler for the pool, or give the pool a `min_size` above zero.
    """
    scaling, pools = snapshot.scaling, empty_pools(snapshot)
    if not scaling.is_complete:
        return
    active = [it for it in scaling.autoscalers if not it.is_stopped]
    known = {*pools, *(labels_of(node).get(POOL, "") for node in snapshot.nodes)}
    for pool in (pool for pool in pools if not any(_may_manage(it, pool, known) for it in active)):
        message = f"Pool {pool!r} has no node, and no autoscaler would start one."
        yield Violation(f"pools.{pool}", message, _INSTALL_ONE, pool=pool)
    if is_idle_without_help(snapshot) and not (pools or active or scaling.has_karpenter):
        message = "The cluster has no GPU node, and no autoscaler that would start one."
        yield Violation("pools", message, _INSTALL_ONE)


def _may_manage(autoscaler: Autoscaler, pool: str, known_pools: Collection[str]) -> bool:
    """An autoscaler that discovers its groups, and has written no status, may manage any."""
    groups = autoscaler.groups.values()
    if not autoscaler.updated and (autoscaler.discovery_tags or not groups):
        return True
    for group in groups:
        named_after, is_ours, _ = (group.eks_node_group or group.name).rpartition("-nodes-")
        # A pool that was renamed keeps its group.
        may_be_renamed = group.size == 0 and named_after not in known_pools
        if is_ours and (named_after == pool or may_be_renamed):
            return True
    return False
