"""Validates keyword arguments and stack config against the TypedDicts that declare them.

A TypedDict states each argument once, for the type checker, for pydantic and for the docs.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Annotated, Any, TypeVar, cast, get_args, get_origin, get_type_hints

import pulumi
from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    with_config,
)
from pydantic_core import ErrorDetails
from typing_extensions import is_typeddict

from gpufleet.core.catalog.gpus import Architecture, Gpu
from gpufleet.core.findings import UNKNOWN_SETTING, Finding, Problems, Refused, Severity, invalid
from gpufleet.core.kube import labels
from gpufleet.core.pools.parsing import read_gpu
from gpufleet.core.text import did_you_mean, listed

T = TypeVar("T")

# A value under one of these is never shown, even when it is in the wrong place.
_SECRET_SETTINGS = {"credentials", "secret", "registry_login", "vgpu_license"}

strict_keys = with_config(ConfigDict(extra="forbid", arbitrary_types_allowed=True))


class BadValue(ValueError):
    """Raised by a validator that knows the remedy."""

    def __init__(self, message: str, fix: str) -> None:
        super().__init__(message)
        self.fix = fix


def default(value: Any, **limits: Any) -> Any:
    return Field(default=value, **limits)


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


@cache
def _adapter(schema: type) -> TypeAdapter[Any]:
    return TypeAdapter(schema)


def validated(subject: str, schema: type[T], given: Mapping[str, Any]) -> T:
    """`given` with its defaults filled in. None means "not given". Raises Refused."""
    try:
        return cast(T, _adapter(schema).validate_python(_stated(schema, given)))  # type: ignore[arg-type]
    except ValidationError as error:
        raise Refused(subject, _findings(schema, error.errors())) from None


def _stated(annotation: Any, given: Any) -> Any:
    """Without the settings that are None, at any depth: an empty `taints:` is no mistake."""
    if is_typeddict(annotation) and isinstance(given, Mapping):
        hints = get_type_hints(annotation)
        kept = (
            (key, value) for key, value in given.items() if value is not None or key not in hints
        )
        return {key: _stated(hints.get(key), value) for key, value in kept}
    if (
        get_origin(annotation) is Mapping
        and is_typeddict(item := get_args(annotation)[1])
        and isinstance(given, Mapping)
    ):
        return {key: _stated(item, {} if value is None else value) for key, value in given.items()}
    return given


def _findings(schema: type, errors: Sequence[ErrorDetails]) -> Iterator[Finding]:
    for error in errors:
        *parents, name = error["loc"]
        key, value = ".".join(map(str, error["loc"])), error["input"]
        cause = error.get("ctx", {}).get("error")
        is_secret = not _SECRET_SETTINGS.isdisjoint(error["loc"])
        hidden = "Its value" if is_secret else f"This {type(value).__name__}"
        if error["type"] == "extra_forbidden":
            known = _keys_at(schema, parents)
            fix = f"{did_you_mean(str(name), known)}The settings here are: {listed(known)}."
            yield Finding(UNKNOWN_SETTING, Severity.ERROR, key, f"{name!r} is not a setting.", fix)
        elif error["type"] == "missing":
            yield invalid(key, f"{name} is required.", f"Set {key}.")
        elif isinstance(cause, BadValue):
            yield invalid(
                key, f"{hidden} is not valid here." if is_secret else str(cause), cause.fix
            )
        elif isinstance(value, pulumi.Output):
            message = f"{name} decides what is created, so it cannot be an Output."
            yield invalid(key, message, "Give a plain value.")
        elif error["type"] == "string_type" and isinstance(value, int | float) and not is_secret:
            yield invalid(key, f"It was read as the number {value}.", "Put it in quotes.")
        else:
            # A mapping, a list or a long text may hold a secret.
            is_short = isinstance(value, str | int | float) and len(str(value)) < 64
            shown = repr(value) if is_short and not is_secret else hidden
            fix = error["msg"].replace("Input should", "It should")
            if error["type"] in ("sequence_str", "is_instance_of"):
                fix = "Give a list"
            yield invalid(key, f"{shown} is not valid here.", f"{fix}.")


def _keys_at(annotation: Any, path: Sequence[str | int]) -> list[str]:
    """The keys of the TypedDict that `path` leads to."""
    if is_typeddict(annotation):
        hints = get_type_hints(annotation)
        return _keys_at(hints[str(path[0])], path[1:]) if path else list(hints)
    is_collection = get_origin(annotation) in (Mapping, Sequence)
    below = path[1:] if is_collection else path
    return [key for argument in get_args(annotation) for key in _keys_at(argument, below)]
