"""Values from one place in the input: where a key stands there, and how a fix is written there."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gpufleet.core import yaml_text
from gpufleet.core.helm_yaml import read_scalar
from gpufleet.core.values import Values, as_text, nested, shown

Form = Callable[[Mapping[str, Any]], Values]
"""Turns values into what must be written in one place to set them."""


class ValuesLayer(NamedTuple):
    """Later layers win."""

    file: str
    values: Mapping[str, Any]
    written: Any
    """The mapping as it stands in the file, which knows its lines."""
    form: Form = dict
    line: int | None = None
    is_parameter: bool = False

    def deepest(self, parts: Sequence[str]) -> tuple[int, int | None]:
        """How much of the path is written here, and the line where that ends."""
        level, depth, line = self.written, 0, self.line
        for part in parts:
            if not isinstance(level, Mapping) or part not in level:
                # A parameter is no home for the keys beside its own.
                return (-1 if self.is_parameter else depth), line
            line = getattr(level, "lines", {}).get(part, line)
            level, depth = level[part], depth + 1
        return depth, line


def under(path: str, outer: Form = dict) -> Form:
    return lambda patch: outer(nested(path, patch) if path else patch)


def as_string_at(path: str) -> Form:
    return lambda patch: nested(path, yaml_text.dump(shown(patch)))


def as_parameters(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """The names and values with which `--set` gives these values."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from as_parameters(item, (name and f"{name}.") + key.replace(".", "\\."))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from as_parameters(item, f"{name}[{index}]")
    else:
        yield name, "null" if value is None else str(as_text(value))


def with_parameter(current: Values, name: str, value: Any, force_string: bool = False) -> Values:
    """What one `--set` changes. A list is given whole, since layers replace lists."""
    if isinstance(value, str) and not force_string:
        # --set knows fewer types than a values file does.
        is_typed = re.fullmatch(r"(?i)true|false|null|0|-?[1-9]\d*", value)
        value = read_scalar(value.lower()) if is_typed else value
    steps = re.findall(r"\[(\d{1,3})\]|((?:\\\.|[^.\[])+)", name)[:100]

    def changed(old: Any, remaining: Sequence[tuple[str, str]], in_list: bool) -> Any:
        if not remaining:
            return value
        index, key = remaining[0]
        if index:
            items = list(old) if isinstance(old, list) else []
            items += [None] * (int(index) + 1 - len(items))
            items[int(index)] = changed(items[int(index)], remaining[1:], True)
            return items
        key, section = key.replace("\\.", "."), old if isinstance(old, Mapping) else {}
        return {
            **(section if in_list else {}),
            key: changed(section.get(key), remaining[1:], in_list),
        }

    return dict(changed(current, steps, False)) if steps and steps[0][1] else {}
