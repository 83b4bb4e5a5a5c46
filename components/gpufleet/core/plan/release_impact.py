"""What a change to a release's values and drivers does to each pool that it already serves."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from gpufleet.core.catalog.drivers import is_release
from gpufleet.core.catalog.platforms import Layer
from gpufleet.core.chart.lines import CHART_NAME
from gpufleet.core.chart.placement import DRA_OPERANDS, DRIVER_ROLES, OPERANDS, Node, Placement
from gpufleet.core.chart.plugin_config import PluginConfig
from gpufleet.core.chart.values import KUBELET_ROOT, ChartValues
from gpufleet.core.kube.labels import PLUGIN_CONFIG
from gpufleet.core.kube.objects import Manifest
from gpufleet.core.kube.taints import GPU_TAINT, Taint, untolerated
from gpufleet.core.plan.changes import changed_keys, unless_empty
from gpufleet.core.plan.driver_changes import (
    AT_ONCE,
    PER_POOL,
    leaves_driver_loaded,
    renames_daemonset,
    replaces_pods_at_once,
    rolls_out,
    with_defaults,
)
from gpufleet.core.plan.impact import NOT_KNOWN_YET, Effect, Impact, Step
from gpufleet.core.pools.pool import Pool, Workload
from gpufleet.core.values import (
    NFD,
    Opaque,
    Unknown,
    holds,
    is_in,
    leaves,
    lookup,
    mappings_in,
    without,
)
from gpufleet.core.versions import line_of

# In these tables a path stands for everything below it too.
_REACHES_NO_POD = """
    daemonsets.updateStrategy daemonsets.rollingUpdate dcgmExporter.serviceMonitor
    dcgmExporter.service devicePlugin.config.create devicePlugin.config.data
    driver.upgradePolicy upgradePolicy
"""
_REACHES_EVERY_OPERAND = """
    daemonsets hostPaths cdi mig validator operator.runtimeClass sandboxWorkloads
"""
_RESTARTS_NFD_WORKERS = f"""
    {NFD}.image {NFD}.imagePullSecrets {NFD}.priorityClassName {NFD}.worker.annotations
    {NFD}.worker.labels {NFD}.worker.livenessProbe {NFD}.worker.priorityClassName
    {NFD}.worker.readinessProbe {NFD}.worker.resources {NFD}.worker.tolerations
"""
# A changed value that is in none of these tables may evict GPU pods.
_LEAVES_GPU_PODS_RUNNING = f"""
    cdi daemonsets dcgm dcgmExporter devicePlugin.config draDriver gfd hostPaths mig
    nodeStatusExporter operator psa sandboxWorkloads.enabled toolkit.installDir validator
    {NFD}.gc {NFD}.prometheus {NFD}.master.resources {NFD}.master.tolerations
    {NFD}.master.annotations {NFD}.worker.daemonsetAnnotations {NFD}.worker.updateStrategy
    {_RESTARTS_NFD_WORKERS}
"""
_SAFE_TO_RESTART = "devicePlugin kataSandboxDevicePlugin migManager sandboxDevicePlugin toolkit"
_FIELDS_OF_EVERY_OPERAND = """
    args enabled env hostNetwork image imagePullPolicy imagePullSecrets repository resources version
"""
_PLUGIN_CONFIG = "devicePlugin.config"
_INSTALLS_THE_SHARED_DRIVER = "driver gds gdrcopy vgpuManager"
_INSTALLS_EVERY_DRIVER = f"hostPaths.rootFS {PER_POOL}"
_REACHES_THE_DEFAULT_DRIVER = """
    driver gds gdrcopy daemonsets.annotations daemonsets.labels daemonsets.tolerations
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

    def rolls_out(self, pool: Pool) -> bool:
        """Whether the upgrade controller replaces the pool's outdated driver pods."""
        is_vgpu_host = bool(pool.vgpu_manager_image)
        return not is_vgpu_host and rolls_out(self.chart_values, self.drivers.get(pool.name))

    def not_tolerated(self, pool: Pool, taints: Sequence[Taint]) -> list[Taint]:
        """Returns the taints that would evict at least one of its pods from the pool's nodes."""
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


