"""The chart, the platform and the nodes are of versions that go together."""

from collections.abc import Iterator

from gpufleet.core import kinds
from gpufleet.core.catalog import drivers
from gpufleet.core.catalog.driver_images import OLDEST_BRANCH, nearest_published
from gpufleet.core.catalog.support import is_sound_chart
from gpufleet.core.chart.images import os_tag
from gpufleet.core.chart.lines import LINES, nearest_line, sound_chart
from gpufleet.core.kube.durations import milliseconds
from gpufleet.core.pools.pool import Pool
from gpufleet.core.rules.base import (
    JUDGE_VALUES,
    Violation,
    assumption,
    driver_key,
    error,
    set_driver_field,
    set_value,
    warning,
)
from gpufleet.core.rules.pool_driver import NO_SOUND_DRIVER
from gpufleet.core.rules.subject import Site, Source, Subject
from gpufleet.core.versions import is_before, line_of, minor_of

_OLDEST_GPU_CLUSTER_BRANCH = 580
_MONITOR = "dcgmExporter.serviceMonitor"


@warning("unknown-chart-version")
def unknown_chart_version(subject: Subject) -> Iterator[Violation]:
    """gpufleet knows chart lines 25.10, 26.3 and 26.7. Any other is checked as the nearest of
    them, whose keys and defaults may differ. The keys of an older chart are not checked at all.
    If `check` finds no version, its closing note says which one it assumed.

    Fix: Compare the findings with that chart's own values file.
    """
    version, line = subject.values.version, subject.values.line.name
    if minor_of(version) != minor_of(line):
        message = f"Chart {version} is not one that gpufleet knows, so it was checked as {line}."
        yield Violation("chart-version", message, "Compare the findings with that chart's values.")


@warning("unknown-talos-version", on=(*JUDGE_VALUES, kinds.TALOS))
def unknown_talos_version(subject: Subject, site: Site) -> Iterator[Violation]:
    """gpufleet knows Talos 1.12, 1.13 and 1.14. A newer Talos version is treated as 1.14, whose
    machine configuration, extensions and drivers may differ.

    Fix: Compare the patches and the values with Sidero's guide to GPUs on that version.
    """
    if message := why_talos_is_unknown(site.pool):
        yield Violation("pools", message, unknown_talos_version.fix)


def why_talos_is_unknown(pool: Pool) -> str | None:
    newest, line = pool.system.newest_line, line_of(pool.os)
    if newest and line and is_before(newest, line):
        return (
            f"Talos {line} is newer than those that gpufleet knows, so it is treated as {newest}."
        )
    return None


@error("talos-too-old")
def talos_too_old(subject: Subject, site: Site) -> Iterator[Violation]:
    """Before Talos 1.13 the toolkit extension generates no CDI specifications, so the stock
    operator cannot run GPU containers. It is only a warning for a cluster that may run a patched
    one.

    Fix: Upgrade the pool to Talos 1.13 or newer, or use the standalone device plugin.
    """
    pool = site.pool
    if pool.runs_containers and is_before(pool.os, pool.system.oldest_for_operator):
        message = f"The operator cannot run GPU containers on {site} ({pool.os})."
        fix = (
            "Upgrade it to Talos 1.13 or newer, or use DevicePluginRelease in the operator's place."
        )
        yield Violation("pools", message, fix, certain=subject.source is not Source.CLUSTER)


@warning("chart-too-old-for-talos")
def chart_too_old_for_talos(subject: Subject, site: Site) -> Iterator[Violation]:
    """GPU containers on Talos need operator 26.3.1 or newer, unless you have patched it.

    Fix: Upgrade the chart.
    """
    oldest = site.pool.platform.oldest_chart
    if site.pool.runs_containers and subject.values.is_older_than(oldest):
        message = f"Talos needs operator {oldest} or newer for GPU containers."
        fix = f"Upgrade to chart {sound_chart(str(oldest))} or newer, one chart line at a time."
        yield Violation("chart-version", message, fix)


@warning("kubernetes-unsupported")
def kubernetes_unsupported(subject: Subject, site: Site) -> Iterator[Violation]:
    """The cluster runs a Kubernetes version outside those that NVIDIA lists for this chart. If the
    input of `check` names no chart version, the finding says which one was assumed.

    Fix: Upgrade whichever is older.
    """
    is_assumed = not subject.is_version_known
    if is_assumed and subject.source is Source.CLUSTER:
        return  # Some chart runs there already, and nothing suggests that it is the default one.
    found = kubernetes_misfit(subject.values.version, site.node.kubernetes, site.pool, str(site))
    if found and is_assumed:
        message = f"{found.message} That chart is assumed, because the input names no version."
        fix = f"If you install another chart, give --chart-version. {found.fix}"
        yield Violation(found.key, message, fix)
    elif found:
        yield found


