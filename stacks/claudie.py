"""A new cluster built by Claudie, and the operator on it."""

from typing import Required

import pulumi

from gpufleet import ClaudieGpuCluster, GpuOperatorRelease
from gpufleet.claudie.settings import ClaudieGpuPool, ClaudieSettings
from gpufleet.config import Pools, read_config
from stacks.shared import operator, quotas


class Config(operator.OperatorStackConfig, total=False):
    cluster_name: Required[str]
    claudie: Required[ClaudieSettings]
    pools: Required[Pools[ClaudieGpuPool]]


def main() -> None:
    config = read_config(Config)
    cluster = ClaudieGpuCluster(
        config["cluster_name"],
        pools=config["pools"],
        **operator.cluster_of(config),
        **config["claudie"],
    )
    # The config's kubeconfig and context are the management cluster's, not the operator's.
    settings = operator.operator_settings(config, config["pools"])
    GpuOperatorRelease("gpu", pools=cluster.pools, **settings)
    quotas.share(config["quotas"], cluster.pools, {})
    operator.export_pools(config, cluster.pools)
    pulumi.export("kubeconfig", cluster.kubeconfig)
