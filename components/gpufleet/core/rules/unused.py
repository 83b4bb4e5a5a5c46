"""A setting that was made on purpose is not silently undone by another."""

from collections.abc import Iterator

from gpufleet.core.chart.values import ChartValues
from gpufleet.core.rules.base import Violation, assumption, warning
from gpufleet.core.rules.subject import Site, Source, Subject

_DRIVER, _SANDBOX = "driver.enabled", "sandboxWorkloads.enabled"
# Each key, with the switch that must be on for it to do anything.
_NEEDS = {
    "gds.enabled": _DRIVER,
    "gdrcopy.enabled": _DRIVER,
    "driver.rdma.enabled": _DRIVER,
    "driver.kernelModuleConfig.name": _DRIVER,
    "driver.rdma.useHostMofed": "driver.rdma.enabled",
    "driver.upgradePolicy.drain.enable": "driver.upgradePolicy.autoUpgrade",
    "sandboxWorkloads.mode": _SANDBOX,
    "sandboxWorkloads.defaultWorkload": _SANDBOX,
    "devicePlugin.config.name": "devicePlugin.enabled",
    "migManager.config.name": "migManager.enabled",
    "draDriver.featureGates": "gpuCluster.deployCR",
}
_NOT_IN_A_GPU_CLUSTER = ("devicePlugin.config.name", "migManager.config.name", _SANDBOX)
_ONLY_FOR_THE_CHARTS_DRIVER = (
    *("gds.enabled", "gdrcopy.enabled", "driver.rdma.enabled", "driver.kernelModuleConfig.name"),
    *("driver.repoConfig.configMapName", "driver.certConfig.name", "driver.env"),
)
_STOCK_MIG_CONFIG = "default-mig-parted-config"


def _is_chosen(values: ChartValues, key: str) -> bool:
    value = values.get(key)
    is_plain = isinstance(value, bool | str | dict | list)
    return is_plain and bool(value) and value not in (values.default(key), _STOCK_MIG_CONFIG)


@warning("setting-has-no-effect")
def setting_has_no_effect(subject: Subject) -> Iterator[Violation]:
    """A feature is asked for while the component that would provide it is off. A GPUCluster has no
    device plugin, MIG manager or sandbox. The driver's values reach only the chart's own driver,
    and no NVIDIADriver that you write.

    Fix: Turn the component on, or remove the setting.
    """
    values = subject.values
    if subject.source is Source.CLUSTER:
        return  # The API server fills a live ClusterPolicy with defaults that nobody chose.
    for key, switch in _NEEDS.items():
        if _is_chosen(values, key) and not values.on(switch):
            message = f"{key} has no effect while {switch} is false."
            yield Violation(key, message, f"Remove it, or turn {switch} on if you mean to use it.")
    for key in _NOT_IN_A_GPU_CLUSTER if values.uses_dra else ():
        if _is_chosen(values, key):
            yield Violation(key, f"{key} has no effect under a GPUCluster.", "Remove it.")
    has_only_own_drivers = subject.placement.uses_driver_crd and not values.has_default_driver
    if subject.source is Source.FILE and has_only_own_drivers and values.on(_DRIVER):
        for key in _ONLY_FOR_THE_CHARTS_DRIVER:
            if _is_chosen(values, key):
                message = f"{key} does not reach an NVIDIADriver of your own."
                yield Violation(key, message, "Move it into each NVIDIADriver.")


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
