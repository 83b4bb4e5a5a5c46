"""vGPU hosts, beside container and passthrough pools, on a cluster that runs KubeVirt."""

from typing import Required

from gpufleet import KubevirtPassthrough
from gpufleet.arguments.validation import strict_keys
from gpufleet.kubevirt.passthrough import KubevirtSettings
from stacks import common, existing


@strict_keys
class Config(existing.Config, total=False):
    kubevirt: Required[KubevirtSettings]


def main() -> None:
    config = common.read_config(Config)
    pools = existing.described_pools(config)
    common.install_operator(config, pools)
    kubevirt = KubevirtPassthrough(
        "kubevirt", pools=pools, **common.cluster_of(config), **config["kubevirt"]
    )
    common.export_pools(pools, kubevirt)
