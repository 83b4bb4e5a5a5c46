"""Runs one pool's Job, and says why it failed.

Pulumi's state holds this module's path and the provider's class name: keep both.
"""

from collections.abc import Sequence
from typing import Any

import pulumi
from pulumi import dynamic

from gpufleet.base.dynamic import ClusterResource, Props, RerunProvider, changed, connected
from gpufleet.base.waiting import wait
from gpufleet.cluster.client import Writer
from gpufleet.cluster.gpus import nodes_with_dra_gpus, with_diagnosis
from gpufleet.cluster.pods import nodes_with
from gpufleet.core.catalog.systems import normalised_os
from gpufleet.core.findings import Finding, Refused, ServiceError, Severity
from gpufleet.core.kube.capacity import allocatable
from gpufleet.core.kube.labels import as_selector
from gpufleet.core.kube.objects import name_of
from gpufleet.core.pools.claims import GPU_CLASS
from gpufleet.core.rules.unwaivable import CUDA_CHECK_FAILED
from gpufleet.core.values import lookup, mappings_in
from gpufleet.cuda_check import job as cuda_job

RULE = CUDA_CHECK_FAILED.name
PASSED, SKIPPED = "passed", "skipped"


class CudaCheckProvider(RerunProvider):
    inputs = ("driver", "node_image", "resource", "image")

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        is_due = olds["result"] == SKIPPED and news["needs_node"]
        # A state in format 1 has a described pool's OS as the user spelled it.
        if normalised_os(str(olds.get("node_image"))) == news.get("node_image"):
            olds = {**olds, "node_image": news["node_image"]}
        return dynamic.DiffResult(changes=bool(is_due or changed(olds, news, self.inputs)))

    def create(self, props: Props) -> dynamic.CreateResult:
        return dynamic.CreateResult(props["pool"], {**props, "result": _run(props)})


def _run(props: Props) -> str:
    with connected(props) as cluster:
        nodes = _nodes(cluster, props)
        if not (nodes or props["needs_node"]):
            reason = "no node has its labels. To start one, set cuda_check_wake"
            print(f"Pool {props['pool']!r} was not checked: {reason}.", flush=True)
            return SKIPPED
        jobs = f"/apis/batch/v1/namespaces/{props['namespace']}/jobs"
        outdated = cuda_job.outdated_drivers(nodes, lookup(props, "driver.version"))
        wanted = cuda_job.job(props["pool"], props["pod"], props["minutes"], outdated)
        if not (job := cluster.create(jobs, wanted)):
            raise ServiceError(f"The cluster has no namespace {props['namespace']}.")
        name = name_of(job)
        try:
            _await_success(cluster, props, f"{jobs}/{name}", name)
        finally:
            # A pod left pending would keep waking the pool.
            cluster.delete(f"{jobs}/{name}")
    return PASSED


def _nodes(cluster: Writer, props: Props) -> list[Any]:
    return nodes_with(cluster, props["pod"]["nodeSelector"])


def _await_success(cluster: Writer, props: Props, path: str, name: str) -> None:
    pool = props["pool"]
    status: dict[str, Any] = {}

    def pods() -> list[Any]:
        own = f"/api/v1/namespaces/{props['namespace']}/pods"
        return list(cluster.items(own, labelSelector=f"job-name={name}"))

    def pending() -> str | None:
        status.update(lookup(cluster.get(path), "status") or {})
        conditions = mappings_in(status.get("conditions"))
        if status.get("succeeded") or any(item["type"] == "Failed" for item in conditions):
            return None
        return "it has a node" if any(p["spec"].get("nodeName") for p in pods()) else "no node yet"

    wait(f"the CUDA sample on pool {pool!r}", props["minutes"], pending)
    if not status.get("succeeded"):
        cause, fix = _likely_cause(cluster, props, pods())
        message = f"The CUDA sample did not succeed on pool {pool!r}. {cause}"
        finding = Finding(RULE, Severity.ERROR, f"pools.{pool}", message, fix, pool=pool)
        raise Refused(f"Pool {pool!r}", [finding])


def _likely_cause(cluster: Writer, props: Props, pods: Sequence[Any]) -> tuple[str, str]:
    nodes, resource = _nodes(cluster, props), props["resource"]
    if not nodes:
        fix = "Check its nodes' labels, its autoscaler and the cloud's capacity, or wait longer."
        return f"No node has its labels, {as_selector(props['pod']['nodeSelector'])}.", fix
    if trouble := next(cuda_job.pod_troubles(pods), None):
        if "Pull" in trouble:
            return trouble, "Let the nodes pull the image, or set cuda_check_image."
        return with_diagnosis(cluster, nodes, trouble)
    if not _is_offered(cluster, nodes, resource):
        return with_diagnosis(cluster, nodes, f"None of its nodes offers {resource}.")
    if outdated := cuda_job.outdated_drivers(nodes, lookup(props, "driver.version")):
        fix = "Let the operator evict their GPU pods, or raise cuda_check_minutes."
        return f"Its nodes still run driver {outdated[0]}.", fix
    if not pods:
        return "The Job got no pod.", f"Read the events of namespace {props['namespace']}."
    if refusal := cuda_job.scheduling_trouble(pods):
        return f"The scheduler says: {refusal}", "Free a GPU, and list all the nodes' taints."
    return "It is still running.", "Raise cuda_check_minutes."


def _is_offered(cluster: Writer, nodes: Sequence[Any], resource: str) -> bool:
    if resource != GPU_CLASS:
        return any(allocatable(node, resource) for node in nodes)
    return not nodes_with_dra_gpus(cluster).isdisjoint(map(name_of, nodes))


class CudaCheckRun(ClusterResource, module="gpufleet", name="CudaCheck"):
    result: pulumi.Output[str]

    _provider_class = CudaCheckProvider
