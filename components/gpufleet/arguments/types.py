"""The types of arguments that several components take."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import pulumi
from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator

from gpufleet.arguments.validation import BadValue
from gpufleet.core.catalog.gpus import Architecture, Gpu
from gpufleet.core.findings import Problems
from gpufleet.core.kube import labels
from gpufleet.core.pools.parsing import read_gpu
from gpufleet.core.text import listed


def _identifier(value: Any) -> Any:
    if isinstance(value, pulumi.Output) or (isinstance(value, str) and value.strip()):
        return value
    if isinstance(value, int | float):
        raise BadValue(f"It was read as the {type(value).__name__} {value}.", "Put it in quotes.")
    # The value may be a secret, so it is not shown.
    raise BadValue(f"It is {_kind_of(value)}.", "Give a string that is not empty, or an Output.")


def _identifiers(value: Any) -> Any:
    if isinstance(value, pulumi.Output):
        return value
    if not isinstance(value, list | tuple) or not value:
        raise BadValue(f"It is {_kind_of(value)}.", "Give a list of at least one ID, or an Output.")
    return [_identifier(item) for item in value]


def _kind_of(value: Any) -> str:
    return "empty" if value in (None, "", [], ()) else f"of type {type(value).__name__}"


def _label_value(value: Any) -> Any:
    """A stack file's unquoted `true` or `2` is meant as text."""
    return str(value).lower() if isinstance(value, bool | int) else value


def _labels(value: Mapping[str, str]) -> Mapping[str, str]:
    for key, text in value.items():
        if not labels.is_key(key):
            raise BadValue(f"{key!r} is not a label key.", labels.KEY_SYNTAX)
        if not labels.is_value(text):
            raise BadValue(f"{text!r} is not a label value, as {key} needs.", labels.VALUE_SYNTAX)
    return value


def _object_name(value: Any) -> Any:
    if not labels.is_dns_label(value):
        raise BadValue(
            f"{value!r} is not a valid name.",
            "Use a plain string of up to 63 lower-case letters, digits and inner hyphens.",
        )
    return value


def _dotted_name(value: Any) -> Any:
    parts = value.split(".") if isinstance(value, str) and len(value) <= 253 else [None]
    if not all(map(labels.is_dns_label, parts)):
        raise BadValue(
            f"{value!r} is not a valid name.",
            "Use a plain string of lower-case letters, digits, and inner hyphens and dots.",
        )
    return value


def _gpu(value: Any) -> Gpu | None:
    if isinstance(value, Mapping):
        if value.keys() != {"name", "architecture"} or value["architecture"] not in [*Architecture]:
            fix = f"Give name, and architecture as one of: {listed(Architecture)}."
            raise BadValue(f"{value!r} does not describe a GPU.", fix)
        return Gpu(str(value["name"]), Architecture(value["architecture"]))
    problems = Problems("gpu")
    gpu = read_gpu(value, problems)
    if problems.findings:
        raise BadValue(problems.findings[0].message, problems.findings[0].fix)
    return gpu


Identifier = Annotated[str | pulumi.Output[str], PlainValidator(_identifier)]

Identifiers = Annotated[
    Sequence[str | pulumi.Output[str]] | pulumi.Output[Sequence[str]] | pulumi.Output[list[str]],
    PlainValidator(_identifiers),
]

Labels = Annotated[
    Mapping[str, Annotated[str, BeforeValidator(_label_value)]], AfterValidator(_labels)
]

ObjectName = Annotated[str, PlainValidator(_object_name)]

DottedName = Annotated[str, PlainValidator(_dotted_name)]
"""The name of a Secret or a ConfigMap."""

Text = Annotated[str, Field(min_length=1)]

GpuModel = Annotated[str | Gpu, PlainValidator(_gpu)]
