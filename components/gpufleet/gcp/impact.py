"""Which changes disturb a GKE node pool. The tests compare this with Terraform's plans."""

import operator
from collections.abc import Iterator
from typing import Any

from gpufleet.core.catalog.gcp_machines import Accelerator, machine_of
from gpufleet.core.deployed.state import Deployed
from gpufleet.core.kube.taints import Taint
from gpufleet.core.plan.impact import Effect, Watched, loses_members, node_settings, watched_nodes
from gpufleet.core.pools.pool import Pool
from gpufleet.gcp.settings import GcpSpotGpuPoolArgs

NODE_POOL = "gcp:container/nodePool:NodePool"
_DEFAULT_ACCOUNT = "default"
_RECREATE_NODES = ("machine_type", "image", "disk_size_gib")
_LATER_SETTINGS_THAT_REPLACE = (
    *("reservation", "flex_start", "max_run_seconds", "queued_provisioning"),
    *("compact_placement", "placement_policy", "local_ssd_count", "gke_driver"),
)


def watched(args: GcpSpotGpuPoolArgs, pool: Pool, accelerator: Accelerator) -> Iterator[Watched]:
    account = args["service_account"]
    replacing = {
        "cluster_name": args["cluster_name"],
        "location": args["location"],
        "project": args["project"],
        "spot": args["spot"],
        "service_account": _DEFAULT_ACCOUNT if account is None else account,
    }
    for key, value in replacing.items():
        if value is not None:
            replaces = Watched(key, value, Effect.REPLACES_POOL, f"`{key}` changed")
            yield replaces._replace(has_cloud_default=key in ("location", "project"))
    yield from _later_settings(args)
    cause = "`machine_type`, `gpu_type` or `gpu_count` changed its GPUs"
    yield Watched("gpus", [accelerator.type, accelerator.count], Effect.REPLACES_POOL, cause)
    for key, setting in args.items():
        if key in _RECREATE_NODES:
            yield Watched(key, setting, Effect.ROLLS_NODES, f"`{key}` changed")
    if args["zones"] is not None:
        cause = "`zones` lost a zone, whose nodes are removed"
        zones = Watched("zones", [*args["zones"]], Effect.EVICTS_GPU_PODS, cause, loses_members)
        yield zones._replace(has_cloud_default=True)
    yield from watched_nodes(pool)


def _later_settings(args: GcpSpotGpuPoolArgs) -> Iterator[Watched]:
    """Watches the settings that an older state lacks. There, each counts as left out."""

    def later(key: str, effect: Effect) -> Watched:
        value = False if args.get(key) is None else args.get(key)
        return Watched(key, value, effect, f"`{key}` changed", former=False)

    has_own_ssds = machine_of(args["machine_type"]).local_ssds
    for key in _LATER_SETTINGS_THAT_REPLACE:
        if not (key == "local_ssd_count" and has_own_ssds):  # Then it only restates their number.
            yield later(key, Effect.REPLACES_POOL)
    yield later("gvnic", Effect.ROLLS_NODES)
    yield later("rdma", Effect.REPLACES_POOL)._replace(disturbs=operator.lt)
    # The provider never takes the network profile off a pool, so only the label goes.
    cause = "`rdma` is turned off, which removes GKE's driver for it from the running nodes"
    yield later("rdma", Effect.RESTARTS_OPERANDS)._replace(cause=cause, disturbs=operator.gt)


def recovered(pool: Deployed) -> dict[str, Any]:
    """Returns the deployed values of what is watched, as far as the node pool shows them."""
    node_pool = pool.child(NODE_POOL, "pool")
    if not (config := node_pool.get("nodeConfig")):
        return {}
    accelerator = config["guestAccelerators"][0]
    return {
        "cluster_name": node_pool.get("cluster"),
        "location": node_pool.get("location"),
        "project": node_pool.get("project"),
        "spot": config.get("spot"),
        "service_account": config.get("serviceAccount") or _DEFAULT_ACCOUNT,
        "gpus": [accelerator["type"], accelerator["count"]],
        "machine_type": config.get("machineType"),
        "image": str(config["imageType"]).removesuffix("_CONTAINERD").lower(),
        "disk_size_gib": config.get("diskSizeGb"),
        "zones": node_pool.get("nodeLocations"),
        **node_settings(
            config.get("labels") or {}, map(Taint.from_object, config.get("taints") or ())
        ),
    }
