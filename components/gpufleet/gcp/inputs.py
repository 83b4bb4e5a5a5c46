"""The inputs of a GKE node pool. A setting that is left out adds none."""

from typing import Any

from gpufleet.arguments.pools import Pool, max_size_of
from gpufleet.core.catalog.gcp_machines import Accelerator, boot_disk_type, machine_of
from gpufleet.core.kube.taints import GPU_TAINT, Taint
from gpufleet.gcp.description import ARM_TAINT, QUEUED_TAINT
from gpufleet.gcp.settings import GcpPoolSettings

_EPHEMERAL_SSDS = "nodeConfig.ephemeralStorageLocalSsdConfig"
_RAW_SSDS = "nodeConfig.localNvmeSsdBlockConfig"
# GKE's defaults. The driver's download needs the first.
_DEFAULT_ACCOUNT_SCOPES = (
    "devstorage.read_only",
    "logging.write",
    "monitoring",
    "service.management.readonly",
    "servicecontrol",
    "trace.append",
)


def pool_inputs(args: GcpPoolSettings, pool: Pool, accelerator: Accelerator) -> dict[str, Any]:
    is_flexible = args["flex_start"] or args["queued_provisioning"]
    is_anywhere = args["spot"] or is_flexible or args["reservation"] is not None
    # GKE refuses to repair a node that it could not replace at once.
    management = {"auto_repair": False} if is_flexible else {}
    management |= {} if args["auto_upgrade"] is None else {"auto_upgrade": args["auto_upgrade"]}
    placement = {"type": "COMPACT", "policy_name": args["placement_policy"]}
    return {
        "node_locations": args["zones"],
        "autoscaling": {
            "total_min_node_count": args["min_size"],
            "total_max_node_count": max_size_of(args),
            "location_policy": "ANY" if is_anywhere else "BALANCED",
        },
        "node_config": {**_node_config(args, pool, accelerator), **_capacity(args)},
        "management": management or None,
        "upgrade_settings": _upgrade_settings(args),
        "placement_policy": placement if args["compact_placement"] else None,
        "queued_provisioning": {"enabled": True} if args["queued_provisioning"] else None,
    }


def ssds_that_gke_fills_in(args: GcpPoolSettings) -> list[str]:
    """Returns the SSD inputs to ignore. GKE fills them in, which would replace the pool."""
    bundled = machine_of(args["machine_type"]).local_ssds
    if bundled == 0:
        return []
    return [_EPHEMERAL_SSDS, _RAW_SSDS] if bundled or not args["local_ssd_count"] else [_RAW_SSDS]


def _node_config(args: GcpPoolSettings, pool: Pool, accelerator: Accelerator) -> dict[str, Any]:
    own_account = args["service_account"] is not None
    scopes = ("cloud-platform",) if own_account else _DEFAULT_ACCOUNT_SCOPES
    # GKE adds these taints itself, and can refuse a pool that repeats one.
    added = [GPU_TAINT, *({ARM_TAINT} - set(map(Taint.parse, args["taints"])))]
    added += [QUEUED_TAINT] if args["queued_provisioning"] else []
    ssds = args["local_ssd_count"] or machine_of(args["machine_type"]).local_ssds
    # GKE's installer runs inside its device plugin, which a label turns off for the operator's.
    driver = (args["gke_driver"] or "installation_disabled").upper()
    return {
        "machine_type": args["machine_type"],
        "image_type": f"{str(args['image']).upper()}_CONTAINERD",
        "spot": args["spot"],
        "disk_size_gb": args["disk_size_gib"],
        "disk_type": boot_disk_type(args["machine_type"]),
        **({"ephemeral_storage_local_ssd_config": {"local_ssd_count": ssds}} if ssds else {}),
        **({"gvnic": {"enabled": True}} if args["gvnic"] else {}),
        "guest_accelerators": [
            {
                "type": accelerator.type,
                "count": accelerator.count,
                "gpu_driver_installation_config": {"gpu_driver_version": driver},
            }
        ],
        "labels": pool.node_labels,
        "taints": [taint.for_cloud() for taint in pool.taints if taint not in added],
        "service_account": args["service_account"],
        "oauth_scopes": [f"https://www.googleapis.com/auth/{scope}" for scope in scopes],
    }


def _capacity(args: GcpPoolSettings) -> dict[str, Any]:
    if args["reservation"] is not None:
        affinity = {
            "consume_reservation_type": "SPECIFIC_RESERVATION",
            "key": "compute.googleapis.com/reservation-name",
            "values": [args["reservation"]],
        }
        return {"reservation_affinity": affinity}
    if not (args["flex_start"] or args["queued_provisioning"]):
        return {}
    return {
        "reservation_affinity": {"consume_reservation_type": "NO_RESERVATION"},
        "flex_start": args["flex_start"] or None,
        "max_run_duration": args["max_run_seconds"] and f"{args['max_run_seconds']}s",
    }


def _upgrade_settings(args: GcpPoolSettings) -> dict[str, Any] | None:
    surge, unavailable = args["max_surge"], args["max_unavailable"]
    if surge is None and unavailable is None and args["reservation"] is None:
        return None
    if surge is None:
        # A full reservation has no machine for an extra node.
        surge = 1 if unavailable == 0 else 0
    if unavailable is None:
        unavailable = 0 if surge else 1
    return {"strategy": "SURGE", "max_surge": surge, "max_unavailable": unavailable}
