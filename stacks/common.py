"""Reading a stack's config, and what every stack does with it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import pulumi
from pulumi.runtime import config as runtime_config
from pydantic import BeforeValidator, Field

from gpufleet import GpuOperatorRelease, Refused
from gpufleet.arguments.pools import BarePoolSettings
from gpufleet.arguments.validation import default, strict_keys, validated
from gpufleet.base.component import Members, check_pool_count, pools_of
from gpufleet.base.errors import refusal
from gpufleet.cluster.target import ClusterArgs
from gpufleet.core import yaml_text
from gpufleet.core.findings import Finding, Problems
from gpufleet.core.text import nearest
from gpufleet.gpu_operator.settings import GpuOperatorSettings

if TYPE_CHECKING:
    from gpufleet import KubevirtPassthrough

T = TypeVar("T")
Built = TypeVar("Built")


def _not_too_many(pools: Any) -> Any:
    """Refuses before any is built."""
    check_pool_count(len(pools) if isinstance(pools, Mapping) else 0)
    return pools


OptionalPools = Annotated[Mapping[str, T], BeforeValidator(_not_too_many), default({})]
Pools = Annotated[Mapping[str, T], Field(min_length=1), BeforeValidator(_not_too_many)]
# An omitted or empty section has its defaults.
Section = Annotated[T, BeforeValidator(lambda v: v or {}), Field(default={}, validate_default=True)]


@strict_keys
class StackConfig(ClusterArgs, total=False):
    program: Annotated[str | None, default(None)]


@strict_keys
class OperatorStackConfig(StackConfig, total=False):
    operator: Section[GpuOperatorSettings]


@strict_keys
class BarePoolConfig(BarePoolSettings, total=False):
    platform: str


def subject() -> str:
    return f"The config of stack {pulumi.get_stack()!r}"


def read_config(schema: type[T]) -> T:
    """All of the project's keys, so that a misspelt one is noticed."""
    prefix = f"{pulumi.get_project()}:"
    raw = {**runtime_config.get_config_env(), **runtime_config.CONFIG.get()}
    own = {k.removeprefix(prefix): v for k, v in raw.items() if k.startswith(prefix)}
    problems = Problems(subject())
    for key in raw.keys() - {prefix + name for name in own}:
        if nearest(key.partition(":")[0], [prefix], cutoff=0.8):
            problems.add(
                key, "Nothing reads this key.", f"Did you mean {prefix}{key.partition(':')[2]}?"
            )
    problems.refuse_if_any()
    return validated(subject(), schema, {key: _decoded(key, text) for key, text in own.items()})


def _decoded(key: str, text: str) -> Any:
    if key == "kubeconfig" or not text.startswith(("{", "[")):
        return text or None
    try:
        return json.loads(text)
    except ValueError:
        return text


def build_pools(pools: Mapping[str, T], build: Callable[[str, T], Built]) -> list[Built]:
    """Tries every pool, so that all their mistakes are reported at once."""
    built = []
    findings: list[Finding] = []
    for name, settings in pools.items():
        try:
            built.append(build(name, settings))
        except Refused as refused:
            for finding in refused.findings:
                is_own = isinstance(settings, Mapping) and finding.key in (*settings, "name")
                key = f"pools.{name}.{finding.key}" if is_own else finding.key
                findings.append(replace(finding, key=key))
    if findings:
        raise Refused(subject(), dict.fromkeys(findings))
    return built


def cluster_of(config: StackConfig) -> ClusterArgs:
    return {"kubeconfig": config["kubeconfig"], "context": config["context"]}


def operator_settings(config: OperatorStackConfig) -> GpuOperatorSettings:
    settings = config["operator"].copy()
    # Pulumi says that the key holds a secret, but not where in it.
    if settings["values"] and holds_secret("operator"):
        settings["secret_values"] = True
    return settings


def holds_secret(key: str) -> bool:
    return pulumi.runtime.is_config_secret(f"{pulumi.get_project()}:{key}")


def install_operator(config: OperatorStackConfig, pools: Members) -> GpuOperatorRelease:
    return GpuOperatorRelease("gpu", pools=pools, **cluster_of(config), **operator_settings(config))


def read_file(key: str, path: str) -> str:
    try:
        return yaml_text.decode(Path(path).expanduser().read_bytes())
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not text"
        fix = "Give a path that is absolute, or relative to the project's folder."
        raise refusal(subject(), key, f"{path} cannot be read: {reason}.", fix) from None


def export_pools(
    pools: Members, kubevirt: "KubevirtPassthrough | None" = None, **more: Any
) -> None:
    """What a workload needs to run on each pool, and what its nodes must look like."""
    exports = {}
    for pool in pools_of(pools):
        exports[pool.name] = {
            "node_selector": pool.node_selector,
            "tolerations": pool.tolerations,
            "resource_name": pool.resource_name,
            "count_per_node": pool.count_per_node,
            "node_labels": pool.node_labels,
            "taints": [str(taint) for taint in pool.taints],
            **more,
        }
        if kubevirt and pool.name in kubevirt.vm_snippets:
            exports[pool.name]["resource_name"] = kubevirt.resource_names[pool.name][0]
            exports[pool.name]["vm_snippet"] = kubevirt.vm_snippets[pool.name]
    pulumi.export("pools", exports)
