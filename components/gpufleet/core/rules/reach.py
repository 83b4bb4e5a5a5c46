"""Every DaemonSet that a pool needs can run on its nodes."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from gpufleet.core.catalog.gpus import COMPUTE_CLASS, VGA_CLASS
from gpufleet.core.chart.placement import (
    CONTROLLERS,
    NFD_AFFINITY,
    NFD_TOLERATIONS,
    OPERAND_TOLERATIONS,
    DaemonSet,
    registers_as_gpu_node,
)
from gpufleet.core.kube import labels
from gpufleet.core.kube.taints import GPU_TAINT, Taint, Toleration, tolerating, untolerated
from gpufleet.core.rules.base import Violation, assumption, error, set_value, warning
from gpufleet.core.rules.subject import Site, Source, Subject
from gpufleet.core.text import listed
from gpufleet.core.values import NFD, Placeholder, holds, lookup, mappings_in, nested

_ON_EVERY_NODE = {"kubernetes.io/os", labels.ARCHITECTURE}


def _blocked(
    site: Site, key: str, tolerations: Sequence[Toleration], message: str
) -> Iterator[Violation]:
    if taints := untolerated(site.node.taints, tolerations):
        in_values = not key.startswith("NVIDIADriver")
        yield Violation(
            key,
            f"The taint {listed(taints)} on {site} {message}",
            f"Tolerate it in {key}, keeping the entries that are there now.",
            nested(key, tolerating(taints, tolerations)) if in_values else None,
        )


@error("nfd-blocked-by-taint")
def nfd_blocked_by_taint(subject: Subject, site: Site) -> Iterator[Violation]:
    """The worker of Node Feature Discovery (NFD) does not tolerate a pool's taint. The operator
    then never learns that the nodes have GPUs, and still reports `ready`. `daemonsets.tolerations`
    does not reach NFD. It is only a warning if the nodes register with NFD's label, or the taint is
    only inferred.

    Fix: Add the toleration to `node-feature-discovery.worker.tolerations`.
    """
    if subject.source is Source.FILE and subject.values.on("nfd.enabled"):
        yield from _tolerated_by_operands_alone(subject, site)
    if worker := subject.placement.nfd_worker(site.node):
        message = "is missing from the NFD worker's tolerations, so its GPUs are never discovered."
        for violation in _blocked(site, NFD_TOLERATIONS, worker.tolerations, message):
            yield violation._replace(certain=not registers_as_gpu_node(site.node))


def _tolerated_by_operands_alone(subject: Subject, site: Site) -> Iterator[Violation]:
    """Reports a taint that only the operands tolerate, since NFD's worker must tolerate it too."""
    workers = mappings_in(subject.values.get(NFD_TOLERATIONS))
    spot = site.pool.platform.spot_taint
    for toleration in mappings_in(subject.values.get(OPERAND_TOLERATIONS)):
        key, value, effect = (toleration.get(field) for field in ("key", "value", "effect"))
        if not key or any(taint.key == key for taint in site.node.taints):
            continue
        is_spot = spot is not None and Taint.parse(spot).is_tolerated_by(toleration)
        taint = Taint(str(key), str(value or ""), str(effect or "NoSchedule"))
        if not any(other.get("key") == key for other in workers) and untolerated([taint], workers):
            yield Violation(
                NFD_TOLERATIONS,
                f"The operands tolerate {key}, but it is missing from the NFD worker's "
                "tolerations, so GPUs on nodes with that taint are never discovered.",
                f"Tolerate it in {NFD_TOLERATIONS}, keeping the entries that are there now.",
                nested(NFD_TOLERATIONS, [*workers, dict(toleration)]),
                certain=is_spot and not site.node.taints,
            )


@warning("gpu-toleration-dropped")
def gpu_toleration_dropped(subject: Subject) -> Iterator[Violation]:
    """A list of tolerations replaces the chart's own, which tolerates `nvidia.com/gpu`. Most
    clouds and autoscalers put that taint on GPU nodes. With an empty list, a ClusterPolicy's
    operands still tolerate it, but a GPUCluster's operands and NFD's worker do not.

    Fix: Repeat the `nvidia.com/gpu` toleration in your list.
    """
    stated = any(t.key == GPU_TAINT.key for site in subject.sites for t in site.node.taints)
    if subject.source is not Source.FILE or stated:
        return
    values = subject.values
    lacks_own = {OPERAND_TOLERATIONS: values.uses_dra, NFD_TOLERATIONS: values.on("nfd.enabled")}
    for key, has_none in lacks_own.items():
        given = mappings_in(values.get(key))
        is_replaced = given or (has_none and values.get(key) in (None, []))
        if is_replaced and all(item.get("key") not in (None, "", GPU_TAINT.key) for item in given):
            yield Violation(
                key,
                f"{key} replaces the default list, so nodes tainted {GPU_TAINT.key} get no GPUs.",
                "Add that toleration back.",
                nested(key, [GPU_TAINT.toleration, *given]),
            )


