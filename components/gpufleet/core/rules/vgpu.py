"""vGPU hosts and guests have what NVIDIA does not publish."""

from collections.abc import Iterator

from gpufleet.core.catalog.platforms import Layer, Owner
from gpufleet.core.pools.pool import Workload
from gpufleet.core.rules.base import Source, Subject, Violation, error, warning


@error
def vgpu_on_talos(subject: Subject) -> Iterator[Violation]:
    """Whether NVIDIA's vGPU manager can run on Talos is unknown. Neither vendor documents it.

    Fix: Use passthrough or another OS, or waive this rule to try it.
    """
    for site in subject.sites:
        if site.pool.workload is Workload.VGPU and not site.pool.platform.vgpu_is_documented:
            yield Violation(
                "pools",
                f"Support for vGPU on Talos is unknown, and {site} asks for it.",
                "Use passthrough or another OS, or waive vgpu-on-talos to try it.",
                certain=subject.source is not Source.CLUSTER,
            )


@error
def vgpu_pool_incomplete(subject: Subject) -> Iterator[Violation]:
    """A vGPU host needs a profile, and the vGPU manager image that you build from NVIDIA's
    licensed download.

    Fix: Set `vgpu_profile` and `vgpu_manager_image` on the pool.
    """
    for site in subject.sites if subject.source is Source.PROGRAM else ():
        pool = site.pool
        if pool.workload is not Workload.VGPU:
            continue
        if pool.vgpu_profile is None:
            yield Violation(
                "vgpu_profile",
                f"The vGPU hosts of {site} have no profile.",
                "Set one, such as A10-12Q.",
            )
        if pool.vgpu_manager_image is None and pool.owners[Layer.DRIVER] is Owner.OPERATOR:
            message = f"NVIDIA publishes no vGPU manager image, and {site} names none."
            yield Violation("vgpu_manager_image", message, "Build one, and give its reference.")


@error
def vgpu_profile_unknown(subject: Subject) -> Iterator[Violation]:
    """The operator's vGPU device manager creates only the profiles in its configuration. With any
    other, the hosts offer no device.

    Fix: Choose another profile, or give your own list as `vgpuDeviceManager.config.name`.
    """
    values = subject.values
    if values.on("vgpuDeviceManager.enabled") and not values.get("vgpuDeviceManager.config.name"):
        for profile in filter(None, (pool.vgpu_profile for pool in subject.pools)):
            if why := profile.why_not_built_in():
                yield Violation(
                    "vgpu_profile",
                    f"The operator's list of profiles lacks {profile.name}: {why}.",
                    "Choose another, or give your own list as vgpuDeviceManager.config.name.",
                )


@warning
def vgpu_license_unused(subject: Subject) -> Iterator[Violation]:
    """A licence is for nodes that are themselves vGPU guests. It does nothing unless the operator
    installs the guest driver there, which you build: the public image is for whole GPUs.

    Fix: Point `driver.repository` and `driver.version` at your guest driver.
    """
    values, section = subject.values, "driver.licensingConfig"
    if not (values.get(f"{section}.secretName") or values.get(f"{section}.configMapName")):
        return
    drivers = [operand.driver for site in subject.sites if (operand := site.operand("driver"))]
    if not drivers and subject.source is Source.PROGRAM:
        yield Violation(
            section, "The operator installs no guest driver to license.", "Remove the licence."
        )
    elif any(
        driver and driver.get("repository") == values.default("driver.repository")
        for driver in drivers
    ):
        message = "The licence is given to NVIDIA's public driver, which cannot run on a vGPU."
        yield Violation("driver.repository", message, "Use the guest driver image that you built.")
    elif subject.source is Source.PROGRAM and not values.is_given("driver.version"):
        for site in subject.sites:
            if site.operand("driver") and not site.pool.driver_version:
                message = (
                    f"The licence is for a guest driver, but {site} has a public driver's tag."
                )
                yield Violation(
                    "driver.version", message, "Give the tag of the image that you built."
                )
