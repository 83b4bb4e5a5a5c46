"""A component's attributes, as a program in another language gets them."""

from collections.abc import Mapping
from typing import Any

import pulumi
from pydantic.alias_generators import to_camel

from gpufleet.arguments.pools import Pool
from gpufleet.base.component import PoolComponent
from gpufleet.base.release import ReleaseComponent
from gpufleet.provider import schema
from gpufleet.provider.schema import Spec


def outputs_of(component: pulumi.Resource, properties: Mapping[str, Spec]) -> dict[str, Any]:
    attributes = {name: getattr(component, schema.python_name(name)) for name in properties}
    outputs = {k: spelt(it, properties[k]) for k, it in attributes.items() if it is not None}
    if isinstance(component, ReleaseComponent):
        outputs["values"] = component._installation.input_of(component.values)
    # YAML loses a secret that is inside an output, so this makes such an output secret as a whole.
    return {name: pulumi.Output.from_input(value) for name, value in outputs.items()}


def spelt(value: Any, spec: Spec) -> Any:
    """Renames the keys that are settings, and none that are data, such as a label's."""
    if isinstance(value, Pool | PoolComponent):
        return spelt(value.description, spec)
    if isinstance(value, list | tuple):
        return [spelt(item, schema.item_of(spec)) for item in value]
    if not isinstance(value, Mapping):
        return value
    if properties := schema.properties_of(spec):
        return {to_camel(k): spelt(it, properties[to_camel(k)]) for k, it in value.items()}
    return {key: spelt(item, schema.value_of(spec)) for key, item in value.items()}
