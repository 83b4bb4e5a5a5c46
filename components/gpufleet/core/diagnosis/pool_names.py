"""Calls each node's pool what its program calls it, or else what the node's labels suggest."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from gpufleet.core.diagnosis import detection
from gpufleet.core.kube.labels import POOL
from gpufleet.core.kube.objects import Object, labels_of, name_of
from gpufleet.core.pools.listing import ListedPool


def pool_names(nodes: Sequence[Object], listed: Mapping[str, ListedPool]) -> dict[str, str]:
    """Maps the name of each node to that of its pool."""
    keys = {key for pool in listed.values() for key in pool.selector} | {POOL}
    having: dict[tuple[str, str], set[str]] = defaultdict(set)
    for node in nodes:
        for key in keys & labels_of(node).keys():
            having[key, labels_of(node)[key]].add(name_of(node))
    # This label is itself a program's name for the pool, perhaps from another stack.
    labelled = {name_of(node) for node in nodes if POOL in labels_of(node)}
    members = {
        name: set.intersection(*(having[label] for label in pool.selector.items()))
        - (set() if POOL in pool.selector else labelled)
        for name, pool in listed.items()
    }
    names = {name_of(node): detection.pool_of(node) for node in nodes}
    # Where selectors overlap, the narrowest one comes last and so wins.
    for name in sorted(members, key=lambda it: (-len(members[it]), len(listed[it].selector))):
        names |= dict.fromkeys(members[name], name)
    return names


def with_current_names(
    waivers: Collection[str], nodes: Sequence[Object], names: Mapping[str, str]
) -> Iterator[str]:
    """Lets `rule:pool` name a pool as `doctor` did before a program gave it another name."""
    suggested: dict[str, set[str]] = defaultdict(set)
    for node in filter(detection.has_gpu, nodes):
        suggested[names[name_of(node)]].add(detection.pool_of(node))
    for waiver in waivers:
        rule, _, given = waiver.partition(":")
        # A pool that has other nodes too is left out, so that no waiver covers more than it did.
        renamed = [name for name, former in suggested.items() if former == {given}]
        is_former = renamed and given not in suggested
        yield from (f"{rule}:{name}" for name in renamed) if is_former else [waiver]
