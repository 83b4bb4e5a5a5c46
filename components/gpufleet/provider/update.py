"""The checks of a program in another language, which hands over one component at a time.

A release arrives only once its pools are deployed, and nothing says when the program has ended.
"""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path

import pulumi

from gpufleet.core import kinds
from gpufleet.core.deployed.state import Deployed, State
from gpufleet.core.findings import merged
from gpufleet.core.inputs.project import BadProject, project_file, read_settings, runtime_of
from gpufleet.core.values import lookup
from gpufleet.engine.environment import Environment
from gpufleet.engine.run import Case, Run
from gpufleet.engine.verdict import Verdict
from gpufleet.provider import schema

_QUIET_SECONDS = 2
"""After this long with no new component, whatever has not arrived is taken to be removed."""

_Name = tuple[str, str]
"""A component's class and its name."""

_CURRENT: ContextVar[object] = ContextVar("gpufleet_arrival")
"""Stands for the component on whose behalf a task is working."""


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

    @property
    def kinds_to_come(self) -> set[str] | None:
        """The classes that a YAML program has yet to send. None in any other language."""
        return {it for it, _ in self._declared - self._arrived} if self._declared else None

    def begin(self, token: str, name: str) -> None:
        """Notes that a component has arrived. Tasks that start from now on belong to it."""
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
        """Returns once every component at work is waiting here, and no new one has arrived."""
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
    """Returns the components that a YAML program lists, or None for any other language."""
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


class Plugin(Environment):
    """A program in another language, whose components the engine sends to this plugin."""

    def __init__(self, arrivals: Arrivals) -> None:
        super().__init__(None)
        self._arrivals = arrivals
        self.has_succeeded = False

    async def wait_for_program(self) -> None:
        if not await self.is_whole():
            await self._arrivals.fall_quiet()

    async def wait_for_releases(self) -> None:
        """Does not wait. Pulumi sends a release only after its pools are deployed."""

    def expects_a_release(self, state: State) -> bool:
        if (coming := self._arrivals.kinds_to_come) is None:
            return bool(state.of_kind(*kinds.RELEASES))
        return not coming.isdisjoint(kinds.RELEASES)

    async def is_whole(self) -> bool:
        """Whether every component is certain to have arrived. Another package's may hide ours."""
        deployed = (await Run.current().state).components
        parents = (parent for it in deployed for parent in it.identity.parents or ())
        is_hidden = any(not parent.startswith(kinds.TOKEN_START) for parent in parents)
        return self.has_succeeded or (self._arrivals.are_all_that_yaml_declares and not is_hidden)


async def conclude(run: Run, verdict: Verdict, arrived: Sequence[Case]) -> None:
    """Raises a refusal if the checks of one component, with those inside it, find an error."""
    await verdict.finish([verdict.gates[case] for case in arrived])
    # What has arrived can change the verdict on the pools that it serves, and on earlier releases.
    served = [pool for case in arrived for pool in case.serves]
    for case in (it for it in run.cases if it in served or it.kind in kinds.RELEASES):
        await verdict.gates[case].finish()
    if is_whole := bool(run.environment and await run.environment.is_whole()):
        await asyncio.gather(*(gate.checked for gate in verdict.gates.values()))
        for case in (it for it in run.cases if it.kind in kinds.POOLS and not it.releases):
            await verdict.gates[case].finish()
    await verdict.check_removals(None if is_whole else [*_described_instead(arrived)])
    # A release that is yet to come may disturb a pool more, and each pool gets one line.
    releases = (await run.state).of_kind(*kinds.RELEASES)
    if is_whole or {case.old for case in run.cases}.issuperset(releases):
        await verdict.announce()
    if run.errors:
        raise verdict.refusal()


async def close(run: Run, verdict: Verdict) -> None:
    """Judges a program that has ended well. What has not arrived by now has left it."""
    await verdict.finish([*verdict.gates.values()])
    await verdict.check_removals()
    for finding in merged(run.errors):
        pulumi.log.warn(str(finding))
    if run.errors:
        pulumi.log.error(
            "gpufleet would refuse this update, for the reasons in its warnings. In this "
            "language it learns of a removal too late to stop Pulumi."
        )
    await verdict.announce()


def _described_instead(arrived: Sequence[Case]) -> Iterator[Deployed]:
    """Yields the deployed pool components that the program has replaced with descriptions."""
    for case in arrived:
        made = {pool.name for it in case.serves for pool in it.pools}
        for pool in (it for it in case.pools if it.name not in made):
            yield from case.state.makers_of(case.old, pool.name) if case.old else ()
