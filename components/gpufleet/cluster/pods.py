"""Reads a pool's nodes and the pods on them, and evicts pods."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from gpufleet.cluster.client import Reader, Rejected, Writer
from gpufleet.core.kube.labels import as_selector
from gpufleet.core.kube.objects import Object, manifest, name_of, namespace_of
from gpufleet.core.values import lookup, mappings_in

BUDGETS = "/apis/policy/v1/poddisruptionbudgets"
_FEW_NODES = 20
"""Beyond this many nodes, one list of all pods is quicker than a list for each node."""


def nodes_with(cluster: Reader, labels: Mapping[str, str]) -> list[Any]:
    return list(cluster.items("/api/v1/nodes", required=True, labelSelector=as_selector(labels)))


def pods_on(cluster: Reader, nodes: Sequence[Object]) -> list[Any]:
    return list(each_pod_on(cluster, nodes))


def each_pod_on(
    cluster: Reader, nodes: Sequence[Object], *, outside: str | None = None, **query: Any
) -> Iterator[Any]:
    """:param outside: A namespace whose pods are left out."""
    names = dict.fromkeys(map(name_of, nodes))
    selectors = [f"spec.nodeName={name}" for name in names]
    selectors = selectors if len(selectors) <= _FEW_NODES else ["spec.nodeName!="]
    but = f",metadata.namespace!={outside}" if outside else ""
    for selector in selectors:
        for pod in cluster.items("/api/v1/pods", fieldSelector=selector + but, **query):
            is_left_out = outside and lookup(pod, "metadata.namespace") == outside
            if str(lookup(pod, "spec.nodeName")) in names and not is_left_out:
                yield pod


def nodes_and_pods(
    selectors: Iterable[Mapping[str, str]], cluster: Reader
) -> tuple[list[Any], list[Any]]:
    """Returns the nodes that have one of these sets of labels, and the pods on them."""
    nodes = [node for selector in selectors for node in nodes_with(cluster, selector)]
    return nodes, pods_on(cluster, nodes)


def evict(cluster: Writer, pod: Object) -> str | None:
    """Evicts a pod, if its disruption budget allows. Returns why not, if the server refuses."""
    namespace, name = namespace_of(pod), name_of(pod)
    # A StatefulSet's replacement has the same name.
    this_one = {"preconditions": {"uid": pod["metadata"]["uid"]}}
    eviction = manifest("policy/v1", "Eviction", name, namespace, deleteOptions=this_one)
    try:
        cluster.create(f"/api/v1/namespaces/{namespace}/pods/{name}/eviction", eviction)
    except Rejected as refusal:
        causes = mappings_in(lookup(refusal.details, "causes"))
        return f"{causes[0].get('message')}." if causes else str(refusal)
    return None
