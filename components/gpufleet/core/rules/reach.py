"""Every DaemonSet that a pool needs can run on its nodes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from gpufleet.core.placement import NFD_TOLERATIONS, DaemonSet, registers_as_gpu_node
from gpufleet.core.rules.base import Problem, Site, Subject, error, set_value, warning
from gpufleet.core.taints import GPU_TAINT, tolerating, untolerated
from gpufleet.core.text import listed
from gpufleet.core.values import NFD, nested


def _blocked(site: Site, daemonsets: Sequence[DaemonSet], message: str) -> Iterator[Problem]:
    key, tolerations = daemonsets[0].tolerations_key, daemonsets[0].tolerations
    if taints := untolerated(site.node.taints, tolerations):
        in_values = not key.startswith("NVIDIADriver")
        yield Problem(
            key,
            f"The taint {listed(taints)} on {site} {message}",
            f"Tolerate it in {key}, keeping the entries that are there now.",
            nested(key, tolerating(taints, tolerations)) if in_values else None,
        )


@error
def nfd_blocked_by_taint(subject: Subject) -> Iterator[Problem]:
    """The NFD worker does not tolerate a pool's taint. The operator then never learns that the
    nodes have GPUs, and still reports `ready`. `daemonsets.tolerations` does not reach NFD.

    Fix: Add the toleration to `node-feature-discovery.worker.tolerations`.
    """
    for site in subject.sites:
        if worker := subject.placement.nfd_worker(site.node):
            message = (
                "is missing from the NFD worker's tolerations, so its GPUs are never discovered."
            )
            for problem in _blocked(site, [worker], message):
                yield problem._replace(certain=not registers_as_gpu_node(site.node))


@error
def operands_blocked_by_taint(subject: Subject) -> Iterator[Problem]:
    """The operator's DaemonSets do not tolerate a pool's taint. A list in
    `daemonsets.tolerations` replaces the default one, and does not reach an NVIDIADriver of
    your own.

    Fix: Add the toleration to `daemonsets.tolerations`, or to the NVIDIADriver.
    """
    for site in subject.sites:
        alike: dict[tuple[str, str], list[DaemonSet]] = defaultdict(list)
        for operand in site.operands:
            alike[operand.tolerations_key, repr(operand.tolerations)].append(operand)
        for group in alike.values():
            yield from _blocked(site, group, f"keeps off {listed(item.name for item in group)}.")


@error
def nfd_not_running(subject: Subject) -> Iterator[Problem]:
    """The chart installs Node Feature Discovery, but its master is off, or its worker is off or
    selects other nodes. No GPU is discovered.

    Fix: Run both, or set `nfd.enabled` to false if the cluster has its own NFD.
    """
    values = subject.values
    if not values.on("nfd.enabled"):
        return
    for daemon in ("master", "worker"):
        if not values.on(key := f"{NFD}.{daemon}.enable"):
            yield set_value(key, True, f"Without the NFD {daemon} no GPU is discovered.")
    for site in subject.sites:
        if not site.node.matches(values.get(key := f"{NFD}.worker.nodeSelector")):
            message = f"The NFD worker does not select {site}, so its GPUs are never discovered."
            yield Problem(key, message, "Remove the selector, or label the pool to match it.")


@warning
def existing_nfd_unchecked(subject: Subject) -> Iterator[Problem]:
    """The cluster's own Node Feature Discovery must reach a tainted pool, and its settings are
    not visible here.

    Fix: Make sure that its worker tolerates the taints, then waive this rule.
    """
    if subject.values.on("nfd.enabled"):
        return
    for site in subject.sites:
        if taints := untolerated(site.node.taints, [GPU_TAINT.toleration]):
            yield Problem(
                "nfd.enabled",
                f"The cluster's own NFD worker must tolerate {listed(taints)} to discover {site}.",
                f"Add it there ({NFD_TOLERATIONS} has no effect), then waive this rule.",
            )
