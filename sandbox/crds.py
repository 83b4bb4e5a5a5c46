"""The CRDs that the stacks need: upstream's if GPUFLEET_UPSTREAM names them, else schemaless."""

import json
import os
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from gpufleet.core.chart.lines import DEFAULT_VERSION, nearest_line
from gpufleet.core.chart.values import ChartValues

_ANY_OBJECT = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


class Crd(NamedTuple):
    kind: str
    plural: str
    group: str
    version: str
    scope: str
    upstream_folder: str | None = "crds"
    """None for a kind that is always schemaless."""
    upstream_suffix: str = ""
    shared_objects: tuple[str, ...] = ()
    """Objects with several owners. Unless declared, removing one owner's fields removes all."""
    has_shared_conditions: bool = False
    """Several owners apply its conditions. Unless that is declared, each replaces the others'."""

    @property
    def name(self) -> str:
        return f"{self.plural}.{self.group}"

    def text(self) -> str:
        """As JSON."""
        if self.upstream_folder and (upstream := os.environ.get("GPUFLEET_UPSTREAM")):
            file = f"{self.group}_{self.plural}{self.upstream_suffix}.yaml"
            return _without_prose(Path(upstream) / self.upstream_folder / file)
        schema: dict[str, Any] = dict(_ANY_OBJECT)
        for path in self.shared_objects:
            level = schema
            for name in path.split("."):
                level = level.setdefault("properties", {}).setdefault(name, dict(_ANY_OBJECT))
        if self.has_shared_conditions:
            typed = {"properties": {"type": {"type": "string"}}, "required": ["type"]}
            by_type = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}
            conditions = {"type": "array", "items": {**_ANY_OBJECT, **typed}, **by_type}
            status = {**_ANY_OBJECT, "properties": {"conditions": conditions}}
            schema.setdefault("properties", {})["status"] = status
        version = {
            "name": self.version,
            "served": True,
            "storage": True,
            "schema": {"openAPIV3Schema": schema},
            "subresources": {"status": {}},
        }
        return json.dumps(
            {
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": self.name},
                "spec": {
                    "group": self.group,
                    "scope": self.scope,
                    "names": {"kind": self.kind, "plural": self.plural},
                    "versions": [version],
                },
            }
        )


@cache
def _without_prose(file: Path) -> str:
    """Descriptions validate nothing, but are most of what the API server would parse and copy."""
    crd = yaml.load(file.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    schemas = [version["schema"]["openAPIV3Schema"] for version in crd["spec"]["versions"]]
    while schemas:
        if isinstance(schema := schemas.pop(), dict):
            schema.pop("description", None)
            schemas += schema.get("properties", {}).values()
            schemas += [schema.get("items"), schema.get("additionalProperties")]
    return json.dumps(crd)


def of_operator(version: str) -> tuple[Crd, ...]:
    folder = f"gpu-operator/{nearest_line(version).release}/crds"
    gpu_cluster = Crd("GPUCluster", "gpuclusters", "nvidia.com", "v1alpha1", "Cluster", folder)
    return (
        Crd("ClusterPolicy", "clusterpolicies", "nvidia.com", "v1", "Cluster", folder),
        Crd("NVIDIADriver", "nvidiadrivers", "nvidia.com", "v1alpha1", "Cluster", folder),
        *([gpu_cluster] if ChartValues({}, version).can_use_dra else []),
    )


OPERATOR = of_operator(DEFAULT_VERSION)
KUBEVIRT = Crd(
    "KubeVirt",
    "kubevirts",
    "kubevirt.io",
    "v1",
    "Namespaced",
    shared_objects=(
        "spec.configuration.developerConfiguration",
        "spec.configuration.permittedHostDevices",
    ),
)
KARPENTER = (
    Crd("NodePool", "nodepools", "karpenter.sh", "v1", "Cluster"),
    Crd("EC2NodeClass", "ec2nodeclasses", "karpenter.k8s.aws", "v1", "Cluster"),
)
NODE_OVERLAY = Crd("NodeOverlay", "nodeoverlays", "karpenter.sh", "v1alpha1", "Cluster")
"""Karpenter has it from 1.7."""
_INPUT_MANIFEST = Crd("InputManifest", "inputmanifests", "claudie.io", "v1beta1", "Namespaced")
CLAUDIE = {
    "0.15": (_INPUT_MANIFEST._replace(upstream_suffix=".v0.15"),),
    "0.16": (
        _INPUT_MANIFEST,
        Crd("TemplateGitReference", "templategitreferences", "claudie.io", "v1beta1", "Namespaced"),
    ),
}
_OLM = "operators.coreos.com"
OPENSHIFT = (
    Crd("OperatorGroup", "operatorgroups", _OLM, "v1", "Namespaced"),
    Crd("Subscription", "subscriptions", _OLM, "v1alpha1", "Namespaced"),
    Crd("CatalogSource", "catalogsources", _OLM, "v1alpha1", "Namespaced", None),
    Crd("InstallPlan", "installplans", _OLM, "v1alpha1", "Namespaced", None),
    Crd("ClusterServiceVersion", "clusterserviceversions", _OLM, "v1alpha1", "Namespaced", None),
    Crd("ClusterVersion", "clusterversions", "config.openshift.io", "v1", "Cluster", None),
)
PROMETHEUS_RULE = Crd(
    "PrometheusRule", "prometheusrules", "monitoring.coreos.com", "v1", "Namespaced"
)
SERVICE_MONITOR = Crd(
    "ServiceMonitor", "servicemonitors", "monitoring.coreos.com", "v1", "Namespaced"
)
NFD = Crd("NodeFeatureDiscovery", "nodefeaturediscoveries", "nfd.openshift.io", "v1", "Namespaced")
PROMETHEUS = Crd("Prometheus", "prometheuses", "monitoring.coreos.com", "v1", "Namespaced", None)
_KUEUE = ("kueue.x-k8s.io", "v1beta2")
KUEUE = (
    Crd("ClusterQueue", "clusterqueues", *_KUEUE, "Cluster", "kueue"),
    Crd("Cohort", "cohorts", *_KUEUE, "Cluster", "kueue"),
    Crd("LocalQueue", "localqueues", *_KUEUE, "Namespaced", "kueue"),
    Crd("ResourceFlavor", "resourceflavors", *_KUEUE, "Cluster", "kueue"),
)
KUEUE_INTERNALS = (
    Crd("Workload", "workloads", *_KUEUE, "Namespaced", None, has_shared_conditions=True),
    Crd("AdmissionCheck", "admissionchecks", *_KUEUE, "Cluster", None),
    Crd("Topology", "topologies", *_KUEUE, "Cluster", None),
    Crd("WorkloadPriorityClass", "workloadpriorityclasses", *_KUEUE, "Cluster", None),
)
"""The kinds that Kueue itself needs, and that gpufleet never creates."""