def impacts_between(
    old: Installed, new: Installed, pools: Sequence[Pool], also_changed: Iterable[str]
) -> Iterator[Impact]:
    """Yields what going from `old` to `new` does to these pools, which both of them serve."""
    changed = _changed_values(old, new, pools, also_changed)
    placement = old.placement(pools)
    # Only a value that may do harm needs to know which operands are about to start.
    is_risky = new.chart == CHART_NAME and any(not _is_mild(it.key) for it in changed)
    coming = new.placement(pools) if is_risky else placement
    for pool in pools:
        roles, later = (_roles_on(pool, it) for it in (placement, coming))
        had_driver = (
            pool.name in old.drivers
            or not roles.isdisjoint(DRIVER_ROLES)
            or (has_driver(pool) and old.existing_drivers)
        )
        if setting := _moved_by(old, new):
            impact = reinstall_impact(pool, f"a new `{setting}` reinstalls the release")
            # An NVIDIADriver's pods outlive the Helm release, unless a hook deletes the CRDs.
            may_stay = setting == "release_name" and pool.name in old.drivers
            step = Step.of(setting, old.identity, new.identity)
            yield impact._replace(is_certain=not (may_stay and has_driver(pool)), step=step)
        # After a failed install, a pool can lack the NVIDIADriver that it was meant to have.
        gets_its_first = placement.uses_driver_crd and not had_driver
        yield from _chart_impacts(old, new, pool)
        if not gets_its_first and (has_driver(pool) or (had_driver and new.chart == CHART_NAME)):
            yield from _driver_impacts(old, new, pool, changed)
        if new.chart == CHART_NAME:
            yield from _sharing_impacts(old, new, pool, changed) if "device-plugin" in roles else ()
            yield from _value_impacts(old, pool, changed, roles, later)
        elif changed:
            yield changed[0].impact(pool.name, Effect.RESTARTS_OPERANDS, "the value")


def waits_for_restart(old: Installed, new: Installed, pools: Sequence[Pool]) -> Iterator[Pool]:
    """Yields the pools whose driver changes, and whose running driver pods stay as they are."""
    changed = _changed_values(old, new, pools, ())
    for pool in pools:
        if has_driver(pool) and not new.rolls_out(pool):
            fields = [it.key for it in _driver_fields(old, new, pool, changed)]
            fields = [it for it in fields if not is_in(it, _REACHES_NO_POD)]
            gets_its_own = pool.name in new.drivers.keys() - old.drivers.keys()
            if gets_its_own:
                is_waiting = _moves_gradually(old)
            else:
                is_waiting = bool(fields) and not any(map(replaces_pods_at_once, fields))
            if is_waiting:
                yield pool


def has_driver(pool: Pool) -> bool:
    """Whether the operator installs the pool's driver, or its vGPU manager."""
    return pool.needs_operators(Layer.DRIVER) or bool(pool.vgpu_manager_image)


def reinstall_impact(pool: Pool, cause: str) -> Impact:
    """Returns what removing the release and installing it again does to a pool."""
    effect = Effect.EVICTS_GPU_PODS if has_driver(pool) else Effect.RESTARTS_OPERANDS
    return Impact(pool.name, effect, cause)


class _Change(NamedTuple):
    key: str
    is_known: bool
    step: Step

    def impact(self, pool: str, effect: Effect, whose: str) -> Impact:
        cause = f"{whose} `{self.key}` {'changed' if self.is_known else NOT_KNOWN_YET}"
        return Impact(pool, effect, cause, step=self.step).pending(not self.is_known)

    def may_evict(self, pool: str, whose: str, more: str = "") -> Impact:
        impact = self.impact(pool, Effect.EVICTS_GPU_PODS, whose)
        return impact._replace(cause=impact.cause + more, is_certain=False)


