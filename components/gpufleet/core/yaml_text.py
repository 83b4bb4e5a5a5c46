"""Reads and writes YAML as Go programs such as Pulumi do, and limits the size of what is read.

PyYAML alone reads the PCI address 0000:01:00.0 as the number 60, and writes the string 1e3
in a way that Go reads as a number.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import yaml

_TAG = "tag:yaml.org,2002:"
NULL = re.compile(r"^(?:~|null|Null|NULL|)$")
BOOL = re.compile(r"^(?:true|True|TRUE|false|False|FALSE)$")
OLD_BOOL = re.compile(r"^(?:[yYnN]|yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF)$")
INT = re.compile(r"^[-+]?(?:0[xX][0-9a-fA-F_]+|0[oO]?[0-7_]+|0[bB][01_]+|0|[1-9][0-9_]*)$")
FLOAT = re.compile(r"^[-+]?(?:\.[0-9]+|[0-9][0-9_]*(?:\.[0-9_]*)?)(?:[eE][-+]?[0-9]+)?$")
_NOT_FINITE = re.compile(r"^(?:[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN))$")

MAX_BYTES = 5 * 2**20
MAX_DEPTH = 100
MAX_ALIASED_SIZE = 100_000
MAX_EVENTS = 150_000  # These take half a second to read. The chart has under 10,000.
TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep"

_INVISIBLE_MISTAKES = {
    r"^ *\t": "a tab for indentation",
    "\xa0": "a no-break space",
    "^```": "a Markdown fence",
}

_SafeLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def read_int(text: str) -> int:
    digits = text.replace("_", "")
    return int(digits, 8) if re.fullmatch(r"[-+]?0[0-7]*", digits) else int(digits, 0)


class Loader(_SafeLoader):  # type: ignore[misc]
    """Loads YAML with the rules for numbers and booleans that Pulumi and talosctl have."""

    yaml_implicit_resolvers: dict[str | None, Any] = {}  # noqa: RUF012

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Refuses a key written twice, of which PyYAML would silently keep the last."""
        seen = set()
        for key, _ in [] if hasattr(node, "is_flat") else node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    problem = f"the key {key.value!r} is written twice"
                    raise yaml.constructor.ConstructorError(None, None, problem, key.start_mark)
                seen.add(key.value)
        node.is_flat = True  # type: ignore[attr-defined]
        super().flatten_mapping(node)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar(f"{_TAG}str", text, style="|" if "\n" in text else None)


for _kind, _pattern in (("null", NULL), ("bool", BOOL), ("int", INT), ("float", FLOAT)):
    Loader.add_implicit_resolver(_TAG + _kind, _pattern, None)
Loader.add_implicit_resolver(f"{_TAG}float", _NOT_FINITE, None)
Loader.add_implicit_resolver(f"{_TAG}merge", re.compile(r"^<<$"), ["<"])
Loader.add_constructor(f"{_TAG}int", lambda _, node: read_int(node.value))

# A string that any reader would resolve to another type is then written in quotes.
for _kind, _pattern in (("bool", OLD_BOOL), ("int", INT), ("float", FLOAT)):
    _Dumper.add_implicit_resolver(_TAG + _kind, _pattern, None)
_Dumper.add_representer(str, _Dumper.represent_text)


class BadText(ValueError):
    """A file is too large, or is not text."""

    def __init__(self, reason: str, line: int | None = None) -> None:
        super().__init__(reason)
        self.line = line


def read_bytes(path: Path | str) -> bytes:
    """Reads up to one byte over the limit, so that `decode` can tell that a file is too large."""
    with open(path, "rb") as file:  # noqa: PTH123
        # Asking for the limit at once would allocate that much for each small file.
        start = file.read(2**16)
        return start if len(start) < 2**16 else start + file.read(MAX_BYTES + 1 - 2**16)


