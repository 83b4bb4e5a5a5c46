"""Reads an Argo CD Application or ApplicationSet."""

import os
import re
from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import prod
from typing import Any

from gpufleet.core.helm_yaml import Located, Place
from gpufleet.core.inputs import set_syntax, templates
from gpufleet.core.inputs.files import Files, Unreadable, is_file, is_folder
from gpufleet.core.inputs.layers import Form, among_parameters, place_in, under
from gpufleet.core.inputs.neighbours import Context
from gpufleet.core.inputs.readers.local_chart import chart_in
from gpufleet.core.inputs.release import Release
from gpufleet.core.patterns import regex
from gpufleet.core.values import Placeholder, Values, as_text, lookup, mappings_in, texts_in

_PARAMETER = regex(r'\{\{-?\s*(?:\.?([\w.-]+)|index \.([\w.]+) "([\w.-]+)")\s*-?\}\}')
_MAX_GENERATED_CHARACTERS = 20_000_000


def sources_of(application: Any) -> list[Mapping[str, Any]]:
    listed = mappings_in(lookup(application, "spec.sources"))
    return listed or mappings_in([lookup(application, "spec.source")])


def is_patch(application: Mapping[str, Any]) -> bool:
    return not any(s.keys() & {"chart", "path", "repoURL"} for s in sources_of(application))


def may_install_any_chart(item: Mapping[str, Any]) -> bool:
    """Whether the object gives values to a chart whose path is a template, and so may be any."""
    sources = sources_of(lookup(item, "spec.template") or item)
    return any("{{" in str(source.get("path")) and source.get("helm") for source in sources)


def path_of(source: Mapping[str, Any]) -> str | None:
    """Returns the path that a source deploys, if it is one in a git repository."""
    path = source.get("path")
    is_remote = source.get("chart") or str(source.get("repoURL")).startswith("oci://")
    return path if isinstance(path, str) and not is_remote else None


def folder_of(source: Mapping[str, Any], files: Files, file: str) -> str | None:
    """Returns the folder that a source deploys, if this repository has it."""
    return None if (path := path_of(source)) is None else files.in_repository(file, path)


def read_application(item: Located, context: Context, outer: Form = dict) -> Iterator[Release]:
    # A fix cannot address one item of `sources`, so it is then written relative to that item.
    helm = under("helm") if lookup(item, "spec.sources") else under("spec.source.helm", outer)
    for source in sources_of(item):
        if release := _with_chart(item, source, context.files):
            release.note_name(lookup(source, "helm.releaseName"), lookup(item, "metadata.name"))
            release.require_fixed_keys(source)
            _add_values(release, source, helm)
            yield release


def _with_chart(item: Located, source: Mapping[str, Any], files: Files) -> Release | None:
    """Starts a Helm release with the chart's version and defaults. None if it is another chart."""
    chart, path, repository = (source.get(key) for key in ("chart", "path", "repoURL"))
    release, folder = Release(files, item.start), folder_of(source, files, item.start.file)
    place = place_in(source, "path", item.start)
    if local := chart_in(files, folder):
        local.add_to(release)
        return release
    is_only_for_files = "ref" in source and not chart
    is_no_chart = folder and path != "." and not lookup(source, "helm")
    is_plain = is_no_chart or source.keys() & {"kustomize", "directory"}
    name = chart or (path if path != "." else None) or repository
    if is_only_for_files or is_plain or not files.is_sought(name, repository if chart else None):
        return None
    if chart or path in (None, "", ".") or "/nvidia/" in str(repository).lower():
        release.note_version(source.get("targetRevision"))
    else:
        # This is the user's own chart, which has its own default values.
        release.add_file_or_gap(folder and f"{folder}/values.yaml", f"{path}/values.yaml", place)
    if "plugin" in source:
        release.add_gap("the Argo CD plugin", place_in(source, "plugin", place))
    return release


def _add_values(release: Release, source: Mapping[str, Any], form: Form) -> None:
    helm = source.get("helm")
    if release.is_unknown(helm):
        release.add_gap("the expression in helm", place_in(source, "helm", release.place))
    paths = release.list_at(helm, "valueFiles")
    place = place_in(helm, "valueFiles", release.place)
    found = [_values_file(release, source, str(path)) for path in paths]
    # If none of the files is here, they may all be in another repository, and so are not skipped.
    may_skip = lookup(helm, "ignoreMissingValueFiles") and any(map(is_file, filter(None, found)))
    for path, file in zip(paths, found, strict=True):
        if path == "values.yaml" and source.get("path") and release.layers:
            continue  # These are the chart's defaults, which are already there.
        is_absent = file and not (is_file(file) or release.is_unknown(path) or "*" in file)
        if is_absent and may_skip:
            release.remark(place, f"The optional file {file} is not there.")
        else:
            release.add_file_or_gap(file, path, place)
    # Argo CD ignores `values` when there is a `valuesObject`.
    has_text, has_object = (lookup(helm, key) for key in ("values", "valuesObject"))
    if has_text and has_object:
        message = "Argo CD ignores helm.values beside helm.valuesObject, so it was passed over."
        release.remark(place_in(helm, "values", release.place), message, is_warning=True)
    key = "values" if has_text and not has_object else "valuesObject"
    release.add_at(helm, key, under("valuesObject", form))

    parameters = mappings_in(release.list_at(helm, "parameters"))
    for entry in parameters:
        value = set_syntax.with_commas_escaped(entry.get("value"))
        release.add_parameter(
            entry.get("name"),
            Placeholder(str(value)) if "ARGOCD_" in str(value) else value,
            place_in(entry, "name", release.place),
            among_parameters("parameters", parameters, form),
            str if entry.get("forceString") else set_syntax.typed,
        )
    for entry in mappings_in(release.list_at(helm, "fileParameters")):
        value = Placeholder(f"<the file {entry.get('path')}>")
        release.add_parameter(entry.get("name"), value, place_in(entry, "name", release.place))


