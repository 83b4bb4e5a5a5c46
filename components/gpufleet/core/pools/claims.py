"""What a pod asks for where dynamic resource allocation (DRA) hands out the GPUs."""

from typing import Any

from gpufleet.core.kube.objects import Manifest, manifest

DRA, DEVICE_PLUGIN = "dra", "device-plugin"
GPU_CLASS = "gpu.nvidia.com"
"""The name of the DeviceClass of whole GPUs, and of the driver that publishes them."""

_CLAIM = "gpu"


def template(name: str, count: int, namespace: str | None = None) -> Manifest:
    devices = {"deviceClassName": GPU_CLASS, "allocationMode": "ExactCount", "count": count}
    spec = {"spec": {"devices": {"requests": [{"name": _CLAIM, "exactly": devices}]}}}
    return manifest("resource.k8s.io/v1", "ResourceClaimTemplate", name, namespace, spec=spec)


def with_claim(pod: dict[str, Any], resource: str, template_name: str) -> dict[str, Any]:
    """Returns the same pod of one container, with a claim in place of its limit for `resource`."""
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
