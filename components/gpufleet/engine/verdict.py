"""The verdict on a whole run: a line for each disturbed pool, and one refusal with every error."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import pulumi

from gpufleet.core import kinds
from gpufleet.core.deployed.state import Deployed, State
from gpufleet.core.findings import Finding, Findings, how_to_explain, merged
from gpufleet.core.plan.impact import Impact, as_lines
from gpufleet.core.rules.base import error_rule
from gpufleet.core.text import printable
from gpufleet.engine import sdk, sources
from gpufleet.engine.environment import RESOURCE_SECONDS, Environment
from gpufleet.engine.errors import RefusedInProgram
from gpufleet.engine.gate import UPDATE_UNCHECKED, Gate, publish
from gpufleet.engine.protection import WORKLOADS_PROTECTED, Protection
from gpufleet.engine.run import Case, Run
from gpufleet.engine.tokens import ACCEPT, given_tokens

RemovalCheck = Callable[[Run, State, Deployed], Iterator[Finding | Impact]]

STATE_UNREADABLE = error_rule("state-unreadable", on=kinds.COMPONENTS)(
    "gpufleet tried three times to read the stack's state, and could not. Without the state it "
    "cannot tell what the update deletes or disturbs, so no pool would be protected.",
    f"Try again. To go on with no safeguard, run this one command with {ACCEPT}=state-unreadable.",
)


class Verdict:
    def __init__(self, run: Run, environment: Environment, check_removal: RemovalCheck) -> None:
        self._run, self._environment, self._check_removal = run, environment, check_removal
        self.gates: dict[Case, Gate] = {}
        self._removals: dict[Deployed, list[Impact]] = {}
        self._announced: set[Impact] = set()
        self._conclusion: asyncio.Future[Any] | None = None
        self._callback_server: Any = None
        self._expect_end()

    def admit(self, case: Case) -> Gate:
        self._callback_server = sdk.share_callback_server(self._callback_server)
        self._run.cases.append(case)
        self.gates[case] = Gate(case, self)
        self._expect_end()
        return self.gates[case]

    def may_start(self) -> Awaitable[bool]:
        """Whether the checks have a state to compare with, or may go on without one."""
        return self._run.once(STATE_UNREADABLE.name, self._check_state)

    async def stop_if_refused(self, case: Case) -> None:
        """Raises the refusal if this component is refused, or one that it cannot do without."""
        gates = [self.gates[it] for it in (case, *case.serves)]
        for gate in gates:
            await gate.checked
        # KubeVirt is declared last, and without it the pools must not be turned into VM hosts. The
        # wait has a limit, because the way to its cluster may depend on this very component.
        if last := [gate for it, gate in self.gates.items() if it.kind == kinds.KUBEVIRT]:
            checked = tuple(gate.checked for gate in last)
            await self._run.once(checked, lambda: asyncio.wait(checked, timeout=RESOURCE_SECONDS))
        if any(gate.is_refused for gate in (*gates, *last)):
            ended = self._environment.ended
            if self._conclusion and ended and ended.done():
                await asyncio.shield(self._conclusion)  # The other components add their errors.
            raise self.refusal()

    async def finish(self, gates: Sequence[Gate]) -> None:
        """Waits for these components' checks, and then runs their stage END."""
        run = self._run
        while not run.errors and (waiting := [it.done for it in gates if not it.done.done()]):
            for done in (await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED))[0]:
                if not run.errors:
                    done.result()
        if gates:
            # The run is refused by now, and some components may be waiting for the refused one.
            await asyncio.wait([gate.done for gate in gates], timeout=RESOURCE_SECONDS)
        for gate in gates:
            if not (run.errors and gate.done.done() and gate.done.exception()):
                await gate.finish()

    async def check_removals(self, among: Collection[Deployed] | None = None) -> None:
        """Judges the components that have left the program, which Pulumi is about to delete.

        :param among: The only ones that are known to have left, if more may yet be declared.
        """
        run = self._run
        if not await self.may_start() or run.errors:
            return
        state, kept = await run.state, {case.old for case in run.cases}
        leaving = (it for it in state.components if it not in kept)
        found = {
            old: [*self._check_removal(run, state, old)]
            for old in leaving
            if among is None or old in among
        }
        deleted = {(sources.cluster_of(state, it), it.pool) for it in found if not it.is_retained}
        for old, results in found.items():
            self._removals[old] = impacts = [it for it in results if isinstance(it, Impact)]
            cluster = sources.cluster_of(state, old)
            # A pool that leaves together with its release is judged once, as a pool.
            judged = [it for it in impacts if old.pool or (cluster, it.pool) not in deleted]
            # It has no waivers of its own any more. Only those of its release lift protection,
            # or those of the very pool that loses its release.
            beside = [it for it in run.cases if sources.cluster_of(state, it) is cluster]
            for error in await Protection(run, state, old).stopped(judged):
                own = (it for it in beside if it.about.get("pool") in (None, error.pool))
                publish(run, _waiving(own).add([error]), None)
            findings = (it for it in results if isinstance(it, Finding))
            publish(run, _waiving(run.cases).add(findings), None)

    async def announce(self) -> None:
        run = self._run
        impacts: list[Any] = [(case, it) for case in run.cases for it in case.impacts]
        impacts += ((old, it) for old, found in self._removals.items() for it in found)
        run.impact = sources.lines(run, await run.state, impacts)
        if self._environment.is_live:
            for line in as_lines(it for it in run.impact if it not in self._announced):
                pulumi.log.warn(printable(line))
        elif not (run.errors or all(run.tokens.values())):
            unseen = "No pods can be seen here. If GPU pods run on a pool that loses them, pulumi"
            run.notes.append(f"{unseen} stops this update until it is given {self._acceptance}")
        self._announced.update(run.impact)

    def refusal(self) -> RefusedInProgram:
        subject = f"The update of stack {pulumi.get_stack()!r}"
        refusal = RefusedInProgram(subject, merged(self._run.errors))
        is_protected = any(it.rule == WORKLOADS_PROTECTED.name for it in refusal.findings)
        if is_protected and len(self._run.tokens) > 1:
            refusal.args = (f"{refusal}\nTo accept every one of these edits: {self._acceptance}",)
        return refusal

    @property
    def _acceptance(self) -> str:
        return f"{ACCEPT}={','.join(sorted(self._run.tokens))}"

    def _expect_end(self) -> None:
        """Schedules the conclusion, and does so again if an `apply` declares a component later."""
        ended = self._environment.ended
        if ended and (self._conclusion is None or self._conclusion.done()):
            self._conclusion = asyncio.ensure_future(self._conclude(ended))
            pulumi.Output.from_input(self._conclusion)  # Pulumi waits for every Output.

    async def _conclude(self, ended: Awaitable[Exception | None]) -> None:
        if error := await ended:
            if self._run.errors:
                raise error
            return
        gates: list[Gate] = []
        while len(gates) < len(self.gates):
            await self.finish(gates := [*self.gates.values()])
        # Pulumi deletes only after the program has succeeded, so this is early enough.
        await self.check_removals()
        await self.announce()
        if self._run.errors:
            raise self.refusal()
        if self._environment.is_live and (warnings := [*self._run.findings]):
            self._run.shared(how_to_explain, lambda: pulumi.log.info(how_to_explain(warnings)))

    async def _check_state(self) -> bool:
        if not (reason := (await self._run.state).failure):
            return True
        await self._environment.wait_for_releases()  # Any component may waive it.
        message = f"The stack's state cannot be read: {reason.rstrip('.')}."
        is_accepted = STATE_UNREADABLE.name in given_tokens(self._run)
        waiving = _waiving(self._run.cases)
        if is_accepted or waiving.waives(STATE_UNREADABLE.name):
            message += " So gpufleet cannot say what this update disturbs, and protects no pool."
            publish(self._run, waiving.add([UPDATE_UNCHECKED.finding("state", message)]), None)
            return True
        publish(self._run, [STATE_UNREADABLE.finding("state", message)], None)
        return False


def _waiving(cases: Iterable[Case]) -> Findings:
    return Findings([waiver for case in cases for waiver in case.waive])
