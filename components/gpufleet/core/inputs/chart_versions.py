"""Finds the chart version of a Helm release that states none or a range, in the files around it."""

import os
import re
from collections.abc import Sequence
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


def settle(release: Release, scanner: Scanner, others: Sequence[Release]) -> None:
    """Takes the version from a file that can be read, or else records what has to be assumed.

    :param scanner: Has walked the files around the Helm release.
    :param others: The Helm releases in those files.
    """
    if expression := release.version_expression:
        # Another Terraform module may have a variable of the same name.
        apart = {folder_of(it.place.file) for it in others} - {folder_of(release.place.file)}
        found = _defined(expression, release.place.file, scanner)
        found = found or _nearest(_hinted(scanner, others), release.place.file)
        found = [it for it in found if folder_of(it.file) not in apart]
        found = [it for it in found if it.version != release.chart_version]
        if found or not release.chart_version:
            _assume(release, found or [_Stated(release.place.file, None)])
        return
    is_open = (release.is_loose or release.is_policy) and not release.chart_version
    own = {identity(file) for file in release.sources}
    read = {identity(file) for it in others for file in it.sources}
    unread = [it for it in scanner.statements if identity(it.place.file) not in read]
    exact = [it for it in others if it.chart_version and not it.version_expression and is_open]
    users = [it for it in exact if own & set(map(identity, it.sources))]
    naming = [it for it in unread if it.installs and is_open and own & set(it.paths)]
    beside = [it for it in exact if _is_beside(it.place.file, release) and not naming]
    known = [_Stated(it.place.file, it.chart_version) for it in users or beside]
    if is_open and not naming:
        naming = [it for it in scanner.noted_statements if it.installs and own & set(it.paths)]
    found = [it for statement in naming for it in _stated_by(statement, scanner)]
    if not (known or found):
        known = _vendored(release, scanner)
    if is_open and not (known or found):
        named = (it for it in unread if it.names_the_chart)
        found = _nearest([s for it in named for s in _stated_by(it, scanner)], release.place.file)
        found = found or _nearest(_hinted(scanner, others), release.place.file)
    if len({it.version for it in known}) == 1:
        file, release.chart_version = known[0]
        release.version_file = file
    elif known or found:
        _assume(release, known or found)


def _is_beside(file: str, release: Release) -> bool:
    return any(identity(folder_of(file)) == identity(folder_of(it)) for it in release.sources)


def _vendored(release: Release, scanner: Scanner) -> list[_Stated]:
    """Finds the copies, archives and lock files of the chart that a Helm release would use."""
    file = release.place.file
    own = (it.text for it in scanner.statements if it.place.file == file and it.names_the_chart)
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


def _hinted(scanner: Scanner, releases: Sequence[Release]) -> list[_Stated]:
    """Lists the versions that stand next to the operator's name, in files that were not read."""
    read = {identity(file) for it in releases for file in it.sources}
    unread = (it for it in scanner.statements if identity(it.place.file) not in read)
    ours = (it for it in unread if it.names_the_chart or not it.is_command)
    return [_Stated(it.place.file, version) for it in ours if (version := it.version)]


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
