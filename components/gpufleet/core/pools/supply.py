"""How many GPUs a pool can have, and how its machines are paid for."""

from collections.abc import Sequence
from typing import NamedTuple

from gpufleet.core.catalog.aws_instances import INSTANCES
from gpufleet.core.catalog.machines import machine_named
from gpufleet.core.pools.pool import Pool


class Supply(NamedTuple):
    """What only the component that makes a pool's nodes knows about them."""

    capacity_types: Sequence[str] = ()
    gpu_limit: int | None = None
    """The most GPUs, for a pool that is limited by those and not by a number of nodes."""


def capacity_type(*, is_spot: object, reservation: object = None) -> Supply:
    """:param reservation: Its ID, which may be an Output."""
    return Supply(["reserved" if reservation is not None else "spot" if is_spot else "on-demand"])


class Span(NamedTuple):
    least: int
    most: int | None
    """None if it is not known."""

    def __str__(self) -> str:
        if self.most is None:
            return f"{self.least} or more" if self.least else "?"
        return str(self.most) if self.least == self.most else f"{self.least} to {self.most}"


def gpus_per_node(pool: Pool) -> Span:
    """`gpu_count` is that of the pool's smallest machine, and another may have more."""
    if not pool.gpu_count:
        return Span(1, None)
    # Karpenter also takes a family of types, such as g6.
    families = (
        it for name, it in INSTANCES.items() if name.partition(".")[0] in pool.machine_types
    )
    named = filter(None, map(machine_named, pool.machine_types if pool.machine_types[1:] else ()))
    counts = [*(it.gpu_count for it in families), *(it.gpu_count for it in named)]
    return Span(pool.gpu_count, max([pool.gpu_count, *counts]))


def nodes_in(pool: Pool) -> Span:
    return Span(pool.min_size or 0, pool.max_size)


def gpus_in(pool: Pool, supply: Supply) -> Span:
    nodes, each = nodes_in(pool), gpus_per_node(pool)
    most = nodes.most and each.most and nodes.most * each.most
    return Span(nodes.least * each.least, supply.gpu_limit or most)
