"""GPU containers and passthrough VMs on Talos 1.13 or newer, under one operator."""

from typing import Required

from gpufleet import KubevirtPassthrough
from gpufleet.config import read_config
from gpufleet.kubevirt.settings import KubevirtSettings
from stacks.shared import operator, talos


class Config(talos.TalosConfig, operator.OperatorStackConfig, total=False):
    kubevirt: Required[KubevirtSettings]


def main() -> None:
    config = read_config(Config)
    pools = talos.build(config)
    operator.install_operator(config, pools)
    kubevirt = KubevirtPassthrough(
        "kubevirt", pools=pools, **operator.cluster_of(config), **config["kubevirt"]
    )
    operator.export_pools(config, pools, kubevirt)
