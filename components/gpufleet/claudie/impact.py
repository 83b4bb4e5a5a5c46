"""Keeps a Claudie cluster from being replaced, and says which changes disturb its GPU pools."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from gpufleet.core.kube.taints import Taint
from gpufleet.core.plan.impact import Effect, Impact, Watched, node_settings, watched_nodes
from gpufleet.core.pools.pool import Pool
from gpufleet.core.rules.update_rules import CLUSTER_REPLACED
from gpufleet.core.values import lookup, mappings_in
from gpufleet.updates.guard import Guard
from gpufleet.updates.pools import watch
from gpufleet.updates.removals import CLAUDIE_POOL, GONE, pool_name_of
from gpufleet.updates.state import Deployed

_MANIFEST = "kubernetes:claudie.io/v1beta1:InputManifest"


def watch_cluster(guard: Guard, namespace: str, version: str, pools: Sequence[Pool]) -> None:
    guard.pools, guard.on_new_name = pools, partial(_report_replacement, guard, "name")
    guard.checks.append(partial(_check, guard, namespace))
    for pool in pools:
        watch(guard, pool, _watched(pool, version), partial(_recovered, guard, pool.name))


def _watched(pool: Pool, version: str) -> Iterator[Watched]:
    """Claudie itself refuses to change a pool's machines."""
    yield Watched("kubernetes_version", version, Effect.ROLLS_NODES, "`kubernetes_version` changed")
    cause = "its `count` or `max_size` fell, which removes nodes"
    yield Watched("size", pool.max_size, Effect.EVICTS_GPU_PODS, cause, operator.gt)
    yield from watched_nodes(pool)


def _deployed_spec(guard: Guard, cluster: Deployed | None) -> Any:
    return guard.state.child(cluster, _MANIFEST, "manifest").get("spec")


def _entries_in(spec: Any) -> dict[str, Mapping[str, Any]]:
    return {it["name"]: it for it in mappings_in(lookup(spec, "nodePools.dynamic"))}


async def keeping_machine_specs(
    guard: Guard, entries: Sequence[Mapping[str, Any]]
) -> list[Mapping[str, Any]]:
    """Claudie would refuse the whole manifest if a deployed pool gained a `machineSpec`.

    A pool that turns autoscaling on cannot do without one, so Claudie is left to refuse that edit.
    """
    old = await guard.deployed if guard.is_active else None
    deployed = _entries_in(_deployed_spec(guard, old))
    bare = {name for name, entry in deployed.items() if not entry.get("machineSpec")}
    return [
        {key: value for key, value in entry.items() if key != "machineSpec"}
        if entry["name"] in bare and "autoscaler" not in entry
        else entry
        for entry in entries
    ]


def _recovered(guard: Guard, pool: str) -> Mapping[str, Any]:
    spec = _deployed_spec(guard, guard.old)
    if (entry := _entries_in(spec).get(pool)) is None:
        return {}
    return {
        "kubernetes_version": lookup(spec, "kubernetes.clusters")[0]["version"],
        "size": entry.get("count") or lookup(entry, "autoscaler.max"),
        **node_settings(
            entry.get("labels") or {}, map(Taint.from_object, entry.get("taints") or ())
        ),
    }


async def _check(guard: Guard, namespace: str) -> None:
    old, state = guard.old, guard.state
    if not (old and (metadata := state.child(old, _MANIFEST, "manifest").get("metadata"))):
        return
    if (metadata["name"], metadata["namespace"]) != (guard.name, namespace):
        _report_replacement(guard, "name" if metadata["name"] != guard.name else "namespace", old)
    # A pool goes with the update of the manifest, long before Pulumi deletes its component.
    staying = {pool.name for pool in guard.pools}
    before = {pool_name_of(it, state): it for it in state.children(old) if it.type == CLAUDIE_POOL}
    gone = {name: it for name, it in before.items() if name not in staying}
    protected = (n for n, it in gone.items() if lookup(it.outputs, "description.protect_workloads"))
    guard.disturbs((Impact(name, Effect.DELETES_POOL, GONE) for name in gone), protected)


def _report_replacement(guard: Guard, key: str, old: Deployed) -> None:
    message = f"With a new {key}, Claudie would destroy the cluster {old.name!r} and build another."
    guard.found(CLUSTER_REPLACED, key, message)
    cause = f"its cluster's {key} changed"
    guard.disturbs(Impact(pool.name, Effect.REPLACES_POOL, cause) for pool in guard.pools)
