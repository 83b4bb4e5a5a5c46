"""Says which reader reads which kind of document."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from gpufleet.core.helm_yaml import Located
from gpufleet.core.inputs.neighbours import FLUX_CHART, FLUX_KUSTOMIZATION, Context, kind_of
from gpufleet.core.inputs.readers import (
    argo,
    fleet,
    flux,
    helmfile,
    kustomize_charts,
    local_chart,
    policy,
    rancher,
)
from gpufleet.core.inputs.release import Release

Reader = Callable[[Located, Context], Iterator[Release]]

HELM_CHARTS = "helmCharts"
KUSTOMIZATION = "kustomization"
CHART_FILE = "Chart.yaml"
VALUES = "values"

READERS: Mapping[str, Reader] = {
    "HelmRelease": flux.read,
    "Application": argo.read_application,
    "ApplicationSet": argo.read_set,
    "HelmChart": rancher.read_chart,
    "HelmChartConfig": rancher.read_config,
    "ClusterPolicy": policy.read,
    HELM_CHARTS: kustomize_charts.read,
    "fleet.yaml": fleet.read,
    "helmfile": helmfile.read,
    CHART_FILE: local_chart.read,
}
COMPANIONS = ("ConfigMap", "NVIDIADriver", "OCIRepository", "HelmRepository", FLUX_CHART)
NEIGHBOURS = ("DaemonSet", "Prometheus", "PrometheusAgent", "ServiceMonitor", "PodMonitor")
KEPT_KINDS = frozenset({*READERS, *COMPANIONS, *NEIGHBOURS, FLUX_KUSTOMIZATION})
_IS_PATCH: Mapping[str, Callable[[Any], bool]] = {
    "HelmRelease": flux.is_patch,
    "Application": argo.is_patch,
    "HelmChart": rancher.is_patch,
}
_KUSTOMIZE_KEYS = (
    "resources",
    "bases",
    "helmCharts",
    "components",
    "configMapGenerator",
    "patches",
)


def form_of(document: Located) -> str:
    """Returns a document's Kubernetes kind, or the tool that it is for, or else VALUES."""
    if str(document.get("apiVersion")).startswith("kustomize.config.k8s.io/"):
        return KUSTOMIZATION
    if kind := kind_of(document):
        return kind
    if helmfile.is_helmfile(document):  # It may have `bases`, as a kustomization may.
        return "helmfile"
    if any(isinstance(document.get(key), list) for key in _KUSTOMIZE_KEYS):
        return KUSTOMIZATION
    if fleet.is_fleet_file(document):
        return "fleet.yaml"
    return CHART_FILE if local_chart.is_chart_file(document) else VALUES


def is_patch(kind: str, document: Located) -> bool:
    """Whether the document names no chart, and so can only be a patch for one that does."""
    return kind in _IS_PATCH and _IS_PATCH[kind](document)
