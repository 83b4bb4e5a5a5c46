"""The gRPC server of `pulumi-resource-gpufleet`, the plugin that Pulumi's engine starts."""

import asyncio
import sys
from contextlib import suppress
from functools import partial
from typing import Any

import grpc
from google.protobuf.empty_pb2 import Empty
from pulumi.provider import Provider
from pulumi.provider.server import ProviderServicer
from pulumi.runtime._grpc_settings import _GRPC_CHANNEL_OPTIONS
from pulumi.runtime.proto import provider_pb2, provider_pb2_grpc

from gpufleet.core.deployed.state import Identity
from gpufleet.provider import schema
from gpufleet.provider.dynamic import CALLS, DynamicHost
from gpufleet.provider.program import Failed, Program
from gpufleet.provider.spelling import Spelling

_NEEDS_DEFAULT_PROVIDER = (
    "gpufleet needs its default provider, because components under different providers cannot "
    "check each other. Remove this provider: it has no settings."
)


class _Servicer(ProviderServicer):
    """Passes the engine's calls to `Program` for components, and to `DynamicHost` for the rest."""

    def __init__(self, engine_address: str) -> None:
        provider = Provider(schema.package()["version"], schema.FILE.read_text(encoding="utf-8"))
        super().__init__(provider, [], engine_address)
        self._spelling = Spelling()
        self._urn = ""
        self._program: Program | None = None
        host = DynamicHost(engine_address, self._spelling)
        for name in CALLS:
            setattr(self, name, partial(host.forward, name))

    async def CheckConfig(self, request: Any, context: Any) -> Any:
        self._urn = request.urn
        if not Identity.of(request.urn).name.startswith("default"):
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, _NEEDS_DEFAULT_PROVIDER)
        return provider_pb2.CheckResponse(inputs=request.news)

    async def DiffConfig(self, request: Any, context: Any) -> Any:
        """Reports no change, so that a new version of the plugin replaces no resource."""
        return provider_pb2.DiffResponse()

    async def Configure(self, request: Any, context: Any) -> Any:
        self._urn = request.urn or self._urn
        return await super().Configure(request, context)

    async def Construct(self, request: Any, context: Any) -> Any:
        if not self._program:
            urns, serialize = self._own_urns(request), self._construct_response
            self._program = Program(request, self.engine_address, urns, self._spelling, serialize)
        try:
            return await self._program.construct(request)
        except Failed as failure:
            reason = self._spelling.secrets.hidden_in(str(failure))
            await context.abort(grpc.StatusCode.UNKNOWN, reason)

    async def Cancel(self, request: Any, context: Any) -> Any:
        """Closes the program. The engine calls this at the end of a run, not only to cancel one."""
        if self._program:
            await self._program.close()
        return Empty()

    def _own_urns(self, request: Any) -> list[str]:
        """Returns this provider's URN, or guesses if the engine has not sent it."""
        # After a refresh, an older engine does not send it. Default providers have fixed names.
        start = f"urn:pulumi:{request.stack}::{request.project}::pulumi:providers:{schema.NAME}"
        suffix = schema.package()["version"].replace(".", "_")
        return [self._urn] if self._urn else [f"{start}::default_{suffix}", f"{start}::default"]


async def _serve(engine_address: str) -> None:
    # A refusal leaves Outputs failed or unresolved. Keep asyncio from reporting each of them.
    asyncio.get_running_loop().set_exception_handler(lambda *_: None)
    server = grpc.aio.server(options=_GRPC_CHANNEL_OPTIONS)
    provider_pb2_grpc.add_ResourceProviderServicer_to_server(_Servicer(engine_address), server)
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(port, flush=True)  # The engine reads the port from stdout.
    await server.wait_for_termination()


def main() -> None:
    address = sys.argv[-1]  # The engine passes its flags first and its address last.
    if not address.rpartition(":")[2].isdigit():
        sys.exit("This is gpufleet's plugin, which Pulumi starts. See docs/features/languages.md.")
    with suppress(KeyboardInterrupt):
        asyncio.run(_serve(address))
