"""Prints the command that gives a described pool's nodes the labels that they lack."""

import shlex
from collections.abc import Mapping, Sequence

from gpufleet.core.kube.commands import ON_CLUSTER
from gpufleet.core.kube.labels import DRIVER_OWNER, GPU_PRESENT, POOL, as_selector
from gpufleet.core.kube.objects import Object, labels_of, name_of
from gpufleet.core.plan.driver_objects import driver_name
from gpufleet.core.plan.release import ReleasePlan
from gpufleet.core.pools.pool import Pool
from gpufleet.engine.checks import Case, Results, note
from gpufleet.safeguards.releases import compare


async def note_labels(case: Case, plan: ReleasePlan, pools: Sequence[Pool]) -> Results:
    it = await compare(case)
    # A renamed pool keeps its NVIDIADriver, which only the state shows.
    deployed = {pool: name_of(child.outputs) for pool, child in it.drivers.items()} if it else {}
    for pool in pools:
        nodes = await case.nodes_labelled(pool.node_selector)
        has_owner = plan.own_driver(pool) and plan.chart_values.line.labels_driver_owners
        owner = {DRIVER_OWNER: deployed.get(pool.name, driver_name(pool))} if has_owner else {}
        if text := _note_for(pool, nodes, owner):
            yield note(case, case.addressed(text))


def _note_for(pool: Pool, nodes: Sequence[Object] | None, owner: Mapping[str, str]) -> str | None:
    """:param nodes: Those that the pool's selector picks. None if the cluster cannot be read."""
    selector, start = pool.node_selector, f"The nodes of pool {pool.name!r} must have"
    # The operator itself sets the label that marks a GPU node.
    known = {*pool.labels, *selector, GPU_PRESENT}
    more = {key: pool.node_labels[key] for key in sorted(pool.node_labels.keys() - known)}
    # Any other label of a selector is one that the nodes have already.
    if POOL in selector and not nodes:
        # The operator notices a label that is added to a running node only with the owner's.
        labels = {POOL: selector[POOL], **more, **owner}
        command = _command("NODE", labels)
        return f"{start} these labels. For each node that has joined without them, run: {command}"
    if more and not (nodes and all(more.items() <= labels_of(it).items() for it in nodes)):
        command = _command(f"--selector={as_selector(selector)}", more)
        return f"{start} more labels. Give them to new nodes, and for the others run: {command}"
    return None


def _command(nodes: str, labels: Mapping[str, str]) -> str:
    pairs = (f"{key}={value}" for key, value in labels.items())
    return shlex.join(["kubectl", "label", "nodes", nodes, *pairs, "--overwrite", ON_CLUSTER])
