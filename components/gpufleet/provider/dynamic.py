"""Runs the dynamic resources in this Python, behind the provider of the components.

The engine would run them with whichever `python3` is on the PATH, which lacks gpufleet.
"""

import asyncio
import sys
from typing import Any

import grpc
from google.protobuf.json_format import MessageToDict
from pulumi.runtime import rpc
from pulumi.runtime._grpc_settings import _GRPC_CHANNEL_OPTIONS
from pulumi.runtime.proto import provider_pb2_grpc

from gpufleet.core.findings import ServiceError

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
    def __init__(self) -> None:
        self._stub: asyncio.Task[Any] | None = None

    async def call(self, name: str, request: Any) -> Any:
        """The host takes no secrets. For such a provider the engine opens them and seals them."""
        self._stub = self._stub or asyncio.create_task(self._start())
        structs = {
            field.name: MessageToDict(value)
            for field, value in request.ListFields()
            if field.message_type and field.message_type.name == "Struct"
        }
        for field, value in structs.items():
            _replace(getattr(request, field), _opened(value))
        response = await getattr(await asyncio.shield(self._stub), name)(request)
        for field, source in CALLS[name].items():
            if response.HasField(field):
                struct = getattr(response, field)
                _replace(struct, _sealed(MessageToDict(struct), structs.get(source, {})))
        return response

    async def _start(self) -> Any:
        pipe = asyncio.subprocess.PIPE
        self._process = await asyncio.create_subprocess_exec(
            sys.executable, "-P", "-u", "-c", _HOST, stdin=pipe, stdout=pipe
        )
        assert self._process.stdout
        if not (port := (await self._process.stdout.readline()).decode().strip()):
            raise ServiceError("Pulumi's host for dynamic resources did not start.")
        self._relay = asyncio.create_task(_relay(self._process.stdout))
        channel = grpc.aio.insecure_channel(f"127.0.0.1:{port}", _GRPC_CHANNEL_OPTIONS)
        return provider_pb2_grpc.ResourceProviderStub(channel)


async def _relay(printed: asyncio.StreamReader) -> None:
    while chunk := await printed.read(4096):
        sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()


def _replace(struct: Any, content: dict[str, Any]) -> None:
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
