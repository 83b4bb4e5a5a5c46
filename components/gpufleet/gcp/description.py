"""The pool that the arguments of GcpSpotGpuPool describe."""

import re
from typing import cast

from gpufleet.arguments.pools import Pool, described_pool, max_size_of
from gpufleet.core.catalog.gcp_machines import Accelerator, machine_of, resolve_accelerator
from gpufleet.core.catalog.gpus import Gpu
from gpufleet.core.findings import Problems
from gpufleet.core.kube.taints import GPU_TAINT, Taint
from gpufleet.gcp import combinations
from gpufleet.gcp.settings import GcpSpotGpuPoolArgs

_SPOT_TAINT = Taint("cloud.google.com/gke-spot", "true")
_FLEX_START_TAINT = Taint("cloud.google.com/gke-flex-start", "true")
QUEUED_TAINT = Taint("cloud.google.com/gke-queued", "true")
ARM_TAINT = Taint("kubernetes.io/arch", "arm64")
# GKE allows 40, and the node pool's name gains "-pool" and a random suffix.
_MAX_NAME_LENGTH = 27


def describe(
    name: str, args: GcpSpotGpuPoolArgs, problems: Problems
) -> tuple[Pool, Accelerator | None]:
    stated = cast(Gpu | None, args["gpu"])
    accelerator = resolve_accelerator(
        args["machine_type"], args["gpu_type"], args["gpu_count"], problems, gpu=stated
    )
    if accelerator and stated not in (None, accelerator.gpu):
        problems.add("gpu", f"{accelerator.type} is {accelerator.gpu.name}.", "Remove gpu.")
    if isinstance(name, str) and (len(name) > _MAX_NAME_LENGTH or name[:1].isdigit()):
        fix = f"Start with a letter, and use at most {_MAX_NAME_LENGTH} characters."
        problems.add("name", f"{name!r} cannot name a GKE node pool.", fix)
    if isinstance(location := args["location"], str):
        region = "-".join(location.split("-")[:2])
        for zone in args["zones"] or ():
            if not re.fullmatch(rf"{re.escape(region)}-\w+", zone):
                message = f"{zone!r} is not a zone of {region}."
                problems.add("zones", message, f"Use one such as {region}-a.")
    combinations.check(args, problems)
    machine, is_queued = machine_of(args["machine_type"]), args["queued_provisioning"]
    platform = combinations.platform_of(args)
    has_rdma = args["rdma"] and platform.rdma_device_class and machine.rdma_count
    pool = described_pool(
        name,
        platform.name,
        args,
        problems,
        gpu=accelerator.gpu if accelerator else None,
        gpu_count=accelerator.count if accelerator else None,
        machine_types=[args["machine_type"]],
        max_size=max_size_of(args),
        cloud_plugin=args["gke_driver"] is not None,
        rdma_count=has_rdma or None,
        # GKE gives queued nodes the taint, but not the label that workloads select them by.
        labels={**args["labels"], **({QUEUED_TAINT.key: QUEUED_TAINT.value} if is_queued else {})},
        taints=[
            GPU_TAINT,
            *([_SPOT_TAINT] if args["spot"] else []),
            *([_FLEX_START_TAINT] if args["flex_start"] else []),
            *([QUEUED_TAINT] if is_queued else []),
            *args["taints"],
            *([ARM_TAINT] if machine.is_arm else []),
        ],
    )
    return pool, accelerator
