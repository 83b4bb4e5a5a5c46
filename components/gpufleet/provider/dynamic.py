"""Runs the dynamic resources in this Python, behind the provider of the components.

The engine would run them with whichever `python3` is on the PATH, which lacks gpufleet.
"""

import asyncio
import sys
from typing import Any

import grpc
from google.protobuf.json_format import MessageToDict
from google.protobuf.struct_pb2 import Struct
from pulumi.runtime import rpc
from pulumi.runtime._grpc_settings import _GRPC_CHANNEL_OPTIONS
from pulumi.runtime.proto import engine_pb2, engine_pb2_grpc, provider_pb2_grpc

from gpufleet.core.findings import ServiceError
from gpufleet.core.secret_texts import Secrets

CALLS = {
    "Check": {"inputs": "news"},
    "Diff": {},
    "Create": {"properties": "properties"},
    "Read": {"properties": "properties", "inputs": "inputs"},
    "Update": {"properties": "news"},
    "Delete": {},
}
"""For each call, the fields of its answer, and the field of its request with the same secrets."""

# Pulumi's own host, which ends when its input closes. So it cannot outlive us, even on a kill.
_HOST = """
import os, runpy, sys, threading
threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
runpy.run_module("pulumi.dynamic", run_name="__main__", alter_sys=True)
"""


class DynamicHost:
    def __init__(self, engine_address: str, secrets: Secrets) -> None:
        self._engine_address, self._secrets = engine_address, secrets
        self._stub: asyncio.Task[Any] | None = None

    async def forward(self, name: str, request: Any, context: Any) -> Any:
        """The host takes no secrets. For such a provider the engine opens them and seals them."""
        self._stub = self._stub or asyncio.create_task(self._start())
        originals = {}
        for field, value in request.ListFields():
            if isinstance(value, Struct):
                originals[field.name] = MessageToDict(value)
                _replace(value, _opened(originals[field.name]))
        try:
            response = await getattr(await asyncio.shield(self._stub), name)(request)
        except grpc.aio.AioRpcError as error:
            await context.abort(error.code(), self._secrets.hidden_in(error.details() or ""))
        for field, source in CALLS[name].items():
            if response.HasField(field):
                struct = getattr(response, field)
                _replace(struct, _sealed(MessageToDict(struct), originals.get(source, {})))
        return response

    async def _start(self) -> Any:
        pipe = asyncio.subprocess.PIPE
        self._process = await asyncio.create_subprocess_exec(
            sys.executable, "-P", "-u", "-c", _HOST, stdin=pipe, stdout=pipe, stderr=pipe
        )
        assert self._process.stdout and self._process.stderr
        self._relays = [asyncio.create_task(self._relay(self._process.stderr))]
        if not (port := (await self._process.stdout.readline()).decode().strip()):
            raise ServiceError("Pulumi's host for dynamic resources did not start.")
        self._relays.append(asyncio.create_task(self._relay(self._process.stdout)))
        channel = grpc.aio.insecure_channel(f"127.0.0.1:{port}", _GRPC_CHANNEL_OPTIONS)
        return provider_pb2_grpc.ResourceProviderStub(channel)

    async def _relay(self, printed: asyncio.StreamReader) -> None:
        """The engine shows what the host of dynamic resources prints, but not what we print."""
        async with grpc.aio.insecure_channel(self._engine_address) as channel:
            engine: Any = engine_pb2_grpc.EngineStub(channel)
            async for line in printed:
                text = self._secrets.hidden_in(line.decode(errors="replace"))
                await engine.Log(engine_pb2.LogRequest(severity=engine_pb2.INFO, message=text))


def _replace(struct: Struct, content: dict[str, Any]) -> None:
    struct.Clear()
    struct.update(content)


def _opened(value: Any) -> Any:
    value = rpc.unwrap_rpc_secret(value)
    if isinstance(value, dict):
        return {key: _opened(item) for key, item in value.items()}
    return [_opened(item) for item in value] if isinstance(value, list) else value


def _sealed(value: Any, source: Any) -> Any:
    """`value`, with a secret wherever `source` has one."""
    if isinstance(value, dict) and isinstance(source, dict) and not rpc.is_rpc_secret(source):
        return {key: _sealed(item, source.get(key)) for key, item in value.items()}
    return value if _opened(source) == source else rpc.wrap_rpc_secret(value)
