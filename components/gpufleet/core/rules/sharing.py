"""The device plugin's configuration, which is how GPUs are shared, is valid and takes effect."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from gpufleet.core.chart.plugin_config import METHODS, PluginConfig
from gpufleet.core.chart.variables import list_strategies, plugin_mig_strategy
from gpufleet.core.kube import labels
from gpufleet.core.pools.sharing import mps_limit
from gpufleet.core.rules.base import Violation, error, set_value, warning
from gpufleet.core.rules.mig import mig_layout
from gpufleet.core.rules.subject import Site, Source, Subject
from gpufleet.core.text import did_you_mean, listed
from gpufleet.core.versions import is_before

_CREATE, _NAME, _DEFAULT, _DATA = (
    f"devicePlugin.config.{name}" for name in ("create", "name", "default", "data")
)


def _data(subject: Subject) -> Mapping[str, Any]:
    """The plugin ConfigMap's data. It is empty if the ConfigMap is neither created nor given."""
    return subject.config_map("devicePlugin.config")[1]


def _key_of(subject: Subject, entry: str) -> str:
    if subject.values.on(_CREATE):
        return _DATA
    part = f'"{entry}"' if "." in entry else entry
    return f"ConfigMap.{subject.values.get(_NAME)}.data.{part}"


def _selected(subject: Subject, site: Site) -> Any:
    return site.node.labels.get(labels.PLUGIN_CONFIG) or subject.values.get(_DEFAULT)


@error("sharing-config-invalid", names_pools=True)
def sharing_config_invalid(subject: Subject) -> Iterator[Violation]:
    """The device plugin cannot load an entry of its ConfigMap, so it crashes, or shares nothing, on
    each node that selects the entry. It is only a warning for an entry that no pool selects.

    Fix: Give `version: v1`, and under `sharing.timeSlicing` or `sharing.mps` a list of `resources`,
    each with a `name` and at least two `replicas`.
    """
    for name, config in subject.plugin_configs.items():
        users = [site.node.pool for site in subject.sites if _selected(subject, site) == name]
        for (mistake, fix), pool in product(config.mistakes(), users or [None]):
            message = f"The entry {name!r} {mistake}."
            yield Violation(_key_of(subject, name), message, fix, certain=bool(users), pool=pool)


@warning("sharing-key-ignored")
def sharing_key_ignored(subject: Subject) -> Iterator[Violation]:
    """The device plugin ignores a misspelt or misplaced key in its configuration. It also ignores
    `rename` and `devices` on a resource, and the top-level `resources`.

    Fix: Move or remove the key.
    """
    for name, config in subject.plugin_configs.items():
        for path, meant in config.ignored_keys():
            fix = f"Did you mean {meant}?" if meant else "Remove it."
            message = f"The plugin ignores {path} in the entry {name!r}."
            yield Violation(_key_of(subject, name), message, fix)


@error("sharing-config-unused")
def sharing_config_unused(subject: Subject, site: Site) -> Iterator[Violation]:
    """The chart drops the whole `devicePlugin.config` block when it has no `name`. It also ignores
    `data` without `create`, and a node uses no entry unless its label or `default` selects one;
    those two are warnings.

    Fix: Give the ConfigMap's name in `name`, and one of its entries in `default`.
    """
    values = subject.values
    if values.get(_DATA) and not values.on(_CREATE):
        message = f"{_DATA} is ignored while {_CREATE} is false."
        yield set_value(_CREATE, True, message, certain=False)
    if not site.operand("device-plugin"):
        return
    selected = _selected(subject, site)
    if selected and not values.get(_NAME) and not values.on(_CREATE):
        message = f"{selected!r} selects an entry, but no ConfigMap is named, so no GPU is shared."
        fix = f"Set {_NAME} to the ConfigMap's name, and {_DEFAULT} to one of its entries."
        yield Violation(_NAME, message, fix)
    elif (data := _data(subject)) and not selected and subject.source is Source.FILE:
        message = f"No entry applies to a node without the label {labels.PLUGIN_CONFIG}."
        fix = f"Label the nodes, or set {_DEFAULT} to one of: {listed(data)}."
        yield Violation(_DEFAULT, message, fix, certain=False)


@error("sharing-entry-missing")
def sharing_entry_missing(subject: Subject, site: Site) -> Iterator[Violation]:
    """A node's `nvidia.com/device-plugin.config` label, or `devicePlugin.config.default`, names an
    entry that the ConfigMap lacks. The plugin never starts there.

    Fix: Name an entry that exists.
    """
    data, selected = _data(subject), _selected(subject, site)
    if data and isinstance(selected, str) and selected and selected not in data:
        by_label = labels.PLUGIN_CONFIG in site.node.labels
        yield Violation(
            f"labels.{labels.PLUGIN_CONFIG}" if by_label else _DEFAULT,
            f"The plugin's ConfigMap has no entry {selected!r}, so it cannot start on {site}.",
            f"{did_you_mean(selected, data)}Use one of: {listed(data)}.",
        )


