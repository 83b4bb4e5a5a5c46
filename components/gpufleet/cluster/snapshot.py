"""Reads what the diagnosis needs from a live cluster."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

from gpufleet.cluster import client
from gpufleet.cluster.pods import BUDGETS, pods_on
from gpufleet.core.diagnosis import scaling, scraping, shapes
from gpufleet.core.diagnosis.logs import worth_reading
from gpufleet.core.diagnosis.occupancy import may_hold_gpus
from gpufleet.core.diagnosis.pods import DRA_ROLE, role_of
from gpufleet.core.diagnosis.snapshot import Snapshot
from gpufleet.core.kube import autoscalers, labels, prometheus
from gpufleet.core.kube.capacity import nodes_with_devices
from gpufleet.core.kube.objects import (
    CLUSTER_POLICIES,
    DEPLOYMENTS,
    GPU_CLUSTERS,
    NVIDIA_DRIVERS,
    Object,
    labels_of,
    name_of,
    namespace_of,
)
from gpufleet.core.pools.claims import GPU_CLASS
from gpufleet.core.rollout.room import has_operators_cordon
from gpufleet.core.text import listed
from gpufleet.core.values import lookup, mappings_in

_NODES = "/api/v1/nodes"
_MONITORING = "/apis/monitoring.coreos.com"
_MONITORS = {
    scraping.SERVICE_MONITOR: f"{_MONITORING}/v1/servicemonitors",
    scraping.POD_MONITOR: f"{_MONITORING}/v1/podmonitors",
}


class _Source:
    """Gives objects of the expected shape, and notes what it had to leave out of them."""

    def __init__(self, reader: client.Reader) -> None:
        self.reader = reader
        self.flaws: dict[str, set[str]] = defaultdict(set)

    def items(self, path: str, shape: shapes.Shape, **query: Any) -> Iterator[Any]:
        flaws = self.flaws[path.rpartition("/")[2]]
        for item in self.reader.items(path, as_sent=True, **query):
            if (kept := shapes.conformed(item or {}, shape, flaws)) is not None:
                yield kept

    def get(self, path: str, shape: shapes.Shape) -> Any:
        return shapes.conformed(self.reader.get(path), shape, self.flaws[path.split("/")[-2]])


def read_snapshot(
    reader: client.Reader, *, with_scaling: bool = False, with_metrics: bool = False
) -> Snapshot:
    """Reads the nodes, the operator and its operands.

    :param with_scaling: Also reads the pending GPU pods, and the autoscalers if need be.
    :param with_metrics: Also reads what should scrape the operator's exporter.
    """
    cluster = _Source(reader)
    nodes, cordoned = [], set()
    for node in cluster.items(_NODES, shapes.NODE, required=True):
        if has_operators_cordon(node):
            cordoned.add(name_of(node))
        nodes.append(_slim(node))
    if not nodes and cluster.flaws["nodes"]:
        raise client.Unreadable(f"The server's answer for {_NODES} has no Node with a name.")
    snapshot = _installation(cluster)
    snapshot.nodes, snapshot.cordoned_by_operator = nodes, cordoned
    if any(role_of(name_of(item)) == DRA_ROLE for item in snapshot.daemonsets):
        with _optional(snapshot, "resourceslices"):
            snapshot.dra_nodes = _dra_nodes(cluster)
    _read_pods(cluster, snapshot)
    _read_workloads(cluster, snapshot)
    for namespace in sorted({namespace_of(item) for item in snapshot.daemonsets}):
        _read_admission(cluster, snapshot, namespace)
    own = snapshot.operator_namespace
    if own and own not in snapshot.namespaces and "namespaces" not in snapshot.unread_kinds:
        _read_namespace(cluster, snapshot, own)
    has_vms = any(labels_of(n).get(labels.WORKLOAD, "").startswith("vm-") for n in snapshot.nodes)
    if has_vms or lookup(snapshot.policy, "spec.sandboxWorkloads.enabled"):
        with _optional(snapshot, "kubevirts"):
            snapshot.kubevirts = list(cluster.items("/apis/kubevirt.io/v1/kubevirts", shapes.ANY))
    _read_pod_events(cluster, snapshot)
    _read_logs(reader, snapshot)
    if with_scaling:
        _read_scaling(cluster, snapshot)
    if with_metrics and (snapshot.policy or snapshot.gpu_clusters):
        _read_monitoring(cluster, snapshot)
    snapshot.malformed = {kind: listed(sorted(it)) for kind, it in cluster.flaws.items() if it}
    return snapshot


def _slim(node: dict[str, dict[str, object]]) -> dict[str, dict[str, object]]:
    node["metadata"].pop("managedFields", None)
    node.get("status", {}).pop("images", None)
    return node


def _within(namespace: str) -> str:
    return f"/api/v1/namespaces/{_escaped(namespace)}"


def _escaped(name: str) -> str:
    return quote(name, "", errors="replace")


def read_installation(reader: client.Reader) -> Snapshot:
    """Reads what is installed for GPUs, and no node or pod."""
    snapshot = _installation(cluster := _Source(reader))
    if not (snapshot.policy or snapshot.gpu_clusters):
        _read_standalone_config(cluster, snapshot)
    return snapshot


def _installation(cluster: _Source) -> Snapshot:
    daemonsets = list(cluster.items("/apis/apps/v1/daemonsets", shapes.DAEMONSET))
    snapshot = Snapshot(
        policies=list(cluster.items(CLUSTER_POLICIES, shapes.POLICY)),
        drivers=list(cluster.items(NVIDIA_DRIVERS, shapes.DRIVER)),
        daemonsets=[item for item in daemonsets if role_of(name_of(item))],
        other_daemonsets=[item for item in daemonsets if not role_of(name_of(item))],
    )
    with _optional(snapshot, "deployments"):
        path, named = DEPLOYMENTS, "metadata.name=gpu-operator"
        snapshot.operators = list(cluster.items(path, shapes.DEPLOYMENT, fieldSelector=named))
    if not snapshot.policies:
        with _optional(snapshot, "gpuclusters"):
            snapshot.gpu_clusters = list(cluster.items(GPU_CLUSTERS, shapes.GPU_CLUSTER))
    name = lookup(snapshot.policy, "spec.devicePlugin.config.name")
    if name and snapshot.operator_namespace:
        _read_plugin_config(cluster, snapshot, snapshot.operator_namespace, name)
    return snapshot


def dra_api(reader: client.Reader) -> str | None:
    """Returns the path of the version of the DRA API that the server prefers, if it has one."""
    version = lookup(reader.get("/apis/resource.k8s.io"), "preferredVersion.groupVersion")
    return f"/apis/{quote(version, errors='replace')}" if isinstance(version, str) else None


def _dra_nodes(cluster: _Source) -> set[str] | None:
    if not (api := dra_api(cluster.reader)):
        return None
    path = f"{api}/resourceslices"
    slices = cluster.items(path, shapes.RESOURCE_SLICE, fieldSelector=f"spec.driver={GPU_CLASS}")
    return nodes_with_devices(slices)


def _read_plugin_config(cluster: _Source, snapshot: Snapshot, namespace: str, name: str) -> None:
    with _optional(snapshot, "configmaps"):
        path = f"{_within(namespace)}/configmaps/{_escaped(name)}"
        if (found := cluster.get(path, shapes.CONFIG_MAP)) is not None:
            snapshot.plugin_config = {**(snapshot.plugin_config or {}), **found.get("data", {})}


def _read_standalone_config(cluster: _Source, snapshot: Snapshot) -> None:
    """Reads the ConfigMaps that a device plugin mounts, since no ClusterPolicy names them."""
    for plugin in (it for it in snapshot.daemonsets if role_of(name_of(it)) == "device-plugin"):
        volumes = mappings_in(lookup(plugin, "spec.template.spec.volumes"))
        for name in filter(None, (lookup(it, "configMap.name") for it in volumes)):
            _read_plugin_config(cluster, snapshot, namespace_of(plugin), str(name))


def _read_pods(cluster: _Source, snapshot: Snapshot) -> None:
    """Reads all pods in the operator's namespace, and elsewhere only those of GPU DaemonSets."""
    own = snapshot.operator_namespace

    def noted(pod: Object) -> Object:
        if may_hold_gpus(pod):
            snapshot.own_gpu_pods.append(pod)
        return pod

    selections = {(own, "")} if own else set()
    for daemonset in snapshot.daemonsets:
        if namespace_of(daemonset) != own:
            selected = lookup(daemonset, "spec.selector.matchLabels") or {}
            selections.add((namespace_of(daemonset), labels.as_selector(selected)))
    for namespace, selector in sorted(selections):
        path = f"{_within(namespace)}/pods"
        pods = cluster.items(path, shapes.POD, labelSelector=selector)
        snapshot.add_pods(map(noted, pods) if namespace == own else pods)


