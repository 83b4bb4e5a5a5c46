"""Compares a pool component's settings with the deployed ones."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pulumi

from gpufleet.core import kinds
from gpufleet.core.deployed.records import UNCONFIRMED, confirmed, to_confirm
from gpufleet.core.deployed.state import Deployed
from gpufleet.core.findings import Finding
from gpufleet.core.plan.impact import NEW_NODES, NO_EXECUTE, Impact, Step, Watched, impacts_of
from gpufleet.core.pools.pool import Pool
from gpufleet.core.rules.base import error_rule
from gpufleet.core.text import listed
from gpufleet.core.values import Opaque, Unknown, all_leaves, holds
from gpufleet.engine.checks import Case, Results
from gpufleet.engine.gate import UPDATE_UNCHECKED
from gpufleet.safeguards.identity import renamed

_UPDATE_TAINTS = (kinds.AKS, kinds.EKS, kinds.GKE, kinds.IBM, kinds.CLAUDIE)
TAINT_BEFORE_TOLERATION = error_rule("taint-before-toleration", on=_UPDATE_TAINTS, pools=True)(
    "A running pool gains a NoExecute taint that the deployed operands do not tolerate yet. It "
    "would evict the driver and the device plugin along with the workloads.",
    "Take two updates. First list the taint in the pool's `upcoming_taints`. Once the operands "
    "have restarted, move it to `taints`.",
)

_SOURCES = "sources_of_unknowns"
"""A key in the record of an offline plan."""
_MACHINE_KEYS = ("instance_types", "gpus", "vm_size", "flavor")
"""The watched settings that decide a pool's GPUs, on EKS, GKE, AKS and IBM Cloud."""
_SAFE_ROUTE = (
    "To keep its capacity, add the new machines as a second pool, move the work there, and then "
    "remove this pool. GpuOsMigration can take those steps for you"
)


@dataclass(frozen=True)
class SettingsCheck:
    """The check that says what a pool's changed settings do to it, and records the new ones."""

    pool: Pool
    watched: Sequence[Watched]
    recover: Callable[[Deployed], Mapping[str, Any]]
    """Reads the deployed settings from the children, for those that the record lacks."""

    async def __call__(self, case: Case) -> Results:
        pool, old = self.pool, case.old
        settings = {it.key: it.value for it in self.watched}
        yield {"settings": {**case.record.get("settings", {}), pool.name: settings}}
        sources = {} if case.is_live else await _sources_of_unknowns(settings)
        if sources:
            yield {_SOURCES: {**case.record.get(_SOURCES, {}), pool.name: sources}}
        if old is None:
            return
        name = old.pool or pool.name
        recorded, shown = old.record.get("settings", {}).get(name, {}), self.recover(old)
        deployed = confirmed(recorded, shown, old.record.get(UNCONFIRMED, {}).get(name, ()))
        known = [
            it._replace(**await case.comparable({"value": it.value, "implied": it.implied}))
            for it in self.watched
        ]
        # A plan cannot read such a value, but it can see that it now comes from somewhere else.
        former = old.record.get(_SOURCES, {}).get(name, {})
        moved = {key: it for key, it in former.items() if sources.get(key, it) != it}
        deployed = {**deployed, **moved}
        known = [it._replace(value=sources[it.key]) if it.key in moved else it for it in known]
        if changing := to_confirm(deployed, shown, {it.key: it.value for it in known}):
            yield {UNCONFIRMED: {**case.record.get(UNCONFIRMED, {}), pool.name: changing}}
        stated = recorded or {key for key, value in deployed.items() if value is not None}
        guessed = [it.key for it in known if case.state.is_simulated and it.key not in stated]
        yield _with_safe_route([*impacts_of(pool.name, known, deployed, guessed)])
        pairs = {it.key: [it.value, deployed.get(it.key)] for it in known}
        for finding in uncompared(case, (key for key, it in pairs.items() if is_hidden(it))):
            yield finding.within(pool.name)
        if isinstance(before := deployed.get(NO_EXECUTE), list) and NO_EXECUTE in settings:
            yield _untolerated(case, old, pool, before)


async def _sources_of_unknowns(settings: Mapping[str, Any]) -> dict[str, list[str]]:
    """Returns the program's own resources on which each unknown setting depends."""
    found = {}
    for key, value in settings.items():
        outputs = (it for it in all_leaves(value) if isinstance(it, pulumi.Output))
        behind = [await it.resources() for it in outputs if not await it.is_known()]
        urns = {await it.urn.future() for resources in behind for it in resources}
        found[key] = sorted(it for it in urns if it and kinds.TOKEN_START not in it)
    return {key: urns for key, urns in found.items() if urns}


def _with_safe_route(impacts: Sequence[Impact]) -> Iterator[Impact]:
    """If the pool gets other machines, adds the safe way to every impact that takes its nodes."""
    has_new_machines = any(it.step and _changes_machines(it.step) for it in impacts)
    for it in impacts:
        needs_route = has_new_machines and it.effect in NEW_NODES
        yield it._replace(cause=f"{it.cause}. {_SAFE_ROUTE}") if needs_route else it


def _changes_machines(step: Step) -> bool:
    if step.key == "instance_types":  # A new order brings no new machine.
        return set(json.loads(step.old)) != set(json.loads(step.new))
    return step.key in _MACHINE_KEYS


def is_hidden(value: Any) -> bool:
    """Whether part of a value is secret or made up by mocks, so that it cannot be compared."""
    return holds(value, Opaque) and not holds(value, Unknown)


def uncompared(case: Case, keys: Iterable[str]) -> Iterator[Finding]:
    """Says which settings an offline plan could not compare."""
    if not case.is_live and (hidden := sorted(keys)):
        message = (
            f"A change to {listed(hidden)} of {case.name!r} is not seen here, because the value is "
            "a secret or comes from another resource."
        )
        yield UPDATE_UNCHECKED.finding(hidden[0], message, "Run pulumi preview, which reads it.")


def _untolerated(case: Case, old: Deployed, pool: Pool, before: list[str]) -> Iterator[Finding]:
    if not (added := [t for t in pool.taints if t.effect == "NoExecute" and str(t) not in before]):
        return
    makers = [old] if old.pool else [it for it in case.state.inside(old) if it.pool == pool.name]
    serving = [it for maker in makers for it in case.state.releases_of(maker)]
    named = [it for it in case.state.components if it.release and pool.name in it.release.pools]
    releases = (it.release for it in serving or named)
    for release in (it for it in releases if it and not it.is_hidden):
        missing = release.renamed({old.pool or pool.name: pool.name}).not_tolerated(pool, added)
        if taints := [str(taint) for taint in missing]:
            message = (
                f"Pool {pool.name!r} gains {listed(taints)}, which would reach its nodes before "
                "the operands tolerate it, and evict them."
            )
            fix = (
                f"Take two steps. First set upcoming_taints to {taints} in place of adding it to "
                "taints, and run pulumi up. Once the operands have restarted, move it to taints."
            )
            yield TAINT_BEFORE_TOLERATION.finding("taints", message, fix, pool.name)


async def check_it_was_not_moved(case: Case) -> Results:
    """Reports a pool that has another parent and no alias."""
    deployed = case.state.of_kind(case.kind) if case.kind != kinds.CLAUDIE_POOL else []
    namesakes = [it for it in deployed if it.name == case.name and not it.is_retained]
    clusters = (None, case.cluster_name)
    here = [it for it in namesakes if it.cluster_name in clusters or not case.cluster_name]
    if here and not case.old:
        for old in [it for it in await case.run.removed(case.kind) if it in here][:1]:
            yield renamed(case, old)
