"""Reads values from the HelmChart and HelmChartConfig objects of k3s and RKE2."""

from collections.abc import Mapping
from typing import Any

from gpufleet.core.helm_yaml import Located
from gpufleet.core.inputs.layers import as_parameters, as_string_at
from gpufleet.core.inputs.sources import Sources, is_our_chart, name_in
from gpufleet.core.values import Values, lookup, mappings_in, nested


def add_chart(sources: Sources, file: str, chart: Mapping[str, Any]) -> None:
    if not is_our_chart(lookup(chart, "spec.chart")):
        return
    sources.note_version(lookup(chart, "spec.version"))
    _add_values_content(sources, file, chart)
    for source, config in sources.named("HelmChartConfig", name_in(chart)):
        _add_values_content(sources, source, config)
        sources.note_repeats(source, config)
    settings = lookup(chart, "spec.set")
    if isinstance(settings, Located):
        for name, line in settings.lines.items():
            sources.add_parameter(file, {"name": name, "value": settings[name]}, _in_set, line)


def _in_set(patch: Mapping[str, Any]) -> Values:
    return nested("spec.set", dict(as_parameters(patch)))


def add_chart_config(sources: Sources, file: str, config: Mapping[str, Any]) -> None:
    """A config whose HelmChart is in the input is read with that chart instead."""
    if is_our_chart(name := name_in(config)) and not sources.named("HelmChart", name):
        _add_values_content(sources, file, config)
        sources.note_unread([f"the HelmChart {name}"])


def _add_values_content(sources: Sources, file: str, holder: Mapping[str, Any]) -> None:
    sources.note_release(holder)
    sources.add_at(file, holder, "spec.valuesContent", as_string_at("spec.valuesContent"))
    secrets = mappings_in(lookup(holder, "spec.valuesSecrets"))
    sources.note_unread([f"the Secret {secret.get('name')}" for secret in secrets])
