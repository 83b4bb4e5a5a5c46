"""Finds a Talos pool's Nodes. The Talos provider never reads a node, so this asks Kubernetes."""

import asyncio
from collections.abc import Sequence

from gpufleet.core.kube.objects import Object, name_of
from gpufleet.core.values import lookup, mappings_in
from gpufleet.updates.engine import PATIENCE_SECONDS
from gpufleet.updates.guard import Guard


async def live_nodes(guard: Guard) -> list[Object]:
    """Only a release that serves the pool knows the way to its cluster."""
    if not guard.is_live:
        return []
    await guard.update.let_it_run()
    serving = (it for it in guard.update.guards if any(m is guard.component for m in it.members))
    if not (cluster := next((it.cluster for it in serving), None)):
        return []
    # The release's kubeconfig may itself wait for this pool.
    await asyncio.wait([asyncio.ensure_future(cluster.find_route())], timeout=PATIENCE_SECONDS)
    return await cluster.read(lambda reader: list(reader.items("/api/v1/nodes"))) or []


def node_at(address: object, nodes: Sequence[Object]) -> Object | None:
    for node in nodes:
        reported = (it.get("address") for it in mappings_in(lookup(node, "status.addresses")))
        if address in (name_of(node), *reported):
            return node
    return None
