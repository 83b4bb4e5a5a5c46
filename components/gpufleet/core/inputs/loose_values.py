"""Makes a Helm release of each values file that nothing names, as a script may pass it to Helm."""

import os
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatch
from pathlib import PurePath

from gpufleet.core.chart.lines import CHART_NAME
from gpufleet.core.helm_yaml import Located, Place
from gpufleet.core.inputs import mentions
from gpufleet.core.inputs.files import Files, beside, folder_of, folders_above, identity, is_file
from gpufleet.core.inputs.installers import Statement
from gpufleet.core.inputs.layers import Gap
from gpufleet.core.inputs.readers.local_chart import chart_in
from gpufleet.core.inputs.recognition import Likeness, has_foreign_keys, likeness, nesting_key
from gpufleet.core.inputs.release import Release
from gpufleet.core.patterns import regex
from gpufleet.core.secret_texts import short_address

_HINT = regex(r"(?i)gpu|nvidia|nvcr\.io|'version': '?\d{3}\.\d")
_BASE_NAMES = ("values", "common", "base", "values-common", "values-base", "common-values")
_Stack = tuple[str | Gap, ...]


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
    documents: Sequence[Located],
    files: Files,
    others: Sequence[Release],
    statements: Sequence[Statement],
    is_taken: Callable[[str], bool],
) -> Iterator[Release]:
    """Yields a Helm release for each stack of files that go together.

    :param is_taken: Whether a file is checked in another way, or is not to be checked.
    """
    loose = {document.start.file: nesting_key(document) for document in documents}
    umbrellas = [it.place.file for it in others if PurePath(it.place.file).name == "Chart.yaml"]
    wanted = {gap.pattern for other in others for gap in other.gaps if gap.name}
    for stack, commands in _stacks(list(loose), statements).items():
        known = [it for it in stack if isinstance(it, str)]
        if all(map(is_taken, known)):
            continue
        file = ([it for it in known if it in loose] or known)[-1]
        release = Release(files, Place(known[-1]), is_loose=True)
        chart = chart_in(files, beside(file, ".")) or chart_in(files, beside(file, ".."))
        if file not in loose:
            chart = None  # Its command installs NVIDIA's own chart.
        elif loose[file] and not chart and len(umbrellas) == 1:
            chart = chart_in(files, folder_of(umbrellas[0]))
            release.remark(Place(file), f"{file} is taken to be values for {umbrellas[0]}.")
        elif loose[file] and not chart:
            release.add_gap("the umbrella chart that these values are for", Place(file))
            for umbrella in (it for it in others if it.place.file in umbrellas and not it.gaps):
                umbrella.add_gap(f"{file}, which may be for this chart", Place(file))
        if chart:
            chart.add_to(release)
        for layer in stack:
            if isinstance(layer, Gap):
                release.layers.append(layer)
            elif layer == known[-1]:
                release.add_file(layer)
            elif identity(layer) not in map(identity, release.sources):
                release.add_file(layer)
                message = f"{known[-1]} is taken to be installed on top of {layer}."
                release.remark(release.place, message)
        if all("--set" in command for command in commands):
            release.later_patches += commands
        if any(fnmatch(f"/{identity(file)}", pattern) for pattern in wanted):
            release.add_gap("the Helm release that may name this file", Place(file), is_first=True)
        yield release


def _stacks(files: Sequence[str], statements: Sequence[Statement]) -> dict[_Stack, list[str]]:
    """Maps each stack of files to the text of the installers that name it.

    A file that no installer names goes on top of the base beside it, which is then no stack itself.
    """
    by_path = {identity(file): file for file in files}
    stacks: dict[_Stack, list[str]] = {}
    for statement in statements:
        if passed := list(_passed_by(statement, by_path)):
            for stack in passed:
                stacks.setdefault(stack, []).append(statement.text)
            continue
        paths = statement.paths if statement.installs and files else []
        named = tuple(by_path[path] for path in paths if path in by_path)
        is_whole = len(named) == sum(path.endswith((".yaml", ".yml")) for path in paths)
        if named and is_whole and not statement.has_unknown_files:
            stacks.setdefault(named, []).append(statement.text)
    rest = [file for file in files if not any(file in stack for stack in stacks)]
    bases = {folder_of(file): file for file in files if PurePath(file).stem in _BASE_NAMES}
    added_to = {bases.get(folder_of(file)) for file in files if file not in bases.values()}
    for file in (file for file in rest if file not in added_to):
        stacks[tuple(dict.fromkeys((bases.get(folder_of(file), file), file)))] = []
    return stacks


def _passed_by(command: Statement, loose: dict[str, str]) -> Iterator[_Stack]:
    """Yields what a command passes with `-f`, and the same with each file that a variable fits."""
    script, words = command.place.file, command.values_files
    stack: list[str | Gap] = []
    for word in words:
        if (path := mentions.path_meant(word, script)) and is_file(path):
            stack.append(
                loose.get(path) or beside(script, os.path.relpath(path, folder_of(script)))
            )
        else:
            what = "values" if word in ("*", "-") else f"the file {short_address(word)}"
            stack.append(Gap(f"{what} that {script} passes", command.place))
    # A chart in the repository may be an umbrella, whose values only their keys can tell.
    is_ours = stack and command.names_the_chart
    is_ours = is_ours and not any(is_file(f"{path}/Chart.yaml") for path in command.paths)
    if not (is_ours or any(it in stack for it in loose.values())):
        return
    yield tuple(stack)
    for index, word in enumerate(words):
        if isinstance(stack[index], Gap) and word.endswith((".yaml", ".yml")):
            patterns = [
                os.path.normpath(f"{it}/{word.removeprefix('*/')}") for it in folders_above(script)
            ]
            for path, file in loose.items():
                if file not in stack and any(map(PurePath(path).match, patterns)):
                    yield (*stack[:index], file, *stack[index + 1 :])


def is_installed_alone(chart_file: str, statements: Sequence[Statement]) -> bool:
    """Whether a Helm command installs an umbrella chart with no values but its own."""
    own = {identity(folder_of(chart_file)), identity(beside(chart_file, "values.yaml"))}
    commands = (it for it in statements if it.is_command and "--set" not in it.text)
    for paths in (it.paths for it in commands if not it.has_unknown_files):
        if own & set(paths) and not any(is_file(path) for path in paths if path not in own):
            return True
    return False