@error("operands-blocked-by-taint")
def operands_blocked_by_taint(subject: Subject, site: Site) -> Iterator[Violation]:
    """The operator's DaemonSets do not tolerate a pool's taint. A list in
    `daemonsets.tolerations` replaces the default one, and does not reach an NVIDIADriver of
    your own. A GPUCluster's operands tolerate nothing but that list.

    Fix: Add the toleration to `daemonsets.tolerations`, or to the NVIDIADriver.
    """
    alike: dict[tuple[str, int], list[DaemonSet]] = defaultdict(list)
    for operand in site.operands:
        # The chart's default driver shares the operands' key, but has one toleration more.
        alike[operand.tolerations_key, len(operand.tolerations)].append(operand)
    for (key, _), group in alike.items():
        message = f"keeps off {listed(item.name for item in group)}."
        yield from _blocked(site, key, group[0].tolerations, message)


@warning("controller-blocked-by-taint")
def controller_blocked_by_taint(subject: Subject, site: Site) -> Iterator[Violation]:
    """A `nodeSelector` sends the operator, or the master or garbage collector of Node Feature
    Discovery, to a pool whose taint it does not tolerate. `daemonsets.tolerations` reaches none of
    them. The pod stays pending unless an untainted node has the same labels.

    Fix: Add the toleration to the `tolerations` beside that `nodeSelector`.
    """
    values = subject.values
    for name, section, switches in CONTROLLERS:
        selector, key = values.get(f"{section}.nodeSelector"), f"{section}.tolerations"
        if not (isinstance(selector, Mapping) and all(map(values.on, switches))):
            continue
        if selector.keys() - _ON_EVERY_NODE and site.node.matches(selector):
            message = f"keeps off {name}, whose nodeSelector sends it there."
            yield from _blocked(site, key, mappings_in(values.get(key)), message)


@error("nfd-not-running")
def nfd_not_running(subject: Subject, site: Site) -> Iterator[Violation]:
    """The chart installs Node Feature Discovery, but its master is off, or its worker is off or
    selects other nodes. No GPU is discovered. It is only a warning if the nodes may have labels
    that gpufleet cannot see.

    Fix: Run both, or set `nfd.enabled` to false if the cluster has its own NFD.
    """
    values = subject.values
    if not values.on("nfd.enabled"):
        return
    for daemon in ("master", "worker"):
        if not values.on(key := f"{NFD}.{daemon}.enable"):
            yield set_value(key, True, f"Without the NFD {daemon} no GPU is discovered.")
    selector = values.get(key := f"{NFD}.worker.nodeSelector")
    wanted = selector if isinstance(selector, Mapping) else {}
    if circular := [k for k in wanted if labels.needs_nfd(k) and k not in site.node.labels]:
        message = f"The NFD worker waits for {circular[0]}, which a node gets only after NFD ran."
        fix = "Select a label that the nodes register with."
        certain = subject.source is not Source.FILE and not site.node.matches(selector)
        yield Violation(key, message, fix, certain=certain)
    elif not site.node.matches(selector):
        yield Violation(
            key,
            f"The NFD worker selects labels that {site} is not known to have, so its GPUs "
            "would never be discovered.",
            "Remove the selector, or label the pool to match it.",
            certain=subject.source is not Source.FILE,
        )
    if not (admitted := site.node.is_admitted_by(values.get(NFD_AFFINITY))):
        unknown = f"needs labels that {site} is not known to have"
        how = unknown if admitted is None else f"excludes {site}"
        yield Violation(
            NFD_AFFINITY,
            f"The NFD worker's affinity {how}, so its GPUs would never be discovered.",
            "Remove the affinity, or add a term that matches the pool.",
            certain=admitted is False and not registers_as_gpu_node(site.node),
        )


