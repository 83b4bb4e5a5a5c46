"""Finds out which autoscaler manages a node group, and says so if none does.

EKS never changes a group's size by itself.
"""

from collections.abc import Sequence

import pulumi

from gpufleet.cluster.client import Reader
from gpufleet.core import kinds
from gpufleet.core.findings import ServiceError
from gpufleet.core.kube import autoscalers
from gpufleet.core.kube.autoscalers import Autoscaler
from gpufleet.core.kube.objects import DEPLOYMENTS
from gpufleet.core.rules.base import warning_rule
from gpufleet.core.text import listed
from gpufleet.core.values import lookup, mappings_in
from gpufleet.eks.login import deployed_group
from gpufleet.eks.repair import Access
from gpufleet.engine.checks import Case, Results, note, resolved
from gpufleet.engine.reach import read_wanted_cluster
from gpufleet.engine.run import Run

NO_AUTOSCALER = warning_rule("no-autoscaler", on=[kinds.EKS])(
    "An EKS pool's `max_size` is above its `min_size`, but no autoscaler in the program or in the "
    "cluster manages it. EKS has none of its own, so the pool never gains a node for a pending "
    "pod, and a pool at zero nodes stays empty.",
    "Give the pool to an `EksClusterAutoscaler`, or name it in the stack's `autoscaler.pools`. For "
    "a fixed size, set `min_size` and `max_size` to the same number.",
)


def managed_in(run: Run) -> dict[Case, str]:
    """Returns the pools that the program's own autoscalers manage, each with that one's name."""
    return run.shared(managed_in, dict)


def read_autoscalers(reader: Reader) -> list[Autoscaler]:
    deployments = [*reader.items(DEPLOYMENTS)]
    statuses = map(reader.get, autoscalers.status_paths(deployments))
    return autoscalers.autoscalers_in(deployments, filter(None, statuses))


def managers_of(pool: Case, cluster: str, found: Sequence[Autoscaler]) -> list[Autoscaler]:
    """Returns those that manage the pool. The stack's own are left out, as the program decides."""
    deployed = pool.state.of_kind(kinds.AUTOSCALER)
    own = [lookup(child.outputs, "namespace") for it in deployed for child in it.objects]
    group = deployed_group(pool)
    made = (it.get("autoscalingGroups") for it in mappings_in(group.get("resources")))
    names = {it.get("name") for groups in made for it in mappings_in(groups)}
    tags = autoscalers.eks_group_tags(cluster, group.get("nodeGroupName"))
    others = (it for it in found if it.namespace not in own and not it.is_stopped)
    return [it for it in others if it.discovers(tags) or names & it.groups.keys()]


async def check_it_can_grow(case: Case, access: Access, size: pulumi.Output[int]) -> Results:
    """Warns about a pool that is meant to scale, and that nothing scales."""
    run, pool = case.run, case.pools[0]
    is_whole = run.environment and await run.environment.is_whole()
    if not is_whole or run.errors or not _needs_an_autoscaler(case):
        return
    if not case.is_live:
        empty = (it for it in run.cases if _needs_an_autoscaler(it) and not it.pools[0].min_size)
        if next(empty, None) is case:  # The first of them speaks for all.
            yield note(case, _unseen([case, *empty], "No cluster can be seen here."))
        return
    try:
        found = await read_wanted_cluster(case, access.kubeconfig, read_autoscalers, is_shared=True)
    except ServiceError as reason:
        if not pool.min_size:
            yield note(case, _unseen([case], f"The cluster cannot be read. {reason}"))
        return
    if found is None and not pool.min_size:
        yield note(case, _unseen([case], "The cluster is not known yet."))
    elif found is not None and not managers_of(case, await resolved(access.name), found):
        nodes = await resolved(size)
        stays = "stays empty, and its pods stay pending" if nodes == 0 else "never grows"
        message = f"No autoscaler manages pool {case.name!r}, so it {stays}."
        yield NO_AUTOSCALER.finding("min_size", message)


def _needs_an_autoscaler(case: Case) -> bool:
    if case.kind != kinds.EKS or case in managed_in(case.run) or case.waives(NO_AUTOSCALER):
        return False
    return case.pools[0].max_size != case.pools[0].min_size


def _unseen(pools: Sequence[Case], reason: str) -> str:
    names = listed(repr(it.name) for it in pools)
    return (
        f"This program has no EksClusterAutoscaler for {names}. A pool at zero nodes stays empty "
        f"unless the cluster has an autoscaler of its own. {reason}"
    )
