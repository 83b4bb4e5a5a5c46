"""Finds the operator's values in documents: plain, or inside another tool's object."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gpufleet.core import cluster_policy
from gpufleet.core.chart import RELEASE_NAME
from gpufleet.core.helm_yaml import BadYaml, Located, read_documents, read_scalar
from gpufleet.core.values import Values, lookup, mappings_in, merge

_HELM_HEADING = re.compile(r"\A(\s*)(USER-SUPPLIED|COMPUTED) VALUES:[ \t]*")


class NoValues(Exception):
    """Says why the input cannot be checked."""


class Layer(NamedTuple):
    """Values from one place. Later layers win."""

    file: str
    values: Mapping[str, Any]
    written: Any
    """The mapping as it stands in the file, which knows its lines."""
    prefix: str = ""
    """The path under which values are written in that file."""
    line: int | None = None


@dataclass
class Sources:
    layers: list[Layer] = field(default_factory=list)
    drivers: list[tuple[str, Mapping[str, Any]]] = field(default_factory=list)
    """NVIDIADriver objects, each with its file."""
    repeats: dict[str, tuple[str, int]] = field(default_factory=dict)
    """Keys that are written twice, with the file and line of the second."""
    unread: list[str] = field(default_factory=list)
    chart_version: str | None = None
    is_policy: bool = False
    _config_maps: dict[Any, tuple[str, Any]] = field(default_factory=dict)

    @classmethod
    def of(cls, files: Sequence[tuple[str, str]]) -> "Sources":
        """From each file's name and text. Raises NoValues."""
        sources = cls()
        documents = [(name, item) for name, text in files for item in sources._parse(name, text)]
        for name, document in documents:
            if _kind(document) == "ConfigMap":
                sources._config_maps[lookup(document, "metadata.name")] = name, document.get("data")
        for name, document in documents:
            sources._add(name, document)
        if documents and not sources.layers:
            kinds = ", ".join(sorted({str(_kind(document)) for _, document in documents}))
            raise NoValues(
                f"Found {kinds}, but no values for the {RELEASE_NAME} chart. Give plain values, "
                "its HelmRelease or Application, or a ClusterPolicy."
            )
        return sources

    @property
    def values(self) -> Values:
        merged: Values = {}
        for layer in self.layers:
            merged = merge(merged, layer.values)
        return merged

    def place_of(self, key: str) -> tuple[Layer | None, int | None]:
        """Where the key is set, or else where most of its path is."""
        path = cluster_policy.POLICY_KEY_OF.get(key, key) if self.is_policy else key
        parts = [part.strip('"') for part in re.findall(r'"[^"]*"|[^.]+', path)]
        layers = self.layers
        if parts[:1] == ["NVIDIADriver"]:
            named = (item for item in self.drivers if lookup(item[1], "metadata.name") == parts[1])
            layers, parts = [Layer(file, {}, driver) for file, driver in named], parts[2:]
        found = [(*_deepest(layer, parts), number) for number, layer in enumerate(layers)]
        if not found:
            return None, None
        _, line, number = max(found, key=lambda item: (item[0], item[2]))
        return layers[number], line

    def _parse(self, file: str, text: str, first_line: int = 1) -> Iterator[Any]:
        try:
            parsed = read_documents(_HELM_HEADING.sub(r"\1", text), first_line)
        except BadYaml as error:
            raise NoValues(f"{file}:{error.line}: {error.reason}.") from None
        for path, line in parsed.repeats:
            key = re.sub(
                r"^spec\.((sources?\.(\d+\.)?helm\.)?values(Object)?\.)?", "", ".".join(path)
            )
            self.repeats[key] = file, line
        for document in parsed.documents:
            if not isinstance(document, Mapping):
                raise NoValues(f"{file}:{first_line}: values must be a mapping of keys to values.")
            is_list = str(_kind(document)).endswith("List")
            yield from mappings_in(document.get("items")) if is_list else [document]

    def _add(self, file: str, document: Located) -> None:
        kind = _kind(document)
        if kind is None:
            # An umbrella chart keeps a dependency's values under its name.
            is_umbrella = isinstance(document.get(RELEASE_NAME), Mapping)
            self._add_at(file, document, RELEASE_NAME if is_umbrella else "")
        elif kind == "ClusterPolicy" and str(document["apiVersion"]).startswith("nvidia.com/"):
            self.is_policy = True
            self._note_version(cluster_policy.chart_version_of(document))
            values = cluster_policy.values_of(document)
            self.layers.append(
                Layer(file, values, document.get("spec"), "spec", document.lines.get("spec"))
            )
        elif kind == "NVIDIADriver":
            self.drivers.append((file, document))
        elif kind == "HelmRelease":
            self._add_flux(file, document)
        elif kind == "HelmChart" and _is_ours(lookup(document, "spec.chart")):
            self._note_version(lookup(document, "spec.version"))
            self._add_at(file, document, "spec.valuesContent")
        elif kind == "Application":
            self._add_argo(file, document)

    def _add_at(self, file: str, holder: Any, path: str, prefix: str | None = None) -> None:
        """Adds the values under `path`, which may be a mapping or a string of YAML."""
        parent, _, name = path.rpartition(".")
        values = lookup(holder, path) if path else holder
        line = getattr(lookup(holder, parent) if parent else holder, "lines", {}).get(name)
        if isinstance(values, str):
            for document in self._parse(file, values, (line or 0) + 1):
                self.layers.append(Layer(file, document, document, "", line))
        elif isinstance(values, Mapping | None):
            self.layers.append(
                Layer(file, values or {}, values, path if prefix is None else prefix, line)
            )
        else:
            raise NoValues(f"{file}:{line}: {path} must be a mapping of keys to values.")

    def _add_flux(self, file: str, release: Mapping[str, Any]) -> None:
        chart = lookup(release, "spec.chart.spec.chart")
        names = (
            [chart]
            if chart
            else [lookup(release, p) for p in ("spec.chartRef.name", "metadata.name")]
        )
        if not any(map(_is_ours, names)):
            return
        self._note_version(lookup(release, "spec.chart.spec.version"))
        for reference in mappings_in(lookup(release, "spec.valuesFrom")):
            name, key = str(reference.get("name")), str(reference.get("valuesKey", "values.yaml"))
            source, data = self._config_maps.get(name, (file, None))
            is_whole = reference.get("kind") == "ConfigMap" and not reference.get("targetPath")
            if is_whole and isinstance(data, Located) and isinstance(data.get(key), str):
                for document in self._parse(source, data[key], data.lines[key] + 1):
                    self.layers.append(Layer(source, document, document))
            else:
                self.unread.append(f"the {reference.get('kind')} {name}")
        self._add_at(file, release, "spec.values")

    def _add_argo(self, file: str, application: Mapping[str, Any]) -> None:
        listed = mappings_in(lookup(application, "spec.sources"))
        for source in listed or mappings_in([lookup(application, "spec.source")]):
            if not _is_ours(source.get("chart") or source.get("path") or source.get("repoURL")):
                continue
            if "ref" in source and not source.get("chart"):
                continue  # It only lends its files to another source.
            if not source.get("path"):
                self._note_version(source.get("targetRevision"))
            files = lookup(source, "helm.valueFiles")
            self.unread += [f"the file {name}" for name in files] if isinstance(files, list) else []
            # Argo CD ignores `values` when there is a `valuesObject`.
            path = "helm.valuesObject" if lookup(source, "helm.valuesObject") else "helm.values"
            self._add_at(file, source, path, "" if listed else f"spec.source.{path}")
            for parameter in mappings_in(lookup(source, "helm.parameters")):
                line = getattr(parameter, "lines", {}).get("name")
                values = _with_parameter(self.values, parameter)
                self.layers.append(Layer(file, values, values, line=line))

    def _note_version(self, version: Any) -> None:
        if version not in (None, "", "*"):
            self.chart_version = str(version)


