"""A pool's settings, checked, as an entry of the InputManifest and as a Pool."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

from gpufleet.arguments.pools import Pool, described_pool
from gpufleet.claudie.checks import check_name
from gpufleet.claudie.settings import ClaudieGpuPool, ClaudiePool, ClaudieProvider
from gpufleet.core.catalog.aws_instances import resolve_instances
from gpufleet.core.catalog.gcp_machines import resolve_accelerator
from gpufleet.core.catalog.gpus import GPUS, Gpu
from gpufleet.core.catalog.platforms import PLATFORMS
from gpufleet.core.findings import Problems
from gpufleet.core.kube.labels import mistakes_in
from gpufleet.core.kube.taints import Taint
from gpufleet.core.pools.parsing import check_size, read_taints
from gpufleet.core.text import listed

_MAX_NAME = 14
_SPOT = Taint.parse(PLATFORMS["claudie"].spot_taint or "")
_EXOSCALE_GPUS = {
    "gpu": "P100",
    "gpu2": "V100",
    "gpu3": "A40",
    "gpua30": "A30",
    "gpua5000": "RTX-A5000",
    "gpu3080ti": "RTX-3080-Ti",
    "gpurtx6000pro": "RTX-PRO-6000",
    "gpub300": "B300",
}


class _Hardware(NamedTuple):
    gpu: Gpu | None = None
    gpu_count: int | None = None
    gpu_type: str | None = None


def entry(
    name: str, pool: ClaudiePool, providers: Mapping[str, ClaudieProvider], problems: Problems
) -> dict[str, Any]:
    check_name("name", name, _MAX_NAME, problems)
    if pool["provider"] not in providers:
        problems.add_unknown("provider", pool["provider"], "one of the providers", providers)
    elif pool["spot"] and providers[pool["provider"]]["type"] == "exoscale":
        problems.add("spot", "Exoscale has no spot machines.", "Remove spot.")
    if 0 < (pool["storage_disk_size"] or 0) < 50:
        message = f"Claudie refuses {pool['storage_disk_size']}."
        problems.add("storage_disk_size", message, "Use 0, or 50 and up.")
    for mistake in mistakes_in(pool["labels"]):
        problems.add("labels", *mistake)
    for key, value in pool["labels"].items():
        if re.search(r"[A-Z_]", key + value):
            fix = "Use lower case, and hyphens in place of underscores."
            message = f"Claudie would rewrite {key}={value}, so no selector would match."
            problems.add("labels", message, fix)
    fields = {
        "name": name,
        "providerSpec": _present(
            {"name": pool["provider"], "region": pool["region"], "zone": pool["zone"]}
        ),
        "serverType": pool["server_type"],
        "image": pool["image"],
        **_size(pool, problems),
        "storageDiskSize": pool["storage_disk_size"],
        "spot": pool["spot"] or None,
        "labels": dict(pool["labels"]) or None,
        "taints": [taint.for_kubernetes() for taint in read_taints(pool["taints"], problems)]
        or None,
    }
    return _present(fields)


def _present(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _size(pool: ClaudiePool, problems: Problems) -> dict[str, Any]:
    is_autoscaled = pool["min_size"] is not None or pool["max_size"] is not None
    if is_autoscaled == (pool["count"] is not None) or not (pool["count"] or pool["max_size"]):
        message = "A pool has either a count or a max_size, above zero."
        problems.add("count", message, "Give exactly one of them.")
    elif is_autoscaled:
        check_size(pool["min_size"], pool["max_size"], problems)
        return {"autoscaler": {"min": pool["min_size"] or 0, "max": pool["max_size"]}}
    return {"count": pool["count"]}


def gpu_entry(
    name: str,
    settings: ClaudieGpuPool,
    providers: Mapping[str, ClaudieProvider],
    problems: Problems,
) -> tuple[dict[str, Any], Pool]:
    """Raises Refused."""
    fields = entry(name, settings, providers, problems)
    if settings["provider"] not in providers:
        raise problems.refusal()
    cloud = providers[settings["provider"]]["type"]
    hardware = _hardware(cloud, settings, problems)
    # GCP needs this to attach the GPUs, and the autoscaler to scale from zero. Every pool gets it,
    # because Claudie does not let a pool gain it later.
    if hardware.gpu_count:
        fields["machineSpec"] = _present(
            {"nvidiaGpuCount": hardware.gpu_count, "nvidiaGpuType": hardware.gpu_type}
        )
    problems.refuse_if_any()
    spot = [_SPOT] if settings["spot"] else []
    pool = described_pool(
        name,
        "claudie",
        settings,
        problems,
        gpu=hardware.gpu,
        gpu_count=hardware.gpu_count,
        machine_types=[settings["server_type"]],
        min_size=settings["count"] or settings["min_size"] or 0,
        max_size=settings["count"] or settings["max_size"],
        labels={**settings["labels"], **{taint.key: taint.value for taint in spot}},
        taints=[*spot, *settings["taints"]],
    )
    # Claudie adds the spot label itself.
    labels = {key: value for key, value in pool.node_labels.items() if key != _SPOT.key}
    return {**fields, "labels": {**labels, **settings["labels"]}}, pool


def _hardware(cloud: str, pool: ClaudieGpuPool, problems: Problems) -> _Hardware:
    server_type, count = pool["server_type"], pool["gpu_count"]
    stated = cast(Gpu | None, pool["gpu"])
    if cloud != "gcp" and pool["gpu_type"]:
        message = f"On {cloud} the GPU comes with the server type."
        problems.add("gpu_type", message, "Remove gpu_type.")
    with problems.renaming(machine_type="server_type", instance_types="server_type"):
        if cloud == "gcp":
            found = resolve_accelerator(server_type, pool["gpu_type"], count, problems, gpu=stated)
            return _Hardware(found.gpu, found.count, found.type) if found else _Hardware()
        if cloud == "aws":
            instances = resolve_instances([server_type], problems, gpu=stated, gpu_count=count)
            return _Hardware(instances[0].gpu, instances[0].gpu_count) if instances else _Hardware()
    family = server_type.partition(".")[0]
    if "." not in server_type or not (
        family in _EXOSCALE_GPUS or (stated and family.startswith("gpu"))
    ):
        message = f"{server_type!r} is not an Exoscale type that is known to have a GPU."
        fix = f"Use a size of {listed(_EXOSCALE_GPUS)}, or state its gpu."
        problems.add("server_type", message, fix)
    if pool["max_size"] and count is None:
        message = f"The autoscaler must be told how many GPUs {server_type} has."
        problems.add("gpu_count", message, "Set gpu_count.")
    own = GPUS.get(_EXOSCALE_GPUS.get(family, ""))
    if stated and own and stated != own:
        problems.add("gpu", f"{server_type} has the {own.name}, not {stated.name}.", "Remove gpu.")
    return _Hardware(stated or own, count)
