"""Writes the Pulumi package's schema from the components' Python types (`make schema`)."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import MISSING, fields
from enum import Enum
from importlib.metadata import metadata
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Required, Union, get_args, get_origin

import pulumi
from pydantic.alias_generators import to_camel, to_pascal
from typing_extensions import is_typeddict

from gpufleet import Gpu, GpuOsMigration, Pool
from gpufleet.arguments.pools import PoolSettings
from gpufleet.arguments.validation import Shape
from gpufleet.base.component import PoolComponent, PoolGroup
from gpufleet.core.text import listed
from gpufleet.provider import schema
from gpufleet.provider.schema import Spec
from scripts import declarations
from scripts.declarations import Declaration

PYTHON_ONLY = (GpuOsMigration,)
"""A migration builds its pools from Python functions, and the release reads its gates."""

_PRIMITIVES = {str: "string", int: "integer", float: "number", bool: "boolean"}
_POOL_IDENTITY = (
    Declaration("name", str, "The pool's name.", Pool, is_required=True),
    Declaration("platform", str, "Such as `eks-al2023` or `rke2`.", Pool, is_required=True),
)
_HOW_TO_GIVE_POOLS = "For a pool component, give its `description`."
_LINK = re.compile(r"\[([^]]+)\]\([^)]+\)")


def _members(hint: Any) -> list[Any]:
    """The types that a value may have, with unions opened and annotations dropped."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (Annotated, Required):
        return _members(next((it.hint for it in parts if isinstance(it, Shape)), parts[0]))
    if origin in (Union, UnionType):
        return [member for part in parts for member in _members(part)]
    return [hint]


def _is_pool(hint: Any) -> bool:
    return hint in (Pool, PoolComponent, PoolGroup)


def _holds_a_resource(hint: Any) -> bool:
    """Its type would have to come from another package's schema."""
    is_resource = isinstance(hint, type) and issubclass(hint, pulumi.Resource)
    return (is_resource and not _is_pool(hint)) or any(map(_holds_a_resource, get_args(hint)))


def _as_text(setting: Declaration) -> Declaration:
    """A description goes from an output to an input, and YAML cannot pass an enumeration so."""
    first = _members(setting.hint)[0]
    is_enum = isinstance(first, type) and issubclass(first, Enum)
    if not (is_enum or get_origin(first) is Literal):
        return setting
    choices = listed(first if is_enum else get_args(first))
    return setting._replace(hint=str, text=f"{setting.text} One of: {choices}.".strip())