def _changed_values(
    old: Installed, new: Installed, pools: Sequence[Pool], also_changed: Iterable[str]
) -> list[_Change]:
    """Returns the changes to the values that can reach a pod."""
    keys = sorted({*changed_keys(old.values, new.values), *also_changed})
    if new.chart == CHART_NAME:
        # Writing out a default changes nothing, unless the default image is OLM's own.
        before, after = old.chart_values, new.chart_values
        is_olm = any(pool.platform.uses_olm for pool in pools)
        keys = [
            key
            for key in keys
            if key not in after.keys
            or unless_empty(before.get(key)) != unless_empty(after.get(key))
            or (is_olm and key == "driver.version")
        ]
    reaching = [key for key in keys if not is_in(key, _REACHES_NO_POD)]
    return _changes(reaching, old.values, new.values)


def _changes(keys: Iterable[str], old: Any, new: Any) -> list[_Change]:
    before, after = (dict(leaves(it)) if isinstance(it, Mapping) else {} for it in (old, new))
    return [_change(key, before.get(key), after.get(key)) for key in keys]


def _change(key: str, old: Any, new: Any) -> _Change:
    return _Change(key, not holds(new, Unknown), Step.of(key, old, new))


def _roles_on(pool: Pool, placement: Placement) -> set[str]:
    return {operand.role for operand in placement.operands(placement.nodes[pool.name])}


def _sections_of(roles: Collection[str]) -> set[str]:
    """Returns the sections of the values that set up the operands with these roles."""
    return {it.component for it in (*OPERANDS, *DRA_OPERANDS) if it.component and it.role in roles}


def _is_mild(key: str) -> bool:
    """Whether changing this value leaves GPU pods running, or another comparison judges it."""
    section, _, rest = key.partition(".")
    if section in _SAFE_TO_RESTART.split() and is_in(rest, _FIELDS_OF_EVERY_OPERAND):
        return True
    return is_in(key, f"{_LEAVES_GPU_PODS_RUNNING} {_INSTALLS_THE_SHARED_DRIVER}")


def _value_impacts(
    old: Installed, pool: Pool, changed: Iterable[_Change], roles: set[str], later: set[str]
) -> Iterator[Impact]:
    """Yields a restart for each value that reaches an operand, or worse if it may do harm."""
    running = _sections_of(roles) - {"driver"}
    running |= {"draDriver"} if old.chart_values.uses_dra else set()
    # The exporter is told whether it has a DCGM of its own to connect to.
    running |= {"dcgm.enabled"} if "dcgmExporter" in running else set()
    running |= {KUBELET_ROOT} if running & {"dcgmExporter", "draDriver"} else set()
    if old.chart_values.on("nfd.enabled"):
        running |= {_RESTARTS_NFD_WORKERS}
    # A GPU of an unknown model may be capable of MIG.
    present = _sections_of(roles | later | (set() if pool.gpus else {"mig-manager"}))
    absent = {operand.component for operand in OPERANDS} - present
    for change in changed:
        if _restarts(change.key, running):
            yield change.impact(pool.name, Effect.RESTARTS_OPERANDS, "the value")
        if not _is_mild(change.key) and change.key.partition(".")[0] not in absent:
            yield change.may_evict(pool.name, "the value", ", and is not known to be harmless")


def _restarts(key: str, sections: Iterable[str]) -> bool:
    """Whether changing this value restarts an operand that one of these sections sets up."""
    shared = "" if key == KUBELET_ROOT else _REACHES_EVERY_OPERAND
    return is_in(key, " ".join([shared, *sections]))


