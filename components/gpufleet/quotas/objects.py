"""Builds Kueue's objects, and refuses the pools that they cannot express."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gpufleet.core import kinds
from gpufleet.core.findings import Finding, Problems
from gpufleet.core.kube.labels import EFA_RESOURCE, POOL
from gpufleet.core.kube.objects import Manifest, manifest
from gpufleet.core.pools.network import resource_limits
from gpufleet.core.pools.pool import Pool
from gpufleet.core.rules.base import error_rule, warning_rule
from gpufleet.core.text import some_of
from gpufleet.quotas.division import UNASSIGNED
from gpufleet.quotas.settings import QuotaSettings

POOLS_NOT_TOLD_APART = error_rule("pools-not-told-apart", on=[kinds.QUOTAS], pools=True)(
    "Kueue compares a job's node selector only with the labels that a pool is known to have. A job "
    "that selects one pool by a label that another pool lacks can be admitted on the other's "
    "quota. It then holds that quota, and never starts.",
    f"Give the nodes of all pools the label {POOL}, and remove their `node_selector`. If no job "
    "has a selector, waive this rule.",
)
CLAIMS_NOT_QUEUED = warning_rule("claims-not-queued", on=[kinds.QUOTAS], pools=True)(
    "The `pod_spec` of a pool with RDMA claims its network by DRA. From version 0.18, Kueue admits "
    "such a job only if its own configuration maps that device class to a resource.",
    "Add the class to Kueue's `resources.deviceClassMappings`, put the name that you give it there "
    "in `other_resources`, and waive this rule.",
)

API_VERSION = "kueue.x-k8s.io/v1beta2"
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
ANY_NODE = "gpufleet.any-node"
"""The first flavor. It has no labels and no GPUs, so a job without GPUs is sent to no pool."""

_USUAL_RESOURCES = ("cpu", "memory", "ephemeral-storage", "hugepages-2Mi", "hugepages-1Gi")
# These are more than any cluster has, and their sum over all teams still fits Kueue's integers.
_AMPLE_CPUS, _AMPLE = "100M", "16Pi"
# Kueue's limits. A queue has one quota for each pair of a flavor and a resource.
_MAX_FLAVORS, _MAX_QUOTAS, _MAX_IN_FLAVOR = 64, 512, 8


def flavors(pools: Sequence[Pool]) -> dict[str, Manifest]:
    """Returns the ResourceFlavors by name. Kueue adds one's labels and tolerations to a job."""
    keys = {key for pool in pools for key in pool.node_selector}
    found = {ANY_NODE: manifest(API_VERSION, "ResourceFlavor", ANY_NODE)}
    for pool in pools:
        tolerations = [it.toleration for it in sorted(pool.tolerated_taints) if it.repels]
        distinct = [it for at, it in enumerate(tolerations) if it not in tolerations[:at]]
        spec = {
            "nodeLabels": {key: value for key, value in pool.node_labels.items() if key in keys},
            **({"tolerations": distinct} if distinct else {}),
        }
        found[pool.name] = manifest(API_VERSION, "ResourceFlavor", pool.name, spec=spec)
    return found


def cluster_queue(
    name: str,
    namespace: str | None,
    quota: Mapping[str, int],
    pools: Sequence[Pool],
    args: QuotaSettings,
) -> Manifest:
    """Returns a ClusterQueue. Without a namespace it takes no job, and only lends its quota."""
    anywhere = _offered_anywhere(pools, args["other_resources"])
    offers = {ANY_NODE: anywhere}
    for pool in pools:
        efa = {EFA_RESOURCE: _AMPLE} if pool.efa_count else {}
        gpus = {pool.resource_name: _as_quantity(quota.get(pool.name, 0))}
        offers[pool.name] = anywhere | efa | gpus
    listed = [
        {"name": flavor, "resources": [{"name": k, "nominalQuota": v} for k, v in it.items()]}
        for flavor, it in offers.items()
    ]
    spec: dict[str, Any] = {
        "cohortName": "gpufleet",
        "preemption": {"reclaimWithinCohort": "Any" if args["reclaim"] else "Never"},
        # With a second group, a pod could be given the labels of two pools.
        "resourceGroups": [{"coveredResources": [*anywhere], "flavors": listed}],
    }
    if namespace:
        spec["namespaceSelector"] = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
    elif name != UNASSIGNED:
        spec["stopPolicy"] = "Hold"  # Its team has left. No lender evicts from a held queue.
    return manifest(API_VERSION, "ClusterQueue", name, spec=spec)


def local_queue(name: str, namespace: str, team: str) -> Manifest:
    return manifest(API_VERSION, "LocalQueue", name, namespace, spec={"clusterQueue": team})


def check_limits(pools: Sequence[Pool], others: Sequence[str], problems: Problems) -> None:
    resources = len(_offered_anywhere(pools, others))
    if len(pools) > (most := min(_MAX_FLAVORS, _MAX_QUOTAS // resources) - 1):
        message = (
            f"There are {len(pools)} pools, and a queue with {resources} resources takes {most}."
        )
        problems.add("pools", message, "Merge pools, or leave some out.")
    for name, flavor in flavors(pools).items():
        for field, items in flavor.get("spec", {}).items():
            if len(items) > _MAX_IN_FLAVOR:
                message = (
                    f"Pool {name!r} needs {len(items)} {field}, and Kueue takes {_MAX_IN_FLAVOR}."
                )
                problems.add("pools", message, "Give it fewer taints or selector labels.", name)


def findings_about(pools: Sequence[Pool]) -> Iterator[Finding]:
    for pool in pools:
        selector = pool.node_selector
        alike = [
            repr(other.name)
            for other in pools
            if other is not pool
            and other.resource_name == pool.resource_name
            and all(other.node_labels.get(key, value) == value for key, value in selector.items())
        ]
        if alike:
            message = f"A job for pool {pool.name!r} can be admitted on {some_of(alike)} instead."
            yield POOLS_NOT_TOLD_APART.finding("pools", message, pool=pool.name)
        if pool.rdma_count:
            device_class = pool.platform.rdma_device_class
            message = f"Kueue may admit no job that claims {device_class} on pool {pool.name!r}."
            yield CLAIMS_NOT_QUEUED.finding("pools", message, pool=pool.name)


def notes_about(pools: Sequence[Pool]) -> Iterator[str]:
    sizes = [(pool, resource_limits(pool)[pool.resource_name]) for pool in pools]
    small = [
        f"{pool.name!r} has {size}"
        for pool, size in sizes
        if any(it.resource_name == pool.resource_name and more > size for it, more in sizes)
    ]
    if small:
        yield (
            f"Kueue does not know how many GPUs a pod can get on a node: {some_of(small)}. Give a "
            "job whose pods need more the node_selector of a larger pool, as its pod_spec does."
        )


def _offered_anywhere(pools: Sequence[Pool], others: Sequence[str]) -> dict[str, str]:
    """Returns a quota of every resource that a queue covers. It is 0 where only pools have any."""
    efa = [EFA_RESOURCE] if any(pool.efa_count for pool in pools) else []
    scarce = dict.fromkeys([*sorted({pool.resource_name for pool in pools}), *efa], "0")
    return dict.fromkeys((*_USUAL_RESOURCES, *others), _AMPLE) | {"cpu": _AMPLE_CPUS} | scarce


def _as_quantity(count: int) -> str:
    """Kueue rewrites 1000 as 1k, which Pulumi would take for a change."""
    power = next(it for it in (2, 1, 0) if it == 0 or (count and count % 1000**it == 0))
    return f"{count // 1000**power}{('', 'k', 'M')[power]}"
