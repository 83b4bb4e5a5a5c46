"""Finds a Talos pool's Nodes. The Talos provider never reads a node, so this asks Kubernetes."""

from collections.abc import Sequence
from contextlib import suppress

from gpufleet.cluster.client import Reader
from gpufleet.core.diagnosis.detection import os_image_of
from gpufleet.core.findings import ServiceError
from gpufleet.core.kube.objects import Object, name_of
from gpufleet.core.values import lookup, mappings_in
from gpufleet.core.versions import version_in
from gpufleet.engine.reach import read_pools_cluster
from gpufleet.engine.run import Case


async def live_nodes(case: Case) -> list[Object]:
    """Returns the cluster's Nodes. Only a release that serves the pool knows the way there."""
    with suppress(ServiceError):
        if case.is_live:
            return await read_pools_cluster(case.run, case.state, case, case.name, _nodes)
    return []


def _nodes(reader: Reader) -> list[Object]:
    return list(reader.items("/api/v1/nodes"))


def version_on(node: Object | None) -> str | None:
    """Returns the version of Talos that a Node reports."""
    version = version_in(os_image_of(node or {}))
    return f"v{version}" if version else None


def node_at(address: object, nodes: Sequence[Object]) -> Object | None:
    for node in nodes:
        reported = (it.get("address") for it in mappings_in(lookup(node, "status.addresses")))
        if address in (name_of(node), *reported):
            return node
    return None
