"""Finds the operator's values in documents: plain, or inside another tool's object."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from gpufleet.core.chart import cluster_policy
from gpufleet.core.chart.lines import CHART_NAME, DEFAULT_VERSION
from gpufleet.core.chart.values import ChartValues
from gpufleet.core.helm_yaml import BadYaml, Budget, Located, read_documents, repeats_in
from gpufleet.core.inputs.layers import (
    Form,
    ValuesLayer,
    as_parameters,
    as_string_at,
    under,
    with_parameter,
)
from gpufleet.core.values import Placeholder, Values, lookup, mappings_in, merge, nested

_HELM_HEADING = re.compile(r"\A(\s*)(USER-SUPPLIED|COMPUTED) VALUES:[ \t]*")
_WRAPPING = re.compile(r"^spec\.((sources?\.(\d+\.)?helm\.)?values(Object)?\.)?")
_OUR_CHART = re.compile(
    rf"(^|/)(nvidia-)?{CHART_NAME}(-(chart|helm|oci|repo|release|v?\d[\w.]*))*([/:@.]|$)"
)
_FLUX_VARIABLE = re.compile(r"(?<!\$)\$\{\w")
_TEMPLATE = re.compile(r"\{\{")
_OBJECT_KINDS = ("NVIDIADriver", "ConfigMap")


class NoValues(Exception):
    """Says why the input cannot be checked."""


@dataclass
class Sources:
    layers: list[ValuesLayer] = field(default_factory=list)
    objects: list[tuple[str, Mapping[str, Any]]] = field(default_factory=list)
    """NVIDIADrivers and ConfigMaps, each with its file."""
    repeats: dict[str, tuple[str, int]] = field(default_factory=dict)
    """Keys that are written twice, with the file and line of the second."""
    unread: list[str] = field(default_factory=list)
    chart_version: str | None = None
    is_policy: bool = False
    _documents: list[tuple[str, Any]] = field(default_factory=list)
    _plain_files: list[str] = field(default_factory=list)
    """Those read so far, each of which can stand for one place that a wrapper refers to."""
    _budget: Budget = field(default_factory=Budget)

    @classmethod
    def of(cls, files: Sequence[tuple[str, str]], chart_version: str | None = None) -> "Sources":
        """From each file's name and text. A version overrides the input's. Raises NoValues."""
        sources = cls()
        parsed = [(name, list(sources._parse(name, text))) for name, text in files]
        sources._documents = [(name, item) for name, items in parsed for item in items]
        for name, documents in parsed:
            if not documents:
                sources._plain_files.append(name)
            for document in documents:
                sources._add(name, document)
        if sources._documents and not sources.layers:
            kinds = ", ".join(sorted({str(_kind(item)) for _, item in sources._documents}))
            raise NoValues(
                f"Found {kinds}, but no values for the {CHART_NAME} chart. Give plain values, "
                "its HelmRelease or Application, or a ClusterPolicy."
            )
        sources.chart_version = chart_version or sources.chart_version
        if "extraObjects" in sources.chart_values.keys:
            sources._add_extra_objects()
        return sources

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
        """Where the key is set, or else where most of its path is."""
        path = cluster_policy.POLICY_KEY_OF.get(key, key) if self.is_policy else key
        layers = self.layers
        for file, item in self.objects:
            if key.startswith(start := f"{item['kind']}.{_name(item)}."):
                layers, path = [ValuesLayer(file, {}, item)], key.removeprefix(start)
        parts = [part.strip('"') for part in re.findall(r'"[^"]*"|[^.]+', path)]
        found = [(*layer.deepest(parts), number) for number, layer in enumerate(layers)]
        if not found:
            return None, None
        _, line, number = max(found, key=lambda item: (item[0], item[2]))
        return layers[number], line

    def _parse(self, file: str, text: str, first_line: int = 1) -> Iterator[Any]:
        try:
            documents = read_documents(_HELM_HEADING.sub(r"\1", text), first_line, self._budget)
        except BadYaml as error:
            raise NoValues(f"{file}:{error.line}: {error.reason}.") from None
        for document in documents:
            if not isinstance(document, Mapping):
                raise NoValues(f"{file}:{first_line}: values must be a mapping of keys to values.")
            is_list = str(_kind(document)).endswith("List")
            yield from mappings_in(document.get("items")) if is_list else [document]

    def _named(self, kind: str, name: str) -> list[tuple[str, Any]]:
        return [
            (file, item)
            for file, item in self._documents
            if _kind(item) == kind and _name(item) == name
        ]

    def _add(self, file: str, document: Located) -> None:
        kind, layers_before = _kind(document), len(self.layers)
        if kind is None:
            self._add_values(file, document)
            self._plain_files.append(file)
        elif kind == "ClusterPolicy" and str(document["apiVersion"]).startswith("nvidia.com/"):
            self.is_policy = True
            self._note_version(cluster_policy.chart_version_of(document))
            values, line = cluster_policy.values_of(document), document.lines.get("spec")
            self.layers.append(ValuesLayer(file, values, document.get("spec"), under("spec"), line))
        elif kind in _OBJECT_KINDS:
            self.objects.append((file, document))
        elif kind == "HelmRelease":
            self._add_flux(file, document)
        elif kind == "HelmChart" and _is_ours(lookup(document, "spec.chart")):
            self._add_helm_chart(file, document)
        elif kind == "HelmChartConfig":
            name = _name(document)
            if _is_ours(name) and not self._named("HelmChart", name):
                self._add_values_content(file, document)
                self._note_unread([f"the HelmChart {name}"])
        elif kind == "Application":
            self._add_argo(file, document)
        if kind == "NVIDIADriver" or len(self.layers) > layers_before:
            self._note_repeats(file, document)

    def _add_values(
        self, file: str, values: Any, form: Form = dict, line: int | None = None
    ) -> None:
        # An umbrella chart keeps a dependency's values under its name.
        if isinstance(lookup(values, CHART_NAME), Mapping):
            form, line = under(CHART_NAME, form), values.lines[CHART_NAME]
            values = values[CHART_NAME]
        self.layers.append(ValuesLayer(file, values or {}, values, form, line))

    def _add_text(self, file: str, text: str, line: int | None, form: Form = dict) -> None:
        """`form` is for an empty string. Any other takes a fix as plain values, among its own."""
        documents = list(self._parse(file, text, (line or 0) + 1))
        for document in documents:
            self._add_values(file, document, line=line)
            self._note_repeats(file, document)
        if not documents:
            self._add_values(file, None, form, line)

    def _add_at(self, file: str, holder: Any, path: str, form: Form) -> None:
        """Adds the values under `path`, which may be a mapping or a string of YAML."""
        parent, _, name = path.rpartition(".")
        values = lookup(holder, path)
        line = getattr(lookup(holder, parent), "lines", {}).get(name)
        if isinstance(values, str):
            self._add_text(file, values, line, form)
        elif isinstance(values, Mapping | None):
            self._add_values(file, values, form, line)
        else:
            raise NoValues(f"{file}:{line}: {path} must be a mapping of keys to values.")

    def _add_parameter(
        self, file: str, parameter: Mapping[str, Any], form: Form, line: int | None
    ) -> None:
        name = str(parameter.get("name"))
        if name.startswith(f"{CHART_NAME}."):
            name, form = name.removeprefix(f"{CHART_NAME}."), under(CHART_NAME, form)
        is_string = bool(parameter.get("forceString"))
        values = with_parameter(self.values, name, parameter.get("value"), is_string)
        self.layers.append(ValuesLayer(file, values, values, form, line, is_parameter=True))

    def _add_flux(self, file: str, release: Mapping[str, Any]) -> None:
        chart, reference = (lookup(release, f"spec.{p}") for p in ("chart.spec.chart", "chartRef"))
        source = str(lookup(reference, "name"))
        if not _is_ours(chart or (source if CHART_NAME in source else _name(release))):
            return
        self._note_version(lookup(release, "spec.chart.spec.version"))
        first, unread = len(self.layers), []
        for reference in mappings_in(lookup(release, "spec.valuesFrom")):
            name, key = str(reference.get("name")), str(reference.get("valuesKey", "values.yaml"))
            source, config_map = [(file, None), *self._named("ConfigMap", name)][-1]
            data = lookup(config_map, "data")
            is_whole = reference.get("kind") == "ConfigMap" and not reference.get("targetPath")
            if is_whole and isinstance(data, Located) and isinstance(data.get(key), str):
                self._add_text(source, data[key], data.lines[key])
            else:
                unread.append(f"the {reference.get('kind')} {name}")
        self._note_unread(unread)
        self._add_at(file, release, "spec.values", under("spec.values"))
        for layer in self.layers[first:]:
            _mark_placeholders(layer.values, _FLUX_VARIABLE)

    def _add_helm_chart(self, file: str, chart: Mapping[str, Any]) -> None:
        self._note_version(lookup(chart, "spec.version"))
        self._add_values_content(file, chart)
        for source, config in self._named("HelmChartConfig", _name(chart)):
            self._add_values_content(source, config)
            self._note_repeats(source, config)
        settings = lookup(chart, "spec.set")
        for name, value in settings.items() if isinstance(settings, Located) else ():
            self._add_parameter(
                file,
                {"name": name, "value": value},
                lambda patch: nested("spec.set", dict(as_parameters(patch))),
                settings.lines[name],
            )

    def _add_values_content(self, file: str, holder: Mapping[str, Any]) -> None:
        self._add_at(file, holder, "spec.valuesContent", as_string_at("spec.valuesContent"))
        secrets = mappings_in(lookup(holder, "spec.valuesSecrets"))
        self._note_unread([f"the Secret {secret.get('name')}" for secret in secrets])

    def _add_argo(self, file: str, application: Mapping[str, Any]) -> None:
        listed = mappings_in(lookup(application, "spec.sources"))
        # A patch cannot name one item of a list, so there it starts inside the item.
        helm = under("helm" if listed else "spec.source.helm")
        for source in listed or mappings_in([lookup(application, "spec.source")]):
            if not _is_ours(source.get("chart") or source.get("path") or source.get("repoURL")):
                continue
            if "ref" in source and not source.get("chart"):
                continue  # It only lends its files to another source.
            files = lookup(source, "helm.valueFiles")
            files = list(files) if isinstance(files, list) else []
            is_in_git = source.get("path") not in (None, "", ".") and not source.get("chart")
            if not source.get("path"):
                self._note_version(source.get("targetRevision"))
            elif is_in_git and "/nvidia/" not in str(source.get("repoURL")).lower():
                # A chart of one's own has defaults of its own.
                files = [f"{source['path']}/values.yaml", *(f for f in files if f != "values.yaml")]
            self._note_unread([f"the file {name}" for name in files])
            # Argo CD ignores `values` when there is a `valuesObject`.
            has_text = lookup(source, "helm.values") and not lookup(source, "helm.valuesObject")
            path = "helm.values" if has_text else "helm.valuesObject"
            self._add_at(file, source, path, under("valuesObject", helm))
            parameters = mappings_in(lookup(source, "helm.parameters"))
            for parameter in parameters:
                line = getattr(parameter, "lines", {}).get("name")
                self._add_parameter(file, parameter, _among(parameters, helm), line)

    def _add_extra_objects(self) -> None:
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
                if _kind(document) in _OBJECT_KINDS:
                    _mark_placeholders(document, _TEMPLATE)
                    self.objects.append((layer.file, document))

    def _note_version(self, version: Any) -> None:
        if version not in (None, "", "*") and not _FLUX_VARIABLE.search(str(version)):
            self.chart_version = str(version)

    def _note_repeats(self, file: str, document: Any) -> None:
        for path, line in repeats_in(document):
            self.repeats[_WRAPPING.sub("", ".".join(path))] = file, line

    def _note_unread(self, places: list[str]) -> None:
        """Each earlier file of plain values stands for the place of its name, or else the first."""
        while places and self._plain_files:
            by_name = (
                (file, place)
                for file in self._plain_files
                for place in places
                if PurePath(place.split()[-1]).name in (PurePath(file).name, PurePath(file).stem)
            )
            file, place = next(by_name, (self._plain_files[0], places[0]))
            self._plain_files = [other for other in self._plain_files if other != file]
            places.remove(place)
        self.unread += places


def _kind(document: Mapping[str, Any]) -> Any:
    return document.get("kind") if "apiVersion" in document else None


def _name(document: Mapping[str, Any]) -> str:
    return str(lookup(document, "metadata.name"))


def _is_ours(chart: Any) -> bool:
    return bool(_OUR_CHART.search(str(chart)))


def _among(parameters: Sequence[Mapping[str, Any]], helm: Form) -> Form:
    """Argo CD's parameters are a list, so a fix repeats those that it does not change."""

    def form(patch: Mapping[str, Any]) -> Values:
        changed = dict(as_parameters(patch))
        kept = [item for item in parameters if str(item.get("name")) not in changed]
        return helm({"parameters": kept + [{"name": n, "value": v} for n, v in changed.items()]})

    return form


def _mark_placeholders(holder: Any, pattern: re.Pattern[str]) -> None:
    """In place, so that mappings keep their lines."""
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        if isinstance(value, dict | list):
            _mark_placeholders(value, pattern)
        elif isinstance(value, str) and pattern.search(value):
            holder[key] = Placeholder(value)
