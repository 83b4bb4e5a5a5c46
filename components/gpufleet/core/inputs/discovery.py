"""Finds the files in a folder that may concern the operator, and does not parse the others."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from gpufleet.core.chart.lines import CHART_NAME
from gpufleet.core.helm_yaml import Located, Place
from gpufleet.core.inputs import recognition
from gpufleet.core.inputs.files import (
    TEMPLATE_SUFFIXES,
    Files,
    Outside,
    Unreadable,
    identity,
    is_file,
)
from gpufleet.core.inputs.neighbours import kind_of
from gpufleet.core.inputs.readers.local_chart import chart_in
from gpufleet.core.inputs.release import Remark

KUSTOMIZATION_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_TERRAFORM_SUFFIXES = (".tf", ".tofu")
_YAML_SUFFIXES = (".yaml", ".yml", ".json", *TEMPLATE_SUFFIXES, *KUSTOMIZATION_NAMES)
_SCRIPT_SUFFIXES = (".sh", "Makefile")
_READABLE = re.compile(
    f"({'|'.join(map(re.escape, (*_YAML_SUFFIXES, *_TERRAFORM_SUFFIXES, *_SCRIPT_SUFFIXES)))})$",
    re.IGNORECASE,
)
_CACHES = frozenset(
    {".git", ".terraform", ".terragrunt-cache", "node_modules", ".venv", "venv", ".tox"}
)
_KINDS = (
    "HelmRelease|Application|HelmChart|ClusterPolicy|NVIDIADriver|ConfigMap|OCIRepository"
    "|Kustomization"
)
_MAY_CONCERN_US = re.compile(
    rf"""(?m)gpu.?[oO]perator|^(?:- |  )?kind: *["']?(?:{_KINDS})|"kind": *"(?:{_KINDS})"""
    r"|^(?:releases|helm|targetCustomizations):"
)
_NAMES_THE_CHART = re.compile(
    rf"""(?<![\w./])chart(?:_?ref|_?name)?["']?[^\S\n]*[:=][^\S\n]*["']?(?:[\w./:-]{{0,200}}/)?"""
    rf"{CHART_NAME}(?![\w-])"
    r"""|(?<![\w./])chart[ \t]*[:=][ \t]*["']?(?:\{\{|\$\{|each\.|var\.|local\.)"""
    rf"|\bhelm (?:upgrade|install)\b(?:.|\\\r?\n){{0,1000}}?/{CHART_NAME}(?![\w-])",
    re.IGNORECASE,
)


@cache
def _section_pattern(*, only_ours: bool) -> re.Pattern[str]:
    """Matches a line that starts one of the chart's top-level keys, in YAML or in JSON."""
    names = "|".join(recognition.distinctive_sections(only_ours=only_ours))
    return re.compile(rf"""(?m)^(?:\{{\s{{0,4}}"?|\s{{0,4}}")?(?:{names})"?:""")


class Scanner:
    """Reads the files in folders. It reports a broken file only if that concerns the operator."""

    def __init__(self, files: Files, is_ignored: Callable[[str], bool]) -> None:
        self.files = files
        self.faults: dict[str, Unreadable] = {}
        self.remarks: list[Remark] = []
        self.naming_the_chart: list[str] = []
        self.is_ignored = is_ignored
        self._documents: dict[str, list[Located]] = {}
        self._deployed: dict[str, list[str]] = {}

    def walk(self, top: str) -> Iterator[str]:
        """Yields the files of a readable type. It follows no link to a folder, to avoid loops."""
        for folder, folders, names in os.walk(top, onerror=self._note_closed_folder):
            paths = {name: os.path.normpath(f"{folder}/{name}") for name in (*folders, *names)}
            folders[:] = sorted(
                name for name in folders if name not in _CACHES and not self.is_ignored(paths[name])
            )
            chart = chart_in(self.files, folder) if "Chart.yaml" in names else None
            if chart and not chart.dependency:
                message = (
                    f"{paths['Chart.yaml']} is a copy of NVIDIA's chart, and not a Helm release."
                )
                self.remarks.append(Remark(Place(chart.file), message))
                folders.clear()
                names = [name for name in names if name != "values.yaml"]
            for name in sorted(names):
                is_readable = _READABLE.search(name)
                if is_readable and is_file(paths[name]) and not self.is_ignored(paths[name]):
                    yield paths[name]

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
            text = self.files.text(file, keep=False)
        except Outside:
            return ""
        except Unreadable as fault:
            with suppress(Unreadable):
                self._note_fault(file, fault, self.files.read_bytes(file).decode("ascii", "ignore"))
                return ""
            self.remarks.append(Remark(fault.place, str(fault), is_warning=True))
            return ""
        if CHART_NAME in text and _NAMES_THE_CHART.search(text):
            self.naming_the_chart.append(file)
        return text

    def documents(self, file: str) -> list[Located]:
        key = identity(file)
        if key not in self._documents:
            self._documents[key], text = [], self.text(file)
            is_relevant = file.endswith(KUSTOMIZATION_NAMES) or _MAY_CONCERN_US.search(text)
            is_relevant = is_relevant or _section_pattern(only_ours=False).search(text)
            if is_relevant and not file.endswith(_SCRIPT_SUFFIXES):
                try:
                    self._documents[key] = objects_in(self.files.parsed(file, text).documents)
                except Unreadable as fault:
                    self._note_fault(file, fault, text)
        return self._documents[key]

    def remember(self, file: str, documents: list[Located]) -> None:
        self._documents[identity(file)] = documents

    def _note_fault(self, file: str, fault: Unreadable, text: str) -> None:
        """Records the fault if the file's text looks as if it concerns the operator."""
        is_policy = re.search(r"apiVersion:\s*.?nvidia\.com/", text) and "ClusterPolicy" in text
        is_object = CHART_NAME in text and re.search(r"(?m)^kind: *.?(Helm|Application)", text)
        is_values = _section_pattern(only_ours=True).search(text) or (
            CHART_NAME in file and _section_pattern(only_ours=False).search(text)
        )
        is_overlay = file.endswith(KUSTOMIZATION_NAMES) and CHART_NAME in file + text
        is_ours = is_policy or is_object or is_values or is_overlay or _NAMES_THE_CHART.search(text)
        if is_ours and not file.endswith(_SCRIPT_SUFFIXES) and not self.is_ignored(file):
            self.faults[identity(file)] = fault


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
