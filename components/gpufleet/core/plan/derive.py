"""From pools to the operator's Helm values, each with its reason."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from gpufleet.core.catalog import drivers
from gpufleet.core.catalog.platforms import Layer, Owner
from gpufleet.core.chart.lines import DEFAULT_VERSION, MOFED_BY_DEFAULT
from gpufleet.core.chart.placement import NFD_TOLERATIONS, OPERAND_TOLERATIONS
from gpufleet.core.chart.values import KUBELET_ROOT, ChartValues
from gpufleet.core.kube.durations import milliseconds
from gpufleet.core.kube.taints import CONTROL_PLANE_TOLERATION, tolerating
from gpufleet.core.plan import dra
from gpufleet.core.plan import sharing_config as plugin_entries
from gpufleet.core.plan.registry import Registry
from gpufleet.core.pools.needs import needs
from gpufleet.core.pools.pool import Pool, Workload
from gpufleet.core.pools.vgpu import License
from gpufleet.core.values import NFD, Setting, Values, env_list, merge, nested
from gpufleet.core.versions import is_before

CUDA_VALIDATION_OFF = Setting(
    "validator.cuda.env",
    env_list({"WITH_WORKLOAD": "false"}),
    "This chart's CUDA validation has no code for Pascal or Volta, and would never pass.",
)


@dataclass(frozen=True)
class Options:
    chart_version: str = DEFAULT_VERSION
    existing_nfd: bool = False
    existing_drivers: bool = False
    monitor_labels: Mapping[str, str] = field(default_factory=dict)
    monitor_interval: str | None = None
    registry: Registry = field(default_factory=Registry)
    license: License | None = None
    uses_dra: bool = False
    allows_nri: bool = True
    for_alerts: Sequence[Setting] = ()


def derive(pools: Sequence[Pool], options: Options) -> list[Setting]:
    """The settings that differ from the chart's defaults."""
    chart = ChartValues({}, options.chart_version)
    candidates = (
        *_driver(pools),
        *(need for _, need in needs(pools, has_nri=chart.line.has_nri and options.allows_nri)),
        *_container_operands(pools),
        *_kubelet_root(pools, chart),
        *_validation(pools, chart),
        *_sharing(pools),
        *_sandbox(pools),
        *_efa(pools, chart),
        *_reach(pools, options, chart),
        *(setting for pool in pools for setting in pool.platform.chart_settings),
        *_monitoring(options, chart),
        *options.for_alerts,
        *_licensing(options.license),
        *options.registry.operator_settings(chart),
    )
    # Where pools disagree the first one wins, and a rule refuses the mix.
    settings: dict[str, Setting] = {}
    for setting in dra.settings(candidates, pools) if options.uses_dra else candidates:
        settings.setdefault(setting.key, setting)
    return [s for s in settings.values() if s.value not in (None, chart.default(s.key))]


def as_values(settings: Sequence[Setting]) -> Values:
    values: Values = {}
    for setting in settings:
        values = merge(values, nested(setting.key, setting.value))
    return values


def _driver(pools: Sequence[Pool]) -> Iterator[Setting]:
    if any(pool.needs_operators(Layer.DRIVER) or pool.vgpu_manager_image for pool in pools):
        reason = "Each pool gets its own pinned NVIDIADriver."
        yield Setting("driver.nvidiaDriverCRD.enabled", True, reason)
        reason = "A default driver would also land on GPU nodes outside these pools."
        yield Setting("driver.nvidiaDriverCRD.deployDefaultCR", False, reason)
    elif any(pool.owners[Layer.DRIVER] is Owner.CLOUD for pool in pools):
        yield Setting("driver.enabled", False, "Google's installer provides the driver.")
    elif any(pool.runs_containers for pool in pools):
        yield Setting("driver.enabled", False, "The node image ships the driver.")
    else:
        yield Setting("driver.enabled", False, "Virtual machines bring their own driver.")


def shared_driver_pin(
    pools: Sequence[Pool], values: ChartValues, options: Options
) -> Iterator[Setting]:
    """Pins the driver that the chart makes, if the pools get none of their own."""
    served = [pool for pool in pools if pool.needs_operators(Layer.DRIVER)]
    is_shared = values.on("driver.enabled") and not values.on("driver.nvidiaDriverCRD.enabled")
    is_charts = is_shared or (options.existing_drivers and values.has_default_driver)
    if served and is_charts and not values.is_given("driver.version"):
        version = drivers.pinned_version_for(gpu for pool in served for gpu in pool.gpus)
        tag = drivers.image_version(version, is_precompiled=values.on("driver.usePrecompiled"))
        yield Setting("driver.version", tag, "So that a chart upgrade does not change the driver.")


def leaves_driver_to_olm(pools: Sequence[Pool], values: ChartValues) -> bool:
    """OLM names its default driver by a digest, which unlike a tag suits RHEL and RHCOS at once."""
    branch = drivers.branch_of(values.default("driver.version")) or 0
    return (
        all(pool.platform.uses_olm for pool in pools)
        and not values.on("driver.nvidiaDriverCRD.enabled")
        and not values.on("driver.usePrecompiled")
        and not (values.is_given("driver.repository") or values.is_given("driver.image"))
        and all(gpu.runs_on(branch) for pool in pools for gpu in pool.gpus)
    )


