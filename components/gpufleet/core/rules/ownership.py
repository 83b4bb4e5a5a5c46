"""Each layer on each pool has exactly one owner."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gpufleet.core.catalog.platforms import Layer, Owner
from gpufleet.core.kube import labels
from gpufleet.core.pools.pool import Workload
from gpufleet.core.rules.base import Violation, error, set_value, warning
from gpufleet.core.rules.subject import Site, Source, Subject


class _Provider(NamedTuple):
    role: str
    component: str


_VM_PLUGIN = _Provider("sandbox-device-plugin", "sandboxDevicePlugin")
_PROVIDERS: Mapping[Workload, Mapping[Layer, _Provider]] = {
    Workload.CONTAINER: {
        Layer.DRIVER: _Provider("driver", "driver"),
        Layer.TOOLKIT: _Provider("container-toolkit", "toolkit"),
        Layer.DEVICE_PLUGIN: _Provider("device-plugin", "devicePlugin"),
    },
    Workload.PASSTHROUGH: {
        Layer.DRIVER: _Provider("vfio-manager", "vfioManager"),
        Layer.DEVICE_PLUGIN: _VM_PLUGIN,
    },
    Workload.VGPU: {
        Layer.DRIVER: _Provider("vgpu-manager", "vgpuManager"),
        Layer.DEVICE_PLUGIN: _VM_PLUGIN,
    },
}
_KATA_PLUGIN = _Provider("kata-sandbox-device-plugin", "kataSandboxDevicePlugin")
_DRA_DRIVER = _Provider("dra-driver", "draDriver")


def _providers(subject: Subject, site: Site) -> Mapping[Layer, _Provider]:
    """The operand that provides each layer that the pool needs."""
    values, workload = subject.values, site.pool.workload
    usual = _PROVIDERS[workload]
    if values.uses_dra and site.pool.runs_containers:
        # The DRA driver writes its own CDI specifications, so it needs no toolkit.
        return {Layer.DRIVER: usual[Layer.DRIVER], Layer.DEVICE_PLUGIN: _DRA_DRIVER}
    if workload is Workload.PASSTHROUGH and values.get("sandboxWorkloads.mode") == "kata":
        return {**usual, Layer.DEVICE_PLUGIN: _KATA_PLUGIN}
    return usual


@error("two-owners")
def two_owners(subject: Subject, site: Site) -> Iterator[Violation]:
    """The operator installs a driver, container toolkit or device plugin that the node image or the
    cloud already provides. The two conflict over the kernel, the runtime's configuration or the
    GPUs. It is only a warning where the operator may notice the other one and skip its own.

    Fix: Turn the operator's component off.
    """
    for layer, provider in _providers(subject, site).items():
        owner = site.pool.owners[layer]
        if owner is Owner.OPERATOR or not site.operand(provider.role):
            continue
        google = "GKE" if site.pool.cloud_plugin else "Google's installer"
        source = google if owner is Owner.CLOUD else "its nodes' image"
        steps_back = layer is Layer.DRIVER and (
            not site.pool.runs_containers or site.pool.platform.driver is Owner.OPERATOR
        )
        message = (
            f"On {site.pool.platform.name}, {site} gets its {layer.noun} from {source}, "
            "and the operator would add a second one."
        )
        if provider is _DRA_DRIVER:
            fix = "Turn the image's plugin off in the nodes' settings, then waive this rule."
            yield Violation("gpuCluster.deployCR", message, fix, certain=False)
        else:
            key = f"{provider.component}.enabled"
            yield set_value(key, False, message, certain=not steps_back)


@error("no-owner")
def no_owner(subject: Subject, site: Site) -> Iterator[Violation]:
    """Nothing provides a pool's driver, container toolkit or device plugin, so its GPUs are
    never usable.

    Fix: Turn the operator's component on, or say that the hosts bring their own.
    """
    if subject.source is Source.PROGRAM:
        for layer, provider in _left_to_others(subject, site):
            if provider.component == "vgpuManager" and site.pool.vgpu_manager_image is None:
                continue  # vgpu-pool-incomplete names the cause.
            missing = f"Nothing would provide the {layer.noun} on {site}."
            yield _why_missing(subject, site, layer, provider, missing)


@warning("owner-assumed")
def owner_assumed(subject: Subject, site: Site) -> Iterator[Violation]:
    """The values leave a driver, container toolkit or device plugin to someone else, and the
    platform's stock image has none. That works if you bring your own, so `check` lists it in its
    closing note, and not among the warnings.

    Fix: Waive this rule if you do. Otherwise turn the operator's component on.
    """
    if subject.source is Source.FILE:
        for layer, provider in _left_to_others(subject, site):
            missing = f"The operator provides no {layer.noun} on {site}, so something else must."
            violation = _why_missing(subject, site, layer, provider, missing)
            fix = f"If you bring your own, waive this rule. If not: {violation.fix}"
            yield violation._replace(fix=fix, is_assumption=True)


@error("driver-without-toolkit")
def driver_without_toolkit(subject: Subject, site: Site) -> Iterator[Violation]:
    """On AKS a node image has both the driver and the toolkit, or neither. With the operator's
    driver but not its toolkit, nothing configures the container runtime.

    Fix: Turn both on, or both off.
    """
    is_split = site.operand("driver") and not site.operand("container-toolkit")
    if is_split and not (site.pool.platform.has_toolkit_only_image or subject.values.uses_dra):
        message = f"No {site.pool.platform.name} image has a toolkit without a driver."
        yield set_value("toolkit.enabled", True, f"{message} So {site} would have none.")


def _left_to_others(subject: Subject, site: Site) -> Iterator[tuple[Layer, _Provider]]:
    if subject.placement.workload(site.node) is not site.pool.workload:
        return  # wrong-workload names the cause.
    for layer, provider in _providers(subject, site).items():
        if site.pool.owners[layer] is Owner.OPERATOR and not site.operand(provider.role):
            yield layer, provider


def _why_missing(
    subject: Subject, site: Site, layer: Layer, provider: _Provider, missing: str
) -> Violation:
    values = subject.values
    if not values.runs_operands:
        return set_value("clusterPolicy.deployCR", True, missing)
    if subject.placement.opts_out(site.node, provider.role):
        opt_outs = f"{labels.DEPLOY_PREFIX}{provider.role} and {labels.DEPLOY_PREFIX}operands"
        return Violation("labels", f"{missing} A label opts it out.", f"Remove {opt_outs}.")
    needs_own_driver = provider.component == "vgpuManager" and subject.placement.uses_driver_crd
    if not values.on(f"{provider.component}.enabled") and not needs_own_driver:
        return set_value(f"{provider.component}.enabled", True, missing)
    if layer is Layer.DEVICE_PLUGIN:
        return set_value("sandboxWorkloads.mode", "kubevirt", missing)
    message = f"{missing} No NVIDIADriver of the right type serves it."
    fix = "Give the pool an NVIDIADriver that selects its nodes and no others."
    return Violation("driver.nvidiaDriverCRD", message, fix)


@error("wrong-workload")
def wrong_workload(subject: Subject, site: Site) -> Iterator[Violation]:
    """The operator would set a pool up for containers when it is meant for virtual machines, or
    the reverse. A node's workload label counts only while sandbox workloads are on.

    Fix: Turn `sandboxWorkloads.enabled` on, and leave its default workload at `container`.
    """
    actual = subject.placement.workload(site.node)
    if actual is site.pool.workload:
        return
    message = f"The operator would set {site} up for {actual}, not {site.pool.workload}."
    if subject.values.uses_dra:
        yield Violation("gpuCluster.deployCR", message, "Use a ClusterPolicy for such a pool.")
    elif subject.values.on("sandboxWorkloads.enabled"):
        yield set_value("sandboxWorkloads.defaultWorkload", site.pool.workload.value, message)
    else:
        yield set_value("sandboxWorkloads.enabled", True, message)