def _read_workloads(cluster: _Source, snapshot: Snapshot) -> None:
    """Reads what may be in the way of a driver's rollout, and nothing if no node is stuck."""
    with _optional(snapshot, "pods"):
        found = pods_on(cluster.reader, snapshot.stuck_nodes)
        kept = (shapes.conformed(pod, shapes.WORKLOAD, cluster.flaws["pods"]) for pod in found)
        snapshot.add_workloads(filter(None, kept))
    if snapshot.workloads:
        with _optional(snapshot, "poddisruptionbudgets"):
            snapshot.budgets = list(cluster.items(BUDGETS, shapes.BUDGET))


def _events(cluster: _Source, namespace: str, selector: str) -> list[Any]:
    """Returns the events that match the selector, oldest first."""
    events = cluster.items(f"{_within(namespace)}/events", shapes.EVENT, fieldSelector=selector)
    return sorted(events, key=lambda event: event.get("lastTimestamp", ""))


def _read_namespace(cluster: _Source, snapshot: Snapshot, name: str) -> None:
    with _optional(snapshot, "namespaces"):
        snapshot.namespaces[name] = cluster.get(_within(name), shapes.NAMESPACE) or {}


def _read_admission(cluster: _Source, snapshot: Snapshot, namespace: str) -> None:
    path = _within(namespace)
    with _optional(snapshot, "events"):
        for event in _events(cluster, namespace, "reason=FailedCreate"):
            snapshot.refusals[namespace, event["involvedObject"]["name"]] = event.get("message", "")
    _read_namespace(cluster, snapshot, namespace)
    with _optional(snapshot, "resourcequotas"):
        snapshot.quotas[namespace] = list(cluster.items(f"{path}/resourcequotas", shapes.ANY))


