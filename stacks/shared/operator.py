"""Installs the operator for a stack's pools, and exports what their workloads need."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Annotated, Any

import pulumi

from gpufleet import GpuOperatorRelease, Pool
from gpufleet.config import ClusterArgs, Members, Section, concealed, default, pools_of
from gpufleet.gpu_operator.settings import GpuOperatorSettings
from stacks.shared.members import written_names
from stacks.shared.quotas import QuotasConfig, share

if TYPE_CHECKING:
    from gpufleet import KubevirtPassthrough


class StackConfig(ClusterArgs, total=False):
    program: Annotated[str | None, default(None)]


class OperatorStackConfig(StackConfig, total=False):
    operator: Section[GpuOperatorSettings]
    quotas: QuotasConfig


def cluster_of(config: StackConfig) -> ClusterArgs:
    return {"kubeconfig": config["kubeconfig"], "context": config["context"]}


def operator_settings(config: OperatorStackConfig, served: Collection[str]) -> GpuOperatorSettings:
    """:param served: The names of the release's pools."""
    settings = config["operator"].copy()
    # Pulumi says that the key holds a secret, but not where in it.
    if settings["values"] and holds_secret("operator"):
        settings["secret_values"] = True
    written = [name for name in written_names() if name in served]
    settings["rollout_order"] = settings["rollout_order"] or written
    return settings


def has_key(key: str) -> bool:
    return pulumi.runtime.get_config(f"{pulumi.get_project()}:{key}") is not None


def holds_secret(key: str) -> bool:
    return pulumi.runtime.is_config_secret(f"{pulumi.get_project()}:{key}")


def install_operator(config: OperatorStackConfig, pools: Members) -> GpuOperatorRelease:
    settings = operator_settings(config, [pool.name for pool in pools_of(pools)])
    release = GpuOperatorRelease("gpu", pools=pools, **cluster_of(config), **settings)
    share_pools(config, pools)
    return release


def share_pools(config: OperatorStackConfig, pools: Members) -> None:
    share(config["quotas"], pools, cluster_of(config))


def _limits(pool: Pool) -> dict[str, Any]:
    whole_node = {"resource_limits": pool.resource_limits, "pod_spec": pool.pod_spec}
    return {"resource_name": pool.resource_name, **(whole_node if pool.has_fast_network else {})}


def _claims(pool: Pool) -> dict[str, Any]:
    return {"gpu_claim_template": pool.gpu_claim_template, "claim_pod_spec": pool.claim_pod_spec}


def export_pools(
    config: OperatorStackConfig,
    pools: Members,
    kubevirt: "KubevirtPassthrough | None" = None,
    **more: Any,
) -> None:
    """What a workload needs to run on each pool, and what its nodes must look like."""
    exports = {}
    for pool in pools_of(pools):
        exports[pool.name] = {
            "node_selector": pool.node_selector,
            "tolerations": pool.tolerations,
            **(_claims(pool) if config["operator"]["allocation"] == "dra" else _limits(pool)),
            "count_per_node": pool.count_per_node,
            "node_labels": pool.node_labels,
            "taints": [str(taint) for taint in pool.taints],
            **more,
        }
        if pool.claim_template:
            exports[pool.name]["claim_template"] = pool.claim_template
        if kubevirt and pool.name in kubevirt.vm_snippets:
            exports[pool.name]["resource_name"] = kubevirt.resource_names[pool.name][0]
            exports[pool.name]["vm_snippet"] = kubevirt.vm_snippets[pool.name]
    pulumi.export("pools", concealed(exports))
