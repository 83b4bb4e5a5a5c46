"""Tells pools apart by their cluster and their name, and finds what is known of each.

A cluster has one release, so the release that serves a pool stands for the pool's cluster.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from gpufleet.core import kinds
from gpufleet.core.deployed.state import Deployed, State
from gpufleet.core.kube.labels import POOL
from gpufleet.core.plan.impact import Impact, worst
from gpufleet.core.values import lookup
from gpufleet.engine.run import Case, Run

Source = Case | Deployed
"""The component that an impact comes from. It is a Deployed if it has left the program."""


def cluster_of(state: State, source: Source) -> Source:
    """Returns the release that serves a component, or the component itself if none does."""
    if isinstance(source, Case):
        source = next(iter(source.releases), source)
        source = source.old or source
    if isinstance(source, Case):
        return source
    return next(iter(state.releases_of(source)), source)


def labelled(run: Run, state: State, source: Source, impact: Impact) -> Impact:
    """Adds the name of its cluster to an impact, if another cluster has a pool of that name."""
    name = impact.pool
    owners = (it for it in run.cases if it.kind != kinds.QUOTAS)
    wanted = [(it, pool) for it in owners for pool in it.pools if pool.name == name]
    # Two releases can be given the very same description.
    counts = len({id(it) for _, it in wanted}), sum(it.kind in kinds.RELEASES for it, _ in wanted)
    served = [it for it in state.components if it.release and name in it.release.pools]
    made = (cluster_of(state, it) for it in state.components if it.pool == name)
    if max(*counts, len({*served, *made})) < 2:
        return impact
    cluster = cluster_of(state, source)
    makers = state.makers_of(source, name) if isinstance(source, Deployed) else []
    names = (it.cluster_name for it in (source, *makers, cluster))
    return impact._replace(cluster=next(filter(None, names), cluster.name))


def lines(run: Run, state: State, impacts: Iterable[tuple[Source, Impact]]) -> list[Impact]:
    """Returns the worst impact on each pool."""
    by_pool: dict[tuple[str, Source], dict[Impact, Source]] = defaultdict(dict)
    for source, impact in impacts:
        by_pool[impact.pool, cluster_of(state, source)].setdefault(impact, source)
    found = (labelled(run, state, it[worst(it)], worst(it)) for it in by_pool.values())
    return sorted(found, key=lambda impact: (impact.pool, impact.cluster or ""))


def deployed_of(source: Source) -> Deployed | None:
    return source.old if isinstance(source, Case) else source


def makers_of(state: State, source: Source, pool: str) -> list[Deployed]:
    """Returns the deployed component that made one of a source's pools, under any former name."""
    if not (old := deployed_of(source)) or old.pool:
        return [old] if old else []
    served = source.serves if isinstance(source, Case) else ()
    renamed = [it.old for it in served if it.old and it.about.get("pool") == pool]
    inside = [it for it in state.inside(old) if it.pool == pool]
    if found := renamed or inside or state.makers_of(old, pool):
        return found
    # A release's operands also reach a pool that is left out of its `pools`.
    is_served = old.release and pool in old.release.pools
    alike = (it for it in state.components if it.pool == pool and not is_served)
    return [it for it in alike if not state.releases_of(it)]


def protection_of(run: Run, state: State, source: Source, pool: str) -> bool | None:
    """Returns a pool's `protect_workloads`. Only the pool itself can lower it, not a namesake."""
    wanted = source.pools if isinstance(source, Case) else ()
    if levels := [it.protect_workloads for it in wanted if it.name == pool]:
        return levels[0]
    for maker in makers_of(state, source, pool):
        staying = [case.pools[0].protect_workloads for case in run.cases if case.old is maker]
        levels += staying or [maker.description.get("protect_workloads")]
    levels = levels or [_as_served(source, pool).get("protect_workloads")]
    return next(level for level in (True, None, False) if level in levels)


def selectors_of(state: State, source: Source, pool: str) -> list[Mapping[str, str]]:
    """Returns the labels that pick out a pool's nodes, as it is deployed and as it is wanted."""
    old, wanted = deployed_of(source), source.pools if isinstance(source, Case) else ()
    found = [
        *(maker.outputs.get("node_selector") for maker in makers_of(state, source, pool)),
        _as_served(source, pool).get("node_selector"),
        lookup(old and old.release and old.release.drivers, (pool, "nodeSelector")),
        *(it.node_selector for it in wanted if it.name == pool),
    ]
    distinct = {frozenset(it.items()): it for it in found if isinstance(it, Mapping) and it}
    return [*distinct.values()] or [{POOL: pool}]


def _as_served(source: Source, pool: str) -> Mapping[str, Any]:
    """Returns a pool's description in the deployed release, if the source is a release."""
    old = deployed_of(source)
    return old.release.pools.get(pool, {}) if old and old.release else {}
