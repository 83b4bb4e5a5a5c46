"""The arguments of GpuOperatorRelease that only OpenShift has, and those that it lacks."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import pulumi
from typing_extensions import TypedDict

from gpufleet.arguments.types import DottedName
from gpufleet.arguments.validation import default, strict_keys
from gpufleet.core.findings import Problems
from gpufleet.core.pools.pool import Pool
from gpufleet.openshift import olm

_SHAPE_THE_POLICY = (
    *("values", "service_monitor_labels", "service_monitor_interval", "vgpu_license"),
    *("registry", "registry_login", "image_pull_secrets", "alerts"),
)


@strict_keys
class OpenShiftSettings(TypedDict, total=False):
    existing_operator: Annotated[bool, default(False)]
    """OpenShift: the operator and NFD are installed already. Add the ClusterPolicy and drivers."""
    existing_policy: Annotated[bool, default(False)]
    """OpenShift: the ClusterPolicy exists too. gpufleet only checks it against the pools."""
    catalog_source: Annotated[DottedName | None, default(None)]
    """OpenShift: the operator's CatalogSource. Default: `certified-operators`."""
    nfd_catalog_source: Annotated[DottedName | None, default(None)]
    """OpenShift: NFD's CatalogSource. Default: `redhat-operators`."""


def check_settings(args: Mapping[str, Any], pools: Sequence[Pool], problems: Problems) -> None:
    def refuse(settings: Sequence[str], reason: str, fix: str = "Remove it.") -> None:
        given = (it for it in settings if isinstance(args.get(it), pulumi.Output) or args.get(it))
        for setting in given:
            problems.add(setting, f"It would have no effect: {reason}.", fix)

    if not pools[0].platform.uses_olm:
        refuse([*OpenShiftSettings.__annotations__], "the pools are not on OpenShift")
        return
    refuse(
        ["chart", "chart_login"], "OpenShift installs no chart", "For a mirror, set catalog_source."
    )
    fix = "To keep what runs, set existing_operator or existing_policy."
    refuse(["release_name", "adopt"], "OpenShift has no Helm release", fix)
    if args["existing_operator"] or args["existing_policy"]:
        refuse(["catalog_source", "nfd_catalog_source"], "the operator is installed already")
    if not args["existing_policy"]:
        for key in olm.chart_only_keys(args["values"]):
            message = "Only NVIDIA's chart reads this, and OpenShift installs no chart."
            problems.add(key, message, "Remove it from values.")
        return
    fix = "Remove it, or let gpufleet own the ClusterPolicy."
    refuse(_SHAPE_THE_POLICY, "with existing_policy, gpufleet changes nothing", fix)
    for pool in pools:
        for setting in ("sharing", "vgpu_manager_image"):
            if getattr(pool, setting):
                message = f"With existing_policy, nothing would set this up on pool {pool.name!r}."
                problems.add(setting, message, fix)
