"""Every private part of Pulumi's SDK on which a Python program's checks depend.

The SDK offers no public way to do these things. pyproject.toml caps it at the version that is
tested, and a name that is missing all the same stops the program.
"""

import asyncio
import atexit
import os
import sys
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from importlib.metadata import version
from pkgutil import resolve_name
from typing import Any, TypeVar

import grpc
import pulumi

from gpufleet.core.findings import ServiceError

T = TypeVar("T")

TESTED_VERSION = "3.272"


def private(name: str, of: object = None) -> Any:
    """Returns the SDK's `module:attribute`, or else the attribute `name` of one of its objects."""
    try:
        return resolve_name(name) if of is None else reduce(getattr, name.split("."), of)
    except (ImportError, AttributeError):
        raise pulumi.RunError(
            f"gpufleet needs {name} from Pulumi's Python SDK, and version {version('pulumi')} "
            f"lacks it. Install the version that it is tested with: pulumi=={TESTED_VERSION}.*"
        ) from None


def require(module: str, names: str) -> None:
    """Stops the program unless a module of the SDK has these names, which spaces separate."""
    for name in names.split():
        private(f"{module}:{name}")


UNKNOWN_TEXT = private("pulumi.runtime.rpc:UNKNOWN")
"""What the engine sends in place of a value that a preview does not know."""
contains_unknowns = private("pulumi.output:contains_unknowns")
is_wrapped_secret = private("pulumi.runtime.rpc:is_rpc_secret")
unwrap_secret = private("pulumi.runtime.rpc:unwrap_rpc_secret")
monitor = private("pulumi.runtime.settings:get_monitor")
wait_for = private("pulumi.runtime.sync_await:_sync_await")
"""Blocks the program until an awaitable is done, while Pulumi's own work goes on."""
_SETTINGS = private("pulumi.runtime.settings:SETTINGS")
_CONFIG = private("pulumi.runtime.config:CONFIG")
_config_in_environment = private("pulumi.runtime.config:get_config_env")
_get_callbacks = private("pulumi.runtime.settings:_get_callbacks")
_all_aliases = private("pulumi.runtime.resource:all_aliases")
_expand_dependencies = private("pulumi.runtime.rpc:_expand_dependencies")
_MockMonitor = private("pulumi.runtime.mocks:MockMonitor")
_messages = private("pulumi.runtime.proto.resource_pb2")

# The SDK's own threads can all be in registrations that wait for our reads.
_THREADS = ThreadPoolExecutor(8, "gpufleet")


async def in_thread(work: Callable[[], T]) -> T:
    return await asyncio.wrap_future(_THREADS.submit(work))


def has_engine() -> bool:
    return monitor() is not None and not isinstance(monitor(), _MockMonitor)


def all_config() -> dict[str, str]:
    return {**_config_in_environment(), **_CONFIG.get()}


def set_root_directory(folder: str) -> None:
    """Sets what `pulumi.get_root_directory` returns, which `set_mocks` cannot."""
    _SETTINGS.root_directory = folder


def share_callback_server(server: Any = None) -> Any:
    """Has the SDK run transforms through `server`, or through a new one, and returns it.

    Left alone, the SDK starts a server for each resource. One that starts just as the program fails
    is never stopped and never answers, so the update hangs.
    """
    if server is None:
        server = wait_for(_get_callbacks())
        listener = private("_server", server)
        listener.stop = partial(_stop_after_calls, listener.stop)
    _SETTINGS.callbacks = _SETTINGS.callbacks or server
    return server


async def _stop_after_calls(stop: Callable[[float], Awaitable[None]], grace: float) -> None:
    """Lets calls end first. gRPC prints a traceback for one that is open when the program exits."""
    await stop(max(grace, 1))
    if calls := [it for it in asyncio.all_tasks() if "_schedule_rpc_coro" in repr(it)]:
        await asyncio.wait(calls, timeout=1)


def possible_urns(
    resource: pulumi.Resource, token: str, name: str, opts: pulumi.ResourceOptions
) -> list[pulumi.Input[str]]:
    """Returns the URN that a resource is about to get, and then those of its aliases."""
    own = pulumi.create_urn(name, token, opts.parent)
    # The resource itself also has the aliases that a transformation has added.
    added = private("_aliases", resource)
    return [own, *_all_aliases(opts.aliases, name, token, opts.parent), *added]


def is_protected(resource: pulumi.Resource) -> bool:
    """Whether a resource has the option `protect`, of its own or from a parent."""
    return bool(private("_protect", resource))


def turned_out_unknown(output: pulumi.Output[Any]) -> bool:
    """Whether an Output has settled as unknown. It needs no event loop, so it works after a run."""
    data = private("_data", output)
    return data.done() and not (data.cancelled() or data.exception() or data.result().is_known)


async def urns_behind(resources: Iterable[pulumi.Resource]) -> list[str]:
    """Waits until these resources are deployed. Returns their URNs, or a component's children's."""
    return [*await _expand_dependencies(resources, None)]


async def ask_engine(function: str, **arguments: str) -> Any:
    """Calls one of the engine's built-in functions, and returns its answer undecoded.

    The SDK's own invoke would decode the whole stack, and fetch each resource that it names.
    """
    request, engine = _messages.ResourceInvokeRequest(tok=f"pulumi:pulumi:{function}"), monitor()
    request.args.update(arguments)
    try:
        return getattr(await in_thread(lambda: engine.Invoke(request)), "return")
    except grpc.RpcError as error:
        raise ServiceError(error.details()) from None


def end_of_program(root: Any) -> asyncio.Future[Exception | None]:
    """Returns a future for the end of the program's own code, which holds its error if it failed.

    Pulumi has no hook for that, but it registers the stack's outputs at that very moment.
    """
    ended: asyncio.Future[Exception | None] = asyncio.Future()
    register, being_handled = root.register_outputs, sys.exception()

    def register_and_end(outputs: Any) -> None:
        register(outputs)
        error = None if sys.exception() is being_handled else sys.exception()
        # After sys.exit(0), Pulumi deletes whatever the program has not declared.
        if not isinstance(error, Exception | None):
            is_success = isinstance(error, SystemExit) and not error.code
            error = None if is_success else pulumi.RunError(f"The program ended with {error!r}.")
        if not ended.done():
            ended.set_result(error)

    root.register_outputs = register_and_end
    if private("_outputs_registered", root):
        ended.set_result(None)
    return ended


def fail_if_cut_short() -> None:
    """Makes the process fail if it exits while Pulumi is still running the program.

    A sys.exit(0) inside an `apply` ends the event loop at once, and Pulumi takes that for success.
    """

    def fail() -> None:
        if program and not program.done():
            message = "The program exited before gpufleet had checked and finished the update."
            print(message, file=sys.stderr, flush=True)
            os._exit(1)

    if program := asyncio.current_task():
        atexit.register(fail)
        program.add_done_callback(lambda _: atexit.unregister(fail))
