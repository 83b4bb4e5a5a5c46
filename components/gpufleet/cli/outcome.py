"""What a command returns."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from gpufleet.core.findings import CANNOT_RUN, Finding, Severity
from gpufleet.core.rules.waivers import mistakes_in_waivers
from gpufleet.core.secret_texts import redacted
from gpufleet.core.text import one_line


class CannotRun(Exception):
    """The command could not do its job at all. Exit status 2."""

    def __init__(self, *lines: str) -> None:
        super().__init__("\n".join(one_line(redacted(line)) for line in lines))


def cannot_run(reason: str) -> Finding:
    return Finding(CANNOT_RUN, Severity.ERROR, "", reason, "")


class Outcome(NamedTuple):
    findings: Sequence[Finding]
    fields: Mapping[str, Any]
    """The JSON object's fields, besides `findings`."""
    show: Callable[[], None]
    """Prints it for a person."""


def checked_waivers(waivers: Sequence[str], command: str) -> Sequence[str]:
    """Returns the waivers of `--waive`, or refuses those that can have no effect in a command."""
    if mistakes := [*mistakes_in_waivers(waivers, [command])]:
        raise CannotRun(*(f"--waive: {it.message} {it.fix}" for it in mistakes))
    return waivers
