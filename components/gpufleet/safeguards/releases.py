"""Compares a release with the one that runs, and says what the difference does to its pools."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

from gpufleet.cluster.client import path_of
from gpufleet.cluster.pods import nodes_with
from gpufleet.core import kinds
from gpufleet.core.catalog.drivers import pinned_version_for
from gpufleet.core.chart.cluster_policy import translated
from gpufleet.core.deployed.reading import shown_by_children
from gpufleet.core.deployed.records import BLANKS, UNCONFIRMED, to_confirm
from gpufleet.core.deployed.state import Deployed, DeployedRelease, Resource, applied_spec
from gpufleet.core.findings import Finding
from gpufleet.core.kube.helm_revisions import Revision
from gpufleet.core.kube.objects import NVIDIA_DRIVERS, Object, name_of
from gpufleet.core.plan.changes import changed_keys, with_changes
from gpufleet.core.plan.driver_objects import driver_name
from gpufleet.core.plan.impact import GONE, NOT_KNOWN_YET, Effect, Impact, Step
from gpufleet.core.plan.release_impact import (
    Installed,
    driver_effect,
    has_driver,
    has_shared_driver,
    impacts_between,
)
from gpufleet.core.plan.rollouts import with_spared
from gpufleet.core.pools.pool import Pool
from gpufleet.core.text import listed
from gpufleet.core.values import Opaque, Unknown, Values, holds, leaves, lookup, merge, nested
from gpufleet.core.versions import is_same_release
from gpufleet.engine.checks import Case, Edit, Results, resolved
from gpufleet.safeguards.helm import EDITED_BY_HAND, running_revisions
from gpufleet.safeguards.identity import standing_of
from gpufleet.safeguards.objects import drifted_fields
from gpufleet.safeguards.pools import is_hidden, uncompared
from gpufleet.safeguards.renames import with_alias

_BY_HAND = "was edited by hand, which a refresh or a change undoes"


@dataclass(frozen=True)
class Comparison:
    """A release as its record describes it, as it runs, and as the program wants it."""

    component: Deployed
    old: DeployedRelease
    running: Sequence[DeployedRelease]
    """As Helm last completed it, and then as each failed upgrade since may have left it."""
    new: Installed
    renames: Mapping[str, str]
    """The new name of each pool that has one, by its deployed name."""
    pools: Sequence[Pool]
    """The pools that both serve."""
    hidden: Opaque | None
    """Unknown or Opaque if the values cannot be read. Both sides' values are then empty."""

    @property
    def blanked(self) -> set[str]:
        """The keys that start or stop being null or an empty list, which removes a default."""
        before = None if self.hidden else self.component.record.get(BLANKS)
        return set() if before is None else {*before} ^ {*_blanks_in(self.new.values)}

    @property
    def is_changed(self) -> bool:
        """Whether the program changes the Helm release."""
        old, new = self.old, self.new
        is_moved = old.identity != new.identity or isinstance(self.hidden, Unknown)
        return is_moved or bool(
            self.blanked or changed_keys(old.values, old.comparable(new).values)
        )

    @property
    def drivers(self) -> dict[str, Resource]:
        """The deployed NVIDIADrivers, by the new name of their pool."""
        return {self.renames.get(pool, pool): it for pool, it in self.component.drivers.items()}

    def impacts_since(self, old: DeployedRelease) -> Iterator[Impact]:
        sides = old.renamed(self.renames), old.comparable(self.new)
        return (with_spared(it, *sides) for it in impacts_between(*sides, self.pools, self.blanked))


def _blanks_in(values: Mapping[str, Any]) -> list[str]:
    return [key for key, value in leaves(values) if value in (None, [])]


async def compare(case: Case) -> Comparison | None:
    """Compares a release with the deployed one, if any. Checks that edit values must run first."""
    component = case.old
    if not (component and (old := component.release)) or case.run.has_unread_pools:
        return None
    wanted = await case.resolved({it.name: case.record[it.name] for it in fields(Installed)})
    hidden, running = None, [_as_in(revision, old) for revision in await running_revisions(case)]
    running = running or [await _as_in_policy(case, component.policy, old)]
    if old.is_hidden or isinstance(wanted["values"], Opaque):
        hidden = Unknown() if holds(wanted["values"], Unknown) else Opaque()
        old, wanted["values"] = replace(old, values={}), {}
        running = [old]
    renames = await _renames(case, old)
    # The operands already run on a deployed pool that only now joins the release.
    served = {renames.get(name, name) for name in old.pools}
    served |= {name for name, maker in _makers(case).items() if maker.old}
    # A shared driver is on every GPU node, also on those that a pool only now describes.
    for pool in (it for it in case.pools if it.name not in served and has_shared_driver(old)):
        if await case.run.once((_has_nodes, case, pool.name), partial(_has_nodes, case, pool)):
            served.add(pool.name)
    pools = [it for it in case.pools if it.name in served or _may_be_served(case, old, it)]
    return Comparison(component, old, running, Installed(**wanted), renames, pools, hidden)


