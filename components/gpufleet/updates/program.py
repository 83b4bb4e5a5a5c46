"""One run of a program: what is deployed, when the program ends, and the verdict on it all."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

import pulumi
from pulumi.runtime import mocks, settings

from gpufleet.base.errors import RefusedInProgram
from gpufleet.base.report import COLLECTING, report, warn
from gpufleet.core.findings import Finding, ServiceError, merged
from gpufleet.core.plan.impact import Impact, worst_for_each_pool
from gpufleet.core.rules.component_warnings import finding_of
from gpufleet.core.rules.update_rules import UPDATE_UNCHECKED
from gpufleet.core.text import printable
from gpufleet.updates import engine, removals
from gpufleet.updates.state import Deployed, State

if TYPE_CHECKING:
    from gpufleet.updates.guard import Guard

T = TypeVar("T")

_LONG_PATIENCE_SECONDS = 60

HOSTED: ContextVar[Callable[[], "Update"] | None] = ContextVar("gpufleet_hosted", default=None)
"""Gives the update of a program in another language. Only the provider sets it."""


class Update:
    def __init__(self, ended: asyncio.Future[BaseException | None], against: State | None) -> None:
        """:param against: What to take as deployed. Default: what the engine says."""
        self.is_live = against is None
        self._callbacks = engine.start_callback_server()
        self.guards: list[Guard] = []
        self.impacts: list[Impact] = []
        self.errors: list[Finding] = []
        self.ended = ended
        """Holds the error that ended the program's own code, or None."""
        self.needs_components_registered: asyncio.Future[bool] = asyncio.Future()
        """In this preview, only the components themselves can show that a state exists."""
        self.state = asyncio.ensure_future(self._read_state(against))
        """Holds None if the state cannot be read."""
        self._started: dict[Hashable, asyncio.Future[Any]] = {}
        self._announced: set[Impact] = set()
        self._verdict: asyncio.Future[Any] | None = None

    @staticmethod
    def current() -> "Update | None":
        """None under Pulumi's own mocks, where one stack serves every test."""
        if hosted := HOSTED.get():
            return hosted()
        root: Any = settings.get_root_resource()
        monitor, collecting = settings.get_monitor(), COLLECTING.get()
        if not (root and monitor) or (isinstance(monitor, mocks.MockMonitor) and not collecting):
            return None
        if not hasattr(root, "_gpufleet_update"):
            against = collecting.against if collecting else None
            root._gpufleet_update = Update(_end_of_program(root), against)
        update: Update = root._gpufleet_update
        return update

    def once(self, key: Hashable, start: Callable[[], Awaitable[T]]) -> Awaitable[T]:
        """Shares one piece of work, such as a login, between the components."""
        if key not in self._started:
            self._started[key] = asyncio.ensure_future(start())
        return self._started[key]

    def join(self, guard: "Guard") -> None:
        self.guards.append(guard)
        settings.SETTINGS.callbacks = settings.SETTINGS.callbacks or self._callbacks
        self._expect_verdict()

    def _expect_verdict(self) -> None:
        if self._verdict is None or self._verdict.done():
            self._verdict = asyncio.ensure_future(self._conclude())
            pulumi.Output.from_input(self._verdict)  # Pulumi waits for every Output.

    async def end(self) -> BaseException | None:
        """Waits for the program's own code to end, and returns its error."""
        return await self.ended

    async def has_run_through(self) -> bool:
        """Waits for the program's own code to end well, but not for ever: it may be waiting too."""
        await self.let_it_run()
        return self.ended.done() and self.ended.result() is None

    async def is_whole(self) -> bool:
        """Whether a program that has run through is certain to have declared every component."""
        return True

    async def let_it_run(self, seconds: float = _LONG_PATIENCE_SECONDS) -> None:
        """Gives the program time to declare more components, if it can without this one."""
        await asyncio.wait([self.ended], timeout=seconds)

    async def refuse(self) -> None:
        """Raises `errors`, once the other components have added theirs."""
        if self.ended.done() and self._verdict and not self._verdict.done():
            await asyncio.shield(self._verdict)
        raise self._refusal()

    async def unclaimed(self, *types: str) -> list[Deployed]:
        """The deployed components of these types that have left the program."""
        state = await self.state
        if not state or not state.of_type(*types):
            return []
        if not await self.has_run_through():
            if self.ended.done() and (error := self.ended.result()):
                raise error  # The rest of the program might have claimed them.
            return []
        claims = [guard.deployed for guard in self.guards if guard.token in types]
        done = (await asyncio.wait(claims, timeout=engine.PATIENCE_SECONDS))[0] if claims else ()
        claimed = {claim.result() for claim in done}
        return [component for component in state.of_type(*types) if component not in claimed]

    async def _read_state(self, against: State | None) -> State | None:
        try:
            if against is not None:
                return against
            if await engine.stack_shows_it_is_deployed():
                return await engine.read_state()
            if not pulumi.runtime.is_dry_run():
                raise ServiceError("PULUMI_SKIP_CHECKPOINTS is set, and the stack has no outputs")
            self.needs_components_registered.set_result(True)
            await self.let_it_run(engine.PATIENCE_SECONDS)
            is_deployed = await engine.any_is_deployed([guard.component for guard in self.guards])
            return await engine.read_state() if is_deployed else State()
        except ServiceError as reason:
            message = (
                f"The stack's state cannot be read: {reason}. So gpufleet cannot say what this "
                "update disturbs, and protect_workloads does not stop it."
            )
            warn(finding_of(UPDATE_UNCHECKED, "state", message), None)
            return None
        finally:
            if not self.needs_components_registered.done():
                self.needs_components_registered.set_result(False)

    async def _conclude(self) -> None:
        if error := await self.ended:
            if self.errors:
                raise error
            return
        await self._wait_for_checks(self.guards)
        if not self.errors:
            # Pulumi deletes only after the program has succeeded, so this is early enough.
            await removals.check(self)
        await self._run_preview_checks(self.guards)
        self._announce()
        if self.errors:
            raise self._refusal()

    async def _wait_for_checks(self, guards: Sequence["Guard"]) -> None:
        while not self.errors and (waiting := [g.done for g in guards if not g.done.done()]):
            await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
        # After a refusal, some components may be waiting for the refused one.
        await asyncio.wait([guard.done for guard in guards], timeout=engine.PATIENCE_SECONDS)
        for guard in guards:
            if guard.done.done() and not self.errors:
                guard.done.result()

    async def _run_preview_checks(self, guards: Sequence["Guard"]) -> None:
        if not self.errors and self.is_live and pulumi.runtime.is_dry_run():
            for guard in guards:
                await guard.run_preview_checks()

    def _announce(self) -> None:
        report().impact = worst = worst_for_each_pool(self.impacts)
        for impact in worst:
            if self.is_live and impact not in self._announced:
                pulumi.log.warn(printable(str(impact)))
        self._announced.update(worst)

    def _refusal(self) -> RefusedInProgram:
        return RefusedInProgram(f"The update of stack {pulumi.get_stack()!r}", merged(self.errors))


def _end_of_program(root: Any) -> asyncio.Future[BaseException | None]:
    """Pulumi has no hook for it, but registers the stack's outputs at that very moment."""
    ended: asyncio.Future[BaseException | None] = asyncio.Future()
    register, being_handled = root.register_outputs, sys.exception()

    def register_and_end(outputs: Any) -> None:
        register(outputs)
        if not ended.done():
            ended.set_result(None if sys.exception() is being_handled else sys.exception())

    root.register_outputs = register_and_end
    if getattr(root, "_outputs_registered", True):
        ended.set_result(None)
    return ended
