"""Finds the files in a folder that may concern the operator, and does not parse the others."""

import os
import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

from gpufleet.core.chart.lines import CHART_NAME
from gpufleet.core.chart.neighbours import is_mentioned_in
from gpufleet.core.helm_yaml import Located, Place
from gpufleet.core.inputs import installers, mentions, recognition
from gpufleet.core.inputs.files import (
    TEMPLATE_SUFFIXES,
    Files,
    Outside,
    Unreadable,
    beside,
    identity,
    is_file,
    is_loop,
)
from gpufleet.core.inputs.neighbours import kind_of
from gpufleet.core.inputs.readers.local_chart import ARCHIVE, chart_in
from gpufleet.core.inputs.release import Remark
from gpufleet.core.patterns import regex
from gpufleet.core.values import lookup

KUSTOMIZATION_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_TERRAFORM_SUFFIXES = (".tf", ".tofu")
_YAML_SUFFIXES = (".yaml", ".yml", ".json", *TEMPLATE_SUFFIXES, *KUSTOMIZATION_NAMES)
_PARSED_SUFFIXES = tuple(it.lower() for it in (*_YAML_SUFFIXES, *_TERRAFORM_SUFFIXES))
# These are only searched, for an installer or for a variable that one uses.
_SEARCHED_SUFFIXES = (
    *(".sh", ".bash", ".ps1", "makefile", ".mk", "justfile", "tiltfile", ".env", ".envrc"),
    *(".jsonnet", ".libsonnet", ".cue", ".nix", ".bicep", ".hcl", ".tfvars", ".toml"),
    *(".py", ".ts", ".js", ".go", ".cs", ".java"),
)
_CACHES = frozenset(
    {".git", ".terraform", ".terragrunt-cache", "node_modules", ".venv", "venv", ".tox"}
)
_KINDS = (
    "HelmRelease|Application|HelmChart|ClusterPolicy|NVIDIADriver|ConfigMap|OCIRepository"
    r"|Kustomization|HelmRepository|DaemonSet|Prometheus(?:Agent)?\b"
)
_MAY_CONCERN_US = regex(
    rf"""(?m)gpu.?[oO]perator|^(?:- |  )?kind: *["']?(?:{_KINDS})|"kind": *"(?:{_KINDS})"""
    r"|^(?:releases|helmfiles|bases|helm|targetCustomizations):"
)
_TELLING_WORDS = rb"gpu-operator|nvidia\.com/v1|\ntoolkit:"
_OUR_OBJECT = regex(r"""apiVersion["']?:\s*.?nvidia\.com/""")
_RELEASE_OBJECT = regex(r"""\bkind["']?: *["']?(Helm|Application|OCIRepository)""")
_ASSERTION_FILE = regex(
    r"(?i)(^|[-_./])assert(s|ions?)?[-_./][^/]*$|(^|/)(\d+-errors\b[^/]*|errors?\.ya?ml)$"
)
_TEST_FOLDER = regex(r"^test/|(^|/)(tests|e2e|chainsaw|kuttl)/")
_ASSERTION_STEP = r"(?s)\b(assert|error):(?:(?!\n *- |\b(?:apply|create):).){0,500}?\bfile: *\S*\b"
_KUSTOMIZATION_LISTS = frozenset(
    """resources bases components patches patchesstrategicmerge patchesjson6902 helmcharts crds
    configmapgenerator secretgenerator replacements transformers generators validators images vars
    imagetags replicas labels configurations buildmetadata helmchartinflationgenerator""".split()  # noqa: SIM905
)
_KUSTOMIZATION_FIELDS = _KUSTOMIZATION_LISTS | frozenset(
    """apiversion kind metadata namespace nameprefix namesuffix commonlabels commonannotations
    openapi helmglobals generatoroptions sortoptions""".split()  # noqa: SIM905
)


@cache
def _section_pattern(*, only_ours: bool) -> re.Pattern[str]:
    """Matches a line that starts one of the chart's top-level keys, in YAML or in JSON."""
    names = "|".join(recognition.distinctive_sections(only_ours=only_ours))
    return re.compile(rf"""(?m)^(?:\{{\s{{0,4}}"?|\s{{0,4}}")?(?:{names})"?:""")


class Broken(NamedTuple):
    """A file that could not be read. `unread.py` decides whether that matters."""

    fault: Unreadable
    text: str
    """As much of it as could be had, without its comments."""

    @property
    def seems_ours(self) -> bool:
        file, text = self.fault.place.file, self.text
        if recognition.names_other_vendor(text) and "nvidia" not in text.lower():
            return False
        is_tools = file.endswith((*KUSTOMIZATION_NAMES, "Chart.yaml", *_TERRAFORM_SUFFIXES))
        return bool(
            (_OUR_OBJECT.search(text) and re.search("ClusterPolicy|NVIDIADriver", text))
            or (CHART_NAME in text and (is_tools or _RELEASE_OBJECT.search(text)))
            or (CHART_NAME in file and file.endswith(KUSTOMIZATION_NAMES))
            or _section_pattern(only_ours=CHART_NAME not in file).search(text)
            or any(it.names_the_chart for it in installers.statements_in(file, text))
        )