def kubernetes_misfit(chart: str, kubernetes: object, pool: Pool, where: str) -> Violation | None:
    """Compares a version of Kubernetes with the chart's range.

    :param where: What runs that version, for the message.
    """
    line, version = nearest_line(chart), minor_of(kubernetes)
    # On OpenShift, NVIDIA supports a range of OpenShift's own, which reaches further back.
    if not version or version[1] in line.kubernetes_minors or pool.platform.uses_olm:
        return None
    oldest, newest = line.kubernetes_minors[0], line.kubernetes_minors[-1]
    own_line, is_too_old = line_of(chart) or line.name, version[1] < oldest
    if is_before(own_line, line.name) if is_too_old else is_before(line.name, own_line):
        return None  # The chart's line is not known, and its range may well reach that far.
    supported = f"Chart {line.name} supports Kubernetes 1.{oldest} to 1.{newest}"
    fitting = (it.release for it in LINES.values() if version[1] in it.kubernetes_minors)
    if is_too_old:
        fix = f"Upgrade Kubernetes to 1.{oldest} or newer."
    elif release := next(filter(is_sound_chart, fitting), None):
        fix = f"Upgrade to chart {release} or newer, one chart line at a time."
    else:
        fix = "Look for a newer chart whose notes list that version."
    return Violation("chart-version", f"{supported}, and {where} runs {kubernetes}.", fix)


@warning("driver-too-old-for-chart")
def driver_too_old_for_chart(subject: Subject, site: Site) -> Iterator[Violation]:
    """None of the known chart lines supports a driver branch older than 535, and those branches
    have no image for recent operating systems.

    Fix: Use a supported branch.
    """
    operand = site.operand("driver")
    version = operand.driver.get("version") if operand and operand.driver else None
    if (drivers.branch_of(version) or OLDEST_BRANCH) < OLDEST_BRANCH:
        message = f"Chart {subject.values.line.name} does not support driver {version}."
        yield _newer_driver(subject, site, site.driver_name, version, message)


@error("driver-too-old-for-gpu-cluster")
def driver_too_old_for_gpu_cluster(subject: Subject, site: Site) -> Iterator[Violation]:
    """A GPUCluster (dynamic resource allocation) needs driver 580 or newer.

    Fix: Use a newer driver, or use a ClusterPolicy and its device plugin.
    """
    placement = subject.placement
    if not (subject.values.on("gpuCluster.deployCR") and placement.uses_driver_crd):
        return
    for operand in placement.nvidia_drivers(site.node, "driver"):
        version = (operand.driver or {}).get("version")
        if 0 < (drivers.branch_of(version) or 0) < _OLDEST_GPU_CLUSTER_BRANCH:
            message = f"A GPUCluster needs driver 580 or newer, not {version}."
            yield _newer_driver(subject, site, operand.driver_name, version, message)


def _newer_driver(
    subject: Subject, site: Site, name: str | None, version: object, message: str
) -> Violation:
    tag = os_tag(site.pool.os, subject.values.line)
    if nearest := nearest_published(version, site.pool.gpus, tag):
        return set_driver_field(subject, name, "version", nearest, message)
    return Violation(driver_key(subject, name, "version"), message, NO_SOUND_DRIVER)


@error("openshift-mismatch")
def openshift_mismatch(subject: Subject) -> Iterator[Violation]:
    """With `platform.openshift` the chart creates a SecurityContextConstraints object, a kind that
    only OpenShift has. Without it, OpenShift may not admit the operator's pod, which draws a
    warning.

    Fix: Set `platform.openshift` on OpenShift, and nowhere else.
    """
    is_set = subject.values.on("platform.openshift")
    if subject.is_policy:
        return
    for pool in subject.pools:
        is_needed = any(s.key == "platform.openshift" for s in pool.platform.chart_settings)
        if is_set and not is_needed:
            message = f"The chart would create an OpenShift object on {pool.platform.name}."
            yield set_value("platform.openshift", False, message)
        elif is_needed and not is_set:
            message = "The chart would not create the security constraints that its pod asks for."
            yield set_value("platform.openshift", True, message, certain=False)


@warning("service-monitor-at-risk")
def service_monitor_at_risk(subject: Subject) -> Iterator[Violation]:
    """Before chart 26.7 the ClusterPolicy stays `notReady` if the exporter's ServiceMonitor is on
    and its CRD is missing. Prometheus drops a ServiceMonitor whose timeout exceeds its interval.

    Fix: Install the Prometheus Operator first, and keep the timeout within the interval.
    """
    values = subject.values
    if not (values.on("dcgmExporter.enabled") and values.on(f"{_MONITOR}.enabled")):
        return
    if values.line.needs_monitor_crd and subject.source is Source.FILE:
        message = "The ServiceMonitor CRD must exist, or the ClusterPolicy never becomes ready."
        yield assumption(f"{_MONITOR}.enabled", message, "Install that CRD, then waive this rule.")
    interval, timeout = (values.get(f"{_MONITOR}.{name}") for name in ("interval", "scrapeTimeout"))
    if 0 < (milliseconds(interval) or 0) < (milliseconds(timeout) or 0):
        message = (
            f"Prometheus drops it, as the timeout, {timeout}, exceeds the interval, {interval}."
        )
        yield set_value(f"{_MONITOR}.scrapeTimeout", interval, message)
