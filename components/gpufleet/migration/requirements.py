"""What must be true of the live cluster before each stage."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpufleet.core.catalog.platforms import platform_in
from gpufleet.core.diagnosis import detection
from gpufleet.core.findings import Finding, Findings, Severity
from gpufleet.core.kube.capacity import allocatable, gpus_used
from gpufleet.core.kube.commands import ON_CLUSTER
from gpufleet.core.kube.labels import as_selector
from gpufleet.core.kube.objects import Object, is_leaving, is_ready, labels_of, name_of
from gpufleet.core.kube.taints import GPU_TAINT, untolerated
from gpufleet.core.rollout.workloads import controller_of, must_move, named
from gpufleet.core.rules.unwaivable import MIGRATION_GATE
from gpufleet.core.text import listed
from gpufleet.core.values import lookup, mappings_in
from gpufleet.core.versions import minor_of
from gpufleet.migration import policy, workloads
from gpufleet.migration.stages import Stage

RULE = MIGRATION_GATE.name

_IBM_UPGRADE = "ibmcloud oc cluster master update --cluster {cluster} --version {version}_openshift"
_OR_FORCE = "To accept the loss, set force."


@dataclass(frozen=True)
class Side:
    """One of the two pools."""

    name: str
    selector: Mapping[str, str]
    resource: str
    needs_driver: bool
    """Whether its driver is the operator's."""
    family: str

    def has(self, node: Object) -> bool:
        return self.selector.items() <= labels_of(node).items()

    def __str__(self) -> str:
        return f"pool {self.name!r}"


@dataclass(frozen=True)
class Migration:
    old: Side
    new: Side | None
    """The new pool is None until it is first made."""
    shares_driver: bool = False
    cluster_name: str | None = None
    control_plane_version: str | None = None
    min_gpus: int | None = None
    force: bool = False
    drain_minutes: float = 30
    waive: Sequence[str] = ()

    @classmethod
    def of(cls, passed: Mapping[str, Any], limits: Mapping[str, Any]) -> "Migration":
        """Builds it from the plain values that a dynamic provider gets."""
        new = Side(**passed["new"]) if passed.get("new") else None
        return cls(Side(**passed["old"]), new, passed["shares_driver"], **limits)


@dataclass(frozen=True)
class Observed:
    nodes: Sequence[Object]
    pods: Sequence[Object]
    """At least the pods on the GPU nodes and on the old pool."""
    policy: Object | None
    version: str | None

    def nodes_of(self, side: Side) -> list[Object]:
        return [node for node in self.nodes if side.has(node)]

    def moving_pods(self, side: Side) -> list[Object]:
        names = {name_of(node) for node in self.nodes_of(side)}
        return [p for p in self.pods if p["spec"].get("nodeName") in names and must_move(p)]


def missing(
    migration: Migration, came_from: Stage | None, stage: Stage, seen: Observed
) -> list[Finding]:
    """Returns what stands in the way of the stage. The gate is open if there is nothing."""
    if came_from and not stage.has_reached(came_from):
        return list(_going_back(migration, stage, seen))
    if stage is Stage.START or migration.new is None:
        return []
    if both := [node for node in seen.nodes_of(migration.old) if migration.new.has(node)]:
        fix = "Give each pool a node_selector that picks out its nodes alone."
        return [_gate("pools", f"Node {name_of(both[0])} is in both pools.", fix)]
    gates = {
        Stage.PREPARE: (_control_plane, _old_pool_found, _shared_driver_exists, _may_hold_back),
        Stage.HANDOVER: (_new_pool_joined, _driver_fits),
        Stage.DRAIN: (_room_for_the_work,),
        Stage.FINISH: (_old_pool_empty,),
    }[stage]
    found = [finding for gate in gates for finding in gate(migration, migration.new, seen)]
    about_policy = policy.obstacles(seen.policy, stage, shares_driver=migration.shares_driver)
    return found + Findings(migration.waive).add(about_policy)


def _gate(key: str, message: str, fix: str) -> Finding:
    return Finding(RULE, Severity.ERROR, key, message, fix)


def _control_plane(migration: Migration, new: Side, seen: Observed) -> Iterator[Finding]:
    wanted = migration.control_plane_version
    if wanted and (minor_of(seen.version) or (0, 0)) < (minor_of(wanted) or (0, 0)):
        is_ibm = any(key.startswith("ibm-cloud.") for node in seen.nodes for key in labels_of(node))
        command = _IBM_UPGRADE if is_ibm else platform_in(new.family).upgrade_command
        cluster = shlex.quote(migration.cluster_name) if migration.cluster_name else "<cluster>"
        how = f": {command.format(cluster=cluster, version=wanted)}" if command else "."
        running = seen.version or "no known version"
        message = f"The control plane runs {running}, not {wanted} or newer."
        fix = f"Upgrade the control plane to {wanted}, but not the old pool's nodes{how}"
        yield _gate("control_plane_version", message, fix)


def _old_pool_found(migration: Migration, _new: Side, seen: Observed) -> Iterator[Finding]:
    if not (seen.nodes_of(old := migration.old) or migration.force):
        fix = "Correct its node_selector. If it is scaled to zero, set force."
        yield _gate("old", f"No node has the labels of {old}, {as_selector(old.selector)}.", fix)


