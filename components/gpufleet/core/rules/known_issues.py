"""Faults of particular versions, from NVIDIA's release notes and support tables."""

import re
from collections.abc import Iterator

from gpufleet.core.catalog import drivers
from gpufleet.core.catalog.driver_images import RELEASES
from gpufleet.core.catalog.support import FIXED_TOOLKIT
from gpufleet.core.chart.lines import MOFED_BY_DEFAULT, sound_chart
from gpufleet.core.chart.variables import plugin_mig_strategy
from gpufleet.core.rules.base import Violation, set_value, warning
from gpufleet.core.rules.mig import mig_layout
from gpufleet.core.rules.pool_driver import PoolDriver
from gpufleet.core.rules.subject import Site, Subject
from gpufleet.core.versions import is_before, tagged_version, version_in

_BREAK_MIXED_MIG = ("570.124.06", "570.133.20", "570.148.08", "570.158.01")
_WRONG_FABRIC_MANAGER = ("580.126.09-ubuntu22.04",)
_FIRST_RELEASE = {"B200": "570.133.20", "RTX-PRO-6000": "575.57.08"}
_WITHOUT_TOPOLOGY_OVERRIDE = 595
_WITHOUT_OWN_MEMORY = ("GB10",)
_FIRST_WITHOUT_GPL_SYMBOL = "535.161.07"
_HOST_MOFED = "driver.rdma.useHostMofed"
# Keys that the first versions of their chart line lack, by a pattern.
_LATE_KEYS = {
    r"dcgmExporter\.hpcJobMapping.*": "25.10.1",
    r"(?!dcgmExporter)\w+\.hostNetwork": "26.3.1",
    r"dcgmExporter\.(annotations|enablePodLabels|enablePodUID|podLabelAllowlistRegex)": "26.3.2",
}
_OLD_GLIBC = ("rhel 8", "rocky 8", "almalinux 8", "ol 8", "ubuntu 20.04")


@warning("known-issue")
def known_issue(subject: Subject, site: Site) -> Iterator[Violation]:
    """These settings meet a known fault in this version of the chart, an operand or the driver.

    Fix: Move to the version that the finding names.
    """
    # An older chart is not known at all, which unknown-chart-version reports.
    if not is_before(subject.values.version, "25.10"):
        for key, mended, message in _faults_met(subject, site):
            if subject.values.is_older_than(mended):
                yield Violation(key, message, f"Use chart {sound_chart(mended)} or newer.")
    yield from _in_operands(subject, site)
    if driver := PoolDriver.of(subject, site):
        yield from _in_driver(driver)


def _faults_met(subject: Subject, site: Site) -> Iterator[tuple[str, str, str]]:
    """Yields the key, the first mended chart and the message for each fault that applies."""
    values, crd = subject.values, "driver.nvidiaDriverCRD"
    is_crio = (site.node.runtime or "").startswith("cri-o") or site.pool.platform.uses_olm
    if is_crio and values.on("cdi.nriPluginEnabled"):
        yield "cdi.nriPluginEnabled", "26.3.2", "This chart's NRI plugin does not work with CRI-O."
    elif is_crio and values.on("cdi.enabled") and site.operand("container-toolkit"):
        message = "On CRI-O this chart's operands can get stuck as they start."
        yield "cdi.enabled", "25.10.1", message
    wants_default_driver = values.on(f"{crd}.enabled") and values.on(f"{crd}.deployDefaultCR")
    if wants_default_driver and not (values.on("driver.enabled") or subject.is_policy):
        message = "This chart creates its NVIDIADriver even though driver.enabled is false."
        yield f"{crd}.enabled", "25.10.1", message
    if site.operators_driver and values.get(key := "driver.kernelModuleConfig.name"):
        yield key, "25.10.1", "This chart's driver sometimes loads without your module options."
    policy = "driver.upgradePolicy"
    lacks_drain = values.is_given(policy) and not values.is_given(f"{policy}.drain")
    if subject.is_policy and lacks_drain and values.on(f"{policy}.autoUpgrade"):
        message = "This operator crashes on an upgrade policy that has no drain section."
        yield f"{policy}.drain", "26.7.0", message
    has_hosts_manager = not (site.operand("vgpu-manager") or subject.placement.uses_driver_crd)
    if site.operand("vgpu-device-manager") and has_hosts_manager:
        message = "This chart's vGPU device manager does not start beside the host's vGPU manager."
        yield "vgpuManager.enabled", "26.7.0", message
    for key in values.given_keys:
        since = next((v for form, v in _LATE_KEYS.items() if re.fullmatch(form, key)), None)
        if since and values.get(key):
            yield key, since, f"This chart does not have {key} yet, and ignores it."


def _runs(
    subject: Subject, section: str, versions: tuple[str, str], charts: tuple[str, str]
) -> bool:
    """Whether an operand runs in a faulty version. Each pair is (first faulty, first mended).

    `charts` are those that install a faulty one by default.
    """
    values = subject.values
    is_pinned = values.is_given(f"{section}.version")
    version = values.get(f"{section}.version") if is_pinned else tagged_version(values.version)
    first, mended = versions if is_pinned else charts
    is_within = not is_before(version, first) and is_before(version, mended)
    return section in subject.placement.components and bool(version_in(version)) and is_within


