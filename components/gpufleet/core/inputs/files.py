"""Reads the files that `check` is given, and finds the files that they refer to.

A file under review can refer to any path, and `check` quotes from what it reads. So it reads only
the files that the user names, and those in the checked folders or in their git repositories.
"""

import errno
import os
import re
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import cached_property
from itertools import islice
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any, NamedTuple

from gpufleet.core import yaml_text
from gpufleet.core.helm_yaml import BadYaml, Place, read_documents
from gpufleet.core.inputs import templates
from gpufleet.core.inputs.recognition import is_our_chart
from gpufleet.core.patterns import regex
from gpufleet.core.yaml_text import Budget

STDIN = "<stdin>"
TEMPLATE_SUFFIXES = (".gotmpl", ".tpl", ".tmpl", ".tftpl", ".j2", ".jinja", ".template")

OUTSIDE = "outside the folder that is checked and its git repository"

# `helm get values` prints this line above the values.
_HELM_HEADING = regex(r"\A(\s*)(USER-SUPPLIED|COMPUTED) VALUES:[ \t]*")

# Unlike pathlib's methods, these return False for a name that is too long or cannot be looked up.
is_file, is_folder = os.path.isfile, os.path.isdir
identity = os.path.abspath
"""Gives one spelling for each path, so that paths can be compared."""


class Unreadable(Exception):
    """Says why a part of the input cannot be checked."""

    def __init__(self, place: Place, reason: str, *, joint: str = ": ") -> None:
        super().__init__(f"{place}{joint}{reason}")
        self.place = place
        self.is_invalid = False
        """Whether it is not YAML at all. Other faults, such as its size, may trouble only us."""


class Outside(Unreadable):
    def __init__(self, name: str) -> None:
        super().__init__(Place(name), f"was not read, because it is {OUTSIDE}.", joint=" ")


def unreadable_template(place: Place) -> Unreadable:
    reason = "the template here decides which values there are. Render it, and check the result."
    return Unreadable(place, reason)


class ParsedYaml(NamedTuple):
    """The documents of a YAML text, and how much of the size limits they used."""

    documents: list[Any]
    cost: Budget
    template_fault: Unreadable | None = None
    """Set if the text was readable only as a template. It is raised where no template belongs."""
    template_lines: Sequence[templates.TemplateOnlyLine] = ()


def parse(text: str, place: Place) -> ParsedYaml:
    """Parses YAML, which may be a template. `place` says where the text is. Raises Unreadable."""
    text, cost = _HELM_HEADING.sub(r"\1", text), Budget()
    try:
        return ParsedYaml(read_documents(text, place, cost), cost)
    except BadYaml as error:
        at = Place(place.file, error.line)
        if cost.is_spent or not (masked := templates.masked(text)).actions:
            fault = Unreadable(at, f"{error.reason}.")
            fault.is_invalid = not cost.is_spent
            raise fault from None
    try:
        documents = read_documents(masked.text, place, cost := Budget())
    except BadYaml as error:
        reason = f"it is not YAML, or is a template that must be rendered first: {error.reason}."
        raise Unreadable(Place(place.file, error.line), reason) from None
    fault = Unreadable(at, "it is a template. Render it, and check the result.")
    return ParsedYaml(masked.restored(documents), cost, fault, masked.template_lines)


def is_loop(path: str) -> bool:
    """Whether symbolic links on the path lead round in a circle."""
    try:
        Path(path).stat()
    except (OSError, ValueError) as error:
        return getattr(error, "errno", None) == errno.ELOOP
    return False


def beside(file: str, path: str) -> str:
    """Resolves a path that is relative to the folder of `file`."""
    return os.path.normpath(Path(file).parent / path)


def folder_of(file: str) -> str:
    return os.path.dirname(file) or "."  # noqa: PTH120


def folders_above(file: str) -> Iterator[str]:
    """Yields the absolute path of the file's folder, and then of each folder above it."""
    folder = identity(file)  # pathlib would be several times slower here.
    while folder != (folder := os.path.dirname(folder)):  # noqa: PTH120
        yield folder


def repository_of(file: str) -> str | None:
    """Returns the top folder of the git repository that holds the file, if there is one."""
    return next((f for f in folders_above(file) if os.path.lexists(f"{f}/.git")), None)


def located(name: str) -> str:
    """Returns the absolute path. It resolves links among the folders, but not the file's own."""
    return f"{os.path.realpath(folder_of(name)).rstrip('/')}/{Path(name).name}"


