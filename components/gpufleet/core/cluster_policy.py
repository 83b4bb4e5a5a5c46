"""A ClusterPolicy, as the Helm values that would produce it."""

from collections.abc import Mapping
from typing import Any

from gpufleet.core.chart import minor_of
from gpufleet.core.values import Values, lookup, merge, nested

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
# What the operator does with a switch that is left out, where the chart's default differs.
_OFF_UNLESS_SET = (
    "vfioManager",
    "vgpuDeviceManager",
    "sandboxDevicePlugin",
    "dcgmExporter.serviceMonitor",
)


def translated(spec: Any) -> tuple[Values, list[str]]:
    """The fields of a spec as values, and those for which the chart has no key."""
    values = _without_blanks(spec if isinstance(spec, Mapping) else {})
    for values_key, policy_key in POLICY_KEY_OF.items():
        if (value := _pop(values, policy_key)) is not None:
            values = merge(values, nested(values_key, value))
    return values, [key for key in POLICY_ONLY if _pop(values, key) is not None]


def values_of(policy: Mapping[str, Any]) -> Values:
    implied: Values = {
        "dcgm": {"enabled": True},
        "nfd": {"enabled": False},
        "driver": {"nvidiaDriverCRD": {"deployDefaultCR": False}},
    }
    for section in _OFF_UNLESS_SET:
        implied = merge(implied, nested(f"{section}.enabled", False))
    return merge(implied, translated(policy.get("spec"))[0])


def _without_blanks(values: Mapping[str, Any]) -> Values:
    """In a ClusterPolicy an empty field is an unset one; in values it would delete a default."""
    return {
        key: _without_blanks(value) if isinstance(value, Mapping) else value
        for key, value in values.items()
        if value not in (None, "")
    }


def _pop(values: Values, path: str) -> Any:
    parent, _, name = path.rpartition(".")
    section = lookup(values, parent) if parent else values
    return section.pop(name, None) if isinstance(section, dict) else None


def chart_version_of(policy: Mapping[str, Any]) -> str | None:
    labels = lookup(policy, "metadata.labels")
    candidates = (
        labels.get("app.kubernetes.io/version") if isinstance(labels, Mapping) else None,
        lookup(policy, "spec.validator.version"),
    )
    return next((v for v in candidates if isinstance(v, str) and minor_of(v)), None)
