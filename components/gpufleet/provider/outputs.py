"""Turns a component's attributes into the outputs that a program in another language gets."""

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
    """Returns the attributes that the schema lists in `properties`, except those that are None."""
    attributes = {name: getattr(component, schema.python_name(name)) for name in properties}
    outputs = {k: camel_cased(v, properties[k]) for k, v in attributes.items() if v is not None}
    if isinstance(component, ReleaseComponent):
        outputs["values"] = component._installation.input_of(component.values)
    # Pulumi YAML loses a secret nested in an output. `from_input` makes the whole output secret.
    return {name: pulumi.Output.from_input(value) for name, value in outputs.items()}


def camel_cased(value: Any, spec: Spec) -> Any:
    """Returns `value` with its settings named in camelCase. The user's keys, as in labels, stay."""
    if isinstance(value, Pool | PoolComponent):
        return camel_cased(value.description, spec)
    if isinstance(value, list | tuple):
        return [camel_cased(item, schema.item_of(spec)) for item in value]
    if not isinstance(value, Mapping):
        return value
    if properties := schema.properties_of(spec):
        return {to_camel(k): camel_cased(it, properties[to_camel(k)]) for k, it in value.items()}
    return {key: camel_cased(item, schema.value_of(spec)) for key, item in value.items()}