def _kind(document: Mapping[str, Any]) -> Any:
    return document.get("kind") if "apiVersion" in document else None


def _is_ours(chart: Any) -> bool:
    return RELEASE_NAME in str(chart)


def _deepest(layer: Layer, parts: Sequence[str]) -> tuple[int, int | None]:
    level, depth, line = layer.written, 0, layer.line
    for part in parts:
        if not isinstance(level, Mapping) or part not in level:
            break
        line = getattr(level, "lines", {}).get(part, line)
        level, depth = level[part], depth + 1
    return depth, line


def _with_parameter(current: Values, parameter: Mapping[str, Any]) -> Values:
    """What one `--set` changes. A list is given whole, since layers replace lists."""
    value = parameter.get("value")
    if isinstance(value, str) and not parameter.get("forceString"):
        # --set knows fewer types than a values file does.
        is_typed = re.fullmatch(r"(?i)true|false|null|0|-?[1-9]\d*", value)
        value = read_scalar(value.lower()) if is_typed else value
    steps = re.findall(r"\[(\d{1,3})\]|((?:\\\.|[^.\[])+)", str(parameter.get("name")))[:100]

    def changed(old: Any, remaining: Sequence[tuple[str, str]], in_list: bool) -> Any:
        if not remaining:
            return value
        index, name = remaining[0]
        if index:
            items = list(old) if isinstance(old, list) else []
            items += [None] * (int(index) + 1 - len(items))
            items[int(index)] = changed(items[int(index)], remaining[1:], True)
            return items
        name, section = name.replace("\\.", "."), old if isinstance(old, Mapping) else {}
        return {
            **(section if in_list else {}),
            name: changed(section.get(name), remaining[1:], in_list),
        }

    return dict(changed(current, steps, False)) if steps and steps[0][1] else {}