def decode(data: bytes) -> str:
    """Decodes UTF-8, UTF-16 or UTF-32, with or without a byte order mark. Raises BadText."""
    if len(data) > MAX_BYTES:
        raise BadText(f"it is larger than {MAX_BYTES // 2**20} MiB")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise BadText(f"line {line} is neither UTF-8 nor UTF-16; save it as UTF-8", line) from None


def read_text(path: Path) -> str:
    """Reads a text file. Raises OSError or BadText."""
    return decode(read_bytes(path))


def hint_for_error(text: str, line: int) -> str:
    """Names an easily missed mistake, such as a tab, on an error's line or the one before it."""
    for number, content in enumerate(text.split("\n", line)[:line], 1):
        for pattern, cause in _INVISIBLE_MISTAKES.items():
            if number >= line - 1 and re.search(pattern, content):
                return f"; line {number} has {cause}"
    return ""


class TooLarge(yaml.MarkedYAMLError):
    """The text is YAML, but walking its values would take too long or never end."""


@dataclass
class Budget:
    """Counts how much YAML has been read. Texts that share a budget are limited together."""

    events: int = 0
    aliased: int = 0

    @property
    def is_spent(self) -> bool:
        return self.events > MAX_EVENTS or self.aliased > MAX_ALIASED_SIZE


def limited_events(text: str, budget: Budget) -> Iterator[Any]:
    """Yields the parser's events, and raises TooLarge as soon as the text is over a limit.

    It measures what each alias would expand to, without expanding it.
    """
    anchors: dict[str | None, tuple[int, int]] = {}  # The size and height of each anchor's value.
    parents: list[list[Any]] = []  # The anchor, size and height of each open collection.
    event: Any
    for event in yaml.parse(text, Loader):
        budget.events += 1
        size = height = 0
        if isinstance(event, yaml.ScalarEvent):
            size, height = anchors[event.anchor] = 1 + len(event.value) // 100, 0
        elif isinstance(event, yaml.CollectionStartEvent):
            parents.append([event.anchor, 1, 1])
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, size, height = parents.pop()
            anchors[anchor] = size, height
        elif isinstance(event, yaml.AliasEvent):
            size, height = anchors.get(event.anchor, (0, 0))
            budget.aliased += size
        if size and parents:
            parents[-1][1] += size
            parents[-1][2] = max(parents[-1][2], height + 1)
        problem = None
        if len(parents) + height > MAX_DEPTH:
            problem = TOO_DEEP
        elif budget.aliased > MAX_ALIASED_SIZE:
            problem = f"its aliases expand to over {MAX_ALIASED_SIZE:,} values"
        elif budget.events > MAX_EVENTS:
            problem = f"it has over {MAX_EVENTS:,} YAML tokens"
        if problem:
            raise TooLarge(problem=problem, problem_mark=event.start_mark)
        yield event


def check_limits(text: str) -> None:
    """Raises YAMLError unless PyYAML would load the text as values of a bounded size."""
    open_anchors = []
    for event in limited_events(text, Budget()):
        if isinstance(event, yaml.CollectionStartEvent):
            open_anchors.append(event.anchor)
        elif isinstance(event, yaml.CollectionEndEvent):
            open_anchors.pop()
        elif isinstance(event, yaml.AliasEvent) and event.anchor in open_anchors:
            problem = f"the alias *{event.anchor} is inside the value that it stands for"
            raise TooLarge(problem=problem, problem_mark=cast(Any, event.start_mark))


def load_all(text: str, loader: Any = Loader) -> list[Any]:
    """Loads every document that is not empty. Raises YAMLError."""
    try:
        check_limits(text)
        return [document for document in yaml.load_all(text, loader) if document is not None]
    except (ValueError, LookupError, AttributeError, TypeError, RecursionError):
        # PyYAML lets these through, as for `!!int x`. Their messages would quote the value.
        raise yaml.YAMLError("a value cannot be read as the type that it is written in") from None


def dump(document: Any) -> str:
    return dump_all([document])


def dump_all(documents: Iterable[Any]) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=10_000)
