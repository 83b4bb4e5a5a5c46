"""Describes a live cluster's GPU nodes as pools, by the labels that they already have."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple, TypeVar

from gpufleet.core.adoption.grouping import Group, deciding_labels, groups_of
from gpufleet.core.adoption.selectors import EVERY_GPU_NODE, Labelled, Selection
from gpufleet.core.catalog.gpus import GPUS
from gpufleet.core.catalog.platforms import GENERIC, PLATFORMS, Owner, Platform
from gpufleet.core.chart.harmless import is_harmless
from gpufleet.core.chart.images import PARTS
from gpufleet.core.chart.placement import Node, Placement
from gpufleet.core.chart.values import ChartValues
from gpufleet.core.diagnosis import detection
from gpufleet.core.diagnosis.snapshot import Snapshot
from gpufleet.core.findings import Refused
from gpufleet.core.kube import labels
from gpufleet.core.kube.objects import Object, labels_of, name_of
from gpufleet.core.pools.parsing import MAX_NAME_LENGTH
from gpufleet.core.pools.pool import Pool, Workload
from gpufleet.core.text import listed

T = TypeVar("T", bound=Hashable)


class FoundPool(NamedTuple):
    name: str
    settings: dict[str, Any]
    """The arguments of `Pool`, its platform among them."""
    remarks: list[str]
    """What its reader should know."""

    @property
    def pool(self) -> Pool:
        return Pool(self.name, **self.settings)


def find_pools(snapshot: Snapshot, values: ChartValues) -> list[FoundPool]:
    placement, usual = Placement(values, []), usual_platform(snapshot.nodes)
    groups = [*groups_of(snapshot.nodes, snapshot.drivers, placement)]
    if not groups:
        remark = "The cluster has no GPU node now. Add the GPU, the OS and the taints of its pools."
        settings: dict[str, Any] = {"platform": usual.name, "node_selector": EVERY_GPU_NODE}
        settings |= _owners(Node("gpus", {}), usual, placement)
        settings |= {"implied_labels": False} if usual.node_labels else {}
        return [FoundPool("gpus", settings, [remark])]
    cluster, found = Labelled(snapshot.nodes), []
    for name, group in sorted(_named(groups).items()):
        workload = placement.workload(Node(name, labels_of(group.nodes[0])))
        selection = cluster.select(group.nodes, workload, group.keys)
        found.append(_found(name, group.nodes, usual, values, selection))
        found[-1].remarks.extend(_about_drivers(Node(name, selection.shared), snapshot.drivers))
    return found


def usual_platform(nodes: Sequence[Object]) -> Platform:
    """Returns the commonest platform, which is also assumed for nodes of another family."""
    telling = [*filter(detection.has_gpu, nodes)] or nodes
    return _most_common([*map(detection.platform_of, telling)] or [GENERIC])


def _most_common(items: Iterable[T]) -> T:
    return Counter(items).most_common(1)[0][0]


def _named(groups: Sequence[Group]) -> dict[str, Group]:
    """Gives each group a valid name of its own. One whose name is valid already chooses first."""
    named: dict[str, Group] = {}
    for group in sorted(groups, key=lambda it: (_valid(it.name) != it.name, it.name, it.keys)):
        name = stem = _valid(group.name)
        numbered = (f"{stem[: MAX_NAME_LENGTH - 4].strip('-')}-{number}" for number in count(2))
        while name in named:
            name = next(numbered)
        named[name] = group
    return named


def _valid(name: str) -> str:
    return re.sub("[^a-z0-9]+", "-", name.lower())[:MAX_NAME_LENGTH].strip("-")


def _found(
    name: str, nodes: Sequence[Object], usual: Platform, values: ChartValues, selection: Selection
) -> FoundPool:
    platform = _most_common(map(detection.platform_of, nodes))
    platform = platform if platform.family == usual.family else usual
    if platform.customised and _runs_plugin(Node(name, selection.shared), values):
        platform = PLATFORMS[platform.customised]
    systems, shared = Counter(filter(None, map(detection.os_of, nodes))), selection.shared
    taints = {(t.key, t.effect): str(t) for node in nodes for t in detection.taints_of(node)}
    gpus = sorted({gpu.name for gpu in map(detection.gpu_of, nodes) if gpu and gpu.name in GPUS})
    owners = _owners(Node(name, shared), platform, Placement(values, []))
    implied = dict(platform.node_labels)
    implied |= {labels.WORKLOAD: owners["workload"]} if "workload" in owners else {}
    has_implied = implied.items() <= shared.items()
    deciding = deciding_labels(shared).items() - (implied.items() if has_implied else set())
    settings = {
        "platform": platform.name,
        "os": next((os for os, _ in systems.most_common(1)), None),
        "gpu": gpus[0] if len(gpus) == 1 else gpus,
        "node_selector": selection.selector,
        "labels": dict(sorted(deciding)),
        "taints": sorted(taints.values()),
        **owners,
    }
    settings = {key: value for key, value in settings.items() if value}
    settings |= {} if has_implied else {"implied_labels": False}
    remarks = [f"{len(nodes)} node{'s' * (len(nodes) > 1)} now.", *selection.remarks]
    if len(systems) > 1:
        remarks.append(f"They run {listed(sorted(systems))}. Consider a pool for each.")
    # On OpenShift gpufleet keeps the ClusterPolicy as it is, and then takes none of these.
    if not platform.uses_olm:
        for more in _finer_settings(shared, values):
            settings = _if_fitting(name, settings, more, shared)
    return FoundPool(name, settings, remarks)


def _runs_plugin(node: Node, values: ChartValues) -> bool:
    """Whether the operator's device plugin runs on the node, in place of the cloud's."""
    return any(it.role == "device-plugin" for it in Placement(values, [node]).operands(node))


def _owners(node: Node, platform: Platform, placement: Placement) -> dict[str, Any]:
    """Returns the pool's settings that leave to the host whatever the operator does not install."""
    if (workload := placement.workload(node)) is not Workload.CONTAINER:
        return {"workload": workload.value}
    layers = (
        ("host_driver", platform.driver, "driver", "driver"),
        ("host_toolkit", platform.toolkit, "toolkit", "container-toolkit"),
    )
    return {
        setting: True
        for setting, owner, section, role in layers
        if owner is Owner.OPERATOR
        and (not placement.values.on(f"{section}.enabled") or placement.opts_out(node, role))
    }


