"""Which changes disturb an IBM worker pool."""

import operator
from collections.abc import Iterator
from typing import Any

from gpufleet.core.deployed.state import Deployed
from gpufleet.core.kube.taints import Taint
from gpufleet.core.plan.impact import Effect, Watched, loses_members, node_settings, watched_nodes
from gpufleet.core.pools.pool import Pool
from gpufleet.ibm.settings import IbmGpuWorkerPoolArgs

# The settings that replace the pool, and the names under which its resource keeps them.
_REPLACING = {
    "cluster_name": "cluster",
    "vpc_id": "vpc",
    "flavor": "flavor",
    "os": "os",
    "adopt": "name",
}


def watched(args: IbmGpuWorkerPoolArgs, pool: Pool) -> Iterator[Watched]:
    for key, value in args.items():
        if key in _REPLACING and value is not None:
            yield Watched(key, value, Effect.REPLACES_POOL, f"`{key}` changed")
    evicts, removed = Effect.EVICTS_GPU_PODS, "which removes workers"
    yield Watched(
        "zones", [*args["zones"]], evicts, f"`zones` lost a zone, {removed}", loses_members
    )
    size = args["size_per_zone"]
    yield Watched("size_per_zone", size, evicts, f"`size_per_zone` fell, {removed}", operator.gt)
    yield from watched_nodes(pool)


def recovered(pool: Deployed) -> dict[str, Any]:
    """Returns the deployed values of what is watched, from the worker pool's outputs."""
    if not (worker_pool := pool.child("pulumi-python:dynamic/gpufleet:IbmWorkerPool", "pool")):
        return {}
    taints = (Taint(key, *rest.split(":")) for key, rest in worker_pool["taints"].items())
    return {
        **{setting: worker_pool.get(name) for setting, name in _REPLACING.items()},
        "zones": [*worker_pool["zones"]],
        "size_per_zone": worker_pool["size"],
        **node_settings(worker_pool["labels"], taints),
    }
