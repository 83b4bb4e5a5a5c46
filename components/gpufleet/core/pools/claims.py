"""What a pod asks for where dynamic resource allocation (DRA) hands out the GPUs."""

from typing import TYPE_CHECKING, Any

from gpufleet.core.kube.objects import Manifest, manifest

if TYPE_CHECKING:
    from gpufleet.core.pools.pool import Pool

DRA, DEVICE_PLUGIN = "dra", "device-plugin"
GPU_CLASS = "gpu.nvidia.com"
"""The name of the DeviceClass of whole GPUs, and of the driver that publishes them."""

_CLAIM = "gpu"


def template(name: str, count: int, namespace: str | None = None) -> Manifest:
    devices = {"deviceClassName": GPU_CLASS, "allocationMode": "ExactCount", "count": count}
    spec = {"spec": {"devices": {"requests": [{"name": _CLAIM, "exactly": devices}]}}}
    return manifest("resource.k8s.io/v1", "ResourceClaimTemplate", name, namespace, spec=spec)


def with_claim(pod: dict[str, Any], resource: str, template_name: str) -> dict[str, Any]:
    """The same pod of one container, with a claim in place of its limit for `resource`."""
    (container,) = pod["containers"]
    asked = container.get("resources", {})
    limits = {name: count for name, count in asked.get("limits", {}).items() if name != resource}
    resources = {"claims": [*asked.get("claims", ()), {"name": _CLAIM}]}
    claim = {"name": _CLAIM, "resourceClaimTemplateName": template_name}
    return {
        **pod,
        "resourceClaims": [*pod.get("resourceClaims", ()), claim],
        "containers": [
            {**container, "resources": resources | ({"limits": limits} if limits else {})}
        ],
    }


def gpu_claim_template(pool: "Pool") -> Manifest | None:
    if not pool.runs_containers:
        return None
    return template(_template_name(pool), _count(pool))


def claim_pod_spec(pool: "Pool") -> dict[str, Any] | None:
    if not pool.runs_containers:
        return None
    placed = {"nodeSelector": pool.node_selector, "tolerations": pool.tolerations}
    pod = pool.pod_spec if pool.has_fast_network else {**placed, "containers": [{"name": "main"}]}
    return with_claim(pod, pool.resource_name, _template_name(pool))


def _count(pool: "Pool") -> int:
    """A pod takes a fast network whole, and so the node too."""
    return (pool.gpu_count or 1) if pool.has_fast_network else 1


def _template_name(pool: "Pool") -> str:
    """A template cannot be edited, so one with another count has another name."""
    return f"{pool.name}-{_count(pool)}-gpu"
