"""The plugin that the engine starts: `pulumi-resource-gpufleet`."""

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
from gpufleet.core.secret_texts import Secrets
from gpufleet.provider import schema
from gpufleet.provider.dynamic import CALLS, DynamicHost
from gpufleet.provider.program import Failed, Program

_NO_PROVIDER_OF_YOUR_OWN = (
    "gpufleet needs its default provider, because components under different providers cannot "
    "check each other. Remove this provider: it has no settings."
)


class _Servicer(ProviderServicer):
    def __init__(self, engine_address: str) -> None:
        provider = Provider(schema.package()["version"], schema.FILE.read_text(encoding="utf-8"))
        super().__init__(provider, [], engine_address)
        self.secrets = Secrets()
        self._urn = ""
        self._program: Program | None = None
        host = DynamicHost(engine_address, self.secrets)
        for name in CALLS:
            setattr(self, name, partial(host.forward, name))

    async def CheckConfig(self, request: Any, context: Any) -> Any:
        self._urn = request.urn
        if not Identity.of(request.urn).name.startswith("default"):
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, _NO_PROVIDER_OF_YOUR_OWN)
        return provider_pb2.CheckResponse(inputs=request.news)

    async def DiffConfig(self, request: Any, context: Any) -> Any:
        """It has no settings, so a new version must replace nothing that it has made."""
        return provider_pb2.DiffResponse()

    async def Configure(self, request: Any, context: Any) -> Any:
        self._urn = request.urn or self._urn
        return await super().Configure(request, context)

    async def Construct(self, request: Any, context: Any) -> Any:
        if not self._program:
            urns, serialize = self._own_urns(request), self._construct_response
            self._program = Program(request, self.engine_address, urns, self.secrets, serialize)
        try:
            return await self._program.construct(request)
        except Failed as failure:
            await context.abort(grpc.StatusCode.UNKNOWN, self.secrets.hidden_in(str(failure)))

    async def Cancel(self, request: Any, context: Any) -> Any:
        """The engine sends this as it ends, too."""
        if self._program:
            await self._program.close()
        return Empty()

    def _own_urns(self, request: Any) -> list[str]:
        """After a refresh, an older engine has not named us. A default provider's name is known."""
        start = f"urn:pulumi:{request.stack}::{request.project}::pulumi:providers:{schema.NAME}"
        suffix = schema.package()["version"].replace(".", "_")
        return [self._urn] if self._urn else [f"{start}::default_{suffix}", f"{start}::default"]


async def _serve(engine_address: str) -> None:
    # After a refusal, outputs that are left unresolved are expected.
    asyncio.get_running_loop().set_exception_handler(lambda *_: None)
    server = grpc.aio.server(options=_GRPC_CHANNEL_OPTIONS)
    provider_pb2_grpc.add_ResourceProviderServicer_to_server(_Servicer(engine_address), server)
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(port, flush=True)
    await server.wait_for_termination()


def main() -> None:
    address = sys.argv[-1]  # The engine puts its flags first.
    if not address.rpartition(":")[2].isdigit():
        sys.exit("This is gpufleet's plugin, which Pulumi starts. See docs/languages.md.")
    with suppress(KeyboardInterrupt):
        asyncio.run(_serve(address))
