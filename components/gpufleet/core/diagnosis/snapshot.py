"""The objects that a diagnosis looks at."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

from gpufleet.core.diagnosis.pods import (
    DRA_ROLE,
    HELPER_ROLES,
    NFD_MASTER,
    NFD_ROLE,
    OPERATOR,
    Pod,
    role_of,
)
from gpufleet.core.diagnosis.pool_names import pool_names
from gpufleet.core.kube.autoscalers import Autoscaler
from gpufleet.core.kube.labels import DRIVER_OWNER
from gpufleet.core.kube.objects import (
    Object,
    helm_namespace_of,
    labels_of,
    name_of,
    namespace_of,
    policy_in_force,
)
from gpufleet.core.pools.listing import ListedPool, listed_pools
from gpufleet.core.rollout.policy import EVICTING, FAILED, RESTARTING, STATE_LABEL
from gpufleet.core.rollout.room import using_up_the_limit
from gpufleet.core.rollout.workloads import is_gpu_work
from gpufleet.core.values import lookup

# Compiling a driver takes several minutes.
TIME_TO_START = timedelta(minutes=20)


@dataclass
class Scaling:
    """What bears on the nodes that a cluster lacks."""

    waiting: Sequence[Sequence[Object]] = ()
    """The GPU pods that cannot be placed, in groups that ask for the same."""
    events: dict[tuple[str, str], list[Object]] = field(default_factory=dict)
    """The events of each group's first pod, oldest first, by its namespace and name."""
    autoscalers: Sequence[Autoscaler] = ()
    has_karpenter: bool = False
    is_complete: bool = False
    """Whether the autoscalers were read. That is done only if a pod waits or a pool is empty."""


@dataclass
class Monitoring:
    """What bears on GPU metrics. Nothing more is read in a cluster that has no `servers`."""

    servers: Sequence[Object] = ()
    """Each Prometheus and PrometheusAgent. These and the monitors have their `kind`."""
    monitors: Sequence[Object] = ()
    """The ServiceMonitors and PodMonitors."""
    services: Sequence[Object] = ()
    """The Services in the exporters' namespaces."""
    configs: Sequence[Object] = ()
    """The ScrapeConfigs."""
    namespaces: dict[str, Object] = field(default_factory=dict)
    """The namespaces of the exporters and their monitors, as far as they could be read."""
    is_complete: bool = True
    """False if something that may scrape the exporter was unreadable or malformed."""


