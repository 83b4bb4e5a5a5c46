"""What an AKS pool cannot change in place, and the pool's name in Azure, which follows from that.

Given a new size, disk, subnet or zone, the provider would move the nodes to a temporary pool and
back, which disturbs their work twice. For the other inputs here, it would have to delete the pool
before it could create one of the same name. A new name avoids both: Pulumi creates the new pool
first, and deletes the old one last.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from gpufleet.aks.settings import IMAGES, AksGpuNodePoolArgs
from gpufleet.core import kinds
from gpufleet.core.deployed.state import Deployed, State
from gpufleet.core.plan.impact import Effect, Watched, watched_nodes
from gpufleet.core.pools.pool import Pool

NODE_POOL = "azure:containerservice/kubernetesClusterNodePool:KubernetesClusterNodePool"
NAMED_AFTER = "named_after"
"""The record's key for the name that goes into the pool's name in Azure."""
_LONGEST_NAME, _DIGEST_LENGTH = 12, 5
SUBNETS = {"vnet_subnet_id": "vnetSubnetId", "pod_subnet_id": "podSubnetId"}
_SETTING_OF_INPUT = {
    "os_sku": "image",
    "gpu_driver": "aks_driver",
    "priority": "spot",
    "vnet_subnet_id": "subnet_id",
    "os_disk_size_gb": "disk_size_gib",
}


def fixed_inputs(args: AksGpuNodePoolArgs, pool: Pool) -> dict[str, Any]:
    """Deployed pools are named after these. So one that is added later must default to None."""
    return {
        "vm_size": pool.machine_types[0],
        "os_sku": IMAGES[args["image"]].os_sku,
        "gpu_driver": "Install" if pool.host_driver else "None",
        "priority": "Spot" if args["spot"] else "Regular",
        "zones": sorted(set(args["zones"])) if args["zones"] else None,
        "vnet_subnet_id": args["subnet_id"],
        "pod_subnet_id": args["pod_subnet_id"],
        "os_disk_size_gb": args["disk_size_gib"],
        "capacity_reservation_group_id": args["capacity_reservation_group_id"],
        "proximity_placement_group_id": args["proximity_placement_group_id"],
    }


def azure_name(pool: str, fixed: Mapping[str, Any]) -> str:
    """AKS takes up to 12 lower-case letters and digits, and a letter must come first."""
    stated = {key: value for key, value in fixed.items() if value is not None}
    if "pod_subnet_id" in stated:  # Azure may report it in another case.
        stated["pod_subnet_id"] = stated["pod_subnet_id"].lower()
    digest = hashlib.sha256(json.dumps([pool, stated], sort_keys=True).encode()).hexdigest()
    start = re.sub(r"^[^a-z]+|[^a-z0-9]", "", pool) or "gpu"
    return start[: _LONGEST_NAME - _DIGEST_LENGTH] + digest[:_DIGEST_LENGTH]


def kept_name(pool: str, fixed: Mapping[str, Any], old: Mapping[str, Any]) -> str | None:
    """Returns the deployed pool's name, if these inputs describe that pool.

    Stating a subnet that it has from AKS or a transform is no change. Nor is leaving out its pod
    subnet, because either every pool of a cluster has one or none does.
    """
    wanted = {**fixed, "pod_subnet_id": fixed["pod_subnet_id"] or old.get("podSubnetId") or None}
    choices = (
        (None, wanted[key]) if is_same_id(wanted[key], old.get(output)) else (wanted[key],)
        for key, output in SUBNETS.items()
    )
    alike = ({**fixed, **dict(zip(SUBNETS, it, strict=True))} for it in product(*choices))
    return next((name for it in alike if (name := azure_name(pool, it)) == old.get("name")), None)


def is_same_id(one: object, other: object) -> bool:
    """Whether both are one ID. Azure ignores their case."""
    return isinstance(one, str) and isinstance(other, str) and one.lower() == other.lower()


def named_after(name: str, old: Deployed | None, state: State) -> str:
    """Returns the name to give to `azure_name`. A pool keeps its first, so a rename keeps it."""
    if old:
        return _first_name(old)
    # A renamed pool still has the Azure name that a new pool of its former name would get.
    renamed = (it for it in state.of_kind(kinds.AKS) if _first_name(it) != it.pool)
    taken = {*map(_first_name, renamed)}
    while name in taken:
        name += "+"
    return name


def _first_name(pool: Deployed) -> str:
    # After a rename that failed, an older record still has its settings under the former name.
    names = [pool.record.get(NAMED_AFTER), *pool.record.get("settings", {}), pool.name]
    return str(next(filter(None, names)))


def watched(args: AksGpuNodePoolArgs, pool: Pool, *, keeps_name: bool) -> Iterator[Watched]:
    where = {key: args.get(key) for key in ("cluster_name", "resource_group")}
    for key, value in {**where, **fixed_inputs(args, pool)}.items():
        setting = _SETTING_OF_INPUT.get(key, key)
        cause = f"`{setting}` changed. A disruption budget can keep AKS from deleting the old pool"
        it = Watched(setting, "" if value is None else value, Effect.REPLACES_POOL, cause)
        if key == "pod_subnet_id":
            it = it._replace(former="", disturbs=lambda old, new: new and not is_same_id(old, new))
        yield it._replace(disturbs=lambda *_: False) if keeps_name and key in SUBNETS else it
    yield from watched_nodes(pool)
