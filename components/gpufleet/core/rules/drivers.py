"""The driver fits the GPU and the operating system."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from gpufleet.core.catalog import drivers
from gpufleet.core.catalog.gpus import Gpu
from gpufleet.core.catalog.platforms import Layer
from gpufleet.core.catalog.systems import OS_SUFFIX, image_suffix
from gpufleet.core.rules.base import (
    Site,
    Source,
    Subject,
    Violation,
    error,
    set_driver_field,
    set_value,
    warning,
)
from gpufleet.core.text import listed


def _operator_drivers(subject: Subject) -> Iterator[tuple[Site, Mapping[str, Any]]]:
    for site in subject.sites:
        operand = site.operand("driver")
        if operand and operand.driver and site.pool.needs_operators(Layer.DRIVER):
            yield site, operand.driver


def _version_problem(subject: Subject, site: Site, message: str, version: str) -> Violation:
    if site.pool.driver_version:
        return Violation("driver_version", message, f"Set the pool's driver_version to {version}.")
    return set_driver_field(subject, site.driver_name, "version", version, message)


def _supported_by(gpu: Gpu) -> str:
    if gpu.newest_branch:
        return f"{gpu.newest_branch} or older"
    return f"{gpu.oldest_branch} or newer"


@error
def driver_version_has_os(subject: Subject) -> Iterator[Violation]:
    """The operator appends the node's OS to the driver version itself, so a version that already
    ends in one names an image that does not exist.

    Fix: Give the bare version.
    """
    for site in subject.sites:
        image = site.pool.vgpu_manager_image
        if image and (suffix := OS_SUFFIX.search(image.version)):
            message = f"The operator appends the OS to {image.version}, on {site}."
            yield Violation("vgpu_manager_image", message, f"Remove {suffix[0]} from the tag.")
    for site, driver in _operator_drivers(subject):
        version = driver.get("version")
        if isinstance(version, str) and (suffix := OS_SUFFIX.search(version)):
            message = f"The operator appends the OS to {version}, and no such image exists."
            yield _version_problem(subject, site, message, version[: suffix.start()])


@error
def driver_version_malformed(subject: Subject) -> Iterator[Violation]:
    """NVIDIA tags its driver images with a full version, and its precompiled ones with a branch
    alone. An NVIDIADriver also refuses a digest for a precompiled driver.

    Fix: Give a version such as `580.173.02`, or a branch such as `580` with `usePrecompiled`.
    """
    for site, driver in _operator_drivers(subject):
        version, branch = driver.get("version"), drivers.branch_of(driver.get("version"))
        if (
            not isinstance(version, str | int | float)
            or not version
            or OS_SUFFIX.search(str(version))
        ):
            continue
        is_precompiled = driver.get("usePrecompiled") is True
        pinned = drivers.pinned_version_for(site.pool.gpus)
        if str(version).startswith("sha256:"):
            if is_precompiled and subject.placement.uses_driver_crd:
                message = "An NVIDIADriver refuses a digest for a precompiled driver."
                yield _version_problem(subject, site, message, pinned[:3])
        elif driver.get("repository") not in (None, "nvcr.io/nvidia"):
            continue  # Your own images have whatever tags you gave them.
        elif is_precompiled and not re.fullmatch(r"\d{3}(\.0)?", str(version)):
            message = f"A precompiled driver is named by its branch alone, not by {version}."
            yield _version_problem(subject, site, message, str(branch or pinned[:3]))
        elif not is_precompiled and not drivers.is_release(version):
            yield _version_problem(
                subject, site, f"NVIDIA publishes no driver image for {version}.", pinned
            )


@error
def driver_pin_ignored(subject: Subject) -> Iterator[Violation]:
    """A pool's `driver_version` takes effect through its own NVIDIADriver. With those turned off,
    the pool gets the cluster-wide driver.

    Fix: Leave `driver.nvidiaDriverCRD.enabled` on.
    """
    for site, driver in () if subject.placement.uses_driver_crd else _operator_drivers(subject):
        if site.pool.driver_version not in (None, driver.get("version")):
            message = f"The driver on {site} would be {driver['version']}, not its driver_version."
            yield set_value("driver.nvidiaDriverCRD.enabled", True, message)


@warning
def driver_unpinned(subject: Subject) -> Iterator[Violation]:
    """Without `driver.version`, a chart upgrade changes the driver, which evicts every GPU pod.

    Fix: Pin the version that runs now.
    """
    values = subject.values
    if subject.source is not Source.FILE or subject.is_policy or values.is_given("driver.version"):
        return
    for site, driver in _operator_drivers(subject):
        version = values.default("driver.version")
        is_usable = all(gpu.runs_on(drivers.branch_of(version) or 0) for gpu in site.pool.gpus)
        is_charts = not site.driver_name and not driver.get("usePrecompiled")
        if is_usable and is_charts and values.on("driver.upgradePolicy.autoUpgrade"):
            message = "The next chart upgrade will change the driver and evict every GPU pod."
            yield set_value("driver.version", version, message)


@error
def driver_unfit_for_gpu(subject: Subject) -> Iterator[Violation]:
    """The driver's branch is older than the GPU, or has dropped it: 580 is the last for Pascal
    and Volta. The driver loads and finds no GPU.

    Fix: Pin a version from a branch that supports the GPU.
    """
    for site, driver in _operator_drivers(subject):
        branch = drivers.branch_of(driver.get("version"))
        for gpu in site.pool.gpus:
            if branch and not gpu.runs_on(branch):
                message = (
                    f"Driver {driver['version']} does not support the {gpu.name} on {site}, "
                    f"which needs branch {_supported_by(gpu)}."
                )
                yield _version_problem(subject, site, message, drivers.pinned_version_for([gpu]))


@warning
def image_driver_unfit_for_gpu(subject: Subject) -> Iterator[Violation]:
    """The node image's usual driver does not support the GPU. Newer images may carry one that does.

    Fix: Check the image's release notes, then waive this rule.
    """
    for site in subject.sites:
        branch = site.pool.platform.image_driver_branch
        for gpu in site.pool.gpus:
            if branch and not gpu.runs_on(branch):
                yield Violation(
                    "pools",
                    f"The {gpu.name} on {site} needs driver {_supported_by(gpu)}, and the "
                    f"{site.pool.platform.name} image is known to ship {branch}.",
                    "Check that the image release carries that driver, then waive this rule.",
                )


@error
def kernel_modules_unfit_for_gpu(subject: Subject) -> Iterator[Violation]:
    """The open kernel modules need Turing or newer, and Blackwell runs on nothing else.

    Fix: Leave `driver.kernelModuleType` at `auto`.
    """
    for site, driver in _operator_drivers(subject):
        flavour = driver.get("kernelModuleType")
        for gpu in site.pool.gpus:
            if flavour in ("open", "proprietary") and flavour not in gpu.kernel_modules:
                message = f"The {gpu.name} on {site} cannot use the {flavour} kernel modules."
                yield set_driver_field(
                    subject, site.driver_name, "kernelModuleType", "auto", message
                )


@error
def no_driver_image_for_os(subject: Subject) -> Iterator[Violation]:
    """NVIDIA publishes no driver container for Amazon Linux, Bottlerocket, COS or Talos.

    Fix: Use a node image that ships the driver, and turn the operator's off.
    """
    for site, _ in _operator_drivers(subject):
        if not site.pool.system.has_driver_image:
            yield Violation(
                "driver.enabled",
                f"NVIDIA publishes no driver container for {site.pool.os}, which {site} runs.",
                "Use a node image that ships the driver, and turn the operator's off for it.",
            )


@error
def openshift_driver_needs_rhcos(subject: Subject) -> Iterator[Violation]:
    """On OpenShift an NVIDIADriver passes over every node that is not RHCOS. The ClusterPolicy's
    own driver serves RHEL workers, but NVIDIA does not support it on RHEL 9 (a warning).

    Fix: Move the pool to RHCOS. Until then, turn `driver.nvidiaDriverCRD.enabled` off.
    """
    for site, driver in _operator_drivers(subject):
        os = site.pool.os
        if not site.pool.needs_shared_driver:
            continue
        if subject.placement.uses_driver_crd and not driver.get("usePrecompiled"):
            message = f"On OpenShift an NVIDIADriver passes over {site}, which runs {os}."
            yield set_value("driver.nvidiaDriverCRD.enabled", False, message)
        elif image_suffix(os) == site.pool.platform.unsupported_driver_os:
            message = f"NVIDIA does not support its driver on OpenShift's RHEL 9, as on {site}."
            yield Violation("pools", message, "Move the pool to RHCOS.", certain=False)


@error
def driver_selectors_overlap(subject: Subject) -> Iterator[Violation]:
    """When two NVIDIADrivers select one node, the operator stalls all of them. Before chart 26.7
    that includes the chart's default one, which selects every GPU node.

    Fix: Give each a selector of its own, and turn `deployDefaultCR` off.
    """
    placement = subject.placement
    for site in subject.sites if placement.uses_driver_crd else ():
        if names := placement.driver_conflicts.get(site.node.name):
            message = f"The NVIDIADrivers {listed(names)} all select {site}, so none is deployed."
            if "default" in names and placement.has_default_driver:
                yield set_value("driver.nvidiaDriverCRD.deployDefaultCR", False, message)
            else:
                key = f"NVIDIADriver.{names[-1]}.spec.nodeSelector"
                yield Violation(key, message, "Change the selectors so that each node matches one.")


@error
def legacy_licensing_lost(subject: Subject) -> Iterator[Violation]:
    """The chart's default NVIDIADriver turns `nlsEnabled: false` into true, so the driver looks
    for a token that a legacy licence does not have.

    Fix: Turn `deployDefaultCR` off, and create an NVIDIADriver of your own.
    """
    values, section = subject.values, "driver.licensingConfig"
    is_licensed = values.get(f"{section}.secretName") or values.get(f"{section}.configMapName")
    if (
        is_licensed
        and subject.placement.has_default_driver
        and not values.on(f"{section}.nlsEnabled")
    ):
        yield Violation(
            f"{section}.nlsEnabled",
            "The chart's default NVIDIADriver turns false into true.",
            "Set driver.nvidiaDriverCRD.deployDefaultCR to false, and write an NVIDIADriver.",
        )


@warning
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
        yield Violation(
            "vgpuManager.enabled",
            "It has no effect while driver.nvidiaDriverCRD.enabled is true.",
            "Create an NVIDIADriver of type vgpu-host-manager for the vGPU hosts.",
        )


@error
def mixed_os_under_one_driver(subject: Subject) -> Iterator[Violation]:
    """The ClusterPolicy's driver is one DaemonSet, with the image for the OS of the first GPU node
    by name. On any other OS it fails, and drivers can reinstall across the cluster without end.
    That node counts even if it opts out of the driver (a warning, as names decide).

    Fix: Turn `driver.nvidiaDriverCRD.enabled` on, which runs one DaemonSet for each OS.
    """
    if subject.placement.uses_driver_crd:
        return
    key = "driver.nvidiaDriverCRD.enabled"
    by_os = {image_suffix(site.pool.os): site for site, _ in _operator_drivers(subject)}
    if len(by_os) > 1:
        pools = listed(f"{site} ({site.pool.os})" for site in by_os.values())
        yield set_value(key, True, f"One driver image cannot serve {pools}.")
        return
    for suffix, served in by_os.items():
        # On RHCOS the operator makes a DaemonSet for each release instead.
        for other in () if served.pool.system.has_driver_per_release else subject.sites:
            if image_suffix(other.pool.os) != suffix:
                message = (
                    f"If a node of {other} is listed first, {served} gets the driver image for "
                    f"{other.pool.os}, not for {served.pool.os}."
                )
                yield set_value(key, True, message, certain=False)
