"""Judges the edits whose effect depends on the nodes and the driver pods that the cluster has."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from gpufleet.cluster.drivers import read_drivers
from gpufleet.core.chart.lines import ChartLine
from gpufleet.core.chart.placement import Node
from gpufleet.core.kube.objects import Object, labels_of
from gpufleet.core.plan.impact import Effect, Impact, Step
from gpufleet.core.plan.release_impact import has_driver
from gpufleet.core.pools.pool import Pool
from gpufleet.core.rollout.progress import Drivers
from gpufleet.core.rollout.workloads import controller_of
from gpufleet.core.text import listed
from gpufleet.core.values import Opaque, holds, lookup, mappings_in
from gpufleet.engine.checks import Case, Results
from gpufleet.safeguards.releases import compare


async def check_resumed_upgrades(case: Case) -> Results:
    """Reports the driver changes that were held back, and that this update lets through."""
    if not (it := await compare(case)) or it.hidden:
        return
    new, olds = it.old.comparable(it.new), it.running if it.is_changed else [it.old]
    resumed = [
        pool
        for pool in filter(has_driver, it.pools)
        if new.rolls_out(pool) and not all(old.renamed(it.renames).rolls_out(pool) for old in olds)
    ]
    if not resumed:
        return
    line = new.chart_values.line
    look = partial(read_drivers, namespace=str(new.namespace), has_policy_per_driver=False)
    drivers = await case.cluster.read(look) if case.cluster else None
    for pool in resumed:
        nodes = await case.nodes_labelled(pool.node_selector) or []
        effects = {*_effects_due(drivers, nodes, line)} if drivers else set()
        driver = new.drivers.get(pool.name) or lookup(new.values, "driver")
        step = Step.of("autoUpgrade", None, [new.version, driver])
        cause = "the operator's automatic upgrades are turned on, and "
        if not effects:
            cause += "its nodes may run an outdated driver"
            is_certain, effect = False, Effect.EVICTS_GPU_PODS
        elif effects != {None}:
            cause += "its nodes run an outdated driver"
            is_certain, effect = True, max(filter(None, effects), key=list(Effect).index)
        else:
            continue
        is_rollout = effect is Effect.EVICTS_GPU_PODS
        yield Impact(pool.name, effect, cause, is_certain, step=step, is_rollout=is_rollout)


def _effects_due(
    drivers: Drivers, nodes: Sequence[Object], line: ChartLine
) -> Iterator[Effect | None]:
    """Yields what the upgrade controller would do on each node that has a driver pod."""
    templates = {it["metadata"]["uid"]: it["spec"]["template"] for it in drivers.daemonsets}
    for node in drivers.on(nodes, {}):
        if node.is_current:
            yield None
        elif node.pod:
            digest, wanted = _digest_in(node.pod), templates.get(controller_of(node.pod).get("uid"))
            stays = line.restarts_driver_in_place and digest and digest == _digest_in(wanted)
            yield Effect.RESTARTS_OPERANDS if stays else Effect.EVICTS_GPU_PODS


def _digest_in(pod: Object | None) -> str | None:
    """Returns the operator's digest of the settings that decide how the driver is installed."""
    containers = mappings_in(lookup(pod, "spec.containers"))
    variables = (it for container in containers for it in mappings_in(container.get("env")))
    return next((it.get("value") for it in variables if it["name"] == "DRIVER_CONFIG_DIGEST"), None)


async def check_selectors(case: Case) -> Results:
    """Reports the nodes that a pool's new `node_selector` leaves out, as they lose their driver."""
    if not (it := await compare(case)):
        return
    deployed = it.old.renamed(it.renames)
    for pool in it.pools:
        before = lookup(deployed.drivers.get(pool.name), "nodeSelector")
        if not before or holds(before, Opaque) or pool.name not in it.new.drivers:
            continue
        if not Node(pool.name, before).matches(pool.node_selector):
            yield await _left_out(case, pool, before)


async def _left_out(case: Case, pool: Pool, before: Mapping[str, str]) -> list[Impact]:
    step = Step.of("node_selector", before, pool.node_selector)
    impact = partial(Impact, pool.name, Effect.EVICTS_GPU_PODS, step=step)
    if any(before.get(key, value) != value for key, value in pool.node_selector.items()):
        return [impact("its driver now selects other labels than its running nodes have")]
    if (nodes := await case.nodes_labelled(before)) is None:
        cause = "any node that its new `node_selector` leaves out loses its driver"
        return [impact(cause, is_certain=False)]
    wanted = pool.node_selector.items()
    if not (lacking := {key for node in nodes for key, _ in wanted - labels_of(node).items()}):
        return []
    labels = listed([f"{key}={pool.node_selector[key]}" for key in sorted(lacking)])
    return [impact(f"its new `node_selector` takes the driver from the nodes that lack {labels}")]
