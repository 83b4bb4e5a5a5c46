"""vGPU hosts, beside container and passthrough pools, on a cluster that runs KubeVirt."""

from typing import Required

from gpufleet import KubevirtPassthrough
from gpufleet.config import read_config
from gpufleet.kubevirt.settings import KubevirtSettings
from stacks.shared import described, operator


class Config(described.DescribedConfig, total=False):
    kubevirt: Required[KubevirtSettings]


def main() -> None:
    config = read_config(Config)
    pools = described.build(config["pools"], config["platform"])
    operator.install_operator(config, pools)
    kubevirt = KubevirtPassthrough(
        "kubevirt", pools=pools, **operator.cluster_of(config), **config["kubevirt"]
    )
    operator.export_pools(config, pools, kubevirt)
