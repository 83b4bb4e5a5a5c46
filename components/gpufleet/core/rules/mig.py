"""A pool's MIG layout is one that its GPU has, and that something applies and advertises."""

import re
from collections.abc import Iterator
from itertools import product

from gpufleet.core.chart import mig_config
from gpufleet.core.chart.variables import plugin_mig_strategy
from gpufleet.core.kube import labels
from gpufleet.core.rules.base import Violation, error, set_value, warning
from gpufleet.core.rules.subject import Site, Source, Subject
from gpufleet.core.text import did_you_mean, listed

_KEY = f"labels.{labels.MIG_CONFIG}"
_NO_SLICES = ("all-disabled", "all-enabled")
_BALANCED = labels.BALANCED_MIG


def mig_layout(site: Site) -> str | None:
    """Returns the pool's MIG layout, or None if its GPUs are not cut into slices."""
    layout = site.node.labels.get(labels.MIG_CONFIG)
    return layout if layout not in _NO_SLICES and site.pool.runs_containers else None


@error("mig-profile-unfit")
def mig_profile_unfit(subject: Subject, site: Site) -> Iterator[Violation]:
    """The label `nvidia.com/mig.config` names a layout that the GPU does not have. Profiles differ
    by model and by memory size. `mig-layout-invalid` judges the layouts of your own.

    Fix: Use one of the GPU's own profiles, as `all-<profile>`.
    """
    config_map = subject.values.get("migManager.config.name")
    is_custom = config_map not in (None, "", "default-mig-parted-config")
    if layout := mig_layout(site):
        # A suffix such as .me or .gfx selects a variant of the same profile.
        profile = re.fullmatch(r"all-(\d+g\.\d+gb)([.+-][a-z.]+)?", layout)
        if not (profile or is_custom or layout == _BALANCED or site.pool.gpus):
            yield Violation(_KEY, f"{layout!r} is not a MIG layout.", "Write it as all-1g.10gb.")
        for gpu in site.pool.gpus:
            if not gpu.mig_profiles:
                yield Violation(_KEY, f"The {gpu.name} on {site} has no MIG.", "Remove the label.")
            elif not (
                is_custom or layout == _BALANCED or (profile and profile[1] in gpu.mig_profiles)
            ):
                choices = listed(f"all-{name}" for name in gpu.mig_profiles)
                message = f"The {gpu.name} on {site} has no MIG layout {layout}."
                yield Violation(_KEY, message, f"Use one of: {choices}, {_BALANCED}.")


@error("mig-not-served")
def mig_not_served(subject: Subject, site: Site) -> Iterator[Violation]:
    """A node is cut into MIG slices that it would not offer. The `single` strategy offers slices
    only if all are alike, and `none` never does. It is only a warning if the MIG manager is off,
    since the host may apply the layout itself, and for the layout `all-enabled`, which has no
    slices.

    Fix: Use `mig.strategy: mixed` for slices of different sizes, and leave the MIG manager on.
    """
    values = subject.values
    if layout := mig_layout(site):
        strategy = plugin_mig_strategy(values)
        needed = "mixed" if layout == _BALANCED else "single"
        if site.operand("device-plugin") and strategy not in (needed, "mixed"):
            message = f"The {strategy} strategy advertises none of the {layout} slices on {site}."
            yield set_value("mig.strategy", needed, message)
        if site.pool.system.has_systemd and not values.on("migManager.enabled"):
            message = f"The operator would not apply {layout} on {site}."
            yield set_value("migManager.enabled", True, message, certain=False)
        elif values.uses_dra:
            message = f"A GPUCluster has no MIG manager to apply {layout} on {site}."
            yield Violation(_KEY, message, "Cut the GPUs on the hosts.", certain=False)
        elif not values.on("gfd.enabled"):
            message = f"The MIG manager runs only where GPU feature discovery does: not on {site}."
            yield set_value("gfd.enabled", True, message, certain=False)
    elif site.node.labels.get(labels.MIG_CONFIG) == "all-enabled" and site.operand("device-plugin"):
        message = f"all-enabled turns MIG on but cuts no slices, so {site} offers no GPU."
        yield Violation(_KEY, message, "Name a layout, such as all-1g.10gb.", certain=False)


@warning("autoscaler-awaits-whole-gpu")
def autoscaler_awaits_whole_gpu(subject: Subject, site: Site) -> Iterator[Violation]:
    """The cluster autoscaler counts a node with its cloud's accelerator label as unready until it
    offers `nvidia.com/gpu`. Under the mixed MIG strategy it never does. The autoscaler stops all
    scaling once more than 3 nodes, and over 45% of the cluster, are unready. GKE and AKS put that
    label on every GPU node. On AWS it is `k8s.amazonaws.com/accelerator`, and is yours to set.

    Fix: On GKE and AKS, use the single strategy. On AWS, remove the label. EksGpuNodePool leaves it
    out if `sharing` has `mig_strategy: mixed`.
    """
    layout, row = mig_layout(site), site.pool.platform
    if not (layout and subject.values.get("mig.strategy") == "mixed"):
        return
    message = f"The nodes of {site} offer only MIG slices, so the autoscaler sees them as unready."
    if not row.gpu_label.is_set_by_cloud:
        if row.gpu_label.key in site.node.labels:
            fix = (
                "Remove the label. On EksGpuNodePool, give MIG in sharing, with mig_strategy mixed."
            )
            yield Violation(f"labels.{row.gpu_label.key}", message, fix)
    elif layout.startswith("all-"):  # A layout of the user's own may leave a GPU whole.
        if not row.scales_for_named_slices:
            message += " While the pool is empty, it also starts no node for a slice."
        fix = (
            f"Cut the GPUs by one profile and use the single strategy, so that pods ask for "
            f"{labels.GPU_RESOURCE}. The cloud sets {row.gpu_label.key}, so you cannot remove it."
        )
        yield Violation("sharing" if site.pool.sharing.mig else "mig.strategy", message, fix)


