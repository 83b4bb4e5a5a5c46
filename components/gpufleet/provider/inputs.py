"""Turns what the engine sends into the arguments that a Python program would give."""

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
from gpufleet.core.values import from_pulumi
from gpufleet.provider import schema
from gpufleet.provider.schema import Spec
from gpufleet.provider.spelling import Spelling

_POOL_FIX = "Give each pool's `description`, or a name, a platform and other settings."
_PLAIN_FIX = "Give a plain value: one that is no secret, and that a preview knows."
_SECRET, _OUTPUT = rpc._special_secret_sig, rpc._special_output_value_sig


class _Origin(NamedTuple):
    """Whether a value came inside a secret, and the URNs of the resources that it depends on."""

    is_secret: bool = False
    dependencies: frozenset[str] = frozenset()


class Inputs:
    """Reads the inputs of all the components of one program."""

    def __init__(self, spelling: Spelling | None = None) -> None:
        self._spelling = spelling or Spelling()
        self.pools: dict[PoolComponent, str] = {}
        """Maps each pool component built so far to the URN that its description depends on."""
        self._outputs: dict[tuple[Any, ...], pulumi.Output[Any]] = {}
        self._problems = Problems("")

    def read(self, subject: str, inputs: Struct, properties: Mapping[str, Spec]) -> dict[str, Any]:
        """Returns one component's keyword arguments. Raises Refused, with every problem found."""
        self._problems = Problems(subject)
        args = self._read_mapping(inputs, {"properties": properties}, _Origin(), "")
        if self._problems.findings:
            raise Refused(subject, merged(self._problems.findings))
        return args

    def _read(self, wire: Any, spec: Spec, origin: _Origin, key: str) -> Any:
        """Converts one protobuf value of the type `spec`. `key` is its path, for messages."""
        if schema.is_a(spec, schema.ANY):
            # Rules cannot read an Output, so Helm values inside one large Output become plain.
            origin = origin._replace(dependencies=frozenset())
        while (signature := _signature_of(wire)) in (_SECRET, _OUTPUT):
            wrapper = dict(wire.items())
            is_secret = origin.is_secret or signature == _SECRET or wrapper.get("secret", False)
            origin = _Origin(is_secret, origin.dependencies.union(wrapper.get("dependencies", ())))
            wire = wrapper.get("value", rpc.UNKNOWN)
        if any(schema.is_a(it, schema.POOL) for it in (spec, schema.item_of(spec))):
            if not isinstance(wire, ListValue):
                return self._read_pool(wire, origin, key)
        elif signature:
            message = "It is a resource, an asset or an archive."
            self._problems.add(key, message, "Give one of its outputs, or its text.")
            return None
        if isinstance(wire, ListValue):
            return [self._read(it, schema.item_of(spec), origin, key) for it in wire.items()]
        if isinstance(wire, Struct):
            return self._read_mapping(wire, spec, origin, key)
        return self._read_scalar(from_pulumi(wire), spec, origin, key)

    def _read_mapping(self, wire: Struct, spec: Spec, origin: _Origin, key: str) -> dict[str, Any]:
        """Converts a mapping. Settings get their Python names, and the user's own keys stay."""
        properties, found = schema.properties_of(spec), {}
        # Protobuf keeps no order of keys, so sort them to get the same resources on every run.
        for name in sorted(wire):
            python_name = schema.python_name(name) if name in properties else name
            self._spelling.remember(name)
            item = properties.get(name) or schema.value_of(spec)
            path = f"{key}.{python_name}".lstrip(".")
            found[python_name] = self._read(wire[name], item, origin, path)
        return found

    def _read_scalar(self, value: Any, spec: Spec, origin: _Origin, key: str) -> Any:
        """Returns a scalar as a plain value or as an Output. A secret never becomes plain."""
        self._spelling.remember(value)
        is_hidden = origin.is_secret or value == rpc.UNKNOWN
        if value is None or not (is_hidden or origin.dependencies):
            return value
        if origin.is_secret:
            self._spelling.secrets.remember(value)
        if spec.get("plain"):
            if is_hidden:
                name = key.rpartition(".")[2]
                self._problems.findings.append(must_be_plain(key, name, _PLAIN_FIX))
            return None if is_hidden else value
        if value == rpc.UNKNOWN:
            return _output(pulumi.UNKNOWN, origin)
        # Equal values share one Output, because the checks recognise a cluster by that object.
        identity = (value, type(value), origin)
        if identity not in self._outputs:
            self._outputs[identity] = _output(value, origin)
        return self._outputs[identity]

    def _read_pool(self, wire: Any, origin: _Origin, key: str) -> Pool | PoolComponent | None:
        """Returns the pool component that has this description, or a `Pool` if none has it."""
        if not isinstance(wire, Struct) or _signature_of(wire):
            message = "It holds something that is not known yet, or is not a pool's description."
            self._problems.add(key, message, _POOL_FIX)
            return None
        settings = self._read_mapping(wire, schema.POOL, origin, key)
        name, platform = settings.pop("name", None), settings.pop("platform", None)
        if self._problems.findings:
            return None
        if not (isinstance(name, str) and isinstance(platform, str)):
            self._problems.add(key, "A pool needs a name and a platform, as text.", _POOL_FIX)
            return None
        pool = Pool(name, platform, **settings)
        alike = [it for it in self.pools if it.pool == pool]
        # Pools in two clusters can have equal descriptions. Prefer the one that this came from.
        sources = [it for it in alike if self.pools[it] in origin.dependencies] or alike
        return sources[0] if len(sources) == 1 else pool


def _signature_of(wire: Any) -> Any:
    """Returns the tag that marks a secret, an Output, a resource or an asset, or else None."""
    is_special = isinstance(wire, Struct) and rpc._special_sig_key in wire
    return wire[rpc._special_sig_key] if is_special else None


def _output(value: Any, origin: _Origin) -> pulumi.Output[Any]:
    """Wraps `value` in an Output that has the dependencies and the secrecy of `origin`."""
    urns = [DependencyResource(urn).urn for urn in origin.dependencies]
    output = pulumi.Output.from_input(urns).apply(lambda _: value)
    return pulumi.Output.secret(output) if origin.is_secret else output
