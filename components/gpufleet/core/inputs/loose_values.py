"""Makes a Helm release of each values file that nothing names, as a script may pass it to Helm."""

import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from pathlib import PurePath

from gpufleet.core.chart.lines import CHART_NAME
from gpufleet.core.helm_yaml import Located, Place
from gpufleet.core.inputs.files import Files, beside, folder_of, identity
from gpufleet.core.inputs.readers.local_chart import chart_in
from gpufleet.core.inputs.recognition import Likeness, has_foreign_keys, likeness, nesting_key
from gpufleet.core.inputs.release import Release

_HINT = re.compile(r"(?i)gpu|nvidia|nvcr\.io|'version': '?\d{3}\.\d")
_BASE_NAMES = ("values", "common", "base", "values-common", "values-base", "common-values")
_UNKNOWN_PART = re.compile(r"\{\{.*?\}\}|\$\{.*?\}")


def likeness_in_folder(document: Located, file: str) -> Likeness:
    """Judges a file that was found in a folder. CERTAIN is checked, and LIKELY only mentioned."""
    key = nesting_key(document)
    values, path = (document[key] or {}) if key else document, os.path.relpath(file)
    if (found := likeness(values)) is not Likeness.LIKELY:
        return found
    if key or CHART_NAME in path:
        return Likeness.CERTAIN
    if "driver" not in values:
        return Likeness.POSSIBLE
    has_hint = _HINT.search(path) or _HINT.search(str(document))
    return Likeness.CERTAIN if has_hint and not has_foreign_keys(values) else Likeness.LIKELY


def releases_of(
    documents: Sequence[Located], files: Files, others: Sequence[Release]
) -> Iterator[tuple[str, Release]]:
    """Yields each file with a Helm release for it. A shared base file gets none of its own."""
    loose = {document.start.file: nesting_key(document) for document in documents}
    umbrellas = [it.place.file for it in others if PurePath(it.place.file).name == "Chart.yaml"]
    wanted = {_glob_for(gap.name) for other in others for gap in other.gaps if gap.name}
    bases = {str(PurePath(f).parent): f for f in loose if PurePath(f).stem in _BASE_NAMES}
    added_to = {bases.get(str(PurePath(f).parent)) for f in loose if f not in bases.values()}
    for file in (file for file in loose if file not in added_to):
        release = Release(files, Place(file))
        chart = chart_in(files, beside(file, ".")) or chart_in(files, beside(file, ".."))
        if loose[file] and not chart and len(umbrellas) == 1:
            chart = chart_in(files, folder_of(umbrellas[0]))
            release.remark(Place(file), f"{file} is taken to be values for {umbrellas[0]}.")
        elif loose[file] and not chart:
            release.add_gap("the umbrella chart that these values are for", Place(file))
            for umbrella in (it for it in others if it.place.file in umbrellas and not it.gaps):
                umbrella.add_gap(f"{file}, which may be for this chart", Place(file))
        base = bases.get(str(PurePath(file).parent), file)
        if chart:
            chart.add_to(release)
        if base != file and identity(base) not in map(identity, release.sources):
            release.add_file(base)
            release.remark(Place(file), f"{file} is taken to be installed on top of {base}.")
        release.add_file(file)
        if any(fnmatch(f"/{identity(file)}", pattern) for pattern in wanted):
            release.add_gap("the Helm release that may name this file", Place(file), is_first=True)
        yield file, release


def _glob_for(name: str) -> str:
    """Makes a glob that matches any file that a templated name could stand for."""
    return "*/" + _UNKNOWN_PART.sub("*", name).rpartition("/")[2][:200].replace("[", "[[]")
