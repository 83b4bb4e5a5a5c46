"""The EKS add-on `eks-pod-identity-agent`, as far as whether a cluster has it."""

from gpufleet.core.kube.objects import manifest
from sandbox.api import Api
from sandbox.stand_in.server import Properties
from sandbox.tools import SandboxError

NAME = "eks-pod-identity-agent"
_DAEMONSETS = "/apis/apps/v1/namespaces/kube-system/daemonsets"


def write(api: Api, old: Properties | None) -> None:
    if old:
        return
    if api.get(f"{_DAEMONSETS}/{NAME}"):
        raise SandboxError("ResourceInUseException: Addon already exists.")
    labels = {"app.kubernetes.io/name": NAME}
    pod = {"containers": [{"name": NAME, "image": "never-pulled"}]}
    spec = {
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    api.request("POST", _DAEMONSETS, manifest("apps/v1", "DaemonSet", NAME, spec=spec))
