"""Builds Kubernetes objects, and reads the fields that all of them have."""

from collections.abc import Iterable, Mapping
from typing import Any

from gpufleet.core.values import lookup, mappings_in, merge

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
DEPLOYMENTS = "/apis/apps/v1/deployments"
CLUSTER_VERSION = "/apis/config.openshift.io/v1/clusterversions/version"
CLUSTER_POLICIES = "/apis/nvidia.com/v1/clusterpolicies"
GPU_CLUSTERS = "/apis/nvidia.com/v1alpha1/gpuclusters"
RESOURCE_SLICES = "/apis/resource.k8s.io/v1/resourceslices"
NVIDIA_DRIVERS = "/apis/nvidia.com/v1alpha1/nvidiadrivers"

Object = Mapping[str, Any]


def name_of(item: Object) -> str:
    return str(item["metadata"]["name"])


def namespace_of(item: Object) -> str:
    return str(item["metadata"]["namespace"])


def annotations_of(item: Object | None) -> Mapping[str, Any]:
    annotations = lookup(item, "metadata.annotations")
    return annotations if isinstance(annotations, Mapping) else {}


def helm_release_of(item: Object | None) -> str | None:
    name = annotations_of(item).get("meta.helm.sh/release-name")
    return name if isinstance(name, str) else None


def helm_namespace_of(item: Object | None) -> str | None:
    return annotations_of(item).get("meta.helm.sh/release-namespace")


def condition(item: Object, kind: str) -> Object:
    conditions = mappings_in(lookup(item, "status.conditions"))
    return next((found for found in conditions if found.get("type") == kind), {})


def is_ready(item: Object) -> bool:
    return condition(item, "Ready").get("status") == "True"


def is_leaving(item: Object) -> bool:
    return bool(item["metadata"].get("deletionTimestamp"))


def last_change(item: Object) -> str | None:
    """When a node or a pod was created, or last became ready or unready."""
    created = item["metadata"].get("creationTimestamp")
    times = (created, condition(item, "Ready").get("lastTransitionTime"))
    return max(filter(None, times), default=None)


def policy_in_force(policies: Iterable[Object]) -> Object | None:
    """The operator follows the oldest ClusterPolicy, and marks the others as ignored."""
    by_age = sorted(policies, key=lambda policy: str(lookup(policy, "metadata.creationTimestamp")))
    return next((it for it in by_age if lookup(it, "status.state") != "ignored"), None)


Manifest = dict[str, Any]

PRIVILEGED = {"pod-security.kubernetes.io/enforce": "privileged"}


def manifest(
    api_version: str, kind: str, name: str, namespace: str | None = None, **fields: Any
) -> Manifest:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def annotated(item: Object, annotations: Mapping[str, str]) -> Manifest:
    return merge(item, {"metadata": {"annotations": annotations}})


def privileged_namespace(name: str) -> Manifest:
    return merge(manifest("v1", "Namespace", name), {"metadata": {"labels": PRIVILEGED}})


def labels_of(item: Mapping[str, Any]) -> Mapping[str, str]:
    return lookup(item, "metadata.labels") or {}
