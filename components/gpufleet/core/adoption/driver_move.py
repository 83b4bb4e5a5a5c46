"""What a live cluster says about moving its nodes to a driver for each pool."""

from collections.abc import Iterator, Sequence

from gpufleet.core import kinds
from gpufleet.core.chart.placement import Node
from gpufleet.core.diagnosis.detection import has_gpu
from gpufleet.core.findings import Finding
from gpufleet.core.kube.objects import Object, helm_release_of, labels_of, name_of
from gpufleet.core.plan.driver_objects import driver_name
from gpufleet.core.plan.release import ReleasePlan
from gpufleet.core.rules.base import error_rule
from gpufleet.core.rules.drivers import driver_selectors_overlap
from gpufleet.core.text import listed

NODES_LOSE_DRIVER = error_rule("nodes-lose-driver", on=[kinds.OPERATOR])(
    "The update gives each pool its own driver, and some GPU nodes are in no pool.",
    "Add a pool for those nodes, unless they bring their own driver.",
)


def obstacles_to_move(
    plan: ReleasePlan, nodes: Sequence[Object], drivers: Sequence[Object]
) -> Iterator[Finding]:
    """Reports nodes that would have no driver, or two, beside the NVIDIADrivers in `drivers`."""
    ours = {driver_name(pool): pool.node_selector for pool in plan.pools if plan.own_driver(pool)}
    # The chart's own one goes with this update, or has its own rule.
    staying = [it for it in drivers if not (name_of(it) == "default" and helm_release_of(it))]
    theirs = {name_of(it): it["spec"].get("nodeSelector") for it in staying}
    fallbacks = {name_of(it) for it in staying if it["spec"].get("default")}
    contested: dict[tuple[str, ...], str] = {}
    unserved = []
    for item in filter(has_gpu, nodes):
        node = Node(name_of(item), labels_of(item))
        selecting = [name for name, selector in (theirs | ours).items() if node.matches(selector)]
        if len(rivals := tuple(name for name in selecting if name not in fallbacks)) > 1:
            contested.setdefault(rivals, node.name)
        elif not (selecting or any(node.matches(pool.node_selector) for pool in plan.pools)):
            unserved.append(node.name)
    for rivals, example in contested.items():
        message = f"The NVIDIADrivers {listed(rivals)} would all select node {example}, and stall."
        fix = "Delete any that is not gpufleet's, and give each pool a selector of its own."
        yield driver_selectors_overlap.finding("pools", message, fix)
    if unserved and not plan.chart_values.has_default_driver:
        message = f"No pool has the GPU nodes {listed(unserved[:5])}, so they would get no driver."
        yield NODES_LOSE_DRIVER.finding("pools", message)
