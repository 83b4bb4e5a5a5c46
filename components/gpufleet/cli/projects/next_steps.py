"""Tells the user what was written, and which commands take it to a cluster."""

from collections.abc import Sequence

from gpufleet.cli import display
from gpufleet.cli.outcome import Outcome
from gpufleet.cli.projects.writer import STACK, Written
from gpufleet.core.text import listed


def commands(configuring: Sequence[str] = ()) -> list[str]:
    """Returns the commands of start.md. `configuring` are those that fill in the stack's config."""
    return [
        "pulumi install --no-plugins",
        f"pulumi stack init {STACK}",
        *configuring,
        f"gpufleet plan {STACK}",
        ".venv/bin/pytest",
        "pulumi up",
    ]


def outcome(written: Written, configuring: Sequence[str] = (), advice: str = "") -> Outcome:
    """:param advice: What to know before running the commands, such as what to put into them."""
    steps = commands(configuring)

    def show() -> None:
        display.line(f"Wrote the project {written.name}: {listed(written.files)}.")
        for note in written.notes:
            display.line(f"\n{note}")
        display.line(f"\n{advice} Then run:" if advice else "\nNext, run:")
        for step in steps:
            display.command(step)

    fields = {"project": written.name, "files": written.files, "notes": written.notes}
    return Outcome([], {**fields, "commands": steps}, show)
