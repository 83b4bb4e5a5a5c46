"""The network of a pool with `rdma`, whose nodes must be as private as its cluster's others.

A pool with no `network_config` follows its cluster. Once it has one, the provider asks GKE for
public addresses unless that block says otherwise.
"""

import shlex
from collections.abc import Mapping
from typing import Any

import pulumi
import pulumi_gcp as gcp

from gpufleet.core import kinds
from gpufleet.core.plan.impact import Effect
from gpufleet.core.rules.base import error_rule
from gpufleet.core.values import lookup
from gpufleet.engine.checks import Case, Results, Stage, resolved
from gpufleet.engine.gate import Gate
from gpufleet.gcp.impact import NODE_POOL

NODES_ARE_PUBLIC = error_rule("nodes-are-public", on=[kinds.GKE])(
    "A deployed GKE pool with `rdma` gives its nodes public addresses, although its cluster is "
    "private. gpufleet does not change that itself, because GKE may recreate the nodes.",
    "Run the `gcloud` command that the finding gives, and then `pulumi refresh`. To keep the "
    "public addresses, waive this rule.",
)


class RdmaNetwork:
    def __init__(self, gate: Gate, cluster: pulumi.Output[gcp.container.GetClusterResult]) -> None:
        self._gate, self._in_cluster = gate, cluster.apply(_has_private_nodes)
        self.config: pulumi.Output[Any] = self._in_cluster.apply(self._config)
        gate.add(self._check, stage=Stage.DURING)

    async def _config(self, in_cluster: bool) -> dict[str, Any]:
        # A pool that stays keeps its addresses, because a change may recreate its nodes.
        staying = await self._staying_pool()
        is_private = _is_private(staying) if staying else in_cluster
        # With this profile, GKE makes the RDMA networks itself.
        profile = {"accelerator_network_profile": "auto"}
        return {**profile, "enable_private_nodes": True} if is_private else profile

    async def _staying_pool(self) -> Mapping[str, Any]:
        """Returns the pool's deployed outputs, or nothing if this update creates or replaces it."""
        case = self._gate.case
        if case.run.environment:
            await self._gate.checked
        return {} if Effect.REPLACES_POOL in case.effects else case.deployed(NODE_POOL, "pool")

    async def _check(self, case: Case) -> Results:
        pool = await self._staying_pool()
        if not pool or _is_private(pool) or await resolved(self._in_cluster) is not True:
            return
        message = f"The cluster is private, but pool {case.name!r} has public addresses."
        command = ["gcloud", "container", "node-pools", "update", str(pool.get("name", "NAME"))]
        for key in ("cluster", "location", "project"):
            command += [f"--{key}", str(pool.get(key, key.upper()))]
        fix = (
            f"When its nodes may be recreated, run `{shlex.join(command)} --enable-private-nodes`, "
            "and then `pulumi refresh`. To keep the public addresses, waive this rule."
        )
        yield NODES_ARE_PUBLIC.finding("rdma", message, fix)


def _has_private_nodes(cluster: gcp.container.GetClusterResult) -> bool:
    return any(it.get("enable_private_nodes") for it in cluster.private_cluster_configs or ())


def _is_private(pool: Mapping[str, Any]) -> bool:
    return bool(lookup(pool, "networkConfig.enablePrivateNodes"))
