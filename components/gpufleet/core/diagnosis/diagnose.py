"""Groups the GPU nodes into pools, then runs the rules and follows each node's chain."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpufleet.core import rules
from gpufleet.core.chart import cluster_policy
from gpufleet.core.chart.observed_pool import observed
from gpufleet.core.chart.placement import Node
from gpufleet.core.diagnosis import detection, predictions, scaling  # noqa: F401  (It adds its rules.)
from gpufleet.core.diagnosis.evidence import Evidence, Running
from gpufleet.core.diagnosis.installation import INSTALLATION
from gpufleet.core.diagnosis.links import (
    LINKS,
    gpus_missing,
    node_marked_broken,
    node_not_ready,
    rollout_stalled,
)
from gpufleet.core.diagnosis.live_values import live_values
from gpufleet.core.diagnosis.metrics import Chain, first_broken_link, without_disproved
from gpufleet.core.diagnosis.pool_names import with_current_names
from gpufleet.core.diagnosis.snapshot import Snapshot
from gpufleet.core.findings import Finding, Findings, Severity, errors_first
from gpufleet.core.kube import labels
from gpufleet.core.kube.objects import Object, helm_release_of, is_ready, labels_of, name_of
from gpufleet.core.rules.waivers import unknown_pools
from gpufleet.core.text import listed

_DECIDING_LABELS = (
    labels.DEPLOY_PREFIX,
    labels.WORKLOAD,
    labels.MIG_CONFIG,
    labels.MIG_CAPABLE,
    labels.PLUGIN_CONFIG,
    labels.GKE_PLUGIN_OFF,
    *labels.NVIDIA_PCI_VARIANTS,
)

# A node with one of these faults may still have GPUs that work.
_PARTIAL_FAULTS = (gpus_missing.name, node_marked_broken.name, rollout_stalled.name)
_OF_THE_NODE = (node_marked_broken.name, node_not_ready.name)


class PoolHealth(NamedTuple):
    name: str
    platform: str
    runtime: str
    gpu: str
    nodes: int
    working: int
    broken_link: str | None


class Diagnosis(NamedTuple):
    pools: list[PoolHealth]
    findings: list[Finding]
    nodes_by_pool: Mapping[str, Sequence[str]]
    """The names of each pool's nodes."""


def diagnose(snapshot: Snapshot, waived: Collection[str] = ()) -> Diagnosis:
    waived = [*with_current_names(waived, snapshot.nodes, snapshot.pool_names)]
    daemonsets = [Running.of(item) for item in snapshot.daemonsets]
    groups = _alike_nodes(snapshot, daemonsets)
    subject = _subject(snapshot, groups)
    by_pool: dict[str, list[Evidence]] = defaultdict(list)
    faults: dict[str, Finding] = {}
    waiving = Findings(waived)
    for site, nodes in zip(subject.sites, groups, strict=True):
        cases = [Evidence(node, site, snapshot, daemonsets) for node in nodes]
        by_pool[str(site.node.pool)] += cases
        faults |= {case.name: fault for case in cases if (fault := _first_fault(case, waiving))}

    found = (finding for rule in INSTALLATION.values() for finding in rule.findings(snapshot))
    findings = waiving.add(found)
    # These are only warnings, because a pool that is scaled to zero cannot be seen.
    findings += (it.lowered() for it in unknown_pools(waived, sorted(by_pool)))
    pools = []
    for name, cases in sorted(by_pool.items()):
        # Logs are read on few nodes, and those make the best examples.
        ordered = sorted(cases, key=lambda case: not case.has_log) if snapshot.logs else cases
        own = {case.name: faults[case.name] for case in ordered if case.name in faults}
        summary = _summary(name, own, len(cases))
        findings += filter(None, [summary])
        pools.append(_health(name, cases, faults, summary))
    # What a cluster says must not start a line of its own in the terminal.
    findings = [*map(_on_one_line, findings)]
    if snapshot.policy:
        skipped = [*rules.NOT_FOR_LIVE_VALUES, *waived]
        serving = {
            name for name, cases in by_pool.items() if any(_serves(c, faults) for c in cases)
        }
        # Nodes that are only starting or leaving are judged by the rest of their pool.
        works = [
            snapshot.pool_of(nodes[0]) in serving
            and not any(_stops_every_gpu(faults.get(name)) for name in map(name_of, nodes))
            for nodes in groups
        ]
        findings += _once_a_pool(predictions.checked(subject, works, skipped), subject.nodes)
    chain = Chain(snapshot, by_pool, faults, tuple(findings), waived)
    findings = without_disproved(findings, chain)
    findings += map(_on_one_line, first_broken_link(chain, waiving))
    release = helm_release_of(snapshot.policy)
    members = {name: [case.name for case in cases] for name, cases in sorted(by_pool.items())}
    return Diagnosis(pools, errors_first(replace(f, release=release) for f in findings), members)


def _on_one_line(finding: Finding) -> Finding:
    message, fix = (" ".join(text.split()) for text in (finding.message, finding.fix))
    return replace(finding, message=message, fix=fix)


