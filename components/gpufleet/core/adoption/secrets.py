"""The values that `import` leaves out of a stack file, and the command that puts them back."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from gpufleet.core.chart.harmless import Place
from gpufleet.core.kube.commands import ON_CLUSTER
from gpufleet.core.values import SECRET, lookup, map_leaves

SECRETS_COMMAND = f"gpufleet import {ON_CLUSTER} --set-secrets"


def masked(value: Any) -> Any:
    return map_leaves(value, lambda leaf: leaf if isinstance(leaf, bool) else SECRET)


def without_secrets(value: Any, places: Collection[Place], place: Place = ()) -> Any:
    """A copy with a placeholder at each of the places."""
    if place in places:
        return SECRET
    if isinstance(value, Mapping):
        return {key: without_secrets(item, places, (*place, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [without_secrets(item, places, (*place, n)) for n, item in enumerate(value)]
    return value


def unset_secrets(
    given: Any, running: Any = None, place: Place = ()
) -> Iterator[tuple[Place, Any]]:
    """The place of each placeholder, with the running value that belongs there, or None."""
    if isinstance(given, Mapping):
        # A variable that has moved in its list must not get another variable's value.
        is_item = bool(place) and isinstance(place[-1], int)
        has_moved = is_item and given.get("name") not in (SECRET, lookup(running, "name"))
        is_same = isinstance(running, Mapping) and not has_moved
        for key, item in given.items():
            yield from unset_secrets(item, running.get(key) if is_same else None, (*place, key))
    elif isinstance(given, list):
        items = running if isinstance(running, list) else []
        for index, item in enumerate(given):
            yield from unset_secrets(item, next(iter(items[index:]), None), (*place, index))
    elif given == SECRET:
        yield place, running
