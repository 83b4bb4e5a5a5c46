"""A pool's labels do what their author meant."""

from collections.abc import Iterator

from gpufleet.core.kube import labels
from gpufleet.core.pools.pool import Workload
from gpufleet.core.rules.base import Violation, error, warning
from gpufleet.core.rules.subject import Site, Source, Subject
from gpufleet.core.text import did_you_mean, listed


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
    """From 26.7 the operator removes `nvidia.com/gpu.deploy.*` labels from a node that it does not
    yet know to have a GPU, then sets them to true. `gpu.deploy.operands=false` removes them too.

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
    # `check` may have been told none of the pool's labels.
    is_certain = subject.source is not Source.FILE or given is not None
    is_told = is_certain or bool(site.node.labels.keys() - {labels.MIG_CAPABLE})
    if is_gke and is_told and given != "true" and site.operand("device-plugin"):
        message = f"GKE's device plugin runs beside the operator's on {site}."
        fix = f"Label the pool {labels.GKE_PLUGIN_OFF}=true, with gpu-driver-version=disabled."
        yield Violation(f"labels.{labels.GKE_PLUGIN_OFF}", message, fix, certain=is_certain)