def _read_pod_events(cluster: _Source, snapshot: Snapshot) -> None:
    """Adds the warnings about unwell pods, as only they explain a missing sandbox or volume."""
    if "events" in snapshot.unread_kinds:
        return
    unwell = {(pod.namespace, pod.name) for pod in snapshot.unwell_pods}
    for namespace in sorted({namespace for namespace, _ in unwell}):
        with _optional(snapshot, "events"):
            for event in _events(cluster, namespace, "type=Warning,involvedObject.kind=Pod"):
                if (pod := (namespace, event["involvedObject"]["name"])) in unwell:
                    said = event.get("reason", ""), event.get("message", "")
                    snapshot.pod_events.setdefault(pod, []).append(said)


def _read_scaling(cluster: _Source, snapshot: Snapshot) -> None:
    found = snapshot.scaling
    with _optional(snapshot, "pods"):
        unplaced = "status.phase=Pending,spec.nodeName="
        pods = cluster.items("/api/v1/pods", shapes.POD, fieldSelector=unplaced)
        found.waiting = scaling.waiting_pods(pods)
    for namespace, name in ((namespace_of(it[0]), name_of(it[0])) for it in found.waiting):
        if "events" not in snapshot.unread_kinds:
            with _optional(snapshot, "events"):
                selector = f"involvedObject.kind=Pod,involvedObject.name={name}"
                found.events[namespace, name] = _events(cluster, namespace, selector)
    is_needed = scaling.empty_pools(snapshot) or scaling.is_idle_without_help(snapshot)
    if (found.waiting or is_needed) and "deployments" not in snapshot.unread_kinds:
        with _optional(snapshot, "autoscalers"):
            deployments = list(cluster.items(DEPLOYMENTS, shapes.DEPLOYED_COMMAND))
            paths = autoscalers.status_paths(deployments)
            statuses = filter(None, (cluster.get(it, shapes.NAMED_CONFIG_MAP) for it in paths))
            found.autoscalers = autoscalers.autoscalers_in(deployments, statuses)
            found.has_karpenter = any(cluster.items("/apis/karpenter.sh/v1/nodepools", shapes.ANY))
            found.is_complete = True


