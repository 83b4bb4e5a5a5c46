"""What the DaemonSets that gpufleet itself runs on a pool have in common."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from gpufleet.core.kube.objects import Manifest, manifest
from gpufleet.core.plan.registry import Registry
from gpufleet.core.pools.pool import Pool


class HostPath(NamedTuple):
    name: str
    host: str
    container: str
    type: str | None = None

    @property
    def volume(self) -> dict[str, Any]:
        kind = {"type": self.type} if self.type else {}
        return {"name": self.name, "hostPath": {"path": self.host, **kind}}


def mounted(paths: Iterable[HostPath]) -> list[dict[str, str]]:
    return [{"name": path.name, "mountPath": path.container} for path in paths]


def installer_pod(
    container: Mapping[str, Any], paths: Sequence[HostPath], registry: Registry
) -> dict[str, Any]:
    """Returns a pod for GKE that runs `container` once, privileged and with the paths mounted."""
    installer = {
        "name": "install",
        **container,
        "securityContext": {"privileged": True},
        "resources": {"requests": {"cpu": "150m"}},
        "volumeMounts": mounted(paths),
    }
    return {
        "hostPID": True,
        "tolerations": [{"operator": "Exists"}],
        "initContainers": [installer],
        # This keeps the pod running once its init container has done the work.
        "containers": [{"name": "pause", "image": registry.redirect("gke.gcr.io/pause:3.8")}],
        "volumes": [path.volume for path in paths],
    }


def node_agent(
    name: str,
    pool: Pool,
    namespace: str,
    registry: Registry,
    pod: Mapping[str, Any],
    app: str | None = None,
) -> Manifest:
    """Returns a DaemonSet named `<name>-<pool>`, which runs `pod` on the pool's nodes.

    :param app: The name in its pods' labels. Default: `name`.
    """
    pod = {
        "priorityClassName": "system-node-critical",
        "hostNetwork": True,
        "nodeSelector": pool.node_selector,
        **({"imagePullSecrets": registry.secret_references} if registry.pull_secrets else {}),
        **pod,
    }
    pod_labels = {"app.kubernetes.io/name": app or name, **pool.node_selector}
    spec = {
        "selector": {"matchLabels": pod_labels},
        "template": {"metadata": {"labels": pod_labels}, "spec": pod},
    }
    return manifest("apps/v1", "DaemonSet", f"{name}-{pool.name}", namespace, spec=spec)
