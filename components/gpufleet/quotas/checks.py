"""Checks that the cluster can run the queues, and that nothing holds on to what leaves them."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial

from gpufleet.cluster.client import Forbidden, Reader
from gpufleet.cluster.served import lacks_kind
from gpufleet.core import kinds
from gpufleet.core.chart.lines import CHART_NAME
from gpufleet.core.findings import Finding
from gpufleet.core.kube.objects import GPU_CLUSTERS, Object
from gpufleet.core.rules.base import error_rule
from gpufleet.engine.checks import Case, Results
from gpufleet.quotas.changes import quota_in
from gpufleet.quotas.division import under_dra
from gpufleet.quotas.objects import API_VERSION
from gpufleet.safeguards.deletions import OBJECT_IN_USE

KUEUE_MISSING = error_rule("kueue-missing", on=[kinds.QUOTAS])(
    "`GpuQuotas` creates Kueue's queues, and the cluster does not serve their kind. In a preview "
    "it is only a warning if the component depends on other resources, which may install it.",
    "Install Kueue 0.15 or newer first. If this program installs it, put that in the component's "
    "depends_on.",
)


async def check_cluster(case: Case) -> Results:
    assert case.cluster and case.run.environment
    if await case.cluster.read(partial(lacks_kind, API_VERSION, "ClusterQueue")):
        is_old = await case.cluster.has("/apis/kueue.x-k8s.io")
        reason = "its Kueue is older than 0.15" if is_old else "Kueue is not installed"
        message = f"The cluster has no ClusterQueue of {API_VERSION}, so {reason}."
        yield KUEUE_MISSING.finding("teams", message).lowered(await case.may_yet_be_mended())
    await case.run.environment.wait_for_releases()
    releases = [it for it in case.run.releases if any(pool in it.pools for pool in case.pools)]
    if any(it.chart == CHART_NAME and it.chart_values.uses_dra for it in releases):
        yield under_dra("The pools' release")
    elif not releases and await case.cluster.read(_runs_dra):
        yield under_dra("The cluster's operator")


def held_flavors(leaving: Collection[str], others: Mapping[str, Object]) -> Iterator[Finding]:
    """Reports someone else's queue that names one of our flavors. Kueue would not let that go."""
    for name, queue in others.items():
        for flavor in sorted(quota_in(queue.get("spec")).keys() & {*leaving}):
            message = f"The ClusterQueue {name} uses the flavor {flavor}, which would be deleted."
            fix = "That queue is not this stack's. Take the flavor out of it first."
            yield OBJECT_IN_USE.finding("pools", message, fix, flavor)


def _runs_dra(reader: Reader) -> bool:
    with suppress(Forbidden):
        return any(reader.items(GPU_CLUSTERS))
    return False
