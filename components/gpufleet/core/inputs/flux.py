"""Reads values from a Flux HelmRelease."""

from collections.abc import Mapping
from typing import Any

from gpufleet.core.chart.lines import CHART_NAME
from gpufleet.core.helm_yaml import Located
from gpufleet.core.inputs.layers import under
from gpufleet.core.inputs.sources import (
    FLUX_VARIABLE,
    Sources,
    is_our_chart,
    mark_placeholders,
    name_in,
)
from gpufleet.core.values import lookup, mappings_in


def add_release(sources: Sources, file: str, release: Mapping[str, Any]) -> None:
    chart, reference = (lookup(release, f"spec.{p}") for p in ("chart.spec.chart", "chartRef"))
    source = str(lookup(reference, "name"))
    if not is_our_chart(chart or (source if CHART_NAME in source else name_in(release))):
        return
    sources.note_version(lookup(release, "spec.chart.spec.version"))
    sources.note_release(release, lookup(release, "spec.releaseName"))
    first, unread = len(sources.layers), []
    for reference in mappings_in(lookup(release, "spec.valuesFrom")):
        name, key = str(reference.get("name")), str(reference.get("valuesKey", "values.yaml"))
        source, config_map = [(file, None), *sources.named("ConfigMap", name)][-1]
        data = lookup(config_map, "data")
        is_whole = reference.get("kind") == "ConfigMap" and not reference.get("targetPath")
        if is_whole and isinstance(data, Located) and isinstance(data.get(key), str):
            sources.add_text(source, data[key], data.lines[key])
        else:
            unread.append(f"the {reference.get('kind')} {name}")
    sources.note_unread(unread)
    sources.add_at(file, release, "spec.values", under("spec.values"))
    for layer in sources.layers[first:]:
        mark_placeholders(layer.values, FLUX_VARIABLE)
