"""Reads the package's schema, which `make schema` writes from the components' Python types."""

import json
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

Spec = dict[str, Any]
"""The definition of a type or a property, in Pulumi's schema format."""

NAME = "gpufleet"
FILE = Path(__file__).with_name("schema.json")
ANY: Spec = {"$ref": "pulumi.json#/Any"}
POOL: Spec = {"$ref": f"#/types/{NAME}:index:Pool"}


@cache
def package() -> Spec:
    return dict(json.loads(FILE.read_text(encoding="utf-8")))


def python_name(name: str) -> str:
    return re.sub("[A-Z]", lambda letter: f"_{letter[0].lower()}", name)


def is_a(spec: Spec, reference: Spec) -> bool:
    return bool(spec.get("$ref") == reference["$ref"])


def item_of(spec: Spec) -> Spec:
    """Returns the type of a list's items."""
    return _field_of(spec, "items") or ANY


def properties_of(spec: Spec) -> Mapping[str, Spec]:
    """Returns an object's properties by name. A mapping with the user's own keys has none."""
    return _field_of(spec, "properties") or {}


def value_of(spec: Spec) -> Spec:
    """Returns the type of a mapping's values."""
    return _field_of(spec, "additionalProperties") or ANY


def _field_of(spec: Spec, key: str) -> Spec | None:
    """Looks up `key` in a type, following its `$ref` and trying each choice of its `oneOf`."""
    token = spec.get("$ref", "").removeprefix("#/types/")
    spec = package()["types"].get(token, spec)
    parts = (_field_of(choice, key) for choice in spec.get("oneOf", ()))
    return spec.get(key) or next(filter(None, parts), None)