@error("mig-on-talos")
def mig_on_talos(subject: Subject, site: Site) -> Iterator[Violation]:
    """The operator's MIG manager connects to systemd before it changes a GPU, and Talos has none.
    Under `doctor` it is only a warning, because something else may have cut the GPUs.

    Fix: Use time slicing or MPS. If you cut the GPUs yourself, turn `migManager.enabled` off.
    """
    has_manager = "migManager" in subject.placement.components
    if has_manager and mig_layout(site) and not site.pool.system.has_systemd:
        message = f"The MIG manager needs systemd, so it cannot cut the GPUs of {site} on Talos."
        fix = "Use time slicing or MPS. If you cut the GPUs yourself, turn migManager.enabled off."
        yield Violation(_KEY, message, fix, certain=subject.source is not Source.CLUSTER)


@error("mig-config-incomplete")
def mig_config_incomplete(subject: Subject) -> Iterator[Violation]:
    """The chart is asked to create the MIG manager's ConfigMap with a name but no data, or the
    reverse.

    Fix: Give `migManager.config.name` and `migManager.config.data`.
    """
    values = subject.values
    name, data = values.get("migManager.config.name"), values.get("migManager.config.data")
    if values.on("migManager.config.create") and bool(name) != bool(data):
        key = f"migManager.config.{'data' if name else 'name'}"
        message = f"migManager.config.create is true, but {key} is empty."
        yield Violation(key, message, f"Give {key}.")


@warning("mig-layout-invalid")
def mig_layout_invalid(subject: Subject, site: Site) -> Iterator[Violation]:
    """A ConfigMap of your own replaces the built-in layouts. Its `config.yaml` must have the layout
    that a node's label names, which is `all-disabled` by default. That layout must fit the GPU, and
    under the `single` strategy it must cut every GPU of the node alike.

    Fix: Correct the layout, or the label.
    """
    values, key = subject.values, "migManager.config.data"
    if "migManager" not in subject.placement.components:
        return
    if values.get(key) and not values.on("migManager.config.create"):
        yield set_value("migManager.config.create", True, f"{key} is ignored without create.")
    key, files = subject.config_map("migManager.config")
    if not files:
        return
    if mig_config.FILE not in files:
        yield Violation(key, f"The MIG manager reads only {mig_config.FILE}.", "Rename the key.")
    if not isinstance(text := files.get(mig_config.FILE), str):
        return
    try:
        layouts = mig_config.read_layouts(text)
    except ValueError as mistake:
        yield Violation(key, f"{mig_config.FILE} {mistake}.", "Correct it.")
        return
    label = site.node.labels.get(labels.MIG_CONFIG)
    name = label or (site.operand("mig-manager") and values.get("migManager.config.default"))
    if isinstance(name, str) and name and name not in layouts:
        message = f"Your MIG layouts lack {name}, which {site} is labelled with."
        fix = f"{did_you_mean(name, layouts)}Add it, or use one of: {listed(layouts)}."
        yield Violation(_KEY if label else key, message, fix)
    elif label:
        yield from _layout_mistakes(subject, site, key, layouts[label])


def _layout_mistakes(
    subject: Subject, site: Site, key: str, entries: list[mig_config.GpuLayout]
) -> Iterator[Violation]:
    unfiltered = [entry for entry in entries if not entry.is_filtered]
    for entry, gpu in product(unfiltered, (gpu for gpu in site.pool.gpus if gpu.mig_profiles)):
        unknown = [n for n in entry.slices if mig_config.plain_profile(n) not in gpu.mig_profiles]
        units = max(int(profile[0]) for profile in gpu.mig_profiles)
        if unknown:
            fix = f"Use these: {listed(gpu.mig_profiles)}."
            yield Violation(key, f"The {gpu.name} has no MIG profile {unknown[0]}.", fix)
        elif entry.compute_units > units:
            message = f"The layout takes {entry.compute_units} of the {gpu.name}'s {units} units."
            yield Violation(key, message, "Ask for fewer slices.")
    kinds = {name for entry in unfiltered for name in entry.slices}
    has_whole_gpus = any(not entry.is_mig for entry in unfiltered)
    is_uneven = len(kinds) > 1 or (kinds and has_whole_gpus)
    is_mixed = plugin_mig_strategy(subject.values) == "mixed"
    if is_uneven and site.operand("device-plugin") and not is_mixed:
        message = f"The layout of {site} has unlike devices, which only the mixed strategy offers."
        yield set_value("mig.strategy", "mixed", message)
