"""Splits a cluster's GPU nodes into pools, by the label that its owner splits them by."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from gpufleet.core.chart.placement import Node, Placement
from gpufleet.core.diagnosis import detection
from gpufleet.core.kube import labels
from gpufleet.core.kube.objects import Object, labels_of, name_of
from gpufleet.core.values import lookup

Key = TypeVar("Key", bound=Hashable)

_CALLED_POOL = re.compile(
    r"(.*/)?((node|worker|machine|instance|agent|gpu)[-_.]?)?(pool|group)([-_.]?name)?", re.I
)
# Kubernetes, the clouds and NVIDIA set these to describe a node, so they are nobody's choice.
_AUTOMATIC = re.compile(
    r"(((beta|topology|feature\.node|ibm-cloud)\.|failure-domain\.beta\.)?kubernetes\.io"
    r"|([^/]*\.)?(nvidia\.com|amazonaws\.com|k8s\.aws|karpenter\.sh|eksctl\.io|azure\.com"
    r"|google\.com|gke\.io|openshift\.io))/.*"
)
_SELECTORS = ("nodeSelector", "matchLabels")
_REQUIREMENTS = ("matchExpressions", "tolerations")
_SAYS_NOTHING = ("", "true", "yes", "present", "enabled")
_SHARING = (labels.PLUGIN_CONFIG, labels.MIG_CONFIG, labels.VGPU_CONFIG)


class Group(NamedTuple):
    name: str
    """What its labels suggest. It may be no valid name, and another group may have it too."""
    keys: tuple[str, ...]
    """The labels that set it apart."""
    nodes: list[Object]


def groups_of(
    nodes: Sequence[Object], drivers: Sequence[Object], placement: Placement
) -> Iterator[Group]:
    """Groups the GPU nodes, each by the best label that it has."""
    nodes = [*filter(detection.has_gpu, nodes)]
    by_cloud = _by(nodes, _clouds_pool)
    cloud_pools = [members for pool, members in by_cloud.items() if pool]
    # A label on only some nodes of a cloud's pool was added by hand, so a new node would lack it.
    own = [
        key
        for key in _own_labels(nodes, drivers, placement.values.given)
        if all(len({key in labels_of(it) for it in pool}) == 1 for pool in cloud_pools)
    ]
    splitting = [key for key in own if len({labels_of(it).get(key) for it in nodes}) > 1]
    # A label that is the same on every node names a pool only if nothing else splits them.
    best = splitting if splitting or len(by_cloud) > 1 else own

    def key_of(node: Object) -> str:
        cloud = _clouds_pool(node)
        keys = (labels.POOL, *best, cloud and cloud[0], *own, labels.PLUGIN_CONFIG)
        found = next((key for key in keys if key in labels_of(node)), None)
        return found or detection.pool_label_of(node) or ""

    def treatment_of(node: Object) -> Hashable:
        given, seen = labels_of(node), Node("", labels_of(node))
        selected = [seen.matches(lookup(it, "spec.nodeSelector")) for it in drivers]
        system = detection.platform_of(node).name, detection.os_of(node)
        return system, placement.workload(seen), *deciding_labels(given).items(), *selected

    for (key, value), members in _by(nodes, lambda it: _label(it, key_of(it))).items():
        group = Group(_name_in(key, value), (key,), members)
        is_one_pool = key == labels.POOL or key in _cloud_labels()
        finer = () if is_one_pool else (*own, *_cloud_labels(), *_SHARING, *labels.INSTANCE_TYPES)
        for part in _treated_alike(group, finer, treatment_of):
            by_workload = _by(part.nodes, lambda it: placement.workload(Node("", labels_of(it))))
            for workload, alike in by_workload.items():
                name = f"{part.name}/{workload}" if len(by_workload) > 1 else part.name
                yield Group(name, part.keys, alike)


def deciding_labels(given: Mapping[str, str]) -> dict[str, str]:
    """Returns the labels that change what the operator does to a node."""
    opt_outs = {
        k: v for k, v in sorted(given.items()) if k.startswith(labels.DEPLOY_PREFIX) and v != "true"
    }
    keys = [*_SHARING, labels.GKE_PLUGIN_OFF, *(labels.NVIDIA_PCI_VARIANTS if opt_outs else ())]
    return opt_outs | {k: given[k] for k in keys if given.get(k) not in (None, "all-disabled")}


def _own_labels(nodes: Sequence[Object], drivers: Sequence[Object], values: Any) -> list[str]:
    """Returns the labels that people have given these nodes to mark their pools, best first."""
    present = {key for node in nodes for key in labels_of(node)}
    present -= {labels.POOL, labels.GKE_PLUGIN_OFF, *labels.INSTANCE_TYPES, *_cloud_labels()}
    by_evidence = (
        filter(_CALLED_POOL.fullmatch, present),
        (key for driver in drivers for key in lookup(driver, "spec.nodeSelector") or ()),
        _selected_in(values),
        (key for node in nodes for key in _beside_taints(node)),
    )
    keys = (key for found in by_evidence for key in sorted(present.intersection(found)))
    return [key for key in dict.fromkeys(keys) if not _AUTOMATIC.fullmatch(key)]


def _selected_in(value: Any, name: str = "") -> Iterator[str]:
    """Yields the keys that the selectors, affinities and tolerations in some values mention."""
    if isinstance(value, list):
        for item in value:
            yield from _selected_in(item, name)
    elif isinstance(value, Mapping) and name in _SELECTORS:
        yield from value
    elif isinstance(value, Mapping) and name in _REQUIREMENTS:
        yield str(value.get("key"))
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _selected_in(item, key)


def _beside_taints(node: Object) -> Iterator[str]:
    for taint in detection.taints_of(node):
        yield taint.key
        if taint.value not in _SAYS_NOTHING:
            yield from (key for key, value in labels_of(node).items() if value == taint.value)


def _treated_alike(
    group: Group, keys: Iterable[str], treatment_of: Callable[[Object], Hashable]
) -> list[Group]:
    """Splits nodes that need different settings, if one of these labels tells them apart."""
    treatments = {name_of(node): treatment_of(node) for node in group.nodes}

    def are_alike(nodes: Sequence[Object]) -> bool:
        return len({treatments[name_of(node)] for node in nodes}) == 1

    if are_alike(group.nodes):
        return [group]
    for key in (key for key in keys if all(key in labels_of(it) for it in group.nodes)):
        parts = _by(group.nodes, partial(_label, key=key))
        if all(map(are_alike, parts.values())):
            both = (*group.keys, key)
            return [Group(f"{group.name}/{_name_in(*it)}", both, parts[it]) for it in parts]
    return [group]


def _cloud_labels() -> tuple[str, ...]:
    return *detection.provisioners_labels(), "alpha.eksctl.io/nodegroup-name"


def _clouds_pool(node: Object) -> tuple[str, str] | None:
    return next((_label(node, key) for key in _cloud_labels() if labels_of(node).get(key)), None)


def _label(node: Object, key: str) -> tuple[str, str]:
    return key, labels_of(node).get(key, "")


def _name_in(key: str, value: str) -> str:
    """Names a pool after its label's value, or after the key if the value says little."""
    stem = key.rpartition("/")[2] or "gpus"
    if value in _SAYS_NOTHING:
        return stem
    return f"{stem}-{value}" if value in ("false", "no") or value.isdigit() else value


def _by(nodes: Iterable[Object], key: Callable[[Object], Key]) -> dict[Key, list[Object]]:
    groups = defaultdict(list)
    for node in nodes:
        groups[key(node)].append(node)
    return groups
