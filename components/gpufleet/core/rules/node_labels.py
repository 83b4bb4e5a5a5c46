"""A pool's labels do what their author meant."""

from collections.abc import Iterator

from gpufleet.core.catalog.platforms import Layer
from gpufleet.core.chart.placement import DRA_OPERANDS, OPERANDS, SIDECARS
from gpufleet.core.kube import labels
from gpufleet.core.pools.pool import Workload
from gpufleet.core.rules.base import Violation, error, set_value, warning
from gpufleet.core.rules.mig import mig_layout
from gpufleet.core.rules.subject import Site, Source, Subject
from gpufleet.core.text import did_you_mean, listed, nearest

_ROLES = sorted(
    {operand.role for operand in (*OPERANDS, *DRA_OPERANDS)}
    | {"operands", "client", "kata-manager", "nvsm"}
)
_SETTINGS = (
    *(labels.WORKLOAD, labels.MIG_CONFIG, labels.VGPU_CONFIG, labels.PLUGIN_CONFIG),
    *(labels.CC_MODE, labels.SKIP_UPGRADE),
)
_CC_MODES = ("on", "off", "devtools", "ppcie")


@error("invalid-workload-label")
def invalid_workload_label(subject: Subject, site: Site) -> Iterator[Violation]:
    """The operator treats a `nvidia.com/gpu.workload.config` label that it does not know as the
    default workload. The label for vGPU is `vm-vgpu`, not `vgpu`.

    Fix: Use `container`, `vm-passthrough` or `vm-vgpu`.
    """
    known = [workload.value for workload in Workload]
    if (given := site.node.labels.get(labels.WORKLOAD)) not in (None, *known):
        message = f"{given!r} is not a workload, so {site} is set up for {site.pool.workload}."
        fix = f"{did_you_mean(str(given), known)}Use one of: {listed(known)}."
        yield Violation(f"labels.{labels.WORKLOAD}", message, fix)


@warning("opt-out-label-stripped")
def opt_out_label_stripped(subject: Subject, site: Site) -> Iterator[Violation]:
    """A label such as `nvidia.com/gpu.deploy.driver=false` keeps an operand off a node. From chart
    26.7 the operator removes `nvidia.com/gpu.deploy.*` labels from a node that it does not yet know
    to have a GPU, then sets them to true. `gpu.deploy.operands=false` removes them too.

    Fix: Register the node with `feature.node.kubernetes.io/pci-10de.present=true` as well.
    """
    all_operands = labels.ALL_OPERANDS
    node = site.node
    for key, value in node.labels.items():
        if not key.startswith(labels.DEPLOY_PREFIX) or key == all_operands or value != "false":
            continue
        if node.labels.get(all_operands) == "false":
            message = f"{all_operands}=false makes the operator delete {key}=false from {site}."
            yield Violation(f"labels.{key}", message, "Set it again when you let the operands in.")
        elif subject.placement.strips_opt_outs(node):
            message = f"The operator strips {key}=false from a new node of {site}."
            yield Violation(f"labels.{key}", message, f"Also label it {labels.NVIDIA_PCI}=true.")


@error("gke-plugin-left-on")
def gke_plugin_left_on(subject: Subject, site: Site) -> Iterator[Violation]:
    """GKE runs its own device plugin on every GPU node that lacks the label
    `gke-no-default-nvidia-gpu-device-plugin=true`. Two plugins then hand out the same GPUs. `check`
    says nothing unless it is given some of the pool's labels.

    Fix: Give the node pool that label, and set its GPU driver version to `disabled`.
    """
    is_gke = labels.GKE_PLUGIN_OFF in site.pool.platform.node_labels
    given = site.node.labels.get(labels.GKE_PLUGIN_OFF)
    is_certain = subject.source is not Source.FILE or given is not None
    is_told = is_certain or site.has_stated_labels
    hands_out_gpus = site.operand("device-plugin") or site.operand("dra-driver")
    if is_gke and is_told and given != "true" and hands_out_gpus:
        message = f"GKE's device plugin runs beside the operator's on {site}."
        fix = f"Label the pool {labels.GKE_PLUGIN_OFF}=true, with gpu-driver-version=disabled."
        yield Violation(f"labels.{labels.GKE_PLUGIN_OFF}", message, fix, certain=is_certain)


