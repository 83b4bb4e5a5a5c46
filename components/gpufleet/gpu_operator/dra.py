"""What a release with `allocation="dra"` checks in its cluster, and tidies up there."""

import time
from collections.abc import Sequence
from functools import partial

import pulumi

from gpufleet.base.component import PoolComponent
from gpufleet.cluster.client import Reader, Writer
from gpufleet.core.findings import ServiceError
from gpufleet.core.kube.objects import GPU_CLUSTERS
from gpufleet.core.plan.dra import COMPUTE_DOMAINS_OFF, CONTROLLER, controller_findings
from gpufleet.core.plan.release import ReleasePlan
from gpufleet.core.rules.dra import OLDEST_KUBERNETES, dra_unfit_for_cluster, is_too_old
from gpufleet.core.values import lookup
from gpufleet.engine.checks import Case, Edit, Results, resolved
from gpufleet.engine.cluster import Route
from gpufleet.engine.inputs import without_key
from gpufleet.engine.sdk import in_thread

_SECONDS_TO_NOTICE = 5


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


async def keep_compute_domains(case: Case, plan: ReleasePlan) -> Results:
    """Leaves ComputeDomains on in a deployed release, unless its cluster is seen to have none."""
    key, old = COMPUTE_DOMAINS_OFF.key, case.old and case.old.release
    if COMPUTE_DOMAINS_OFF not in plan.derived or lookup(plan.overrides, key) is not None:
        return
    if not (old and case.cluster and case.is_live and old.chart_values.on(key)):
        return
    if await case.cluster.read(_has_compute_domains) is False:
        return
    yield {"values": without_key(case.record["values"], key)}
    yield Edit.inputs("release", partial(without_key, path=f"values.{key}"))
    yield controller_findings(plan.pools)


def _has_compute_domains(cluster: Reader) -> bool:
    return any(cluster.items("/apis/resource.nvidia.com/v1beta1/computedomains"))


async def remove_controller(
    case: Case, plan: ReleasePlan, installed: Sequence[pulumi.Resource]
) -> None:
    """Deletes the controller once ComputeDomains are off, as the operator leaves it running."""
    cluster, is_on = case.cluster, plan.chart_values.on(COMPUTE_DOMAINS_OFF.key)
    if is_on or not (case.old and cluster) or pulumi.runtime.is_dry_run():
        return
    for resource in installed:
        await resource.urn.future()
    try:
        if route := cluster.route:
            await in_thread(partial(_delete_controller, route, plan.namespace))
    except ServiceError as reason:
        message = (
            f"gpufleet cannot delete the Deployment {CONTROLLER}, which may still run in "
            f"{plan.namespace} and keep a GPU node. {reason}"
        )
        pulumi.log.warn(cluster.secrets.hidden_in(message))


def _delete_controller(route: Route, namespace: str) -> None:
    path = f"/apis/apps/v1/namespaces/{namespace}/deployments/{CONTROLLER}"
    with Writer(*route) as cluster:
        # They are still on if a check kept them, or if `--target` left the release out.
        specs = (it.get("spec") for it in cluster.items(GPU_CLUSTERS))
        if [lookup(it, COMPUTE_DOMAINS_OFF.key) for it in specs] == [False] and cluster.get(path):
            time.sleep(_SECONDS_TO_NOTICE)  # Until then, the operator would create it again.
            cluster.delete(path)
