"""Keeps the nulls in a Helm release's values, each of which removes one of the chart's defaults.

Pulumi's SDK drops every null from the inputs that it gives to a transform.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any, cast

import pulumi

from gpufleet.core.values import Values, merge
from gpufleet.updates.engine import resolved


async def restore_nulls(args: pulumi.ResourceTransformArgs, declared_values: Any) -> None:
    if nulls := _nulls_in(await resolved(declared_values)):
        values, restore = cast(Any, args.props)["values"], partial(merge, nulls)
        is_secret = isinstance(values, pulumi.Output)
        args.props = {
            **args.props,
            "values": values.apply(restore) if is_secret else restore(values),
        }


def _nulls_in(values: Any) -> Values:
    items = values.items() if isinstance(values, Mapping) else ()
    found = {key: None if value is None else _nulls_in(value) for key, value in items}
    return {key: value for key, value in found.items() if value != {}}
