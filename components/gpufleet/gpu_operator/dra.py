"""Checks that the cluster of a release with `allocation="dra"` is new enough."""

from collections.abc import Sequence

from gpufleet.base.component import PoolComponent
from gpufleet.core.rules.dra import OLDEST_KUBERNETES, dra_unfit_for_cluster, is_too_old
from gpufleet.core.values import lookup
from gpufleet.updates.engine import resolved
from gpufleet.updates.guard import Guard


async def check_kubernetes(guard: Guard, pools: Sequence[PoolComponent]) -> None:
    if guard.old or not guard.cluster:
        return  # Kubernetes cannot be downgraded.
    live = await guard.cluster.read(lambda reader: reader.get("/version"))
    stated = (it.kubernetes_version for it in pools if it.kubernetes_version is not None)
    version = lookup(live, "gitVersion") or await resolved(next(stated, None))
    if isinstance(version, str) and is_too_old(version):
        message = f"DRA needs Kubernetes {OLDEST_KUBERNETES}, and the cluster runs {version}."
        fix = "Upgrade the cluster first, or set allocation to device-plugin."
        guard.found(dra_unfit_for_cluster, "allocation", message, fix)
