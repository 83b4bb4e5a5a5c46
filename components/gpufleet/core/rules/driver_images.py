"""The driver's images exist for the pool's OS, architecture and kernel, and can build there."""

from collections.abc import Iterator

from gpufleet.core.catalog import driver_images as published
from gpufleet.core.catalog import drivers
from gpufleet.core.catalog.machines import AMD64, ARM64
from gpufleet.core.chart.images import NVIDIA
from gpufleet.core.chart.placement import SIDECARS
from gpufleet.core.patterns import regex
from gpufleet.core.rules.base import Violation, assumption, error, leaving_driver_to_hosts, warning
from gpufleet.core.rules.pool_driver import NO_SOUND_DRIVER, PoolDriver
from gpufleet.core.rules.subject import Site, Source, Subject
from gpufleet.core.text import listed
from gpufleet.core.versions import is_before, line_of

# Proxmox, WSL, Jetson, ELRepo and Ubuntu's mainline builds.
_WITHOUT_HEADERS = regex(r"-pve$|microsoft|tegra|elrepo|-0\d{5}(rc\d)?-generic$")
_FLAVOUR = regex(r"[\d.]+-\d+-([a-z][\w-]*)")
_GDRCOPY_FIX = ("6.15", "2.5.2")
"""The first kernel that older GDRCopy versions do not build for, and the version that does."""


@error("no-driver-image-for-os")
def no_driver_image_for_os(subject: Subject, site: Site) -> Iterator[Violation]:
    """NVIDIA publishes driver containers only for Ubuntu's LTS versions, RHEL, RHCOS and Rocky
    Linux. On Amazon Linux, Bottlerocket, COS, Talos and OKD's CoreOS this is an error. On any other
    OS it is a warning, because the operator skips a host that has a driver of its own.

    Fix: Use a node image that ships the driver, and turn the operator's off. On OKD, name an image
    of your own, or give the digest of NVIDIA's image for the matching RHEL as the version.
    """
    if not (driver := PoolDriver.of(subject, site)):
        return
    system, key = site.pool.system, "driver.enabled"
    message = f"NVIDIA publishes no driver container for {site.pool.os}, which {site} runs."
    is_nvidias = driver.get("repository") in (None, NVIDIA)
    if not system.has_driver_image:
        fix = "Use a node image that ships the driver, and turn the operator's off for it."
        yield Violation(key, message, fix, certain=is_nvidias)
    elif driver.tag and not (_has_any_image(driver) or _is_olms_own(driver)):
        if driver.is_public and system.is_okds and site.pool.platform.uses_olm:
            fix = (
                f"Name an image of your own in {driver.key('repository')}, or set "
                f"{driver.key('version')} to the digest of NVIDIA's image for the matching RHEL."
            )
            yield Violation(driver.key("repository"), message, fix)
        elif driver.is_public:
            use_the_hosts = _use_the_hosts(subject, site)
            fix = f"{use_the_hosts}, or name an image of your own in driver.repository."
            yield Violation(key, message, fix, certain=False)
        elif subject.source is Source.FILE:
            own = f"{driver.get('repository')} must hold a driver image built for {site.pool.os}."
            yield assumption(key, own, "Build one, as NVIDIA publishes none.")


def _is_olms_own(driver: PoolDriver) -> bool:
    """Whether OLM chooses the image. It names one by its digest, to which no OS is appended."""
    subject, site = driver.subject, driver.site
    has_no_chart = subject.is_policy or subject.source is Source.PROGRAM
    is_chosen = site.driver_name or subject.values.is_given("driver.version")
    return site.pool.platform.uses_olm and has_no_chart and not is_chosen


def _has_any_image(driver: PoolDriver) -> bool:
    """Whether some chart line has an image for the pool's OS."""
    system, version = driver.site.pool.system, driver.site.pool.os.partition(" ")[2]
    if driver.os_tag and not system.has_driver_per_release:
        names = (driver.os_tag, system.id + version.partition(".")[0])
        return any(name in published.OS_TAGS for name in names)
    return any(tag.rstrip("0123456789.") == system.id for tag in published.OS_TAGS)


@warning("driver-image-unpublished")
def driver_image_unpublished(subject: Subject, site: Site) -> Iterator[Violation]:
    """The operator pulls the driver's image with the tag `<version>-<OS>`, and NVIDIA has not
    published this one. It builds only data centre drivers, each for the OSes that it supported at
    the time. Charts also differ in how they name RHEL and Rocky Linux. gpufleet assumes that a
    driver version newer than its table exists.

    Fix: Use the version that the finding names.
    """
    driver = PoolDriver.of(subject, site)
    if not (driver and driver.is_public and not driver.is_precompiled and _has_any_image(driver)):
        return
    version, tag = driver.tag or "", driver.os_tag
    if not drivers.is_release(version) or is_before(version, str(published.OLDEST_BRANCH)):
        return  # driver-version-malformed or driver-too-old-for-chart names the cause.
    if version not in published.RELEASES and not published.is_past_the_table(version):
        yield driver.another_version(f"NVIDIA publishes no driver container for {version}.")
    elif tag and tag not in published.OS_TAGS:
        if not site.pool.system.has_driver_per_release:
            line = subject.values.line.name
            message = f"Chart {line} would pull the driver {version}-{tag}, which does not exist."
            fix = "Use a newer chart, or give the image's digest as the version."
            yield Violation(driver.key("version"), message, fix)
    elif tag and not published.is_published(version, tag):
        message = f"There is no driver image {version}-{tag}, which {site} needs on {site.pool.os}."
        yield driver.another_version(message)
    elif tag and site.is_arm and _lacks_arm(site, tag):
        message = f"NVIDIA's driver image for {tag} is for x86 alone, and {site} is Arm."
        yield Violation("driver.enabled", message, f"{_use_the_hosts(subject, site)}.")


