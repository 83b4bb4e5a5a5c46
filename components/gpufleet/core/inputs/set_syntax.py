"""The syntax of Helm's `--set` options, such as `toolkit.env[0].name=A,nfd.enabled=false`."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gpufleet.core.helm_yaml import read_float
from gpufleet.core.patterns import regex
from gpufleet.core.values import Placeholder, as_text
from gpufleet.core.yaml_text import MAX_DEPTH

Steps = tuple[str | int, ...]
"""The path that a name stands for: `env[0].name` is `("env", 0, "name")`."""

# Helm's own limits.
_MAX_INDEX = 65_536
_MAX_STEPS = 31

_KEY = regex(r"(?:\\.|[^\\=\[,.])*", re.DOTALL)
_LITERAL_KEY = regex(r"[^=\[.]*")
_INDEX = regex(r"\[\+?([0-9]{1,9})\]")
_VALUE = regex(r"(?:\\.?|[^\\,])*", re.DOTALL)
_ITEM = regex(r"(?:\\.|[^\\,}])*", re.DOTALL)
_SPACE = regex(r"\s*")
_WORDS = {"true": True, "false": False, "null": None, "0": 0}


class BadSetting(Exception):
    """Says why Helm would reject the option. It never quotes a value, which may be secret."""


class Assignment(NamedTuple):
    steps: Steps
    value: Any


def typed(text: str) -> Any:
    """Converts a value as `--set` does. Unlike in a values file, 1.5, 007 and `no` stay strings."""
    if re.fullmatch(r"[-+][0-9]{1,19}|[1-9][0-9]{0,18}", text) and -(2**63) <= int(text) < 2**63:
        return int(text)
    return _WORDS.get(text.lower(), text)


def read_settings(text: str, convert: Callable[[str], Any] = typed) -> Iterator[Assignment]:
    """Parses `--set`. `convert` is `str` for `--set-string`, and reads a file for `--set-file`."""
    at = 0
    while at < len(text):
        steps, at = _read_name(text, at)
        if text.startswith("{", at):
            items = []
            while text[at] != "}":
                item, at = _take(_ITEM, text, at + 1)
                items.append(convert(item))
                if text[at : at + 1] not in (",", "}"):
                    raise BadSetting(f"the list for {name_of(steps)} does not end with }}")
            at += 2 if text.startswith("},", at) else 1
            yield Assignment(steps, items)
        else:
            item, at = _take(_VALUE, text, at)
            at += 1
            yield Assignment(steps, convert(item))


def read_json_settings(text: str) -> Iterator[Assignment]:
    at = 0
    while at < len(text):
        steps, at = _read_name(text, at)
        value, at = None, _take(_SPACE, text, at)[1]
        if text[at : at + 1] not in ("", ","):
            value, at = read_json(text, at, f"the value of {name_of(steps)}")
            at = _take(_SPACE, text, at)[1]
        at += text.startswith(",", at)
        yield Assignment(steps, value)


def read_json(text: str, at: int, what: str) -> tuple[Any, int]:
    """Parses the JSON value that starts at an offset. Returns it and the offset of its end."""

    def refuse(word: str) -> None:
        raise ValueError(word)

    decoder = json.JSONDecoder(parse_float=read_float, parse_constant=refuse)
    try:
        value, end = decoder.raw_decode(text, at)
    except ValueError:
        raise BadSetting(f"{what} is not JSON") from None
    except RecursionError:
        raise BadSetting(f"{what} is nested more than {MAX_DEPTH} deep") from None
    level = [value]
    for _ in range(MAX_DEPTH):
        nests = (v.values() if isinstance(v, dict) else v for v in level if type(v) in (dict, list))
        level = [item for nest in nests for item in nest]
    if level:
        raise BadSetting(f"{what} is nested more than {MAX_DEPTH} deep")
    return value, end


def read_literal_setting(text: str) -> Iterator[Assignment]:
    """Parses `--set-literal`, in which commas and backslashes are ordinary characters."""
    steps, at = _read_name(text, 0, _LITERAL_KEY)
    yield Assignment(steps, text[at:])


def with_commas_escaped(value: Any) -> Any:
    """Escapes the commas in a parameter's value as most tools do, except in a list like `{a,b}`."""
    if not isinstance(value, str) or (value.startswith("{") and value.endswith("}")):
        return value
    return re.sub(r"(?<!\\),", r"\\,", value)


def steps_of(name: str) -> Steps:
    return _read_name(f"{name}=", 0)[0]


def _take(pattern: re.Pattern[str], text: str, at: int) -> tuple[str, int]:
    match = pattern.match(text, at)
    assert match, "every pattern here matches the empty string"
    is_literal = pattern is _LITERAL_KEY
    return match[0] if is_literal else re.sub(r"(?s)\\(.?)", r"\1", match[0]), match.end()


def _read_name(text: str, start: int, pattern: re.Pattern[str] = _KEY) -> tuple[Steps, int]:
    """Parses the name that starts at an offset. Returns its steps and the offset after its `=`."""
    steps: list[str | int] = []
    at = start
    while True:
        key, at = _take(pattern, text, at)
        steps.append(key)
        while index := _INDEX.match(text, at):
            if int(index[1]) > _MAX_INDEX:
                raise BadSetting(f"an index of {key} is over {_MAX_INDEX:,}")
            steps.append(int(index[1]))
            at = index.end()
        if len(steps) > _MAX_STEPS:
            raise BadSetting(f"a name has more than {_MAX_STEPS} parts")
        mark, at = text[at : at + 1], at + 1
        if mark == "=" and key:
            return tuple(steps), at
        if mark == "." and key:
            continue
        if start:
            raise BadSetting("what follows a comma is not name=value; write \\, for a comma itself")
        raise BadSetting("it is not name=value, with a name such as toolkit.env[0].name")


def name_of(steps: Sequence[str | int]) -> str:
    parts = (f"[{s}]" if isinstance(s, int) else "." + s.replace(".", "\\.") for s in steps)
    return "".join(parts)[1:]


def assigned(old: Any, steps: Sequence[str | int], value: Any) -> Any:
    """Returns a copy of `old` that has the value at that path."""
    if not steps:
        return value
    if isinstance(old, Placeholder):
        return old  # The rest of it is still unknown.
    step = steps[0]
    if isinstance(step, int):
        items = list(old) if isinstance(old, list) else []
        items += [None] * (step + 1 - len(items))
        items[step] = assigned(items[step], steps[1:], value)
        return items
    section = old if isinstance(old, Mapping) else {}
    return {**section, step: assigned(section.get(step), steps[1:], value)}


def as_parameters(value: Any, steps: Steps = ()) -> Iterator[tuple[str, str]]:
    """Yields the `--set` names and values that would produce this value."""
    if isinstance(value, Mapping | list):
        for step, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from as_parameters(item, (*steps, step))
    else:
        yield name_of(steps), "null" if value is None else str(as_text(value))
