"""GPU node groups on an existing EKS cluster, the operator and, if asked for, an autoscaler."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, Required

import pulumi
from pydantic import Field

from gpufleet import EksClusterAutoscaler, EksGpuNodePool
from gpufleet.config import Pools, concealed, default, raise_together, read_config, unknown_name
from gpufleet.eks.autoscaler.settings import AutoscalerSettings
from gpufleet.eks.settings import EksPoolSettings
from stacks.shared import fleet, operator
from stacks.shared.members import by_name


class AutoscalerConfig(AutoscalerSettings, total=False):
    pools: Required[Annotated[Sequence[str], Field(min_length=1)]]


class Config(fleet.FleetConfig, total=False):
    cluster_name: Required[str]
    aws_role_arn: Annotated[str | None, default(None)]
    pools: Required[Pools[EksPoolSettings]]
    autoscaler: Annotated[AutoscalerConfig | None, default(None)]


def main() -> None:
    config = read_config(Config)
    autoscaler, pools = config["autoscaler"], config["pools"]
    raise_together(
        unknown_name("autoscaler.pools", name, "one of the stack's own pools", pools)
        for name in (autoscaler["pools"] if autoscaler else ())
        if name not in pools
    )
    group = partial(
        EksGpuNodePool, cluster_name=config["cluster_name"], aws_role_arn=config["aws_role_arn"]
    )
    members = fleet.deploy(config, pools, group, "eks-ubuntu")
    if autoscaler:
        _install_autoscaler(config, autoscaler, members)


def _install_autoscaler(config: Config, given: AutoscalerConfig, members: Sequence[Any]) -> None:
    built = {name: it for name, it in by_name(members).items() if isinstance(it, EksGpuNodePool)}
    args: Any = {**given, "pools": [built[name] for name in given["pools"] if name in built]}
    if not args["pools"]:
        return
    if given["registry"] is None:
        args["registry"] = config["operator"]["registry"]
        if not (given["registry_login"] or given["image_pull_secrets"]):
            args["registry_login"] = config["operator"]["registry_login"]
            args["image_pull_secrets"] = config["operator"]["image_pull_secrets"]
    autoscaler = EksClusterAutoscaler("autoscaler", **args, **operator.cluster_of(config))
    outputs = ("node_selector", "tolerations", "affinity", "namespace")
    pulumi.export("autoscaler", concealed({it: getattr(autoscaler, it) for it in outputs}))
