"""GPU node groups on an existing EKS cluster, and the operator."""

from collections.abc import Mapping
from typing import Annotated, Required

from gpufleet import EksGpuNodePool
from gpufleet.core.findings import Problems
from gpufleet.eks.settings import EksPoolSettings
from gpufleet.parts.arguments import default, strict_keys
from gpufleet.parts.pool_settings import bare_pools
from stacks import common


@strict_keys
class Config(common.OperatorStackConfig, total=False):
    cluster_name: Required[str]
    aws_role_arn: Annotated[str | None, default(None)]
    pools: Required[common.Pools[EksPoolSettings]]
    existing_pools: Annotated[Mapping[str, common.BarePoolConfig], default({})]


def main() -> None:
    config = common.read_config(Config)
    problems = Problems("The stack's config")
    existing = bare_pools(config["existing_pools"], "eks-ubuntu", problems, "existing_pools")
    problems.refuse_if_any()
    groups = common.build_pools(
        config["pools"],
        lambda name, settings: EksGpuNodePool(
            name,
            cluster_name=config["cluster_name"],
            aws_role_arn=config["aws_role_arn"],
            **settings,
        ),
    )
    common.install_operator(config, [*groups, *existing])
    common.export_pools([*groups, *existing])
