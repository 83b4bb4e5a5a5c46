"""Spot GPU node pools on an existing GKE cluster, and the operator."""

from typing import Required

from gpufleet import GcpSpotGpuPool
from gpufleet.arguments.validation import strict_keys
from gpufleet.gcp.settings import GcpPoolSettings
from stacks import common


@strict_keys
class Config(common.OperatorStackConfig, total=False):
    cluster_name: Required[str]
    location: Required[str]
    pools: Required[common.Pools[GcpPoolSettings]]


def main() -> None:
    config = common.read_config(Config)
    pools = common.build_pools(
        config["pools"],
        lambda name, settings: GcpSpotGpuPool(
            name, cluster_name=config["cluster_name"], location=config["location"], **settings
        ),
    )
    common.install_operator(config, pools)
    common.export_pools(pools)
