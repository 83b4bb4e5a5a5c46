"""Writes the YAML program that declares the same components as one of our stacks."""

from collections.abc import Mapping
from contextlib import ExitStack, chdir
from unittest.mock import patch

import pulumi
from pydantic.alias_generators import to_camel

import stacks
from gpufleet import Gpu, Pool, testing
from gpufleet.base.component import PoolComponent
from gpufleet.provider import schema
from scripts.declarations import components


def resources_of(stack):
    declared, references = {}, {}

    def recording(cls, construct):
        def init(self, name, opts=None, **args):
            if opts is not None:  # It is inside another component.
                return construct(self, name, opts, **args)
            token = pulumi.get_type_token(cls)
            spec = {"properties": schema.package()["resources"][token]["inputProperties"]}
            declared[name] = {"type": token, "properties": _in_yaml(args, spec, references)}
            construct(self, name, **args)
            references[self] = f"${{{name}.description}}"
            for index, pool in enumerate(getattr(self, "pools", ())):
                references[pool] = f"${{{name}.pools[{index}]}}"
            return None

        return init

    with ExitStack() as patched:
        for cls in components():
            patched.enter_context(patch.object(cls, "__init__", recording(cls, cls.__init__)))
        patched.enter_context(chdir(stack.folder))
        testing.run(stacks.run, config=stack.config, project="gpufleet", stack=stack.name)
    return declared


def every_output_of(resources):
    return {
        f"{name}-{output}": f"${{{name}.{output}}}"
        for name, resource in resources.items()
        for output in schema.package()["resources"][resource["type"]]["properties"]
    }


def _in_yaml(value, spec, references):
    if isinstance(value, PoolComponent):
        return references[value]
    if isinstance(value, Pool):
        return _in_yaml(value.description, spec, references)
    if isinstance(value, Gpu):
        return value.name
    if isinstance(value, pulumi.Output):
        secret = {}
        value.apply(lambda text: secret.update({"fn::secret": text.replace("$", "$$")}))
        return secret
    if isinstance(value, list | tuple):
        return [_in_yaml(item, schema.item_of(spec), references) for item in value]
    if not isinstance(value, Mapping):
        return value.replace("$", "$$") if isinstance(value, str) else value
    if properties := schema.properties_of(spec):
        stated = {to_camel(key): item for key, item in value.items() if item is not None}
        return {k: _in_yaml(it, properties[k], references) for k, it in stated.items()}
    return {k: _in_yaml(it, schema.value_of(spec), references) for k, it in value.items()}
