"""Judges a pool that shares a release's cluster, but is not in its `pools`."""

from dataclasses import replace
from functools import partial
from typing import Any

from gpufleet.base.report import note, report
from gpufleet.core.chart.lines import CHART_NAME
from gpufleet.core.findings import Finding, Severity, errors
from gpufleet.core.plan.release import ReleasePlan
from gpufleet.core.pools.pool import Pool
from gpufleet.core.rules.component_warnings import finding_of
from gpufleet.core.rules.update_rules import POOL_LEFT_OUT
from gpufleet.core.rules.waivers import is_waived
from gpufleet.updates.guard import Guard
from gpufleet.updates.removals import POOL_TYPES, RELEASE_TYPES


async def check_left_out_pools(guard: Guard, plan: ReleasePlan) -> None:
    if await guard.update.end():
        return
    releases = [it for it in guard.update.guards if it.token in RELEASE_TYPES]
    listed = {id(member) for release in releases for member in release.members}
    described = {pool.name for pool in plan.pools}
    left_out = []
    guard.judges_later_pools = partial(_judge_later_pool, guard, plan, [*guard.update.guards])
    for other in guard.update.guards:
        pool: Any = other.component
        if other.token not in POOL_TYPES or {id(pool), id(pool.pool)} & listed:
            continue
        is_certain = _is_beside(pool, guard)
        if pool.pool.name in described or not (is_certain or _may_be_beside(pool, guard, releases)):
            continue
        left_out.append(pool.pool.name)
        for finding in _judged(guard, plan, other):
            guard.add(finding if is_certain else replace(finding, severity=Severity.WARNING))
    for finding in plan.findings:
        is_used = any(finding.message.startswith(repr(name)) for name in left_out)
        if finding.key == "waive" and not is_used:
            guard.add(finding)


async def check_no_release_leaves_it_out(guard: Guard) -> None:
    """In another language, a pool may be declared after its cluster's release is checked."""
    for release in guard.update.guards:
        if release.judges_later_pools:
            release.judges_later_pools(guard)


def _judge_later_pool(release: Guard, plan: ReleasePlan, seen: list[Guard], later: Guard) -> None:
    is_described = any(pool.name == later.pools[0].name for pool in plan.pools)
    if later not in seen and not is_described and _is_beside(later.component, release):
        for finding in _judged(release, plan, later):
            if not is_waived(finding.rule, finding.pool, release.waivers):
                later.add(replace(finding, **release.about))


def _judged(release: Guard, plan: ReleasePlan, left_out: Guard) -> list[Finding]:
    (pool,) = left_out.pools
    findings = _findings(release, plan, pool)
    if errors(findings):
        report().unserved.append(pool)
    elif not findings:
        text = f"Pool {pool.name!r} is not in `pools`, though the values happen to suit it."
        note(f"{text} Add it, so that they keep doing so.", release.component)
    return [it for it in findings if not is_waived(it.rule, it.pool, left_out.waivers)]


def _components_of(release: Guard) -> list[Any]:
    return [member for member in release.members if not isinstance(member, Pool)]


def _is_beside(pool: Any, release: Guard) -> bool:
    return any(it.cluster_identity == pool.cluster_identity for it in _components_of(release))


def _may_be_beside(pool: Any, release: Guard, releases: list[Guard]) -> bool:
    """Described pools, Talos pools and Outputs do not say which cluster they are in."""
    if pool.pool.platform.family != release.pools[0].platform.family:
        return False
    names = (
        (value, member.cluster.get(setting))
        for member in _components_of(release)
        for setting, value in pool.cluster.items()
    )
    is_elsewhere = any(isinstance(a, str) and isinstance(b, str) and a != b for a, b in names)
    return not is_elsewhere and not any(_is_beside(pool, other) for other in releases)


def _findings(guard: Guard, plan: ReleasePlan, pool: Pool) -> list[Finding]:
    if plan.chart == CHART_NAME:
        found = plan.findings_if_joined_by(pool, guard.waivers)
    else:
        message = "The plugin runs only on the pools that it is given."
        found = [finding_of(POOL_LEFT_OUT, "pools", message)] if pool.runs_containers else []
    why = f"Pool {pool.name!r} is not in the `pools` of {guard.name!r}."
    fix = "Add it to `pools`, so that the values are derived for it too."
    return [replace(f, message=f"{why} {f.message}", fix=fix, pool=pool.name) for f in found]
