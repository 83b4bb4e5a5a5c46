"""Combinations of values that the chart, or the operator's controllers, refuse."""

from collections.abc import Iterator, Mapping
from typing import Any

from gpufleet.core.rules.base import Violation, error, set_driver_field, set_value
from gpufleet.core.rules.subject import Subject
from gpufleet.core.values import Placeholder, lookup
from gpufleet.core.versions import is_before

_GDS_NEEDS_OPEN_FROM = "2.17"


@error("nri-needs-cdi-and-toolkit")
def nri_needs_cdi_and_toolkit(subject: Subject) -> Iterator[Violation]:
    """With `cdi.nriPluginEnabled`, a plugin in the operator's toolkit pod gives containers their
    GPUs through CDI. If the toolkit or CDI is off, the chart or the operator refuses that setting.

    Fix: Turn `cdi.nriPluginEnabled` off, or turn `toolkit.enabled` and `cdi.enabled` on.
    """
    values = subject.values
    for needed in ("cdi.enabled", "toolkit.enabled"):
        if values.on("cdi.nriPluginEnabled") and not values.on(needed):
            message = f"The NRI plugin is refused while {needed} is false."
            yield set_value("cdi.nriPluginEnabled", False, message)


@error("gpu-cluster-conflict")
def gpu_cluster_conflict(subject: Subject) -> Iterator[Violation]:
    """A GPUCluster (dynamic resource allocation) cannot exist beside a ClusterPolicy, and can get a
    driver only from an NVIDIADriver. The chart refuses values that break either condition.

    Fix: Turn one of the two `deployCR` keys off. A GPUCluster needs `driver.nvidiaDriverCRD` on.
    """
    values = subject.values
    if not values.on("gpuCluster.deployCR"):
        return
    if values.on("clusterPolicy.deployCR"):
        message = "The chart refuses a GPUCluster beside a ClusterPolicy."
        fix = "Set either gpuCluster.deployCR or clusterPolicy.deployCR to false."
        yield Violation("gpuCluster.deployCR", message, fix, {"gpuCluster": {"deployCR": False}})
    if values.on("driver.enabled") and not values.on("driver.nvidiaDriverCRD.enabled"):
        message = "The chart refuses a GPUCluster whose driver is not an NVIDIADriver."
        yield set_value("driver.nvidiaDriverCRD.enabled", True, message)


@error("plugin-config-incomplete")
def plugin_config_incomplete(subject: Subject) -> Iterator[Violation]:
    """The chart is asked to create the device plugin's ConfigMap without a name or without data.

    Fix: Give `devicePlugin.config.name` and `devicePlugin.config.data`.
    """
    values = subject.values
    for key in ("devicePlugin.config.name", "devicePlugin.config.data"):
        if values.on("devicePlugin.config.create") and not values.get(key):
            fix = f"Give {key}, or set devicePlugin.config.create to false."
            yield Violation(key, f"devicePlugin.config.create is true, but {key} is empty.", fix)


@error("gds-conflict")
def gds_conflict(subject: Subject) -> Iterator[Violation]:
    """The operator refuses GPUDirect Storage or GDRCopy with a precompiled driver. An NVIDIADriver
    also refuses GPUDirect Storage unless its module type is literally `open`.

    Fix: Turn `driver.usePrecompiled` off, give a full version, and use the `open` kernel modules.
    """
    for name, spec in _driver_specs(subject):
        for sidecar in ("gds", "gdrcopy"):
            if lookup(spec, f"{sidecar}.enabled") is True and spec.get("usePrecompiled") is True:
                message = f"The operator refuses a precompiled driver while {sidecar} is enabled."
                yield set_driver_field(subject, name, "usePrecompiled", False, message)
        flavour, gds = spec.get("kernelModuleType"), lookup(spec, "gds.version")
        needs_open = (
            subject.placement.uses_driver_crd
            and lookup(spec, "gds.enabled") is True
            and not is_before(gds, _GDS_NEEDS_OPEN_FROM)
        )
        if needs_open and flavour != "open" and not isinstance(flavour, Placeholder):
            message = "An NVIDIADriver refuses GPUDirect Storage with any other module type."
            yield set_driver_field(subject, name, "kernelModuleType", "open", message)


def _driver_specs(subject: Subject) -> Iterator[tuple[str | None, Mapping[str, Any]]]:
    """Yields the name and spec of each deployed driver. The one in the values has no name."""
    values, placement = subject.values, subject.placement
    if placement.uses_driver_crd:
        for name, spec in placement.own_drivers.items():
            if not (name == "default" and values.has_default_driver):
                yield name, spec
    if values.has_default_driver or (values.on("driver.enabled") and not placement.uses_driver_crd):
        in_values = {
            "usePrecompiled": values.on("driver.usePrecompiled"),
            "kernelModuleType": values.get("driver.kernelModuleType"),
            "gds": {"enabled": values.on("gds.enabled"), "version": values.get("gds.version")},
            "gdrcopy": {"enabled": values.on("gdrcopy.enabled")},
        }
        yield None, in_values
