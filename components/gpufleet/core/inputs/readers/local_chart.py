"""Reads a chart in the user's repository: an umbrella around the operator's, or a copy of it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from gpufleet.core.chart.lines import CHART_NAME
from gpufleet.core.helm_yaml import Located, Place
from gpufleet.core.inputs.files import Files, Unreadable, beside, folder_of, is_file, is_loop
from gpufleet.core.inputs.layers import ValuesLayer
from gpufleet.core.inputs.neighbours import Context
from gpufleet.core.inputs.recognition import is_our_chart
from gpufleet.core.inputs.release import Release
from gpufleet.core.patterns import regex
from gpufleet.core.values import lookup, mappings_in
from gpufleet.core.versions import minor_of, tagged_version

# AMD's chart has the same name, but versions such as 1.4.0.
ARCHIVE = regex(rf"(?:^|/){CHART_NAME}-(v?[23]\d\.\d+\.\d+)\.tgz$")
_LOCK_FILES = ("Chart.lock", "requirements.lock", "helmfile.lock")


class LocalChart(NamedTuple):
    file: str
    """The path of its Chart.yaml."""
    dependency: Mapping[str, Any] | None
    """The operator's entry in `dependencies`. None if this is a copy of the operator's chart."""
    version: Any

    def add_to(self, release: Release) -> None:
        release.sources.append(self.file)
        release.is_direct = not self.dependency
        if self.dependency:
            # Helm takes the defaults from the copy, in which people sometimes change them.
            if is_file(copy := beside(self.file, f"charts/{self.dependency['name']}/values.yaml")):
                release.add_file(copy)
                # A fix belongs in the umbrella's own values, so no finding points into the copy.
                release.layers = [
                    it._replace(written={}) if isinstance(it, ValuesLayer) else it
                    for it in release.layers
                ]
            release.umbrella_key = str(self.dependency.get("alias") or self.dependency["name"])
        release.note_version(self.version)
        if is_file(defaults := beside(self.file, "values.yaml")) or is_loop(defaults):
            release.add_file(defaults)


def is_chart_file(document: Mapping[str, Any]) -> bool:
    is_helms = document.get("apiVersion") in ("v1", "v2") and "kind" not in document
    return is_helms and "name" in document


def described_by(chart: Located, files: Files) -> LocalChart | None:
    file = chart.start.file
    if files.is_sought is not is_our_chart:  # A neighbour's version does not matter.
        entries = mappings_in(chart.get("dependencies"))
        sought = (e for e in entries if files.is_sought(e.get("name"), e.get("repository")))
        return next((LocalChart(file, entry, None) for entry in sought), None)
    if copy := _as_copy(chart):
        return copy
    entry, vendored = _dependency_in(chart), vendored_in(files, folder_of(file))
    if not entry:
        # Helm installs whatever is in charts/, whether or not it is listed as a dependency.
        is_installed = vendored and vendored[0].startswith(beside(file, "charts") + os.sep)
        is_other = CHART_NAME in str(chart.get("dependencies"))
        entry = {"name": CHART_NAME} if is_installed and not is_other else None
    if not entry:
        return None
    version = entry.get("version")
    is_stale = vendored and vendored[0].endswith(_LOCK_FILES) and tagged_version(str(version))
    return LocalChart(file, entry, vendored[1] if vendored and not is_stale else version)


def _dependency_in(document: Any) -> Mapping[str, Any] | None:
    entries = mappings_in(lookup(document, "dependencies"))
    return next((e for e in entries if is_our_chart(e.get("name"), e.get("repository"))), None)


def _as_copy(chart: Located) -> LocalChart | None:
    # The name is not enough, because people also give it to a chart that holds extra objects.
    has_policy = is_file(beside(chart.start.file, "templates/clusterpolicy.yaml"))
    is_ours = has_policy and is_our_chart(chart.get("name"), chart.get("home"))
    if not is_ours or _dependency_in(chart):
        return None
    versions = (chart.get(key) for key in ("appVersion", "version"))
    version = next((v for v in versions if "devel" not in str(v) and v), None)
    return LocalChart(chart.start.file, None, version)


def vendored_in(files: Files, folder: str) -> tuple[str, str] | None:
    """Finds a copy, an archive or a lock file of the chart. Returns its path and its version."""
    for place in (f"{folder}/charts", folder):
        names: list[str] = []
        with suppress(OSError, ValueError):
            names = os.listdir(place) if files.is_inside(place) else []  # noqa: PTH208
        for name in sorted((it for it in names if CHART_NAME in it), reverse=True):
            path = os.path.normpath(f"{place}/{name}")
            if archive := ARCHIVE.search(name):
                return path, archive[1]
            chart = _document_in(files, f"{path}/Chart.yaml")
            if chart and (copy := _as_copy(chart)) and minor_of(copy.version):
                return copy.file, str(copy.version)
    for path in (os.path.normpath(f"{folder}/{name}") for name in _LOCK_FILES):
        if minor_of(version := lookup(_dependency_in(_document_in(files, path)), "version")):
            return path, str(version)
    return None


def _document_in(files: Files, file: str) -> Located | None:
    with suppress(Unreadable):  # The release that names the folder is then left with a gap.
        documents = files.parsed(file).documents if is_file(file) else []
        if documents and isinstance(documents[0], Located):
            return documents[0]
    return None


def chart_in(files: Files, folder: str | None) -> LocalChart | None:
    chart = _document_in(files, os.path.normpath(f"{folder}/Chart.yaml")) if folder else None
    return described_by(chart, files) if chart else None


def read(chart: Located, context: Context) -> Iterator[Release]:
    """Yields the Helm release that an umbrella chart makes with its default values."""
    if (local := described_by(chart, context.files)) and local.dependency:
        release = Release(context.files, Place(local.file))
        local.add_to(release)
        yield release
