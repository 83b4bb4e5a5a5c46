"""GPU containers and passthrough VMs on Talos 1.13, under one operator."""

from typing import Required

from gpufleet import KubevirtPassthrough
from gpufleet.arguments.validation import strict_keys
from gpufleet.kubevirt.passthrough import KubevirtSettings
from stacks import common, talos_pools


@strict_keys
class Config(talos_pools.TalosConfig, common.OperatorStackConfig, total=False):
    kubevirt: Required[KubevirtSettings]


def main() -> None:
    config = common.read_config(Config)
    pools = talos_pools.build(config)
    common.install_operator(config, pools)
    kubevirt = KubevirtPassthrough(
        "kubevirt", pools=pools, **common.cluster_of(config), **config["kubevirt"]
    )
    common.export_pools(pools, kubevirt)
