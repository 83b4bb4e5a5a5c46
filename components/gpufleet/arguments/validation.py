"""Validates keyword arguments and stack config against the TypedDicts that declare them.

A TypedDict states each argument once, for the type checker, for pydantic and for the docs.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

import pulumi
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config
from pydantic_core import ErrorDetails
from typing_extensions import is_typeddict

from gpufleet.arguments.bounds import flaws_in
from gpufleet.core.findings import UNKNOWN_SETTING, Finding, Refused, Severity, invalid
from gpufleet.core.text import did_you_mean, listed

T = TypeVar("T")

# A value under one of these is never shown, even when it is in the wrong place.
_SECRET_SETTINGS = {"credentials", "secret", "registry_login", "chart_login", "vgpu_license"}

strict_keys = with_config(
    ConfigDict(extra="forbid", arbitrary_types_allowed=True, allow_inf_nan=False)
)
"""Makes a TypedDict, and any that extends it, refuse unknown keys."""


class BadValue(ValueError):
    """Raised by a validator that knows the remedy."""

    def __init__(self, message: str, fix: str) -> None:
        super().__init__(message)
        self.fix = fix


@dataclass(frozen=True)
class Shape:
    """The type that other languages see, for an argument whose Python type is looser."""

    hint: Any


def default(value: Any, **limits: Any) -> Any:
    return Field(default=value, **limits)


@cache
def adapter_for(schema: type) -> TypeAdapter[Any]:
    return TypeAdapter(schema)


def validated(
    subject: str, schema: type[T], given: Mapping[str, Any], *, strict: bool = False
) -> T:
    """`given` with its defaults filled in. None means "not given". Raises Refused."""
    check_bounds(subject, given)
    try:
        adapter = adapter_for(schema)  # type: ignore[arg-type]
        return cast(T, adapter.validate_python(_stated(schema, given), strict=strict))
    except ValidationError as error:
        details = error.errors()
        found = zip(_findings(schema, details), details, strict=True)
        raise Refused(subject, (replace(f, pool=_pool_at(*e["loc"])) for f, e in found)) from None


def check_bounds(subject: str, given: Mapping[str, Any]) -> None:
    if flaws := flaws_in(given):
        raise Refused(subject, (replace(found, pool=_pool_at(*path)) for path, found in flaws))


def must_be_plain(key: str, name: object, fix: str = "Give a plain value.") -> Finding:
    return invalid(key, f"{name} decides what is created, so it cannot be an Output.", fix)


def _pool_at(section: str | int, name: str | int | None = None, *_: object) -> str | None:
    """The pool that a path such as `pools.train.gpu` leads into."""
    return name if str(section).endswith("pools") and isinstance(name, str) else None


def _stated(annotation: Any, given: Any) -> Any:
    """Drops the settings that are None, at any depth, because an empty `taints:` is no mistake."""
    if is_typeddict(annotation) and isinstance(given, Mapping):
        hints = get_type_hints(annotation)
        kept = (
            (key, value) for key, value in given.items() if value is not None or key not in hints
        )
        return {key: _stated(hints.get(key), value) for key, value in kept}
    item = get_args(annotation)[1] if get_origin(annotation) is Mapping else None
    if is_typeddict(item) and isinstance(given, Mapping):
        return {key: _stated(item, {} if value is None else value) for key, value in given.items()}
    return given


def _findings(schema: type, errors: Sequence[ErrorDetails]) -> Iterator[Finding]:
    shown_lists: set[str] = set()
    for error in errors:
        *parents, name = error["loc"]
        key, value = ".".join(map(str, error["loc"])), error["input"]
        cause = error.get("ctx", {}).get("error")
        is_secret = not _SECRET_SETTINGS.isdisjoint(error["loc"])
        hidden = "Its value" if is_secret else f"This {type(value).__name__}"
        if error["type"] == "extra_forbidden":
            known = listed(keys := _keys_at(schema, parents))
            hint = did_you_mean(str(name), keys).strip()
            fix = hint or "Remove it."
            if not hint and known not in shown_lists:
                shown_lists.add(known)
                fix += f" The settings here are: {known}."
            yield Finding(UNKNOWN_SETTING, Severity.ERROR, key, f"{name!r} is not a setting.", fix)
        elif error["type"] == "missing":
            yield invalid(key, f"{name} is required.", f"Set {key}.")
        elif isinstance(cause, BadValue):
            message = f"{hidden} is not valid here." if is_secret else str(cause)
            yield invalid(key, message, cause.fix)
        elif isinstance(value, pulumi.Output):
            yield must_be_plain(key, name)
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
