"""Constructs the components that the engine asks for, as one Python program would."""

import asyncio
import traceback
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, NoReturn, cast

import grpc
import pulumi
from pulumi.provider import ConstructResult
from pulumi.runtime import settings
from pulumi.runtime.proto import resource_pb2
from pulumi.runtime.rpc_manager import RPCManager
from pulumi.runtime.stack import wait_for_rpcs

import gpufleet
from gpufleet.base.component import PoolComponent
from gpufleet.core.findings import Refused, ServiceError
from gpufleet.engine import sdk
from gpufleet.engine.run import Case, Run
from gpufleet.engine.verdict import Verdict
from gpufleet.provider import schema
from gpufleet.provider.inputs import Inputs
from gpufleet.provider.options import Options
from gpufleet.provider.outputs import outputs_of
from gpufleet.provider.spelling import Spelling
from gpufleet.provider.update import Arrivals, Plugin, close, conclude
from gpufleet.safeguards.removals import verdict_on


class Failed(Exception):
    """A component could not be constructed. The text is what the user should read."""


class RewordingEngine:
    """Wraps the SDK's client for the engine, to respell what the plugin logs and hide secrets."""

    def __init__(self, engine: Any, spelling: Spelling) -> None:
        self._engine, self._spelling = engine, spelling

    def __getattr__(self, name: str) -> Any:
        return self._log if name == "Log" else getattr(self._engine, name)

    def _log(self, request: Any) -> Any:
        request.message = self._spelling.of(request.message)
        return self._engine.Log(request)


class Program:
    """Builds every component in one task, because they find each other through its context."""

    def __init__(
        self,
        first: Any,
        engine_address: str,
        own_urns: Sequence[str],
        spelling: Spelling,
        serialize: Callable[[ConstructResult], Awaitable[Any]],
    ) -> None:
        """Starts the program. It learns the stack and its config from the `first` request."""
        self._serialize = serialize
        self._inputs, self._spelling = Inputs(spelling), spelling
        self._options, self._arrivals = Options(own_urns), Arrivals()
        self._plugin = Plugin(self._arrivals)
        self._run = Run(self._plugin)
        self._failures: set[str] = set()
        self._requests: asyncio.Queue[tuple[Any, asyncio.Future[Any]]] = asyncio.Queue()
        self._task = asyncio.create_task(self._serve(first, engine_address))

    async def construct(self, request: Any) -> Any:
        """Returns the engine's answer once the component is deployed. Raises Failed."""
        return await self._in_turn(request)

    async def close(self) -> None:
        await self._in_turn(None)

    async def _in_turn(self, request: Any) -> Any:
        started: asyncio.Future[Any] = asyncio.Future()
        self._requests.put_nowait((request, started))
        return await (await started)

    async def _serve(self, first: Any, engine_address: str) -> None:
        settings.reset_options(
            project=first.project,
            stack=first.stack,
            organization=first.organization or "organization",
            parallel=first.parallel or None,
            engine_address=engine_address,
            monitor_address=first.monitorEndpoint,
            preview=first.dryRun,
        )
        settings.SETTINGS.engine = RewordingEngine(settings.get_engine(), self._spelling)
        pulumi.runtime.set_all_config(dict(first.config), list(first.configSecretKeys))
        await settings._load_monitor_feature_support()  # type: ignore[no-untyped-call]
        self._run.make_current()
        while True:
            request, started = await self._requests.get()
            if request is None:
                started.set_result(asyncio.create_task(self._close()))
                continue
            # Each answer waits for the registrations of its own component alone.
            settings.SETTINGS.rpc_manager = RPCManager()  # type: ignore[no-untyped-call]
            settings.SETTINGS.outputs = set()
            self._arrivals.begin(request.type, request.name)
            work: Coroutine[Any, Any, Any]
            try:
                work = self._deployed(*await self._declare(request))
            except Exception as error:
                work = self._fail(error)
            started.set_result(asyncio.create_task(work))

    @property
    def _verdict(self) -> Verdict:
        return cast(Verdict, verdict_on(self._run))

    async def _declare(self, request: Any) -> tuple[Any, dict[str, Any], list[Case]]:
        if not (spec := schema.package()["resources"].get(request.type)):
            raise ServiceError(f"gpufleet has no component {request.type} for this language.")
        self._spelling.remember(request.name)
        kind = request.type.rpartition(":")[2]
        build = getattr(gpufleet, kind)  # This imports its cloud's SDK, which the options need.
        opts = await self._options.read(request)
        args = self._inputs.read(
            f"{kind} {request.name!r}", request.inputs, spec["inputProperties"]
        )
        component, cases = build(request.name, opts, **args), self._run.cases
        own = cases[cases.index(component._case) :]
        return component, outputs_of(component, spec["properties"]), own

    async def _deployed(self, component: Any, outputs: dict[str, Any], cases: list[Case]) -> Any:
        try:
            await asyncio.gather(conclude(self._run, self._verdict, cases), wait_for_rpcs())
        except Exception as error:
            await self._fail(error)
        urn = await component.urn.future()
        pools = (it.resource for it in cases if isinstance(it.resource, PoolComponent))
        self._inputs.pools |= dict.fromkeys(pools, urn)
        self._arrivals.finish()
        # Outside this context the SDK does not know that the engine takes secrets, and opens them.
        return await self._serialize(ConstructResult(urn, outputs))

    async def _fail(self, error: Exception) -> NoReturn:
        self._arrivals.finish()
        found = set(error.findings) if isinstance(error, Refused) else set()
        if found & set(self._run.errors):
            # The other components finish their checks first, so that one refusal has them all.
            await self._verdict.finish([*self._verdict.gates.values()])
            await self._verdict.announce()
            error = self._verdict.refusal()
        is_repeated = (text := _text_of(error, self._spelling)) in self._failures
        self._failures.add(text)
        raise Failed(
            "It is not updated, because of another error." if is_repeated else text
        ) from None

    async def _close(self) -> None:
        if self._run.cases and not self._failures and await _has_succeeded():
            self._plugin.has_succeeded = True
            await close(self._run, self._verdict)


async def _has_succeeded() -> bool:
    """Whether the program succeeded. The engine stops answering us early only in that case."""
    monitor = sdk.monitor()
    try:
        await sdk.in_thread(lambda: monitor.SupportsFeature(resource_pb2.SupportsFeatureRequest()))
    except grpc.RpcError:
        return True
    return False


def _text_of(error: Exception, spelling: Spelling) -> str:
    """Returns an expected error's message, or a bug's traceback. The engine raises Exception."""
    if isinstance(error, Refused | ServiceError | pulumi.RunError):
        return spelling.of(str(error))
    if type(error) is Exception:
        return str(error)  # These are another provider's words, with its own fields' names.
    return "".join(traceback.format_exception(error))
