"""Serves a Backend to the Pulumi engine as a resource provider."""

import json
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Protocol, runtime_checkable

import grpc
from google.protobuf.empty_pb2 import Empty
from google.protobuf.json_format import MessageToDict, ParseDict
from google.protobuf.struct_pb2 import Struct
from pulumi.runtime import rpc
from pulumi.runtime.proto import plugin_pb2, provider_pb2, provider_pb2_grpc, status_pb2

from gpufleet.core.values import lookup
from sandbox.processes import LOOPBACK
from sandbox.tools import SandboxError

Properties = dict[str, Any]


class PartlyDoneError(SandboxError):
    """A write that failed although the resource exists. The engine saves it, with this error."""

    def __init__(self, reason: str, outputs: Properties) -> None:
        super().__init__(reason)
        self.outputs = outputs


class Backend(Protocol):
    def invoke(self, token: str, args: Properties) -> Properties: ...

    def replaced_by(self, token: str) -> tuple[str, ...]:
        """The inputs, as dotted paths, that the real provider cannot change in place."""

    def write(
        self, token: str, name: str, inputs: Properties, old: Properties | None
    ) -> Properties:
        """Creates or updates. Returns the computed outputs, `id` among them."""

    def delete(self, token: str, state: Properties) -> None: ...


@runtime_checkable
class Previews(Protocol):
    """A backend whose previews know some outputs. The engine takes all others as unknown."""

    def kept_by_update(self, token: str, old: Properties) -> Properties:
        """Returns the computed outputs that the real provider knows before an update in place."""


@runtime_checkable
class Refreshes(Protocol):
    def drifted(self, token: str, id_: str) -> Properties:
        """Returns the live values of the properties that can differ from the saved ones."""


def _struct(properties: Mapping[str, Any]) -> Any:
    return ParseDict(properties, Struct())


def _token_and_name(urn: str) -> tuple[str, str]:
    _, _, types, name = urn.split("::", 3)
    return types.rpartition("$")[2], name