def _once_a_pool(findings: Iterable[Finding], nodes: Sequence[Node]) -> list[Finding]:
    """Keeps one of the findings that differ only in which of a pool's groups of nodes they name."""
    pools = {node.name: node.pool for node in nodes}
    once: dict[Finding, Finding] = {}
    for finding in findings:
        group = finding.about or ""
        general = finding.message.replace(repr(group), repr(pools.get(group)))
        once.setdefault(replace(finding, message=general), finding)
    return list(once.values())


def _alike_nodes(snapshot: Snapshot, daemonsets: Sequence[Running]) -> list[list[Object]]:
    """Groups the nodes that the rules cannot tell apart, so that each group is checked once."""
    selectors = [item["spec"].get("nodeSelector") for item in snapshot.drivers]
    selectors += [item.pod_spec.get("nodeSelector") for item in daemonsets]
    selected = {key for selector in selectors for key in selector or ()}
    groups: dict[Hashable, list[Object]] = defaultdict(list)
    for node in filter(detection.has_gpu, snapshot.nodes):
        pairs = labels_of(node).items()
        deciding = frozenset(
            (k, v) for k, v in pairs if k in selected or k.startswith(_DECIDING_LABELS)
        )
        facts = snapshot.pool_of(node), *detection.facts_of(node).values()
        groups[deciding, detection.os_image_of(node), detection.gpu_of(node), *facts].append(node)
    return list(groups.values())


def _subject(snapshot: Snapshot, groups: Sequence[list[Object]]) -> rules.Subject:
    version = cluster_policy.chart_version_of(snapshot.policy or {})
    values = live_values(snapshot)
    # An OS that only NFD can name is taken from a discovered node with the same image.
    named = {detection.os_image_of(n): os for n, *_ in groups if (os := detection.os_of(n))}
    pools, nodes = [], {}
    for first, *_ in groups:
        facts, image = detection.facts_of(first), detection.os_image_of(first)
        facts["os"] = facts["os"] or named.get(image, image)
        name = snapshot.pool_of(first)
        own_name = f"{name}, node {name_of(first)}" if name in nodes else name
        node = Node(own_name, labels_of(first), pool=name, **facts)
        pool, nodes[node.name] = observed(
            node, detection.platform_of(first).name, detection.gpu_of(first), values
        )
        pools.append(pool)
    return rules.Subject(
        values,
        pools,
        [{**driver, "kind": "NVIDIADriver"} for driver in snapshot.drivers],
        rules.Source.CLUSTER,
        list(nodes.values()),
        is_policy=True,
        is_version_known=version is not None,
    )


def _first_fault(case: Evidence, waiving: Findings) -> Finding | None:
    """Returns the first error along the chain, or else missing GPUs, or else the first warning."""
    first = None
    for rule in LINKS.values():
        if waiving.waives(rule.name, case.site.node.pool):
            continue
        for finding in rule.findings(case):
            # Nothing that a node reports can be trusted while it is not ready.
            if finding.severity is Severity.ERROR or rule is node_not_ready:
                return finding
            first = finding if first is None or rule is gpus_missing else first
    return first


def _stops_every_gpu(fault: Finding | None) -> bool:
    return (
        fault is not None and fault.severity is Severity.ERROR and fault.rule not in _PARTIAL_FAULTS
    )


def _serves(case: Evidence, faults: dict[str, Finding]) -> bool:
    """Whether any of its GPUs works, which is enough to show that the values suit it."""
    fault = faults.get(case.name)
    is_down = fault is not None and fault.rule in _OF_THE_NODE and not is_ready(case.node)
    return case.offers_gpus and not (is_down or _stops_every_gpu(fault))


def _works(case: Evidence, faults: dict[str, Finding]) -> bool:
    fault = faults.get(case.name)
    short = (gpus_missing.name, node_marked_broken.name)
    is_short = fault and (fault.severity is Severity.ERROR or fault.rule in short)
    return _serves(case, faults) and not is_short


def _summary(pool: str, faults: dict[str, Finding], size: int) -> Finding | None:
    if not faults:
        return None
    order = list(LINKS)
    node, first = min(
        faults.items(),
        key=lambda item: (item[1].severity is not Severity.ERROR, order.index(item[1].rule)),
    )
    alike = sum(fault.rule == first.rule for fault in faults.values())
    if first.rule == node_not_ready.name and alike == size:
        first = replace(first, severity=Severity.ERROR)
    where = f"node {node}" if size == 1 else f"{alike} of {size} nodes, such as {node}"
    message = f"Pool {pool!r}, on {where}: {first.message}"
    return replace(first, key=f"pools.{pool}", message=message, pool=pool)


def _health(
    name: str, cases: Sequence[Evidence], faults: dict[str, Finding], summary: Finding | None
) -> PoolHealth:
    sites = {case.site.node.name: case.site for case in cases}.values()
    runtimes = {site.node.runtime.partition(":")[0] for site in sites if site.node.runtime}
    return PoolHealth(
        name,
        listed(sorted({site.pool.platform.name for site in sites})),
        listed(sorted(runtimes)),
        listed(sorted({gpu.name for site in sites for gpu in site.pool.gpus})),
        len(cases),
        sum(_works(case, faults) for case in cases),
        summary.rule if summary else None,
    )
