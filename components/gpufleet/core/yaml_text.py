"""YAML as the Go programs around us read it.

PyYAML alone reads the PCI address 0000:01:00.0 as the number 60, and writes the string 1e3
in a way that Go reads as a number.
"""

import json
import re
from collections.abc import Iterable
from typing import Any

import yaml

_TAG = "tag:yaml.org,2002:"
NULL = re.compile(r"^(?:~|null|Null|NULL|)$")
BOOL = re.compile(r"^(?:true|True|TRUE|false|False|FALSE)$")
OLD_BOOL = re.compile(r"^(?:[yYnN]|yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF)$")
INT = re.compile(r"^[-+]?(?:0[xX][0-9a-fA-F_]+|0[oO]?[0-7_]+|0[bB][01_]+|0|[1-9][0-9_]*)$")
FLOAT = re.compile(r"^[-+]?(?:\.[0-9]+|[0-9][0-9_]*(?:\.[0-9_]*)?)(?:[eE][-+]?[0-9]+)?$")

_UNSEEN = {
    r"^ *\t": "a tab for indentation",
    "\xa0": "a no-break space",
    "^```": "a Markdown fence",
}

_SafeLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def read_int(text: str) -> int:
    digits = text.replace("_", "")
    return int(digits, 8) if re.fullmatch(r"[-+]?0[0-7]*", digits) else int(digits, 0)


class Loader(_SafeLoader):  # type: ignore[misc]
    """Reads scalars as Pulumi and talosctl do."""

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
Loader.add_implicit_resolver(f"{_TAG}merge", re.compile(r"^<<$"), ["<"])
Loader.add_constructor(f"{_TAG}int", lambda _, node: read_int(node.value))

# A string that any reader would resolve to another type is then written in quotes.
for _kind, _pattern in (("bool", OLD_BOOL), ("int", INT), ("float", FLOAT)):
    _Dumper.add_implicit_resolver(_TAG + _kind, _pattern, None)
_Dumper.add_representer(str, _Dumper.represent_text)


def decode(data: bytes) -> str:
    """Text saved as UTF-8, or as UTF-16 or UTF-32 with or without a byte order mark."""

    return data.decode(json.detect_encoding(data))


def unseen_cause(text: str, line: int) -> str:
    """Names what an editor does not show, on the line of an error or the one before it."""
    for number, content in enumerate(text.split("\n", line)[:line], 1):
        for pattern, cause in _UNSEEN.items():
            if number >= line - 1 and re.search(pattern, content):
                return f"; line {number} has {cause}"
    return ""


def load_all(text: str) -> list[Any]:
    return [document for document in yaml.load_all(text, Loader) if document is not None]


def dump(document: Any) -> str:
    return dump_all([document])


def dump_all(documents: Iterable[Any]) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=10_000)
