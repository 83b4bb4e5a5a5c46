"""The pods that the operator will not evict, each of which stalls a rollout on its node."""

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from typing import NamedTuple

from gpufleet.core.kube.capacity import gpus_used
from gpufleet.core.kube.labels import CONTAINER_RESOURCES
from gpufleet.core.kube.objects import Object, is_ready, labels_of, name_of, namespace_of
from gpufleet.core.kube.selectors import matches
from gpufleet.core.rollout.policy import Policy
from gpufleet.core.rollout.workloads import controller_of, is_gpu_work, must_move
from gpufleet.core.values import lookup, mappings_in


class Obstacle(Enum):
    """Why a pod stays. Each value is the setting or the step that clears it."""

    SCRATCH_DATA = (
        "Let the pod finish, name it in the pool's driver_upgrade.wait_for, or give up its data "
        "with driver_upgrade.delete_scratch_data."
    )
    SHARED_MEMORY = (
        "pulumi up evicts such a pod itself, so keep it running until the rollout ends. Or set the "
        "pool's driver_upgrade.delete_scratch_data, which also covers data on disk."
    )
    NO_CONTROLLER = (
        "Let the pod finish, name it in the pool's driver_upgrade.wait_for, or let it be deleted "
        "with driver_upgrade.delete_bare_pods."
    )
    BUDGET = "Add a replica elsewhere, or relax that PodDisruptionBudget until the rollout ends."
    DAEMONSET = "Keep that DaemonSet or static pod off these nodes until the rollout ends."
    NEVER_EVICTED = "Stop it on these nodes until the rollout ends."
    NEVER_FINISHES = "Stop it yourself when its node is cordoned, or narrow the selector."

    @property
    def fails_the_node(self) -> bool:
        """Whether it is certain to leave the node in `upgrade-failed`, whatever `up` does."""
        return self not in (Obstacle.SHARED_MEMORY, Obstacle.NEVER_EVICTED, Obstacle.NEVER_FINISHES)


class Blocker(NamedTuple):
    pod: Object
    obstacle: Obstacle
    reason: str
    is_transient: bool = False
    """A budget allows nothing only until a pod that is starting has become ready."""

    @property
    def node(self) -> str:
        return str(lookup(self.pod, "spec.nodeName"))

    def __str__(self) -> str:
        return f"Pod {namespace_of(self.pod)}/{name_of(self.pod)} on node {self.node} {self.reason}"


def blockers(pods: Iterable[Object], budgets: Sequence[Object], policy: Policy) -> list[Blocker]:
    """Returns what keeps each of these pods from being evicted. A pod can have several reasons."""
    found: list[Blocker] = []
    for pod in pods:
        if not policy.lets_finish(pod):
            found += _obstacles(pod, budgets, policy) if is_gpu_work(pod) else ()
        elif lookup(pod, "spec.restartPolicy") == "Always":
            reason = f"matches {policy.waits_for}, and never finishes by itself."
            found.append(Blocker(pod, Obstacle.NEVER_FINISHES, reason))
    return found


def _obstacles(pod: Object, budgets: Sequence[Object], policy: Policy) -> Iterator[Blocker]:
    asks = any(name.startswith(CONTAINER_RESOURCES) for name in gpus_used(pod))
    if not (asks or lookup(pod, "spec.resourceClaims")):
        yield Blocker(
            pod,
            Obstacle.NEVER_EVICTED,
            "can use a GPU without asking for one, so it is not evicted.",
        )
        return
    if not must_move(pod):
        # The operator counts it among the pods that must go, and gives up when it cannot.
        reason = f"belongs to a {controller_of(pod)['kind']}, so the operator never evicts it."
        yield Blocker(pod, Obstacle.DAEMONSET, reason)
        return
    scratch = [it for it in mappings_in(lookup(pod, "spec.volumes")) if "emptyDir" in it]
    on_disk = [it["name"] for it in scratch if not lookup(it, "emptyDir.medium")]
    if on_disk and not policy.deletes_scratch_data:
        yield Blocker(
            pod, Obstacle.SCRATCH_DATA, f"keeps data on disk, in the emptyDir {on_disk[0]!r}."
        )
    elif scratch and not policy.deletes_scratch_data:
        yield Blocker(
            pod, Obstacle.SHARED_MEMORY, f"has the emptyDir {scratch[0]['name']!r}, in memory."
        )
    if not (controller_of(pod) or policy.deletes_bare_pods):
        yield Blocker(pod, Obstacle.NO_CONTROLLER, "has no controller to start it again.")
    for budget in (it for it in budgets if _forbids_eviction(it, pod)):
        reason = f"is under the budget {name_of(budget)!r}, which allows no eviction."
        yield Blocker(pod, Obstacle.BUDGET, reason, _is_recovering(budget))


def _forbids_eviction(budget: Object, pod: Object) -> bool:
    # The API server evicts a pod that has not started whatever its budget says.
    if namespace_of(budget) != namespace_of(pod) or lookup(pod, "status.phase") == "Pending":
        return False
    if lookup(budget, "spec.unhealthyPodEvictionPolicy") == "AlwaysAllow" and not is_ready(pod):
        return False
    is_covered = matches(lookup(budget, "spec.selector"), labels_of(pod))
    return is_covered and not lookup(budget, "status.disruptionsAllowed")


def _is_recovering(budget: Object) -> bool:
    """Whether some of its pods are not ready, or its status has yet to catch up."""
    is_stale = lookup(budget, "status.observedGeneration") != lookup(budget, "metadata.generation")
    is_short = lookup(budget, "status.currentHealthy") != lookup(budget, "status.expectedPods")
    return is_stale or is_short or bool(lookup(budget, "status.disruptedPods"))
