"""The driver fits the GPU and the operating system."""

import re
from collections.abc import Iterator

from gpufleet.core.catalog import drivers
from gpufleet.core.catalog.gpus import Gpu, gpu_with_device
from gpufleet.core.catalog.support import is_sound_driver
from gpufleet.core.catalog.systems import OS_SUFFIX, image_suffix
from gpufleet.core.chart.lines import LINES
from gpufleet.core.kube import labels
from gpufleet.core.kube.commands import ON_CLUSTER
from gpufleet.core.rules.base import Violation, error, set_driver_field, set_value, warning
from gpufleet.core.rules.pool_driver import PoolDriver
from gpufleet.core.rules.subject import Site, Source, Subject
from gpufleet.core.text import listed
from gpufleet.core.versions import is_same_release

_SHOW_VERSION = f"`kubectl get nodes -L nvidia.com/cuda.driver-version.full {ON_CLUSTER}`"


def _supported_by(gpu: Gpu) -> str:
    if gpu.newest_branch:
        return f"{gpu.newest_branch} or older"
    return f"{gpu.oldest_branch} or newer"


@error("driver-version-has-os")
def driver_version_has_os(subject: Subject, site: Site) -> Iterator[Violation]:
    """The operator appends the node's OS to the driver version itself, so a version that already
    ends in one names an image that does not exist.

    Fix: Give the version without the OS, such as `580.173.02`.
    """
    image = site.pool.vgpu_manager_image
    if image and (suffix := OS_SUFFIX.search(image.version)):
        message = f"The operator appends the OS to {image.version}, on {site}."
        yield Violation("vgpu_manager_image", message, f"Remove {suffix[0]} from the tag.")
    if driver := site.operators_driver:
        version = driver.get("version")
        if isinstance(version, str) and (suffix := OS_SUFFIX.search(version)):
            message = f"The operator appends the OS to {version}, and no such image exists."
            yield PoolDriver(subject, site).another_version(message, version[: suffix.start()])


@error("driver-version-malformed")
def driver_version_malformed(subject: Subject, site: Site) -> Iterator[Violation]:
    """NVIDIA tags its driver images with a full version, and its precompiled ones with a branch
    alone. An NVIDIADriver also refuses a digest for a precompiled driver.

    Fix: Give a version such as `580.173.02`, or a branch such as `580` with `usePrecompiled`.
    """
    if driver := site.operators_driver:
        version, branch = driver.get("version"), drivers.branch_of(driver.get("version"))
        is_plain = version and isinstance(version, str | int | float)
        if not is_plain or OS_SUFFIX.search(str(version)):
            return
        is_precompiled = driver.get("usePrecompiled") is True
        pinned = drivers.pinned_version_for(site.pool.gpus)
        if str(version).startswith("sha256:"):
            if is_precompiled and subject.placement.uses_driver_crd:
                message = "An NVIDIADriver refuses a digest for a precompiled driver."
                yield PoolDriver(subject, site).another_version(message, pinned[:3])
        elif driver.get("repository") not in (None, "nvcr.io/nvidia"):
            return  # Your own images have whatever tags you gave them.
        elif is_precompiled and not re.fullmatch(r"\d{3}(\.0)?", str(version)):
            message = f"A precompiled driver is named by its branch alone, not by {version}."
            yield PoolDriver(subject, site).another_version(message, str(branch or pinned[:3]))
        elif not is_precompiled and not drivers.is_release(version):
            message = f"NVIDIA publishes no driver image for {version}."
            yield PoolDriver(subject, site).another_version(message)


