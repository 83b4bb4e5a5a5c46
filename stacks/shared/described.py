"""Pools whose nodes something else made, and which the stack only describes."""

from collections.abc import Mapping
from functools import partial
from typing import Required

from gpufleet import Pool
from gpufleet.config import PlatformName, Pools, PoolSettings, build_pools
from stacks.shared import operator


class DescribedPool(PoolSettings, total=False):
    platform: PlatformName


class DescribedConfig(operator.OperatorStackConfig, total=False):
    platform: Required[PlatformName]
    pools: Required[Pools[DescribedPool]]


def build(pools: Mapping[str, DescribedPool], platform: str, key: str = "pools") -> list[Pool]:
    """:param platform: For the pools that name none."""
    return build_pools(pools, partial(Pool, platform=platform), key)
