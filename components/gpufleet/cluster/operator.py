"""Reads the operator that a live cluster runs: its Helm release, and who manages that."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import quote

from gpufleet.cluster import client
from gpufleet.core.adoption.managers import MANAGERS, Operator
from gpufleet.core.adoption.running import POLICY_CRDS, RunningRelease
from gpufleet.core.kube.helm_revisions import TAKEOVER_MARK, Revision
from gpufleet.core.kube.objects import (
    CLUSTER_POLICIES,
    CRDS,
    DEPLOYMENTS,
    GPU_CLUSTERS,
    Object,
    helm_namespace_of,
    helm_release_of,
    name_of,
    policy_in_force,
)
from gpufleet.core.values import lookup, mappings_in

_FEED_THE_VALUES = (*POLICY_CRDS, "NVIDIADriver", "ConfigMap", "DaemonSet")


def revisions(cluster: client.Reader, name: str, namespace: str | None) -> list[Revision]:
    """Returns the revisions that are not superseded, oldest first. The namespace is optional."""
    within = f"/namespaces/{quote(namespace, '')}" if namespace else ""
    selector = f"owner=helm,name={name},status notin (superseded)"
    secrets = cluster.items(f"/api/v1{within}/secrets", labelSelector=selector)
    return sorted(map(Revision, secrets), key=lambda revision: revision.number)


def read_operator(
    cluster: client.Reader, name: str | None = None, namespace: str | None = None
) -> Operator:
    """Reads the running operator. If no live object names a release, it looks for `name`."""
    policy = policy_in_force(cluster.items(CLUSTER_POLICIES))
    objects: list[Object] = [{**policy, "kind": "ClusterPolicy"}] if policy else []
    if not policy:
        with suppress(client.Forbidden):
            objects += [{**it, "kind": "GPUCluster"} for it in cluster.items(GPU_CLUSTERS)]
    with suppress(client.Forbidden):
        named = "metadata.name=gpu-operator"
        deployments = cluster.items(DEPLOYMENTS, fieldSelector=named)
        objects += [{**it, "kind": "Deployment"} for it in deployments]
    if owned := next(filter(helm_release_of, objects), None):
        name, namespace = helm_release_of(owned), helm_namespace_of(owned)
    release = _release(cluster, name, namespace) if name and namespace else None
    return Operator(objects, name, namespace, release, dict(_claims(cluster)))


def _release(cluster: client.Reader, name: str, namespace: str) -> RunningRelease | None:
    found = revisions(cluster, name, namespace)
    if not found:
        with suppress(client.Forbidden):
            found = [it for it in revisions(cluster, name, None) if it.namespace == namespace]
    if not found or found[-1].status == "uninstalled":
        return None
    *earlier, latest = found
    kind = next((it["kind"] for it in latest.objects if it["kind"] in POLICY_CRDS), None)
    crd = kind and cluster.get(f"{CRDS}/{POLICY_CRDS[kind]}")
    versions = mappings_in(lookup(crd, "spec.versions"))
    schemas = (lookup(it, "schema.openAPIV3Schema.properties.spec") for it in versions)
    deployed = [it for it in earlier if it.status == "deployed" and latest.status == "failed"]
    live = list(_with_live_objects(cluster, latest))
    marked = next((it for it in found if it.description.startswith(TAKEOVER_MARK)), None)
    schema: Any = next(filter(None, schemas), {})
    return RunningRelease(latest, live, schema, next(iter(deployed), None), marked)


def _with_live_objects(
    cluster: client.Reader, revision: Revision
) -> Iterator[tuple[Object, Object | None]]:
    @cache
    def served(api: str) -> dict[str, Any]:
        resources = mappings_in(lookup(cluster.get(api), "resources"))
        return {it["kind"]: it for it in resources if "/" not in it["name"]}

    for item in (it for it in revision.objects if lookup(it, "metadata.name")):
        api = f"/{'apis' if '/' in item['apiVersion'] else 'api'}/{item['apiVersion']}"
        if not (resource := served(api).get(item["kind"])):
            yield item, None
            continue
        namespace = item["metadata"].get("namespace") or revision.namespace
        within = f"/namespaces/{quote(namespace, '')}" if resource["namespaced"] else ""
        try:
            yield item, cluster.get(f"{api}{within}/{resource['name']}/{quote(name_of(item), '')}")
        except client.Forbidden:
            # `up` can read them all, so `import` need only read those that may add to the values.
            if item["kind"] in _FEED_THE_VALUES:
                raise


def _claims(cluster: client.Reader) -> Iterator[tuple[str, Sequence[Any]]]:
    for manager in MANAGERS:
        group = manager.group and cluster.get(f"/apis/{manager.group}")
        with suppress(client.Forbidden):
            # Argo Workflows serves the same group as Argo CD, without its kinds.
            plural = f"{manager.kind}s".lower()
            path = f"/apis/{lookup(group, 'preferredVersion.groupVersion')}/{plural}"
            if group and cluster.get(path, limit=1):
                yield manager.name, list(cluster.items(path))
