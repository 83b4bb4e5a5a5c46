"""The arguments of IbmGpuWorkerPool, and the pool that they describe."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Literal, Required, cast
from urllib.parse import urlsplit

from typing_extensions import TypedDict

from gpufleet.arguments.pools import (
    OperatorDriverSettings,
    Pool,
    PoolComponentSettings,
    described_pool,
    with_gpu_taint,
)
from gpufleet.arguments.types import GpuModel, Identifier, Labels, Text
from gpufleet.arguments.validation import default, strict_keys
from gpufleet.core.catalog.gpus import Gpu
from gpufleet.core.catalog.platforms import PLATFORMS
from gpufleet.core.findings import Problems
from gpufleet.ibm.flavors import read_flavor

PLATFORM = PLATFORMS["openshift"]
_LOOPBACK = ("127.0.0.1", "::1", "localhost")


class IbmPoolSettings(PoolComponentSettings, OperatorDriverSettings, total=False):
    flavor: Required[str]
    """A flavor with NVIDIA GPUs, such as `gx3.16x80.l4`. A change replaces the pool."""
    zones: Required[Mapping[str, Identifier]]
    """Each zone, with the ID of its subnet: `{"us-south-1": "0717-..."}`."""
    os: Annotated[Literal["RHCOS", "RHEL_9_64", "REDHAT_8_64"], default("RHCOS")]
    """The workers' system. A change replaces the pool; to keep GPUs, [migrate](migration.md)."""
    size_per_zone: Annotated[int, default(1, ge=0)]
    """Workers in each zone. Left alone while IBM's autoscaler manages the pool."""
    gpu: Annotated[GpuModel | None, default(None)]
    """The GPU of a flavor that gpufleet does not know."""
    adopt: Annotated[Text | None, default(None)]
    """The name of an existing worker pool to manage, and in the end delete, in place of a new one.
    Its flavor, system and zones must be as given."""
    wait_minutes: Annotated[float, default(90, gt=0)]
    """How long workers may take to come or go."""


@strict_keys
class IbmClusterArgs(TypedDict, total=False):
    cluster_name: Required[Identifier]
    """The name or ID of an existing OpenShift cluster on VPC."""
    vpc_id: Required[Identifier]
    """The cluster's VPC."""
    resource_group_id: Annotated[Identifier | None, default(None)]
    """The cluster's resource group. Default: IBM looks it up."""
    api_key: Annotated[Identifier | None, default(None)]
    """The IBM Cloud API key, which is kept secret. Default: `IBMCLOUD_API_KEY` or `IC_API_KEY`,
    which is then never stored."""
    endpoint: Annotated[str, default("https://containers.cloud.ibm.com/global")]
    """The Kubernetes Service API, such as a private endpoint."""
    iam_endpoint: Annotated[str, default("https://iam.cloud.ibm.com")]
    """Where the API key is exchanged for a token."""


class IbmGpuWorkerPoolArgs(IbmPoolSettings, IbmClusterArgs, total=False):
    temporary_labels: Annotated[Labels, default({})]
    """Labels that the rules do not judge. GpuOsMigration sets them."""


def describe(name: str, args: IbmGpuWorkerPoolArgs, problems: Problems) -> Pool:
    flavor = read_flavor(args["flavor"], cast(Gpu | None, args["gpu"]), problems)
    _check_zones(args["zones"], problems)
    _check_endpoint("endpoint", args["endpoint"], problems)
    _check_endpoint("iam_endpoint", args["iam_endpoint"], problems)
    size = args["size_per_zone"] * len(args["zones"])
    pool = described_pool(
        name,
        PLATFORM.name,
        args,
        problems,
        machine_types=[args["flavor"]],
        min_size=size,
        max_size=size,
        gpu=flavor.gpu,
        gpu_count=flavor.gpu_count,
        taints=with_gpu_taint(args["taints"]),
    )
    for key, count in Counter(taint.key for taint in pool.taints).items():
        if count > 1:
            message = f"IBM keeps one taint for each key, and {key} has {count}."
            problems.add("taints", message, "Keep one of them.")
    return pool


def _check_zones(zones: Mapping[str, object], problems: Problems) -> None:
    fix = "Give zones of the cluster's region, each with its subnet: {us-south-1: 0717-...}."
    if not zones:
        problems.add("zones", "A pool with no zone has no workers.", fix)
    elif malformed := [zone for zone in zones if not re.fullmatch(r"[a-z]+-[a-z]+-\d", zone)]:
        problems.add("zones", f"{malformed[0]!r} is not a VPC zone.", fix)
    elif len({zone.rpartition("-")[0] for zone in zones}) > 1:
        problems.add("zones", "The zones are in different regions.", fix)


def _check_endpoint(setting: str, url: str, problems: Problems) -> None:
    try:
        parts = urlsplit(url)
        is_local = parts.scheme == "http" and parts.hostname in _LOOPBACK
        is_safe = parts.scheme == "https" or is_local
        is_usable = parts.hostname and not parts.username and is_safe
    except ValueError:
        is_usable = False
    if not is_usable:
        message = "Credentials go to this address, and it is not a plain https URL."
        problems.add(setting, message, "Give https://host/path, with no login in it.")