@warning("label-not-read")
def label_not_read(subject: Subject, site: Site) -> Iterator[Violation]:
    """The operator ignores a label whose key is misspelt, or that belongs to another workload than
    the node's.

    Fix: Use the key that the finding names, or remove the label.
    """
    given = site.node.labels
    for key in (key for key in given if "nvidia" in key and key not in _SETTINGS):
        if meant := _meant_by(key):
            yield Violation(f"labels.{key}", f"Nothing reads {key}.", f"Did you mean {meant}?")
    if subject.source is Source.CLUSTER:
        return  # The operator leaves its own labels behind when a node's workload changes.
    workload = subject.placement.workload(site.node)
    unread = {
        labels.VGPU_CONFIG: workload is not Workload.VGPU,
        labels.MIG_CONFIG: workload is Workload.PASSTHROUGH,
    }
    for key, is_unread in unread.items():
        is_set = given.get(key, "all-disabled") != "all-disabled"
        if is_set and is_unread and workload is site.pool.workload:
            message = f"{key} has no effect on {site}, which is set up for {workload}."
            yield Violation(f"labels.{key}", message, f"Remove it, or change {labels.WORKLOAD}.")
    if (mode := given.get(labels.CC_MODE, "off")) not in _CC_MODES:
        message = f"{mode!r} is not a mode of confidential computing."
        yield Violation(f"labels.{labels.CC_MODE}", message, f"Use one of: {listed(_CC_MODES)}.")


def _meant_by(key: str) -> str | None:
    if not key.startswith(labels.DEPLOY_PREFIX):
        is_report = key.endswith((".state", "-state")) or labels.needs_driver(key)
        return None if is_report else nearest(key, _SETTINGS, cutoff=0.9)
    role = key.removeprefix(labels.DEPLOY_PREFIX)
    if role in _ROLES:
        return None
    longer = (known for known in _ROLES if known.endswith(f"-{role}"))
    meant = "gpu-feature-discovery" if role == "gfd" else next(longer, nearest(role, _ROLES, 0.8))
    return meant and labels.DEPLOY_PREFIX + meant


@warning("label-defeats-value")
def label_defeats_value(subject: Subject, site: Site) -> Iterator[Violation]:
    """A `nvidia.com/gpu.deploy.*` label that is not `true` keeps an operand off its node, whatever
    the values say, and with it everything that runs in that pod or waits for it. An interrupted
    upgrade can leave such a label behind. Another label exempts a node from driver upgrades.

    Fix: Remove the label.
    """
    values, given = subject.values, site.node.labels
    off = {
        key.removeprefix(labels.DEPLOY_PREFIX): value
        for key, value in given.items()
        if key.startswith(labels.DEPLOY_PREFIX) and subject.placement.is_off(value)
    }
    if not site.pool.runs_containers:
        if "sandbox-validator" in off and site.operand("sandbox-device-plugin"):
            message = f"The sandbox device plugin on {site} waits for a validation that never runs."
            key = f"labels.{labels.DEPLOY_PREFIX}sandbox-validator"
            yield Violation(key, message, "Remove the label.")
        return
    if "container-toolkit" in off and values.on("cdi.nriPluginEnabled") and not values.uses_dra:
        message = f"The NRI plugin runs in the toolkit's pod, which a label keeps off {site}."
        yield set_value("cdi.nriPluginEnabled", False, message)
    if subject.source is Source.CLUSTER:
        return  # doctor sees which pods are missing, and an upgrade pauses operands for a while.
    for role, value in off.items():
        if loss := _loss_without(role, value, subject, site):
            key = labels.DEPLOY_PREFIX + role
            yield Violation(f"labels.{key}", f"With {key}={value}, {loss}.", "Remove the label.")
    is_upgraded = site.operators_driver and values.on("driver.upgradePolicy.autoUpgrade")
    if given.get(labels.SKIP_UPGRADE) == "true" and is_upgraded and subject.source is Source.FILE:
        message = f"A change of the driver never reaches {site}, which is labelled to skip it."
        yield Violation(f"labels.{labels.SKIP_UPGRADE}", message, "Remove the label to upgrade.")


def _loss_without(role: str, value: str, subject: Subject, site: Site) -> str | None:
    """Says what a deploy label takes from the pool, unless that is plainly the label's purpose."""
    is_file, running = subject.source is Source.FILE, subject.placement.components
    is_left_to_operator = site.pool.needs_operators(Layer.DEVICE_PLUGIN)
    if value.startswith("paused"):
        return f"the {role} stays paused on {site}, as an interrupted change left it"
    if not value and role in _ROLES and role != "operands":
        return f"{site} gets no {role}, since this chart does not fill in an empty label"
    if role == "operands" and value == "false" and is_file and not subject.values.uses_dra:
        return f"nothing of the operator runs on {site}"
    if role == "operator-validator" and site.operand("device-plugin"):
        return f"the device plugin on {site} waits for a validation that never runs"
    if role in ("mig-manager", "gpu-feature-discovery") and mig_layout(site):
        return f"nothing applies the MIG layout of {site}"
    if role == "device-plugin" and is_file and is_left_to_operator and "devicePlugin" in running:
        return f"the operator's plugin offers no GPU on {site}"
    if role == "driver" and (sidecars := sorted(running & SIDECARS.keys())):
        return f"{site} gets no {listed(sidecars)}, which the driver's pod builds"
    return None
