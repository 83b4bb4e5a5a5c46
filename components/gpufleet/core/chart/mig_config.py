"""The MIG manager's file of layouts."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gpufleet.core.helm_yaml import BadYaml, read_documents
from gpufleet.core.patterns import regex
from gpufleet.core.values import lookup, mappings_in

FILE = "config.yaml"
# A compute instance such as 1c.3g.20gb, or a variant such as 1g.10gb+me, has a plain profile.
_PROFILE = regex(r"(?:\d+c\.)?(\d+g\.\d+gb)([.+-][a-z.]+)?")


class GpuLayout(NamedTuple):
    """What one entry of a layout does to the GPUs that it selects."""

    is_mig: bool
    slices: Mapping[str, int]
    """How many of each profile."""
    is_filtered: bool
    """It applies only to certain models."""

    @property
    def compute_units(self) -> int:
        return sum(int(name[0]) * count for name, count in self.slices.items() if name[0].isdigit())


def plain_profile(name: str) -> str:
    match = _PROFILE.fullmatch(name)
    return match[1] if match else name


def read_layouts(text: str) -> dict[str, list[GpuLayout]]:
    """The layouts by name. Raises ValueError with words that follow the file's name."""
    try:
        document = next(iter(read_documents(text)), None)
    except BadYaml as error:
        raise ValueError(f"is not YAML (its line {error.line}: {error.reason})") from None
    layouts = lookup(document, "mig-configs")
    if lookup(document, "version") != "v1" or not isinstance(layouts, Mapping):
        raise ValueError("lacks `version: v1` or `mig-configs`")
    return {name: [*map(_entry, mappings_in(entries))] for name, entries in layouts.items()}


def _entry(entry: Mapping[str, Any]) -> GpuLayout:
    devices = entry.get("mig-devices")
    counts = devices.items() if isinstance(devices, Mapping) else ()
    return GpuLayout(
        entry.get("mig-enabled") is True,
        {name: count for name, count in counts if type(count) is int and count > 0},
        bool(entry.get("device-filter")),
    )
