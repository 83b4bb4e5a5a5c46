"""The driver and the runtime fit what the pool's machines are."""

from collections.abc import Iterator

from gpufleet.core.catalog import drivers
from gpufleet.core.catalog.gpus import GPUS_PER_NVSWITCH_BOARD, Architecture
from gpufleet.core.catalog.platforms import Layer, Owner
from gpufleet.core.chart.variables import TRUE, may_be, relies_on_cdi
from gpufleet.core.rules.base import (
    Violation,
    assumption,
    error,
    leaving_driver_to_hosts,
    set_value,
    warning,
)
from gpufleet.core.rules.mig import mig_layout
from gpufleet.core.rules.pool_driver import PoolDriver
from gpufleet.core.rules.subject import Site, Source, Subject
from gpufleet.core.rules.variable_conflicts import with_variable
from gpufleet.core.versions import is_before


@warning("driver-unfit-for-machine")
def driver_unfit_for_machine(subject: Subject, site: Site) -> Iterator[Violation]:
    """Some machine types hold a virtual GPU, on which only NVIDIA's GRID guest driver loads:
    Azure's A10 and RTX PRO sizes, AWS's g6f and Google's smallest G4s. On the smallest machines the
    driver's build runs out of memory. The machine's GPU must also suit the driver's branch.

    Fix: Use the cloud's own driver and turn the operator's off, or do as the finding says.
    """
    if not (driver := PoolDriver.of(subject, site)):
        return
    branch = drivers.branch_of(driver.tag)
    builds_in_parallel = not (driver.is_precompiled or driver.get("args"))
    for machine in site.machines:
        if machine.is_vgpu and driver.is_public:
            message = f"{machine.name} has a virtual GPU, on which the public driver does not load."
            setting = leaving_driver_to_hosts(subject, site)
            fix = (
                f"Let the node image bring the GRID driver and {setting}, or name a guest driver "
                "image in driver.repository."
            )
            yield Violation("driver.enabled", message, fix)
        elif branch and not site.pool.gpus and not machine.gpu.runs_on(branch):
            message = (
                f"Driver {driver.tag} does not support the {machine.gpu.name} of {machine.name}."
            )
            yield Violation("gpu", message, f"Set gpu to {machine.gpu.name}.")
        elif builds_in_parallel and machine.has_little_memory:
            message = f"The driver's build can exhaust the memory of a {machine.name}."
            yield driver.set("args", ["init", "--max-threads", "1"], message)


@error("secure-boot-refuses-driver")
def secure_boot_refuses_driver(subject: Subject, site: Site) -> Iterator[Violation]:
    """Under secure boot the kernel loads only signed modules, and those that the operator compiles
    are not signed. Ubuntu's precompiled ones are. Under `check` it is only a warning, because the
    operator skips a host that has a driver of its own.

    Fix: Use a precompiled driver or the hosts' own, or turn secure boot off.
    """
    driver = PoolDriver.of(subject, site)
    if driver and site.node.secure_boot and driver.is_public and not driver.is_precompiled:
        message = f"The kernel of {site} refuses the unsigned modules that the operator compiles."
        fix = "Use a precompiled driver or the hosts' own, or turn secure boot off."
        certain = subject.source is Source.PROGRAM
        yield Violation("driver.enabled", message, fix, certain=certain)


@warning("fabric-manager-needed")
def fabric_manager_needed(subject: Subject, site: Site) -> Iterator[Violation]:
    """On a machine with NVSwitch, CUDA starts only once the fabric manager runs. The operator's
    driver and the clouds' images include it, but a driver that you install does not. On Blackwell
    it also needs the kernel's InfiniBand modules, which Ubuntu's image for EKS lacks.

    Fix: Install `nvidia-fabricmanager` in the driver's exact version, or install the InfiniBand
    modules.
    """
    pool = site.pool
    gpus = [machine.gpu for machine in site.machines if machine.has_nvswitch]
    if (pool.gpu_count or 0) >= GPUS_PER_NVSWITCH_BOARD:
        gpus += [gpu for gpu in pool.gpus if gpu.nvswitch]
    if not pool.runs_containers or subject.source is Source.CLUSTER:
        return
    if site.operators_driver:
        if pool.platform.has_efa and any(g.architecture is Architecture.BLACKWELL for g in gpus):
            message = f"The fabric manager on {site} needs ib_umad, which the stock image lacks."
            fix = "Install linux-modules-extra for the kernel, and load ib_umad at boot."
            yield Violation("driver.enabled", message, fix)
        return
    # A cloud's image and Talos' extensions bring the fabric manager along with the driver.
    is_users = pool.platform.driver is Owner.OPERATOR and not pool.platform.host_runtime_class
    is_stated = subject.source is Source.FILE or pool.owners[Layer.DRIVER] is Owner.IMAGE
    message = f"The hosts of {site} must run the fabric manager, in their driver's version."
    fix = "Install it, then waive this rule."
    if is_users and is_stated and gpus:
        yield Violation("driver.enabled", message, fix)
    elif is_users and subject.source is Source.FILE and site.may_have_nvswitch:
        yield assumption("driver.enabled", f"If they have NVSwitch, t{message[1:]}", fix)


