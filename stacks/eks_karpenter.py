"""Karpenter node pools on an existing EKS cluster, and the operator."""

from functools import partial
from typing import Annotated, Required

from gpufleet import KarpenterGpuNodePool
from gpufleet.config import Pools, default, read_config
from gpufleet.karpenter.settings import KarpenterPoolSettings
from stacks.shared import fleet, operator


class Config(fleet.FleetConfig, total=False):
    cluster_name: Required[str]
    node_role: Required[str]
    aws_role_arn: Annotated[str | None, default(None)]
    pools: Required[Pools[KarpenterPoolSettings]]


def main() -> None:
    config = read_config(Config)
    pool = partial(
        KarpenterGpuNodePool,
        cluster_name=config["cluster_name"],
        node_role=config["node_role"],
        aws_role_arn=config["aws_role_arn"],
        **operator.cluster_of(config),
    )
    fleet.deploy(config, config["pools"], pool, "eks-ubuntu")
