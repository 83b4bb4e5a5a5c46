"""Changes the pools' drivers one pool after another, and waits until each pool's GPUs work."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pulumi

from gpufleet.base.component import flattened, groups_in
from gpufleet.base.installation import Installation, Resources
from gpufleet.cluster.client import Writer
from gpufleet.cluster.drivers import driver_daemonsets
from gpufleet.core.deployed.records import NODES
from gpufleet.core.findings import Finding
from gpufleet.core.plan.driver_objects import driver_name
from gpufleet.core.plan.release import ReleasePlan
from gpufleet.core.pools.pool import Pool
from gpufleet.core.rollout.progress import Generations, generations_of
from gpufleet.core.rules.base import Rule
from gpufleet.core.secret_texts import Secrets
from gpufleet.core.text import listed, some_of
from gpufleet.core.values import all_leaves
from gpufleet.engine import sdk
from gpufleet.engine.checks import Case, Results, note, resolved
from gpufleet.engine.errors import FailedInProgram
from gpufleet.engine.inputs import restore_outputs
from gpufleet.rollout.blocked import check_blockers, rollouts_in
from gpufleet.rollout.due import Due, due_in, has_new_nodes, nodes_stamp
from gpufleet.rollout.follow import Follower
from gpufleet.rollout.offers import Offers
from gpufleet.rollout.resumed import check_resumed
from gpufleet.rollout.rules import GPUS_NOT_OFFERED, ROLLOUT_STUCK, Status
from gpufleet.rollout.watching import Watch, usual_minutes, watched

_SECONDS_TO_START = 120
"""How long the operator gets to change a DaemonSet. A new chart's operator must start first."""


