"""Keeps an option that Pulumi's Python SDK loses whenever a resource passes through a transform."""

from functools import cache
from typing import Any

import pulumi

from gpufleet.engine import sdk


@cache
def keep_creating_first() -> None:
    """Has transforms pass `delete_before_replace=False` on, as they do True.

    Otherwise any transform, even one that changes nothing, leaves the order to the provider.
    """
    servicer = sdk.private("pulumi.runtime._callbacks:_CallbackServicer")
    convert = sdk.private("_transformation_resource_options", servicer)

    async def convert_all(self: Any, opts: pulumi.ResourceOptions, name: str) -> Any:
        converted = await convert(self, opts, name)
        if opts.delete_before_replace is False:
            converted.delete_before_replace = False
        return converted

    servicer._transformation_resource_options = convert_all
