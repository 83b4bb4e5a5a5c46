"""Finds every Helm release in the files and folders that `check` is given."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from itertools import islice

from gpufleet.core.chart.lines import CHART_NAME
from gpufleet.core.helm_yaml import Located, Place
from gpufleet.core.inputs import loose_values, unread
from gpufleet.core.inputs.chart_versions import Surroundings, settle
from gpufleet.core.inputs.discovery import Scanner, is_terraform
from gpufleet.core.inputs.files import (
    STDIN,
    Files,
    Unreadable,
    beside,
    folder_of,
    identity,
    is_folder,
    repository_of,
)
from gpufleet.core.inputs.given_values import GivenValues, add_to_releases
from gpufleet.core.inputs.installers import Statement
from gpufleet.core.inputs.nearby import add_nearby
from gpufleet.core.inputs.neighbours import Context, Neighbours
from gpufleet.core.inputs.objects import Found, ObjectReader
from gpufleet.core.inputs.readers import argo, kinds
from gpufleet.core.inputs.recognition import Likeness, are_other_vendors, likeness, nesting_key
from gpufleet.core.inputs.release import Release, Remark
from gpufleet.core.inputs.version_ranges import newest_in
from gpufleet.core.kinds import CHECK
from gpufleet.core.rules.base import error_rule

NOT_OPERATOR_VALUES = error_rule("not-operator-values", on=[CHECK])(
    "A file's keys are not those of the operator's chart, so checking it would only judge the "
    "chart's defaults. `check` refuses it, with exit status 2.",
    "Pass the file that Helm is given.",
)

COMMAND_LINE = "<command line>"
_FLUX_KINDS = ("HelmRelease", "HelmRepository", "OCIRepository")
_MOST_FILES_BESIDE = 300
_MAY_BE_VALUES = "may hold the operator's values. Name it on the command line to check it."
_NOT_VALUES = (
    f"its keys are not those of the {CHART_NAME} chart, so it was not checked. "
    f"If Helm is given it all the same, add --waive {NOT_OPERATOR_VALUES.name}."
)


@dataclass(eq=False, repr=False)
class Gathered:
    releases: list[Release] = field(default_factory=list)
    faults: list[Unreadable] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)
    """The remarks about the input as a whole. Each Helm release has remarks of its own."""
    other_forms: set[str] = field(default_factory=set)
    """The kinds of document in the named files, for the message when no Helm release is found."""


def gather(
    paths: Sequence[str],
    files: Files,
    is_ignored: Callable[[str], bool] = lambda _: False,
    *,
    takes_any_values: bool = False,
) -> Gathered:
    for path in paths:
        files.allow(path)
    return _Gatherer(paths, Scanner(files, is_ignored), takes_any_values).gather()


class _Gatherer:
    def __init__(self, paths: Sequence[str], scanner: Scanner, takes_any_values: bool) -> None:
        self._paths = paths
        self._files = scanner.files
        self._takes_any_values = takes_any_values
        self._scanner = scanner
        self._objects = ObjectReader(self._scanner, paths)
        self._result = Gathered()
        self._named: list[tuple[int, str]] = []
        self._found: list[Found] = []
        self._releases: list[tuple[int, Release]] = []

    def gather(self) -> Gathered:
        paths, result = self._paths, self._result
        self._read(paths)
        if result.faults:
            return result  # A file that is missing from a merge would make every verdict wrong.
        self._read_releases()
        used = self._used()
        given = list(self._given_values(used))
        if result.faults:
            return result
        self._read_loose_values(used)
        if not self._releases and (given or not paths):
            self._releases.append((-1, self._plain_release(given)))
        add_to_releases(given, self._releases)
        self._releases.sort(key=lambda it: (it[0], (*it[1].via, it[1].place.file)[0]))
        result.releases = [release for _, release in self._releases]
        self._settle_versions(result.releases)
        unread.judge(self._scanner, result.releases, self._used())
        add_nearby(result.releases, self._scanner, paths, self._found, self._objects)
        result.faults += self._scanner.faults.values()
        result.remarks += [*self._scanner.remarks, *self._passed_over()]
        return result

    def releases_in(self, files: Iterable[str]) -> list[Release]:
        for file in files:
            self._read_file(0, file, is_named=False)
        self._read_releases()
        return [release for _, release in self._releases]

    def _read_releases(self) -> None:
        self._releases += self._objects.read(self._found)
        self._read_umbrella_charts()
        for entry in [it for it in self._releases if not it[1].failure]:
            if are_other_vendors(entry[1].values):
                self._releases = [it for it in self._releases if it is not entry]
                self._objects.used.update(map(identity, entry[1].sources))

    def _settle_versions(self, releases: Sequence[Release]) -> None:
        named = {file for _, file in self._named} - {STDIN}
        walked = cache(lambda: Surroundings(self._scanner, releases))
        beside: dict[str, Surroundings] = {}
        for release in releases:
            file, version = release.place.file, release.chart_version
            if version and not (release.version_expression or newest_in(version)):
                continue
            if file in named and folder_of(file) not in beside:
                beside[folder_of(file)] = Surroundings(
                    *_read_beside(file, self._scanner.is_ignored)
                )
            settle(release, beside[folder_of(file)] if file in named else walked())

    def _read(self, paths: Sequence[str]) -> None:
        seen = set(map(identity, paths))
        for position, path in enumerate(paths):
            if not is_folder(path):
                self._named.append((position, path))
                try:
                    self._read_file(position, path, is_named=True)
                except Unreadable as fault:
                    self._result.faults.append(fault)
                continue
            for file in self._scanner.walk(path):
                if identity(file) not in seen:
                    seen.add(identity(file))
                    self._read_file(position, file, is_named=False)

    def _read_file(self, position: int, file: str, *, is_named: bool) -> None:
        if is_terraform(file):
            self._read_terraform(position, file, is_named=is_named)
            return
        if is_named:
            documents = self._scanner.read_named(file)
            # Plain values name no other file, so `-f ~/values.yaml` does not open the home folder.
            if not all(map(_is_values, documents)):
                self._files.allow_beside(file)
        for body in self._scanner.documents(file):
            self._found.append(Found(position, is_named, form := kinds.form_of(body), body))
            if is_named:
                self._result.other_forms.add(form)

    def _read_terraform(self, position: int, file: str, *, is_named: bool) -> None:
        if is_named:
            self._files.allow_beside(file)
            self._result.other_forms.add("Terraform")
        text = self._files.text(file) if is_named else self._scanner.text(file)
        if is_named or "helm_release" in text:
            # Loading the HCL library takes longer than a whole check of a values file.
            terraform = import_module("gpufleet.core.inputs.readers.terraform")
            try:
                self._releases += ((position, it) for it in terraform.read(file, text, self._files))
            except Unreadable as fault:
                if is_named:
                    raise
                if CHART_NAME in text:
                    self._scanner.faults[identity(file)] = fault

    def _read_umbrella_charts(self) -> None:
        """Makes a Helm release of each umbrella chart that no other release installs."""
        used = self._used()
        open_ended = next((f for f in self._found if argo.may_install_any_chart(f.body)), None)
        for found in self._found:
            if found.form == kinds.CHART_FILE and identity(found.file) not in used:
                context = self._objects.context(found)
                for release in kinds.READERS[found.form](found.body, context):
                    release.context = context
                    if open_ended and not found.is_named:
                        what = f"{open_ended.file}, which may install this chart"
                        release.add_gap(what, open_ended.body.start)
                    self._releases.append((found.position, release))

    def _used(self) -> set[str]:
        sources = {file for _, release in self._releases for file in release.sources}
        return self._objects.used | set(map(identity, sources))

    def _given_values(self, used: set[str]) -> Iterator[GivenValues]:
        """Yields the named files of plain values, except those that a Helm release has read."""
        for position, file in self._named:
            if is_terraform(file):
                continue
            documents = self._files.parsed(file).documents
            if not documents and unread.TOOL_FILE.search(file):
                continue  # Only an empty values file means the chart's defaults.
            plain = [d for d in documents if not isinstance(d, Located) or _is_values(d)]
            if len(plain) == len(documents) and identity(file) in used:
                continue
            if fault := next(filter(None, (self._refusal(file, d) for d in plain)), None):
                self._result.faults.append(fault)
            elif len(plain) == len(documents):
                yield GivenValues(position, file)
            else:
                yield from (GivenValues(position, file, document) for document in plain)

    def _refusal(self, file: str, document: object) -> Unreadable | None:
        if not isinstance(document, Located):
            return Unreadable(Place(file, 1), "values must be a mapping of keys to values.")
        is_foreign = not nesting_key(document) and likeness(document) is Likeness.FOREIGN
        if is_foreign and "sops" not in document and not self._takes_any_values:
            return Unreadable(Place(file), _NOT_VALUES)
        return None

    def _read_loose_values(self, used: set[str]) -> None:
        is_note, remarks = self._scanner.is_note, self._result.remarks
        read = {identity(file) for _, release in self._releases for file in release.sources}
        statements = [it for it in self._scanner.statements if identity(it.place.file) not in read]
        unused = (it for it in self._found if not it.is_named and identity(it.file) not in used)
        values = [it for it in unused if it.form == kinds.VALUES]
        verdicts = [(it, loose_values.likeness_in_folder(it.body, it.file)) for it in values]
        certain = [it for it, verdict in verdicts if verdict is Likeness.CERTAIN]
        notes = {identity(it.file) for it in certain if is_note(it.file)}
        notes -= {path for it in statements if notes and it.installs for path in it.paths}
        self._add_loose([it for it in certain if identity(it.file) not in notes], statements, used)
        # Values for CI or the docs are checked only if the path has nothing else.
        served = {position for position, _ in self._releases}
        rest = [it for it in certain if it.position not in served]
        self._add_loose(rest, (), self._used())
        used = self._used()
        for file, verdict in ((it.file, verdict) for it, verdict in verdicts):
            is_likely = verdict is Likeness.LIKELY and not is_note(file)
            if (is_likely or verdict is Likeness.CERTAIN) and identity(file) not in used:
                remarks.append(Remark(Place(file), f"{file} {_MAY_BE_VALUES}"))

    def _add_loose(
        self, loose: Sequence[Found], statements: Sequence[Statement], used: set[str]
    ) -> None:
        taken = used | {identity(file) for _, file in self._named}

        def is_taken(file: str) -> bool:
            return identity(file) in taken or self._scanner.is_ignored(file)

        others, documents = [it for _, it in self._releases], [it.body for it in loose]
        made = list(loose_values.releases_of(documents, self._files, others, statements, is_taken))
        # If an umbrella chart has a values file for each cluster, it is no Helm release by itself.
        charts = {identity(file) for release in made for file in release.sources}
        umbrellas = (file for file in charts if file.endswith("Chart.yaml"))
        charts -= {it for it in umbrellas if loose_values.is_installed_alone(it, statements)}
        self._releases = [p for p in self._releases if identity(p[1].place.file) not in charts]
        for release in (it for it in made if not are_other_vendors(it.values)):
            top = self._scanner.walked.get(release.place.file)
            position = self._paths.index(top) if top else 0
            found = Found(position, False, kinds.VALUES, Located(release.place))
            release.context = self._objects.context(found)
            self._releases.append((position, release))

    def _plain_release(self, given: Sequence[GivenValues]) -> Release:
        """Makes the Helm release for values that no object installs. All objects belong to it."""
        place = Place(given[-1].file if given else COMMAND_LINE)
        neighbours = Neighbours((found.body for found in self._found), ())
        context = Context(self._files, ((neighbours, place.file),), is_ordered=True)
        return Release(self._files, place, context=context, is_loose=True)

    def _passed_over(self) -> Iterator[Remark]:
        for fault in self._files.outside.values():
            yield Remark(fault.place, str(fault), is_warning=True)
        via = {identity(file) for _, release in self._releases for file in release.via}
        read = {*self._used(), *via, *self._scanner.faults}
        # These are read in full, so one that gave no Helm release is for another chart.
        flux = {identity(it.file) for it in self._found if it.form in _FLUX_KINDS}
        yield from unread.passed_over_installers(self._scanner, read | flux)
        read |= {identity(found.file) for found in self._found if found.form in kinds.COMPANIONS}
        for _, file in self._named:
            if identity(file) not in read:
                yield Remark(Place(file), f"{file} holds no Helm release of {CHART_NAME}.")


def _read_beside(file: str, is_ignored: Callable[[str], bool]) -> tuple[Scanner, list[Release]]:
    """Reads the folder of a named file, and in a repository the one above, for a chart version.

    It has Files of its own, so that nothing else from those folders can reach the output.
    """
    files, folders, top = Files(), [folder_of(file)], repository_of(file)
    files.allow_beside(file)
    if top and top != identity(folders[0]):
        folders.append(beside(file, ".."))
    scanner = Scanner(files, is_ignored)
    found = (it for folder in folders for it in scanner.walk(folder, is_deep=False))
    texts = {it: scanner.legible_text(it) for it in islice(found, _MOST_FILES_BESIDE)}
    to_parse = [it for it in texts if CHART_NAME in texts[it] and identity(it) != identity(file)]
    for other in (it for it in texts if it not in to_parse):
        scanner.search(other, texts[other])
    return scanner, _Gatherer((), scanner, False).releases_in(to_parse)


def _is_values(document: Located) -> bool:
    return kinds.form_of(document) == kinds.VALUES