@error("nfd-misses-gpus")
def nfd_misses_gpus(subject: Subject) -> Iterator[Violation]:
    """The operator finds GPU nodes by the label that Node Feature Discovery (NFD) gives to NVIDIA's
    PCI devices. That label is missing if NFD is told to skip display controllers, or to build its
    labels from other fields. Skipping only the PCI class `0302` is a warning unless the GPU is
    known to be in that class.

    Fix: Keep `0300` and `0302` in `deviceClassWhitelist`, and `deviceLabelFields` at `vendor`.
    """
    key = f"{NFD}.worker.config.sources.pci"
    pci = lookup(subject.values.given, key)
    if not subject.values.on("nfd.enabled") or holds(pci, Placeholder):
        return
    classes, fields = lookup(pci, "deviceClassWhitelist"), lookup(pci, "deviceLabelFields")
    if isinstance(classes, list) and classes:
        prefixes = tuple(map(str, classes))  # NFD matches by prefix.
        skipped = [it for it in (VGA_CLASS, COMPUTE_CLASS) if not it.startswith(prefixes)]
        key_of_classes, complete = f"{key}.deviceClassWhitelist", [*classes, *skipped]
        if len(skipped) == 2:
            message = "NFD would skip display controllers, which is what GPUs are."
            yield set_value(key_of_classes, complete, message)
        elif skipped == [COMPUTE_CLASS]:
            missed = [gpu.name for pool in subject.pools for gpu in pool.gpus if gpu.pci_class]
            which = f"the {listed(dict.fromkeys(missed))}" if missed else "most data centre GPUs"
            message = f"NFD would skip PCI class {COMPUTE_CLASS}, which is that of {which}."
            yield set_value(key_of_classes, complete, message, certain=bool(missed))
    recognised: tuple[list[str], ...] = ([], ["vendor"], ["class", "vendor"])
    if isinstance(fields, list) and sorted(map(str, fields)) not in recognised:
        message = f"The operator does not recognise PCI labels made of {listed(fields)}."
        yield set_value(f"{key}.deviceLabelFields", ["vendor"], message)


@warning("existing-nfd-unchecked")
def existing_nfd_unchecked(subject: Subject, site: Site) -> Iterator[Violation]:
    """The cluster's own Node Feature Discovery must reach a tainted pool, and its settings are
    not visible here.

    Fix: Make sure that its worker tolerates the taints, then waive this rule.
    """
    if subject.values.on("nfd.enabled") or subject.source is Source.CLUSTER:
        return
    if taints := untolerated(site.node.taints, [GPU_TAINT.toleration]):
        message = f"The cluster's own NFD worker must tolerate {listed(taints)} to discover {site}."
        fix = f"Add it there ({NFD_TOLERATIONS} has no effect), then waive this rule."
        yield assumption("nfd.enabled", message, fix)


@warning("nfd-labels-dropped")
def nfd_labels_dropped(subject: Subject) -> Iterator[Violation]:
    """Node Feature Discovery is told to leave out labels that are needed. The operator finds GPUs
    by its `pci` labels, and picks the driver's image by its `system` and `kernel` labels. GPU
    feature discovery publishes into the `nvidia.com` namespace.

    Fix: Keep those sources, and do not deny that namespace.
    """
    given = subject.values.given
    if not subject.values.on("nfd.enabled"):
        return
    needed = ["pci", *(["system", "kernel"] if "driver" in subject.placement.components else [])]
    for field in ("labelSources", "featureSources", "sources"):
        sources = lookup(given, key := f"{NFD}.worker.config.core.{field}")
        if isinstance(sources, list) and not holds(sources, Placeholder):
            named = needed if "all" in sources else sources
            if lacking := [it for it in needed if it not in named or f"-{it}" in sources]:
                message = f"NFD would not publish its {listed(lacking)} labels."
                yield Violation(key, message, "Add them to the list.")
    pattern = lookup(given, key := f"{NFD}.worker.config.core.labelWhiteList")
    if isinstance(pattern, str) and pattern and not re.search(r"pci|10de|^\W*$", pattern):
        yield Violation(key, "NFD would filter out the label that marks a GPU.", "Remove it.")
    denied = lookup(given, key := f"{NFD}.master.config.denyLabelNs")
    allowed = lookup(given, f"{NFD}.master.config.extraLabelNs", ["nvidia.com"])
    is_denied = isinstance(denied, list) and ("*" in denied or "nvidia.com" in denied)
    if is_denied and isinstance(allowed, list) and "nvidia.com" not in allowed:
        message = "NFD would drop the labels of GPU feature discovery."
        yield Violation(key, message, "Add nvidia.com to extraLabelNs.")