class Rollouts:
    """Make it before the release's children are declared, and call `follow` after that."""

    def __init__(
        self, installation: Installation, minutes: float | None, first: Sequence[str] = ()
    ) -> None:
        """:param first: The names of the pools that go before the others."""
        self._installation = installation
        self._case, self._plan = installation.case, installation.plan
        self._order = [*dict.fromkeys([*first, *(it.name for it in self._plan.pools)])]
        self._minutes = minutes or usual_minutes(f"{self._case.kind} {self._case.name!r}")
        self._due, self._before = Due(), dict[str, Any]()
        self._rolled: dict[str, asyncio.Future[None]] = {}
        self._proved: dict[str, asyncio.Future[None]] = {}
        self._unchecked: dict[str, str] = {}
        """Why each pool that was due has not been checked in full."""
        self._is_update = self._case.is_live and not pulumi.runtime.is_dry_run()
        if not self._is_update:
            return
        start = installation.gate.wait_for
        for pool in self._plan.pools:
            turn = start(partial(self._await_turn, pool))
            self._rolled[pool.name] = start(partial(self._await_driver, pool))
            self._proved[pool.name] = start(partial(self._await_gpus, pool))
            installation.turns[driver_name(pool)] = _as_dependency(turn)
            installation.rollouts[pool.name] = _as_dependency(self._rolled[pool.name])
        # Pulumi waits for every Output, and ends the program as soon as one fails.
        _as_dependency(start(self._say_what_was_not_checked))

    def follow(self, installed: Resources, cuda_checks: Mapping[str, pulumi.Output[str]]) -> None:
        self._installed, self._cuda_checks = installed, cuda_checks
        members = self._installation.cluster.members
        inactive = {name for group in groups_in(members) for name in group.inactive_pools}
        pairs = zip(self._plan.pools, flattened(members), strict=True)
        self._active = {pool.name: member for pool, member in pairs if pool.name not in inactive}
        if self._is_update:
            stamps = {name: nodes_stamp(self._case, name, it) for name, it in self._active.items()}
            self._case.record[NODES] = {k: pulumi.Output.from_input(v) for k, v in stamps.items()}
        self._installation.gate.add(self._prepare, check_blockers)

    async def _prepare(self, case: Case) -> Results:
        if not (case.is_live or rollouts_in(case)):
            return
        due = await due_in(case, adopts=self._plan.adopts)
        if len(together := [it for it in due.changed if it not in due.staged]) > 1:
            text = f"The drivers of {listed(together)} change at the same time, so none is a canary"
            yield note(case, f"{text}. Only a change to a pool's own driver can be held back.")
        if len(staged := [it for it in self._order if it in due.staged]) > 1:
            yield note(case, f"The pools change their driver in this order: {listed(staged)}.")
        yield partial(setattr, self, "_due", due)
        if self._is_update and due.changed and case.cluster:
            look = partial(driver_daemonsets, namespace=self._plan.namespace)
            yield partial(self._before.update, generations_of(await case.cluster.read(look) or ()))
        if case.is_live:
            yield check_resumed(case, due.resumed)

    async def _await_turn(self, pool: Pool) -> None:
        if pool.name not in self._due.staged:
            return
        if earlier := [*filter(self._due.follows, self._order[: self._order.index(pool.name)])]:
            await asyncio.gather(*(self._proved[name] for name in earlier))
            # Work may have started on the pool since the update began.
            await self._fail_if_any(pool, await self._installation.gate.protected_now(pool.name))

    async def _await_driver(self, pool: Pool) -> None:
        cluster = self._case.cluster
        is_waived = self._case.waives(ROLLOUT_STUCK, pool.name)
        if not self._due.follows(pool.name) or is_waived or not cluster:
            return
        await sdk.urns_behind(self._installation.without_drivers(self._installed, but=pool))
        before: Generations = self._before if pool.name in self._due.changed else {}
        follower = Follower(
            pool,
            self._plan.namespace,
            self._plan.chart_values.line.has_upgrade_policy_per_driver,
            lambda: Writer(*cluster.route or ()),
            before,
            min(_SECONDS_TO_START, self._minutes * 60 / 2),
        )
        await self._watch(pool, f"The driver of pool {pool.name!r}", follower, ROLLOUT_STUCK)

    async def _await_gpus(self, pool: Pool) -> None:
        await self._rolled[pool.name]
        if not (member := self._active.get(pool.name)):
            return
        stamp = await resolved(self._case.record[NODES][pool.name])
        is_new = has_new_nodes(self._case, self._due, pool.name, stamp)
        if not (is_new or self._due.follows(pool.name)):
            return
        groups = (it for it in groups_in(self._installation.cluster.members) if member in it.pools)
        after = [*self._installation.without_drivers(self._installed, but=pool)]
        after += [step for group in groups for step in group.steps]
        await sdk.urns_behind(after if isinstance(member, Pool) else [*after, member])
        # With --continue-on-error, the program outlives a check that has failed.
        if (check := self._cuda_checks.get(pool.name)) and not await check.future():
            raise pulumi.RunError(f"The CUDA check of pool {pool.name!r} gave no result.")
        if reason := _why_it_cannot_be_known(pool):
            self._unchecked[pool.name] = reason
        elif not self._case.waives(GPUS_NOT_OFFERED, pool.name):
            uses_dra = self._plan.uses_dra
            offers = Offers(pool, self._plan.namespace, uses_dra)
            await self._watch(pool, f"The GPUs of pool {pool.name!r}", offers, GPUS_NOT_OFFERED)
            if getattr(member, "_keeps_running_nodes", False) and pool.name in (
                self._due.served or ()
            ):
                self._unchecked.setdefault(pool.name, "the change reaches only new nodes")

    async def _watch(self, pool: Pool, title: str, watch: Watch, rule: Rule[Any]) -> None:
        def lost(reason: str) -> Finding:
            message = f"gpufleet cannot follow pool {pool.name!r} any further. {reason}"
            fix = "Remove that cause, and run pulumi up again. Or waive this rule."
            return rule.finding(f"pools.{pool.name}", message, fix, pool.name)

        status = await watched(self._case, title, watch, self._minutes, lost)
        # A canary that cannot be seen must not let the other pools through.
        if status.is_blind and rule is ROLLOUT_STUCK and self._held_back_by(pool):
            status = Status(failure=lost(status.unchecked))
        await self._fail_if_any(pool, [status.failure] if status.failure else [])
        if status.unchecked:
            self._unchecked.setdefault(pool.name, status.unchecked.rstrip("."))

    def _held_back_by(self, pool: Pool) -> list[str]:
        later = self._order[self._order.index(pool.name) + 1 :]
        return [it for it in later if it in self._due.staged and self._due.follows(pool.name)]

    async def _fail_if_any(self, pool: Pool, findings: Sequence[Finding]) -> None:
        if not findings:
            return
        later, case = self._held_back_by(pool), self._case
        kept = f" These later pools keep their driver: {some_of(later)}." if later else ""
        # The cluster's own words can quote an image or a variable from the values.
        secrets = Secrets([*case.run.secret_texts, *await _secret_overrides(self._plan)])
        hidden = (replace(it, message=it.message + kept).without(secrets) for it in findings)
        if found := case.judged(hidden):
            case.run.findings.add(found)
            raise FailedInProgram(f"The update of pool {pool.name!r}", found)

    async def _say_what_was_not_checked(self) -> None:
        await asyncio.gather(*self._proved.values())
        for reason in dict.fromkeys(self._unchecked.values()):
            pools = listed(sorted(pool for pool, it in self._unchecked.items() if it == reason))
            text = f"gpufleet did not check the GPUs of {pools}: {reason}."
            self._case.run.note(text, self._case.resource)


async def _secret_overrides(plan: ReleasePlan) -> list[Any]:
    given = all_leaves(restore_outputs(plan.overrides))
    outputs = (leaf for leaf in given if isinstance(leaf, pulumi.Output))
    secret = given if plan.is_secret else [it for it in outputs if await it.is_secret()]
    return all_leaves(await resolved(secret))


def _why_it_cannot_be_known(pool: Pool) -> str | None:
    if not pool.runs_containers:
        return "they are for virtual machines"
    if pool.platform.is_upgraded_by_hand:
        return "a node gets its driver only with its upgrade. Run gpufleet doctor after that"
    return None


def _as_dependency(work: asyncio.Future[None]) -> list[Any]:
    return [pulumi.Output.from_input(work)]
