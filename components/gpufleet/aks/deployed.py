"""Fits a pool's inputs and options to the deployed pool, and to the network of its cluster."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import pulumi
from pulumi_azure.containerservice import GetKubernetesClusterResult as Cluster
from pydantic.alias_generators import to_snake

from gpufleet.aks.identity import NODE_POOL, is_same_id
from gpufleet.cluster.client import Reader
from gpufleet.cluster.pods import nodes_with
from gpufleet.core.findings import ServiceError
from gpufleet.core.kube.objects import labels_of
from gpufleet.engine.checks import Case, Edit, Results, resolved
from gpufleet.engine.reach import read_pools_cluster

_DRAIN_SETTINGS = ("drainTimeoutInMinutes", "nodeSoakDurationInMinutes", "undrainableNodeBehavior")
_SYSTEM_NODES = {"kubernetes.azure.com/mode": "system"}
_POD_NETWORK = "kubernetes.azure.com/podnetwork-"
# Each part of a subnet's ID, by the end of the label that holds it.
_SUBNET_ID = {
    "subscription": "/subscriptions/",
    "resourcegroup": "/resourceGroups/",
    "name": "/providers/Microsoft.Network/virtualNetworks/",
    "subnet": "/subnets/",
}


async def fit_to_cluster(
    case: Case, aks: pulumi.Output[Cluster], name: pulumi.Output[str], fixed: Mapping[str, Any]
) -> Results:
    if not (cluster := await aks.future()):
        return
    old = case.deployed(NODE_POOL, "pool")
    is_comparable = case.is_live or case.state.is_simulated  # A plan makes the cluster's ID up.
    if is_comparable and not is_same_id(old.get("kubernetesClusterId"), cluster.id):
        old = {}
    stays = bool(old) and old.get("name") == await resolved(name)
    if stays:
        # This counts only if Pulumi replaces the pool all the same, as it does for `--replace`.
        # AKS cannot hold two pools of one name.
        yield Edit.options("pool", delete_before_replace=True)
    if drain := _drain_settings(old, cluster):
        yield Edit.inputs("pool", partial(_with_drain_settings, drain))
    subnets = {}
    if fixed["pod_subnet_id"] is None:
        subnets["podSubnetId"] = old.get("podSubnetId") if old else await _find(case, cluster)
    if fixed["vnet_subnet_id"] is None and (fixed["pod_subnet_id"] or subnets.get("podSubnetId")):
        # Microsoft's guide gives both subnets to a pool that has one for pods.
        first = next((it.get("vnet_subnet_id") for it in cluster.agent_pool_profiles or ()), None)
        subnets["vnetSubnetId"] = old.get("vnetSubnetId") if stays else first
    yield Edit.inputs("pool", partial(_with_subnets, subnets, old if stays else {}))


def _drain_settings(old: Mapping[str, Any], cluster: Cluster) -> dict[str, Any]:
    """Returns those that someone has given the pool. To remove one, the provider replaces it."""
    found = {key: (old.get("upgradeSettings") or {}).get(key) for key in _DRAIN_SETTINGS}
    # The state is older than the cluster in a preview with `--refresh`.
    own = (it for it in cluster.agent_pool_profiles or () if old and it.get("name") == old["name"])
    for live in (block for pool in own for block in pool.get("upgrade_settings") or ()):
        found = {key: live.get(to_snake(key)) or value for key, value in found.items()}
    return {key: value for key, value in found.items() if value}


def _with_drain_settings(drain: Mapping[str, Any], props: Mapping[str, Any]) -> dict[str, Any]:
    return {**props, "upgradeSettings": {**drain, **(props.get("upgradeSettings") or {})}}


def _with_subnets(
    defaults: Mapping[str, Any], staying: Mapping[str, Any], props: Mapping[str, Any]
) -> dict[str, Any]:
    """Adds the defaults. A pool that stays keeps its IDs' case, which the provider compares."""
    keys = ("podSubnetId", "vnetSubnetId")
    spelt = {key: staying[key] for key in keys if is_same_id(staying.get(key), props.get(key))}
    return {**{key: value for key, value in defaults.items() if value}, **props, **spelt}


async def _find(case: Case, cluster: Cluster) -> str | None:
    """Returns the pod subnet of the cluster's system nodes. The provider's look-ups omit it."""
    has_own_range = any(it.get("pod_cidr") for it in cluster.network_profiles or ())
    # For a pool that is moving, the state would lead to its former cluster.
    if has_own_range or not case.is_live or case.deployed(NODE_POOL, "pool"):
        return None
    try:
        return await read_pools_cluster(case.run, case.state, case, case.name, _pod_subnet_in)
    except ServiceError:
        return None  # If the pool needs one, AKS says so as it refuses the pool.


def _pod_subnet_in(cluster: Reader) -> str | None:
    for labels in map(labels_of, nodes_with(cluster, _SYSTEM_NODES)):
        parts = {start: labels.get(_POD_NETWORK + key) for key, start in _SUBNET_ID.items()}
        if all(parts.values()) and labels.get(f"{_POD_NETWORK}type") != "overlay":
            return "".join(f"{start}{name}" for start, name in parts.items())
    return None
