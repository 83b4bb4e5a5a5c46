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
COHORT = "gpufleet"
ANY_NODE = "gpufleet.any-node"
"""The flavor of all but GPUs. It has no labels, so a job without GPUs is sent to no GPU node."""

_USUAL_RESOURCES = ("cpu", "memory", "ephemeral-storage", "hugepages-2Mi", "hugepages-1Gi")
# These are more than any cluster has, and their sum over all teams still fits Kueue's integers.
_AMPLE_CPUS, _AMPLE = "100M", "16Pi"
# A queue's status lists 64 flavors, of which one is ANY_NODE.
_MAX_POOLS, _MAX_QUOTAS, _MAX_IN_FLAVOR = 63, 512, 8


def flavors(pools: Sequence[Pool]) -> dict[str, Manifest]:
    """Returns the ResourceFlavors by name. Kueue adds one's labels and tolerations to a job."""
    keys = {key for pool in pools for key in pool.node_selector}
    specs: dict[str, Any] = {}
    for pool in pools:
        tolerations = [it.toleration for it in sorted(pool.tolerated_taints) if it.repels]
        distinct = [it for at, it in enumerate(tolerations) if it not in tolerations[:at]]
        specs[pool.name] = {
            "nodeLabels": {key: value for key, value in pool.node_labels.items() if key in keys},
            **({"tolerations": distinct} if distinct else {}),
        }
    own = {
        name: manifest(API_VERSION, "ResourceFlavor", name, spec=it) for name, it in specs.items()
    }
    return {**own, ANY_NODE: manifest(API_VERSION, "ResourceFlavor", ANY_NODE)}


def cluster_queue(
    name: str,
    namespace: str | None,
    pools: Sequence[Pool],
    quota: Mapping[str, int],
    other_resources: Sequence[str],
    *,
    reclaim: bool,
) -> Manifest:
    """Returns a ClusterQueue. Without a namespace it takes no job, and only lends its quota."""
    on_pools, offers = _pool_resources(pools), {}
    for pool in pools:
        efa = {EFA_RESOURCE: _AMPLE} if pool.efa_count else {}
        offered = {pool.resource_name: str(quota.get(pool.name, 0)), **efa}
        offers[pool.name] = dict.fromkeys(on_pools, "0") | offered
    others = (it for it in (*_USUAL_RESOURCES, *other_resources) if it not in on_pools)
    ample = dict.fromkeys(others, _AMPLE) | {"cpu": _AMPLE_CPUS}
    spec: dict[str, Any] = {
        "cohortName": COHORT,
        "preemption": {"reclaimWithinCohort": "Any" if reclaim else "Never"},
        "resourceGroups": [_group(offers), _group({ANY_NODE: ample})],
    }
    if namespace:
        spec["namespaceSelector"] = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
    elif name != UNASSIGNED:
        spec["stopPolicy"] = "Hold"  # Its team has left. No lender evicts from a held queue.
    return manifest(API_VERSION, "ClusterQueue", name, spec=spec)


def local_queue(name: str, namespace: str, team: str) -> Manifest:
    return manifest(API_VERSION, "LocalQueue", name, namespace, spec={"clusterQueue": team})


def check_limits(pools: Sequence[Pool], problems: Problems) -> None:
    kinds_of_gpu, fix = len(_pool_resources(pools)), "Merge pools, or leave some out."
    if len(pools) > _MAX_POOLS:
        problems.add("pools", f"There are {len(pools)} pools, and a queue takes {_MAX_POOLS}.", fix)
    elif len(pools) * kinds_of_gpu > _MAX_QUOTAS:
        message = (
            f"{len(pools)} pools with {kinds_of_gpu} kinds of resource need a quota for each pair, "
            f"and a queue takes {_MAX_QUOTAS}."
        )
        problems.add("pools", message, fix)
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


def _pool_resources(pools: Sequence[Pool]) -> list[str]:
    efa = [EFA_RESOURCE] if any(pool.efa_count for pool in pools) else []
    return [*sorted({pool.resource_name for pool in pools}), *efa]


def _group(offers: Mapping[str, Mapping[str, str]]) -> dict[str, Any]:
    """Returns a resource group. Each flavor must offer the same resources, in the same order."""
    return {
        "coveredResources": [*next(iter(offers.values()))],
        "flavors": [
            {"name": name, "resources": [{"name": k, "nominalQuota": v} for k, v in it.items()]}
            for name, it in offers.items()
        ],
    }
