"""GPU node groups on an existing EKS cluster, and the operator."""

from typing import Annotated, Required

from gpufleet import EksGpuNodePool
from gpufleet.eks.settings import EksPoolSettings
from gpufleet.parts.arguments import default, strict_keys
from stacks import common


@strict_keys
class Config(common.OperatorStackConfig, total=False):
    cluster_name: Required[str]
    aws_role_arn: Annotated[str | None, default(None)]
    pools: Required[common.Pools[EksPoolSettings]]


def main() -> None:
    config = common.read_config(Config)
    pools = common.build_pools(
        config["pools"],
        lambda name, settings: EksGpuNodePool(
            name,
            cluster_name=config["cluster_name"],
            aws_role_arn=config["aws_role_arn"],
            **settings,
        ),
    )
    common.install_operator(config, pools)
    common.export_pools(pools)
