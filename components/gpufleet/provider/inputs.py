"""Turns what the engine sends into the arguments that a Python program would give."""

import asyncio
from collections.abc import Mapping
from typing import Any, NamedTuple

import pulumi
from google.protobuf.struct_pb2 import ListValue, Struct
from pulumi.resource import DependencyResource
from pulumi.runtime import rpc

from gpufleet.arguments.pools import Pool
from gpufleet.arguments.validation import must_be_plain
from gpufleet.base.component import PoolComponent
from gpufleet.core.findings import Problems, Refused, merged
from gpufleet.core.secret_texts import Secrets
from gpufleet.core.values import from_pulumi
from gpufleet.provider import schema
from gpufleet.provider.schema import Spec

_GIVE_DESCRIPTIONS = "Give each pool's `description`, or a name, a platform and other settings."
_GIVE_PLAIN = "Give a plain value: one that is no secret, and that a preview knows."


class _Origin(NamedTuple):
    """What the Outputs around a value say about it."""

    is_secret: bool = False
    dependencies: frozenset[str] = frozenset()


class Inputs:
    """Reads the inputs of all the components of one program."""

    def __init__(self, secrets: Secrets | None = None) -> None:
        self._secrets = secrets or Secrets()
        self.pools: dict[PoolComponent, str] = {}
        """The pool components so far, each with the URN that its description depends on."""
        self._outputs: dict[tuple[Any, ...], pulumi.Output[Any]] = {}
        self._problems = Problems("")

    def read(self, subject: str, inputs: Struct, properties: Mapping[str, Spec]) -> dict[str, Any]:
        self._problems = Problems(subject)
        args = self._mapping(inputs, {"properties": properties}, _Origin(), "")
        if self._problems.findings:
            raise Refused(subject, merged(self._problems.findings))
        return args

    def _read(self, wire: Any, spec: Spec, origin: _Origin, key: str) -> Any:
        signature = wire[rpc._special_sig_key] if _is_special(wire) else None
        if signature == rpc._special_secret_sig:
            return self._read(wire["value"], spec, origin._replace(is_secret=True), key)
        if signature == rpc._special_output_value_sig:
            said = dict(wire.items())
            urns = origin.dependencies.union(said.get("dependencies", ()))
            origin = _Origin(origin.is_secret or said.get("secret", False), urns)
            return self._read(said.get("value", rpc.UNKNOWN), spec, origin, key)
        if any(schema.is_a(it, schema.POOL) for it in (spec, schema.item_of(spec))):
            if not isinstance(wire, ListValue):
                return self._member(wire, origin, key)
        elif signature:
            message = "It is a resource, an asset or an archive."
            self._problems.add(key, message, "Give one of its outputs, or its text.")
            return None
        if isinstance(wire, ListValue):
            item = schema.item_of(spec)
            return [self._read(it, item, _inside(origin, item), key) for it in wire.items()]
        if isinstance(wire, Struct):
            return self._mapping(wire, spec, origin, key)
        return self._leaf(from_pulumi(wire), spec, origin, key)

    def _mapping(self, wire: Struct, spec: Spec, origin: _Origin, key: str) -> dict[str, Any]:
        properties, found = schema.properties_of(spec), {}
        # The wire has no order, and a program must give the same resources each time.
        for name in sorted(wire):
            own = schema.python_name(name) if name in properties else name
            item = properties.get(name) or schema.value_of(spec)
            found[own] = self._read(
                wire[name], item, _inside(origin, item), f"{key}.{own}".lstrip(".")
            )
        return found

    def _leaf(self, value: Any, spec: Spec, origin: _Origin, key: str) -> Any:
        """A secret never becomes plain, so that no message can show it."""
        is_hidden = origin.is_secret or value == rpc.UNKNOWN
        if value is None or not (is_hidden or origin.dependencies):
            return value
        if origin.is_secret:
            self._secrets.remember(value)
        if spec.get("plain"):
            if is_hidden:
                name = key.rpartition(".")[2]
                self._problems.findings.append(must_be_plain(key, name, _GIVE_PLAIN))
            return None if is_hidden else value
        if value == rpc.UNKNOWN:
            return _output(pulumi.UNKNOWN, origin)
        # The checks take two uses of one Output for the same cluster.
        identity = (value, type(value), origin)
        if identity not in self._outputs:
            self._outputs[identity] = _output(value, origin)
        return self._outputs[identity]

    def _member(self, wire: Any, origin: _Origin, key: str) -> Pool | PoolComponent | None:
        """The component that has this description, or else a bare pool."""
        problems = self._problems
        if not isinstance(wire, Struct) or _is_special(wire):
            message = "It holds something that is not known yet, or is not a pool's description."
            problems.add(key, message, _GIVE_DESCRIPTIONS)
            return None
        settings = self._mapping(wire, schema.POOL, origin, key)
        name, platform = settings.pop("name", None), settings.pop("platform", None)
        if problems.findings:
            return None
        if not (isinstance(name, str) and isinstance(platform, str)):
            problems.add(key, "A pool needs a name and a platform, as text.", _GIVE_DESCRIPTIONS)
            return None
        pool = Pool(name, platform, **settings)
        alike = [it for it in self.pools if it.pool == pool]
        # Two clusters may have pools that are described alike.
        sources = [it for it in alike if self.pools[it] in origin.dependencies] or alike
        return sources[0] if len(sources) == 1 else pool


def _inside(origin: _Origin, item: Spec) -> _Origin:
    """The rules pass over an Output, so Helm values that come whole from one are made plain."""
    return origin._replace(dependencies=frozenset()) if schema.is_a(item, schema.ANY) else origin


def _is_special(wire: Any) -> bool:
    return isinstance(wire, Struct) and rpc._special_sig_key in wire


def _output(value: Any, origin: _Origin) -> pulumi.Output[Any]:
    def done(result: Any) -> asyncio.Future[Any]:
        future: asyncio.Future[Any] = asyncio.Future()
        future.set_result(result)
        return future

    resources: set[pulumi.Resource] = {*map(DependencyResource, origin.dependencies)}
    return pulumi.Output(resources, done(value), done(True), done(origin.is_secret))
