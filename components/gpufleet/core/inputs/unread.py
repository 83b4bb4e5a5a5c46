"""Decides what a file that could not be read means: whether it matters, and whether it is in use.

One that concerns the operator fails the run, unless the files around it show that nothing uses it.
"""

import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from pathlib import PurePath

from gpufleet.core.chart.lines import CHART_NAME
from gpufleet.core.helm_yaml import Place
from gpufleet.core.inputs import mentions
from gpufleet.core.inputs.discovery import KUSTOMIZATION_NAMES, Broken, Scanner, is_terraform
from gpufleet.core.inputs.files import folder_of, folders_above, identity
from gpufleet.core.inputs.release import Release, Remark

TOOL_FILE = re.compile(r"(^|/)(helmfile|fleet|kustomization|Chart)\.[\w.]+$|helmfile\.d/")
_KIND = r"""\bkind["']?: *["']?"""
_DEPLOYER = re.compile(rf"{_KIND}(Application|Kustomization|Component)|(?m:^(releases|helm):)")


def judge(scanner: Scanner, releases: Sequence[Release], used: set[str]) -> None:
    """Adds each broken file that matters to the scanner's faults, or else to its remarks."""
    ours = {identity(file) for it in releases for file in (*it.sources, *it.via)}
    for key, broken in scanner.broken.items():
        file, is_used = broken.fault.place.file, key in used
        if scanner.is_ignored(file) or (scanner.is_note(file) and not is_used):
            continue
        is_wanted = any(_is_wanted(broken, release) for release in releases)
        is_deployer = bool(
            TOOL_FILE.search(file) or is_terraform(file) or _DEPLOYER.search(broken.text)
        )
        if not (is_wanted or broken.seems_ours or (is_deployer and _names_any(broken, ours))):
            continue
        is_used = is_used or is_wanted or is_deployer
        if is_used or not _is_left_out(broken, scanner, releases) or _is_named(file, scanner):
            scanner.faults[key] = broken.fault
        else:
            message = f"{broken.fault} Nothing seems to use that file, so it was passed over."
            scanner.remarks.append(Remark(broken.fault.place, message, is_warning=True))


def _is_wanted(broken: Broken, release: Release) -> bool:
    """Whether the file may hold values that the Helm release refers to, and that are missing."""
    for gap in (gap for gap in release.gaps if gap.name):
        kind = gap.what.split()[1]
        is_object = re.search(
            rf"""name["']?: *["']?{re.escape(str(gap.name))}(?![\w-])""", broken.text
        )
        if kind == "ConfigMap" and is_object and re.search(f"{_KIND}{kind}", broken.text):
            return True
        if broken.seems_ours and fnmatch(f"/{identity(broken.fault.place.file)}", gap.pattern):
            return True
    return False


def _names_any(broken: Broken, files: set[str]) -> bool:
    """Whether the file names one of these files, or a folder that holds one."""
    file = broken.fault.place.file
    named = set(mentions.paths_in(broken.text, file))
    return any(named & {it, *folders_above(it)} for it in files - {identity(file)})


def _is_left_out(broken: Broken, scanner: Scanner, releases: Sequence[Release]) -> bool:
    """Whether some other file lists what is deployed from this place, and so leaves it out."""
    is_object = re.search(_KIND, broken.text)
    listers = [f for f in scanner.walked if f.endswith(KUSTOMIZATION_NAMES)]
    for release in (it for it in releases if not it.is_loose):
        if any(not file.endswith(KUSTOMIZATION_NAMES) for file in release.via):
            return True  # Flux or Argo CD deploys the operator from another folder.
        name = PurePath(release.place.file).name
        lists_values = len(set(release.sources)) > 1 and not is_object
        if name != "Chart.yaml" and (lists_values or TOOL_FILE.search(name)):
            listers += release.sources
    folders = {identity(folder_of(f)) for f in listers if identity(f) not in scanner.broken}
    return not folders.isdisjoint(folders_above(broken.fault.place.file))


def _is_named(file: str, scanner: Scanner) -> bool:
    """Whether any other file, such as a script, names this one."""
    name = PurePath(file).name
    for other, text in scanner.texts_with(name):
        words = (word for word in mentions.words_in(text) if word.endswith(name))
        if other != file and any(
            mentions.path_meant(w, other) in (identity(file), None) for w in words
        ):
            return True
    return False


def passed_over_installers(scanner: Scanner, read: set[str]) -> Iterator[Remark]:
    files = dict.fromkeys(it.place.file for it in scanner.statements if it.names_the_chart)
    for file in {os.path.realpath(file): file for file in files}.values():  # Links count once.
        if identity(file) not in read and identity(file) not in scanner.broken:
            message = f"{file} may install {CHART_NAME}, in a form that check does not read."
            yield Remark(Place(file), message, is_warning=True)
