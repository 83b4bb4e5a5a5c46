"""Keeps a release from following a pool's description before that pool's nodes have."""

from functools import partial

from gpufleet.cluster.pods import nodes_with
from gpufleet.core import kinds
from gpufleet.core.chart.placement import OPERAND_TOLERATIONS
from gpufleet.core.kube.labels import PLUGIN_CONFIG
from gpufleet.core.kube.objects import labels_of, name_of
from gpufleet.core.kube.taints import GPU_TAINT, Taint, tolerating, untolerated
from gpufleet.core.plan.release import ReleasePlan
from gpufleet.core.plan.sharing_config import entries
from gpufleet.core.rules.base import error_rule
from gpufleet.core.values import lookup, mappings_in
from gpufleet.engine.checks import Case, Results

DESCRIPTION_AHEAD = error_rule("description-ahead-of-nodes", on=kinds.RELEASES, pools=True)(
    "A described pool no longer has a taint or a kind of sharing that its nodes still have. The "
    "release would stop serving those nodes. Another stack can export a new description even "
    "though its update has failed.",
    "Change the nodes first. If another stack makes them, finish that stack's update.",
)


async def check_descriptions(case: Case, plan: ReleasePlan) -> Results:
    if not (case.cluster and case.old and (old := case.old.release)):
        return
    made_here = {pool.name for it in case.serves for pool in it.pools}
    # The operands always tolerate the GPU taint, and `values` may add others.
    given = [GPU_TAINT.toleration, *mappings_in(lookup(plan.overrides, OPERAND_TOLERATIONS))]
    tolerations = tolerating((it for pool in plan.pools for it in pool.tolerated_taints), given)
    served = entries(plan.pools)
    for pool in (it for it in plan.pools if it.name not in made_here):
        if not (before := old.pools.get(pool.name)) or before == pool.description:
            continue
        if case.state.makers_of(case.old, pool.name):
            continue  # The component that made its nodes has left, which is judged as a removal.
        dropped = untolerated(map(Taint.parse, before.get("taints", ())), tolerations)
        for node in await case.cluster.read(partial(nodes_with, labels=pool.node_selector)) or ():
            taints = map(Taint.from_object, mappings_in(lookup(node, "spec.taints")))
            stale = [f"the taint {it}" for it in taints if it in dropped]
            entry = labels_of(node).get(PLUGIN_CONFIG)
            if entry and served and entry not in served and before.get("sharing"):
                stale.append(f"the label {PLUGIN_CONFIG}={entry}")
            if stale:
                message = (
                    f"Node {name_of(node)} still has {stale[0]}, which the description of pool "
                    f"{pool.name!r} has dropped."
                )
                yield DESCRIPTION_AHEAD.finding("pools", message, pool=pool.name)
                break
