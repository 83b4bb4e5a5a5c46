"""The Job that proves a pool's GPUs, and what its state says when it does not."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gpufleet.core.catalog import drivers
from gpufleet.core.kube.affinity import node_affinity
from gpufleet.core.kube.labels import LOADED_DRIVER
from gpufleet.core.kube.objects import Manifest, labels_of
from gpufleet.core.plan.registry import Registry
from gpufleet.core.pools.pool import Pool
from gpufleet.core.values import lookup, mappings_in

_SAMPLE = "nvcr.io/nvidia/k8s/cuda-sample:vectoradd-cuda12.5.0"


def pod_spec(
    pool: Pool, image: str | None, registry: Registry, runtime_class: str | None
) -> dict[str, Any]:
    """The sample's pod, which uses only what gpufleet tells any workload to use."""
    container = {
        "name": "cuda",
        "image": image or registry.redirect(_SAMPLE),
        "resources": {"limits": {pool.resource_name: "1"}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    return {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "nodeSelector": pool.node_selector,
        "tolerations": pool.tolerations,
        "imagePullSecrets": registry.secret_references,
        "containers": [container],
        **({"runtimeClassName": runtime_class} if runtime_class else {}),
    }


def outdated_drivers(nodes: Sequence[Any], version: object) -> list[str]:
    """The versions that nodes still run while a new driver is rolled out to them."""
    if not drivers.is_release(version):
        return []
    loaded = {labels_of(node).get(LOADED_DRIVER) for node in nodes}
    return sorted(name for name in loaded if name and name != version)


def job(pool: str, pod: Mapping[str, Any], minutes: float, outdated: Sequence[str]) -> Manifest:
    if outdated:
        term = {
            "matchExpressions": [{"key": LOADED_DRIVER, "operator": "NotIn", "values": outdated}]
        }
        pod = {**pod, "affinity": node_affinity(term)}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"generateName": f"gpufleet-check-{pool[:40]}-"},
        "spec": {
            "backoffLimit": 1,
            # These two clear up after an `up` that is killed.
            "activeDeadlineSeconds": int(minutes * 60) + 60,
            "ttlSecondsAfterFinished": 600,
            "template": {"spec": pod},
        },
    }


def pod_troubles(pods: Sequence[Any]) -> Iterator[str]:
    """Why pods that got a node did not succeed."""
    for pod in pods:
        node = lookup(pod, "spec.nodeName")
        containers = mappings_in(lookup(pod, "status.containerStatuses"))
        states = [state for item in containers for state in (item.get("state") or {}).values()]
        for state in (*states, pod.get("status")):
            if node and (reason := lookup(state, "reason")) and reason != "Completed":
                detail = " ".join(str(lookup(state, "message") or "").split())[-300:]
                said = f": {detail.rstrip('.')}" if detail else ""
                yield f"On node {node} the sample met {reason}{said}."


def scheduling_trouble(pods: Sequence[Any]) -> str | None:
    conditions = (c for pod in pods for c in mappings_in(lookup(pod, "status.conditions")))
    return next((c.get("message") for c in conditions if c.get("reason") == "Unschedulable"), None)
