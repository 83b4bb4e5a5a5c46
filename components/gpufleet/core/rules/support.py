"""The driver, the toolkit and the chart are still supported, and past NVIDIA's known bulletins."""

from collections.abc import Iterator, Sequence

from gpufleet.core import kinds
from gpufleet.core.catalog import drivers, support
from gpufleet.core.catalog.driver_images import OLDEST_BRANCH, nearest_published
from gpufleet.core.chart.lines import sound_chart
from gpufleet.core.kube.labels import LOADED_DRIVER
from gpufleet.core.rules.base import JUDGE_VALUES, Violation, set_value, warning
from gpufleet.core.rules.pool_driver import NO_SOUND_DRIVER, PoolDriver
from gpufleet.core.rules.subject import Site, Source, Subject
from gpufleet.core.text import listed
from gpufleet.core.versions import is_before, is_same_release, line_of, tagged_version

_IS_VGPU_GUEST = "nvidia.com/vgpu.present"
_FIRST_DATED_CHART = "22.9"
"""A chart from NVIDIA's repository on GitHub has a placeholder, which looks older than this."""


def branch_has_ended(branch: int) -> str:
    """Returns the message for a driver branch that is out of support."""
    ended = f" (it ended on {support.BRANCH_ENDS[branch]})" if branch in support.BRANCH_ENDS else ""
    return f"Driver branch {branch} is out of support{ended}, according to {support.AS_OF}."


@warning("driver-out-of-support", on=(*JUDGE_VALUES, kinds.TALOS))
def driver_out_of_support(subject: Subject, site: Site) -> Iterator[Violation]:
    """The driver's branch gets no more security fixes, according to gpufleet's
    [dated table](chart-versions.md#support-and-security-bulletins).

    Fix: Move to the version that the finding names. A new driver evicts the pool's GPU pods.
    """
    version, driver = _driver_of(subject, site)
    branch = drivers.branch_of(version) or 0
    # For the operator's driver, driver-too-old-for-chart reports the branches before these.
    if support.has_branch_ended(version) and (branch >= OLDEST_BRANCH or not driver):
        yield _another_driver(site, version, driver, branch_has_ended(branch))


@warning("chart-out-of-support")
def chart_out_of_support(subject: Subject) -> Iterator[Violation]:
    """The chart line gets no more security fixes, according to gpufleet's [dated
    table](chart-versions.md#support-and-security-bulletins).

    Fix: Upgrade the chart, one chart line at a time.
    """
    if support.has_line_ended(version := _chart_of(subject)):
        bulletins = support.chart_bulletins(version)
        also = f", and falls within {_named(bulletins)}" if bulletins else ""
        ended = f"Chart line {line_of(version)} is out of support{also}"
        message = f"{ended}, according to {support.AS_OF}."
        fix = f"Upgrade to chart {sound_chart(str(version))} or newer, one chart line at a time."
        yield Violation("chart-version", message, fix)


@warning("security-bulletin")
def security_bulletin(subject: Subject, site: Site) -> Iterator[Violation]:
    """One of NVIDIA's security bulletins covers this version of the driver, the container toolkit
    or the operator. gpufleet's [dated table](chart-versions.md#support-and-security-bulletins)
    lacks any later bulletin.

    Fix: Move to the version that the finding names.
    """
    values, chart = subject.values, _chart_of(subject)
    version, driver = _driver_of(subject, site)
    if (bulletins := support.driver_bulletins(version)) and not support.has_branch_ended(version):
        yield _another_driver(site, version, driver, _covered(f"Driver {version}", bulletins))
    if (bulletins := support.chart_bulletins(chart)) and not support.has_line_ended(chart):
        fix = f"Upgrade to chart {sound_chart(str(chart))} or newer."
        yield Violation("chart-version", _covered(f"Chart {chart}", bulletins), fix)
    toolkit = values.get(key := "toolkit.version")
    # An old chart's own toolkit is mended by the upgrade that the chart's finding asks for.
    is_charts_own = toolkit == values.default(key) and not support.is_sound_chart(chart)
    is_pinned = values.is_given(key) and not is_charts_own
    bulletins = support.toolkit_bulletins(toolkit)
    if bulletins and site.operand("container-toolkit") and is_pinned:
        message = _covered(f"Toolkit {toolkit}", bulletins)
        yield set_value(key, support.FIXED_TOOLKIT, message)


def _chart_of(subject: Subject) -> str | None:
    """Returns the chart's version. A range such as `26.3.x` counts as its line's newest version."""
    version, line = subject.values.version, subject.values.line
    if is_before(version, _FIRST_DATED_CHART):
        return None
    is_range = tagged_version(version) is None and line_of(version) == line.name
    return line.release if is_range else version


def _driver_of(subject: Subject, site: Site) -> tuple[str | None, PoolDriver | None]:
    """Returns the pool's driver version if it is known, and the driver if the operator sets it."""
    values, driver = subject.values, PoolDriver.of(subject, site)
    if driver and driver.tag:
        # Only the exact chart version tells which driver it has by default.
        is_default = driver.key("version") == "driver.version" and not site.pool.driver_version
        is_default = is_default and driver.tag == values.default("driver.version")
        is_sure = is_same_release(values.version, values.line.release) and not subject.unread_values
        is_guess = is_default and not (values.is_given("driver.version") or is_sure)
        return (driver.tag if driver.is_data_centre_release and not is_guess else None), driver
    labels = site.node.labels
    is_shown = subject.source is Source.CLUSTER and labels.get(_IS_VGPU_GUEST) != "true"
    return (labels.get(LOADED_DRIVER) if is_shown else None), None


def _another_driver(
    site: Site, version: str | None, driver: PoolDriver | None, message: str
) -> Violation:
    if driver:
        return driver.another_version(message)
    nearest = nearest_published(version, site.pool.gpus, None)
    fix = f"Update whatever installs the nodes' driver, such as their image, to {nearest} or newer."
    return Violation("pools", message, fix if nearest else NO_SOUND_DRIVER)


def _covered(what: str, bulletins: Sequence[support.Bulletin]) -> str:
    return f"{what} falls within {_named(bulletins)}, according to {support.AS_OF}."


def _named(bulletins: Sequence[support.Bulletin]) -> str:
    return f"NVIDIA's bulletin{'s' if len(bulletins) > 1 else ''} {listed(map(str, bulletins))}"