def _sharing_impacts(
    old: Installed, new: Installed, pool: Pool, changed: Sequence[_Change]
) -> Iterator[Impact]:
    """Compares the entry of the device plugin's configuration that the pool's nodes use."""
    # Nodes that are never relabelled keep their entry's name after the pool stops sharing.
    own = None if pool.relabels_nodes else pool.plugin_entry
    was_used = own and isinstance(_plugin_entry(old.values, own), str)
    label = pool.node_labels.get(PLUGIN_CONFIG, own if was_used else None)
    before, after = (_plugin_entry(it.values, label) for it in (old, new))
    # A label that gpufleet derived for a new entry follows `sharing`, which the pool watches.
    is_own_edit = label and before is None and PLUGIN_CONFIG not in pool.labels
    restarting = [it for it in changed if _restarts(it.key, ["devicePlugin"])]
    if restarting and isinstance(before, str) and not _only_slices_time(before):
        yield restarting[0].may_evict(pool.name, "the value", ", which restarts MPS")
    if is_own_edit or not changed_keys(before, after):
        return
    change = _change(_PLUGIN_CONFIG, before, after)
    if all(map(_only_slices_time, (before, after))):
        yield change.impact(pool.name, Effect.RESTARTS_OPERANDS, "its entry in")
    else:
        yield change.may_evict(pool.name, "its entry in")


def _plugin_entry(values: Mapping[str, Any], label: str | None) -> Any:
    """Returns the entry's text, or where to find it if the values do not hold it."""
    config = lookup(values, _PLUGIN_CONFIG) or {}
    if not isinstance(config, Mapping):
        return config
    name, data = label or config.get("default"), config.get("data") or {}
    if config.get("create") and isinstance(data, Mapping) and not isinstance(name, Opaque):
        return data.get(name)
    return [config["name"], name, data] if config.get("name") else None


def _only_slices_time(entry: Any) -> bool:
    return entry is None or (isinstance(entry, str) and not PluginConfig(entry).resources("mps"))


def _moved_by(old: Installed, new: Installed) -> str | None:
    if old.namespace not in (None, new.namespace):
        return "namespace"
    return "release_name" if (old.name or old.chart) != (new.name or new.chart) else None


def _chart_impacts(old: Installed, new: Installed, pool: Pool) -> Iterator[Impact]:
    is_other_line = line_of(old.version) != line_of(new.version)
    # OLM follows a line's channel, whichever of its versions is named.
    if old.version == new.version or (pool.platform.uses_olm and not is_other_line):
        return
    change = f"the chart goes from {old.version} to {new.version}"
    yield Impact(pool.name, Effect.RESTARTS_OPERANDS, change)
    if new.chart != CHART_NAME or not pool.needs_operators(Layer.DRIVER):
        return
    values, line = new.chart_values, new.chart_values.line
    is_shared = not values.on("driver.nvidiaDriverCRD.enabled")
    has_own_policy = line.has_upgrade_policy_per_driver and not is_shared
    if not is_shared and renames_daemonset(pool.os, old.chart_values.line, line):
        cause = f"{change}, whose operator replaces the driver for {pool.os} {AT_ONCE}"
        yield Impact(pool.name, Effect.EVICTS_GPU_PODS, cause)
    elif new.rolls_out(pool):
        # Each line has a new driver manager, whose image is part of the driver's installation.
        # The shared driver's pod also carries the chart's version in a label.
        is_certain = is_other_line or (is_shared and not line.restarts_driver_in_place)
        is_pinned = not is_shared or lookup(new.values, "driver.version")
        action = "reloads the same driver" if is_pinned else "installs its own default driver"
        cause = f"{change}, and the operator then {action}, one node at a time"
        yield Impact(pool.name, Effect.EVICTS_GPU_PODS, cause, is_certain, is_rollout=True)
    elif has_own_policy and not old.chart_values.line.has_upgrade_policy_per_driver:
        cause = f"{change}, whose operator starts before the driver has its `autoUpgrade: false`"
        yield Impact(pool.name, Effect.EVICTS_GPU_PODS, cause, is_certain=False)