def _read_monitoring(cluster: _Source, snapshot: Snapshot) -> None:
    found = snapshot.monitoring

    def read(path: str, shape: shapes.Shape) -> list[Any]:
        plural, items = path.rpartition("/")[2], []
        with _optional(snapshot, plural):
            items = _if_served(cluster, path, shape)
        found.is_complete &= not (plural in snapshot.unread_kinds or cluster.flaws[plural])
        return items

    def with_kinds(paths: Mapping[str, str], shape: shapes.Shape) -> list[Any]:
        return [{**it, "kind": kind} for kind, path in paths.items() for it in read(path, shape)]

    found.servers = with_kinds(prometheus.SCRAPERS, shapes.PROMETHEUS)
    if not found.servers:
        return
    found.monitors = with_kinds(_MONITORS, shapes.MONITOR)
    if not scraping.operators_exporter(snapshot):
        return
    exporters = scraping.exporters(snapshot)
    homes = sorted({*map(namespace_of, exporters)})
    found.services = [it for ns in homes for it in read(f"{_within(ns)}/services", shapes.SERVICE)]
    monitors = (it for exporter in exporters for it in scraping.monitors_of(exporter, found))
    for name in sorted({*homes, *map(namespace_of, monitors)}):
        if "namespaces" not in snapshot.unread_kinds:
            with _optional(snapshot, "namespaces"):
                known = snapshot.namespaces.get(name)
                found.namespaces[name] = known or cluster.get(_within(name), shapes.NAMESPACE) or {}
    if not any(scraping.is_scraped(it, found) for it in exporters):
        found.configs = read(f"{_MONITORING}/v1alpha1/scrapeconfigs", shapes.ANY)


def _if_served(cluster: _Source, path: str, shape: shapes.Shape) -> list[Any]:
    """Lists a kind. A server forbids even one that it lacks, and that needs no permission."""
    try:
        return list(cluster.items(path, shape))
    except client.Forbidden:
        version, _, plural = path.rpartition("/")
        if not version.startswith(_MONITORING):
            raise
        served = mappings_in(lookup(cluster.reader.get(version), "resources"))
        if any(it.get("name") == plural for it in served):
            raise
        return []


def _read_logs(reader: client.Reader, snapshot: Snapshot) -> None:
    """Adds the logs of unwell pods, because NVIDIA's containers leave no termination message."""
    failures = 0
    for pod, container, is_previous in worth_reading(snapshot):
        path = f"{_within(pod.namespace)}/pods/{_escaped(pod.name)}/log"
        log = None
        try:
            # A kubelet that does not answer costs a timeout, and the others are likely alike.
            log = reader.log(path, container, previous=is_previous) if failures < 2 else None
        except client.Unreadable:
            failures += 1
        snapshot.logs[pod.namespace, pod.name] = log


@contextmanager
def _optional(snapshot: Snapshot, kind: str) -> Iterator[None]:
    try:
        yield
    except client.Forbidden as reason:
        snapshot.unread_kinds.add(kind)
        snapshot.unreadable.append(str(reason))
    except client.Unreadable as reason:
        snapshot.unread_kinds.add(kind)
        snapshot.failed_reads.setdefault(kind, str(reason))
