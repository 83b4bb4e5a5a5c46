"""What a command returns."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from gpufleet.core.findings import CANNOT_RUN, Finding, Severity
from gpufleet.core.secret_texts import redacted
from gpufleet.core.text import did_you_mean, one_line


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


def checked_waivers(waivers: Sequence[str], known: Collection[str]) -> Sequence[str]:
    for name in (waiver.partition(":")[0] for waiver in waivers):
        if name not in known:
            raise CannotRun(f"--waive: {name!r} is not a rule. {did_you_mean(name, known)}".strip())
    return waivers
