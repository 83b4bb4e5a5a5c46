"""Shares a stack's pools among teams, if its config has `quotas`."""

from collections.abc import Mapping, Sequence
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
    refusal,
    unknown_name,
)
from gpufleet.quotas.settings import NO_TOPOLOGY, QuotaSettings
from stacks.shared.members import by_name, written_names


class _Config(QuotaSettings, total=False):
    pools: Annotated[Sequence[str] | None, default(None, min_length=1)]


def _without_topology(given: Any) -> Any:
    if isinstance(given, Mapping) and any("topology" in key for key in given):
        raise refusal("quotas", *NO_TOPOLOGY)
    return given


QuotasConfig = Annotated[_Config | None, BeforeValidator(_without_topology), Field(default=None)]


def share(given: _Config | None, members: Members, cluster: ClusterArgs) -> None:
    """By default it shares every pool that runs containers, in the order of the stack file."""
    if given is None:
        return
    known, written = by_name(members), written_names()
    raise_together(
        unknown_name("quotas.pools", name, "one of the stack's pools", known)
        for name in given["pools"] or ()
        if name not in (*known, *written)
    )
    usual = [pool.name for pool in pools_of(members) if pool.runs_containers]
    order = given["pools"] or dict.fromkeys(it for it in (*written, *known) if it in usual)
    args: Any = {**given, **cluster, "pools": [known[name] for name in order if name in known]}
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
