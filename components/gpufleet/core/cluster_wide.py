"""Operator settings that hold for a whole cluster, and what each pool needs them to be."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from gpufleet.core.platforms import Layer, Owner
from gpufleet.core.pool import Pool
from gpufleet.core.values import env_list


class Need(NamedTuple):
    key: str
    value: Any
    """None stands for the chart's default."""
    reason: str


def needs_of(pool: Pool) -> Iterator[Need]:
    """A setting that is not yielded makes no difference to the pool."""
    if not pool.runs_containers:
        return
    row = pool.platform
    own_driver = pool.owners[Layer.DRIVER] is not Owner.OPERATOR
    driver_dir = row.host_driver_dir if own_driver else None
    yield Need("hostPaths.driverInstallDir", driver_dir, f"The driver on {row.name} lives here.")
    if row.cdi is not None:
        yield Need("cdi.enabled", row.cdi, row.runtime_reason)
    if not pool.needs_operators(Layer.TOOLKIT):
        yield Need("toolkit.enabled", False, "The node image ships the container toolkit.")
        reason = f"The toolkit that {row.name} preinstalls registers this runtime."
        yield Need("operator.runtimeClass", row.host_runtime_class, reason)
        return
    yield Need("toolkit.enabled", None, "")
    yield Need(
        "toolkit.installDir",
        driver_dir if row.toolkit_beside_driver else None,
        f"This directory is writable on {row.name} and survives a reboot.",
    )
    yield Need("cdi.nriPluginEnabled", row.nri or None, row.runtime_reason)
    yield Need("toolkit.env", env_list(row.toolkit_env) or None, row.runtime_reason)
