"""The settings that have no effect under some other setting, in the chart or in the operator."""

from collections.abc import Callable
from typing import NamedTuple

from gpufleet.core.chart.values import ChartValues
from gpufleet.core.chart.variables import is_true
from gpufleet.core.values import NFD, Opaque


class Condition(NamedTuple):
    holds: Callable[[ChartValues], object]
    clause: str
    """Ends the sentence "The key has no effect ..."."""
    fix: str = "Remove it."
    is_of_the_chart: bool = False
    """Whether the chart loses the setting, so that it does work in an object that you write."""


def _off(switch: str) -> Condition:
    def holds(values: ChartValues) -> bool:
        return not (values.on(switch) or isinstance(values.get(switch), Opaque))

    fix = f"Remove it, or turn {switch} on if you mean to use it."
    return Condition(holds, f"while {switch} is false", fix)


def _set_to(key: str, value: str | bool) -> Condition:
    clause = f"while {key} is {'true' if value is True else value}"
    return Condition(
        lambda values: values.get(key) == value, clause, f"Remove it, or change {key}."
    )


def _below(section: str, names: str) -> str:
    return " ".join(f"{section}.{name}" for name in names.split())


def _uses_driver_crd(values: ChartValues) -> bool:
    return values.on("driver.nvidiaDriverCRD.enabled")


_UPGRADES, _LICENCE = "driver.upgradePolicy", "driver.licensingConfig"
_MONITOR = "dcgmExporter.serviceMonitor"
_NOT_PASSED_ON = "because the chart does not pass it on"
_POD_LABELS = "DCGM_EXPORTER_KUBERNETES_ENABLE_POD_LABELS"
_DRIVER_FEATURES = "gds.enabled gdrcopy.enabled " + _below(
    "driver",
    """rdma.enabled kernelModuleConfig.name repoConfig.configMapName certConfig.name env secretEnv
    licensingConfig.secretName licensingConfig.configMapName virtualTopology.config
    usePrecompiled kernelModuleType""",
)
_MONITOR_FIELDS = _below(
    _MONITOR, "additionalLabels relabelings honorLabels interval scrapeTimeout"
)
_DRAIN_FIELDS = _below(f"{_UPGRADES}.drain", "force podSelector timeoutSeconds deleteEmptyDir")
_UPGRADE_FIELDS = _below(
    _UPGRADES,
    """maxParallelUpgrades maxUnavailable drain.enable waitForCompletion.podSelector
    gpuPodDeletion.force gpuPodDeletion.deleteEmptyDir gpuPodDeletion.timeoutSeconds""",
)
_VGPU_CONFIG = "vgpuDeviceManager.config.name vgpuDeviceManager.config.default"
_MIG_CONFIG = "migManager.config.name migManager.gpuClientsConfig.name migManager.env"

