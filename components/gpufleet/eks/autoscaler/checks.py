"""Checks the autoscaler against its cluster, and against the program's other pools."""

from collections.abc import Sequence

import pulumi

from gpufleet.core import kinds
from gpufleet.core.kube.taints import untolerated
from gpufleet.core.rules.base import error_rule
from gpufleet.core.text import listed
from gpufleet.core.versions import line_of, minor_of
from gpufleet.eks import scaling
from gpufleet.eks.autoscaler import chart, placement
from gpufleet.eks.node_pool import EksGpuNodePool
from gpufleet.engine.checks import Case, Results, note, resolved
from gpufleet.engine.reach import read_wanted_cluster

SECOND_AUTOSCALER = error_rule("second-autoscaler", on=[kinds.AUTOSCALER])(
    "Another cluster autoscaler manages one of the pools already. With its usual discovery tags, "
    "it finds every managed node group of the cluster. Two autoscalers would each add a node for "
    "one pod, and each remove nodes that the other counts on.",
    "Remove the `EksClusterAutoscaler`, and leave the pools to the other one. Or have its owner "
    "limit that one to its own groups.",
)
AUTOSCALER_UNCHECKED = error_rule("autoscaler-unchecked", on=[kinds.AUTOSCALER])(
    "gpufleet cannot read the cluster. So it cannot tell whether another autoscaler manages the "
    "pools, or whether the cluster has the Pod Identity agent. It is only a warning once the "
    "autoscaler is deployed.",
    "Remove the cause. Or check both yourself, set `pod_identity_agent`, and waive this rule.",
)
AUTOSCALER_VERSION = error_rule("autoscaler-version", on=[kinds.AUTOSCALER])(
    "Each version of the cluster autoscaler is made for one version of Kubernetes, and gpufleet "
    "knows none for this cluster's. It is only a warning for a newer cluster, which gets the "
    "newest autoscaler that gpufleet knows.",
    "Give the autoscaler version that suits the cluster as `image.tag` in `values`.",
)


async def check_version(_: Case, version: pulumi.Input[str] | None) -> Results:
    known = await resolved(version)
    if isinstance(known, str) and (line := minor_of(known)) and line not in chart.PATCHES:
        message = (
            f"The cluster runs Kubernetes {line_of(known)}, and the nearest autoscaler that "
            f"gpufleet knows is {chart.image_tag(known)}."
        )
        yield AUTOSCALER_VERSION.finding("values", message).lowered(line > max(chart.PATCHES))


async def check_it_is_alone(case: Case, pools: Sequence[EksGpuNodePool], namespace: str) -> Results:
    """Reports other autoscalers that manage these pools. Raises ServiceError."""
    access = pools[0]._access
    found = await read_wanted_cluster(case, access.kubeconfig, scaling.read_autoscalers) or ()
    others = [it for it in found if it.namespace != namespace]
    for pool in pools if others else ():
        cluster = await resolved(access.name)
        if rivals := scaling.managers_of(await pool._case.ready(), cluster, others):
            message = f"The autoscaler {listed(rivals)} manages pool {pool.pool.name!r} already."
            finding = SECOND_AUTOSCALER.finding("pools", message)
            yield finding.lowered(await case.may_yet_be_mended())


async def note_other_pools(case: Case, members: Sequence[EksGpuNodePool]) -> Results:
    """Says which of the program's other pools the exported selector reaches too."""
    pools = [it.pool for it in members]
    selector, tolerations = placement.node_selector(pools), placement.tolerations(pools)
    cluster = members[0]._case.cluster_name
    beside = (it for it in case.run.cases if it.cluster_name in (cluster, None))
    reached = {
        pool.name
        for it in beside
        for pool in it.pools
        if selector.items() <= pool.node_labels.items()
        and not untolerated(pool.taints, tolerations)
    }
    if others := sorted(reached - {pool.name for pool in pools}):
        text = (
            f"The node_selector of {case.name!r} also reaches {listed(map(repr, others))}. To keep "
            "pods off other pools, use its `affinity`, or give its own pools a label in common."
        )
        yield note(case, text)
