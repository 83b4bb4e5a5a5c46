"""Wraps the Outputs in a user's values, so that the core can take them without knowing Pulumi."""

from collections.abc import Mapping
from typing import Any

import pulumi

from gpufleet.core.values import Opaque, map_leaves


class _Hidden(Opaque):
    def __init__(self, output: pulumi.Output[Any]) -> None:
        self.output = output


def hide_outputs(values: Mapping[str, Any]) -> Any:
    return map_leaves(values, lambda v: _Hidden(v) if isinstance(v, pulumi.Output) else v)


def restore_outputs(values: Mapping[str, Any]) -> Any:
    return map_leaves(values, lambda v: v.output if isinstance(v, _Hidden) else v)


def input_of(values: Mapping[str, Any], *, is_secret: bool) -> Any:
    """`values` as the input of a resource."""
    restored = restore_outputs(values)
    return pulumi.Output.secret(restored) if is_secret else restored
