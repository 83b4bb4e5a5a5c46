"""Text, tables and findings for the terminal. Every string is printed as text, never as markup."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import NamedTuple

from termcolor import ATTRIBUTES, colored

from gpufleet.cli.wrapping import wrapped
from gpufleet.core.findings import Finding, Severity, errors, how_to_explain
from gpufleet.core.helm_yaml import Place
from gpufleet.core.text import listed, one_line, printable

_COLOURS = {Severity.ERROR: "bold red", Severity.WARNING: "bold yellow"}
_GAP = "  "
_NARROWEST = 20


class Text(NamedTuple):
    plain: str
    style: str = ""
    """A colour, `bold` or `dark`, or several of those with spaces between them."""

    def __str__(self) -> str:
        return self.plain

    @property
    def painted(self) -> str:
        words = self.style.split()
        colour = next((it for it in words if it not in ATTRIBUTES), None)
        attributes = [it for it in words if it in ATTRIBUTES]
        return colored(self.plain, colour, attrs=attributes) if words else self.plain


def text(content: object, style: str = "") -> Text:
    return Text(printable(str(content)), style)


def _width() -> int:
    return max(_NARROWEST, shutil.get_terminal_size().columns)


def _lines(content: object, width: int, hang: int) -> Iterator[str]:
    for paragraph in printable(str(content)).split("\n"):
        indent = " " * (len(paragraph) - len(paragraph.lstrip()) + hang)
        yield from [*wrapped(paragraph, width, indent)] or [""]


def line(content: object = "", style: str = "", *, hang: int = 0, wrap: bool = True) -> None:
    """Prints text within the terminal's width.

    :param hang: How much further than a paragraph's first line its other lines are indented.
    """
    # A line that wrapping has started is made harmless too.
    print(text("\n".join(_lines(content, _width(), hang)) if wrap else content, style).painted)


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
    if widths := _widths([*columns], _width()):
        _print_row([Text(it, "dark") for it in headers], widths)
        line("─" * (sum(widths) + len(_GAP) * (len(widths) - 1)), "dark")
        for row in cells:
            _print_row(row, widths)
    else:
        for first, *others in cells:
            line(first.plain, "bold")
            for header, cell in zip(headers[1:], others, strict=True):
                if cell.plain:
                    line(f"  {header}: {cell.plain}".replace("\n", "\n    "), hang=2)
    line()


def _widths(columns: Sequence[Sequence[str]], room: int) -> list[int] | None:
    """Narrows the columns until they fit, but none below its longest word. None if that fails."""

    def longest(parts: Iterable[str]) -> int:
        return max(map(len, parts), default=0)

    least = [longest(" ".join(column).split()) for column in columns]
    widths = [longest("\n".join(column).split("\n")) for column in columns]
    room -= len(_GAP) * (len(columns) - 1)
    if sum(least) > room:
        return None
    for _ in range(sum(widths) - room):
        widths[max(range(len(widths)), key=lambda it: widths[it] - least[it])] -= 1
    return widths


def _print_row(row: Sequence[Text], widths: Sequence[int]) -> None:
    columns = (_lines(cell, width, 0) for cell, width in zip(row, widths, strict=True))
    for parts in zip_longest(*columns, fillvalue=""):
        cells = zip(parts, row, widths, strict=True)
        padded = (
            text(it, cell.style).painted + " " * (width - len(it)) for it, cell, width in cells
        )
        print(_GAP.join(padded).rstrip())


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
    counts = counts if found or unchecked else "No findings."
    counts += f" {counted(unchecked, 'input')} could not be checked." if unchecked else ""
    line(counts, "bold red" if failed or unchecked else "bold green")
    if found:
        line(how_to_explain(found), "dark", wrap=wrap)
    assumed = dict.fromkeys(finding.message for finding in everything if finding.is_assumption)
    if assumed:
        line("\nNote: this rests on what gpufleet cannot see.", "bold")
        line("\n".join(f"  - {message}" for message in assumed), hang=2, wrap=wrap)


def _print_heading(finding: Finding, wrap: bool) -> None:
    place = finding.file and one_line(str(Place(finding.file, finding.line)))
    pool = finding.pool and f"pool {finding.pool}"
    shown = [text(finding.severity, _COLOURS[finding.severity]), text(f" [{finding.rule}]", "dark")]
    more = [text(f"  {it}", "cyan") for it in (pool, place) if it]
    for part in (text(f" {one_line(finding.key)}", "bold"), *more):
        if wrap and sum(len(it.plain) for it in (*shown, part)) > _width():
            print("".join(it.painted for it in shown))
            shown = [text(f"  {part.plain.lstrip()}", part.style)]
        else:
            shown.append(part)
    print("".join(it.painted for it in shown))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


@contextmanager
def progress(activity: str) -> Iterator[None]:
    """Shows a spinner while long work goes on, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console  # noqa: PLC0415  (It is slow to import.)

    # The console holds on to the real stream, because the work may redirect standard error.
    with Console(file=sys.stderr).status(activity):
        yield