def _lacks_arm(site: Site, tag: str) -> bool:
    return bool(published.WITHOUT_ARM.fullmatch(tag)) and not site.pool.system.poses_as


@warning("precompiled-image-unpublished")
def precompiled_image_unpublished(subject: Subject, site: Site) -> Iterator[Violation]:
    """A precompiled driver is pulled as `<branch>-<kernel>-<OS>`. NVIDIA builds these only for
    Ubuntu's LTS kernels, in a few flavours, and only while the branch is maintained. GKE's kernel
    is not among them.

    Fix: Turn `driver.usePrecompiled` off and give a full version, or build the image yourself.
    """
    driver = PoolDriver.of(subject, site)
    if not (driver and driver.is_public and driver.is_precompiled):
        return
    row = published.PRECOMPILED.get(driver.os_tag or "")
    is_vague = driver.os_tag is None and any(
        tag.startswith(site.pool.system.id) for tag in published.PRECOMPILED
    )
    if is_vague or not site.pool.system.has_driver_image:
        return
    branch = drivers.branch_of(driver.tag)
    if lacking := _what_is_not_built(site, row):
        message = f"NVIDIA publishes no precompiled driver for {lacking}, as on {site}."
        version = published.nearest_published(branch, site.pool.gpus, driver.os_tag)
        fix = f"Turn usePrecompiled off and use version {version}, or build your own image."
        yield Violation(driver.key("usePrecompiled"), message, fix if version else NO_SOUND_DRIVER)
    elif row and branch and branch not in row.branches and branch <= published.NEWEST_BRANCH:
        message = f"NVIDIA does not precompile branch {branch} for new {site.pool.os} kernels."
        fitting = [b for b in row.branches if all(gpu.runs_on(b) for gpu in site.pool.gpus)]
        if fitting:
            yield driver.set("version", str(fitting[0]), message)


def _what_is_not_built(site: Site, row: published.Precompiled | None) -> str | None:
    if row is None:
        return site.pool.os
    kernel = site.node.kernel or ""
    match = _FLAVOUR.fullmatch(kernel)
    flavour = match[1] if match else site.pool.platform.kernel_flavour
    if flavour and flavour not in row.flavours:
        return f"the {flavour} kernel (only for {listed(row.flavours)})"
    if kernel and line_of(kernel) not in row.kernels:
        return f"kernel {line_of(kernel)} (only for {listed(row.kernels)})"
    if (ARM64 if site.is_arm else AMD64) not in row.architectures:
        return f"{site.pool.os} on Arm"
    return None


@warning("sidecar-image-unpublished")
def sidecar_image_unpublished(subject: Subject, site: Site) -> Iterator[Violation]:
    """GPUDirect Storage and GDRCopy run in the driver's pod, which is never ready without them.
    Their images work on Ubuntu up to 24.04 and on OpenShift. There are none for Rocky Linux, and
    those for RHEL hold only source code for OpenShift to build.

    Fix: Turn it off, or build the image yourself.
    """
    driver = PoolDriver.of(subject, site)
    if not driver or site.pool.system.has_driver_per_release:
        return
    tag = driver.os_tag or site.pool.system.id
    if any(known.startswith(tag) for known in published.SIDECAR_TAGS):
        return
    for sidecar, name in SIDECARS.items():
        is_public = str(driver.get(f"{sidecar}.repository")).startswith(NVIDIA)
        if driver.on(f"{sidecar}.enabled") and is_public:
            message = f"NVIDIA lists no {name} image for {site.pool.os}, which {site} runs."
            yield driver.set(f"{sidecar}.enabled", False, message)


@warning("module-unfit-for-kernel")
def module_unfit_for_kernel(subject: Subject, site: Site) -> Iterator[Violation]:
    """The driver's pod compiles its modules for the node's kernel. That fails if the distribution
    has no headers for that kernel, and usually if the kernel is much newer than the module.

    Fix: Use a newer version of the driver or the module. For a kernel of your own, install the
    driver on the hosts.
    """
    driver, kernel = PoolDriver.of(subject, site), site.node.kernel
    if not (driver and kernel) or driver.is_precompiled:
        return
    if _WITHOUT_HEADERS.search(kernel) and not driver.get("repoConfig.configMapName"):
        message = f"The driver's pod cannot download headers for {kernel}, the kernel of {site}."
        yield Violation("driver.enabled", message, f"{_use_the_hosts(subject, site)}.")
    elif published.predates_kernel(driver.tag, kernel):
        message = f"Driver {driver.tag} is older than kernel {line_of(kernel)}, and may not build."
        newest = published.nearest_published(driver.tag, site.pool.gpus, driver.os_tag)
        if published.predates_kernel(newest, kernel):
            newest = published.nearest_published(None, site.pool.gpus, driver.os_tag)
        yield driver.another_version(message, newest)
    first_kernel, fixed = _GDRCOPY_FIX
    is_old = driver.on("gdrcopy.enabled") and is_before(driver.get("gdrcopy.version"), fixed)
    if is_old and not is_before(kernel, first_kernel):
        message = f"GDRCopy before {fixed} does not build for kernel {first_kernel} or newer."
        yield driver.set("gdrcopy.version", f"v{fixed}", message)


def _use_the_hosts(subject: Subject, site: Site) -> str:
    return f"Install the driver on the hosts and {leaving_driver_to_hosts(subject, site)}"