def _finer_settings(shared: Mapping[str, str], values: ChartValues) -> Iterator[dict[str, Any]]:
    """Yields pool settings that may replace a raw label or value, such as `sharing` for MIG."""
    if layout := shared.get(labels.MIG_CONFIG):
        strategy = values.get("mig.strategy")
        yield {"sharing": {"mig": layout.removeprefix("all-"), "mig_strategy": strategy}}
    if profile := shared.get(labels.VGPU_CONFIG):
        yield {"vgpu_profile": profile}
    if values.on("vgpuManager.enabled") and not values.on("driver.nvidiaDriverCRD.enabled"):
        image = {it: values.get(f"vgpuManager.{it}") for it in PARTS}
        if is_harmless({"vgpuManager": image}):
            yield {"vgpu_manager_image": "{repository}/{image}:{version}".format(**image)}


def _if_fitting(
    name: str, settings: dict[str, Any], more: Mapping[str, Any], shared: Mapping[str, str]
) -> dict[str, Any]:
    """Adds these settings, unless the pool refuses them or would need a label that it lacks."""
    with suppress(Refused):
        needed = Pool(name, **{**settings, **more, "labels": {}}).node_labels
        if needed.items() <= shared.items():
            others = {k: v for k, v in settings.get("labels", {}).items() if k not in needed}
            return {k: v for k, v in {**settings, **more, "labels": others}.items() if v != {}}
    return settings


def _about_drivers(node: Node, drivers: Sequence[Object]) -> Iterator[str]:
    for driver in drivers:
        if name_of(driver) != "default" and node.matches(driver["spec"].get("nodeSelector")):
            version = driver["spec"].get("version")
            yield f"The NVIDIADriver {name_of(driver)} gives them {version}."
            yield "To keep that when you remove existing_drivers, give it as driver_version."