def _in_operands(subject: Subject, site: Site) -> Iterator[Violation]:
    values = subject.values
    if _runs(subject, "toolkit", ("1.18.0", "1.18.1"), ("25.10.0", "25.10.1")):
        message = "Toolkit v1.18.0 drops the other imports from containerd's configuration."
        yield Violation("toolkit.version", message, f"Use {FIXED_TOOLKIT} or newer.")
    shares_memory = any(gpu.name in _WITHOUT_OWN_MEMORY for gpu in site.pool.gpus)
    for section in ("devicePlugin", "gfd") if shares_memory else ():
        if _runs(subject, section, ("0.1", "0.17.4"), ("25.10.0", "25.10.0")):
            message = "This version stops when a GPU has no memory of its own to report."
            yield Violation(f"{section}.version", message, "Use v0.17.4 or newer.")
    is_networked = values.on("driver.rdma.enabled") or site.may_have_nvswitch or site.pool.efa_count
    if (
        is_networked
        and _runs(subject, "devicePlugin", ("0.19.0", "0.19.3"), MOFED_BY_DEFAULT)
        and "MOFED_ENABLED" not in values.env("devicePlugin")
    ):
        message = "This device plugin puts every RDMA device in every GPU pod, which upsets NCCL."
        fix = "Use chart v26.3.3, or set MOFED_ENABLED to false in devicePlugin.env."
        yield Violation("devicePlugin.env", message, fix)
    if (
        mig_layout(site)
        and site.pool.os.startswith(_OLD_GLIBC)
        and not site.operand("driver")
        and _runs(subject, "migManager", ("0.13.1", "0.14.1"), ("25.10.1", "26.3.2"))
    ):
        message = f"With a host driver, this MIG manager needs a newer glibc than {site.pool.os}."
        yield Violation("migManager.version", message, "Use v0.14.2, as chart v26.3.2 does.")
    has_inverted_check = _runs(
        subject, "driver.manager", ("0.9.0", "0.9.1"), ("25.10.0", "25.10.1")
    )
    if has_inverted_check and values.on("driver.rdma.enabled") and values.on(_HOST_MOFED):
        message = "Driver manager v0.9.0 never finds the host's MOFED, and waits for ever."
        fix = f"Use v0.9.1 or newer, as chart {sound_chart('25.10.1')} does."
        yield Violation(_HOST_MOFED, message, fix)
    has_kata_manager = values.on("kataManager.enabled") and values.on("sandboxWorkloads.enabled")
    is_run = "kataManager.enabled" not in values.line.dead_keys
    if has_kata_manager and is_run and not values.get("kataManager.image"):
        message = (
            f"The Kata manager is deprecated, and chart {values.line.name} has no image of it."
        )
        yield set_value("kataManager.enabled", False, message)


def _in_driver(driver: PoolDriver) -> Iterator[Violation]:
    site, version = driver.site, driver.tag or ""
    if not drivers.is_release(version):
        return
    if version in _BREAK_MIXED_MIG and plugin_mig_strategy(driver.subject.values) == "mixed":
        message = f"With driver {version}, pods stay pending on a node with slices and whole GPUs."
        yield driver.another_version(message)
    is_compiled_closed = not driver.is_precompiled and driver.get("kernelModuleType") != "open"
    if is_compiled_closed and version in RELEASES and is_before(version, _FIRST_WITHOUT_GPL_SYMBOL):
        message = (
            f"Driver {version} does not build for a kernel that has had updates since early 2024, "
            "as it needs a symbol that those keep for GPL modules."
        )
        yield driver.another_version(message)
    for gpu in site.pool.gpus:
        first = _FIRST_RELEASE.get(gpu.name)
        if is_before(version, first) and gpu.runs_on(drivers.branch_of(version) or 0):
            message = f"NVIDIA supports the {gpu.name} from driver {first}, not {version}."
            yield driver.another_version(message, drivers.PINNED_VERSIONS[-1])
    if site.may_have_nvswitch and f"{version}-{driver.os_tag}" in _WRONG_FABRIC_MANAGER:
        message = f"The image of driver {version} holds a fabric manager of another version."
        yield driver.another_version(message)
    is_grace_on_aws = any(m.has_efa and m.gpu.has_grace_cpu for m in site.machines)
    if is_grace_on_aws and drivers.branch_of(version) == _WITHOUT_TOPOLOGY_OVERRIDE:
        message = f"Driver {version} lacks the module option that EFA needs on the P6e machines."
        yield driver.another_version(message, drivers.PINNED_VERSIONS[-1])
    if driver.on("gds.enabled") and not driver.subject.placement.uses_driver_crd:
        is_closed = driver.get("kernelModuleType") == "proprietary"
        if is_closed or any("open" not in gpu.kernel_modules for gpu in site.pool.gpus):
            message = "GPUDirect Storage needs the open kernel modules, which this pool lacks."
            key = driver.key("kernelModuleType" if is_closed else "gds.enabled")
            yield Violation(key, message, "Use the open modules, or turn gds.enabled off.")