class Scanner:
    """Reads the files in folders, and keeps a record of those that it could not read."""

    def __init__(self, files: Files, is_ignored: Callable[[str], bool]) -> None:
        self.files = files
        self.faults: dict[str, Unreadable] = {}
        """What fails the run."""
        self.broken: dict[str, Broken] = {}
        self.remarks: list[Remark] = []
        self.statements: list[installers.Statement] = []
        self.noted_statements: list[installers.Statement] = []
        """Those of CI and other notes, which may only be tests."""
        self.copies: list[tuple[str, str]] = []
        """The path and version of each copy or archive of NVIDIA's chart."""
        self.walked: dict[str, str] = {}
        """Each file that was found, with the folder from which the walk began."""
        self.naming_neighbours: dict[str, str] = {}
        self.is_ignored = is_ignored
        self._documents: dict[str, list[Located]] = {}
        self._scripts: set[str] = set()
        self._deployed: dict[str, list[str]] = {}
        self._texts_with: dict[str, list[tuple[str, str]]] = {}

    def walk(self, top: str, *, is_deep: bool = True) -> Iterator[str]:
        """Yields the files of a readable type. It follows no link to a folder, to avoid loops."""
        for folder, folders, names in os.walk(top, onerror=self._note_closed_folder):
            paths = {name: os.path.normpath(f"{folder}/{name}") for name in (*folders, *names)}
            kept = (name for name in folders if is_deep and name not in _CACHES)
            folders[:] = sorted(name for name in kept if not self.is_ignored(paths[name]))
            chart = chart_in(self.files, folder) if "Chart.yaml" in names else None
            if chart and not chart.dependency:
                message = (
                    f"{paths['Chart.yaml']} is a copy of NVIDIA's chart, and not a Helm release."
                )
                self.remarks.append(Remark(Place(chart.file), message))
                self.copies += [(chart.file, str(chart.version))] if chart.version else []
                folders.clear()
                names = [name for name in names if name != "values.yaml"]
            for name, path in sorted((name, paths[name]) for name in names):
                if name.endswith(".tgz") and (archive := ARCHIVE.search(name)):
                    self.copies.append((path, archive[1]))
                is_readable = name.lower().endswith((*_PARSED_SUFFIXES, *_SEARCHED_SUFFIXES))
                if not is_readable and self._is_script(name, path):
                    self._scripts.add(path)
                    is_readable = True
                if is_readable and (is_file(path) or is_loop(path)) and not self.is_ignored(path):
                    # What is in a folder that the user names is no note, whatever is above it.
                    self.walked[path] = max(top, self.walked.get(path, top), key=identity)
                    yield path

    def _is_script(self, name: str, path: str) -> bool:
        if re.search(r"(?i)(^|\.)(docker|container)file\b", name):
            return True
        return "." not in name and is_file(path) and self.legible_text(path).startswith("#!")

    def _is_only_searched(self, file: str) -> bool:
        return file in self._scripts or file.lower().endswith(_SEARCHED_SUFFIXES)

    def is_note(self, file: str) -> bool:
        return file in self.walked and mentions.is_note(file, self.walked[file])

    def texts_with(self, word: str) -> list[tuple[str, str]]:
        """Lists the files that hold a word, each with its text. Notes and comments do not count."""
        if word not in self._texts_with:
            texts = ((file, self.legible_text(file)) for file in self.walked)
            found = (
                (file, text) for file, text in texts if word in text and not self.is_note(file)
            )
            self._texts_with[word] = [(f, mentions.without_comments(text)) for f, text in found]
        return self._texts_with[word]

    def legible_text(self, file: str) -> str:
        try:
            return self.files.text(file, keep=False) if self.files.is_inside(file) else ""
        except Unreadable:
            return ""

    def _note_closed_folder(self, error: OSError) -> None:
        message = f"{error.filename} was passed over: {error.strerror}."
        self.remarks.append(Remark(Place(str(error.filename)), message, is_warning=True))

    def deployed_from(self, folder: str) -> list[str]:
        """Lists what Flux deploys from a folder: its kustomization, or else the YAML below it."""
        if folder not in self._deployed:
            found = self._deployed.setdefault(folder, [])
            for here, folders, names in os.walk(folder) if self.files.may_read(folder) else ():
                own = [name for name in KUSTOMIZATION_NAMES if name in names][:1]
                if own or "Chart.yaml" in names:
                    folders[:], manifests = [], own
                else:
                    folders[:] = sorted(set(folders) - _CACHES)
                    manifests = sorted(name for name in names if name.endswith((".yaml", ".yml")))
                found += filter(is_file, (os.path.normpath(f"{here}/{n}") for n in manifests))
        return self._deployed[folder]

    def text(self, file: str) -> str:
        """Returns the file's text, or an empty string if it cannot be read."""
        try:
            is_searched = self._is_only_searched(file)
            text = self.legible_text(file) if is_searched else self.files.text(file, keep=False)
        except Outside:
            return ""
        except Unreadable as fault:
            try:
                self.note_broken(fault, self.files.passages(file, _TELLING_WORDS))
            except Unreadable:
                self.note_broken(fault, "")
                self.remarks.append(Remark(fault.place, str(fault), is_warning=True))
            return ""
        self.search(file, text)
        if is_mentioned_in(text):
            self.naming_neighbours[file] = text
        return text

    def search(self, file: str, text: str) -> None:
        if installers.may_have_statements(text) and not self.is_ignored(file):
            kept = self.noted_statements if self.is_note(file) else self.statements
            kept += installers.statements_in(file, text)

    def documents(self, file: str, *, is_needed: bool = False) -> list[Located]:
        """Returns a file's objects. Unless they are needed, it parses only what may concern us."""
        key = identity(file)
        if key not in self._documents or (is_needed and not self._documents[key]):
            self._documents[key], text = [], self.text(file)
            is_relevant = is_needed or (
                not self._is_only_searched(file)
                and (
                    file.endswith((*KUSTOMIZATION_NAMES, "Chart.yaml"))
                    or file in self.naming_neighbours
                    or _MAY_CONCERN_US.search(text)
                    or _section_pattern(only_ours=False).search(text)
                )
            )
            try:
                found = self._parsed(file, text) if is_relevant and text else []
                self._documents[key] = [it for it in found if not self._is_assertion(it)]
            except Unreadable as fault:
                self.note_broken(fault, text)
        return self._documents[key]

    def read_named(self, file: str) -> list[Located]:
        """Returns the objects of a file that the user has named. Raises Unreadable."""
        found = self._parsed(file, self.files.text(file))
        self._documents[identity(file)] = [it for it in found if not _has_only_status(it)]
        return found

    def _parsed(self, file: str, text: str) -> list[Located]:
        documents = objects_in(self.files.parsed(file, text).documents)
        if os.path.basename(file) in KUSTOMIZATION_NAMES and documents:  # noqa: PTH119
            _require_kustomization(documents[0])
        return documents

    def _is_assertion(self, document: Located) -> bool:
        """Whether the object is what a test of Chainsaw or kuttl expects to find in a cluster."""
        file = document.start.file
        if "kind" not in document:
            return False
        if _has_only_status(document) or _ASSERTION_FILE.search("/".join(file.split("/")[-2:])):
            return True
        # A cluster gives a uid to each object, so a status without one was written by hand.
        is_expected = document.get("status") and not lookup(document, "metadata.uid")
        if is_expected and _TEST_FOLDER.search(os.path.relpath(file, self.walked.get(file, file))):
            return True
        name = re.escape(os.path.basename(file))  # noqa: PTH119
        tests = (beside(file, f"{up}chainsaw-test.yaml") for up in ("", "../"))
        texts = (self.legible_text(test) for test in tests if is_file(test))
        return any(re.search(_ASSERTION_STEP + name, it) for it in texts)

    def note_broken(self, fault: Unreadable, text: str) -> None:
        self.broken[identity(fault.place.file)] = Broken(fault, mentions.without_comments(text))


