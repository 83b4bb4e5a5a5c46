"""What a change to a release's values and drivers does to each pool that it already serves."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gpufleet.core.catalog.drivers import is_release
from gpufleet.core.catalog.platforms import Layer
from gpufleet.core.chart.lines import CHART_NAME
from gpufleet.core.chart.placement import DRA_OPERANDS, DRIVER_ROLES, OPERANDS, Node, Placement
from gpufleet.core.chart.values import ChartValues
from gpufleet.core.kube.objects import Manifest
from gpufleet.core.kube.taints import GPU_TAINT, Taint, untolerated
from gpufleet.core.plan.impact import Effect, Impact, holds
from gpufleet.core.pools.pool import Pool
from gpufleet.core.values import Opaque, is_in, leaves, lookup, mappings_in
from gpufleet.core.versions import line_of

# In these tables a path stands for everything below it too.
_REACHES_NO_POD = """
    daemonsets.updateStrategy daemonsets.rollingUpdate dcgmExporter.serviceMonitor
    dcgmExporter.service devicePlugin.config.create devicePlugin.config.data migManager.config.data
    driver.upgradePolicy driver.nvidiaDriverCRD upgradePolicy
"""
_REACHES_EVERY_OPERAND = """
    daemonsets hostPaths cdi mig validator operator.runtimeClass sandboxWorkloads
"""
_INSTALLS_THE_SHARED_DRIVER = "driver gds gdrcopy vgpuManager"
_INSTALLS_EVERY_DRIVER = "hostPaths.rootFS"
# These fields of a driver are in its pod, but not in the digest that decides on a reinstall.
_LEAVES_THE_DRIVER_LOADED = """
    tolerations labels annotations priorityClassName resources imagePullPolicy imagePullSecrets
    hostNetwork startupProbe livenessProbe readinessProbe manager.imagePullPolicy
"""


@dataclass(frozen=True)
class Installed:
    """A release as it is deployed, or as the program wants it."""

    chart: str
    version: str
    namespace: str | None
    values: Mapping[str, Any]
    drivers: Mapping[str, Any]
    """The spec of each pool's own NVIDIADriver, by the pool's name."""
    name: str | None = None
    """The Helm release's name, if it is not the chart's."""
    existing_drivers: bool = False

    @property
    def identity(self) -> tuple[str | None, str, str]:
        return self.namespace, self.name or self.chart, self.version

    @cached_property
    def chart_values(self) -> ChartValues:
        return ChartValues(self.values, self.version)

    def placement(self, pools: Sequence[Pool]) -> Placement:
        own = ((pool.name, self.drivers.get(pool.name)) for pool in pools)
        objects: list[Manifest] = [
            {"kind": "NVIDIADriver", "metadata": {"name": name}, "spec": spec} for name, spec in own
        ]
        return Placement(self.chart_values, map(Node.of, pools), objects)

    def not_tolerated(self, pool: Pool, taints: Sequence[Taint]) -> list[Taint]:
        """The taints that would evict at least one of its pods from the pool's nodes."""
        if self.chart != CHART_NAME:
            lists: list[Any] = [
                mappings_in(self.values.get("tolerations")) or [GPU_TAINT.toleration]
            ]
        else:
            placement = self.placement([pool])
            node = placement.nodes[pool.name]
            daemonsets = filter(None, [*placement.operands(node), placement.nfd_worker(node)])
            lists = [daemonset.tolerations for daemonset in daemonsets]
        return [taint for taint in taints if any(untolerated([taint], it) for it in lists)]


def release_impacts(old: Installed, new: Installed, pools: Sequence[Pool]) -> Iterator[Impact]:
    """:param pools: Those that both serve."""
    changed = [
        key for key in changed_keys(old.values, new.values) if not is_in(key, _REACHES_NO_POD)
    ]
    if new.chart == CHART_NAME:
        # Writing out a default changes nothing, unless the default image is OLM's own.
        before, after = old.chart_values, new.chart_values
        is_olm = any(pool.platform.uses_olm for pool in pools)
        changed = [
            key
            for key in changed
            if key not in after.keys
            or before.get(key) != after.get(key)
            or (is_olm and key == "driver.version")
        ]
    placement = old.placement(pools)
    for pool in pools:
        roles = {operand.role for operand in placement.operands(placement.nodes[pool.name])}
        has_driver = pool.needs_operators(Layer.DRIVER) or bool(pool.vgpu_manager_image)
        had_driver = (
            pool.name in old.drivers
            or not roles.isdisjoint(DRIVER_ROLES)
            or (has_driver and old.existing_drivers)
        )
        if setting := _moved_by(old, new):
            effect = Effect.EVICTS_GPU_PODS if has_driver else Effect.RESTARTS_OPERANDS
            yield Impact(pool.name, effect, f"a new `{setting}` reinstalls the release")
        # After a failed install, a pool can lack the NVIDIADriver that it was meant to have.
        gets_its_first = placement.uses_driver_crd and not had_driver
        yield from _chart_impacts(old, new, pool)
        if not gets_its_first and (has_driver or (had_driver and new.chart == CHART_NAME)):
            yield from _driver_impacts(old, new, pool.name, changed)
        running = (it for it in (*OPERANDS, *DRA_OPERANDS) if it.role in roles)
        sections = [it.component for it in running if it.component]
        sections += ["draDriver"] if placement.values.uses_dra else []
        restarting = " ".join([_REACHES_EVERY_OPERAND, *(s for s in sections if s != "driver")])
        for key in changed:
            if new.chart != CHART_NAME or is_in(key, restarting):
                yield Impact(pool.name, Effect.RESTARTS_OPERANDS, f"the value `{key}` changed")
                break


