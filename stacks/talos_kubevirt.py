"""GPU containers and passthrough VMs on Talos 1.13, under one operator."""

from typing import Any, Required

import pulumi

from gpufleet import KubevirtPassthrough, TalosGpuPatches
from gpufleet.kubevirt.passthrough import KubevirtSettings
from gpufleet.parts.arguments import strict_keys
from stacks import common, talos_pools


@strict_keys
class Config(talos_pools.TalosConfig, common.OperatorStackConfig, total=False):
    kubevirt: Required[KubevirtSettings]


def main() -> None:
    config = common.read_config(Config)
    pools = talos_pools.build(config)
    operator = common.install_operator(config, pools)
    kubevirt = KubevirtPassthrough(
        "kubevirt", pools=pools, **common.cluster_of(config), **config["kubevirt"]
    )

    def needs(pool: TalosGpuPatches) -> dict[str, Any]:
        if pool.pool.runs_containers:
            return common.workload_needs(pool, operator.resource_name)
        name = pool.pool.name
        return common.workload_needs(
            pool, kubevirt.resource_names[name][0], vm_snippet=kubevirt.vm_snippets[name]
        )

    pulumi.export("pools", {pool.pool.name: needs(pool) for pool in pools})
