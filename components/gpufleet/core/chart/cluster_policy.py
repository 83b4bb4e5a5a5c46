"""Translates between a ClusterPolicy and the Helm values that would produce it."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

from gpufleet.core.chart.images import PARTS
from gpufleet.core.chart.lines import DEFAULT_VERSION
from gpufleet.core.chart.values import ChartValues
from gpufleet.core.patterns import regex
from gpufleet.core.values import NFD, Values, as_text, lookup, merge, nested, without
from gpufleet.core.versions import minor_of

# Where the two spell a key differently.
POLICY_KEY_OF = {
    "driver.nvidiaDriverCRD.enabled": "driver.useNvidiaDriverCRD",
    "driver.upgradePolicy.gpuPodDeletion": "driver.upgradePolicy.podDeletion",
}
# The CRD has these, often with a default, but the chart does not.
POLICY_ONLY = (
    "cdi.default",
    "daemonsets.podSecurityContext",
    "dcgm.hostPort",
    "driver.useOpenKernelModules",
    "operator.defaultRuntime",
    "operator.initContainer",
    "psp",
    "toolkit.args",
)
_CHART_ONLY = tuple(
    f"{section}."
    for section in (
        *("nameOverride", "fullnameOverride", "global", "extraObjects", "platform", "nfd", NFD),
        *("clusterPolicy", "gpuCluster", "draDriver", "operator", "driver.nvidiaDriverCRD"),
    )
)
_KEPT_OF_THE_OPERATORS = tuple(
    f"operator.{name}." for name in ("runtimeClass", "use_ocp_driver_toolkit", "metrics")
)
OMITTED: Mapping[str, Any] = {
    "ccManager.defaultMode": None,
    "ccManager.enabled": False,
    "daemonsets.tolerations": [],
    "dcgm.enabled": True,
    "dcgmExporter.serviceMonitor.enabled": False,
    "dcgmExporter.serviceMonitor.interval": None,
    "dcgmExporter.serviceMonitor.scrapeTimeout": None,
    "driver.licensingConfig.nlsEnabled": False,
    "driver.upgradePolicy.autoUpgrade": False,
    "kataSandboxDevicePlugin.enabled": False,
    "operator.use_ocp_driver_toolkit": True,
    "sandboxDevicePlugin.enabled": False,
    "vfioManager.enabled": False,
    "vgpuDeviceManager.enabled": False,
}
"""What the operator assumes of a key that a ClusterPolicy omits, where some chart line differs.

The operators of all the known lines agree on these.
"""
_CONFIG_MAP_PART = regex(r"\w+\.config\.(create|data)\.")


def is_chart_only(key: str) -> bool:
    path = f"{key}."
    is_kept = key in POLICY_KEY_OF or path.startswith(_KEPT_OF_THE_OPERATORS)
    return bool((path.startswith(_CHART_ONLY) and not is_kept) or _CONFIG_MAP_PART.match(path))


def spec_of(values: ChartValues) -> Values:
    """Returns the ClusterPolicy's spec, with the chart's defaults but without its images.

    An operator from OLM has images of its own. It needs all three parts of a name, or none.
    """
    spec: Values = {}
    for key in values.keys:
        section, _, name = key.rpartition(".")
        value = values.get(key)
        if name in PARTS:
            if not any(values.is_given(f"{section}.{part}") for part in PARTS):
                continue
            value = as_text(value) or (values.version if name == "version" else None)
        elif key == "daemonsets.rollingUpdate.maxUnavailable":
            value = as_text(value)
        if value not in (None, "") and not is_chart_only(key):
            for values_key, policy_key in POLICY_KEY_OF.items():
                key = key.replace(values_key, policy_key)
            spec = merge(spec, nested(key, value))
    return spec


def live_values(policy: Mapping[str, Any]) -> ChartValues:
    values = values_of(policy)
    if not lookup(values, "driver.version"):
        # Installed without Helm, as by OLM: the operator's own default applies, not the chart's.
        values = merge(values, nested("driver.version", ""))
    return ChartValues(values, chart_version_of(policy) or DEFAULT_VERSION, _omitted_in(policy))


def _omitted_in(policy: Mapping[str, Any]) -> Mapping[str, Any]:
    # An item of a list may lack its kind, but every GPUCluster has this section.
    if lookup(policy, "spec.draDriver") is None:
        return OMITTED
    has_exporter = lookup(policy, "spec.dcgmExporter") is not None
    return {**OMITTED, "dcgm.enabled": False, "dcgmExporter.enabled": has_exporter}


def translated(spec: Any) -> tuple[Values, list[str]]:
    """Converts a ClusterPolicy's spec to values. Also returns the fields that have no key there."""
    values = _without_blanks(spec if isinstance(spec, Mapping) else {})
    for values_key, policy_key in POLICY_KEY_OF.items():
        if (value := lookup(values, policy_key)) is not None:
            values = merge(without(values, policy_key), nested(values_key, value))
    keyless = [key for key in POLICY_ONLY if lookup(values, key) is not None]
    return reduce(without, keyless, values), keyless


def values_of(policy: Mapping[str, Any]) -> Values:
    """Returns a ClusterPolicy as values. `OMITTED` has the defaults that go with them."""
    chart_only = {
        "nfd": {"enabled": False},
        "driver": {"nvidiaDriverCRD": {"deployDefaultCR": False}},
    }
    return merge(chart_only, translated(policy.get("spec"))[0])


def _without_blanks(values: Mapping[str, Any]) -> Values:
    """Drops empty fields, which mean "unset" in a ClusterPolicy but delete a default in values."""
    return {
        key: _without_blanks(value) if isinstance(value, Mapping) else value
        for key, value in values.items()
        if value not in (None, "")
    }


def chart_version_of(policy: Mapping[str, Any]) -> str | None:
    label = lookup(policy, ("metadata", "labels", "app.kubernetes.io/version"))
    candidates = (label, lookup(policy, "spec.validator.version"))
    return next((v for v in candidates if isinstance(v, str) and minor_of(v)), None)
