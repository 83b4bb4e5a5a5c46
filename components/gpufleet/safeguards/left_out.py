"""Judges a pool that shares a release's cluster, but is not in its `pools`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from gpufleet.core import kinds
from gpufleet.core.chart.lines import CHART_NAME
from gpufleet.core.findings import errors
from gpufleet.core.plan.release import ReleasePlan
from gpufleet.core.pools.pool import Agent
from gpufleet.core.rules.base import error_rule
from gpufleet.core.rules.waivers import unknown_pools
from gpufleet.engine.checks import Case, Results, note
from gpufleet.safeguards.releases import compare, dropped_pools

POOL_LEFT_OUT = error_rule("pool-left-out", on=(*kinds.RELEASES, *kinds.POOLS), pools=True)(
    "A pool is in no release's `pools`, and its GPUs would not work under the operator or the "
    "device plugin that its cluster runs. The finding gives the reasons. If the operator's release "
    "is in the same program, the pool gets each reason as a finding of its own rule instead.",
    "Add the pool to the release's `pools`, or its `description` if that is in another stack.",
)


async def check_left_out_early(case: Case, plan: ReleasePlan, retired: Sequence[object]) -> Results:
    """Stops a release before it changes, if it drops a pool that the program still declares."""
    if await dropped_pools(case):
        for pool in _left_out(case, retired):
            if _is_beside(pool, case):
                yield (it for it in _judged(case, plan, pool, is_certain=True) if not callable(it))


async def check_left_out(case: Case, plan: ReleasePlan, retired: Sequence[object]) -> Results:
    """Judges the pools that no release serves, except those that a migration has `retired`."""
    environment, names = case.run.environment, [pool.name for pool in case.pools]
    # Until the whole program is known, another release may yet take a pool that seems left out.
    is_whole = bool(environment and await environment.is_whole())
    for pool in _left_out(case, retired):
        if (is_certain := _is_beside(pool, case)) or (is_whole and _may_be_beside(pool, case)):
            names.append(pool.pools[0].name)
            yield _judged(case, plan, pool, is_certain=is_certain)
            if is_certain and pool.old and (it := await compare(case)):
                # The operands, and a shared driver, reach its nodes all the same.
                yield replace(it, pools=pool.pools).impacts_since(it.running[0])
    if is_whole and not case.run.has_unread_pools:
        idle = unknown_pools(case.waive, names + await dropped_pools(case), may_be_gone=True)
        # A migration's pools come and go with its stages.
        yield (it.lowered(any(one.kind == kinds.MIGRATION for one in case.serves)) for it in idle)


def has_release_beside(pool: Case) -> bool:
    """Whether a release that is declared so far serves the pool, or judges it as left out."""
    releases = [it for it in pool.run.cases if it.kind in kinds.RELEASES]
    return any(_is_beside(pool, it) or _may_be_beside(pool, it) for it in releases)


def _left_out(release: Case, retired: Sequence[object]) -> Iterator[Case]:
    """Yields the pool components that no release serves, either as such or by a description."""
    cases, names = release.run.cases, {pool.name for pool in release.pools}
    served = {id(pool) for it in cases if it.kind in kinds.RELEASES for pool in it.pools}
    for case in (it for it in cases if it.kind in kinds.POOLS and it.resource not in retired):
        if id(case.pools[0]) not in served and case.pools[0].name not in names:
            yield case


def _judged(release: Case, plan: ReleasePlan, left_out: Case, *, is_certain: bool) -> Iterator[Any]:
    (pool,) = left_out.pools
    if plan.chart == CHART_NAME:
        found = plan.findings_if_joined_by(pool, release.waivers)
    else:
        message = "The plugin runs only on the pools that it is given."
        found = [POOL_LEFT_OUT.finding("pools", message)] if pool.runs_containers else []
    for agent in pool.agents:
        message = f"The release runs the {agent} only on the pools that it is given."
        # A cluster often has an EFA plugin of its own.
        found.append(POOL_LEFT_OUT.finding("pools", message).lowered(agent is Agent.EFA_PLUGIN))
    why = f"Pool {pool.name!r} is not in the `pools` of {release.name!r}."
    fix = "Add it to `pools`, so that the values are derived for it too."
    if errors(found):
        yield partial(release.run.unserved.append, pool)
    elif not found:
        text = f"Pool {pool.name!r} is not in `pools`, though the values happen to suit it."
        yield note(release, f"{text} Add it, so that they keep doing so.")
    if not left_out.waives(POOL_LEFT_OUT):
        own = (replace(it, message=f"{why} {it.message}", fix=fix, pool=pool.name) for it in found)
        yield from (it.lowered(not is_certain) for it in own)


def _components_of(release: Case) -> list[Any]:
    return [it.resource for it in release.serves if it.kind in kinds.POOLS]


def _is_beside(pool: Case, release: Case) -> bool:
    """Whether a pool is certain to be in the release's cluster."""
    component: Any = pool.resource
    return any(it.cluster_identity == component.cluster_identity for it in _components_of(release))


def _may_be_beside(pool: Case, release: Case) -> bool:
    """Whether a pool may be in the release's cluster, as when either names no cluster."""
    component: Any = pool.resource
    if pool.pools[0].platform.family != release.pools[0].platform.family:
        return False
    names = (
        (value, member.cluster.get(setting))
        for member in _components_of(release)
        for setting, value in component.cluster.items()
    )
    is_elsewhere = any(isinstance(a, str) and isinstance(b, str) and a != b for a, b in names)
    return not is_elsewhere and not any(_is_beside(pool, other) for other in release.run.cases)
