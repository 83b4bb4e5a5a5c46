"""A new cluster built by Claudie, and the operator on it."""

from typing import Required

import pulumi

from gpufleet import ClaudieGpuCluster, GpuOperatorRelease
from gpufleet.arguments.validation import strict_keys
from gpufleet.claudie.settings import ClaudieGpuPool, ClaudieSettings
from stacks import common


@strict_keys
class Config(common.OperatorStackConfig, total=False):
    cluster_name: Required[str]
    claudie: Required[ClaudieSettings]
    pools: Required[common.Pools[ClaudieGpuPool]]


def main() -> None:
    config = common.read_config(Config)
    cluster = ClaudieGpuCluster(
        config["cluster_name"],
        pools=config["pools"],
        **common.cluster_of(config),
        **config["claudie"],
    )
    # The config's kubeconfig and context are the management cluster's, not the operator's.
    GpuOperatorRelease("gpu", pools=cluster.pools, **common.operator_settings(config))
    common.export_pools(cluster.pools)
    pulumi.export("kubeconfig", cluster.kubeconfig)