class Files:
    """Decides which files may be read, and reads and parses each of them once."""

    def __init__(self, stdin: bytes = b"") -> None:
        self._stdin = stdin
        self._folders: list[str] = []
        self._named: set[str] = set()
        self._roots: set[Path] = set()
        self.outside: dict[str, Outside] = {}
        """The files that were needed but may not be read, by absolute path."""
        self._texts: dict[str, str] = {}
        self._parsed: dict[str, ParsedYaml | Unreadable] = {}
        self.is_sought: Callable[[Any, Any], bool] = is_our_chart
        """Says by a chart's name and repository whether the readers are to read it."""

    def seeking(self, is_sought: Callable[[Any, Any], bool]) -> "Files":
        """Returns the same files, for reading the Helm releases of another chart."""
        other = copy(self)
        other.is_sought, other.outside = is_sought, {}
        return other

    def allow(self, name: str) -> None:
        """Allows reading a file or a folder that the user has named."""
        if is_folder(name):
            self._folders.append(name)
            self.allow_beside(f"{name}/file")
        else:
            self._named.add(os.path.realpath(name))

    def allow_beside(self, file: str) -> None:
        """Allows reading the file's git repository, or its folder if it is in no repository."""
        self._roots.add(Path(repository_of(located(file)) or folder_of(located(file))))

    def is_inside(self, name: str) -> bool:
        """Whether the file or folder may be read. A link is judged by where it leads."""
        if name == STDIN or "\0" in name or (real := os.path.realpath(name)) in self._named:
            return True
        path = Path(real)
        below = (path.relative_to(root) for root in self._roots if path.is_relative_to(root))
        # Git's own folder is no part of the repository, and in CI it holds the job's token.
        return any(".git" not in relative.parts for relative in below)

    def may_read(self, name: str) -> bool:
        """Like `is_inside`, but it also records a refusal, so that the user is told."""
        if not (is_inside := self.is_inside(name)):
            self.outside.setdefault(identity(name), Outside(name))
        return is_inside

    def read_bytes(self, name: str) -> bytes:
        if name == STDIN:
            return self._stdin
        if not self.may_read(name):
            raise Outside(name)
        try:
            return yaml_text.read_bytes(name)
        except (OSError, ValueError) as error:
            reason = f"cannot be read: {getattr(error, 'strerror', error)}."
            raise Unreadable(Place(name), reason, joint=" ") from None

    def passages(self, name: str, word: bytes) -> str:
        """Returns what is legible in a file: of a large one, the start and what is near a word."""
        parts = [self.read_bytes(name)]
        if len(parts[0]) > yaml_text.MAX_BYTES and name != STDIN:
            with Path(name).open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as data:
                found = islice(re.finditer(word, data), 100)
                starts = [max(it.start() - 2000, 0) for it in found]
                del found  # It would keep the file from being closed.
                parts = [parts[0][:100_000], *(data[start : start + 4000] for start in starts)]
        return b"\n".join(parts).replace(b"\0", b"").decode("ascii", "ignore")

    def text(self, name: str, *, keep: bool = True) -> str:
        if name in self._texts:
            return self._texts[name]
        try:
            text = yaml_text.decode(self.read_bytes(name))
        except yaml_text.BadText as error:
            raise Unreadable(Place(name, error.line), f"{error}.") from None
        if keep:
            self._texts[name] = text
        return text

    def parsed(self, name: str, text: str | None = None) -> ParsedYaml:
        """Parses a file, or raises Unreadable. A caller that already has the text may pass it."""
        if text is not None:
            self._texts.setdefault(name, text)
        if name not in self._parsed:
            try:
                self._parsed[name] = parse(self.text(name), Place(name))
            except Unreadable as fault:
                self._parsed[name] = fault
        if isinstance(result := self._parsed[name], Unreadable):
            raise result
        return result

    def template_lines(self, name: str) -> Sequence[templates.TemplateOnlyLine]:
        parsed = self._parsed.get(name)
        return parsed.template_lines if isinstance(parsed, ParsedYaml) else ()

    def in_repository(self, file: str, path: str) -> str | None:
        """Finds a path that is relative to the top of `file`'s repository, as in Argo CD."""
        for top in self._possible_tops(file):
            found = os.path.normpath(f"{top}/{path}")
            if is_file(found) or is_folder(found) or is_loop(found):
                return found
        return None

    def _possible_tops(self, file: str) -> list[str]:
        """Lists the folders that may be the top of the file's repository, the likeliest first."""
        above, git = list(folders_above(file)), repository_of(file)
        top = git or next((f for f in reversed(above) if f in self._checked_folders), None)
        # Outside git and the checked folders, the top is taken to be at most four folders up.
        likely = above[: above.index(top) + 1] if top else above[: min(4, len(above) - 2)] or above
        ordered = [*likely[-1:], *likely[:-1]] if git else likely
        return ordered if Path(file).is_absolute() else [os.path.relpath(f) for f in ordered]

    @cached_property
    def _checked_folders(self) -> set[str]:
        return {identity(folder) for folder in (".", *self._folders)}