def _shared_driver_exists(migration: Migration, _new: Side, seen: Observed) -> Iterator[Finding]:
    if migration.shares_driver and not seen.policy:
        fix = "Install the operator, with stage set to start."
        yield _gate("driver", "The cluster has no ClusterPolicy.", fix)
    elif migration.shares_driver and lookup(seen.policy, "spec.driver.useNvidiaDriverCRD"):
        message = "The cluster's drivers come from NVIDIADrivers, so there is none to hand over."
        yield _gate("driver", message, "Set driver to per-pool.")


def _may_hold_back(migration: Migration, new: Side, seen: Observed) -> Iterator[Finding]:
    if migration.shares_driver:
        yield from _unused(migration, new, seen, "Holding it back would take their GPUs away.")


def _going_back(migration: Migration, stage: Stage, seen: Observed) -> Iterator[Finding]:
    if migration.new and stage is Stage.PREPARE:
        yield from _may_hold_back(migration, migration.new, seen)
    elif migration.new and stage is Stage.START:
        yield from _unused(migration, migration.new, seen, "At start it is no longer served.")


def _unused(migration: Migration, new: Side, seen: Observed, harm: str) -> Iterator[Finding]:
    if not migration.force and (busy := [*filter(gpus_used, seen.moving_pods(new))]):
        message = f"GPU pods run on {new}: {named(busy)}. {harm}"
        yield _gate("new", message, f"Move them off with {_drain_command(new)}. {_OR_FORCE}")


def _new_pool_joined(_migration: Migration, new: Side, seen: Observed) -> Iterator[Finding]:
    if not any(map(is_ready, seen.nodes_of(new))):
        message = f"No Ready node has the labels of {new}, {as_selector(new.selector)}."
        fix = "Wait for its nodes. A pool that scales from zero needs a minimum of one for now."
        yield _gate("new", message, fix)


def _driver_fits(migration: Migration, new: Side, seen: Observed) -> Iterator[Finding]:
    yield from _shared_driver_exists(migration, new, seen)
    if not (seen.policy and new.needs_driver):
        return
    if not migration.shares_driver and not lookup(seen.policy, "spec.driver.useNvidiaDriverCRD"):
        message = f"The ClusterPolicy has one driver, so {new} could get the image for another OS."
        fix = "Turn driver.nvidiaDriverCRD.enabled on, as GpuOperatorRelease does by default."
        yield _gate("driver", message, fix)
    tolerations = mappings_in(lookup(seen.policy, "spec.daemonsets.tolerations"))
    taints = {taint for node in seen.nodes_of(new) for taint in detection.taints_of(node)}
    if blocking := untolerated(sorted(taints), tolerations or [GPU_TAINT.toleration]):
        message = f"The operator's pods do not tolerate {listed(blocking)}, which {new} has."
        yield _gate("new", message, "Add it to daemonsets.tolerations, or remove the taint.")


def _takes_work(node: Object) -> bool:
    return is_ready(node) and not lookup(node, "spec.unschedulable")


def _offers_gpus(migration: Migration, new: Side, seen: Observed) -> Iterator[Finding]:
    offered = sum(allocatable(n, new.resource) for n in seen.nodes_of(new) if _takes_work(n))
    if not offered:
        fix = f"Wait for its driver to start. If that takes long, run gpufleet doctor {ON_CLUSTER}"
        yield _gate("new", f"No schedulable node of {new} advertises {new.resource}.", fix)
    elif offered < (migration.min_gpus or 0):
        message = f"There are {offered} {new.resource} on {new}, of {migration.min_gpus:g} wanted."
        yield _gate("min_gpus", message, "Add nodes, or wait for their drivers.")


def _room_for_the_work(migration: Migration, new: Side, seen: Observed) -> Iterator[Finding]:
    if findings := list(_offers_gpus(migration, new, seen)):
        yield from findings
        return
    old = migration.old
    pods = [p for p in seen.moving_pods(old) if not (migration.force or is_leaving(p))]
    others = [node for node in seen.nodes if _takes_work(node) and not old.has(node)]
    if orphans := [pod for pod in pods if not controller_of(pod)]:
        message = f"Nothing would start these pods again: {named(orphans)}."
        yield _gate("old", message, f"Let them finish, or delete them. {_OR_FORCE}")
    elif stuck := [pod for pod in pods if not any(workloads.admits(n, pod) for n in others)]:
        yield _gate(
            "old",
            f"No node outside {old} suits the selector, tolerations and GPUs of {named(stuck)}.",
            f"Select a label that both pools have, and tolerate the taints of {new}. {_OR_FORCE}",
        )
    elif not migration.min_gpus and (left := [*workloads.without_room(pods, others, seen.pods)]):
        message = f"There are too few free GPUs outside {old} for {named(left)}."
        fix = f"Add nodes to {new}. If an autoscaler will, set min_gpus to what it has now."
        yield _gate("new", message, fix)


def _old_pool_empty(migration: Migration, new: Side, seen: Observed) -> Iterator[Finding]:
    yield from _offers_gpus(migration, new, seen)
    old, fix = migration.old, f"Run {_drain_command(migration.old)}."
    if pods := seen.moving_pods(old):
        yield _gate("old", f"Pods still run on {old}: {named(pods)}.", fix)
    elif taking := [n for n in seen.nodes_of(old) if not lookup(n, "spec.unschedulable")]:
        yield _gate("old", f"Node {name_of(taking[0])} of {old} can still take pods.", fix)


def _drain_command(side: Side) -> str:
    selector = as_selector(side.selector)
    return f"`kubectl drain --ignore-daemonsets --selector {selector} {ON_CLUSTER}`"
