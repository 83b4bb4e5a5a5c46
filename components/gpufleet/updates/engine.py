"""Asks the Pulumi engine for the state of the stack that it is updating."""

import asyncio
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

import grpc
import pulumi
from google.protobuf.json_format import MessageToDict
from pulumi.runtime import rpc, settings
from pulumi.runtime.proto import resource_pb2
from pulumi.runtime.sync_await import _sync_await

from gpufleet.core.findings import ServiceError
from gpufleet.core.plan.impact import Unknown
from gpufleet.core.values import all_leaves, map_leaves
from gpufleet.updates.state import State, is_relevant, plain, state_of

T = TypeVar("T")

PATIENCE_SECONDS = 5
"""How long to wait for something that may itself be waiting for us."""

# The SDK's own threads can all be in registrations that wait for these reads.
_THREADS = ThreadPoolExecutor(8, "gpufleet")


def start_callback_server() -> Any:
    """The server through which the engine runs transforms.

    Left alone, the SDK starts one for each resource. If one starts just as the program fails, it is
    never stopped and never answers, so the update hangs.
    """
    return _sync_await(settings._get_callbacks())


async def is_created_anew(resource: Any) -> bool:
    """In a preview, a resource has no ID if Pulumi would create or replace it."""
    return not await resource.id.is_known()


async def in_thread(work: Callable[[], T]) -> T:
    return await asyncio.wrap_future(_THREADS.submit(work))


async def resolved(value: Any) -> Any:
    """`value` with each Output in it replaced by its content, or by Unknown."""
    contents = {}
    for output in (leaf for leaf in all_leaves(value) if isinstance(leaf, pulumi.Output)):
        is_known = await output.is_known()
        contents[id(output)] = await output.future() if is_known else Unknown()
    return plain(map_leaves(value, lambda leaf: contents.get(id(leaf), leaf)))


async def provider_setting(output: pulumi.Output[Any]) -> Any:
    """In a preview a setting that is not set counts as unknown too, but it holds None."""
    value = await output.future(with_unknowns=True)
    return Unknown() if pulumi.output.contains_unknowns(value) else value


async def _invoke(function: str, **arguments: str) -> Any:
    """The SDK's own invoke would decode the whole stack, and fetch each resource that it names."""
    request = resource_pb2.ResourceInvokeRequest(tok=f"pulumi:pulumi:{function}")
    request.args.update(arguments)
    monitor: Any = settings.get_monitor()
    try:
        response = await in_thread(lambda: monitor.Invoke(request))
    except grpc.RpcError as error:
        raise ServiceError(error.details()) from None
    return getattr(response, "return")


async def id_of(urn: str) -> str:
    """The ID of a resource that this run has registered. Raises ServiceError for any other."""
    return str((await _invoke("getResource", urn=urn))["id"])


async def is_about_to_be_created(urn: str) -> bool:
    """In a preview. A component has no ID either, but it also has no provider."""
    found = dict((await _invoke("getResource", urn=urn)).items())
    return found["id"] in ("", rpc.UNKNOWN) and bool(found.get("provider"))


async def has_seen_the_program_succeed() -> bool:
    """As the engine ends: only after a success has it already stopped answering programs."""
    monitor: Any = settings.get_monitor()
    try:
        await in_thread(lambda: monitor.SupportsFeature(resource_pb2.SupportsFeatureRequest()))
    except grpc.RpcError:
        return True
    return False


async def _about_this_stack(function: str, argument: str) -> Any:
    stack = f"{pulumi.get_organization()}/{pulumi.get_project()}/{pulumi.get_stack()}"
    try:
        return (await _invoke(function, **{argument: stack}))["outputs"]
    except ServiceError:
        # An old file backend has neither organisations nor projects.
        return (await _invoke(function, **{argument: pulumi.get_stack()}))["outputs"]


async def read_state() -> State:
    """Call this only for a stack that has been deployed: on any other the engine crashes."""
    resources = await _about_this_stack("readStackResourceOutputs", "stackName")
    relevant = ((urn, item) for urn, item in resources.items() if is_relevant(urn))
    return state_of((urn, MessageToDict(item).get("outputs")) for urn, item in relevant)


async def stack_shows_it_is_deployed() -> bool:
    """False proves nothing for a stack that has no outputs and was last updated in format 1."""
    if pulumi.runtime.is_dry_run():
        # Each of our updates leaves the provider of these functions in the state. In a preview,
        # a provider has an ID only if it is there already.
        stack = f"urn:pulumi:{pulumi.get_stack()}::{pulumi.get_project()}"
        with suppress(ServiceError):
            if await id_of(f"{stack}::pulumi:providers:pulumi::default") not in ("", rpc.UNKNOWN):
                return True
    elif "PULUMI_SKIP_CHECKPOINTS" not in os.environ:
        return True  # The engine saves a state as it registers that provider.
    return bool(await _about_this_stack("readStackOutputs", "name"))


async def any_is_deployed(components: Sequence[pulumi.Resource]) -> bool:
    probes = [asyncio.ensure_future(_has_outputs(component)) for component in components]
    done, waiting = await asyncio.wait(probes, timeout=PATIENCE_SECONDS)
    for probe in waiting:
        probe.cancel()
    return any(await asyncio.gather(*done))


async def _has_outputs(component: pulumi.Resource) -> bool:
    """A component keeps its deployed outputs until the program registers new ones."""
    urn = await asyncio.shield(component.urn.future())
    return bool((await _invoke("getResource", urn=str(urn)))["state"])
