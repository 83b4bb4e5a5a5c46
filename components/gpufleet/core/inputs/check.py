"""Runs the rules on the values in some files, for one pool."""

from collections.abc import Sequence
from dataclasses import replace

from gpufleet.core import rules
from gpufleet.core.catalog.gpus import Gpu
from gpufleet.core.chart import cluster_policy
from gpufleet.core.chart.lines import CHART_NAME
from gpufleet.core.chart.observed_pool import observed
from gpufleet.core.chart.placement import Node
from gpufleet.core.findings import Finding
from gpufleet.core.helm_yaml import Located
from gpufleet.core.inputs import argo, flux, rancher
from gpufleet.core.inputs.layers import ValuesLayer, under
from gpufleet.core.inputs.sources import OBJECT_KINDS, NoValues, Sources, kind_of
from gpufleet.core.kube.objects import helm_release_of
from gpufleet.core.values import lookup, nested

_READERS = {
    "HelmRelease": flux.add_release,
    "Application": argo.add_application,
    "HelmChart": rancher.add_chart,
    "HelmChartConfig": rancher.add_chart_config,
}


def read_sources(files: Sequence[tuple[str, str]], chart_version: str | None = None) -> Sources:
    """Takes each file's name and text. A version overrides the input's own. Raises NoValues."""
    sources = Sources(last_file=files[-1][0])
    parsed = [(name, list(sources.parse(name, text))) for name, text in files]
    sources.documents = [(name, item) for name, items in parsed for item in items]
    for name, documents in parsed:
        if not documents:
            sources.plain_files.append(name)
        for document in documents:
            _add(sources, name, document)
    if sources.documents and not sources.layers:
        kinds = ", ".join(sorted({str(kind_of(item)) for _, item in sources.documents}))
        raise NoValues(
            f"Found {kinds}, but no values for the {CHART_NAME} chart. Give plain values, "
            "its HelmRelease or Application, or a ClusterPolicy."
        )
    sources.chart_version = chart_version or sources.chart_version
    if "extraObjects" in sources.chart_values.keys:
        sources.add_extra_objects()
    return sources


def _add(sources: Sources, file: str, document: Located) -> None:
    kind, layers_before = kind_of(document), len(sources.layers)
    if kind is None:
        sources.add_values(file, document)
        sources.plain_files.append(file)
    elif kind == "ClusterPolicy" and str(document["apiVersion"]).startswith("nvidia.com/"):
        sources.is_policy = True
        sources.releases.add(helm_release_of(document))
        sources.note_version(cluster_policy.chart_version_of(document))
        values, line = cluster_policy.values_of(document), document.lines.get("spec")
        sources.layers.append(ValuesLayer(file, values, document.get("spec"), under("spec"), line))
    elif kind in OBJECT_KINDS:
        sources.objects.append((file, document))
    elif reader := _READERS.get(str(kind)):
        reader(sources, file, document)
    if kind == "NVIDIADriver" or len(sources.layers) > layers_before:
        sources.note_repeats(file, document)


def check_sources(
    sources: Sources, node: Node, platform: str, gpu: Gpu | None, waive: Sequence[str]
) -> tuple[list[Finding], list[str]]:
    """The findings, and the DaemonSets that would run on the pool."""
    values = sources.chart_values
    pool, node = observed(node, platform, gpu, values)
    subject = rules.Subject(
        values,
        [pool],
        [item for _, item in sources.objects],
        rules.Source.FILE,
        [node],
        is_policy=sources.is_policy,
        is_version_known=sources.chart_version is not None,
        repeated_keys=list(sources.repeats),
        unread_values=sources.unread,
    )
    release = next(iter(sources.releases)) if len(sources.releases) == 1 else None
    found = (replace(finding, release=release) for finding in rules.check(subject, waive))
    return [_placed(finding, sources) for finding in found], subject.placement.daemonsets(node.name)


def _placed(finding: Finding, sources: Sources) -> Finding:
    """Adds the file and line, and rewrites the patch in the form that the file has."""
    if finding.rule == "repeated-key":
        file, line = sources.repeats[finding.key]
        return replace(finding, file=file, line=line)
    layer, found_line = sources.place_of(finding.key)
    patch = finding.patch
    if patch and sources.is_policy and finding.key in cluster_policy.POLICY_KEY_OF:
        patch = nested(cluster_policy.POLICY_KEY_OF[finding.key], lookup(patch, finding.key))
    if patch and layer:
        patch = layer.form(patch)
    file = layer.file if layer else sources.last_file
    return replace(finding, patch=patch, file=file, line=found_line)