def _container_operands(pools: Sequence[Pool]) -> Iterator[Setting]:
    container_pools = [pool for pool in pools if pool.runs_containers]
    if not container_pools:
        for key in ("toolkit.enabled", "devicePlugin.enabled"):
            yield Setting(key, False, "No pool runs GPU containers.")
    elif not any(pool.needs_operators(Layer.DEVICE_PLUGIN) for pool in pools):
        yield Setting("devicePlugin.enabled", False, "The nodes have a device plugin already.")
    # A pool that does not state its GPU may have MIG.
    configured = [pool for pool in container_pools if not pool.cloud_plugin]
    if all(pool.gpus and not any(g.mig_profiles for g in pool.gpus) for pool in configured):
        yield Setting("migManager.enabled", False, "No pool can use MIG.")


def _kubelet_root(pools: Sequence[Pool], chart: ChartValues) -> Iterator[Setting]:
    if KUBELET_ROOT in chart.keys:
        reason = "The metrics exporter and the DRA driver reach the kubelet in its own folder."
        yield from (Setting(KUBELET_ROOT, pool.platform.kubelet_dir, reason) for pool in pools)


def _validation(pools: Sequence[Pool], chart: ChartValues) -> Iterator[Setting]:
    """The chart has one switch for all pools, so newer GPUs go without that validation too."""
    gpus = (gpu for pool in pools if pool.runs_containers for gpu in pool.gpus)
    if chart.line.validates_with_cuda_13 and any(gpu.newest_branch for gpu in gpus):
        yield CUDA_VALIDATION_OFF


def _sharing(pools: Sequence[Pool]) -> Iterator[Setting]:
    if entries := plugin_entries.entries(pools):
        section, reason = "devicePlugin.config", "A node's label picks its pool's sharing here."
        yield Setting(f"{section}.create", True, reason)
        yield Setting(f"{section}.name", plugin_entries.config_map_name(pools), reason)
        yield Setting(f"{section}.data", entries, reason)
    if any(pool.sharing.mig and pool.platform.is_cloud for pool in pools):
        reason = "On a cloud, turning MIG on can take a reboot."
        yield Setting("migManager.env", env_list({"WITH_REBOOT": "true"}), reason)


def _efa(pools: Sequence[Pool], chart: ChartValues) -> Iterator[Setting]:
    first, fixed = MOFED_BY_DEFAULT
    is_affected = is_before(chart.version, fixed) and not is_before(chart.version, first)
    if is_affected and any(p.efa_count and p.needs_operators(Layer.DEVICE_PLUGIN) for p in pools):
        reason = "This chart's plugin would give every GPU pod all the EFA devices."
        yield Setting("devicePlugin.env", env_list({"MOFED_ENABLED": "false"}), reason)


def _sandbox(pools: Sequence[Pool]) -> Iterator[Setting]:
    passthrough = [pool for pool in pools if pool.workload is Workload.PASSTHROUGH]
    if not all(pool.runs_containers for pool in pools):
        reason = "A pool gives its GPUs to virtual machines."
        yield Setting("sandboxWorkloads.enabled", True, reason)
    if passthrough and all(pool.owners[Layer.DRIVER] is not Owner.OPERATOR for pool in passthrough):
        yield Setting("vfioManager.enabled", False, "The nodes bind vfio-pci themselves.")


def _reach(pools: Sequence[Pool], options: Options, chart: ChartValues) -> Iterator[Setting]:
    taints = [taint for pool in pools for taint in pool.tolerated_taints]
    tolerations = tolerating(taints, chart.default(OPERAND_TOLERATIONS))
    yield Setting(OPERAND_TOLERATIONS, tolerations, "The operands must tolerate the pools' taints.")
    if options.existing_nfd:
        yield Setting("nfd.enabled", False, "The cluster already runs Node Feature Discovery.")
        return
    reason = "The operator sees no GPU on a node that the NFD worker cannot reach."
    yield Setting(NFD_TOLERATIONS, tolerating(taints, chart.default(NFD_TOLERATIONS)), reason)
    if not any(pool.platform.uses_olm for pool in pools):
        reason = "Lets it run in a cluster whose only workers are tainted GPU nodes."
        yield Setting(f"{NFD}.gc.tolerations", [CONTROL_PLANE_TOLERATION], reason)


def _licensing(license: License | None) -> Iterator[Setting]:
    if license:
        section, reason = "driver.licensingConfig", "Set by vgpu_license."
        yield Setting("driver.nvidiaDriverCRD.driverType", "vgpu", "The nodes are vGPU guests.")
        yield Setting(f"{section}.secretName", license.secret, reason)
        yield Setting(f"{section}.configMapName", license.config_map, reason)
        yield Setting(f"{section}.nlsEnabled", license.is_nls, reason)


def _monitoring(options: Options, chart: ChartValues) -> Iterator[Setting]:
    monitor = "dcgmExporter.serviceMonitor"
    if options.monitor_labels or options.monitor_interval:
        yield Setting(f"{monitor}.enabled", True, "This chart makes no ServiceMonitor by default.")
    if options.monitor_labels:
        reason = "Prometheus selects ServiceMonitors by these labels."
        yield Setting(f"{monitor}.additionalLabels", dict(options.monitor_labels), reason)
    if interval := options.monitor_interval:
        yield Setting(f"{monitor}.interval", interval, "Set by service_monitor_interval.")
        timeout = chart.default(f"{monitor}.scrapeTimeout")
        if (milliseconds(interval) or 0) < (milliseconds(timeout) or 0):
            reason = "Prometheus drops a ServiceMonitor whose timeout exceeds its interval."
            yield Setting(f"{monitor}.scrapeTimeout", interval, reason)
