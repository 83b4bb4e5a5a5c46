"""The sources of a Helm release's values: where each key is written, and how to fix it there."""

import re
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
"""Wraps a fix in the form that its file needs, such as under `spec.values` in a HelmRelease."""


class ValuesLayer(NamedTuple):
    """The values from one source, such as a file or a `--set`. A later layer overrides it."""

    place: Place
    values: Mapping[str, Any]
    written: Any
    """The mapping as it is written in the file, which knows the line of each key."""
    form: Form = dict
    assignment: Assignment | None = None
    """Set if the layer is a `--set`, which can change one item of a list and keep the others."""

    def deepest(self, parts: Sequence[str]) -> tuple[int, Place]:
        """Returns how many parts of a key's path this layer has, and where the last one is."""
        level, depth, place = self.written, 0, self.place
        for part in parts:
            if not isinstance(level, Mapping) or part not in level:
                # A finding about another key must not point at this parameter.
                return (-1 if self.assignment else depth), place
            level, depth, place = level[part], depth + 1, place_in(level, part, place)
        return depth, place


class Gap(NamedTuple):
    """Takes the place of a layer whose values could not be read, such as those in a Secret."""

    what: str
    place: Place
    name: str | None = None
    """The name of the missing file or object. A file of this name on the command line fills it."""

    @property
    def pattern(self) -> str:
        """A glob that matches any file that the name could stand for, if it is a template."""
        name = re.sub(r"\{\{.*?\}\}|\$\{.*?\}", "*", self.name or "")
        return "*/" + name.rpartition("/")[2][:200].replace("[", "[[]")


def place_in(holder: Any, key: str, default: Place) -> Place:
    """Returns where a key of `holder` is written, or `default` if that is not known."""
    return holder.places.get(key, default) if isinstance(holder, Located) else default


def under(path: str | Sequence[str], outer: Form = dict) -> Form:
    """Makes a Form that nests a fix under the path."""
    return lambda patch: outer(nested(path, patch))


def as_string_at(path: str) -> Form:
    """Makes a Form that writes a fix as a string of YAML at the path."""
    return lambda patch: nested(path, yaml_text.dump(shown(patch)))


def among_parameters(key: str, parameters: Any, outer: Form = dict) -> Form:
    """Makes a Form that writes a fix into a list of `name` and `value` items.

    The fix replaces the list, so it repeats the other items. If one of them may be a secret, no fix
    is shown.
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
    # An overridden parameter would be printed without being judged, so no name may repeat.
    return len({steps for steps, _ in named}) == len(named) and is_harmless(values)
