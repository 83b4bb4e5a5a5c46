"""Reads the descriptions of pools that another stack exports."""

from collections.abc import Iterator, Mapping
from typing import Any

import pulumi
from pydantic.alias_generators import to_snake

from gpufleet.arguments.pools import Pool
from gpufleet.arguments.validation import BadValue
from gpufleet.engine import sdk
from gpufleet.engine.gate import UPDATE_UNCHECKED, publish
from gpufleet.engine.run import Run

_EXPORT_THEM = "Export a list of each pool's `description` in the other stack, and deploy it."
_USERS_KEYS = ("labels", "node_selector")


def with_described_pools(given: Any) -> Iterator[Any]:
    """Yields the items of `pools`, with a Pool for each description, wherever it is nested."""
    if isinstance(given, pulumi.StackReference):
        fix = 'Give the output that holds the descriptions, as in reference.get_output("pools").'
        raise BadValue("A StackReference is not a pool.", fix)
    if isinstance(given, pulumi.Output):
        given = _content_of(given)
    if isinstance(given, Mapping) and isinstance(given.get("platform"), str):
        yield _described(given)
    elif isinstance(given, Mapping | list | tuple):
        for item in given.values() if isinstance(given, Mapping) else given:
            yield from with_described_pools(item)
    else:
        yield given


def _content_of(output: pulumi.Output[Any]) -> Any:
    """Waits for an Output, because the pools decide which resources a release declares."""
    content, run = sdk.wait_for(output.future()), Run.current()
    if sdk.wait_for(output.is_secret()):
        fix = "Export the descriptions apart from any secret. Their labels go into Helm's values."
        raise BadValue("An output with pools is a secret.", fix)
    if content is not None:
        return content
    sources = sdk.wait_for(output.resources())
    is_unread = run.is_offline and any(isinstance(it, pulumi.StackReference) for it in sources)
    if not (is_unread or sdk.wait_for(output.is_known())):
        fix = "Give the pool's component, or an output of a StackReference."
        raise BadValue("An output with pools is not known until the update has run.", fix)
    if not run.is_offline:
        message = "An output with pools has no value. Its stack may not export that name."
        raise BadValue(message, f"Check the name. {_EXPORT_THEM}")
    run.has_unread_pools = True
    message = (
        "Another stack's pools cannot be read here. The values leave them out, and no release is "
        "compared with what is deployed."
    )
    fix = "Run pulumi preview, which reads them. In a test, have the mocks give the outputs."
    publish(run, [UPDATE_UNCHECKED.finding("pools", message, fix)], None)
    return []


def _described(description: Mapping[str, Any]) -> Pool:
    settings = _in_pythons_spelling(description)
    if not isinstance(name := settings.pop("name", None), str):
        raise BadValue("A pool's description has no name.", _EXPORT_THEM)
    return Pool(name, settings.pop("platform"), **settings)


def _in_pythons_spelling(value: Any) -> Any:
    """A stack in another language exports the settings in camelCase."""
    if isinstance(value, list):
        return [*map(_in_pythons_spelling, value)]
    if not isinstance(value, Mapping):
        return value
    pairs = ((to_snake(str(key)), item) for key, item in value.items())
    return {key: item if key in _USERS_KEYS else _in_pythons_spelling(item) for key, item in pairs}
