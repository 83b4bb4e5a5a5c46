"""Values from one place in the input: where a key stands there, and how a fix is written there."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from gpufleet.core import yaml_text
from gpufleet.core.chart.harmless import is_harmless
from gpufleet.core.helm_yaml import Located, Place
from gpufleet.core.inputs.recognition import is_our_key
from gpufleet.core.inputs.set_syntax import (
    Assignment,
    BadSetting,
    as_parameters,
    assigned,
    steps_of,
)
from gpufleet.core.values import Values, mappings_in, nested, shown

Form = Callable[[Mapping[str, Any]], Values]
"""Turns values into what must be written in one place to set them."""


class ValuesLayer(NamedTuple):
    """Later layers win."""

    place: Place
    values: Mapping[str, Any]
    written: Any
    """The mapping as it stands in the file, which knows its places."""
    form: Form = dict
    assignment: Assignment | None = None
    """Set for a parameter, which can change one item of a list where values replace the list."""

    def deepest(self, parts: Sequence[str]) -> tuple[int, Place]:
        """How much of the path is written here, and the place where that ends."""
        level, depth, place = self.written, 0, self.place
        for part in parts:
            if not isinstance(level, Mapping) or part not in level:
                # A parameter is no home for the keys beside its own.
                return (-1 if self.assignment else depth), place
            level, depth, place = level[part], depth + 1, place_in(level, part, place)
        return depth, place


class Gap(NamedTuple):
    """Stands among the layers for values that were not read."""

    what: str
    place: Place
    name: str | None = None
    """The name of the file or object, by which a file that the user passes is matched to it."""


def place_in(holder: Any, key: str, default: Place) -> Place:
    return holder.places.get(key, default) if isinstance(holder, Located) else default


def under(path: str | Sequence[str], outer: Form = dict) -> Form:
    return lambda patch: outer(nested(path, patch))


def as_string_at(path: str) -> Form:
    return lambda patch: nested(path, yaml_text.dump(shown(patch)))


def among_parameters(key: str, parameters: Any, outer: Form = dict) -> Form:
    """For a list of names and values. A fix replaces the list, so it repeats the other items.

    There is no fix to show if one of those items may be a secret.
    """

    def form(patch: Mapping[str, Any]) -> Values:
        changed = dict(as_parameters(patch))
        kept = [item for item in mappings_in(parameters) if str(item.get("name")) not in changed]
        items = kept + [{"name": n, "value": v} for n, v in changed.items()]
        return outer({key: items}) if _are_harmless(items) else {}

    return form


def _are_harmless(parameters: Sequence[Mapping[str, Any]]) -> bool:
    values: Any = {}
    try:
        named = [(steps_of(str(item.get("name"))), item) for item in parameters]
    except BadSetting:
        return False
    for steps, item in named:
        own = steps[1:] if is_our_key(steps[0]) else steps
        values = assigned(values, own, item.get("values") or item.get("value"))
    # A parameter that a later one overrides is printed too, but is not among the values.
    return len({steps for steps, _ in named}) == len(named) and is_harmless(values)