@error("driver-pin-ignored")
def driver_pin_ignored(subject: Subject, site: Site) -> Iterator[Violation]:
    """A pool's `driver_version` takes effect through its own NVIDIADriver. With
    `driver.nvidiaDriverCRD.enabled` off, the pool gets the one driver that all pools share.

    Fix: To change every pool's driver, set `driver.version` in place of `driver_version`. To give
    each pool its own driver on a running release, take the steps that the finding gives, in order.
    """
    driver = None if subject.placement.uses_driver_crd else site.operators_driver
    if driver and site.pool.driver_version not in (None, driver.get("version")):
        message = f"The driver on {site} would be {driver['version']}, not its driver_version."
        yield Violation("driver.nvidiaDriverCRD.enabled", message, _steps_to_own_driver(subject))


def _steps_to_own_driver(subject: Subject) -> str:
    """Says how to move to one driver for each pool, without taking every node's away at once."""
    steps = ["remove driver_version"]
    if not subject.values.line.moves_drivers_gradually:
        safe = next(line for line in LINES.values() if line.moves_drivers_gradually)
        steps.append(f"raise chart_version to {safe.release}, one chart line in each update")
    steps += [
        "with every GPU node in exactly one pool, set driver.nvidiaDriverCRD.enabled to true, "
        "which evicts GPU pods one node at a time",
        "set driver_version again",
    ]
    numbered = "; ".join(f"({number}) {step}" for number, step in enumerate(steps, 1))
    return (
        "For a new release, set driver.nvidiaDriverCRD.enabled to true. For one that runs, take an "
        f"update for each step: {numbered}."
    )


@warning("driver-unpinned")
def driver_unpinned(subject: Subject, site: Site) -> Iterator[Violation]:
    """Without `driver.version`, a chart upgrade changes the driver, which evicts every GPU pod.

    Fix: Pin the version that runs now, or a newer one if that is out of support or has a security
    bulletin.
    """
    values = subject.values
    if subject.source is not Source.FILE or subject.is_policy or values.is_given("driver.version"):
        return
    if driver := site.operators_driver:
        version = values.default("driver.version")
        is_usable = all(gpu.runs_on(drivers.branch_of(version) or 0) for gpu in site.pool.gpus)
        is_charts = not site.driver_name and not driver.get("usePrecompiled")
        if is_usable and is_charts and values.on("driver.upgradePolicy.autoUpgrade"):
            message = "The next chart upgrade will change the driver and evict every GPU pod."
            # Only the exact chart version tells which driver runs now.
            is_known = subject.is_version_known and is_same_release(
                values.version, values.line.release
            )
            if is_known and is_sound_driver(version):
                yield set_value("driver.version", version, message)
            elif is_known:
                message += f" A bulletin covers {version}, so pin a newer one, which evicts once."
                yield PoolDriver(subject, site).another_version(message)
            else:
                fix = f"Set driver.version to the one that runs now, shown by {_SHOW_VERSION}."
                yield Violation("driver.version", message, fix)


@error("driver-unfit-for-gpu")
def driver_unfit_for_gpu(subject: Subject, site: Site) -> Iterator[Violation]:
    """The driver's branch is older than the GPU, or has dropped it: 580 is the last for Pascal
    and Volta. The driver loads and finds no GPU.

    Fix: Pin a version from a branch that supports the GPU.
    """
    if driver := site.operators_driver:
        branch = drivers.branch_of(driver.get("version"))
        for gpu in site.pool.gpus:
            if branch and not gpu.runs_on(branch):
                message = (
                    f"Driver {driver['version']} does not support the {gpu.name} on {site}, "
                    f"which needs branch {_supported_by(gpu)}."
                )
                fitting = drivers.pinned_version_for([gpu])
                yield PoolDriver(subject, site).another_version(message, fitting)


@warning("image-driver-unfit-for-gpu")
def image_driver_unfit_for_gpu(subject: Subject, site: Site) -> Iterator[Violation]:
    """The node image's usual driver does not support the GPU. Newer images may carry one that does.

    Fix: Check that your version of the image has a driver for this GPU, then waive this rule.
    """
    branch = site.pool.image_driver_branch or site.pool.platform.image_driver_branch
    for gpu in site.pool.gpus:
        if not site.pool.image_supports(gpu):
            yield Violation(
                "pools",
                f"The {gpu.name} on {site} needs driver {_supported_by(gpu)}, and the "
                f"{site.pool.platform.name} image is known to ship {branch}.",
                "Check that your version of the image has that driver, then waive this rule.",
            )


