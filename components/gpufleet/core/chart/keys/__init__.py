"""The keys that NVIDIA's chart reads. `make chart-keys` writes one JSON file here for each line."""

import json
from collections.abc import Mapping, Sequence
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple


class Kind(StrEnum):
    """Each value completes the sentence "The key must be ..."."""

    BOOL = "true or false"
    TEXT = "a string"
    INT = "a whole number"
    SCALAR = "a string or a number"
    DURATION = "a duration such as 30s"
    NAMES = "a list of strings"
    TEXT_MAP = "a mapping of strings"
    ENV = "a list of name and value pairs"
    TOLERATIONS = "a list of tolerations"
    LIST = "a list"
    MAP = "a mapping"
    ANY = "anything"


class Key(NamedTuple):
    kind: Kind
    default: Any = None
    """The default is None if the chart has none, or has one that no check needs."""
    allowed: Sequence[str] = ()
    minimum: int | None = None


def file_of(line: str) -> Path:
    return Path(__file__).with_name(f"{line}.json")


@cache
def keys_of(line: str) -> Mapping[str, Key]:
    """Every key that the line's chart reads, by dotted path."""
    rows = json.loads(file_of(line).read_bytes())
    return {path: Key(**{**row, "kind": Kind[row["kind"]]}) for path, row in rows.items()}
