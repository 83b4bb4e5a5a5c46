"""Reads a chart in the user's repository: an umbrella around the operator's, or a copy of it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from gpufleet.core.helm_yaml import Located, Place
from gpufleet.core.inputs.files import Files, Unreadable, beside, is_file
from gpufleet.core.inputs.layers import place_in
from gpufleet.core.inputs.neighbours import Context
from gpufleet.core.inputs.recognition import is_our_chart
from gpufleet.core.inputs.release import Release
from gpufleet.core.values import mappings_in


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
            release.umbrella_key = str(self.dependency.get("alias") or self.dependency["name"])
        release.note_version(self.version, place_in(self.dependency, "version", Place(self.file)))
        if is_file(defaults := beside(self.file, "values.yaml")):
            release.add_file(defaults)


def is_chart_file(document: Mapping[str, Any]) -> bool:
    is_helms = document.get("apiVersion") in ("v1", "v2") and "kind" not in document
    return is_helms and "name" in document


def described_by(chart: Located) -> LocalChart | None:
    for entry in mappings_in(chart.get("dependencies")):
        if is_our_chart(entry.get("name"), entry.get("repository")):
            return LocalChart(chart.start.file, entry, entry.get("version"))
    # The name is not enough, because people also give it to a chart that holds extra objects.
    has_policy = is_file(beside(chart.start.file, "templates/clusterpolicy.yaml"))
    if has_policy and is_our_chart(chart.get("name"), chart.get("home")):
        versions = (chart.get(key) for key in ("appVersion", "version"))
        version = next((v for v in versions if "devel" not in str(v) and v), None)
        return LocalChart(chart.start.file, None, version)
    return None


def chart_in(files: Files, folder: str | None) -> LocalChart | None:
    if folder and is_file(file := os.path.normpath(f"{folder}/Chart.yaml")):
        with suppress(Unreadable):  # The release that names the folder is then left with a gap.
            documents = files.parsed(file).documents
            if documents and isinstance(documents[0], Located):
                return described_by(documents[0])
    return None


def read(chart: Located, context: Context) -> Iterator[Release]:
    """Yields the Helm release that an umbrella chart makes with its default values."""
    if (local := described_by(chart)) and local.dependency:
        release = Release(context.files, Place(local.file))
        local.add_to(release)
        yield release
