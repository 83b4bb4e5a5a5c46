"""GPU node groups on an existing EKS cluster, and the operator."""

from functools import partial
from typing import Annotated, Required

from gpufleet import EksGpuNodePool
from gpufleet.arguments.validation import default, strict_keys
from gpufleet.eks.settings import EksPoolSettings
from stacks import common, fleet


@strict_keys
class Config(fleet.FleetConfig, total=False):
    cluster_name: Required[str]
    aws_role_arn: Annotated[str | None, default(None)]
    pools: Required[common.Pools[EksPoolSettings]]


def main() -> None:
    config = common.read_config(Config)
    group = partial(
        EksGpuNodePool, cluster_name=config["cluster_name"], aws_role_arn=config["aws_role_arn"]
    )
    groups = {name: partial(group, name, **settings) for name, settings in config["pools"].items()}
    fleet.deploy(config, groups, "eks-ubuntu")
