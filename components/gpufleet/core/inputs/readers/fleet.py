"""Reads the fleet.yaml of Rancher Fleet."""

from collections.abc import Iterator, Mapping
from typing import Any

from gpufleet.core.helm_yaml import Located, Place
from gpufleet.core.inputs import templates
from gpufleet.core.inputs.files import beside
from gpufleet.core.inputs.layers import place_in, under
from gpufleet.core.inputs.neighbours import Context
from gpufleet.core.inputs.readers.local_chart import chart_in
from gpufleet.core.inputs.release import Release
from gpufleet.core.patterns import regex
from gpufleet.core.values import Placeholder, lookup, mappings_in

_UNKNOWN = regex(rf"{templates.ACTION_OR_VARIABLE.pattern}|^global\.fleet\.clusterLabels\.")
_SELECTORS = {"clusterName", "clusterGroup", "clusterSelector", "clusterGroupSelector"}


def is_fleet_file(document: Located) -> bool:
    is_named = document.start.file.endswith(("fleet.yaml", "fleet.yml"))
    has_options = document.keys() & {"helm", "kustomize", "defaultNamespace"}
    has_chart = isinstance(lookup(document, "helm.chart"), str)
    return bool(has_chart or "targetCustomizations" in document or (is_named and has_options))


def read(bundle: Located, context: Context) -> Iterator[Release]:
    """Yields a Helm release for each customization, and one for the clusters that match none."""
    targets = mappings_in(bundle.get("targetCustomizations"))
    has_catch_all = any(_matches_every_cluster(target) for target in targets)
    for number, target in enumerate([*targets, *([] if has_catch_all else [{}])], 1):
        if not target.get("doNotDeploy") and (release := _release(bundle, target, context)):
            if target:
                release.variant = str(target.get("name") or f"customization {number}")
            elif targets:
                release.variant = "other clusters"
            yield release


def _matches_every_cluster(target: Mapping[str, Any]) -> bool:
    selectors = [target[key] for key in _SELECTORS & target.keys()]
    return bool(selectors) and all(it in ({}, {"matchLabels": {}}) for it in selectors)


def _release(bundle: Located, target: Mapping[str, Any], context: Context) -> Release | None:
    def option(name: str) -> Any:
        return lookup(target, f"helm.{name}") or lookup(bundle, f"helm.{name}")

    file, chart, repository = bundle.start.file, option("chart"), option("repo")
    local = None if repository else chart_in(context.files, beside(file, str(chart or ".")))
    if not (local or context.files.is_sought(chart or repository, repository)):
        return None
    release = Release(context.files, Place(file), template_syntax=_UNKNOWN)
    release.note_name(option("releaseName"))
    release.require_fixed_keys(bundle)
    release.note_version(option("version"))
    if local:
        local.add_to(release)
    sections = [bundle.get("helm"), *([target["helm"]] if target.get("helm") else [])]
    for helm in sections:
        _add_values(release, helm)
    for helm in sections:
        _add_values_from_the_cluster(release, helm)
    for holder in (bundle, target):
        if lookup(holder, "kustomize.dir"):
            place = place_in(holder, "kustomize", bundle.start)
            release.pass_over_patch(place, "Fleet's kustomize.dir", "")
    return release


def _add_values(release: Release, helm: Any) -> None:
    """Adds the inline values and then the files. Unlike in other tools, the files win in Fleet."""
    release.add_at(helm, "values", under("helm.values"))
    for path in release.list_at(helm, "valuesFiles"):
        place = place_in(helm, "valuesFiles", release.place)
        release.add_file_or_gap(beside(release.place.file, str(path)), path, place)


def _add_values_from_the_cluster(release: Release, helm: Any) -> None:
    if isinstance(templated := lookup(helm, "templateValues"), Located):
        for key, place in templated.places.items():
            release.add_values({key: Placeholder(f"<templateValues.{key}>")}, place)
    for entry in mappings_in(release.list_at(helm, "valuesFrom")):
        for key, kind in (("configMapKeyRef", "ConfigMap"), ("secretKeyRef", "Secret")):
            if name := lookup(entry, f"{key}.name"):
                place = place_in(entry, key, release.place)
                release.add_gap(f"the {kind} {name}", place, str(name))
