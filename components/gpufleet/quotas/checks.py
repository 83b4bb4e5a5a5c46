"""Checks that the cluster can run the queues, and reads those that it runs."""

from contextlib import suppress
from functools import partial

from gpufleet.cluster.client import Forbidden, Reader
from gpufleet.cluster.served import lacks_kind
from gpufleet.core import kinds
from gpufleet.core.deployed.state import applied_spec
from gpufleet.core.kube.objects import GPU_CLUSTERS, Object, name_of
from gpufleet.core.rules.base import error_rule
from gpufleet.engine.checks import Case, Results
from gpufleet.quotas.changes import Change
from gpufleet.quotas.division import Quotas, under_dra, uses_dra
from gpufleet.quotas.objects import API_VERSION
from gpufleet.safeguards.identity import standing_of

KUEUE_MISSING = error_rule("kueue-missing", on=[kinds.QUOTAS])(
    "`GpuQuotas` creates Kueue's queues, and the cluster does not serve their kind. In a preview "
    "it is only a warning if the component depends on other resources, which may install it.",
    "Install Kueue 0.15 or newer first. If this program installs it, put that in the component's "
    "depends_on.",
)


async def check_cluster(case: Case) -> Results:
    assert case.cluster and case.run.environment
    may_come = await case.may_yet_be_mended()  # This also waits until it has come.
    if await case.cluster.read(partial(lacks_kind, API_VERSION, "ClusterQueue")):
        is_old = await case.cluster.has("/apis/kueue.x-k8s.io")
        reason = "its Kueue is older than 0.15" if is_old else "Kueue is not installed"
        message = f"The cluster has no ClusterQueue of {API_VERSION}, so {reason}."
        yield KUEUE_MISSING.finding("teams", message).lowered(may_come)
    await case.run.environment.wait_for_releases()
    if any(uses_dra(it, case.run) for it in case.pools) or await case.cluster.read(_runs_dra):
        yield under_dra("The operator")


async def change_of(case: Case, wanted: Quotas) -> Change:
    here = (it.outputs for it in (await standing_of(case)).objects_here)
    specs = {name_of(it): applied_spec(it) for it in here if it.get("kind") == "ClusterQueue"}
    return Change(wanted, specs, await case.cluster.read(_statuses) if case.cluster else None)


def _statuses(reader: Reader) -> dict[str, Object]:
    queues = reader.items(f"/apis/{API_VERSION}/clusterqueues")
    return {name_of(it): it.get("status") or {} for it in queues}


def _runs_dra(reader: Reader) -> bool:
    with suppress(Forbidden):
        return any(reader.items(GPU_CLUSTERS))
    return False
