"""Checks that the cluster of a release with `allocation="dra"` is new enough."""

from collections.abc import Sequence

from gpufleet.base.component import PoolComponent
from gpufleet.core.rules.dra import OLDEST_KUBERNETES, dra_unfit_for_cluster, is_too_old
from gpufleet.core.values import lookup
from gpufleet.engine.checks import Case, Results, resolved


async def check_kubernetes(case: Case, pools: Sequence[PoolComponent]) -> Results:
    if case.old or not case.cluster:
        return  # Kubernetes cannot be downgraded.
    live = await case.cluster.get("/version")
    stated = (it.kubernetes_version for it in pools if it.kubernetes_version is not None)
    version = lookup(live, "gitVersion") or await resolved(next(stated, None))
    if isinstance(version, str) and is_too_old(version):
        message = f"DRA needs Kubernetes {OLDEST_KUBERNETES}, and the cluster runs {version}."
        fix = "Upgrade the cluster first, or set allocation to device-plugin."
        yield dra_unfit_for_cluster.finding("allocation", message, fix)
