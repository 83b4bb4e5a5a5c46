"""The driver fits the GPU and the operating system."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from gpufleet.core import drivers
from gpufleet.core.gpus import Gpu
from gpufleet.core.platforms import Layer
from gpufleet.core.rules.base import Problem, Site, Subject, error, set_value, warning
from gpufleet.core.text import listed

_OS_SUFFIX = re.compile(r"-(ubuntu|rhel|rhcos|centos|rocky|sles|amzn|ubi)[\d.]*$")


def _operator_drivers(subject: Subject) -> Iterator[tuple[Site, Mapping[str, Any]]]:
    for site in subject.sites:
        operand = site.operand("driver")
        if operand and operand.driver and site.pool.needs_operators(Layer.DRIVER):
            yield site, operand.driver


def _version_problem(site: Site, message: str, version: str) -> Problem:
    if site.pool.driver_version:
        return Problem("driver_version", message, f"Set the pool's driver_version to {version}.")
    return set_value("driver.version", version, message)


def _supported_by(gpu: Gpu) -> str:
    if gpu.newest_branch:
        return f"{gpu.newest_branch} or older"
    return f"{gpu.oldest_branch} or newer"


@error
def driver_version_has_os(subject: Subject) -> Iterator[Problem]:
    """The operator appends the node's OS to the driver version itself, so a version that already
    ends in one names an image that does not exist.

    Fix: Give the bare version.
    """
    for site, driver in _operator_drivers(subject):
        version = str(driver.get("version"))
        if suffix := _OS_SUFFIX.search(version):
            message = f"The operator appends the OS to {version}, and no such image exists."
            yield _version_problem(site, message, version[: suffix.start()])


@error
def driver_unfit_for_gpu(subject: Subject) -> Iterator[Problem]:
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
                yield _version_problem(site, message, drivers.pinned_version_for([gpu]))


@warning
def image_driver_unfit_for_gpu(subject: Subject) -> Iterator[Problem]:
    """The node image's usual driver does not support the GPU. Newer images may carry one that does.

    Fix: Check the image's release notes, then waive this rule.
    """
    for site in subject.sites:
        branch = site.pool.platform.image_driver_branch
        for gpu in site.pool.gpus:
            if branch and not gpu.runs_on(branch):
                yield Problem(
                    "pools",
                    f"The {gpu.name} on {site} needs driver {_supported_by(gpu)}, and the "
                    f"{site.pool.platform.name} image is known to ship {branch}.",
                    "Check that the image release carries that driver, then waive this rule.",
                )


@error
def kernel_modules_unfit_for_gpu(subject: Subject) -> Iterator[Problem]:
    """The open kernel modules need Turing or newer, and Blackwell runs on nothing else.

    Fix: Leave `driver.kernelModuleType` at `auto`.
    """
    for site, driver in _operator_drivers(subject):
        flavour = driver.get("kernelModuleType")
        for gpu in site.pool.gpus:
            if flavour in ("open", "proprietary") and flavour not in gpu.kernel_modules:
                message = f"The {gpu.name} on {site} cannot use the {flavour} kernel modules."
                yield set_value("driver.kernelModuleType", "auto", message)


@error
def no_driver_image_for_os(subject: Subject) -> Iterator[Problem]:
    """NVIDIA publishes no driver container for Amazon Linux, Bottlerocket, COS or Talos.

    Fix: Use a node image that ships the driver, and turn the operator's off.
    """
    for site, _ in _operator_drivers(subject):
        if site.pool.os.startswith(drivers.OS_WITHOUT_DRIVER_IMAGE):
            yield Problem(
                "driver.enabled",
                f"NVIDIA publishes no driver container for {site.pool.os}, which {site} runs.",
                "Use a node image that ships the driver, and set host_driver on the pool.",
            )


@error
def mixed_os_under_one_driver(subject: Subject) -> Iterator[Problem]:
    """The ClusterPolicy's driver is one DaemonSet with one OS's image. On any other OS it fails,
    and drivers can reinstall across the cluster without end.

    Fix: Turn `driver.nvidiaDriverCRD.enabled` on, which runs one DaemonSet for each OS.
    """
    if subject.placement.uses_driver_crd:
        return
    by_os = {drivers.image_suffix(site.pool.os): site for site, _ in _operator_drivers(subject)}
    if len(by_os) > 1:
        pools = listed(f"{site} ({site.pool.os})" for site in by_os.values())
        message = f"One driver image cannot serve {pools}."
        yield set_value("driver.nvidiaDriverCRD.enabled", True, message)
