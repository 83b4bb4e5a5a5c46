"""The combinations of settings that Google refuses, or that would leave a pool without nodes."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from gpufleet.arguments.pools import Pool, max_size_of
from gpufleet.core import kinds
from gpufleet.core.catalog.gcp_machines import attachable_ssds, compact_limit, is_n1, machine_of
from gpufleet.core.catalog.platforms import PLATFORMS, Platform
from gpufleet.core.findings import Finding, Problems
from gpufleet.core.rules.base import error_rule, warning_rule
from gpufleet.core.text import listed
from gpufleet.gcp.settings import GcpSpotGpuPoolArgs as Args

MACHINE_NOT_SOLD = error_rule("machine-not-sold", on=[kinds.GKE])(
    "Google does not sell the machine type in the way that the pool asks for it, so the pool would "
    "never get a node. A3 High with fewer than 8 GPUs, A3 Ultra and A4 are not sold on demand. A4X "
    "is sold by reservation alone.",
    "Use `spot`, `flex_start` or `reservation`, as the finding says. If a transform changes how "
    "the pool is bought, waive this rule.",
)
MACHINE_UNFIT = error_rule("machine-unfit", on=[kinds.GKE])(
    "GKE runs A4X machines, and the G4 sizes that hold part of a GPU, on COS alone. Part of a GPU "
    "cannot be shared further.",
    "Set `image` to `cos` and remove `sharing`, or use another machine type.",
)
RESERVATION_ZONES_UNSTATED = error_rule("reservation-zones-unstated", on=[kinds.GKE])(
    "A GKE pool that names no zones uses all of the cluster's, and gets no node in a zone that "
    "lacks a reservation of that name.",
    "Set `zones` to the reservation's zone. If every zone has such a reservation, list them all.",
)
PLACEMENT_POLICY_MISSING = error_rule("placement-policy-missing", on=[kinds.GKE])(
    "Google's blueprints start A4X nodes under a resource policy, which keeps them in one NVLink "
    "domain. GKE would probably refuse a pool without one.",
    "Create a workload policy of type HIGH_THROUGHPUT and topology 1x72, and give its name as "
    "`placement_policy`. That replaces a deployed pool, so waive this rule if it has its nodes.",
)
LOCAL_SSDS_UNUSUAL = warning_rule("local-ssds-unusual", on=[kinds.GKE])(
    "Each of Google's machine types takes only certain numbers of local SSDs, and this is not one "
    "that gpufleet knows for it. GKE would probably refuse the pool.",
    "Use a number that the finding lists, or waive this rule.",
)
PARTIAL_GPU_DRIVER = error_rule("partial-gpu-driver", on=[kinds.GKE])(
    "Part of a G4's GPU is a vGPU, for which Google publishes an installer of its own. gpufleet "
    "runs the usual one, which may not bring up such a GPU.",
    "Set `gke_driver` to `latest`, so that GKE installs the driver; that replaces a deployed pool. "
    "Or apply Google's daemonset-vgpu-latest.yaml to the pool, and waive this rule.",
)
RDMA_MISSING = warning_rule("rdma-missing", on=[kinds.GKE])(
    "The pool can have several A3 Ultra or A4 nodes, and does not use their RDMA interfaces. NCCL "
    "then sends its traffic between nodes over TCP, which uses a small part of their bandwidth.",
    "Set `rdma`. Waive this rule if no job spans nodes, or if a transform adds the networks.",
)
CLUSTER_LACKS_DRANET = error_rule("cluster-lacks-dranet", on=[kinds.GKE])(
    "GKE gives pods their RDMA interfaces through managed DRANET, which needs Dataplane V2 and "
    "version 1.34.1-gke.1829001 or newer.",
    "Upgrade the cluster. Dataplane V2 is chosen when a cluster is created.",
)
LABEL_MANAGED = warning_rule("label-managed", on=[kinds.GKE])(
    "GKE sets most labels under `cloud.google.com/` itself, and refuses a pool that states one of "
    "those. A deployed pool keeps a label that GKE has accepted.",
    "Remove the label, or use a key of your own. If Google's guide tells you to set it, waive this "
    "rule.",
)
PLACEMENT_TOO_LARGE = warning_rule("placement-too-large", on=[kinds.GKE])(
    "A compact placement holds at most 96 A3 nodes, 150 A2 or G2 nodes, or 1,500 A4 or G4 nodes. "
    "GKE may refuse a pool with a higher `max_size`, or never grow it that far.",
    "Lower `max_size`, and put the other nodes in a second pool.",
)

_RESERVATION = re.compile(
    r"(projects/[^/\s]+/reservations/)?[a-z]([-a-z0-9]*[a-z0-9])?"
    r"(/reservationBlocks/[-a-z0-9]+(/reservationSubBlocks/[-a-z0-9]+)?)?"
)
_GOOGLES_PREFIX = "cloud.google.com/"
# The labels with that prefix that GKE's own autoscaler, or gpufleet, puts in a request for a pool.
_UNMANAGED_LABELS = """
    compute-class gke-accelerator-count gke-consolidation-delay-seconds gke-gpu-driver-version
    gke-gpudirect gke-logging-variant gke-max-run-duration-seconds gke-networking-dra-driver
    gke-node-recycle-lead-time-seconds gke-nvidia-gpu-dra-driver gke-queued reservation-affinity
