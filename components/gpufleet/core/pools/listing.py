"""The annotation in which a release tells `doctor` what the nodes cannot show about its pools.

That is the name of a pool whose nodes do not carry it, and a pool that may have no node at all.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeGuard

from gpufleet.core.kube.labels import POOL, is_dns_label, is_value
from gpufleet.core.kube.objects import Object, annotations_of
from gpufleet.core.pools.pool import Pool

POOL_LIST = "gpufleet.io/pools"
"""An annotation of the release's namespace."""


class ListedPool(NamedTuple):
    selector: Mapping[str, str]
    from_zero: bool = False
    """It may have no node, and only an autoscaler would start one."""


def pool_list(pools: Iterable[Pool]) -> dict[str, str]:
    """Returns the annotation, or none if the nodes show everything."""
    entries: dict[str, Any] = {}
    for pool in pools:
        if pool.needs_autoscaler_to_start:
            entries[pool.name] = {"from_zero": True}
        elif pool.node_selector != {POOL: pool.name}:
            entries[pool.name] = {"selector": pool.node_selector}
    return {POOL_LIST: json.dumps(entries, sort_keys=True)} if entries else {}


def listed_pools(namespace: Object | None) -> dict[str, ListedPool]:
    """Reads the annotation. Anyone may have edited it, so what is malformed is passed over."""
    try:
        entries = json.loads(annotations_of(namespace).get(POOL_LIST, "{}"))
    except (ValueError, RecursionError):
        return {}
    found = {}
    for name, entry in entries.items() if isinstance(entries, dict) else ():
        selector = entry.get("selector", {POOL: name}) if isinstance(entry, dict) else None
        if is_dns_label(name) and _is_selector(selector):
            found[name] = ListedPool(selector, entry.get("from_zero") is True)
    return found


def _is_selector(value: Any) -> TypeGuard[dict[str, str]]:
    return isinstance(value, dict) and bool(value) and all(map(is_value, value.values()))
