"""The operator, for GPU nodes that something else made."""

from typing import Required

from gpufleet import Pool
from gpufleet.arguments.pools import bare_pools
from gpufleet.arguments.validation import strict_keys
from gpufleet.core.catalog.platforms import PLATFORMS
from gpufleet.core.findings import Problems
from stacks import common


@strict_keys
class Config(common.OperatorStackConfig, total=False):
    platform: Required[str]
    pools: Required[common.Pools[common.BarePoolConfig]]


def described_pools(config: Config) -> list[Pool]:
    problems = Problems(common.subject())
    if config["platform"].lower() not in PLATFORMS:
        problems.add_unknown("platform", config["platform"], "a known platform", PLATFORMS)
        raise problems.refusal()
    pools = bare_pools(config["pools"], config["platform"], problems)
    problems.refuse_if_any()
    return pools


def main() -> None:
    config = common.read_config(Config)
    pools = described_pools(config)
    common.install_operator(config, pools)
    common.export_pools(pools)
