"""The values that were found in the input, with the place where each one stands."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from gpufleet.core.chart import cluster_policy
from gpufleet.core.chart.lines import CHART_NAME, DEFAULT_VERSION
from gpufleet.core.chart.values import ChartValues
from gpufleet.core.helm_yaml import BadYaml, Budget, read_documents, repeats_in
from gpufleet.core.inputs.layers import Form, ValuesLayer, under, with_parameter
from gpufleet.core.values import Placeholder, Values, lookup, mappings_in, merge

_HELM_HEADING = re.compile(r"\A(\s*)(USER-SUPPLIED|COMPUTED) VALUES:[ \t]*")
_WRAPPING = re.compile(r"^spec\.((sources?\.(\d+\.)?helm\.)?values(Object)?\.)?")
_OUR_CHART = re.compile(
    rf"(^|/)(nvidia-)?{CHART_NAME}(-(chart|helm|oci|repo|release|v?\d[\w.]*))*([/:@.]|$)"
)
FLUX_VARIABLE = re.compile(r"(?<!\$)\$\{\w")
_TEMPLATE = re.compile(r"\{\{")
OBJECT_KINDS = ("NVIDIADriver", "ConfigMap")


class NoValues(Exception):
    """Says why the input cannot be checked."""


@dataclass
class Sources:
    last_file: str
    releases: set[str | None] = field(default_factory=set)
    """The names of the Helm releases that the input is about."""
    layers: list[ValuesLayer] = field(default_factory=list)
    objects: list[tuple[str, Mapping[str, Any]]] = field(default_factory=list)
    """NVIDIADrivers and ConfigMaps, each with its file."""
    repeats: dict[str, tuple[str, int]] = field(default_factory=dict)
    """Keys that are written twice, with the file and line of the second."""
    unread: list[str] = field(default_factory=list)
    chart_version: str | None = None
    is_policy: bool = False
    documents: list[tuple[str, Any]] = field(default_factory=list)
    plain_files: list[str] = field(default_factory=list)
    """Files of plain values read so far. Each can supply one place that a later object names."""
    _budget: Budget = field(default_factory=Budget)

    @property
    def values(self) -> Values:
        merged: Values = {}
        for layer in self.layers:
            merged = merge(merged, layer.values)
        return merged

    @property
    def chart_values(self) -> ChartValues:
        return ChartValues(self.values, self.chart_version or DEFAULT_VERSION)

    def place_of(self, key: str) -> tuple[ValuesLayer | None, int | None]:
        """The layer and line that set the key, or else that have the most of its path."""
        path = cluster_policy.POLICY_KEY_OF.get(key, key) if self.is_policy else key
        layers = self.layers
        for file, item in self.objects:
            if key.startswith(start := f"{item['kind']}.{name_in(item)}."):
                layers, path = [ValuesLayer(file, {}, item)], key.removeprefix(start)
        parts = [part.strip('"') for part in re.findall(r'"[^"]*"|[^.]+', path)]
        found = [(*layer.deepest(parts), number) for number, layer in enumerate(layers)]
        if not found:
            return None, None
        _, line, number = max(found, key=lambda item: (item[0], item[2]))
        return layers[number], line

    def parse(self, file: str, text: str, first_line: int = 1) -> Iterator[Any]:
        try:
            documents = read_documents(_HELM_HEADING.sub(r"\1", text), first_line, self._budget)
        except BadYaml as error:
            raise NoValues(f"{file}:{error.line}: {error.reason}.") from None
        for document in documents:
            if not isinstance(document, Mapping):
                raise NoValues(f"{file}:{first_line}: values must be a mapping of keys to values.")
            is_list = str(kind_of(document)).endswith("List")
            yield from mappings_in(document.get("items")) if is_list else [document]

    def named(self, kind: str, name: str) -> list[tuple[str, Any]]:
        return [(f, d) for f, d in self.documents if (kind_of(d), name_in(d)) == (kind, name)]

    def add_values(
        self, file: str, values: Any, form: Form = dict, line: int | None = None
    ) -> None:
        # An umbrella chart keeps a dependency's values under its name.
        if isinstance(lookup(values, CHART_NAME), Mapping):
            form, line = under(CHART_NAME, form), values.lines[CHART_NAME]
            values = values[CHART_NAME]
        self.layers.append(ValuesLayer(file, values or {}, values, form, line))

    def add_text(self, file: str, text: str, line: int | None, form: Form = dict) -> None:
        """`form` is used only if the text is empty. Otherwise a fix is given as plain values."""
        documents = list(self.parse(file, text, (line or 0) + 1))
        for document in documents:
            self.add_values(file, document, line=line)
            self.note_repeats(file, document)
        if not documents:
            self.add_values(file, None, form, line)

    def add_at(self, file: str, holder: Any, path: str, form: Form) -> None:
        """Adds the values under `path`, which may be a mapping or a string of YAML."""
        parent, _, name = path.rpartition(".")
        values = lookup(holder, path)
        line = getattr(lookup(holder, parent), "lines", {}).get(name)
        if isinstance(values, str):
            self.add_text(file, values, line, form)
        elif isinstance(values, Mapping | None):
            self.add_values(file, values, form, line)
        else:
            raise NoValues(f"{file}:{line}: {path} must be a mapping of keys to values.")

    def add_parameter(
        self, file: str, parameter: Mapping[str, Any], form: Form, line: int | None
    ) -> None:
        name = str(parameter.get("name"))
        if name.startswith(f"{CHART_NAME}."):
            name, form = name.removeprefix(f"{CHART_NAME}."), under(CHART_NAME, form)
        is_string = bool(parameter.get("forceString"))
        values = with_parameter(self.values, name, parameter.get("value"), is_string)
        self.layers.append(ValuesLayer(file, values, values, form, line, is_parameter=True))

    def add_extra_objects(self) -> None:
        layer, line = self.place_of("extraObjects")
        items = self.values.get("extraObjects")
        if not (layer and isinstance(items, list)):
            return
        for item in items:
            documents = [item]
            if isinstance(item, str):
                with suppress(BadYaml):  # A template need not be YAML until it is rendered.
                    documents = read_documents(item, (line or 0) + 2, self._budget)
            for document in mappings_in(documents):
                if kind_of(document) in OBJECT_KINDS:
                    mark_placeholders(document, _TEMPLATE)
                    self.objects.append((layer.file, document))

    def note_release(self, holder: Mapping[str, Any], stated: Any = None) -> None:
        name = stated or lookup(holder, "metadata.name")
        self.releases.add(str(name) if name else None)

    def note_version(self, version: Any) -> None:
        if version not in (None, "", "*") and not FLUX_VARIABLE.search(str(version)):
            self.chart_version = str(version)

    def note_repeats(self, file: str, document: Any) -> None:
        for path, line in repeats_in(document):
            self.repeats[_WRAPPING.sub("", ".".join(path))] = file, line

    def note_unread(self, places: list[str]) -> None:
        """An earlier file of plain values supplies the place of its name, or else the first one."""
        while places and self.plain_files:
            by_name = (
                (file, place)
                for file in self.plain_files
                for place in places
                if PurePath(place.split()[-1]).name in (PurePath(file).name, PurePath(file).stem)
            )
            file, place = next(by_name, (self.plain_files[0], places[0]))
            self.plain_files = [other for other in self.plain_files if other != file]
            places.remove(place)
        self.unread += places


def kind_of(document: Mapping[str, Any]) -> Any:
    return document.get("kind") if "apiVersion" in document else None


def name_in(document: Mapping[str, Any]) -> str:
    return str(lookup(document, "metadata.name"))


def is_our_chart(chart: Any) -> bool:
    return bool(_OUR_CHART.search(str(chart)))


def mark_placeholders(holder: Any, pattern: re.Pattern[str]) -> None:
    """Replaces matching strings with Placeholders, in place, so that mappings keep their lines."""
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        if isinstance(value, dict | list):
            mark_placeholders(value, pattern)
        elif isinstance(value, str) and pattern.search(value):
            holder[key] = Placeholder(value)
