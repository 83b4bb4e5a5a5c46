"""Shares a stack's pools among teams, if its config has `quotas`."""

from collections.abc import Sequence
from typing import Annotated, Any

import pulumi
from pydantic import BeforeValidator, Field

import gpufleet
from gpufleet.config import (
    ClusterArgs,
    Members,
    concealed,
    default,
    pools_of,
    raise_together,
    unknown_name,
    written_order,
)
from gpufleet.quotas.settings import QuotaSettings, without_topology


class _Config(QuotaSettings, total=False):
    pools: Annotated[Sequence[str] | None, default(None, min_length=1)]


QuotasConfig = Annotated[_Config | None, BeforeValidator(without_topology), Field(default=None)]


def share(given: _Config | None, members: Members, cluster: ClusterArgs) -> None:
    """By default it shares every pool that runs containers, in the order of the stack file."""
    if given is None:
        return
    known = [pool.name for pool in pools_of(members)]
    written = [*written_order("pools"), *written_order("existing_pools")]
    raise_together(
        unknown_name("quotas.pools", name, "one of the stack's pools", known)
        for name in given["pools"] or ()
        if name not in (*known, *written)
    )
    usual = [pool.name for pool in pools_of(members) if pool.runs_containers]
    order = given["pools"] or [name for name in (*written, *known) if name in usual]
    # A migration stands for its two pools, so naming one shares both.
    chosen = [it for name in order for it in members if any(p.name == name for p in pools_of([it]))]
    args: Any = {**given, **cluster, "pools": [*dict.fromkeys(chosen)]}
    quotas = gpufleet.GpuQuotas("quotas", **args)
    teams = {
        team: {
            "namespace": namespace,
            "labels": quotas.queue_labels[team],
            "gpus": quotas.quotas[team],
        }
        for team, namespace in quotas.namespaces.items()
    }
    pulumi.export("quotas", concealed(teams))
