"""Finds where two sets of nested values differ."""

from collections.abc import Mapping
from typing import Any

from gpufleet.core.values import Opaque, Unknown


def changed_keys(old: Any, new: Any, path: str = "") -> list[str]:
    """Returns the paths at which `new` differs from `old`. A list counts as one value.

    A value that is not known yet counts as changed. A secret that cannot be read here counts as
    changed only if it is added or removed.
    """
    old, new = unless_empty(old), unless_empty(new)
    if isinstance(new, Unknown):
        return [path]
    if isinstance(old, Opaque) or isinstance(new, Opaque):
        return [path] if old is None or new is None else []
    if isinstance(old, Mapping | None) and isinstance(new, Mapping | None):
        old, new = old or {}, new or {}
        below = ((key, f"{path}.{key}" if path else key) for key in sorted({*old, *new}))
        return [it for key, at in below for it in changed_keys(old.get(key), new.get(key), at)]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [path] if any(map(changed_keys, old, new)) else []
    return [path] if old != new else []


def with_changes(base: Any, before: Any, after: Any) -> Any:
    """Returns `base`, changed in the way in which `after` differs from `before`."""
    if not changed_keys(before, after):
        return base
    if not all(isinstance(it, Mapping | None) for it in (base, before, after)):
        return after
    sides = [it or {} for it in (base, before, after)]
    changed = {key: with_changes(*(it.get(key) for it in sides)) for side in sides for key in side}
    return {key: value for key, value in changed.items() if value is not None}


def unless_empty(value: Any) -> Any:
    """Reads an empty list or mapping as absent, because Pulumi's state does not always keep one."""
    return None if value in ([], {}) else value