def _driver_impacts(
    old: Installed, new: Installed, pool: Pool, changed: Sequence[_Change]
) -> Iterator[Impact]:
    if (pool.name in old.drivers) != (pool.name in new.drivers):
        yield from _move_impacts(old, new, pool)
        return
    for field in _driver_fields(old, new, pool, changed):
        if not (effect := driver_effect(field.key, new)):
            continue
        impact = field.impact(pool.name, effect, "its driver's")
        is_gradual = field.key == PER_POOL and _moves_gradually(old)
        if replaces_pods_at_once(field.key) and not is_gradual:
            yield impact
        # Helm changes a value before the pool's NVIDIADriver gets its new policy.
        elif new.rolls_out(pool) or (
            field.key == "hostPaths.rootFS" and pool.name in old.drivers and old.rolls_out(pool)
        ):
            yield impact._replace(is_rollout=effect is Effect.EVICTS_GPU_PODS)


def _move_impacts(old: Installed, new: Installed, pool: Pool) -> Iterator[Impact]:
    """Judges a pool that gets an NVIDIADriver of its own, or loses it."""
    before, after = old.drivers.get(pool.name), new.drivers.get(pool.name)
    # A version from the values may be a secret.
    version = None if lookup(new.values, "driver.version") else lookup(after, "version")
    gain = "it gets a driver of its own" + (f", {version}" if is_release(version) else "")
    # A new policy is the usual answer to a blocked rollout, and must not change its token.
    step = Step.of("driver", *(it and without(it, "upgradePolicy") for it in (before, after)))
    impact = Impact(pool.name, Effect.EVICTS_GPU_PODS, gain, step=step)
    if after is None:
        yield impact._replace(cause="it loses its own driver")
    elif _moves_gradually(old) and not pool.vgpu_manager_image:
        yield from [impact._replace(is_rollout=True)] if new.rolls_out(pool) else ()
    elif has_shared_driver(old) or old.chart_values.has_default_driver:
        yield impact._replace(cause=f"{gain}, {AT_ONCE}")
    else:
        yield impact


def _moves_gradually(old: Installed) -> bool:
    """Whether its driver pods stay when NVIDIADrivers take over. Only the shared driver's do."""
    return has_shared_driver(old) and old.chart_values.line.moves_drivers_gradually


def has_shared_driver(release: Installed) -> bool:
    return release.chart_values.on("driver.enabled") and not release.chart_values.on(PER_POOL)


def _driver_fields(
    old: Installed, new: Installed, pool: Pool, changed: Sequence[_Change]
) -> list[_Change]:
    """Returns the changes to the driver of a pool that neither gets nor loses one of its own."""
    fields = [it for it in changed if is_in(it.key, _INSTALLS_EVERY_DRIVER)]
    if (own := new.drivers.get(pool.name)) is None:
        shared = (it for it in changed if _reaches_charts_driver(it.key, old, new, pool))
        fields += [it._replace(key=re.sub(r"^(driver|daemonsets)\.", "", it.key)) for it in shared]
    elif isinstance(own, Mapping):
        before = with_defaults(old.drivers.get(pool.name), new.chart_values)
        after = with_defaults(own, new.chart_values)
        fields += _changes(changed_keys(before, after), before, after)
    return fields


def _reaches_charts_driver(key: str, old: Installed, new: Installed, pool: Pool) -> bool:
    """Whether a value is part of the shared driver, or of the chart's default NVIDIADriver."""
    if key == PER_POOL:
        return False  # It is among the values that reach every driver.
    if not new.chart_values.on(PER_POOL):
        own = "vgpuManager" if pool.workload is Workload.VGPU else "driver gds gdrcopy"
        return is_in(key, f"{own} daemonsets") and not is_in(key, "driver.nvidiaDriverCRD")
    if old.chart_values.has_default_driver or new.chart_values.has_default_driver:
        return is_in(key, _REACHES_THE_DEFAULT_DRIVER)
    # The operator takes these for any NVIDIADriver that names no manager of its own.
    return is_in(key, "driver.manager.repository driver.manager.image driver.manager.version")


def driver_effect(field: str, release: Installed) -> Effect | None:
    """Returns what a change to one field of a driver does, once it reaches that driver's pods."""
    if is_in(field, _REACHES_NO_POD):
        return None
    is_mild = leaves_driver_loaded(field, release.chart_values.line)
    return Effect.RESTARTS_OPERANDS if is_mild else Effect.EVICTS_GPU_PODS