def _changed_paths(old: Any, new: Any, path: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old.keys() | new.keys():
            step = f".{key}" if key.isalnum() else f"[{json.dumps(key)}]"
            yield from _changed_paths(old.get(key), new.get(key), path + step)
    elif old != new:
        yield path.removeprefix(".")


@contextmanager
def _reported(context: Any) -> Iterator[None]:
    try:
        yield
    except SandboxError as error:
        context.abort(grpc.StatusCode.UNKNOWN, str(error))


class _Provider(provider_pb2_grpc.ResourceProviderServicer):
    def __init__(self, configure: Callable[[Properties], Backend]) -> None:
        self._configure = configure
        # The engine opens one connection for each provider of a program.
        self._backends: dict[str, Backend] = {}

    def _backend(self, context: Any) -> Backend:
        return self._backends[context.peer()]

    def Handshake(self, request: Any, context: Any) -> Any:
        context.abort(grpc.StatusCode.UNIMPLEMENTED, "Configure says the same.")

    def Attach(self, request: Any, context: Any) -> Any:
        return Empty()

    def Cancel(self, request: Any, context: Any) -> Any:
        return Empty()

    def GetPluginInfo(self, request: Any, context: Any) -> Any:
        return plugin_pb2.PluginInfo()

    def CheckConfig(self, request: Any, context: Any) -> Any:
        return provider_pb2.CheckResponse(inputs=request.news)

    def DiffConfig(self, request: Any, context: Any) -> Any:
        return provider_pb2.DiffResponse()

    def Configure(self, request: Any, context: Any) -> Any:
        settings = MessageToDict(request.args)
        self._backends[context.peer()] = self._configure(
            {key: rpc.unwrap_rpc_secret(value) for key, value in settings.items()}
        )
        # From here on, the engine unwraps secrets for us and wraps the outputs again.
        previews = isinstance(self._backend(context), Previews)
        return provider_pb2.ConfigureResponse(acceptSecrets=False, supportsPreview=previews)

    def Invoke(self, request: Any, context: Any) -> Any:
        with _reported(context):
            answer = self._backend(context).invoke(request.tok, MessageToDict(request.args))
        returned: Any = {"return": _struct(answer)}
        return provider_pb2.InvokeResponse(**returned)

    def Check(self, request: Any, context: Any) -> Any:
        return provider_pb2.CheckResponse(inputs=request.news)

    def Diff(self, request: Any, context: Any) -> Any:
        old, new = MessageToDict(request.old_inputs), MessageToDict(request.news)
        changed = sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key))
        fixed = self._backend(context).replaced_by(_token_and_name(request.urn)[0])
        replaces = [p.partition(".")[0] for p in fixed if lookup(old, p) != lookup(new, p)]
        response = provider_pb2.DiffResponse
        changes = response.DIFF_SOME if changed else response.DIFF_NONE
        # The engine needs whole paths to apply the option `replace_on_changes`.
        update = provider_pb2.PropertyDiff(kind=provider_pb2.PropertyDiff.UPDATE, inputDiff=True)
        detailed = dict.fromkeys(_changed_paths(old, new), update)
        return response(
            changes=changes,
            diffs=changed,
            replaces=replaces,
            # A provider that wraps Terraform's deletes first whenever the program gives the name.
            deleteBeforeReplace="name" in replaces,
            detailedDiff=detailed,
            hasDetailedDiff=True,
        )

    def Create(self, request: Any, context: Any) -> Any:
        if request.preview:
            return provider_pb2.CreateResponse(properties=request.properties)
        state = self._write(request.urn, request.properties, None, context)
        return provider_pb2.CreateResponse(id=state["id"], properties=_struct(state))

    def Update(self, request: Any, context: Any) -> Any:
        backend, old = self._backend(context), MessageToDict(request.olds)
        if request.preview and isinstance(backend, Previews):
            kept = backend.kept_by_update(_token_and_name(request.urn)[0], old)
            state = kept | MessageToDict(request.news)
        else:
            state = self._write(request.urn, request.news, old, context)
        return provider_pb2.UpdateResponse(properties=_struct(state))

    def Read(self, request: Any, context: Any) -> Any:
        if isinstance(backend := self._backend(context), Refreshes):
            live = backend.drifted(_token_and_name(request.urn)[0], request.id)
            request.properties.update(live)
            request.inputs.update({key: it for key, it in live.items() if key in request.inputs})
        return provider_pb2.ReadResponse(
            id=request.id, properties=request.properties, inputs=request.inputs
        )

    def Delete(self, request: Any, context: Any) -> Any:
        with _reported(context):
            self._backend(context).delete(
                _token_and_name(request.urn)[0], MessageToDict(request.properties)
            )
        return Empty()

    def _write(self, urn: str, given: Any, old: Properties | None, context: Any) -> Properties:
        inputs: Properties = MessageToDict(given)
        with _reported(context):
            try:
                return inputs | self._backend(context).write(*_token_and_name(urn), inputs, old)
            except PartlyDoneError as error:
                _attach_state(context, inputs | error.outputs, str(error))
                raise


def _attach_state(context: Any, state: Properties, reason: str) -> None:
    """Makes the coming error an initialisation error, as Pulumi's Terraform bridge does."""
    detail = provider_pb2.ErrorResourceInitFailed(
        id=state["id"], properties=_struct(state), reasons=[reason]
    )
    status: Any = status_pb2.Status(code=grpc.StatusCode.UNKNOWN.value[0], message=reason)
    status.details.add().Pack(detail)
    context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])


@contextmanager
def serve(configure: Callable[[Properties], Backend]) -> Iterator[int]:
    """Yields the port to name in PULUMI_DEBUG_PROVIDERS."""
    server = grpc.server(ThreadPoolExecutor(16))
    provider_pb2_grpc.add_ResourceProviderServicer_to_server(_Provider(configure), server)
    port = server.add_insecure_port(f"{LOOPBACK}:0")
    server.start()
    try:
        yield port
    finally:
        server.stop(grace=None).wait()