@warning("mig-needs-reboot")
def mig_needs_reboot(subject: Subject, site: Site) -> Iterator[Violation]:
    """A virtual machine cannot reset its GPU, and an Ampere GPU changes its MIG mode only at a
    reset. The MIG manager then needs a reboot, which it does only when it is told that it may.

    Fix: Set `WITH_REBOOT` to `true` in `migManager.env`.
    """
    values, machines = subject.values, site.machines
    is_virtual = any(m.is_virtual for m in machines) if machines else site.pool.platform.is_cloud
    is_ampere = any(gpu.architecture is Architecture.AMPERE for gpu in site.pool.gpus)
    if not (is_virtual and is_ampere and mig_layout(site) and site.operand("mig-manager")):
        return
    if not may_be(values, "migManager", "WITH_REBOOT", TRUE):
        message = f"The GPUs of {site} enter MIG mode only at a reboot, which nothing does."
        yield with_variable(values, "migManager", "WITH_REBOOT", "true", message)


@error("runtime-lacks-cdi")
def runtime_lacks_cdi(subject: Subject, site: Site) -> Iterator[Violation]:
    """From chart 25.10 the container runtime itself gives pods their GPUs, through CDI. containerd
    has CDI from 1.7, where it is off unless the operator's toolkit or you turn it on. That case,
    and Docker, draw a warning.

    Fix: Upgrade containerd, or turn `cdi.enabled` off.
    """
    values, runtime = subject.values, site.node.runtime or ""
    hands_out_gpus = site.operand("device-plugin") or site.operand("dra-driver")
    if not (runtime and hands_out_gpus and relies_on_cdi(values)):
        return
    if is_before(values.version, "25.10") or values.on("cdi.nriPluginEnabled"):
        return  # Older charts inject through their own runtime. runtime-lacks-nri judges NRI.
    is_containerd = runtime.startswith("containerd")
    # On a live cluster, doctor sees by the pods whether CDI was turned on.
    is_left_as_it_is = not (site.operand("container-toolkit") or subject.source is Source.CLUSTER)
    message = f"Pods on {site} get their GPUs through CDI, which {runtime} does not have."
    if runtime.startswith("docker") or (is_containerd and is_before(runtime, "1.7")):
        if values.uses_dra:
            yield Violation("gpuCluster.deployCR", message, "Upgrade to containerd 2.")
        else:
            yield set_value("cdi.enabled", False, message, certain=is_containerd)
    elif is_containerd and is_before(runtime, "2.0") and is_left_as_it_is:
        message = f"{runtime} has CDI off by default, and the operator does not turn it on."
        fix = "Set enable_cdi in containerd's configuration, then waive this rule."
        key = "gpuCluster.deployCR" if values.uses_dra else "cdi.enabled"
        yield Violation(key, message, fix, certain=False)


@warning("rdma-needs-mellanox")
def rdma_needs_mellanox(subject: Subject, site: Site) -> Iterator[Violation]:
    """With `driver.rdma.enabled`, the driver's pod waits for Mellanox's driver before it is ready:
    the Network Operator's, or with `useHostMofed` the host's. AWS's EFA has neither, and uses
    DMA-BUF, which needs no setting here.

    Fix: Turn `driver.rdma.enabled` off, unless the nodes have Mellanox adapters and their driver.
    """
    driver = PoolDriver.of(subject, site)
    if not (driver and driver.on("rdma.enabled")):
        return
    if site.pool.platform.has_efa or any(machine.has_efa for machine in site.machines):
        message = f"The driver on {site} would wait for Mellanox's, which AWS does not use."
        yield driver.set("rdma.enabled", False, message)
    elif subject.source is Source.FILE:
        owner = "The hosts" if driver.on("rdma.useHostMofed") else "The Network Operator"
        message = f"{owner} must provide Mellanox's driver, for which the GPU driver waits."
        fix = "Otherwise turn rdma.enabled off, or change rdma.useHostMofed."
        yield assumption(driver.key("rdma.enabled"), message, fix)