@error("sharing-overridden")
def sharing_overridden(subject: Subject, site: Site) -> Iterator[Violation]:
    """The values undo a pool's `sharing`, so its nodes would not offer the resource and the count
    that the pool's outputs promise to pods and to an autoscaler.

    Fix: Leave the plugin's ConfigMap, the MIG strategy and GPU feature discovery to gpufleet.
    """
    values, text = subject.values, _data(subject).get(site.pool.plugin_entry)
    sharing, entry = site.pool.sharing, PluginConfig(text) if isinstance(text, str) else None
    if (sharing.method or sharing.mig) and values.uses_dra:
        message = f"A GPUCluster has no device plugin to give {site} its sharing ({sharing})."
        yield Violation("gpuCluster.deployCR", message, "Remove sharing from the pool.")
        return
    wanted = [{"name": sharing.resource_name, "replicas": sharing.replicas}]
    if sharing.method and not (entry and entry.resources(sharing.method) == wanted):
        message = f"The plugin's ConfigMap does not give {site} its sharing ({sharing})."
        fix = "Remove devicePlugin.config from values, or sharing from the pool."
        yield Violation("devicePlugin.config", message, fix)
    if sharing.mig and values.get("mig.strategy") != sharing.mig_strategy:
        message = f"The slices on {site} would not be advertised as {sharing.resource_name}."
        yield set_value("mig.strategy", sharing.mig_strategy, message)
    if sharing.is_mps and not site.operand("gpu-feature-discovery"):
        message = f"The MPS daemon runs only where GPU feature discovery does: not on {site}."
        yield set_value("gfd.enabled", True, message)


@error("mps-conflict", names_pools=True)
def mps_conflict(subject: Subject) -> Iterator[Violation]:
    """MPS does not work on MIG slices or under the `mixed` MIG strategy, and serves at most 48
    replicas, or 16 before Volta. It is only a warning for an entry that the pool does not select.

    Fix: Use time slicing, or fewer replicas.
    """
    entries = subject.plugin_configs.items()
    shared = [(name, mps) for name, config in entries if (mps := config.resources("mps"))]
    for (name, resources), site in product(shared, subject.sites):
        in_use = _selected(subject, site) == name
        limit = mps_limit(site.pool.gpus if in_use else ())
        if any(type(count := item.get("replicas")) is int and count > limit for item in resources):
            mistake, fix = f"asks for more than its {limit} replicas", f"Use {limit} or fewer."
        elif plugin_mig_strategy(subject.values) == "mixed":
            mistake = "conflicts with the mixed MIG strategy"
            fix = "Use timeSlicing, or the single strategy."
        elif in_use and mig_layout(site):
            mistake, fix = f"conflicts with MIG on {site}", "Use timeSlicing, or remove MIG."
        else:
            continue
        message = f"MPS, in the entry {name!r}, {mistake}."
        yield Violation(_key_of(subject, name), message, fix, certain=in_use, pool=site.node.pool)


@warning("sharing-has-no-effect")
def sharing_has_no_effect(subject: Subject, site: Site) -> Iterator[Violation]:
    """An entry of the device plugin's ConfigMap has no effect. It shares a resource that the node
    does not offer under its MIG strategy, asks for MPS without GPU feature discovery, or has
    `flags` that the operator's own variables override.

    Fix: Name the resource that the node offers, or use the key that the finding names.
    """
    values, name = subject.values, _selected(subject, site)
    config = subject.plugin_configs.get(name) if isinstance(name, str) else None
    if not (config and site.operand("device-plugin")):
        return
    key, strategy = _key_of(subject, name), plugin_mig_strategy(values)
    # NVIDIA's samples spell out the plugin's own defaults, so those are not worth a warning.
    if config.flag("migStrategy") not in (None, "none", strategy):
        message = f"The entry {name!r} sets migStrategy, but mig.strategy wins over it."
        yield Violation(key, message, f"Set mig.strategy to {config.flag('migStrategy')}.")
    asked = config.flag("plugin.deviceListStrategy")
    if isinstance(asked, str) and asked not in ("envvar", *list_strategies(values)):
        message = f"The entry {name!r} sets deviceListStrategy, but the operator's variable wins."
        yield Violation(key, message, "Set DEVICE_LIST_STRATEGY in devicePlugin.env.")
    asks_for_index = config.flag("plugin.deviceIDStrategy") == "index"
    if asks_for_index and "DEVICE_ID_STRATEGY" not in values.env("devicePlugin"):
        message = f"The entry {name!r} sets deviceIDStrategy, but the operator's variable wins."
        yield Violation(key, message, "Set DEVICE_ID_STRATEGY in devicePlugin.env.")
    if config.allows_several("mps") and is_before(values.get("devicePlugin.version"), "0.20"):
        message = f"In the entry {name!r}, MPS ignores failRequestsGreaterThanOne before v0.20."
        yield Violation(key, message, "Ask for one replica in each container, or use chart 26.7.")
    shared = {str(item.get("name")) for method in METHODS for item in config.resources(method)}
    has_slices = any("mig-" in resource for resource in shared)
    is_all_sliced = str(mig_layout(site)).startswith("all-")
    if shared and strategy in ("single", "none") and all("mig-" in item for item in shared):
        message = f"The entry {name!r} shares MIG resources, which only the mixed strategy offers."
        yield Violation(key, message, f"Share {labels.GPU_RESOURCE}, or set mig.strategy to mixed.")
    elif shared and strategy == "mixed" and is_all_sliced and not has_slices:
        message = f"The entry {name!r} shares whole GPUs, but {site} offers only MIG slices."
        yield Violation(key, message, "Name the slices, as in nvidia.com/mig-1g.10gb.")
    if config.resources("mps") and not values.on("gfd.enabled") and not site.pool.sharing:
        message = f"The MPS daemon runs only where GPU feature discovery does: not on {site}."
        yield set_value("gfd.enabled", True, message)
