"""Operator settings that hold for a whole cluster, and what each pool needs them to be."""

from collections.abc import Iterator, Sequence

from gpufleet.core.catalog.platforms import Layer, Owner
from gpufleet.core.kube import labels
from gpufleet.core.pools.pool import Pool
from gpufleet.core.values import Setting, env_list


def needs(pools: Sequence[Pool], *, has_nri: bool) -> Iterator[tuple[Pool, Setting]]:
    """Yields the settings that each pool needs. It works with any value of the others.

    :param has_nri: Whether the chart has the NRI plugin.
    """
    has_toolkit = any(pool.needs_operators(Layer.TOOLKIT) for pool in pools)
    for pool in pools:
        if pool.runs_containers:
            yield from ((pool, need) for need in _needs_of(pool, has_toolkit, has_nri))


def _needs_of(pool: Pool, cluster_has_toolkit: bool, has_nri: bool) -> Iterator[Setting]:
    row = pool.platform
    own_driver = pool.owners[Layer.DRIVER] is not Owner.OPERATOR
    driver_dir = row.host_driver_dir if own_driver else None
    yield Setting("hostPaths.driverInstallDir", driver_dir, f"The driver on {row.name} lives here.")
    if row.offers_own_plugin:
        is_on = False if pool.cloud_plugin else None
        yield Setting("devicePlugin.enabled", is_on, "The cloud runs its own device plugin.")
    if strategy := pool.sharing.mig_strategy:
        yield Setting("mig.strategy", strategy, "Slices are advertised under their profile's name.")
    if row.cdi is not None:
        yield Setting("cdi.enabled", row.cdi, row.runtime_reason)
    if not pool.needs_operators(Layer.TOOLKIT):
        yield from _with_own_toolkit(pool, cluster_has_toolkit)
        return
    yield Setting("toolkit.enabled", None, "")
    yield Setting("operator.runtimeClass", None, "")
    reason = f"This directory is writable on {row.name} and survives a reboot."
    yield Setting("toolkit.installDir", driver_dir if row.toolkit_beside_driver else None, reason)
    uses_nri = row.nri and has_nri
    if uses_nri:
        yield Setting("cdi.enabled", True, row.runtime_reason)
    yield Setting("cdi.nriPluginEnabled", uses_nri or None, row.runtime_reason)
    reason = f"Without NRI, the toolkit must find {row.name}'s containerd."
    variables = env_list(row.toolkit_variables(has_nri=has_nri))
    yield Setting("toolkit.env", variables or None, reason if row.nri else row.runtime_reason)


def _with_own_toolkit(pool: Pool, cluster_has_toolkit: bool) -> Iterator[Setting]:
    row = pool.platform
    reason = f"The toolkit that {row.name} preinstalls registers this runtime."
    yield Setting("operator.runtimeClass", row.host_runtime_class, reason)
    if not (cluster_has_toolkit and labels.TOOLKIT_OPT_OUT.items() <= pool.node_labels.items()):
        yield Setting("toolkit.enabled", False, "The node image ships the container toolkit.")
    elif pool.needs_operators(Layer.DEVICE_PLUGIN):
        reason = f"CDI would point pool {pool.name!r} at a hook of the operator's toolkit."
        yield Setting("cdi.enabled", False, reason)
