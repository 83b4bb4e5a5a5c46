"""Karpenter node pools on an existing EKS cluster, and the operator."""

from typing import Annotated, Required

from gpufleet import KarpenterGpuNodePool
from gpufleet.arguments.validation import default, strict_keys
from gpufleet.karpenter.settings import KarpenterPoolSettings
from stacks import common


@strict_keys
class Config(common.OperatorStackConfig, total=False):
    cluster_name: Required[str]
    node_role: Required[str]
    aws_role_arn: Annotated[str | None, default(None)]
    pools: Required[common.Pools[KarpenterPoolSettings]]


def main() -> None:
    config = common.read_config(Config)
    pools = common.build_pools(
        config["pools"],
        lambda name, settings: KarpenterGpuNodePool(
            name,
            cluster_name=config["cluster_name"],
            node_role=config["node_role"],
            aws_role_arn=config["aws_role_arn"],
            **common.cluster_of(config),
            **settings,
        ),
    )
    common.install_operator(config, pools)
    common.export_pools(pools)
