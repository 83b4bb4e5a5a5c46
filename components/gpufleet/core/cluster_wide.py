"""Operator settings that hold for a whole cluster, and what each pool needs them to be."""

from collections.abc import Iterator

from gpufleet.core.platforms import Layer, Owner
from gpufleet.core.pool import Pool
from gpufleet.core.values import Setting, env_list


def needs_of(pool: Pool) -> Iterator[Setting]:
    """A setting that is not yielded makes no difference to the pool."""
    if not pool.runs_containers:
        return
    row = pool.platform
    own_driver = pool.owners[Layer.DRIVER] is not Owner.OPERATOR
    driver_dir = row.host_driver_dir if own_driver else None
    yield Setting("hostPaths.driverInstallDir", driver_dir, f"The driver on {row.name} lives here.")
    if row.cdi is not None:
        yield Setting("cdi.enabled", row.cdi, row.runtime_reason)
    if not pool.needs_operators(Layer.TOOLKIT):
        yield Setting("toolkit.enabled", False, "The node image ships the container toolkit.")
        reason = f"The toolkit that {row.name} preinstalls registers this runtime."
        yield Setting("operator.runtimeClass", row.host_runtime_class, reason)
        return
    yield Setting("toolkit.enabled", None, "")
    yield Setting(
        "toolkit.installDir",
        driver_dir if row.toolkit_beside_driver else None,
        f"This directory is writable on {row.name} and survives a reboot.",
    )
    yield Setting("cdi.nriPluginEnabled", row.nri or None, row.runtime_reason)
    yield Setting("toolkit.env", env_list(row.toolkit_env) or None, row.runtime_reason)
