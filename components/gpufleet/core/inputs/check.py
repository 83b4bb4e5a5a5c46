"""Runs the rules on one Helm release for one pool, and says where in the files each finding is."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from gpufleet.core import kinds, rules
from gpufleet.core.chart import cluster_policy
from gpufleet.core.chart.lines import DEFAULT_VERSION
from gpufleet.core.chart.observed_pool import observed
from gpufleet.core.chart.values import ChartValues
from gpufleet.core.findings import Finding, Findings
from gpufleet.core.helm_yaml import BadYaml, Located, Place, read_documents
from gpufleet.core.inputs import templates
from gpufleet.core.inputs.layers import ValuesLayer
from gpufleet.core.inputs.neighbours import kind_of, name_in
from gpufleet.core.inputs.pool_facts import CheckedPool
from gpufleet.core.inputs.release import Release, Remark
from gpufleet.core.inputs.version_ranges import newest_in
from gpufleet.core.rules.base import warning_rule
from gpufleet.core.rules.keys import repeated_key, values_not_read
from gpufleet.core.rules.versions import unknown_chart_version
from gpufleet.core.text import listed
from gpufleet.core.values import Placeholder, lookup, mappings_in, nested
from gpufleet.core.yaml_text import Budget

PASSED_OVER = warning_rule("passed-over", on=[kinds.CHECK])(
    "The input has a part that `check` does not follow, such as `postRenderers`, or that the "
    "deploying tool ignores. The other findings do not take it into account.",
    "Check the rendered ClusterPolicy as well, or waive this rule.",
)

_CONFIG_MAP_SECTIONS = ("devicePlugin.config", "migManager.config", "dcgmExporter.config")


class Verdict(NamedTuple):
    findings: list[Finding]
    daemonsets: list[str]
    """The DaemonSets that would run on the pool."""


def check_release(release: Release, pool: CheckedPool, waive: Collection[str] = ()) -> Verdict:
    assumed = release.assumed
    version = assumed.version if assumed else release.chart_version or DEFAULT_VERSION
    version = newest_in(version) or version
    values = ChartValues(
        release.values, version, cluster_policy.OMITTED if release.is_policy else {}
    )
    objects = [*_companions(release, values), *_extra_objects(release, values)]
    observed_pool, node = observed(pool.node, pool.platform, pool.gpu, values)
    subject = rules.Subject(
        values,
        [observed_pool],
        objects,
        rules.Source.FILE,
        [node],
        is_policy=release.is_policy,
        is_version_known=release.chart_version is not None and not assumed,
        other_versions=assumed.alternatives if assumed else (),
        repeated_keys=list(release.repeats),
        unread_values=list(dict.fromkeys(gap.what for gap in release.gaps)),
        nearby=release.nearby,
    )
    found = [_placed(finding, release, subject) for finding in rules.check(subject, waive)]
    found += Findings(waive).add(map(finding_of_remark, release.all_remarks))
    found += Findings(waive).add(_about_the_version(release))
    variants = (release.variant,) if release.variant else ()
    found = [
        replace(f, release=release.name, pool=pool.node.pool, variants=variants) for f in found
    ]
    return Verdict(found, subject.placement.daemonsets(node.name))


def _about_the_version(release: Release) -> Iterator[Finding]:
    """Says where the chart version comes from, if other files have a bearing on it."""
    is_doubtful = bool(release.assumed and release.assumed.alternatives)
    if release.assumed:
        message = f"Chart {release.assumed.version} is assumed, because {release.assumed.reason}."
        if is_doubtful:
            others = listed(
                it for it in release.assumed.alternatives if it != release.assumed.version
            )
            message += f" An error is only a warning unless it also holds for {others}."
    elif newest := newest_in(release.chart_version):
        message = (
            f"Chart {newest} is assumed, because Helm installs the newest version that fits "
            f"{release.chart_version}."
        )
    elif release.version_file:
        message = f"The chart version, {release.chart_version}, is from {release.version_file}."
    else:
        return
    yield replace(version_note(message), file=release.place.file, line=release.place.line)


def version_note(message: str) -> Finding:
    fix = "To check another, give --chart-version."
    return replace(unknown_chart_version.finding("chart-version", message, fix), is_assumption=True)


def finding_of_remark(remark: Remark) -> Finding:
    finding = PASSED_OVER.finding("input", remark.message)
    file, line, _ = remark.place
    return replace(finding, file=file, line=line, is_assumption=not remark.is_warning)


def _with_placeholders(item: Any, unknown: re.Pattern[str]) -> Any:
    return templates.with_text_changed(item, lambda t: Placeholder(t) if unknown.search(t) else t)


def _companions(release: Release, values: ChartValues) -> Iterator[Located]:
    """Yields the Helm release's NVIDIADrivers, and the ConfigMaps that its values name."""
    if context := release.context:
        names = (values.get(f"{section}.name") for section in _CONFIG_MAP_SECTIONS)
        config_maps = (context.named("ConfigMap", name) for name in names if name)
        for item in (*context.drivers(), *filter(None, config_maps)):
            yield _with_placeholders(item, templates.ACTION_OR_VARIABLE)


