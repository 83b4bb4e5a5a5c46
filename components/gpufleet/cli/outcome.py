"""What a command returns."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from gpufleet.core.findings import Finding


class CannotRun(Exception):
    """The command could not do its job at all. Exit status 2."""


class Outcome(NamedTuple):
    findings: Sequence[Finding]
    fields: Mapping[str, Any]
    """The JSON object's fields, besides `findings`."""
    show: Callable[[], None]
    """Prints it for a person."""
