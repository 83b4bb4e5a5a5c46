"""Helm values: nested mappings, addressed by dotted paths and merged as Helm merges them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

Values = dict[str, Any]

NFD = "node-feature-discovery"
SECRET = "[secret]"
"""The text that is printed in place of a secret."""
UNKNOWN = "[unknown]"
"""The text that a plan prints in place of a value that only a cloud or another stack knows."""
NOT_LOOKED_UP = "not-looked-up"
"""The text that a plan gives a program whose look-up cannot be unknown. It is valid in a name."""


class Setting(NamedTuple):
    key: str
    value: Any
    """None means the chart's default."""
    reason: str


class Opaque:
    """Stands for a value that is secret or not known yet. Rules pass over it."""

    def __repr__(self) -> str:
        return "[hidden]"


class Unknown(Opaque):
    """A value that another resource has yet to produce."""


def holds(value: Any, kind: type[Opaque]) -> bool:
    items = value.values() if isinstance(value, Mapping) else value
    if isinstance(value, Mapping | list | tuple):
        return any(holds(item, kind) for item in items)
    return isinstance(value, kind)


def merge(base: Mapping[str, Any], override: Mapping[str, Any]) -> Values:
    """Merges mappings key by key, as Helm does. Any other value, even a list or null, replaces."""
    merged = dict(base)
    for key, value in override.items():
        if isinstance(value, Mapping):
            below = merged.get(key)
            merged[key] = merge(below if isinstance(below, Mapping) else {}, value)
        else:
            merged[key] = value
    return merged


def lookup(values: Any, path: str | Sequence[str], default: Any = None) -> Any:
    """Returns the value at a path, which is either dotted text or a sequence of keys."""
    for part in path.split(".") if isinstance(path, str) else path:
        # Testing for a dict first is several times quicker, and doctor does this for each node.
        if not (type(values) is dict or isinstance(values, Mapping)) or part not in values:
            return default
        values = values[part]
    return values


def is_in(key: str, paths: str) -> bool:
    """Whether the key is one of the paths, or lies below one. Spaces separate the paths."""
    return any(f"{key}.".startswith(f"{path}.") for path in paths.split())


def nested(path: str | Sequence[str], value: Any) -> Values:
    """Puts a value at a path: `nested("a.b", 1)` is `{"a": {"b": 1}}`."""
    head, *rest = path.split(".") if isinstance(path, str) else path
    return {head: nested(rest, value) if rest else value}


def without(values: Mapping[str, Any], path: str | Sequence[str]) -> Values:
    head, *rest = path.split(".") if isinstance(path, str) else path
    if rest and isinstance(values.get(head), Mapping):
        return {**values, head: without(values[head], rest)}
    return {key: value for key, value in values.items() if rest or key != head}


def leaves(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping) and value:
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, Mapping):
        return {str(key): map_leaves(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_leaves(item, change) for item in value]
    return change(value)


def all_leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(value, found.append)
    return found


def from_pulumi(value: Any) -> Any:
    """Restores whole numbers, which Pulumi passes around as floats."""
    return map_leaves(value, lambda v: int(v) if isinstance(v, float) and v.is_integer() else v)


def shown(value: Any) -> Any:
    """Replaces each secret or unknown value with text, so that the result can be printed."""
    return map_leaves(value, lambda leaf: repr(leaf) if isinstance(leaf, Opaque) else leaf)


def mappings_in(value: Any) -> list[Mapping[str, Any]]:
    """Returns the mappings in a list, and nothing if the value is not a list."""
    return [item for item in value if isinstance(item, Mapping)] if isinstance(value, list) else []


def texts_in(value: Any) -> list[str]:
    """Returns the strings in a list, and nothing if the value is not a list."""
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []


def env_list(variables: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [{"name": name, "value": value} for name, value in variables.items()]


class Placeholder(Opaque):
    """Text such as `${NAME}`, which is replaced by a value of any type before it is used."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text


def as_text(value: Any) -> Any:
    if isinstance(value, bool | int | float):
        return str(value).lower()
    return value