@error("kernel-modules-unfit-for-gpu")
def kernel_modules_unfit_for_gpu(subject: Subject, site: Site) -> Iterator[Violation]:
    """The open kernel modules need Turing or newer, and Blackwell and GH200 run on nothing else.

    Fix: Leave `driver.kernelModuleType` at `auto`.
    """
    if driver := site.operators_driver:
        flavour = driver.get("kernelModuleType")
        for gpu in site.pool.gpus:
            if flavour in ("open", "proprietary") and flavour not in gpu.kernel_modules:
                message = f"The {gpu.name} on {site} cannot use the {flavour} kernel modules."
                field = "kernelModuleType"
                yield set_driver_field(subject, site.driver_name, field, "auto", message)


@warning("gpu-differs")
def gpu_differs(_subject: Subject, site: Site) -> Iterator[Violation]:
    """The pool's PCI IDs are those of a card with another architecture than its `gpu`. The driver
    and the kernel modules are chosen for `gpu`.

    Fix: Correct `gpu`, or leave it out so that it follows the PCI devices.
    """
    pool = site.pool
    cards = [*filter(None, map(gpu_with_device, pool.pci_ids))]
    stated = {gpu.architecture for gpu in pool.gpus}
    if pool.gpu and cards and stated.isdisjoint(card.architecture for card in cards):
        message = f"The PCI devices of {site} are the {cards[0].name}, not the {pool.gpu.name}."
        yield Violation("gpu", message, f"Set gpu to {cards[0].name}.")


@error("openshift-driver-needs-rhcos")
def openshift_driver_needs_rhcos(subject: Subject, site: Site) -> Iterator[Violation]:
    """On OpenShift an NVIDIADriver skips every node that is not RHCOS, unless its driver is
    precompiled. The ClusterPolicy's own driver serves RHEL workers, but NVIDIA does not support it
    on RHEL 9, which draws a warning.

    Fix: Move the pool to RHCOS. Until then, turn `driver.nvidiaDriverCRD.enabled` off.
    """
    if site.pool.needs_shared_driver and (driver := site.operators_driver):
        os = site.pool.os
        if subject.placement.uses_driver_crd and not driver.get("usePrecompiled"):
            message = f"On OpenShift an NVIDIADriver passes over {site}, which runs {os}."
            yield set_value("driver.nvidiaDriverCRD.enabled", False, message)
        elif image_suffix(os) == site.pool.platform.unsupported_driver_os:
            message = f"NVIDIA does not support its driver on OpenShift's RHEL 9, as on {site}."
            yield Violation("pools", message, "Move the pool to RHCOS.", certain=False)


@error("driver-selectors-overlap")
def driver_selectors_overlap(subject: Subject, site: Site) -> Iterator[Violation]:
    """When two NVIDIADrivers select one node, the operator stalls all of them. Before chart 26.7
    that includes the chart's default one, which selects every GPU node.

    Fix: Give each a selector of its own, and turn `deployDefaultCR` off.
    """
    placement = subject.placement
    if placement.uses_driver_crd and (names := placement.driver_conflicts.get(site.node.name)):
        message = f"The NVIDIADrivers {listed(names)} all select {site}, so none is deployed."
        if "default" in names and subject.values.has_default_driver:
            yield set_value("driver.nvidiaDriverCRD.deployDefaultCR", False, message)
        else:
            key = f"NVIDIADriver.{names[-1]}.spec.nodeSelector"
            yield Violation(key, message, "Change the selectors so that each node matches one.")


