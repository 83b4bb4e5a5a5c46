"""The network of a pool with `rdma`, whose nodes must be as private as its cluster's others.

A pool with no `network_config` follows its cluster. Once it has one, the provider asks GKE for
public addresses unless that block says otherwise.
"""

import shlex
from collections.abc import Callable, Mapping
from typing import Any

import pulumi
import pulumi_gcp as gcp

from gpufleet.core.plan.impact import Effect
from gpufleet.core.rules.component_warnings import NODES_ARE_PUBLIC
from gpufleet.core.values import lookup
from gpufleet.updates.engine import resolved
from gpufleet.updates.guard import Guard


class RdmaNetwork:
    def __init__(
        self,
        guard: Guard,
        cluster: pulumi.Output[gcp.container.GetClusterResult],
        deployed_pool: Callable[[], Mapping[str, Any]],
    ) -> None:
        self._guard, self._deployed_pool = guard, deployed_pool
        self._in_cluster = cluster.apply(_has_private_nodes)

    def config(self) -> pulumi.Output[Any]:
        return self._in_cluster.apply(self._config)

    async def _config(self, in_cluster: bool) -> dict[str, Any]:
        """A pool that stays keeps its addresses, because GKE may recreate its nodes for others."""
        staying = await self._staying_pool()
        is_private = _is_private(staying) if staying else in_cluster
        # With this profile, GKE makes the RDMA networks itself.
        profile = {"accelerator_network_profile": "auto"}
        return {**profile, "enable_private_nodes": True} if is_private else profile

    async def _staying_pool(self) -> Mapping[str, Any]:
        """Its outputs in the state. Empty if this update creates or replaces it."""
        guard = self._guard
        if not guard.is_active:
            return {}
        await guard.checked
        return {} if Effect.REPLACES_POOL in guard.effects else self._deployed_pool()

    async def check(self) -> None:
        pool = await self._staying_pool()
        if not pool or _is_private(pool) or await resolved(self._in_cluster) is not True:
            return
        message = f"The cluster is private, but pool {self._guard.name!r} has public addresses."
        command = ["gcloud", "container", "node-pools", "update", str(pool.get("name", "NAME"))]
        for key in ("cluster", "location", "project"):
            command += [f"--{key}", str(pool.get(key, key.upper()))]
        fix = (
            f"When its nodes may be recreated, run `{shlex.join(command)} --enable-private-nodes`, "
            "and then `pulumi refresh`. To keep the public addresses, waive this rule."
        )
        self._guard.found(NODES_ARE_PUBLIC, "rdma", message, fix)


def _has_private_nodes(cluster: gcp.container.GetClusterResult) -> bool:
    return any(it.get("enable_private_nodes") for it in cluster.private_cluster_configs or ())


def _is_private(pool: Mapping[str, Any]) -> bool:
    return bool(lookup(pool, "networkConfig.enablePrivateNodes"))
