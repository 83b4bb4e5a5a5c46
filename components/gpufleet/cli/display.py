"""Text, tables and findings for the terminal. Every string is printed as text, never as markup."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gpufleet.cli.wrapping import wrapped
from gpufleet.core.findings import Finding, Severity, errors, how_to_explain
from gpufleet.core.helm_yaml import Place
from gpufleet.core.text import listed, one_line, printable

_COLOURS = {Severity.ERROR: "bold red", Severity.WARNING: "bold yellow"}
_GAP = 2


def text(content: object, style: str = "") -> Text:
    return Text(printable(str(content)), style)


def _console() -> Console:
    return Console(highlight=False)


def _lines(content: object, width: int, hang: int) -> Iterator[str]:
    for paragraph in printable(str(content)).split("\n"):
        indent = " " * (len(paragraph) - len(paragraph.lstrip()) + hang)
        yield from [*wrapped(paragraph, width, indent)] or [""]


def line(content: object = "", style: str = "", *, hang: int = 0, wrap: bool = True) -> None:
    """Prints text within the terminal's width.

    :param hang: How much further than a paragraph's first line its other lines are indented.
    """
    console = _console()
    # A line that wrapping has started is made harmless too.
    shown = "\n".join(_lines(content, console.width, hang)) if wrap else content
    console.print(text(shown, style), soft_wrap=True)


def command(content: str) -> None:
    """Prints a command on one line however long it is, so that it can be copied."""
    line(f"  {content}", "cyan", wrap=False)


def has_width() -> bool:
    """Whether a person reads the output. A log is easier to search with a message on each line."""
    return sys.stdout.isatty() or "COLUMNS" in os.environ


def table(title: str, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints rows in columns, or one below another if their words do not fit side by side."""
    cells = [[it if isinstance(it, Text) else text(it) for it in row] for row in rows]
    if not cells:
        return
    line(title, "bold")
    columns = zip(headers, *([it.plain for it in row] for row in cells), strict=True)
    if widths := _widths([*columns], _console().width):
        _print_grid(headers, widths, cells)
    else:
        for first, *others in cells:
            line(first.plain, "bold")
            for header, cell in zip(headers[1:], others, strict=True):
                if cell:
                    line(f"  {header}: {cell.plain}".replace("\n", "\n    "), hang=2)
    line()


def _widths(columns: Sequence[Sequence[str]], room: int) -> list[int] | None:
    """Narrows the columns until they fit, but none below its longest word. None if that fails."""

    def longest(parts: Iterable[str]) -> int:
        return max(map(cell_len, parts), default=0)

    least = [longest(" ".join(column).split()) for column in columns]
    widths = [longest("\n".join(column).split("\n")) for column in columns]
    room -= _GAP * (len(columns) - 1)
    if sum(least) > room:
        return None
    for _ in range(sum(widths) - room):
        widths[max(range(len(widths)), key=lambda it: widths[it] - least[it])] -= 1
    return widths


def _print_grid(headers: Sequence[str], widths: Sequence[int], rows: Iterable[list[Text]]) -> None:
    space = (0, _GAP - 1, 0, 0)  # The box draws the rest of the gap.
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=space)
    for header, width in zip(headers, widths, strict=True):
        grid.add_column(header, width=width, header_style="dim")
    for row in rows:
        grid.add_row(*row)
    _console().print(grid)


def findings(everything: Sequence[Finding], unchecked: int = 0, *, wrap: bool = False) -> None:
    """Assumptions are not counted. They are listed once, in a closing note.

    :param wrap: Wraps the messages in a pipe too.
    """
    wrap = wrap or has_width()
    found = [finding for finding in everything if not finding.is_assumption]
    for finding in found:
        _print_heading(finding, wrap)
        if finding.variants:
            line(f"  in {listed(finding.variants)}", "cyan", wrap=wrap)
        line(f"  {finding.message}", wrap=wrap)
        line(f"  fix: {finding.fix}", "green", hang=2, wrap=wrap)
        if patch := finding.fix_yaml:
            line("\n".join(f"    {row}" for row in patch.splitlines()), "cyan", wrap=False)
        line()
    failed = len(errors(found))
    counts = f"{counted(failed, 'error')}, {counted(len(found) - failed, 'warning')}."
    counts = counts if found else "No findings."
    counts += f" {counted(unchecked, 'input')} could not be checked." if unchecked else ""
    line(counts, "bold red" if failed or unchecked else "bold green")
    if found:
        line(how_to_explain(found), "dim", wrap=wrap)
    assumed = dict.fromkeys(finding.message for finding in everything if finding.is_assumption)
    if assumed:
        line("\nNote: this rests on what gpufleet cannot see.", "bold")
        line("\n".join(f"  - {message}" for message in assumed), hang=2, wrap=wrap)


def _print_heading(finding: Finding, wrap: bool) -> None:
    console = _console()
    heading = text(finding.severity, _COLOURS[finding.severity])
    heading += text(f" [{finding.rule}]", "dim")
    place = finding.file and one_line(str(Place(finding.file, finding.line)))
    parts = [text(f" {one_line(finding.key)}", "bold")]
    parts += (
        text(f"  {it}", "cyan") for it in (finding.pool and f"pool {finding.pool}", place) if it
    )
    for part in parts:
        if wrap and heading.cell_len + part.cell_len > console.width:
            console.print(heading, soft_wrap=True)
            heading = text(f"  {part.plain.lstrip()}", str(part.style))
        else:
            heading += part
    console.print(heading, soft_wrap=True)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


@contextmanager
def progress(activity: str) -> Iterator[None]:
    """Shows a spinner while long work goes on, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    # The console holds on to the real stream, because the work may redirect standard error.
    with Console(file=sys.stderr).status(text(activity)):
        yield
