"""Whether a value is of the kind that a chart key takes."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from gpufleet.core.chart.keys import Key, Kind
from gpufleet.core.helm_yaml import read_scalar
from gpufleet.core.kube.durations import milliseconds
from gpufleet.core.kube.taints import CLOUD_EFFECTS
from gpufleet.core.text import described, did_you_mean, listed, nearest
from gpufleet.core.values import Opaque, Placeholder, as_text, holds

TOLERATION_FIELDS = ("key", "operator", "value", "effect", "tolerationSeconds")


class Mistake(NamedTuple):
    message: str
    """Follows the key's name."""
    fix: str
    corrected: Any = None
    fatal: bool = True


def _is_text(value: Any) -> bool:
    return isinstance(value, str | Opaque)


def _is_int(value: Any) -> bool:
    return type(value) is int or (type(value) is float and value.is_integer())


def _is_list_of(accepts: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list) and all(map(accepts, value))


def _is_mapping(value: Any) -> bool:
    return isinstance(value, Mapping)


_ACCEPTS: Mapping[Kind, Callable[[Any], bool]] = {
    Kind.BOOL: lambda value: isinstance(value, bool),
    Kind.TEXT: _is_text,
    Kind.INT: _is_int,
    Kind.SCALAR: lambda value: _is_text(value) or type(value) in (int, float),
    Kind.DURATION: lambda value: isinstance(value, Opaque) or milliseconds(value) is not None,
    Kind.NAMES: _is_list_of(_is_text),
    Kind.TEXT_MAP: _is_mapping,
    Kind.ENV: _is_list_of(_is_mapping),
    Kind.TOLERATIONS: _is_list_of(_is_mapping),
    Kind.LIST: lambda value: isinstance(value, list),
    Kind.MAP: _is_mapping,
    Kind.ANY: lambda _: True,
}


def typed(value: Any, key: Key) -> Any:
    """A quoted boolean or number, as it reads once a template has pasted it without its quotes."""
    if isinstance(value, str) and key.kind in (Kind.BOOL, Kind.INT):
        unquoted = read_scalar(value)
        return unquoted if _ACCEPTS[key.kind](unquoted) else value
    return value


def mistakes_in(value: Any, key: Key) -> Iterator[Mistake]:
    if value is None or (value in ([], {}, "") and not key.default and key.kind is not Kind.BOOL):
        return  # The chart skips an empty value, whatever its type.
    if isinstance(value, Placeholder):
        return
    if key.allowed and _is_text(value):
        yield from _choice_mistakes(value, key)
    elif not _ACCEPTS[key.kind](value):
        yield _wrong_kind(value, key)
    elif key.minimum is not None and value < key.minimum:
        yield Mistake(f"is {value}, below its minimum.", f"Use {key.minimum} or more.")
    elif key.kind is Kind.TEXT_MAP:
        yield from _text_map_mistakes(value)
    elif key.kind is Kind.ENV:
        yield from _env_mistakes(value)
    elif key.kind is Kind.TOLERATIONS:
        for toleration in value:
            yield from _toleration_mistakes(toleration)


def _wrong_kind(value: Any, key: Key) -> Mistake:
    if isinstance(value, Opaque):
        return Mistake(
            "decides what is installed, so it cannot be an Output.", "Give a plain value."
        )
    message = f"must be {key.kind}, not {described(value)}."
    if (unquoted := typed(value, key)) is not value:
        return Mistake(message, "Remove the quotes.", unquoted, fatal=False)
    if isinstance(value, bool) and (word := "on" if value else "off") in key.allowed:
        return Mistake(message, f'Write "{word}" in quotes: without them it is a boolean.', word)
    if key.allowed:
        return Mistake(message, f"Use one of: {listed(map(repr, key.allowed))}.")
    if key.kind is Kind.TEXT and _is_text(as_text(value)):
        return Mistake(message, "Put it in quotes.", as_text(value))
    if key.kind is Kind.NAMES and isinstance(value, list):
        names = [item.get("name") if _is_mapping(item) else as_text(item) for item in value]
        return Mistake(message, "List plain strings.", names if all(map(_is_text, names)) else None)
    return Mistake(message, f"Give {key.kind}.")


def _choice_mistakes(value: Any, key: Key) -> Iterator[Mistake]:
    if isinstance(value, str) and value not in key.allowed:
        yield Mistake(
            f"cannot be {value!r}.",
            f"{did_you_mean(value, key.allowed)}Use one of: {listed(map(repr, key.allowed))}.",
            nearest(value, key.allowed),
            fatal=value != "",
        )


def _text_map_mistakes(mapping: Mapping[str, Any]) -> Iterator[Mistake]:
    for name, value in mapping.items():
        if _is_mapping(value) or isinstance(value, list):
            yield Mistake(f"must hold a string under {name!r}.", f"Write `{name}: |` above it.")
        elif value is not None and not _is_text(value):
            message = f"must hold a string under {name!r}, not {described(value)}."
            yield Mistake(message, "Put it in quotes.", {name: as_text(value)})


def _env_mistakes(entries: list[Mapping[str, Any]]) -> Iterator[Mistake]:
    for entry in entries:
        name, value = entry.get("name"), entry.get("value")
        if not name or not _is_text(name):
            yield Mistake("has an entry with no name.", "Give each entry a name and a value.")
        elif extra := [field for field in entry if field not in ("name", "value")]:
            message = f"gives {name} the field {extra[0]}, which the CRD does not have."
            yield Mistake(message, "Use name and value alone.")
        elif value is not None and not _is_text(value):
            corrected = [{field: as_text(item) for field, item in e.items()} for e in entries]
            message = f"gives {name} {described(value)} as its value, which is not a string."
            yield Mistake(message, "Put it in quotes.", corrected)


def _choice(value: Any, written: Callable[[Any], str] = repr) -> str:
    return written(value) if _is_text(value) else described(value)


def _toleration_mistakes(toleration: Mapping[str, Any]) -> Iterator[Mistake]:
    key, operator, value, effect = (toleration.get(field) for field in TOLERATION_FIELDS[:4])
    which = f"has a toleration for {_choice(key, str) if key else 'every key'}"
    for field, given in toleration.items():
        if field not in TOLERATION_FIELDS:
            fix = f"{did_you_mean(str(field), TOLERATION_FIELDS)}Correct or remove it."
            yield Mistake(f"{which} with the unknown field {field!r}.", fix, fatal=False)
        elif field != "tolerationSeconds" and given is not None and not _is_text(given):
            yield Mistake(f"{which} whose {field} is not a string.", "Put it in quotes.")
    if holds([operator, effect], Placeholder):
        return
    if operator not in (None, "", "Equal", "Exists"):
        yield Mistake(f"{which} with the operator {_choice(operator)}.", "Use Equal or Exists.")
    elif operator == "Exists" and value not in (None, ""):
        yield Mistake(f"{which} with both Exists and a value.", "Remove the value.")
    elif operator != "Exists" and not key:
        yield Mistake("has a toleration with no key.", "Give it a key, or the operator Exists.")
    if effect not in (None, "", *CLOUD_EFFECTS):
        yield Mistake(
            f"{which} with the effect {_choice(effect)}.", f"Use {listed(CLOUD_EFFECTS)}."
        )
