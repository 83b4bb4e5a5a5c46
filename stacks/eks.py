"""GPU node groups on an existing EKS cluster, and the operator."""

from functools import partial
from typing import Annotated, Required

from gpufleet import EksGpuNodePool
from gpufleet.config import Pools, default, read_config
from gpufleet.eks.settings import EksPoolSettings
from stacks.shared import fleet


class Config(fleet.FleetConfig, total=False):
    cluster_name: Required[str]
    aws_role_arn: Annotated[str | None, default(None)]
    pools: Required[Pools[EksPoolSettings]]


def main() -> None:
    config = read_config(Config)
    group = partial(
        EksGpuNodePool, cluster_name=config["cluster_name"], aws_role_arn=config["aws_role_arn"]
    )
    fleet.deploy(config, config["pools"], group, "eks-ubuntu")
