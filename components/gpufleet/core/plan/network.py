"""The DaemonSets that give pods a pool's fast network. Each serves one pool alone."""

from collections.abc import Sequence
from typing import Any

from gpufleet.core.kube import labels
from gpufleet.core.kube.objects import Manifest
from gpufleet.core.kube.taints import tolerating
from gpufleet.core.plan.node_agents import HostPath, installer_pod, mounted, node_agent
from gpufleet.core.plan.registry import Registry
from gpufleet.core.pools.network import GIB_DIR
from gpufleet.core.pools.pool import Pool

EFA_PLUGIN_IMAGE = (
    "602401143452.dkr.ecr.us-west-2.amazonaws.com/eks/aws-efa-k8s-device-plugin:v0.5.20"
)
_GIB_IMAGE = "us-docker.pkg.dev/gce-ai-infra/gpudirect-gib/nccl-plugin-gib:v1.1.1"
_EFA_PATHS = (
    HostPath("plugins", "/var/lib/kubelet/device-plugins", "/var/lib/kubelet/device-plugins"),
    HostPath("devices", "/dev/infiniband", "/dev/infiniband"),
)


def network_objects(
    pools: Sequence[Pool], namespace: str, registry: Registry, efa_image: str | None
) -> list[Manifest]:
    """Returns what the pools' fast networks need. Without `efa_image`, it omits EFA's plugin."""
    objects = []
    for pool in pools:
        if pool.efa_count and efa_image:
            pod = _efa_plugin(pool, efa_image)
            objects.append(node_agent("efa-plugin", pool, namespace, registry, pod))
        if pool.rdma_count:
            pod = _gib_installer(pool, registry)
            objects.append(node_agent("gib-installer", pool, namespace, registry, pod))
    return objects


def _efa_plugin(pool: Pool, image: str) -> dict[str, Any]:
    """Returns the EFA plugin's pod. AWS's chart lags behind EC2's list of instance types."""
    container = {
        "name": "plugin",
        "image": image,
        "securityContext": {"privileged": True, "runAsUser": 0},
        "resources": {"requests": {"cpu": "10m", "memory": "20Mi"}},
        "volumeMounts": mounted(_EFA_PATHS),
    }
    # Nodes from before the pool had EFA lack this label, and the plugin would fail on them.
    marks = {key: value for key, value in pool.node_labels.items() if key == labels.EFA_PRESENT}
    return {
        "nodeSelector": {**pool.node_selector, **marks},
        "tolerations": tolerating(pool.tolerated_taints),
        "automountServiceAccountToken": False,
        "containers": [container],
        "volumes": [path.volume for path in _EFA_PATHS],
    }


def _gib_installer(pool: Pool, registry: Registry) -> dict[str, Any]:
    """Copies gIB to the host, where training pods mount it."""
    library_dir = f"{pool.platform.host_driver_dir}/lib64"
    # The script in the image is written for these mount points.
    libraries, gib = (
        HostPath(name, host, f"/usr/local{host}", "DirectoryOrCreate")
        for name, host in (("libraries", library_dir), ("gib", GIB_DIR))
    )
    steps = (
        "/scripts/container_entry.sh install",
        f"cp -r /var/lib/gib/lib64/. {libraries.container}",
        f"cp -r /var/lib/gib/. {gib.container}",
    )
    installer = {
        "image": registry.redirect(_GIB_IMAGE),
        "command": ["sh", "-c", " && ".join(steps)],
    }
    return installer_pod(installer, [libraries, gib], registry)