async def _has_nodes(case: Case, pool: Pool) -> bool:
    look = partial(nodes_with, labels=pool.node_selector)
    nodes = await case.cluster.read(look) if case.cluster else None
    return bool(nodes)


def _as_in(revision: Revision, old: DeployedRelease) -> DeployedRelease:
    """Returns the recorded release, with the changes that were made with Helm outside Pulumi."""
    sent = old.sent if isinstance(old.sent, Mapping) else vars(old)
    values = with_changes(old.values, sent.get("values"), revision.values) or {}
    version = revision.chart.get("version") or old.version
    is_as_sent = any(is_same_release(version, str(it)) for it in (old.version, sent.get("version")))
    return replace(old, values=values, version=old.version if is_as_sent else version)


async def _as_in_policy(case: Case, policy: Object, old: DeployedRelease) -> DeployedRelease:
    """Returns the release with the edits by hand that its next update would undo, on OpenShift."""
    live = lookup(policy and case.cluster and await case.cluster.get(path_of(policy)), "spec")
    edits: Values = {}
    for field in drifted_fields(applied_spec(policy), live) if live else ():
        edits = merge(edits, nested(field, lookup(live, field)))
    return replace(old, values=merge(old.values, translated(edits)[0])) if edits else old


async def check_release(case: Case) -> Results:
    if isinstance(values := await resolved(case.record["values"]), Mapping):
        yield {BLANKS: _blanks_in(values)}
    if not (it := await compare(case)):
        return
    old, new = it.old, it.new
    if not (old.is_policy or it.hidden):
        shown = shown_by_children(it.component, old.chart)
        yield {UNCONFIRMED: to_confirm(vars(old), shown, vars(new))}
    yield [*_kept_drivers(case, it), *_impacts(case, it), *_unseen(case, it)]
    yield _check_running_drivers(case, it)


def _unseen(case: Case, it: Comparison) -> Iterator[Any]:
    """Judges a release whose values are secret or unknown, in whole or in part."""
    sides = (it.old.values, it.new.values)
    secret = {key for side in sides for key, value in leaves(side) if is_hidden(value)}
    yield from uncompared(case, ["values"] if is_hidden(it.hidden) else secret)
    for pool in it.pools if it.hidden else ():
        before = it.old.pools.get(pool.name)
        if before and before.get("driver_version") != pool.driver_version:
            pins = before.get("driver_version"), pool.driver_version
            step = Step.of("version", *(pin or pinned_version_for(pool.gpus) for pin in pins))
            cause = "`driver_version` changed"
            yield Impact(pool.name, Effect.EVICTS_GPU_PODS, cause, step=step, is_rollout=True)
        elif isinstance(it.hidden, Unknown):
            yield Impact(pool.name, Effect.EVICTS_GPU_PODS, f"`values` {NOT_KNOWN_YET}").pending()


def _impacts(case: Case, it: Comparison) -> Iterator[Finding | Impact]:
    """Compares with what runs, which `helm upgrade` or a failed update may have changed."""
    old, new, expected = it.old, it.new, [*it.impacts_since(it.old)]
    if it.is_changed and case.cluster and case.cluster.failure:
        cause = "the Helm release cannot be read, and may have other values than the state"
        for pool in filter(has_driver, it.pools):
            expected.append(Impact(pool.name, Effect.EVICTS_GPU_PODS, cause, is_certain=False))
    if it.running == [old]:
        yield from expected
        return
    completed, *failed = it.running
    # A difference that the program has since taken over is not undone.
    keys = set(changed_keys(old.values, completed.values))
    keys &= set(changed_keys(completed.values, new.values))
    keys |= {"chart_version"} if completed.version not in (old.version, new.version) else set()
    if keys:
        message = f"The Helm release differs from the state in {listed(sorted(keys))}."
        message += " An update that did not finish may have changed it." if old.unfinished else ""
        fix = "Put that in the program if it should stay. The release's next change undoes it."
        yield EDITED_BY_HAND.finding("values", message, fix)
    possible = [[*it.impacts_since(running)] for running in it.running]
    whose = "a Helm upgrade that failed" if failed else "the Helm release that runs"
    for impact in (impact for found in possible for impact in found):
        # An unchanged program undoes a difference only with --refresh, which it cannot see.
        is_applied = it.is_changed or _is_among(impact, expected)
        is_certain = is_applied and all(_is_among(impact, found) for found in possible)
        if not (is_certain and _is_among(impact, expected)):
            impact = impact._replace(cause=f"{impact.cause}, compared with {whose}")
        yield impact._replace(is_certain=is_certain and impact.is_certain)


def _is_among(impact: Impact, others: Sequence[Impact]) -> bool:
    return impact._replace(step=None) in (it._replace(step=None) for it in others)


