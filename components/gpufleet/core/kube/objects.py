"""What any object read from a cluster says about itself."""

from collections.abc import Mapping
from typing import Any

from gpufleet.core.values import lookup, mappings_in

Object = Mapping[str, Any]


def name_of(item: Object) -> str:
    return str(item["metadata"]["name"])


def namespace_of(item: Object) -> str:
    return str(item["metadata"]["namespace"])


def condition(item: Object, kind: str) -> Object:
    conditions = mappings_in(lookup(item, "status.conditions"))
    return next((found for found in conditions if found.get("type") == kind), {})


def is_ready(item: Object) -> bool:
    return condition(item, "Ready").get("status") == "True"


def is_leaving(item: Object) -> bool:
    return "deletionTimestamp" in item["metadata"]


def last_change(item: Object) -> str | None:
    """When a node or a pod was created, or last became ready or unready."""
    times = (
        item["metadata"].get("creationTimestamp"),
        condition(item, "Ready").get("lastTransitionTime"),
    )
    return max(filter(None, times), default=None)