@dataclass
class Snapshot:
    nodes: Sequence[Object] = ()
    policies: Sequence[Object] = ()
    gpu_clusters: Sequence[Object] = ()
    drivers: Sequence[Object] = ()
    daemonsets: Sequence[Object] = ()
    """Only the DaemonSets for which `role_of` finds a role."""
    other_daemonsets: Sequence[Object] = ()
    operators: Sequence[Object] = ()
    """The operator's Deployment."""
    pods: dict[str | None, list[Pod]] = field(default_factory=dict)
    """The operands' pods, by the name of their node."""
    helpers: list[Pod] = field(default_factory=list)
    """The pods of the operator, the NFD master and the validators' workloads that are unwell."""
    own_gpu_pods: list[Object] = field(default_factory=list)
    """The pods in the operator's namespace that may hold GPUs, which saves listing it twice."""
    pod_events: dict[tuple[str, str], list[tuple[str, str]]] = field(default_factory=dict)
    """The reason and message of each warning, oldest first, by the pod's namespace and name."""
    logs: dict[tuple[str, str], str | None] = field(default_factory=dict)
    """The end of a few pods' logs, by namespace and name. None if one could not be read."""
    refusals: dict[tuple[str, str], str] = field(default_factory=dict)
    """The last FailedCreate message, by the namespace and name of what could not create a pod."""
    namespaces: dict[str, Object] = field(default_factory=dict)
    planned_pools: Mapping[str, ListedPool] | None = None
    """The pools of a program that is not deployed yet, to go by instead of `listed_pools`."""
    quotas: dict[str, Sequence[Object]] = field(default_factory=dict)
    """The ResourceQuotas of each namespace whose quotas could be read."""
    kubevirts: Sequence[Object] | None = None
    plugin_config: Mapping[str, str] | None = None
    """The data of the device plugin's ConfigMap. None if it was not found, or not read."""
    dra_nodes: Collection[str] | None = None
    """The nodes that have GPUs in a ResourceSlice, or None if the slices were not read."""
    workloads: dict[str, list[Object]] = field(default_factory=dict)
    """The GPU pods on the `stuck_nodes`, by the name of their node."""
    budgets: Sequence[Object] = ()
    """The PodDisruptionBudgets. They are read only if there are `workloads`."""
    scaling: Scaling = field(default_factory=Scaling)
    monitoring: Monitoring = field(default_factory=Monitoring)
    cordoned_by_operator: Collection[str] = ()
    unreadable: list[str] = field(default_factory=list)
    """The API server's reason for each optional read that it forbade."""
    failed_reads: dict[str, str] = field(default_factory=dict)
    """Why an optional read failed in another way, by the kind that it was for."""
    unread_kinds: set[str] = field(default_factory=set)
    """The kinds, such as `configmaps`, for which a read was forbidden or failed."""
    malformed: dict[str, str] = field(default_factory=dict)
    """The fields that were passed over, by the kind that has them."""
    now: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def policy(self) -> Object | None:
        return policy_in_force(self.policies)

    @property
    def operator_namespace(self) -> str | None:
        operands = [d for d in self.daemonsets if role_of(name_of(d)) not in (NFD_ROLE, DRA_ROLE)]
        of_operands = [it for it in map(namespace_of, operands) if it != "kube-system"]
        candidates = (
            lookup(self.policy, "status.namespace"),
            *map(namespace_of, self.operators),
            helm_namespace_of(self.policy),
            *(of_operands if self.policy else ()),
        )
        return next(filter(None, candidates), None)

    @property
    def listed_pools(self) -> dict[str, ListedPool]:
        """The pools that the operator's release has listed, or else a device plugin's."""
        own = self.operator_namespace
        places = [self.namespaces.get(own)] if own else self.namespaces.values()
        return {name: pool for it in places for name, pool in listed_pools(it).items()}

    @cached_property
    def pool_names(self) -> dict[str, str]:
        """The name of each node's pool, by the name of the node."""
        return pool_names(self.nodes, self.planned_pools or self.listed_pools)

    def pool_of(self, node: Object) -> str:
        return self.pool_names[name_of(node)]

    @property
    def unwell_pods(self) -> list[Pod]:
        return [
            pod for pods in (*self.pods.values(), self.helpers) for pod in pods if pod.is_unwell
        ]

    @property
    def stuck_nodes(self) -> list[Object]:
        """The nodes on which a workload may be in the way of a driver's rollout."""

        def is_stuck(node: Object) -> bool:
            state, pods = labels_of(node).get(STATE_LABEL), self.pods.get(name_of(node), ())
            if state == RESTARTING:
                return any(pod.role == "driver" and pod.failure for pod in pods)
            return state in (FAILED, EVICTING)

        return list(filter(is_stuck, self.nodes))

    def upgrade_policy_of(self, node: Object) -> Any:
        owner = labels_of(node).get(DRIVER_OWNER)
        if driver := next((it for it in self.drivers if name_of(it) == owner), None):
            return lookup(driver, "spec.upgradePolicy")
        return lookup(self.policy, "spec.driver.upgradePolicy")

    def holding_up(self, node: Object) -> list[str]:
        """Names the unavailable nodes because of which this one's rollout stands still."""
        return self._holding_up.get(labels_of(node).get(DRIVER_OWNER), [])

    @cached_property
    def _holding_up(self) -> dict[str | None, list[str]]:
        by_owner = defaultdict(list)
        for node in (it for it in self.nodes if STATE_LABEL in labels_of(it)):
            by_owner[labels_of(node).get(DRIVER_OWNER)].append(node)
        return {
            owner: using_up_the_limit(nodes, self.upgrade_policy_of(nodes[0]))
            for owner, nodes in by_owner.items()
        }

    def helper(self, role: str, node: str | None = None) -> Pod | None:
        """Returns an unwell pod of that role, on that node if one is given."""
        pods = (pod for pod in self.helpers if pod.role == role and node in (None, pod.node))
        return next(pods, None)

    def is_recent(self, time: str | None, limit: timedelta = TIME_TO_START) -> bool:
        return time is not None and self.now - datetime.fromisoformat(time) <= limit

    def add_workloads(self, pods: Iterable[Object]) -> None:
        for pod in filter(is_gpu_work, pods):
            self.workloads.setdefault(lookup(pod, "spec.nodeName"), []).append(pod)

    def add_pods(self, pods: Iterable[Object]) -> None:
        found = list(filter(None, map(Pod.of, pods)))
        # An evicted pod can stay for a while beside the one that has replaced it.
        replaced = {_place_of(pod) for pod in found if pod.ended is None}
        for pod in found:
            if pod.ended is not None and _place_of(pod) in replaced:
                continue
            if pod.role not in HELPER_ROLES:
                self.pods.setdefault(pod.node, []).append(pod)
            elif pod.is_unwell:
                self.helpers.append(pod)


def _place_of(pod: Pod) -> tuple[str, str, str | None]:
    """Returns what a pod's successor will share with it. A Deployment's pod may change node."""
    return pod.namespace, pod.role, None if pod.role in (OPERATOR, NFD_MASTER) else pod.node