def _has_only_status(document: Located) -> bool:
    has_status = any(key.startswith(("status", "(")) for key in document)
    return (
        has_status and "kind" in document and not (lookup(document, "spec") or "data" in document)
    )


def _require_kustomization(document: Located) -> None:
    """Raises Unreadable for a misspelt or misshapen field, since Kustomize would refuse it."""
    is_kustomizes = "kustomize.config" in str(document.get("apiVersion", "kustomize.config"))
    for key, value in document.items() if is_kustomizes else ():
        if key.lower() not in _KUSTOMIZATION_FIELDS:
            fault = Unreadable(document.places[key], "Kustomize has no field of this name.")
        elif key.lower() in _KUSTOMIZATION_LISTS and not isinstance(value, list | None):
            fault = Unreadable(document.places[key], f"{key} must be a list.")
        else:
            continue
        fault.is_invalid = True
        raise fault


def is_terraform(file: str) -> bool:
    return file.lower().endswith(_TERRAFORM_SUFFIXES)


def objects_in(documents: list[Any]) -> list[Located]:
    """Returns the documents that are mappings. A Kubernetes List is replaced by its items."""
    found: list[Any] = []
    for document in documents:
        is_list = isinstance(document, Located) and str(kind_of(document)).endswith("List")
        items = document.get("items") if is_list else [document]
        found += items if isinstance(items, list) else ()
    return [item for item in found if isinstance(item, Located)]
