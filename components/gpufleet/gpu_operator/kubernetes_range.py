"""Warns if a release's cluster runs a version of Kubernetes that its chart does not support."""

from collections.abc import Sequence

from gpufleet.base.component import PoolComponent
from gpufleet.core.rules.versions import kubernetes_misfit, kubernetes_unsupported
from gpufleet.core.values import lookup
from gpufleet.engine.checks import Case, Results, resolved


async def check_kubernetes_range(case: Case, chart: str, pools: Sequence[PoolComponent]) -> Results:
    # A pool's version comes first, because this update may be the one that brings it about.
    stated = (it.kubernetes_version for it in pools if it.kubernetes_version is not None)
    version = await resolved(next(stated, None))
    if not isinstance(version, str) and case.cluster:
        version = lookup(await case.cluster.get("/version"), "gitVersion")
    if found := kubernetes_misfit(chart, version, case.pools[0], "the cluster"):
        yield kubernetes_unsupported.finding("chart_version", found.message, found.fix)
