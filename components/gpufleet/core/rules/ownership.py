"""Each layer on each pool has exactly one owner."""

from collections.abc import Iterator, Mapping

from gpufleet.core.catalog.platforms import Layer, Owner
from gpufleet.core.chart.placement import OPERANDS
from gpufleet.core.kube import labels
from gpufleet.core.pools.pool import Workload
from gpufleet.core.rules.base import Violation, error, set_value, warning
from gpufleet.core.rules.subject import Site, Source, Subject

_VM_PLUGIN = "sandbox-device-plugin"
# For each workload, the role of the operand that provides each layer.
_PROVIDERS: Mapping[Workload, Mapping[Layer, str]] = {
    Workload.CONTAINER: {
        Layer.DRIVER: "driver",
        Layer.TOOLKIT: "container-toolkit",
        Layer.DEVICE_PLUGIN: "device-plugin",
    },
    Workload.PASSTHROUGH: {Layer.DRIVER: "vfio-manager", Layer.DEVICE_PLUGIN: _VM_PLUGIN},
    Workload.VGPU: {Layer.DRIVER: "vgpu-manager", Layer.DEVICE_PLUGIN: _VM_PLUGIN},
}
_SWITCH_OF_ROLE = {it.role: f"{it.component}.enabled" for it in OPERANDS if it.component}


def _providers(subject: Subject, site: Site) -> Mapping[Layer, str]:
    """Maps each layer that the pool needs to the role of the operand that provides it."""
    values, workload = subject.values, site.pool.workload
    usual = _PROVIDERS[workload]
    if values.uses_dra and site.pool.runs_containers:
        # The DRA driver writes its own CDI specifications, so it needs no toolkit.
        return {Layer.DRIVER: usual[Layer.DRIVER], Layer.DEVICE_PLUGIN: "dra-driver"}
    if workload is Workload.PASSTHROUGH and values.get("sandboxWorkloads.mode") == "kata":
        return {**usual, Layer.DEVICE_PLUGIN: "kata-sandbox-device-plugin"}
    return usual


@error("two-owners")
def two_owners(subject: Subject, site: Site) -> Iterator[Violation]:
    """The operator installs a driver, container toolkit or device plugin that the node image or the
    cloud already provides. The two conflict over the kernel, the runtime's configuration or the
    GPUs. It is only a warning where the operator may notice the other one and skip its own,
    and for a file on OKE, whose image and add-on may have been replaced.

    Fix: Turn the operator's component off.
    """
    row = site.pool.platform
    may_be_replaced = row.customised and subject.source is not Source.PROGRAM
    for layer, role in _providers(subject, site).items():
        if site.pool.owners[layer] is Owner.OPERATOR or not site.operand(role):
            continue
        # Oracle itself runs the operator's toolkit on its images. doctor sees what really runs.
        if may_be_replaced and (layer is Layer.TOOLKIT or subject.source is Source.CLUSTER):
            continue
        steps_back = layer is Layer.DRIVER and (
            not site.pool.runs_containers or row.driver is Owner.OPERATOR
        )
        message = (
            f"On {row.name}, {site} gets its {layer.noun} from {_provider(site, layer)}, "
            "and the operator would add a second one."
        )
        if role == "dra-driver":
            fix = "Turn that plugin off in the nodes' settings if you can, then waive this rule."
            yield Violation("gpuCluster.deployCR", message, fix, certain=False)
        elif may_be_replaced:
            message += f" If you have replaced that, the platform is {row.customised}."
            yield set_value(_SWITCH_OF_ROLE[role], False, message, certain=False)
        else:
            yield set_value(_SWITCH_OF_ROLE[role], False, message, certain=not steps_back)


def _provider(site: Site, layer: Layer) -> str:
    if site.pool.owners[layer] is not Owner.CLOUD:
        return "its nodes' image"
    if site.pool.cloud_plugin:
        return "GKE"
    return "Google's installer" if layer is Layer.DRIVER else "the cloud's add-on"


@error("no-owner")
def no_owner(subject: Subject, site: Site) -> Iterator[Violation]:
    """Nothing provides a pool's driver, container toolkit or device plugin, so its GPUs are
    never usable.

    Fix: Turn the operator's component on, or say that the hosts bring their own.
    """
    if subject.source is Source.PROGRAM:
        for layer, role in _left_to_others(subject, site):
            if role == "vgpu-manager" and site.pool.vgpu_manager_image is None:
                continue  # vgpu-pool-incomplete names the cause.
            missing = f"Nothing would provide the {layer.noun} on {site}."
            yield _why_missing(subject, site, layer, role, missing)


@warning("owner-assumed")
def owner_assumed(subject: Subject, site: Site) -> Iterator[Violation]:
    """The values leave a driver, container toolkit or device plugin to someone else, and the
    platform's stock image has none. That works if you bring your own, so `check` lists it in its
    closing note, and not among the warnings.

    Fix: Waive this rule if you do. Otherwise turn the operator's component on.
    """
    if subject.source is Source.FILE:
        for layer, role in _left_to_others(subject, site):
            missing = f"The operator provides no {layer.noun} on {site}, so something else must."
            violation = _why_missing(subject, site, layer, role, missing)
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


def _left_to_others(subject: Subject, site: Site) -> Iterator[tuple[Layer, str]]:
    if subject.placement.workload(site.node) is not site.pool.workload:
        return  # wrong-workload names the cause.
    for layer, role in _providers(subject, site).items():
        if site.pool.owners[layer] is Owner.OPERATOR and not site.operand(role):
            yield layer, role


def _why_missing(subject: Subject, site: Site, layer: Layer, role: str, missing: str) -> Violation:
    values = subject.values
    if not values.runs_operands:
        return set_value("clusterPolicy.deployCR", True, missing)
    if subject.placement.opts_out(site.node, role):
        opt_outs = f"{labels.DEPLOY_PREFIX}{role} and {labels.DEPLOY_PREFIX}operands"
        return Violation("labels", f"{missing} A label opts it out.", f"Remove {opt_outs}.")
    needs_own_driver = role == "vgpu-manager" and subject.placement.uses_driver_crd
    if not values.on(_SWITCH_OF_ROLE[role]) and not needs_own_driver:
        return set_value(_SWITCH_OF_ROLE[role], True, missing)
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
