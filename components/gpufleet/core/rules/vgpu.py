"""vGPU hosts and guests have what NVIDIA does not publish."""

from collections.abc import Iterator
from contextlib import suppress

from gpufleet.core.catalog.platforms import Layer, Owner
from gpufleet.core.kube import labels
from gpufleet.core.pools.pool import Workload
from gpufleet.core.pools.vgpu import VgpuProfile
from gpufleet.core.rules.base import Violation, error, warning
from gpufleet.core.rules.subject import Site, Source, Subject
from gpufleet.core.versions import is_before, line_of


@error("vgpu-on-talos")
def vgpu_on_talos(subject: Subject, site: Site) -> Iterator[Violation]:
    """Whether NVIDIA's vGPU manager can run on Talos is unknown. Neither vendor documents it. Under
    `doctor` it is only a warning.

    Fix: Use passthrough or another OS, or waive this rule to try it.
    """
    if site.pool.workload is Workload.VGPU and not site.pool.platform.vgpu_is_documented:
        message = f"Support for vGPU on Talos is unknown, and {site} asks for it."
        fix = "Use passthrough or another OS, or waive vgpu-on-talos to try it."
        yield Violation("pools", message, fix, certain=subject.source is not Source.CLUSTER)


@error("vgpu-host-unsupported")
def vgpu_host_unsupported(subject: Subject, site: Site) -> Iterator[Violation]:
    """NVIDIA supports vGPU hosts only on kernels before 6.0, and on OpenShift. For Ubuntu that
    means 22.04. On a newer kernel the host driver may make no mediated devices. Those are the only
    kind of vGPU that the operator can set up, so the host offers nothing. It is only a warning
    under `check` and `doctor`, and for a pool that a release serves on that OS already.

    Fix: Install Ubuntu 22.04 with its standard kernel on the hosts, and say so in `os`. To try a
    newer one, waive this rule.
    """
    pool, newest = site.pool, site.pool.system.newest_vgpu_host
    if pool.workload is Workload.VGPU and newest and is_before(newest, line_of(pool.os)):
        runs = "runs unless its os says otherwise" if pool.os == pool.platform.os else "runs"
        message = f"NVIDIA does not support vGPU hosts on {pool.os}, which {site} {runs}."
        fix = f"Run {pool.system.id} {newest} with a kernel before 6.0 there, and set os to it."
        yield Violation("os", message, fix, certain=subject.source is Source.PROGRAM)


@error("vgpu-pool-incomplete")
def vgpu_pool_incomplete(subject: Subject, site: Site) -> Iterator[Violation]:
    """A vGPU host needs a profile, and the vGPU manager image that you build from NVIDIA's
    licensed download.

    Fix: Set `vgpu_profile` and `vgpu_manager_image` on the pool.
    """
    pool = site.pool
    if subject.source is not Source.PROGRAM or pool.workload is not Workload.VGPU:
        return
    if pool.vgpu_profile is None:
        message = f"The vGPU hosts of {site} have no profile."
        yield Violation("vgpu_profile", message, "Set one, such as A10-12Q.")
    if pool.vgpu_manager_image is None and pool.owners[Layer.DRIVER] is Owner.OPERATOR:
        message = f"NVIDIA publishes no vGPU manager image, and {site} names none."
        yield Violation("vgpu_manager_image", message, "Build one, and give its reference.")


@error("vgpu-profile-unknown")
def vgpu_profile_unknown(subject: Subject, site: Site) -> Iterator[Violation]:
    """The operator's vGPU device manager creates only the profiles in its configuration. With any
    other, the hosts offer no device.

    Fix: Choose another profile, or give your own list as `vgpuDeviceManager.config.name`.
    """
    values = subject.values
    if not values.on("vgpuDeviceManager.enabled") or values.get("vgpuDeviceManager.config.name"):
        return
    if (profile := site.pool.vgpu_profile) and (why := profile.why_not_built_in()):
        message = f"The operator's list of profiles lacks {profile.name}: {why}."
        fix = "Choose another, or give your own list as vgpuDeviceManager.config.name."
        yield Violation("vgpu_profile", message, fix)
    elif not profile and site.operand("vgpu-device-manager"):
        yield from _unknown_in_label(site)


def _unknown_in_label(site: Site) -> Iterator[Violation]:
    label, key = site.node.labels.get(labels.VGPU_CONFIG), f"labels.{labels.VGPU_CONFIG}"
    if label in (None, "default"):
        return
    why: str | None = "it is not the name of a profile"
    with suppress(ValueError):
        # The label holds the profile's name alone, without the words that start a device's.
        profile = VgpuProfile.parse(f"NVIDIA {label}")
        unfit = [gpu.name for gpu in site.pool.gpus if not profile.fits(gpu)]
        why = f"it is not for the {unfit[0]}" if unfit else profile.why_not_built_in()
    if why:
        message = f"The operator has no profile {label} for {site}: {why}."
        fix = "Choose another, or give your own list as vgpuDeviceManager.config.name."
        yield Violation(key, message, fix, certain=False)


@warning("vgpu-license-unused", names_pools=True)
def vgpu_license_unused(subject: Subject) -> Iterator[Violation]:
    """A licence is for nodes that are themselves vGPU guests. It does nothing unless the operator
    installs the guest driver there, which you build: the public image is for whole GPUs.

    Fix: Point `driver.repository` and `driver.version` at your guest driver.
    """
    values, section = subject.values, "driver.licensingConfig"
    if not (values.get(f"{section}.secretName") or values.get(f"{section}.configMapName")):
        return
    drivers = [operand.driver for site in subject.sites if (operand := site.operand("driver"))]
    public = values.default("driver.repository")
    if not drivers and subject.source is Source.PROGRAM:
        message = "The operator installs no guest driver to license."
        yield Violation(section, message, "Remove the licence.")
    elif any(driver and driver.get("repository") == public for driver in drivers):
        message = "The licence is given to NVIDIA's public driver, which cannot run on a vGPU."
        yield Violation("driver.repository", message, "Use the guest driver image that you built.")
    elif subject.source is Source.PROGRAM and not values.is_given("driver.version"):
        for site in subject.sites:
            if site.operand("driver") and not site.pool.driver_version:
                message = f"The licence is for a guest driver, but {site} has a public one's tag."
                fix = "Give the tag of the image that you built."
                yield Violation("driver.version", message, fix, pool=site.node.pool)
