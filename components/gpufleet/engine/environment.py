"""Where a program runs, which decides how its state is read and how its end is noticed."""

import asyncio
import os
from collections.abc import Callable, Sequence
from contextlib import suppress

import pulumi
from google.protobuf.json_format import MessageToDict

from gpufleet.core.deployed.reading import is_relevant, state_of
from gpufleet.core.deployed.state import State
from gpufleet.core.findings import ServiceError
from gpufleet.engine.sdk import UNKNOWN_TEXT, ask_engine

Components = Callable[[], Sequence[pulumi.Resource]]

PROGRAM_SECONDS = 60
"""How long a check waits for the program to end, which may itself be waiting for that check."""
RESOURCE_SECONDS = 5
"""How long a check waits for a resource, which may be held back by a refusal or by that check."""
RETRY_SECONDS = (1, 3)
_OWN_BACKEND = "organization"
"""The organisation of every stack in a backend that the user runs, such as a folder or a bucket."""


class Environment:
    """A Python program under the Pulumi engine."""

    is_live = True
    """Whether Outputs hold real values, and clusters can be read."""

    def __init__(self, ended: asyncio.Future[Exception | None] | None) -> None:
        self.ended = ended
        """Holds the program's error, or None, once it ends. It is None if nothing tells of that."""
        self.registers_early: asyncio.Future[bool] = asyncio.Future()
        """True if components must be registered before their checks, to find the state."""

    async def wait_for_program(self) -> None:
        """Waits for the program to declare its components. Raises its error if it fails.

        The wait has a limit, so the caller must treat whatever is not declared by then as removed.
        """
        if self.ended:
            await asyncio.wait([self.ended], timeout=PROGRAM_SECONDS)
            if self.ended.done() and (error := self.ended.result()):
                raise error

    async def wait_for_releases(self) -> None:
        """Waits until the program has declared its releases, which may waive a pool's errors."""
        await self.wait_for_program()

    async def is_whole(self) -> bool:
        """Whether a program that seems to have ended is certain to have declared everything."""
        return True

    def expects_a_release(self, state: State) -> bool:
        """Whether a release may still be declared after `wait_for_releases` has returned."""
        return False

    async def read_state(self, components: Components) -> State:
        """Returns what is deployed. If every try fails, the result holds the reason."""
        for pause in (*RETRY_SECONDS, 0):
            try:
                return await self._read_state(components)
            except ServiceError as reason:
                failure = str(reason)
            await asyncio.sleep(pause)
        self._decide(registers_early=False)
        return State(failure=failure)

    def _decide(self, *, registers_early: bool) -> None:
        if not self.registers_early.done():
            self.registers_early.set_result(registers_early)

    async def _read_state(self, components: Components) -> State:
        is_deployed = await _stack_shows_it_is_deployed()
        if not (is_deployed or pulumi.runtime.is_dry_run()):
            raise ServiceError("PULUMI_SKIP_CHECKPOINTS is set, and the stack has no outputs")
        self._decide(registers_early=not is_deployed)
        if not is_deployed:
            # Only a preview gets here. The update reads the state for certain, and checks again.
            if self.ended:
                await asyncio.wait([self.ended], timeout=RESOURCE_SECONDS)
            if not await _any_has_outputs(components()):
                return State()
        # The engine crashes if it is asked this about a stack that has never been deployed.
        resources = await _about_this_stack("readStackResourceOutputs", "stackName")
        relevant = ((urn, item) for urn, item in resources.items() if is_relevant(urn))
        return state_of((urn, MessageToDict(item).get("outputs")) for urn, item in relevant)


class Offline(Environment):
    """A program on gpufleet's mocks, as in `gpufleet plan`. It is told what is deployed."""

    is_live = False

    def __init__(self, ended: asyncio.Future[Exception | None], against: State) -> None:
        super().__init__(ended)
        self._against = against
        self._decide(registers_early=False)

    async def read_state(self, components: Components) -> State:
        return self._against


async def id_of(urn: str) -> str:
    """Returns the ID of a resource that this run has registered. Raises ServiceError otherwise."""
    return str((await ask_engine("getResource", urn=urn))["id"])


async def is_about_to_be_created(urn: str) -> bool:
    """Whether this preview would create the resource. False for a component."""
    found = dict((await ask_engine("getResource", urn=urn)).items())
    return found["id"] in ("", UNKNOWN_TEXT) and bool(found.get("provider"))


async def _about_this_stack(function: str, argument: str) -> dict[str, object]:
    organization, stack = pulumi.get_organization(), pulumi.get_stack()
    try:
        whole_name = f"{organization}/{pulumi.get_project()}/{stack}"
        return dict((await ask_engine(function, **{argument: whole_name}))["outputs"].items())
    except ServiceError:
        # An old file backend takes only the bare name. In Pulumi Cloud, that name would mean a
        # stack of the user's default organisation, which may be another one.
        if organization not in ("", _OWN_BACKEND):
            raise
        return dict((await ask_engine(function, **{argument: stack}))["outputs"].items())


async def _stack_shows_it_is_deployed() -> bool:
    """Whether the stack has a state. It can miss one that is in format 1 and has no outputs."""
    if pulumi.runtime.is_dry_run():
        # Each of our updates leaves the provider of these functions in the state. In a preview,
        # a provider has an ID only if it is there already.
        stack = f"urn:pulumi:{pulumi.get_stack()}::{pulumi.get_project()}"
        with suppress(ServiceError):
            if await id_of(f"{stack}::pulumi:providers:pulumi::default") not in ("", UNKNOWN_TEXT):
                return True
    elif "PULUMI_SKIP_CHECKPOINTS" not in os.environ:
        return True  # The engine saves a state as it registers that provider.
    return bool(await _about_this_stack("readStackOutputs", "name"))


async def _any_has_outputs(components: Sequence[pulumi.Resource]) -> bool:
    """Whether any component is deployed already. One that is still has its old outputs here."""

    async def has_outputs(component: pulumi.Resource) -> bool:
        urn = await asyncio.shield(component.urn.future())
        return bool((await ask_engine("getResource", urn=str(urn)))["state"])

    if not (probes := [asyncio.ensure_future(has_outputs(it)) for it in components]):
        return False
    done, waiting = await asyncio.wait(probes, timeout=RESOURCE_SECONDS)
    for probe in waiting:
        probe.cancel()
    return any(await asyncio.gather(*done))
