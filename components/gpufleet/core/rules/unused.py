"""A setting that was made on purpose is not silently undone by another."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from gpufleet.core.chart import dependencies
from gpufleet.core.chart.values import ChartValues
from gpufleet.core.findings import Finding
from gpufleet.core.rules.base import Violation, assumption, set_driver_field, warning
from gpufleet.core.rules.subject import Site, Source, Subject
from gpufleet.core.values import Opaque, Values, as_text, lookup, merge, nested

_SANDBOX = "sandboxWorkloads.enabled"
# Older charts had these defaults, so values that were copied from one have them by no choice.
_FORMER_DEFAULTS = {
    "migManager.config.name": "default-mig-parted-config",
    "ccManager.defaultMode": "off",
}
# The parts of the driver's keys that have another name in an NVIDIADriver.
_RENAMED = {
    "configMapName": "name",
    "virtualTopology.config": "virtualTopologyConfig.name",
    "gpuPodDeletion": "podDeletion",
}


def _is_chosen(values: ChartValues, key: str) -> bool:
    value, default = values.get(key), values.default(key)
    if isinstance(value, Opaque) or key in values.line.dead_keys:
        return False
    # Any other switch that is off asks for nothing, so nothing is lost with it.
    is_turned_off = value is False and key.endswith(".autoUpgrade")
    usual = (as_text(default), _FORMER_DEFAULTS.get(key))
    return is_turned_off or (bool(value) and as_text(value) not in usual)


def _field_of(key: str) -> str:
    """Returns the name that a key of the values has in an NVIDIADriver's spec."""
    for part, renamed in _RENAMED.items():
        key = key.replace(part, renamed)
    return key.removeprefix("driver.")


def _undone(values: ChartValues, *, has_chart: bool) -> dict[str, dependencies.Condition]:
    found: dict[str, dependencies.Condition] = {}
    for condition, keys in dependencies.UNDONE:
        chosen = [key for key in keys.split() if key not in found and _is_chosen(values, key)]
        if chosen and (has_chart or not condition.is_of_the_chart) and condition.holds(values):
            found |= dict.fromkeys(chosen, condition)
    return found


@warning("setting-has-no-effect")
def setting_has_no_effect(subject: Subject) -> Iterator[Violation]:
    """A setting is undone by another. Mostly the component or the feature that would use it is off.
    A precompiled driver gets no repositories or certificates, a licence's Secret replaces its
    ConfigMap, and the chart drops the pull secrets of a driver manager. A GPUCluster has no device
    plugin, MIG manager or sandbox. The driver's values reach only the chart's own driver, and no
    NVIDIADriver that you write. A value that repeats the chart's default is not reported.

    Fix: Turn the component on, or remove the setting.
    """
    if subject.source is Source.CLUSTER:
        return  # The API server fills a live ClusterPolicy with defaults that nobody chose.
    undone = _undone(subject.values, has_chart=not subject.is_policy)
    for key, condition in undone.items():
        yield Violation(key, f"{key} has no effect {condition.clause}.", condition.fix)
    if subject.source is Source.FILE and subject.placement.uses_driver_crd:
        yield from (it for it in _not_in_own_drivers(subject) if it.key not in undone)
        for name, spec in _own_drivers(subject).items():
            yield from _undone_in_driver(name, spec, subject.values)


def is_about_a_derived_value(finding: Finding, overrides: Mapping[str, Any]) -> bool:
    """Whether the finding tells a program to remove a value that the program did not give."""
    return finding.rule == setting_has_no_effect.name and lookup(overrides, finding.key) is None


def _own_drivers(subject: Subject) -> dict[str, Mapping[str, Any]]:
    charts = "default" if subject.values.has_default_driver else None
    return {name: spec for name, spec in subject.placement.own_drivers.items() if name != charts}