async def _check_running_drivers(case: Case, it: Comparison) -> Results:
    """Reports an NVIDIADriver that someone has edited or deleted in the cluster."""
    cluster, new = case.cluster, it.new
    if not (cluster and it.drivers and case.is_live) or (await standing_of(case)).is_elsewhere:
        return
    live = await cluster.read(lambda reader: {name_of(d): d for d in reader.items(NVIDIA_DRIVERS)})
    for pool, child in it.drivers.items():
        if pool not in new.drivers:
            continue
        name, seen = name_of(child.outputs), child.outputs.get("spec")
        applied = applied_spec(child.outputs)
        now = seen if live is None else lookup(live.get(name), "spec")
        # An edit that the program has since taken over is not undone.
        differing = set(drifted_fields(new.drivers[pool], now))
        edited = [field for field in drifted_fields(applied, now) if field in differing]
        if now is None:
            yield EDITED_BY_HAND.finding("pools", f"The NVIDIADriver {name} is gone.", pool=pool)
        elif edited:
            message = f"The NVIDIADriver {name} was edited in the cluster: {listed(edited)}."
            yield EDITED_BY_HAND.finding("pools", message, pool=pool)
            undoing = [*drifted_fields(applied, seen), *changed_keys(applied, new.drivers[pool])]
            for field in edited:
                if effect := driver_effect(field, new):
                    yield Impact(pool, effect, f"its driver's `{field}` {_BY_HAND}", bool(undoing))


def _makers(case: Case) -> dict[str, Case]:
    """Returns the components that make the release's pools, by the pool's name."""
    return {it.pools[0].name: it for it in case.serves if it.kind in kinds.POOLS}


def _may_be_served(case: Case, old: DeployedRelease, pool: Pool) -> bool:
    """Guesses whether the deployed release serves a pool, if its record does not list them all."""
    if old.lists_every_pool or (old.drivers and pool.name in case.record["drivers"]):
        return False
    return pool.name not in _makers(case)


async def _renames(case: Case, old: DeployedRelease) -> dict[str, str]:
    """Finds the pools that have an alias, or that select the very nodes of one that has gone."""
    selectors = {pool: lookup(spec, "nodeSelector") for pool, spec in old.drivers.items()}
    selectors |= {name: it["node_selector"] for name, it in old.pools.items() if it}
    added = [pool for pool in case.pools if pool.name not in selectors]
    gone = selectors.keys() - {pool.name for pool in case.pools}
    pairs = ((name, pool) for name in sorted(gone) for pool in added)
    renames = {name: pool.name for name, pool in pairs if selectors[name] == pool.node_selector}
    for name, maker in _makers(case).items():
        if (before := (await maker.ready()).old) and before.pool and before.pool != name:
            renames[before.pool] = name
    return renames


def _kept_drivers(case: Case, it: Comparison) -> Iterator[Edit]:
    """Has a renamed pool keep its NVIDIADriver, since a new one would reinstall the driver."""
    taken = {name_of(child.outputs) for child in it.drivers.values()}
    for pool in (pool for pool in case.pools if pool.name in it.new.drivers):
        name, child = driver_name(pool), it.drivers.get(pool.name)
        while child is None and name in taken:
            name += ".new"  # No pool's name has a dot.
        name, suffix = name_of(child.outputs) if child else name, f"nvidiadriver-{pool.name}"
        if name != driver_name(pool):
            yield Edit.inputs(suffix, partial(merge, override={"metadata": {"name": name}}))
        if child and child.name != f"{case.name}-{suffix}":
            yield Edit.options(suffix, aliases=[child.urn])


async def dropped_pools(case: Case) -> list[str]:
    """Returns the deployed names of the pools that the release served, and now does not."""
    if not (it := await compare(case)):
        return []
    return sorted(it.old.pools.keys() - {pool.name for pool in case.pools} - it.renames.keys())


async def check_dropped_pools(case: Case, drained: Sequence[str]) -> Results:
    """Judges the pools that leave the release, except those that a migration has `drained`."""
    run, old = case.run, case.old
    if not (old and (dropped := [it for it in await dropped_pools(case) if it not in drained])):
        return
    makers = {name: case.state.makers_of(old, name) for name in dropped}
    # Only a pool that has a component can still be declared elsewhere in the program.
    removed = await run.removed(*{it.kind for found in makers.values() for it in found})
    for name in dropped:
        has_own_driver = name in old.drivers
        loss = ", so any node of it that still runs loses its driver" if has_own_driver else ""
        stays = makers[name] and all(it.is_retained or it not in removed for it in makers[name])
        if not stays:
            gone = Impact(name, Effect.DELETES_POOL, GONE + loss)
            yield with_alias(gone, run, case.state, makers[name][0]) if makers[name] else gone
        elif loss:
            cause = f"it has left `pools`{loss}"
            yield Impact(name, Effect.EVICTS_GPU_PODS, cause)