def _extra_objects(release: Release, values: ChartValues) -> Iterator[Mapping[str, Any]]:
    items = values.given.get("extraObjects")
    if "extraObjects" not in values.keys or not isinstance(items, list):
        return
    place, budget = _place_of("extraObjects", release, ())[1], Budget()
    for item in items:
        documents = [item]
        if isinstance(item, str):
            with suppress(BadYaml):  # A template need not be YAML until it is rendered.
                documents = read_documents(item, place._replace(is_block=False), budget)
        for document in mappings_in(documents):
            if kind_of(document) in ("NVIDIADriver", "ConfigMap"):
                yield _with_placeholders(document, templates.ACTION)


def _place_of(
    key: str, release: Release, objects: Sequence[Mapping[str, Any]]
) -> tuple[ValuesLayer | None, Place]:
    """Returns the layer and place that set the key, or else that have the most of its path."""
    path = cluster_policy.POLICY_KEY_OF.get(key, key) if release.is_policy else key
    layers = [layer for layer in release.layers if isinstance(layer, ValuesLayer)]
    for item in objects:
        if key.startswith(start := f"{item['kind']}.{name_in(item)}."):
            place = getattr(item, "start", release.place)
            layers, path = [ValuesLayer(place, {}, item)], key.removeprefix(start)
    parts = [part.strip('"') for part in re.findall(r'"[^"]*"|[^.]+', path)]
    found = [(*layer.deepest(parts), number) for number, layer in enumerate(layers)]
    depth, place, number = max(found, key=lambda it: (it[0], it[2]), default=(-1, release.place, 0))
    return (layers[number], place) if depth >= 0 else (None, release.place)


def _placed(finding: Finding, release: Release, subject: rules.Subject) -> Finding:
    """Adds the file and line, and rewrites the patch in the form that the file has."""
    layer, place = _place_of(finding.key, release, subject.objects)
    if finding.rule == repeated_key.name:
        place = release.repeats[finding.key]
    elif finding.rule == values_not_read.name:
        place = next((gap.place for gap in release.gaps if gap.what == finding.about), place)
    patch = finding.patch
    if patch and release.is_policy and finding.key in cluster_policy.POLICY_KEY_OF:
        patch = nested(cluster_policy.POLICY_KEY_OF[finding.key], lookup(patch, finding.key))
    if patch and layer:
        patch = layer.form(patch)
    finding = finding.lowered(_may_be_undone(finding, release, layer))
    key, (file, line, _) = subject.secrets.hidden_in(finding.key), place
    return replace(finding, key=key, patch=patch, file=file, line=line)


def _may_be_undone(finding: Finding, release: Release, layer: ValuesLayer | None) -> bool:
    """Whether something that was not read comes after the finding's key, and may change it."""
    parts = finding.key.split(".")
    if release.off or any(parts[0] in text and parts[-1] in text for text in release.later_patches):
        return True
    index = next((i for i, other in enumerate(release.layers) if other is layer), None)
    return index is not None and not all(
        isinstance(later, ValuesLayer) for later in release.layers[index:]
    )