def _not_in_own_drivers(subject: Subject) -> Iterator[Violation]:
    values, specs = subject.values, _own_drivers(subject).values()
    if values.has_default_driver or not values.on("driver.enabled"):
        return
    keys = dependencies.FOR_THE_CHARTS_DRIVER.split()
    if values.line.has_upgrade_policy_per_driver:
        keys += dependencies.UPGRADE_POLICY.split()
    for key in keys:
        is_repeated = any(lookup(spec, _field_of(key)) is not None for spec in specs)
        if _is_chosen(values, key) and not is_repeated:
            message = f"{key} does not reach an NVIDIADriver of your own."
            yield Violation(key, message, "Move it into each NVIDIADriver.")


def _undone_in_driver(
    name: str, spec: Mapping[str, Any], values: ChartValues
) -> Iterator[Violation]:
    """Judges an NVIDIADriver as the values from which the chart would make it."""
    given: Values = nested("driver.nvidiaDriverCRD.enabled", True)
    for key in (it for it in values.keys if it.startswith(("driver.", "gds.", "gdrcopy."))):
        if key != "driver.enabled" and (value := lookup(spec, _field_of(key))) is not None:
            given = merge(given, nested(key, value))
    for key, condition in _undone(ChartValues(given, values.version), has_chart=False).items():
        texts = (f"{key} has no effect {condition.clause}.", condition.fix)
        message, fix = (re.sub(r"driver\.[\w.]*\w", lambda m: _field_of(m[0]), it) for it in texts)
        yield Violation(f"NVIDIADriver.{name}.spec.{_field_of(key)}", message, fix)


@warning("license-token-not-mounted")
def license_token_not_mounted(subject: Subject) -> Iterator[Violation]:
    """The driver's pod gets the token in a licence's Secret or ConfigMap only while `nlsEnabled` is
    true. Otherwise it gets `gridd.conf` alone, which suits only the legacy licence server, and the
    vGPU stays unlicensed. A ClusterPolicy that leaves `nlsEnabled` out has it off.

    Fix: Set `nlsEnabled` to true. Waive this rule if you use a legacy licence server.
    """
    if subject.source is Source.PROGRAM:
        return  # A program says which kind of licence it has.
    values, field = subject.values, "licensingConfig.nlsEnabled"
    licences = {}
    if subject.placement.uses_driver_crd:
        licences = {name: it.get("licensingConfig") for name, it in _own_drivers(subject).items()}
    elif values.on("driver.enabled"):
        # The chart's default is true, but null deletes it.
        is_set = values.is_given(f"driver.{field}") or not subject.is_policy
        is_on = (values.get(f"driver.{field}") or False) if is_set else False
        given = lookup(values.given, "driver.licensingConfig")
        licences = {"": {**given, "nlsEnabled": is_on} if isinstance(given, Mapping) else None}
    for name, licence in licences.items():
        is_named = any(lookup(licence, key) for key in ("secretName", "configMapName", "name"))
        if is_named and lookup(licence, "nlsEnabled") is False:
            message = "The licence's token is not mounted in the driver's pod without nlsEnabled."
            yield set_driver_field(subject, name or None, field, True, message)


@warning("sandbox-unused")
def sandbox_unused(subject: Subject, site: Site) -> Iterator[Violation]:
    """`sandboxWorkloads` is on, but a node is still set up for containers, and not for virtual
    machines, unless its label or the default workload says otherwise. In Kata mode that is a
    warning. Otherwise `check` puts it in its closing note, since a cluster with KubeVirt often has
    both kinds of node.

    Fix: Label the nodes `nvidia.com/gpu.workload.config=vm-passthrough`, or make that the default.
    """
    values, key = subject.values, "sandboxWorkloads.defaultWorkload"
    is_undecided = site.pool.runs_containers and not values.is_given(key)
    if subject.source is not Source.FILE or not (values.on(_SANDBOX) and is_undecided):
        return
    if site.has_stated_labels or values.uses_dra:
        return
    message = "Only nodes with the label nvidia.com/gpu.workload.config are set up for sandboxes."
    fix = f"Label the nodes, or set {key} to vm-passthrough."
    is_kata = values.get("sandboxWorkloads.mode") == "kata"
    yield Violation(key, message, fix) if is_kata else assumption(key, message, fix)
