"""Finds the chart version of a Helm release that states none or a range, in the files around it."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from gpufleet.core.chart.lines import DEFAULT_VERSION, LINES
from gpufleet.core.inputs import installers
from gpufleet.core.inputs.discovery import Scanner
from gpufleet.core.inputs.files import folder_of, identity
from gpufleet.core.inputs.installers import Statement
from gpufleet.core.inputs.readers.local_chart import vendored_in
from gpufleet.core.inputs.release import Assumed, Release
from gpufleet.core.inputs.version_ranges import newest_in
from gpufleet.core.versions import line_of, minor_of

_GENERIC_WORDS = frozenset({"var", "local", "vars", "env", "config", "values", "default", "get"})


class _Stated(NamedTuple):
    file: str
    version: str | None
    """None if the file gives a version that cannot be worked out."""


class Surroundings:
    """Some files and the Helm releases in them, indexed once for all that need a version."""

    def __init__(self, scanner: Scanner, releases: Sequence[Release]) -> None:
        self.scanner = scanner
        self.folders = {folder_of(it.place.file) for it in releases}
        self.by_source: dict[str, list[Release]] = defaultdict(list)
        self.by_folder: dict[str, list[Release]] = defaultdict(list)
        for release in releases:
            self.by_folder[identity(folder_of(release.place.file))].append(release)
            for file in release.sources:
                self.by_source[identity(file)].append(release)
        self.unread = [
            it for it in scanner.statements if identity(it.place.file) not in self.by_source
        ]
        self.statements_in: dict[str, list[Statement]] = defaultdict(list)
        for statement in scanner.statements:
            self.statements_in[statement.place.file].append(statement)

    @cached_property
    def hinted(self) -> list[_Stated]:
        """The versions that stand next to the operator's name, in files that were not read."""
        ours = (it for it in self.unread if it.names_the_chart or not it.is_command)
        return [_Stated(it.place.file, version) for it in ours if (version := it.version)]

    @cached_property
    def by_installers(self) -> list[_Stated]:
        named = (it for it in self.unread if it.names_the_chart)
        return [stated for it in named for stated in _stated_by(it, self.scanner)]


def settle(release: Release, around: Surroundings) -> None:
    """Takes the version from a file that can be read, or else records what has to be assumed."""
    scanner = around.scanner
    if expression := release.version_expression:
        # Another Terraform module may have a variable of the same name.
        apart = around.folders - {folder_of(release.place.file)}
        found = _defined(expression, release.place.file, scanner)
        found = found or _nearest(around.hinted, release.place.file)
        found = [it for it in found if folder_of(it.file) not in apart]
        found = [it for it in found if it.version != release.chart_version]
        if found or not release.chart_version:
            _assume(release, found or [_Stated(release.place.file, None)])
        return
    is_open = (release.is_loose or release.is_policy) and not release.chart_version
    own = {identity(file) for file in release.sources}
    folders = {identity(folder_of(file)) for file in release.sources}
    naming = [it for it in around.unread if it.installs and own & set(it.paths)] if is_open else []
    users = _exact(around.by_source, own) if is_open else []
    beside = _exact(around.by_folder, folders) if is_open and not naming else []
    known = users or beside
    if is_open and not naming:
        naming = [it for it in scanner.noted_statements if it.installs and own & set(it.paths)]
    found = [it for statement in naming for it in _stated_by(statement, scanner)]
    if not (known or found):
        known = _vendored(release, around)
    if is_open and not (known or found):
        found = _nearest(around.by_installers, release.place.file)
        found = found or _nearest(around.hinted, release.place.file)
    if len({it.version for it in known}) == 1:
        file, release.chart_version = known[0]
        release.version_file = file
    elif known or found:
        _assume(release, known or found)


def _exact(index: Mapping[str, Sequence[Release]], keys: Collection[str]) -> list[_Stated]:
    """Returns the exact versions of the Helm releases that an index has under these keys."""
    found = (it for key in sorted(keys) for it in index.get(key, ()))
    exact = (it for it in found if it.chart_version and not it.version_expression)
    return [*dict.fromkeys(_Stated(it.place.file, it.chart_version) for it in exact)]


def _vendored(release: Release, around: Surroundings) -> list[_Stated]:
    """Finds the copies, archives and lock files of the chart that a Helm release would use."""
    file, scanner = release.place.file, around.scanner
    own = (it.text for it in around.statements_in.get(file, ()) if it.names_the_chart)
    found = [(file, version) for text in own for version in re.findall(r"-(v[\d.]+)\.tgz", text)]
    found = found or [*filter(None, [vendored_in(scanner.files, folder_of(file))])]
    return _nearest(
        [_Stated(*it) for it in found or (scanner.copies if release.is_loose else ())], file
    )


def _stated_by(statement: Statement, scanner: Scanner) -> list[_Stated]:
    """Finds an installer's version, which may be in a variable. Empty if it asks for none."""
    file, expression = statement.place.file, statement.version_expression
    if found := _defined(expression, file, scanner):
        return [
            it._replace(file=file if it.file == file else f"{file} with {it.file}") for it in found
        ]
    return [_Stated(file, statement.version)] if statement.version or expression else []


def _defined(expression: str, file: str, scanner: Scanner) -> list[_Stated]:
    """Finds the versions that are given to the variables of an expression."""
    found = [_Stated(file, version) for version in re.findall(installers.ANY_VERSION, expression)]
    names = dict.fromkeys(re.findall(r"\b[A-Za-z_]\w*", expression))
    for name in [it for it in names if it not in _GENERIC_WORDS][:10]:
        # A short name, or one as common as `version`, means another thing in another file.
        is_local = len(name) < 3 or name == "version"
        for other, text in scanner.texts_with(name):
            is_meant = other == file or not is_local
            definitions = (
                installers.definitions_in(text, installers.ANY_VERSION) if is_meant else ()
            )
            found += (_Stated(other, v) for key, v in definitions if name in re.split(r"\W", key))
    about_us = {it.place.file for it in scanner.statements if "gpu" in it.text.lower()}
    is_specific = re.search("(?i)gpu|nvidia", expression)
    near = _nearest(found, file)
    return [it for it in found if is_specific or it.file in about_us or it in near]


def _nearest(found: Sequence[_Stated], file: str) -> list[_Stated]:
    """Keeps those that share the deepest folder with the file."""
    folder = identity(folder_of(file))
    shared = [len(os.path.commonpath([identity(it.file), folder])) for it in found]
    deepest = max(shared, default=0)
    return [it for it, length in zip(found, shared, strict=True) if length == deepest]


def _assume(release: Release, found: Sequence[_Stated]) -> None:
    usual = newest_in(release.chart_version) or release.chart_version or DEFAULT_VERSION
    stated = [
        it._replace(version=newest_in(it.version) or it.version) for it in found if it.version
    ]
    if not stated:
        reason = f"the version in {found[0].file} cannot be worked out"
        release.assumed = Assumed(usual, reason, [it.release for it in LINES.values()])
        return
    version = max((str(it.version) for it in stated), key=lambda it: minor_of(it) or ())
    by_line = {line_of(it): str(it) for it in (usual, *(it.version for it in stated))}
    by_line.pop(line_of(version))
    seen = dict.fromkeys(f"{it.file} seems to state {it.version}" for it in found if it.version)
    release.assumed = Assumed(
        f"v{version.removeprefix('v')}", ", and ".join([*seen][:3]), [*by_line.values()]
    )