UNDONE = (
    (
        Condition(lambda values: values.uses_dra, "under a GPUCluster"),
        f"""devicePlugin.config.name devicePlugin.env toolkit.env gfd.env mig.strategy {_MIG_CONFIG}
        sandboxWorkloads.enabled""",
    ),
    (_off("gpuCluster.deployCR"), "draDriver.featureGates draDriver.gpus.kubeletPlugin"),
    (
        _off("draDriver.computeDomains.enabled"),
        _below("draDriver.computeDomains", "controller kubeletPlugin"),
    ),
    (_off("driver.enabled"), _DRIVER_FEATURES),
    (_off("driver.rdma.enabled"), "driver.rdma.useHostMofed"),
    (_off("gds.enabled"), "gds.env gds.args"),
    (_off("gdrcopy.enabled"), "gdrcopy.env gdrcopy.args"),
    (
        _off("driver.nvidiaDriverCRD.enabled"),
        _below("driver.nvidiaDriverCRD", "driverType nodeSelector"),
    ),
    (
        _set_to("driver.usePrecompiled", True),
        "driver.repoConfig.configMapName driver.certConfig.name",
    ),
    (
        Condition(
            lambda values: values.on("driver.usePrecompiled") and not _uses_driver_crd(values),
            "on the ClusterPolicy's precompiled driver, whose pod is not given that Secret",
            "Turn driver.nvidiaDriverCRD.enabled on, or driver.usePrecompiled off.",
        ),
        "driver.secretEnv",
    ),
    (
        Condition(
            lambda values: values.get(f"{_LICENCE}.secretName"),
            f"beside {_LICENCE}.secretName, which is mounted in its place",
        ),
        f"{_LICENCE}.configMapName",
    ),
    (
        Condition(
            lambda values: not values.has_default_driver,
            _NOT_PASSED_ON,
            "Name the secret in driver.imagePullSecrets, which serves the whole pod.",
            is_of_the_chart=True,
        ),
        "driver.manager.imagePullSecrets",
    ),
    (
        Condition(
            bool,
            _NOT_PASSED_ON,
            "Name the secret in the component's own imagePullSecrets, which serves the whole pod.",
            is_of_the_chart=True,
        ),
        "vfioManager.driverManager.imagePullSecrets vgpuManager.driverManager.imagePullSecrets",
    ),
    (Condition(bool, _NOT_PASSED_ON, is_of_the_chart=True), "devicePlugin.mps.root"),
    (_off(f"{_UPGRADES}.autoUpgrade"), _UPGRADE_FIELDS),
    (_off(f"{_UPGRADES}.drain.enable"), _DRAIN_FIELDS),
    (
        Condition(
            lambda values: not values.get(f"{_UPGRADES}.waitForCompletion.podSelector"),
            "without a podSelector beside it, since no pod is waited for",
            "Give the labels of the pods to wait for in podSelector.",
        ),
        f"{_UPGRADES}.waitForCompletion.timeoutSeconds",
    ),
    (_set_to("daemonsets.updateStrategy", "OnDelete"), "daemonsets.rollingUpdate.maxUnavailable"),
    (_off("toolkit.enabled"), "toolkit.env"),
    (_set_to("cdi.nriPluginEnabled", True), "operator.runtimeClass"),
    (_off("devicePlugin.enabled"), "devicePlugin.config.name devicePlugin.env devicePlugin.args"),
    (_off("gfd.enabled"), "gfd.env"),
    (_off("migManager.enabled"), _MIG_CONFIG),
    (_off("migManager.config.create"), "migManager.config.data"),
    (_off("dcgm.enabled"), "dcgm.env dcgm.args"),
    (
        _off("dcgmExporter.enabled"),
        f"{_MONITOR}.enabled {_MONITOR_FIELDS} "
        + _below("dcgmExporter", "config.name env enablePodLabels enablePodUID")
        + " dcgmExporter.hpcJobMapping.enabled dcgmExporter.service.type",
    ),
    (_off(f"{_MONITOR}.enabled"), _MONITOR_FIELDS),
    (_off("dcgmExporter.hpcJobMapping.enabled"), "dcgmExporter.hpcJobMapping.directory"),
    (
        (_LABELS_OFF := _off("dcgmExporter.enablePodLabels"))._replace(
            holds=lambda it: _LABELS_OFF.holds(it) and not is_true(it, "dcgmExporter", _POD_LABELS)
        ),
        "dcgmExporter.podLabelAllowlistRegex",
    ),
    (_off("nfd.enabled"), _below(f"{NFD}.worker", "tolerations nodeSelector affinity")),
    (
        _off("sandboxWorkloads.enabled"),
        f"""sandboxWorkloads.mode sandboxWorkloads.defaultWorkload {_VGPU_CONFIG} vfioManager.env
        sandboxDevicePlugin.env kataSandboxDevicePlugin.env kataManager.enabled ccManager.enabled
        ccManager.defaultMode""",
    ),
    (_set_to("sandboxWorkloads.mode", "kata"), "sandboxDevicePlugin.env"),
    (
        _set_to("sandboxWorkloads.mode", "kubevirt"),
        "kataSandboxDevicePlugin.env ccManager.defaultMode",
    ),
    (_off("ccManager.enabled"), "ccManager.defaultMode"),
    (_off("vfioManager.enabled"), "vfioManager.env"),
    (_off("vgpuDeviceManager.enabled"), _VGPU_CONFIG),
    (
        Condition(
            lambda values: not (values.on("vgpuManager.enabled") or _uses_driver_crd(values)),
            *_off("vgpuManager.enabled")[1:],
        ),
        _below("vgpuManager", "version env kernelModuleConfig.name"),
    ),
)
"""Each condition, with the keys that it undoes. The first row that applies to a key explains it.

Images and resources are left out, because people set them for every component alike.
"""

FOR_THE_CHARTS_DRIVER = f"{_DRIVER_FEATURES} driver.imagePullSecrets"
"""These reach no NVIDIADriver but the one that the chart makes."""
UPGRADE_POLICY = f"{_UPGRADES}.autoUpgrade {_UPGRADE_FIELDS}"
"""Nor do these, in a chart line whose NVIDIADrivers each have their own policy."""
