"""Paths into values as tuples, because a label's key or a file's name can have a dot in it."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

Path = tuple[str, ...]


def path_of(key: str) -> Path:
    return tuple(key.split("."))


def spelt(path: tuple[str | int, ...]) -> str:
    """Writes a path as `pulumi config set --path` takes it."""

    def part(name: str | int) -> str:
        is_plain = isinstance(name, str) and name.replace("-", "").replace("_", "").isalnum()
        return f".{name}" if is_plain else f"[{json.dumps(name)}]"

    return "".join(map(part, path)).removeprefix(".")


def is_empty(value: Any) -> bool:
    return value in (None, "", [], {})


def stated(values: Mapping[str, Any], above: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yields each value that is not empty, with its path. Templates treat an empty one as unset."""
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from stated(value, (*above, name))
        elif not is_empty(value):
            yield (*above, name), value