def _values_file(release: Release, source: Mapping[str, Any], path: str) -> str | None:
    """Returns the path that an entry of `valueFiles` means, if its folder is in this repository."""
    files, file = release.files, release.place.file
    if path.startswith("$") or (path.startswith("/") and source.get("path")):
        from_top = path.partition("/")[2]
        if found := files.in_repository(file, from_top):
            return found
        parent, _, name = from_top.rpartition("/")
        folder = files.in_repository(file, parent) if parent else None
    else:
        folder, name = folder_of(source, files, file), path
    found = os.path.normpath(f"{folder}/{name}")
    return found if folder and "://" not in path and is_folder(folder) else None


def read_set(item: Located, context: Context) -> Iterator[Release]:
    """Yields a Helm release for each set of parameters that the generators spell out."""
    spec = lookup(item, "spec")
    template = lookup(spec, "template")
    if not isinstance(template, Located):
        return
    generators = mappings_in(spec.get("generators"))
    most = _MAX_GENERATED_CHARACTERS // max(len(str(template)), 1000)
    elements = _Generators(most, item.start).elements(generators) or [{}]
    has_patch = "helm" in str(spec.get("templatePatch"))
    templates_of_generators = (lookup(it, "template") for g in generators for it in g.values())
    has_other_template = any("helm" in str(it) for it in templates_of_generators)
    for number, element in enumerate(elements, 1):
        application = _filled(template, element)
        application.start = item.start
        for release in read_application(application, context, under("spec.template")):
            if len(elements) > 1 or any(not key.startswith("values.") for key in element):
                names = (element.get(key) for key in ("cluster", "name", "env", "environment"))
                release.variant = str(next(filter(None, names), f"element {number}"))
            release.note_name(release.name, lookup(item, "metadata.name"))
            if has_patch:
                release.add_gap("the templatePatch", spec.places["templatePatch"])
            if has_other_template:
                release.add_gap("a generator's own template", spec.places["generators"])
            yield release


class _Generators:
    """Works out the parameters of each Application. Those from a cluster or git stay unknown."""

    def __init__(self, most: int, place: Place) -> None:
        self._most, self._place = most, place
        self._count = 0

    def elements(self, generators: Sequence[Mapping[str, Any]]) -> list[Values]:
        found = [element for generator in generators for element in self._of(generator)]
        self._limit(len(found))
        return found

    def _limit(self, count: int) -> None:
        # Nested generators count again, but may not multiply the work.
        self._count += count
        if count > self._most or self._count > 5 * self._most:
            reason = f"its generators make more than {self._most:,} Applications."
            raise Unreadable(self._place, reason)

    def _of(self, generator: Mapping[str, Any]) -> list[Values]:
        if children := mappings_in(lookup(generator, "matrix.generators")):
            lists = [self._of(child) for child in children]
            self._limit(prod(map(len, lists)))
            return [dict(ChainMap(*parts)) for parts in product(*lists)]
        if children := mappings_in(lookup(generator, "merge.generators")):
            keys, found = texts_in(generator["merge"].get("mergeKeys")), self._of(children[0])
            for child in children[1:]:
                found = self._merged(found, self._of(child), keys)
            return found
        own = mappings_in(lookup(generator, "list.elements"))
        values = (lookup(settings, "values") for settings in generator.values())
        own = own or [{"values": next(filter(None, values), {})}]
        self._limit(len(own))
        return [dict(_flattened(element)) for element in own]

    def _merged(self, base: list[Values], overrides: list[Values], keys: list[str]) -> list[Values]:
        """Applies each override to the elements that it matches, or may match."""
        by_key: dict[str | None, list[Values]] = defaultdict(list)

        def key_of(element: Values) -> str | None:
            return str([element[k] for k in keys]) if element.keys() >= set(keys) else None

        for override in overrides:
            by_key[key_of(override)].append(override)
        found: list[Values] = []
        for element in base:
            certain = by_key.get(key) if (key := key_of(element)) else None
            possible = certain or [{}, *(by_key[None] if key else overrides)]
            found += (element | override for override in possible)
            if len(found) > self._most:
                break
        self._limit(len(found))
        return found


def _flattened(element: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in element.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _filled(template: Located, element: Mapping[str, Any]) -> Any:
    def value_of(action: re.Match[str]) -> str:
        value = element.get(action[1] or f"{action[2]}.{action[3]}")
        return action[0] if isinstance(value, Mapping | list | None) else str(as_text(value))

    return templates.with_text_changed(template, lambda text: _PARAMETER.sub(value_of, text))
