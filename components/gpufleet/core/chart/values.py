"""A line of NVIDIA's chart, and values as that chart sees them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gpufleet.core.chart.key_types import typed
from gpufleet.core.chart.keys import LINES, Key, keys_of
from gpufleet.core.values import lookup, mappings_in
from gpufleet.core.versions import minor_of

VERSION = "v26.7.0"
RELEASE_NAME = "gpu-operator"
REPOSITORY = "https://helm.ngc.nvidia.com/nvidia"

_ABSENT = object()


def nearest_line(version: str | None) -> str:
    """Lines are named for a year and a month. Without a version, the newest."""

    def months(name: object) -> int:
        year, month = minor_of(name) or minor_of(VERSION) or (0, 0)
        return year * 12 + month

    return min(reversed(LINES), key=lambda line: abs(months(line) - months(version)))


@dataclass(frozen=True)
class ChartValues:
    """Someone's values, read through the defaults of one chart line."""

    given: Mapping[str, Any]
    line: str = LINES[-1]

    @property
    def keys(self) -> Mapping[str, Key]:
        return keys_of(self.line)

    @cached_property
    def sections(self) -> frozenset[str]:
        return frozenset(
            path[:index] for path in self.keys for index, char in enumerate(path) if char == "."
        )

    @cached_property
    def given_keys(self) -> Sequence[str]:
        return [path for path in self.keys if self.is_given(path)]

    def is_at_least(self, line: str) -> bool:
        return LINES.index(self.line) >= LINES.index(line)

    def default(self, path: str) -> Any:
        return self.keys[path].default if path in self.keys else None

    def is_given(self, path: str) -> bool:
        return lookup(self.given, path, _ABSENT) is not _ABSENT

    def get(self, path: str) -> Any:
        """The value in effect; None for a key that this line lacks, or that null deleted."""
        if path not in self.keys:
            return None
        return typed(lookup(self.given, path, self.default(path)), self.keys[path])

    def on(self, path: str) -> bool:
        value = self.get(path)
        return value if isinstance(value, bool) else bool(self.default(path))

    def env(self, component: str) -> dict[str, Any]:
        entries = mappings_in(self.get(f"{component}.env"))
        return {str(entry.get("name")): entry.get("value") for entry in entries}

    def entries(self) -> Iterator[tuple[str, Any]]:
        """Each given key: a known one, an unknown one, or a section that is not a mapping."""
        return self._entries(self.given, "")

    def _entries(self, section: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for name, value in section.items():
            # Helm takes a dotted name literally, so it must not pass for the nested key.
            path = f'{prefix}"{name}"' if "." in str(name) else f"{prefix}{name}"
            if path in self.sections and isinstance(value, Mapping):
                yield from self._entries(value, f"{path}.")
            else:
                yield path, value
