"""Decides what a file that could not be read means: whether it matters, and whether it is in use.

One that concerns the operator fails the run, unless the files around it show that nothing uses it.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from pathlib import PurePath

from gpufleet.core.chart.lines import CHART_NAME
from gpufleet.core.helm_yaml import Place
from gpufleet.core.inputs import mentions
from gpufleet.core.inputs.discovery import KUSTOMIZATION_NAMES, Broken, Scanner, is_terraform
from gpufleet.core.inputs.files import folder_of, folders_above, identity
from gpufleet.core.inputs.release import Release, Remark
from gpufleet.core.patterns import regex
from gpufleet.core.text import listed

TOOL_FILE = regex(r"(^|/)(helmfile|fleet|kustomization|Chart)\.[\w.]+$|helmfile\.d/")
_KIND = r"""\bkind["']?: *["']?"""
_DEPLOYER = regex(rf"{_KIND}(Application|Kustomization|Component)|(?m:^(releases|helm):)")


def judge(scanner: Scanner, releases: Sequence[Release], used: set[str]) -> None:
    """Adds each broken file that matters to the scanner's faults, or else to its remarks."""
    ours = {identity(file) for it in releases for file in (*it.sources, *it.via)}
    for key, broken in scanner.broken.items():
        file, is_used = broken.fault.place.file, key in used
        is_deployer = bool(
            TOOL_FILE.search(file) or is_terraform(file) or _DEPLOYER.search(broken.text)
        )
        # A folder called ci may be an environment like any other.
        may_deploy = TOOL_FILE.search(file) or (is_deployer and "ci" in PurePath(file).parts)
        if scanner.is_ignored(file) or (scanner.is_note(file) and not (is_used or may_deploy)):
            continue
        is_wanted = any(_is_wanted(broken, release) for release in releases)
        if not (is_wanted or broken.seems_ours or (is_deployer and _names_any(broken, ours))):
            continue
        is_used = is_used or is_wanted or is_deployer
        if is_used or not _is_left_out(broken, scanner, releases):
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
    """Whether other files say what is deployed, and none of them names this one."""
    file, is_object = broken.fault.place.file, re.search(_KIND, broken.text)
    listers = [f for f in scanner.walked if f.endswith(KUSTOMIZATION_NAMES)]
    for release in (it for it in releases if not it.is_loose):
        name = PurePath(release.place.file).name
        lists_values = len(set(release.sources)) > 1 and not is_object
        if name != "Chart.yaml" and (lists_values or TOOL_FILE.search(name)):
            listers += release.sources
    commands = [it for it in scanner.statements if it.names_the_chart and not is_object]
    if not any(it.has_unknown_files for it in commands):
        listers += (
            path for it in commands for path in it.paths if path.endswith((".yaml", ".yml"))
        )
    folders = {identity(folder_of(f)) for f in listers if identity(f) not in scanner.broken}
    if not folders.isdisjoint(folders_above(file)):
        return not _is_named(identity(file), file, scanner)
    # Flux and Argo CD deploy whole folders, so then it is enough that its folder is named.
    has_deployer = any(not it.endswith(KUSTOMIZATION_NAMES) for r in releases for it in r.via)
    top = identity(scanner.walked.get(file, file))
    paths = [identity(file), *(it for it in folders_above(file) if it.startswith(top + os.sep))]
    return has_deployer and not any(_is_named(path, file, scanner) for path in paths)


def _is_named(path: str, file: str, scanner: Scanner) -> bool:
    """Whether anything but the broken file itself, such as a script, names the path."""
    name = PurePath(path).name
    for other, text in scanner.texts_with(name):
        words = (word.rstrip("/*") for word in mentions.words_in(text))
        meant = (mentions.path_meant(word, other) for word in words if word.endswith(name))
        if other != file and any(it == path or (not it and path == identity(file)) for it in meant):
            return True
    return False


def passed_over_installers(scanner: Scanner, read: set[str]) -> Iterator[Remark]:
    """Yields a warning for each folder that has installers which were not read."""
    files = dict.fromkeys(it.place.file for it in scanner.statements if it.names_the_chart)
    by_folder: dict[str, list[str]] = defaultdict(list)
    for file in {os.path.realpath(file): file for file in files}.values():  # Links count once.
        if identity(file) not in read and identity(file) not in scanner.broken:
            by_folder[folder_of(file)].append(file)
    for file, *others in by_folder.values():
        message = f"{file} may install {CHART_NAME}, in a form that check does not read."
        names = listed(PurePath(other).name for other in others)
        yield Remark(Place(file), f"{message} So may {names}." if others else message, True)
