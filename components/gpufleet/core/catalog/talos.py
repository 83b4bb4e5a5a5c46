"""The lines of Talos, with one row for each. A line is a version's first two numbers."""

from collections.abc import Mapping
from typing import NamedTuple

from gpufleet.core.versions import is_before


class TalosLine(NamedTuple):
    name: str
    driver_branches: Mapping[str, int]
    """The NVIDIA driver branch behind each suffix of the extensions."""
    lowers_bpf_hardening: bool = False
    """Sidero's guide for GPU containers sets `net.core.bpf_jit_harden`."""
    has_split_configuration: bool = False
    """The installer, the kubelet, the labels and the modules can have documents of their own."""
    has_reboot_mode: bool = True
    """A node takes a configuration that is applied in the mode `reboot`."""


TALOS_LINES = (
    TalosLine("1.12", {"lts": 580, "production": 570}, lowers_bpf_hardening=True),
    TalosLine("1.13", {"lts": 580, "production": 595}),
    TalosLine(
        "1.14", {"lts": 580, "production": 595}, has_split_configuration=True, has_reboot_mode=False
    ),
)
"""Oldest first."""


def nearest_talos_line(version: str) -> TalosLine:
    reached = (line for line in reversed(TALOS_LINES) if not is_before(version, line.name))
    return next(reached, TALOS_LINES[0])
