"""The EKS add-on `eks-node-monitoring-agent`, as far as where its two DaemonSets run."""

import json
from collections.abc import Mapping
from typing import Any

from gpufleet.core.kube.objects import Manifest, manifest
from gpufleet.core.values import merge
from sandbox.api import Api
from sandbox.stand_in.server import Properties
from sandbox.tools import SandboxError

ADDON = "aws:eks/addon:Addon"
NAME = "eks-node-monitoring-agent"
_DAEMONSETS = "/apis/apps/v1/namespaces/kube-system/daemonsets"
_LISTED_TYPES = ["g5.xlarge", "g6.xlarge", "g6.2xlarge", "p5.48xlarge"]
"""A few of the instance types to which the add-on keeps `dcgm-server` by default."""


def daemonsets(configuration: Mapping[str, Any]) -> list[Manifest]:
    """By default the agent tolerates every taint, and `dcgm-server` tolerates none."""
    listed = {"key": "node.kubernetes.io/instance-type", "operator": "In", "values": _LISTED_TYPES}
    terms = {"nodeSelectorTerms": [{"matchExpressions": [listed]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    defaults = {
        "nodeAgent": {"tolerations": [{"operator": "Exists"}]},
        "dcgmAgent": {"affinity": affinity},
    }
    values = merge(defaults, configuration)
    return [
        _daemonset(NAME, {"app.kubernetes.io/name": NAME}, values["nodeAgent"]),
        _daemonset("dcgm-server", {"k8s-app": "dcgm-server"}, values["dcgmAgent"]),
    ]


def _daemonset(name: str, labels: Mapping[str, str], placement: Mapping[str, Any]) -> Manifest:
    pod = {**placement, "containers": [{"name": name, "image": "never-pulled"}]}
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    item = manifest("apps/v1", "DaemonSet", name, "kube-system", spec=spec)
    return merge(item, {"metadata": {"labels": labels}})


def install(api: Api, configuration: Mapping[str, Any]) -> None:
    for item in daemonsets(configuration):
        path = f"{_DAEMONSETS}/{item['metadata']['name']}"
        if api.request("PUT", path, item) is None:
            api.request("POST", _DAEMONSETS, item)


def write(api: Api, addon: Properties, old: Properties | None) -> None:
    if old is None and api.get(f"{_DAEMONSETS}/{NAME}"):
        raise SandboxError("ResourceInUseException: Addon already exists.")
    install(api, json.loads(addon.get("configurationValues") or "{}"))


def uninstall(api: Api) -> None:
    for item in daemonsets({}):
        api.request("DELETE", f"{_DAEMONSETS}/{item['metadata']['name']}")