class _Writer:
    def __init__(self) -> None:
        self.types: dict[str, Spec] = {}
        self._names: set[str] = set()

    def component(self, cls: Any) -> Spec:
        arguments = declarations.settings_of(declarations.arguments_of(cls))
        # Python has the pool both as an object and as data. Other languages get the one form.
        outputs = [
            it._replace(hint=Pool) if it.name == "description" else it
            for it in declarations.attributes_of(cls)
            if it.name != "pool" and not _holds_a_resource(it.hint)
        ]
        return {
            "isComponent": True,
            "description": declarations.one_line(cls.__doc__),
            "inputProperties": self._properties(arguments),
            "requiredInputs": [to_camel(it.name) for it in arguments if it.is_required],
            "properties": self._properties(outputs, are_outputs=True),
            "required": [to_camel(it.name) for it in outputs if NoneType not in _members(it.hint)],
        }

    def reworded(self, value: Any) -> Any:
        """Puts each description in the other languages' terms."""
        if not isinstance(value, Mapping):
            return value
        return {
            key: self._reworded(item)
            if key == "description" and isinstance(item, str)
            else self.reworded(item)
            for key, item in value.items()
        }

    def _reworded(self, text: str) -> str:
        def spelt(word: re.Match[str]) -> str:
            return to_camel(word[0]) if word[0] in self._names else word[0]

        text = _LINK.sub(r"\1", text).replace(". None", ". Unset")
        return re.sub(r"\w+", spelt, re.sub(r"\bNone\b", "unset", text))

    def _properties(self, found: Iterable[Declaration], *, are_outputs: bool = False) -> Spec:
        properties = {}
        for it in found:
            assert schema.python_name(to_camel(it.name)) == it.name, it.name
            self._names.add(it.name)
            owner = re.sub("(Settings|Args)$", "", it.owner.__name__)
            name = owner.removesuffix(to_pascal(it.name)) + to_pascal(it.name)
            spec = self._type(it.hint, name, is_output=are_outputs)
            takes_pools = spec.get("items") == schema.POOL and not are_outputs
            said = (
                it.text,
                takes_pools and _HOW_TO_GIVE_POOLS,
                it.default and f"Default: {it.default}.",
            )
            text = " ".join(part for part in said if part)
            properties[to_camel(it.name)] = spec | ({"description": text} if text else {})
        return properties

    def _type(self, hint: Any, name: str, *, is_output: bool) -> Spec:
        """:param name: For an enumeration, which has none in Python."""
        given = [it for it in _members(hint) if it is not NoneType]
        later = [get_args(it)[0] for it in given if get_origin(it) is pulumi.Output]
        now = [it for it in given if get_origin(it) is not pulumi.Output]
        specs = [self._one_type(it, name, is_output=is_output) for it in now or later]
        distinct = [spec for index, spec in enumerate(specs) if spec not in specs[:index]]
        is_plain = not (is_output or later or any(it is Any or _is_pool(it) for it in now))
        is_plain = is_plain and not any(it.get("items") == schema.POOL for it in distinct)
        distinct = [it | ({"plain": True} if is_plain else {}) for it in distinct]
        if len(distinct) == 1:
            return distinct[0]
        return {"oneOf": distinct} | ({"plain": True} if is_plain else {})

    def _one_type(self, hint: Any, name: str, *, is_output: bool) -> Spec:
        origin, parts = get_origin(hint), get_args(hint)
        if hint is Any:
            return schema.ANY
        if hint in _PRIMITIVES:
            return {"type": _PRIMITIVES[hint]}
        if origin is Literal:
            return self._named(name, {"type": "string", "enum": [{"value": it} for it in parts]})
        if origin and issubclass(origin, Mapping):
            values = self._type(parts[1], name, is_output=is_output)
            return {"type": "object", "additionalProperties": values}
        if origin and issubclass(origin, Collection):
            return {"type": "array", "items": self._type(parts[0], name, is_output=is_output)}
        if _is_pool(hint):
            settings = [*_POOL_IDENTITY, *declarations.settings_of(PoolSettings)]
            return self._object("Pool", [*map(_as_text, settings)], Pool.__doc__)
        if is_typeddict(hint):
            return self._object(hint.__name__, declarations.settings_of(hint))
        if hint is Gpu:
            required = {
                it.name for it in fields(Gpu) if it.default is it.default_factory is MISSING
            }
            found = map(_as_text, declarations.attributes_of(Gpu))
            settings = [it._replace(is_required=it.name in required) for it in found]
            return self._object("Gpu", settings, Gpu.__doc__)
        raise TypeError(f"The schema has no type for {hint}.")

    def _object(self, name: str, settings: list[Declaration], text: str | None = None) -> Spec:
        spec = {
            "type": "object",
            **({"description": declarations.one_line(text)} if text else {}),
            "properties": self._properties(settings),
            "required": [to_camel(it.name) for it in settings if it.is_required],
        }
        return self._named(name, spec)

    def _named(self, name: str, spec: Spec) -> Spec:
        token = f"{schema.NAME}:index:{name}"
        assert self.types.setdefault(token, spec) == spec, f"Two types are named {name}."
        return {"$ref": f"#/types/{token}"}


def text() -> str:
    writer, about = _Writer(), metadata(schema.NAME)
    resources = {
        pulumi.get_type_token(cls): writer.component(cls)
        for cls in declarations.components()
        if cls not in PYTHON_ONLY
    }
    package = {
        "name": schema.NAME,
        "version": about["Version"],
        "description": about["Summary"],
        "language": {"nodejs": {"respectSchemaVersion": True}},
        "resources": resources,
        "types": dict(sorted(writer.types.items())),
    }
    return json.dumps(writer.reworded(package), indent=1) + "\n"


if __name__ == "__main__":
    schema.FILE.write_text(text())
