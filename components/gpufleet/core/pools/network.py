"""What a pod must ask for to use a pool: its GPUs, and its fast network if it has one."""

from typing import Any

from gpufleet.core.kube import labels
from gpufleet.core.kube.objects import Manifest, manifest
from gpufleet.core.pools import claims
from gpufleet.core.pools.pool import Pool

GIB_DIR = "/home/kubernetes/bin/gib"
"""Where a GKE node keeps gIB, Google's network plugin for NCCL."""

_CLAIM = "rdma"


def resource_limits(pool: Pool) -> dict[str, int]:
    # Several shares of one GPU give a container no more than one does.
    gpus = 1 if pool.sharing else pool.gpu_count or 1
    efas = {labels.EFA_RESOURCE: pool.efa_count} if pool.efa_count else {}
    return {pool.resource_name: gpus, **efas}


def claim_template(pool: Pool) -> Manifest | None:
    if not pool.rdma_count:
        return None
    devices = {
        "deviceClassName": pool.platform.rdma_device_class,
        "allocationMode": "ExactCount",
        "count": pool.rdma_count,
    }
    spec = {"spec": {"devices": {"requests": [{"name": _CLAIM, "exactly": devices}]}}}
    return manifest("resource.k8s.io/v1", "ResourceClaimTemplate", _template_name(pool), spec=spec)


def pod_spec(pool: Pool) -> dict[str, Any]:
    # NCCL needs more shared memory than the 64 MiB that a container gets by default.
    volumes: list[tuple[str, str, Any]] = [("shm", "/dev/shm", {"emptyDir": {"medium": "Memory"}})]
    container: dict[str, Any] = {"name": "main", "resources": {"limits": resource_limits(pool)}}
    claimed = {}
    if pool.rdma_count:
        volumes += [
            ("nvidia", "/usr/local/nvidia", {"hostPath": {"path": pool.platform.host_driver_dir}}),
            ("gib", "/usr/local/gib", {"hostPath": {"path": GIB_DIR}}),
        ]
        container["env"] = [{"name": "LD_LIBRARY_PATH", "value": "/usr/local/nvidia/lib64"}]
        container["resources"]["claims"] = [{"name": _CLAIM}]
        claim = {"name": _CLAIM, "resourceClaimTemplateName": _template_name(pool)}
        claimed = {"resourceClaims": [claim]}
    container["volumeMounts"] = [{"name": name, "mountPath": path} for name, path, _ in volumes]
    return {
        "nodeSelector": pool.node_selector,
        "tolerations": pool.tolerations,
        **claimed,
        "containers": [container],
        "volumes": [{"name": name, **source} for name, _, source in volumes],
    }


def _template_name(pool: Pool) -> str:
    return f"{pool.name}-rdma"


def gpu_claim_template(pool: Pool) -> Manifest | None:
    if not pool.runs_containers:
        return None
    return claims.template(_gpu_template_name(pool), _count(pool))


def claim_pod_spec(pool: Pool) -> dict[str, Any] | None:
    if not pool.runs_containers:
        return None
    placed = {"nodeSelector": pool.node_selector, "tolerations": pool.tolerations}
    pod = pod_spec(pool) if pool.has_fast_network else {**placed, "containers": [{"name": "main"}]}
    return claims.with_claim(pod, pool.resource_name, _gpu_template_name(pool))


def _count(pool: Pool) -> int:
    """Returns how many GPUs to claim. A pod that takes a fast network takes the whole node."""
    return (pool.gpu_count or 1) if pool.has_fast_network else 1


def _gpu_template_name(pool: Pool) -> str:
    """Returns a name with the count in it, because a template cannot be edited."""
    return f"{pool.name}-{_count(pool)}-gpu"
