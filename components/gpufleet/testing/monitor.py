"""Stands in for the Pulumi engine: it runs transforms, and records what a program registers."""

import threading
from typing import Any

import grpc
import pulumi
from google.protobuf.empty_pb2 import Empty
from google.protobuf.json_format import MessageToDict
from google.protobuf.struct_pb2 import Struct
from pulumi.runtime import mocks
from pulumi.runtime.proto import callback_pb2, callback_pb2_grpc, provider_pb2, resource_pb2
from pydantic.alias_generators import to_camel

from gpufleet.core import kinds
from gpufleet.engine import sdk
from gpufleet.testing import clouds, unknowns

_STACK = "pulumi:pulumi:Stack"
_PROVIDER = "pulumi:providers:"
_SHARED_OPTIONS = """protect ignore_changes replace_on_changes version aliases provider deleted_with
    custom_timeouts retain_on_delete delete_before_replace additional_secret_outputs"""
# The name that a registration gives to each option of a transform.
_FIELD_OF = {name: to_camel(name) for name in _SHARED_OPTIONS.split()}
_FIELD_OF |= {"depends_on": "dependencies", "import": "importId"}


class Monitor(mocks.MockMonitor):
    """The SDK's own monitor runs no transform, and its mocks never see a resource's options."""

    def __init__(self, answers: pulumi.runtime.Mocks) -> None:
        super().__init__(answers)
        self.registered: list[Any] = []
        self.exports = Struct()
        self.outputs: dict[str, Any] = {}
        self._inherited: dict[str, list[Any]] = {}
        self._for_resources: list[Any] = []
        self._for_invokes: list[Any] = []
        self._classes: dict[tuple[str, str], type] = {}
        # The mocks run in many threads, which share one event loop.
        self._turn = threading.Lock()

    def make_urn(self, parent: str, type_: str, name: str) -> str:
        """As in the engine, a URN holds the types of all the ancestors."""
        ancestors = parent.split("::")[2] if parent else _STACK
        types = type_ if ancestors == _STACK else f"{ancestors}${type_}"
        return f"urn:pulumi:{pulumi.get_stack()}::{pulumi.get_project()}::{types}::{name}"

    def note_class(self, args: pulumi.ResourceTransformationArgs) -> None:
        """A transformation that learns each resource's class, which says what its outputs are."""
        self._classes[args.type_, args.name] = type(args.resource)

    def GetDeploymentInfo(self, request: Any) -> Any:
        """Has look-ups answered even if they depend on a resource whose ID is unknown."""
        info = super().GetDeploymentInfo(request)  # type: ignore[no-untyped-call]
        info.supportedFeatures.append(resource_pb2.RESOURCE_MONITOR_FEATURE_INVOKE_DEPENDS_ON)
        return info

    def RegisterStackTransform(self, request: Any) -> Any:
        self._for_resources.append(request)
        return Empty()

    def RegisterStackInvokeTransform(self, request: Any) -> Any:
        self._for_invokes.append(request)
        return Empty()

    def Invoke(self, request: Any) -> Any:
        for callback in self._for_invokes:
            asked = resource_pb2.TransformInvokeRequest(token=request.tok, args=request.args)
            request.args.CopyFrom(_call(callback, asked, resource_pb2.TransformInvokeResponse).args)
        with self._turn:
            response = super().Invoke(request)  # type: ignore[no-untyped-call]
        if unknowns.is_programs_look_up.get():
            made_up = clouds.looked_up(request.tok, MessageToDict(request.args))
            response.unknown = MessageToDict(getattr(response, "return")) == made_up
        return response

    def Call(self, request: Any) -> Any:
        """Answers a method of another package's component, such as `get_kubeconfig`."""
        response = provider_pb2.CallResponse()
        getattr(response, "return").update({"result": sdk.UNKNOWN_TEXT})
        return response

    def ReadResource(self, request: Any) -> Any:
        with self._turn:
            response = super().ReadResource(request)  # type: ignore[no-untyped-call]
        self._keep_what_is_known(request, request.properties, response.properties)
        response.id = "" if request.id == sdk.UNKNOWN_TEXT else request.id
        return response

    def RegisterResource(self, request: Any) -> Any:
        # As in the engine: its own transforms, then its ancestors', and last the stack's.
        transforms = [*request.transforms, *self._inherited.get(request.parent, ())]
        request.ClearField("transforms")
        if request.type != _STACK:
            for callback in (*transforms, *self._for_resources):
                _transform(request, callback)
            self.registered.append(request)
        with self._turn:
            response = super().RegisterResource(request)  # type: ignore[no-untyped-call]
        self._inherited[response.urn] = transforms
        is_ours = kinds.TOKEN_START in response.urn.split("::")[2]
        if (request.custom or request.remote) and not (is_ours or _PROVIDER in request.type):
            made_up_id = self._keep_what_is_known(request, request.object, response.object)
            response.id = "" if response.id == made_up_id else response.id
        return response

    def _keep_what_is_known(self, request: Any, given: Struct, answer: Struct) -> str:
        """Takes our made-up outputs out of the mocks' answer, and returns our made-up ID."""
        inputs, outputs = MessageToDict(given), MessageToDict(answer)
        id_, made_up = clouds.created(request.type, request.name, inputs)
        echoed = {key: value for key, value in inputs.items() if outputs.get(key) == value}
        kept = {k: v for k, v in outputs.items() if k not in echoed and v != made_up.get(k)}
        # A component's output need not be anything like its input of the same name.
        if not getattr(request, "remote", False):
            resource_class = self._classes.get((request.type, request.name), object)
            kept |= unknowns.as_outputs(echoed, resource_class)
        answer.Clear()
        answer.update(kept)
        return id_

    def RegisterResourceOutputs(self, request: Any) -> Any:
        if "::pulumi:pulumi:Stack::" in request.urn:
            self.exports.MergeFrom(request.outputs)
        self.outputs[request.urn] = request.outputs
        return Empty()


def _transform(request: Any, callback: Any) -> None:
    given = {field.name: value for field, value in request.ListFields()}
    options: Any = {name: given.get(field) for name, field in _FIELD_OF.items()}
    identity = {name: getattr(request, name) for name in ("type", "name", "custom", "parent")}
    asked = resource_pb2.TransformRequest(**identity, properties=request.object, options=options)
    answer = _call(callback, asked, resource_pb2.TransformResponse)
    request.object.CopyFrom(answer.properties)
    if answer.HasField("options"):
        given = {field.name: value for field, value in answer.options.ListFields()}
        options = {field: given.get(name) for name, field in _FIELD_OF.items()}
        for field in options:
            request.ClearField(field)
        request.MergeFrom(resource_pb2.RegisterResourceRequest(**options))


def _call(callback: Any, asked: Any, answer_type: Any) -> Any:
    """The SDK serves the program's transforms on loopback, for the engine to call."""
    request = callback_pb2.CallbackInvokeRequest(
        token=callback.token, request=asked.SerializeToString()
    )
    with grpc.insecure_channel(callback.target, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            answer = callback_pb2_grpc.CallbacksStub(channel).Invoke(request)
        except grpc.RpcError as error:
            reason = error.details().partition(" error: ")[2]
            raise pulumi.RunError(f"A transform failed: {reason}") from None
    return answer_type.FromString(answer.response)