def _moved_by(old: Installed, new: Installed) -> str | None:
    if old.namespace not in (None, new.namespace):
        return "namespace"
    return "release_name" if (old.name or old.chart) != (new.name or new.chart) else None


def _chart_impacts(old: Installed, new: Installed, pool: Pool) -> Iterator[Impact]:
    is_other_line = line_of(old.version) != line_of(new.version)
    # OLM follows a line's channel, whichever of its releases is named.
    if old.version == new.version or (pool.platform.uses_olm and not is_other_line):
        return
    change = f"the chart goes from {old.version} to {new.version}"
    yield Impact(pool.name, Effect.RESTARTS_OPERANDS, change)
    if new.chart != CHART_NAME or not pool.needs_operators(Layer.DRIVER):
        return
    values, line = new.chart_values, new.chart_values.line
    is_shared = not values.on("driver.nvidiaDriverCRD.enabled")
    has_own_policy = line.has_upgrade_policy_per_driver and not is_shared
    if values.on("sandboxWorkloads.enabled") and not has_own_policy:
        return  # The operator then leaves running driver pods as they are.
    if values.on("driver.upgradePolicy.autoUpgrade"):
        # Each line has a new driver manager, whose image is part of the driver's installation.
        # The shared driver's pod also carries the chart's version in a label.
        is_certain = is_other_line or (is_shared and not line.restarts_driver_in_place)
        is_pinned = not is_shared or lookup(new.values, "driver.version")
        action = "reloads the same driver" if is_pinned else "installs its own default driver"
        cause = f"{change}, and the operator then {action}, one node at a time"
        yield Impact(pool.name, Effect.EVICTS_GPU_PODS, cause, is_certain)
    elif has_own_policy and not old.chart_values.line.has_upgrade_policy_per_driver:
        cause = f"{change}, whose operator starts before the driver has its `autoUpgrade: false`"
        yield Impact(pool.name, Effect.EVICTS_GPU_PODS, cause, is_certain=False)


def _driver_impacts(
    old: Installed, new: Installed, pool: str, changed: Sequence[str]
) -> Iterator[Impact]:
    before, after = old.drivers.get(pool), new.drivers.get(pool)
    if (before is None) != (after is None):
        version = lookup(after, "version")
        gain = "it gets a driver of its own" + (f", {version}" if is_release(version) else "")
        cause = gain if after else "it loses its own driver"
        yield Impact(pool, Effect.EVICTS_GPU_PODS, cause)
        return
    fields = [key for key in changed if is_in(key, _INSTALLS_EVERY_DRIVER)]
    if after is None:
        shared = (key for key in changed if is_in(key, _INSTALLS_THE_SHARED_DRIVER))
        fields += [key.removeprefix("driver.") for key in shared]
    elif isinstance(before, Mapping) and isinstance(after, Mapping):
        fields += changed_keys(before, after)
    yield from driver_field_impacts(pool, fields, new, "its driver's `{}` changed")


def driver_field_impacts(
    pool: str, fields: Iterable[str], release: Installed, cause: str
) -> Iterator[Impact]:
    """:param cause: Has `{}` where the field's name goes."""
    for field in fields:
        if not is_in(field, _REACHES_NO_POD):
            stays = release.chart_values.line.restarts_driver_in_place
            is_mild = stays and is_in(field, _LEAVES_THE_DRIVER_LOADED)
            effect = Effect.RESTARTS_OPERANDS if is_mild else Effect.EVICTS_GPU_PODS
            yield Impact(pool, effect, cause.format(field))


def changed_keys(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """The paths at which the two differ. A value that is hidden in either counts as unchanged."""
    before, after = dict(leaves(old)), dict(leaves(new))
    hidden = " ".join(
        key for key, value in (*before.items(), *after.items()) if holds(value, Opaque)
    )
    differing = (k for k in before | after if _stated(before.get(k)) != _stated(after.get(k)))
    return sorted(key for key in differing if not is_in(key, hidden))


def _stated(value: Any) -> Any:
    """Pulumi's state keeps neither a null nor, in some places, an empty list or mapping."""
    return None if value in ([], {}) else value