"""
_FIRST_WITH_DRANET = "1.34.1-gke.1829001"
_EXCLUSIVE = (
    ("spot", "reservation"),
    ("spot", "flex_start"),
    ("spot", "queued_provisioning"),
    ("flex_start", "reservation"),
    ("queued_provisioning", "reservation"),
    ("compact_placement", "queued_provisioning"),
)


def platform_of(args: Args) -> Platform:
    return PLATFORMS[f"gke-{args['image']}"]


def check(args: Args, problems: Problems) -> None:
    """Adds a problem for each refused combination. `args` must have its defaults filled in."""
    for one, other in _EXCLUSIVE:
        if all(args.get(key) not in (None, False) for key in (one, other)):
            message = f"GKE refuses {one} together with {other}."
            problems.add(one, message, "Remove one of the two settings.")
    _check_capacity(args, problems)
    _check_placement(args, problems)
    _check_rdma(args, problems)
    _check_nodes(args, problems)


def _check_capacity(args: Args, problems: Problems) -> None:
    if isinstance(name := args["reservation"], str) and not _RESERVATION.fullmatch(name):
        fix = "Give its name, NAME/reservationBlocks/BLOCK, or projects/PROJECT/reservations/NAME."
        problems.add("reservation", f"{name!r} does not name a reservation.", fix)
    if args["min_size"] and (args["flex_start"] or args["queued_provisioning"]):
        message = "Flex-start and queued provisioning start nodes only for pending work."
        problems.add("min_size", message, "Remove min_size.")
    if args["max_run_seconds"] is not None and not args["flex_start"]:
        problems.add("max_run_seconds", "It is for flex-start nodes.", "Set flex_start too.")
    if args["max_surge"] == args["max_unavailable"] == 0:
        message = "With max_surge and max_unavailable both at 0, no node could be upgraded."
        problems.add("max_surge", message, "Raise one of them.")


def _check_placement(args: Args, problems: Problems) -> None:
    name = args["machine_type"]
    zonal = [key for key in ("rdma", "compact_placement") if args.get(key)]
    if zonal and len(set(args["zones"] or ())) != 1:
        message = f"With {listed(zonal)}, all the pool's nodes must be in one zone."
        problems.add("zones", message, "List one zone that offers the machine type.")
    if not args["compact_placement"]:
        if args["placement_policy"] is not None:
            message = "A placement policy is a kind of compact placement."
            problems.add("compact_placement", message, "Remove one of the two settings.")
    elif is_n1(name):
        message = "N1 machines have no compact placement."
        problems.add("compact_placement", message, "Remove it, or use another machine type.")
    elif args["flex_start"] and not machine_of(name).rdma_count:
        message = "With flex_start, only A3 Ultra and A4 have compact placement."
        problems.add("compact_placement", message, "Remove one of the two settings.")


def _check_rdma(args: Args, problems: Problems) -> None:
    name, machine = args["machine_type"], machine_of(args["machine_type"])
    if not args["rdma"]:
        return
    if not machine.rdma_count:
        message = f"gpufleet knows of no RDMA interfaces on {name}."
        if machine.other_fabric:
            message = f"{name} connects its GPUs by {machine.other_fabric}, which is not supported."
        problems.add("rdma", message, "Remove rdma, or use a3-ultragpu-8g or a4-highgpu-8g.")
    if not platform_of(args).rdma_device_class:
        problems.add("image", "Google's RDMA libraries are for COS alone.", "Remove image.")
    if not args["gvnic"]:
        problems.add("gvnic", "RDMA needs gVNIC.", "Remove gvnic.")


def _check_nodes(args: Args, problems: Problems) -> None:
    name, count = args["machine_type"], args["local_ssd_count"]
    bundled, is_cos = machine_of(name).local_ssds, platform_of(args).is_clouds_own_os
    if count and (bundled or name.endswith("-nolssd")) and count != bundled:
        message = f"{name} comes with {bundled or 'no'} local SSDs, not {count}."
        problems.add("local_ssd_count", message, "Remove local_ssd_count.")
    if args["gvnic"] and not (is_cos or args["rdma"]):
        problems.add("gvnic", "GKE offers gVNIC on COS alone.", "Set image to cos.")
    if args["gke_driver"] == "latest" and not is_cos:
        message = "GKE offers its latest driver on COS alone."
        problems.add("gke_driver", message, "Use default, or remove image.")


def findings_about(args: Args, pool: Pool) -> Iterator[Finding]:
    """Yields the findings that can be waived, because a transform may have mended the pool."""
    name, machine = args["machine_type"], machine_of(args["machine_type"])
    yield from _unsold(args)
    if machine.only_image not in (None, args["image"]):
        message = f"GKE does not run {str(args['image']).capitalize()} on {name}."
        yield MACHINE_UNFIT.finding("image", message, f"Set image to {machine.only_image}.")
    if machine.has_partial_gpu and not pool.cloud_plugin:
        message = f"{name} holds part of a GPU, for which Google has another driver installer."
        yield PARTIAL_GPU_DRIVER.finding("machine_type", message)
    if machine.has_partial_gpu and pool.sharing:
        message = f"{name} holds part of a GPU, which GKE does not share further."
        fix = "Remove sharing, or use g4-standard-48."
        yield MACHINE_UNFIT.finding("sharing", message, fix)
    if (count := args["local_ssd_count"]) and count not in (attachable_ssds(name) or [count]):
        message = f"{name} takes {listed(attachable_ssds(name))} local SSDs, not {count}."
        yield LOCAL_SSDS_UNUSUAL.finding("local_ssd_count", message)
    is_reserved = args["reservation"] is not None
    if is_reserved and not args["zones"]:
        message = "The pool spans all the cluster's zones, and a reservation is in one."
        yield RESERVATION_ZONES_UNSTATED.finding("zones", message)
    if machine.needs_placement_policy and is_reserved and args["placement_policy"] is None:
        message = f"{name} nodes need a workload policy, and the pool names none."
        yield PLACEMENT_POLICY_MISSING.finding("placement_policy", message)
    if machine.rdma_count and max_size_of(args) > 1 and not (args["rdma"] or pool.sharing):
        message = (
            f"Pool {pool.name!r} can have {max_size_of(args)} {name} nodes, but has no RDMA. "
            "A job that spans them would be slow."
        )
        yield RDMA_MISSING.finding("rdma", message)
    if args["compact_placement"] and (most := compact_limit(name)) and max_size_of(args) > most:
        message = f"A compact placement holds {most} {name} nodes, not {max_size_of(args)}."
        yield PLACEMENT_TOO_LARGE.finding("max_size", message)


def label_findings(keys: Iterable[str]) -> Iterator[Finding]:
    for key in keys:
        name = key.removeprefix(_GOOGLES_PREFIX)
        if name != key and name not in _UNMANAGED_LABELS.split():
            message = f"GKE probably manages the label {key}, and would then refuse the pool."
            yield LABEL_MANAGED.finding("labels", message)


def _unsold(args: Args) -> Iterator[Finding]:
    name, machine = args["machine_type"], machine_of(args["machine_type"])
    is_flexible = args["flex_start"] or args["queued_provisioning"]
    # Each way to buy it: its setting, its name, whether the pool asks for it, and if it is sold.
    ways = (
        ("spot", "as Spot", args["spot"], machine.is_spot),
        ("flex_start", "by flex-start", is_flexible, machine.is_flexible),
        ("reservation", "by reservation", args["reservation"] is not None, machine.is_reservable),
        ("spot", "on demand", True, machine.is_on_demand),
    )
    key, way, _, is_sold = next(row for row in ways if row[2])
    if not is_sold:
        others = " or ".join(setting for setting, _, _, is_offered in ways[:-1] if is_offered)
        message = f"Google does not sell {name} {way}."
        yield MACHINE_NOT_SOLD.finding(key, message, f"Set {others} instead.")


def dranet_findings(datapath: Any, version: Any) -> Iterator[Finding]:
    """Reports a cluster whose `datapath_provider` or version, if known, rules DRANET out."""
    if isinstance(datapath, str) and datapath != "ADVANCED_DATAPATH":
        message, fix = "The cluster lacks Dataplane V2.", "Use a cluster that was created with it."
        yield CLUSTER_LACKS_DRANET.finding("rdma", message, fix)
    if isinstance(version, str) and version and _numbers(version) < _numbers(_FIRST_WITH_DRANET):
        fix = f"Upgrade it to {_FIRST_WITH_DRANET} or newer."
        yield CLUSTER_LACKS_DRANET.finding("rdma", f"The cluster runs {version}.", fix)


def _numbers(version: str) -> list[int]:
    """Returns a GKE version's numbers, including the one after `gke`, for a comparison."""
    return [int(number) for number in re.findall(r"\d+", version)]
