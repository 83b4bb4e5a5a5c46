"""Turns Pulumi's inputs into plain values that the core can judge, and back."""

from collections.abc import Mapping
from typing import Any

import pulumi

from gpufleet.core.deployed.reading import plain
from gpufleet.core.values import UNKNOWN, Opaque, Unknown, all_leaves, map_leaves
from gpufleet.engine.sdk import contains_unknowns, turned_out_unknown


async def resolved(value: Any) -> Any:
    """Returns `value` with each Output replaced by its content. What is not known is Unknown."""
    contents = {}
    for output in (leaf for leaf in all_leaves(value) if isinstance(leaf, pulumi.Output)):
        content = await content_of(output)
        is_lost = not await output.is_known() and not isinstance(content, dict)
        contents[id(output)] = Unknown() if is_lost else content
    return plain(map_leaves(value, lambda leaf: contents.get(id(leaf), leaf)))


async def content_of(output: pulumi.Output[Any]) -> Any:
    """Returns an Output's content. Unlike `resolved`, it gives None for a setting that is unset."""
    content = await output.future(with_unknowns=True)
    if not contains_unknowns(content):
        return content
    return map_leaves(content, lambda leaf: Unknown() if contains_unknowns(leaf) else leaf)


def none_if_unset(setting: pulumi.Output[Any]) -> pulumi.Output[Any]:
    """Returns a provider's setting. In a preview, the SDK calls one that is not set unknown."""

    async def given() -> Any:
        return None if await content_of(setting) is None else setting

    return pulumi.Output.from_input(given())


class _Hidden(Opaque):
    def __init__(self, output: pulumi.Output[Any]) -> None:
        self.output = output

    def __repr__(self) -> str:
        return UNKNOWN if turned_out_unknown(self.output) else super().__repr__()


def hide_outputs(values: Any) -> Any:
    """Wraps each Output, so that the core can take the values without knowing Pulumi."""
    return map_leaves(values, lambda v: _Hidden(v) if isinstance(v, pulumi.Output) else v)


def hide_unknowns(values: Any) -> Any:
    return map_leaves(values, lambda v: Opaque() if isinstance(v, Unknown) else v)


def restore_outputs(values: Mapping[str, Any]) -> Any:
    return map_leaves(values, lambda v: v.output if isinstance(v, _Hidden) else v)


def input_of(values: Mapping[str, Any], *, is_secret: bool) -> Any:
    """Returns `values` as the input of a resource."""
    restored = restore_outputs(values)
    return pulumi.Output.secret(restored) if is_secret else restored


def without_key(values: Any, path: str) -> Any:
    """Drops a key, and the sections that this leaves empty. Secret values are an Output."""
    if isinstance(values, pulumi.Output):
        return values.apply(lambda known: without_key(known, path))
    head, _, rest = path.partition(".")
    below = rest and head in values and without_key(values[head], rest)
    others = {key: value for key, value in values.items() if key != head}
    return others if not below else {**others, head: below}


def with_key(values: Any, path: str, value: Any) -> Any:
    """Sets a key, unless its section is missing. Secret values are an Output."""
    if isinstance(values, pulumi.Output):
        return values.apply(lambda known: with_key(known, path, value))
    head, _, rest = path.partition(".")
    if rest and head not in values:
        return values
    return {**values, head: with_key(values[head], rest, value) if rest else value}
