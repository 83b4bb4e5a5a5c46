"""Writes an adopting stack as a Python program, with its unit test."""

from collections.abc import Collection, Mapping
from typing import Any

from gpufleet.core.adoption.comments import about_operator
from gpufleet.core.adoption.paths import Path
from gpufleet.core.adoption.pools import FoundPool
from gpufleet.core.adoption.python_text import Call, Code, Commented, Lookup, quoted, statement
from gpufleet.core.adoption.secrets import SECRETS_KEY, with_replacements
from gpufleet.core.adoption.stack import AdoptingStack

_HEADER = '"""The GPU Operator as it ran when `gpufleet import` read the cluster."""\n\n'
_PLAIN_CONFIG = """\
import pulumi
from gpufleet import GpuOperatorRelease, Pool

config = pulumi.Config()
"""
_CONFIG_WITH_SECRETS = '''\
from typing import {typing}

import pulumi
from gpufleet import GpuOperatorRelease, Pool
from gpufleet.config import ClusterArgs, read_config
from typing_extensions import TypedDict


class Secrets(TypedDict):
    """Values that may be secret. `gpufleet import --set-secrets` sets them."""

{fields}

class Config(ClusterArgs):
    {key}: Required[Secrets]


# These come back decrypted, and gpufleet keeps them secret in its own resources.
config = read_config(Config)
secrets = config["{key}"]
'''
_ABOUT_POOLS = "# A Pool describes nodes, and creates nothing. Add any that has no node now.\n"
_EXPORTS = """\
# What a pod needs to run on each pool.
outputs = {{
    pool.name: {{
        "node_selector": pool.node_selector,
        "tolerations": pool.tolerations,
        "{needed}": pool.{needed},
    }}
    for pool in pools
}}
pulumi.export("pools", outputs)
"""
_TEST_START = '''\
"""Runs the program on mocks, so it needs no cluster. A refusal fails the test."""

from pathlib import Path

from gpufleet.testing.stacks import run_stack


def {name}() -> None:
    result = run_stack(Path(__file__).parent, "{stack}")
'''
_OLM_TEST = """\
    assert result.pools
    assert result.of_type("ClusterPolicy") == []
"""
_HELM_TEST = """\
    # Another name or namespace would reinstall the operator.
    release = result.one("Release").inputs
    name, namespace = release["name"], release["namespace"]
    assert name == {release_name}
    assert namespace == {namespace}
"""


def program(stack: AdoptingStack, cluster_keys: Collection[str]) -> str:
    """Returns the text of `__main__.py`. The stack's config names the cluster in `cluster_keys`."""
    settings = dict(stack.operator)
    if names := stack.secret_names:
        cluster: dict[str, Any] = {key: Lookup("config", key) for key in cluster_keys}
        lookups = {place: Lookup("secrets", name) for place, name in names.items()}
        settings |= {"values": with_replacements(settings["values"], lookups)}
        settings |= {"secret_values": True}
    else:
        cluster = {key: Call("config.require", [key]) for key in cluster_keys}
    settings |= {"waive": [*stack.waivers]} if stack.waivers else {}
    arguments = {"pools": Code("pools"), **cluster, **_commented(settings, about_operator(stack))}
    parts = (
        _HEADER + _reading_config(stack),
        _ABOUT_POOLS + statement("pools = ", [*map(_pool, stack.pools)]),
        statement("", Call("GpuOperatorRelease", ["gpu"], arguments)),
        _EXPORTS.format(needed="claim_pod_spec" if "allocation" in settings else "resource_name"),
    )
    return "\n".join(parts)


def unit_test(stack: AdoptingStack, stack_name: str) -> str:
    if stack.operator.get("existing_policy"):
        name, checks = "test_the_running_operator_is_left_as_it_is", _OLM_TEST
    else:
        literals = {key: quoted(stack.operator[key]) for key in ("release_name", "namespace")}
        name, checks = "test_the_helm_release_keeps_its_place", _HELM_TEST.format(**literals)
    return _TEST_START.format(name=name, stack=stack_name) + checks


def _reading_config(stack: AdoptingStack) -> str:
    if not stack.secrets:
        return _PLAIN_CONFIG
    types = {
        name: "str" if isinstance(stack.secrets[place], str) else "Any"
        for place, name in stack.secret_names.items()
    }
    fields = "".join(f"    {name}: {type_}\n" for name, type_ in types.items())
    typing = "Any, Required" if "Any" in types.values() else "Required"
    return _CONFIG_WITH_SECRETS.format(typing=typing, fields=fields, key=SECRETS_KEY)


def _pool(found: FoundPool) -> Commented:
    settings = dict(found.settings)
    call = Call("Pool", [found.name, settings.pop("platform")], settings)
    return Commented(call, [" ".join(found.remarks)])


def _commented(
    mapping: Mapping[str, Any], comments: Mapping[Path, list[str]], above: Path = ()
) -> dict[str, Any]:
    items = {}
    for key, value in mapping.items():
        path = (*above, key)
        item = _commented(value, comments, path) if isinstance(value, Mapping) else value
        items[key] = Commented(item, comments[path]) if path in comments else item
    return items
