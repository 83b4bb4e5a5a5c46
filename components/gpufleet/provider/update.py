"""The checks of a program in another language, which hands over one component at a time.

A release arrives only once its pools are deployed, and nothing says when the program has ended.
"""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path

import pulumi

from gpufleet.arguments.pools import Pool
from gpufleet.base.report import warn
from gpufleet.core.findings import merged
from gpufleet.core.inputs.project import BadProject, project_file, read_settings, runtime_of
from gpufleet.core.values import lookup
from gpufleet.provider import schema
from gpufleet.updates import removals
from gpufleet.updates.guard import Guard
from gpufleet.updates.program import Update
from gpufleet.updates.state import Deployed, State

_QUIET_SECONDS = 2
"""A program that could go on, and sends no component for this long, counts as ended."""

_Name = tuple[str, str]
"""A component's class and its name."""

_CURRENT: ContextVar[object] = ContextVar("gpufleet_arrival")


class Arrivals:
    """Works out when no more components are coming."""

    def __init__(self) -> None:
        self.ended: asyncio.Future[BaseException | None] = asyncio.Future()
        self._declared = _declared_in_yaml()
        self._arrived: set[_Name] = set()
        self._open: set[object] = set()
        self._waiting: set[object] = set()
        self._timer: asyncio.TimerHandle | None = None

    @property
    def are_all_that_yaml_declares(self) -> bool:
        return self._arrived == self._declared

    def begin(self, token: str, name: str) -> None:
        """Whatever this context starts from now on belongs to that component."""
        _CURRENT.set(arrival := object())
        self._arrived.add((token.rpartition(":")[2], name))
        self._open.add(arrival)
        if self.ended.done():
            self.ended, self._waiting = asyncio.Future(), set()
        self._reconsider()

    def finish(self) -> None:
        self._open.discard(_CURRENT.get())
        self._reconsider()

    async def fall_quiet(self) -> None:
        self._waiting.add(_CURRENT.get())
        self._reconsider()
        await asyncio.shield(self.ended)

    def _reconsider(self) -> None:
        if self._timer:
            self._timer.cancel()
        # A component that is still at work may be holding back the next one.
        if self._open and self._open <= self._waiting and not self.ended.done():
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(_QUIET_SECONDS, self.ended.set_result, None)


def _declared_in_yaml() -> set[_Name] | None:
    with suppress(BadProject, AttributeError):
        _, project = project_file(Path.cwd())
        if runtime_of(project) == "yaml":
            main = next(filter(Path.is_file, map(Path, ("Main.json", "Main.yaml"))), None)
            program = read_settings(main) if main else project
            declared = (
                (str(lookup(it, "type")).split(":"), str(lookup(it, "name", key)))
                for key, it in program.get("resources", {}).items()
            )
            return {(token[-1], name) for token, name in declared if token[0] == schema.NAME}
    return None


class HostedUpdate(Update):
    def __init__(self, arrivals: Arrivals) -> None:
        super().__init__(arrivals.ended, None)
        self._arrivals = arrivals
        self._has_checked_removals = False

    def join(self, guard: Guard) -> None:
        self.ended = self._arrivals.ended
        super().join(guard)

    def _expect_verdict(self) -> None:
        """Each component gets its own verdict, in `conclude`."""

    async def end(self) -> None:
        if not await self.is_whole():
            await self._arrivals.fall_quiet()

    async def has_run_through(self) -> bool:
        await self.end()
        return True

    async def let_it_run(self, seconds: float = 0) -> None:
        """What could matter to a component depends on its outputs, and so cannot come yet."""

    async def conclude(self, guards: Sequence[Guard]) -> None:
        """Raises a refusal if the checks of one component, with those inside it, find an error."""
        await self._wait_for_checks(guards)
        for served in (other for guard in guards for other in guard.waits_for):
            await served.run_checks_once_served()
        if is_whole := await self.is_whole():
            await self.once(removals.check, self._check_removals)
        elif not self.errors and (replaced := [it for g in guards for it in _described_instead(g)]):
            await removals.check(self, replaced)
        await self._run_preview_checks(guards)
        # A release that is yet to come may disturb a pool more, and each pool gets one line.
        if is_whole or not await self._awaits_a_release():
            self._announce()
        if self.errors:
            raise self._refusal()

    async def whole_refusal(self) -> Exception:
        """Lets the other components finish their checks, so that one refusal has them all."""
        await self._wait_for_checks(self.guards)
        self._announce()
        return self._refusal()

    async def close(self) -> None:
        """The program has ended well, so what has not arrived has left it."""
        if not self._has_checked_removals:
            await self._check_removals()
            for finding in merged(self.errors):
                warn(finding, None)
            if self.errors:
                pulumi.log.error(
                    "gpufleet would refuse this update, for the reasons in its warnings. In this "
                    "language it learns of a removal too late to stop Pulumi."
                )
        self._announce()

    async def _check_removals(self) -> None:
        self._has_checked_removals = True
        await asyncio.gather(*(guard.checked for guard in self.guards))
        if not self.errors:
            await removals.check(self)

    async def is_whole(self) -> bool:
        """Whether every component is certain to have arrived. Another package's may hide ours."""
        state = await self.state or State()
        ours = (it for it in state.resources if _is_ours(it.type))
        is_hidden = any(not _is_ours(parent) for it in ours for parent in it.identity.parents or ())
        return self._arrivals.are_all_that_yaml_declares and not is_hidden

    async def _awaits_a_release(self) -> bool:
        deployed = (await self.state or State()).of_type(*removals.RELEASE_TYPES)
        return not {guard.old for guard in self.guards}.issuperset(deployed)


def _described_instead(release: Guard) -> Iterator[Deployed]:
    """The deployed pool components that a release served, and now knows only as bare pools."""
    served = release.old.record.get("pools", {}) if release.old else {}
    before = [
        lookup(served.get(it.name), "description") for it in release.members if isinstance(it, Pool)
    ]
    for component in release.state.of_type(*removals.POOL_TYPES) if before else ():
        if component.outputs.get("description", {}) in before:
            yield component


def _is_ours(token: str) -> bool:
    return token.startswith(f"{schema.NAME}:")
