"""Explains why a pool's cluster cannot be read, where its cloud shows a likely cause."""

from collections.abc import Sequence
from typing import NamedTuple

import pulumi

from gpufleet.core import kinds
from gpufleet.core.findings import ServiceError
from gpufleet.core.rules.base import warning_rule
from gpufleet.engine.checks import Case, Results
from gpufleet.engine.reach import read_pools_cluster

CLUSTER_OUT_OF_REACH = warning_rule("cluster-out-of-reach", on=[kinds.AKS, kinds.GKE])(
    "gpufleet cannot read the pool's cluster, whose API server admits only some networks, or needs "
    "a login that the provider cannot share. The cloud still creates the pool, but a release "
    "cannot be installed from this machine.",
    "Run Pulumi from a network that the cluster admits, or give the release a `kubeconfig` or a "
    "`context` that works here.",
)


class Obstacle(NamedTuple):
    """Something that may keep this machine out of a cluster, and the way past it."""

    message: str
    fix: str


async def check_api_server(case: Case, obstacles: pulumi.Output[Sequence[Obstacle]]) -> Results:
    if not (case.is_live and (likely := await obstacles.future())):
        return
    try:
        await read_pools_cluster(
            case.run, case.state, case, case.name, lambda it: it.get("/version")
        )
    except ServiceError as reason:
        message = " ".join([f"{str(reason).rstrip('.')}.", *(it.message for it in likely)])
        fix = " ".join(it.fix for it in likely)
        yield CLUSTER_OUT_OF_REACH.finding("cluster_name", message, fix)
