"""Runs the components' dynamic resources, such as the CUDA check, in the plugin's own Python.

Otherwise the engine would run them with whichever `python3` is on the PATH, which lacks gpufleet.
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
from gpufleet.provider.spelling import Spelling

CALLS = {
    "Check": {"inputs": "news"},
    "Diff": {},
    "Create": {"properties": "properties"},
    "Read": {"properties": "properties", "inputs": "inputs"},
    "Update": {"properties": "news"},
    "Delete": {},
}
"""The calls that the host answers, each with the fields of its response that can hold secrets.

For example, whatever is secret in the `news` of a Check request is secret in the `inputs` returned.
"""

# This script runs Pulumi's host until stdin closes, so it ends even if the plugin is killed.
_HOST_SCRIPT = """
import os, runpy, sys, threading
threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
runpy.run_module("pulumi.dynamic", run_name="__main__", alter_sys=True)
"""


class DynamicHost:
    """Pulumi's host for dynamic resources, run as a subprocess that starts on first use."""

    def __init__(self, engine_address: str, spelling: Spelling) -> None:
        self._engine_address, self._spelling = engine_address, spelling
        self._stub: asyncio.Task[Any] | None = None

    async def forward(self, name: str, request: Any, context: Any) -> Any:
        """Passes a call to the host. It cannot read secrets, so this unwraps and rewraps them."""
        self._stub = self._stub or asyncio.create_task(self._start())
        originals = {}
        for field, value in request.ListFields():
            if isinstance(value, Struct):
                originals[field.name] = MessageToDict(value)
                _overwrite(value, _unwrap_secrets(originals[field.name]))
        try:
            response = await getattr(await asyncio.shield(self._stub), name)(request)
        except grpc.aio.AioRpcError as error:
            await context.abort(error.code(), self._spelling.of(error.details() or ""))
        for field, source in CALLS[name].items():
            if response.HasField(field):
                struct = getattr(response, field)
                _overwrite(struct, _rewrap_secrets(MessageToDict(struct), originals.get(source)))
        return response

    async def _start(self) -> Any:
        """Starts the subprocess, and returns a gRPC client for the port that it prints."""
        pipe = asyncio.subprocess.PIPE
        self._process = await asyncio.create_subprocess_exec(
            sys.executable, "-P", "-u", "-c", _HOST_SCRIPT, stdin=pipe, stdout=pipe, stderr=pipe
        )
        assert self._process.stdout and self._process.stderr
        self._relays = [asyncio.create_task(self._relay(self._process.stderr))]
        if not (port := (await self._process.stdout.readline()).decode().strip()):
            raise ServiceError("Pulumi's host for dynamic resources did not start.")
        self._relays.append(asyncio.create_task(self._relay(self._process.stdout)))
        channel = grpc.aio.insecure_channel(f"127.0.0.1:{port}", _GRPC_CHANNEL_OPTIONS)
        return provider_pb2_grpc.ResourceProviderStub(channel)

    async def _relay(self, printed: asyncio.StreamReader) -> None:
        """Sends what the host prints to the engine's log. Printing it here would not show it."""
        async with grpc.aio.insecure_channel(self._engine_address) as channel:
            engine: Any = engine_pb2_grpc.EngineStub(channel)
            async for line in printed:
                text = self._spelling.of(line.decode(errors="replace"))
                await engine.Log(engine_pb2.LogRequest(severity=engine_pb2.INFO, message=text))


def _overwrite(struct: Struct, content: dict[str, Any]) -> None:
    struct.Clear()
    struct.update(content)


def _unwrap_secrets(value: Any) -> Any:
    value = rpc.unwrap_rpc_secret(value)
    if isinstance(value, dict):
        return {key: _unwrap_secrets(item) for key, item in value.items()}
    return [_unwrap_secrets(item) for item in value] if isinstance(value, list) else value


def _rewrap_secrets(value: Any, source: Any) -> Any:
    """Marks as secret each part of `value` that is secret, or holds a secret, in `source`."""
    if isinstance(value, dict) and isinstance(source, dict) and not rpc.is_rpc_secret(source):
        return {key: _rewrap_secrets(item, source.get(key)) for key, item in value.items()}
    return value if _unwrap_secrets(source) == source else rpc.wrap_rpc_secret(value)
