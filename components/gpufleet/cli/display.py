"""Tables and findings for the terminal. Every string is printed as text, never as markup."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from gpufleet.core.findings import Finding, Severity, errors
from gpufleet.core.helm_yaml import Place
from gpufleet.core.text import listed, one_line, printable

_COLOURS = {Severity.ERROR: "bold red", Severity.WARNING: "bold yellow"}


def text(content: object, style: str = "") -> Text:
    return Text(printable(str(content)), style)


def _console() -> Console:
    console = Console(highlight=False)
    return (
        console if console.is_terminal else Console(highlight=False, width=max(console.width, 140))
    )


def line(content: object, style: str = "") -> None:
    _console().print(text(content, style), soft_wrap=True)


def table(title: str, headers: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="dim")
    for header in headers:
        grid.add_column(header, overflow="fold")
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else text(cell) for cell in row))
    if grid.rows:
        _console().print(text(title, "bold"), Padding(grid, (0, 0, 1, 0), expand=False))


def findings(everything: Sequence[Finding], unchecked: int = 0) -> None:
    """Assumptions are not counted. They are listed once, in a closing note."""
    found = [finding for finding in everything if not finding.is_assumption]
    console = _console()
    for finding in found:
        heading = text(finding.severity, _COLOURS[finding.severity])
        heading += text(f" [{finding.rule}] ", "dim") + text(one_line(finding.key), "bold")
        if finding.pool:
            heading += text(f"  pool {finding.pool}", "cyan")
        if finding.file:
            heading += text(f"  {one_line(str(Place(finding.file, finding.line)))}", "cyan")
        console.print(heading, soft_wrap=True)
        if finding.variants:
            line(f"  in {listed(finding.variants)}", "cyan")
        line(f"  {finding.message}")
        line(f"  fix: {finding.fix}", "green")
        if patch := finding.fix_yaml:
            line("\n".join(f"    {row}" for row in patch.splitlines()), "cyan")
        console.print()
    failed = len(errors(found))
    counts = f"{counted(failed, 'error')}, {counted(len(found) - failed, 'warning')}."
    counts = counts if found else "No findings."
    counts += f" {counted(unchecked, 'input')} could not be checked." if unchecked else ""
    line(counts, "bold red" if failed or unchecked else "bold green")
    assumed = dict.fromkeys(finding.message for finding in everything if finding.is_assumption)
    if assumed:
        line("\nNote: this rests on what gpufleet cannot see.", "bold")
        line("\n".join(f"  - {message}" for message in assumed))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def command(content: str) -> None:
    """Prints a command on one line however long it is, so that it can be copied."""
    _console().print(text(f"  {content}", "cyan"), soft_wrap=True)


@contextmanager
def progress(activity: str) -> Iterator[None]:
    """Shows a spinner while long work goes on, if standard error is a terminal."""
    with Console(stderr=True).status(text(activity)):
        yield
