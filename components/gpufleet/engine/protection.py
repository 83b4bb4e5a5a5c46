"""Tells pools apart by their cluster and their name, and stops an update for a protected one.

A cluster has one release, so the release that serves a pool stands for the pool's cluster.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from gpufleet.core import kinds
from gpufleet.core.deployed.state import Deployed, State
from gpufleet.core.findings import Finding
from gpufleet.core.plan.impact import Impact, worst
from gpufleet.core.rules.base import error_rule
from gpufleet.engine.run import Case, Run

WORKLOADS_PROTECTED = error_rule("workloads-protected", on=kinds.COMPONENTS, pools=True)(
    "The update would evict GPU pods from a pool that has `protect_workloads`, or do worse.",
    "Undo the edit, or turn `protect_workloads` off for this update. To remove the pool, turn it "
    "off in an update of its own first.",
)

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
    wanted = [(it, pool) for it in run.cases for pool in it.pools if pool.name == name]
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


def stopped(run: Run, state: State, source: Source, impacts: Iterable[Impact]) -> Iterator[Finding]:
    """Yields an error for each protected pool on which one of these impacts stops work."""
    pools = source.pools if isinstance(source, Case) else ()
    protected = {pool.name for pool in pools if pool.protect_workloads}
    harmful = [it for it in impacts if it.stops_work and (it.is_protected or it.pool in protected)]
    for name in sorted({impact.pool for impact in harmful}):
        impact = labelled(run, state, source, worst(it for it in harmful if it.pool == name))
        pool = f"{name!r} in {impact.cluster}" if impact.cluster else repr(name)
        message = f"Pool {pool} is protected, and this update {impact.consequence}."
        yield WORKLOADS_PROTECTED.finding("protect_workloads", message, pool=name)
