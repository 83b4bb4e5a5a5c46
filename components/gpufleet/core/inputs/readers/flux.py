"""Reads a Flux HelmRelease."""

from collections.abc import Iterator, Mapping
from typing import Any

from gpufleet.core.chart.lines import CHART_NAME
from gpufleet.core.helm_yaml import Located
from gpufleet.core.inputs import templates
from gpufleet.core.inputs.layers import place_in, under
from gpufleet.core.inputs.neighbours import FLUX_CHART, Context, name_in
from gpufleet.core.inputs.readers.local_chart import chart_in
from gpufleet.core.inputs.release import Release
from gpufleet.core.values import Placeholder, lookup, mappings_in


def is_patch(item: Mapping[str, Any]) -> bool:
    return not (lookup(item, "spec.chart.spec.chart") or lookup(item, "spec.chartRef.name"))


def read(item: Located, context: Context) -> Iterator[Release]:
    spec, chart = item.get("spec"), _chart_of(item, context)
    file, name = item.start.file, chart.get("chart")
    is_path = lookup(chart, "sourceRef.kind") in ("GitRepository", "Bucket") or "/" in str(name)
    folder = context.files.in_repository(file, str(name)) if is_path else None
    local = chart_in(context.files, folder)
    source = lookup(chart, "sourceRef.name")
    address = lookup(context.named("HelmRepository", source), "spec.url")
    if not (local or context.files.is_sought(name, address or source)):
        return
    release = Release(context.files, item.start, template_syntax=templates.ACTION_OR_VARIABLE)
    release.note_name(lookup(spec, "releaseName"), lookup(item, "metadata.name"))
    release.require_fixed_keys(spec)
    release.note_version(chart.get("version"))
    if local:
        local.add_to(release)
    elif is_patch(item):
        release.add_gap("the HelmRelease that this patch changes", item.start)
    elif "chartRef" in chart:
        message = f"The chart source {chart['chartRef']} was not found."
        release.remark(place_in(spec, "chartRef", item.start), message)
        release.version_expression = "?"
    for path in release.list_at(chart, "valuesFiles"):
        found = context.files.in_repository(file, str(path)) if is_path else None
        release.add_file_or_gap(found, path, place_in(chart, "valuesFiles", item.start))

    references = mappings_in(release.list_at(spec, "valuesFrom"))
    namespace = lookup(item, "metadata.namespace")
    for reference in (entry for entry in references if not entry.get("targetPath")):
        _add_reference(release, reference, context, namespace)
    release.add_at(spec, "values", under("spec.values"))
    # Flux lets an entry with a targetPath override even spec.values.
    for reference in (entry for entry in references if entry.get("targetPath")):
        _add_reference(release, reference, context, namespace)
    if renderers := lookup(spec, "postRenderers"):
        place = place_in(spec, "postRenderers", item.start)
        release.pass_over_patch(place, "postRenderers", renderers)
    yield release


def _chart_of(item: Located, context: Context) -> Mapping[str, Any]:
    """Describes the chart as `spec.chart.spec` does. A `chartRef` that is not found stays in it."""
    chart, reference = (lookup(item, f"spec.{path}") for path in ("chart.spec", "chartRef"))
    chart = chart if isinstance(chart, Mapping) else {}
    if chart.get("chart"):
        return chart
    name = lookup(reference, "name")
    if not name:
        return {**chart, "chart": name_in(item)}
    kind = FLUX_CHART if reference.get("kind") == "HelmChart" else "OCIRepository"
    namespace = reference.get("namespace") or lookup(item, "metadata.namespace")
    spec = lookup(context.named(kind, name, namespace), "spec")
    if not isinstance(spec, Mapping):
        return {"chart": name if CHART_NAME in str(name) else name_in(item), "chartRef": name}
    if kind == FLUX_CHART:
        return spec
    # Flux prefers the digest, but only the range or the tag beside it tells the version.
    version = lookup(spec, "ref.semver") or lookup(spec, "ref.tag") or lookup(spec, "ref.digest")
    is_hidden = templates.ACTION_OR_VARIABLE.search(str(spec.get("url")).rpartition("/")[2])
    return {"chart": name_in(item) if is_hidden else spec.get("url"), "version": version}


def _add_reference(
    release: Release, reference: Mapping[str, Any], context: Context, namespace: Any
) -> None:
    kind, name = reference.get("kind"), str(reference.get("name"))
    key, place = str(reference.get("valuesKey", "values.yaml")), release.place
    source = context.named("ConfigMap", name, namespace) if kind == "ConfigMap" else None
    data, text = lookup(source, "data"), lookup(source, ("data", key))
    if target := reference.get("targetPath"):
        value = text.strip() if isinstance(text, str) else Placeholder(f"<the {kind} {name}>")
        is_quoted = isinstance(value, str) and len(value) > 1 and value[0] == value[-1] in "'\""
        place = place_in(data, key, place_in(reference, "targetPath", place))
        if isinstance(value, str) and is_quoted:
            release.add_parameter(target, value[1:-1], place, convert=str)
        else:
            release.add_parameter(target, value, place)
    elif isinstance(text, str):
        release.add_at(data, key, dict)
    else:
        release.add_gap(f"the {kind} {name}", place_in(reference, "name", place), name)
