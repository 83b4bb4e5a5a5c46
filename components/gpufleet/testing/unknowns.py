"""Leaves unknown what the mocks cannot know about the rest of a program, as a preview would.

The mocks make up answers for gpufleet's own components, which need them. The program's other
resources and look-ups get only what the user's mocks have added to those answers.
"""

import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from enum import Enum
from functools import partialmethod
from typing import Any, get_args, get_origin
from unittest.mock import patch

import pulumi

from gpufleet.base.component import Component
from gpufleet.core.text import listed
from gpufleet.core.values import NOT_LOOKED_UP, SECRET
from gpufleet.engine import sdk

_types = sdk.private("pulumi._types")
sdk.require("pulumi._types", "resource_types is_output_type output_type_types unwrap_optional_type")
sdk.require("pulumi.runtime.invoke", "_invoke")
_invokes = sys.modules["pulumi.runtime.invoke"]
_SIGNATURE = sdk.private("pulumi.runtime.rpc:_special_sig_key")

_Invoke = Callable[..., Awaitable[Any]]

_LIST_LENGTH = 3
"""How many items a list has in a look-up's stand-in. Programs often take three zones."""

is_programs_look_up = ContextVar("gpufleet_programs_look_up", default=False)
"""Whether the look-up that is under way is the program's own, and not one of a component."""


def as_outputs(inputs: Mapping[str, Any], resource_class: type) -> dict[str, Any]:
    """Returns what a resource's inputs tell about its outputs. Both are in Pulumi's wire form."""
    types = _types.resource_types(resource_class)
    return {key: _as_output(value, types.get(key)) for key, value in inputs.items()}


def _as_output(value: Any, hint: Any) -> Any:
    """A provider may fill in any field that an input leaves out, so such a field is unknown."""
    hint = hint and _types.unwrap_optional_type(hint)
    if sdk.is_wrapped_secret(value):
        return {**value, "value": _as_output(value["value"], hint)}
    if isinstance(value, list) and get_origin(hint) in (Sequence, list):
        return [_as_output(item, get_args(hint)[0]) for item in value]
    if not isinstance(value, dict | list) or _SIGNATURE in value:
        return value
    if isinstance(value, dict) and _is_object(hint):
        fields = _types.output_type_types(hint).items()
        return {key: _as_output(value.get(key, sdk.UNKNOWN_TEXT), it) for key, it in fields}
    # Some inputs take a mapping and give it back as text, such as an IAM policy.
    return sdk.UNKNOWN_TEXT if hint is str else value


def _is_object(hint: Any) -> bool:
    return isinstance(hint, type) and bool(_types.is_output_type(hint))


@contextmanager
def in_look_ups_and_config(notes: list[str]) -> Iterator[None]:
    """Steps into the SDK's look-ups and secret config, which the mocks never see whole.

    :param notes: Gains a note if a look-up was given a stand-in.
    """
    unanswered: set[str] = set()
    with ExitStack() as patches:
        look_up = _for_look_ups(_invokes._invoke, unanswered)
        patches.enter_context(patch.object(_invokes, "_invoke", look_up))
        details = _for_stack_outputs(pulumi.StackReference.get_output_details, unanswered)
        patches.enter_context(patch.object(pulumi.StackReference, "get_output_details", details))
        for name, read in [*vars(pulumi.Config).items()]:
            if name.startswith(("get_secret", "require_secret")):
                method = partialmethod(_unless_encrypted, read)
                patches.enter_context(patch.object(pulumi.Config, name, method))
        try:
            yield
        except Exception as error:
            if unanswered:
                error.add_note(_about(unanswered))
            raise
        finally:
            notes += [_about(unanswered)] if unanswered else []


def _about(tokens: set[str]) -> str:
    names = listed(sorted(f"{it.partition(':')[0]}.{it.rpartition(':')[2]}" for it in tokens))
    return (
        f"Only the cloud can answer {names}. Here each text in the answer reads {NOT_LOOKED_UP}, "
        "and its lists and numbers are made up. A look-up's `_output` form stays unknown instead."
    )


def _unless_encrypted(
    config: pulumi.Config, read: Callable[..., Any], key: str, *args: Any, **kwargs: Any
) -> Any:
    if pulumi.runtime.get_config(config.full_key(key)) == SECRET:
        return pulumi.Output.secret(pulumi.UNKNOWN)
    return read(config, key, *args, **kwargs)


def _for_stack_outputs(get_details: _Invoke, unanswered: set[str]) -> _Invoke:
    async def details(reference: pulumi.StackReference, name: str) -> Any:
        if await reference.outputs.is_known():
            return await get_details(reference, name)
        unanswered.add("StackReference:get_output_details")
        return pulumi.StackReferenceOutputDetails(value=NOT_LOOKED_UP)

    return details


def _for_look_ups(invoke: _Invoke, unanswered: set[str]) -> _Invoke:
    async def look_up(token: str, props: Any, opts: Any, typ: Any, **options: Any) -> Any:
        is_programs = not isinstance(getattr(opts, "parent", None), Component)
        mark = is_programs_look_up.set(is_programs)
        try:
            result = await invoke(token, props, opts, typ, **options)
        finally:
            is_programs_look_up.reset(mark)
        # Only the `_output` form of a look-up, which checks its dependencies, can be unknown.
        if is_programs and not (result.is_known or options.get("check_dependencies")):
            result.value = _stand_in(typ, given=props) if typ else {}
            unanswered.add(token)
        return result

    return look_up


def _stand_in(
    hint: Any, text: str = NOT_LOOKED_UP, within: tuple[type, ...] = (), given: Any = None
) -> Any:
    """Returns a value of this type, in which every text says that it was not looked up.

    :param given: The look-up's arguments. Its answer repeats those that are text, such as a name.
    """
    hint = _types.unwrap_optional_type(hint)
    if _is_object(hint):
        if hint in within:
            return None
        fields = _types.output_type_types(hint).items()
        values = {key: _stand_in(it, text, (*within, hint)) for key, it in fields}
        repeated = (it for it in (given or {}).items() if isinstance(it[1], str))
        values |= {key: it for key, it in repeated if values.get(key) == text}
        return _types.output_type_from_dict(hint, values)
    if get_origin(hint) in (Sequence, list):
        texts = (f"{NOT_LOOKED_UP}-{number + 1}" for number in range(_LIST_LENGTH))
        return [_stand_in(get_args(hint)[0], it, within) for it in texts]
    if get_origin(hint) in (Mapping, dict):
        return _AnyKey()
    if isinstance(hint, type) and issubclass(hint, Enum):
        return next(iter(hint))
    return hint() if hint in (bool, int, float) else text


class _AnyKey(dict[str, str]):
    """Stands in for a mapping, such as a resource's tags."""

    def __missing__(self, key: str) -> str:
        return NOT_LOOKED_UP