@warning("selector-needs-driver")
def selector_needs_driver(subject: Subject, site: Site) -> Iterator[Violation]:
    """A pool's own driver selects its nodes by a label from GPU feature discovery, which waits for
    a driver. A new node would get neither the label nor the driver.

    Fix: Select the pool by a label that its nodes register with, such as their node group's name.
    """
    if subject.source is Source.PROGRAM and (driver := site.operators_driver):
        for key in filter(labels.needs_driver, driver.get("nodeSelector") or ()):
            message = f"A new node of {site} gets {key} only once it has a driver, so it gets none."
            yield Violation("node_selector", message, "Use a label that the nodes register with.")


@error("legacy-licensing-lost")
def legacy_licensing_lost(subject: Subject) -> Iterator[Violation]:
    """The chart's default NVIDIADriver turns `nlsEnabled: false` into true, so the driver looks
    for a token that a legacy licence does not have.

    Fix: Turn `deployDefaultCR` off, and create an NVIDIADriver of your own.
    """
    values, section = subject.values, "driver.licensingConfig"
    is_licensed = values.get(f"{section}.secretName") or values.get(f"{section}.configMapName")
    is_legacy = not values.on(f"{section}.nlsEnabled")
    if is_licensed and is_legacy and values.has_default_driver:
        message = "The chart's default NVIDIADriver sets nlsEnabled to true although it is false."
        fix = "Set driver.nvidiaDriverCRD.deployDefaultCR to false, and write an NVIDIADriver."
        yield Violation(f"{section}.nlsEnabled", message, fix)


@warning("vgpu-manager-ignored")
def vgpu_manager_ignored(subject: Subject) -> Iterator[Violation]:
    """The `vgpuManager` values deploy nothing while sandbox workloads are off, or while drivers
    come from NVIDIADrivers.

    Fix: Turn sandbox workloads on. With NVIDIADrivers, create one of type `vgpu-host-manager`.
    """
    values = subject.values
    if not values.on("vgpuManager.enabled"):
        return
    types = [spec.get("driverType") for spec in subject.placement.own_drivers.values()]
    if not values.on("sandboxWorkloads.enabled"):
        yield set_value("sandboxWorkloads.enabled", True, "vgpuManager.enabled has no effect.")
    elif subject.placement.uses_driver_crd and "vgpu-host-manager" not in types:
        message = "It has no effect while driver.nvidiaDriverCRD.enabled is true."
        fix = "Create an NVIDIADriver of type vgpu-host-manager for the vGPU hosts."
        yield Violation("vgpuManager.enabled", message, fix)


@error("mixed-os-under-one-driver")
def mixed_os_under_one_driver(subject: Subject) -> Iterator[Violation]:
    """The ClusterPolicy's shared driver is one DaemonSet with one image. The operator chooses that
    image by the OS of any one GPU node, and may pick another node each time. On any other OS the
    driver fails, and drivers can reinstall across the cluster without end. If the node with the
    other OS opts out of the driver, this is only a warning, because it depends on which node is
    picked.

    Fix: Turn `driver.nvidiaDriverCRD.enabled` on, which runs one DaemonSet for each OS.
    """
    if subject.placement.uses_driver_crd:
        return
    key = "driver.nvidiaDriverCRD.enabled"
    by_os = {image_suffix(site.pool.os): site for site in subject.sites if site.operators_driver}
    if len(by_os) > 1:
        pools = listed(f"{site} ({site.pool.os})" for site in by_os.values())
        yield set_value(key, True, f"One driver image cannot serve {pools}.")
        return
    for suffix, served in by_os.items():
        if served.pool.system.has_driver_per_release:
            return
        for other in subject.sites:
            if image_suffix(other.pool.os) != suffix:
                message = (
                    f"If the operator picks a node of {other}, {served} gets the driver image "
                    f"for {other.pool.os}, not for {served.pool.os}."
                )
                yield set_value(key, True, message, certain=False)
