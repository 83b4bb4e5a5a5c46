"""The values that `import` leaves out of what it writes, and the command that puts them back."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import count
from typing import Any

from gpufleet.core.chart.harmless import Place
from gpufleet.core.kube.commands import ON_CLUSTER
from gpufleet.core.values import SECRET, lookup, map_leaves

SECRETS_COMMAND = f"gpufleet import {ON_CLUSTER} --set-secrets"
SECRETS_KEY = "secrets"
"""The config key under which a project from `import --project` keeps them, each by its name."""

_MOST_WORDS = 8


def masked(value: Any) -> Any:
    return map_leaves(value, lambda leaf: leaf if isinstance(leaf, bool) else SECRET)


def without_secrets(value: Any, places: Collection[Place]) -> Any:
    """A copy with a placeholder at each of the places."""
    return with_replacements(value, dict.fromkeys(places, SECRET))


def with_replacements(value: Any, by_place: Mapping[Place, Any], place: Place = ()) -> Any:
    if place in by_place:
        return by_place[place]
    if isinstance(value, Mapping):
        return {key: with_replacements(it, by_place, (*place, key)) for key, it in value.items()}
    if isinstance(value, list):
        return [with_replacements(it, by_place, (*place, n)) for n, it in enumerate(value)]
    return value


def names_of(places: Iterable[Place], shown: Any) -> dict[Place, str]:
    """Gives each place a Python identifier, such as `driver_env_https_proxy`.

    :param shown: The values with placeholders, so that no name is made from a secret.
    """
    places_by_name: dict[str, Place] = {}
    for place in sorted(places, key=repr):
        words = re.findall("[a-z0-9]+", " ".join(_words(place, shown)).lower())
        words = words[-_MOST_WORDS:]
        name = "_".join(words)
        # One word may be a keyword or the name of a type.
        name = stem = name if len(words) > 1 and name[0].isalpha() else f"value_{name}"
        numbered = (f"{stem}_{number}" for number in count(2))
        while name in places_by_name:
            name = next(numbered)
        places_by_name[name] = place
    return {place: name for name, place in places_by_name.items()}


def _words(place: Place, shown: Any) -> Iterator[str]:
    """Calls a variable by its name, which stays the same if it moves in its list."""
    for step in place:
        shown = shown[step]
        if isinstance(step, int):
            name = lookup(shown, "name")
            yield name if isinstance(name, str) and name != SECRET else str(step)
        elif step != "value":
            yield re.sub("(?<=[a-z])(?=[A-Z])", " ", step)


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
