"""Reads the HelmChart and HelmChartConfig objects of k3s and RKE2."""

from collections.abc import Iterator, Mapping
from typing import Any

from gpufleet.core.helm_yaml import Located
from gpufleet.core.inputs import set_syntax
from gpufleet.core.inputs.layers import as_string_at, place_in, under
from gpufleet.core.inputs.neighbours import Context, name_in
from gpufleet.core.inputs.release import Release
from gpufleet.core.values import Values, lookup, mappings_in, nested


def is_patch(chart: Mapping[str, Any]) -> bool:
    return not (lookup(chart, "spec.chart") or lookup(chart, "spec.chartContent"))


def read_chart(chart: Located, context: Context) -> Iterator[Release]:
    spec = lookup(chart, "spec")
    name = name_in(chart) if lookup(spec, "chartContent") else lookup(spec, "chart")
    if not context.files.is_sought(name, lookup(spec, "repo")):
        return
    release = Release(context.files, chart.start)
    release.note_version(spec.get("version"))
    _add_values(release, chart)
    namespace = lookup(chart, "metadata.namespace")
    if config := context.named("HelmChartConfig", name_in(chart), namespace):
        _add_values(release, config)
    if isinstance(settings := spec.get("set"), Located):
        for key, value in settings.items():
            escaped = set_syntax.with_commas_escaped(value)
            release.add_parameter(key, escaped, settings.places[key], _in_set)
    yield release


def _in_set(patch: Mapping[str, Any]) -> Values:
    return nested("spec.set", dict(set_syntax.as_parameters(patch)))


def read_config(config: Located, context: Context) -> Iterator[Release]:
    """Reads a HelmChartConfig whose HelmChart is missing. `read_chart` reads the others."""
    name = name_in(config)
    if context.files.is_sought(name, None) and not context.has("HelmChart", name):
        release = Release(context.files, config.start)
        release.add_gap(f"the HelmChart {name}", config.start, name)
        _add_values(release, config)
        yield release


def _add_values(release: Release, holder: Located) -> None:
    spec = holder.get("spec")
    release.sources.append(holder.start.file)
    release.note_name(lookup(holder, "metadata.name"))
    release.require_fixed_keys(spec)
    release.add_at(spec, "valuesContent", as_string_at("spec.valuesContent"))
    if lookup(spec, "values") is not None:
        release.add_at(spec, "values", under("spec.values"))
    for secret in mappings_in(release.list_at(spec, "valuesSecrets")):
        name = str(secret.get("name"))
        release.add_gap(f"the Secret {name}", place_in(secret, "name", holder.start), name)
