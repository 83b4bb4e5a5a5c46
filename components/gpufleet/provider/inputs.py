"""Turns what the engine sends into the arguments that a Python program would give."""

import asyncio
from collections.abc import Mapping
from typing import Any, NamedTuple

import pulumi
from google.protobuf.struct_pb2 import ListValue, Struct
from pulumi.resource import DependencyResource
from pulumi.runtime import rpc

from gpufleet.arguments.pools import Pool
from gpufleet.base.component import PoolComponent
from gpufleet.base.errors import refusal
from gpufleet.core.values import from_pulumi
from gpufleet.provider import schema
from gpufleet.provider.schema import Spec

_GIVE_DESCRIPTIONS = "Give each pool's `description`, or a name, a platform and other settings."


class _Origin(NamedTuple):
    """What the Outputs around a value say about it."""

    is_secret: bool = False
    dependencies: frozenset[str] = frozenset()


class Inputs:
    """Reads the inputs of all the components of one program."""

    def __init__(self) -> None:
        self.pools: dict[PoolComponent, str] = {}
        """The pool components so far, each with the URN that its description depends on."""
        self._outputs: dict[tuple[Any, ...], pulumi.Output[Any]] = {}
        self._subject = ""

    def read(self, subject: str, inputs: Struct, properties: Mapping[str, Spec]) -> dict[str, Any]:
        self._subject = subject
        return dict(self._read(inputs, {"properties": properties}, _Origin(), ""))

    def _read(self, wire: Any, spec: Spec, origin: _Origin, key: str) -> Any:
        signature = wire[rpc._special_sig_key] if _is_special(wire) else None
        if signature == rpc._special_secret_sig:
            return self._read(wire["value"], spec, origin._replace(is_secret=True), key)
        if signature == rpc._special_output_value_sig:
            said = dict(wire.items())
            urns = origin.dependencies.union(said.get("dependencies", ()))
            origin = _Origin(origin.is_secret or said.get("secret", False), urns)
            wire = said.get("value", rpc.UNKNOWN)
            if schema.is_a(spec, schema.ANY) and not isinstance(wire, str):
                # The rules pass over an Output, so only a text stays one, as Python documents.
                origin = origin._replace(dependencies=frozenset())
            return self._read(wire, spec, origin, key)
        if schema.is_a(spec, schema.POOL):
            return self._member(wire, origin, key)
        if signature:
            message = "It is a resource, an asset or an archive."
            raise refusal(self._subject, key, message, "Give one of its outputs, or its text.")
        if isinstance(wire, ListValue):
            item = schema.item_of(spec)
            return [self._read(it, item, origin, key) for it in wire.items()]
        if isinstance(wire, Struct):
            return self._mapping(wire, spec, origin, key)
        if wire == rpc.UNKNOWN:
            if schema.is_a(schema.item_of(spec), schema.POOL):
                self._member(wire, origin, key)
            return _output(pulumi.UNKNOWN, origin)
        return self._leaf(from_pulumi(wire), spec, origin)

    def _mapping(self, wire: Struct, spec: Spec, origin: _Origin, key: str) -> dict[str, Any]:
        properties, other, found = schema.properties_of(spec), schema.value_of(spec), {}
        if schema.is_a(other, schema.ANY):
            other_origin = origin._replace(dependencies=frozenset())
        else:
            other_origin = origin
        # The wire has no order, and a program must give the same resources each time.
        for name, value in sorted(wire.items(), key=lambda item: item[0]):
            own = schema.python_name(name) if name in properties else name
            path = f"{key}.{own}".lstrip(".")
            if name in properties:
                found[own] = self._read(value, properties[name], origin, path)
            else:
                found[own] = self._read(value, other, other_origin, path)
        return found

    def _leaf(self, value: Any, spec: Spec, origin: _Origin) -> Any:
        """A secret always stays an Output, so that no message can show it."""
        is_output = origin.is_secret or (origin.dependencies and not spec.get("plain"))
        if value is None or not is_output:
            return value
        # The checks take two uses of one Output for the same cluster.
        key = (value, type(value), origin)
        if key not in self._outputs:
            self._outputs[key] = _output(value, origin)
        return self._outputs[key]

    def _member(self, wire: Any, origin: _Origin, key: str) -> Pool | PoolComponent:
        """The component that has this description, or else a bare pool."""
        if not isinstance(wire, Struct) or _is_special(wire):
            message = "It holds something that is not known yet, or is not a pool's description."
            raise refusal(self._subject, key, message, _GIVE_DESCRIPTIONS)
        settings = self._mapping(wire, schema.POOL, origin, key)
        name, platform = settings.pop("name", None), settings.pop("platform", None)
        if not (isinstance(name, str) and isinstance(platform, str)):
            message = "A pool needs a name and a platform, as plain text."
            raise refusal(self._subject, key, message, _GIVE_DESCRIPTIONS)
        pool = Pool(name, platform, **settings)
        alike = [it for it in self.pools if it.pool == pool]
        # Two clusters may have pools that are described alike.
        sources = [it for it in alike if self.pools[it] in origin.dependencies] or alike
        return sources[0] if len(sources) == 1 else pool


def _is_special(wire: Any) -> bool:
    return isinstance(wire, Struct) and rpc._special_sig_key in wire


def _output(value: Any, origin: _Origin) -> pulumi.Output[Any]:
    def done(result: Any) -> asyncio.Future[Any]:
        future: asyncio.Future[Any] = asyncio.Future()
        future.set_result(result)
        return future

    resources: set[pulumi.Resource] = {*map(DependencyResource, origin.dependencies)}
    return pulumi.Output(resources, done(value), done(True), done(origin.is_secret))
