"""`gpufleet doctor` against `kubectl get nodes,pods -o json`, on a large healthy cluster."""

import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from bench.timing import Command, Ratio, median_seconds
from gpufleet.core.kube import labels
from gpufleet.core.kube.objects import PRIVILEGED, manifest
from sandbox import crds, tools
from sandbox.api import Api
from sandbox.cluster import Cluster
from sandbox.control_plane import control_plane
from sandbox.kubelet import Kubelet

NODES = 5000
_NAMESPACE = "default"
_DAEMONSETS = ("nvidia-device-plugin-daemonset", "nvidia-operator-validator")
_POD = {"containers": [{"name": "main", "image": "never-pulled"}]}


def _add_node(api: Api, number: int) -> None:
    name = f"node-{number}"
    node_labels = {
        labels.POOL: f"pool-{number % 20}",
        labels.NVIDIA_PCI: "true",
        "node.kubernetes.io/instance-type": "g6.xlarge",
    }
    Kubelet(api).register(name, node_labels, gpus={labels.GPU_RESOURCE: 1})
    pods = f"/api/v1/namespaces/{_NAMESPACE}/pods"
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    for daemonset in _DAEMONSETS:
        api.request(
            "POST",
            pods,
            manifest("v1", "Pod", f"{daemonset}-{number}", spec={**_POD, "nodeName": name}),
        )
        api.patch(f"{pods}/{daemonset}-{number}/status", {"status": ready})


def _fill(cluster: Cluster) -> None:
    cluster.install_crds(*crds.OPERATOR)
    sections = (
        "daemonsets",
        "dcgm",
        "dcgmExporter",
        "devicePlugin",
        "gfd",
        "nodeStatusExporter",
        "operator",
    )
    off = {"driver": {"enabled": False}, "toolkit": {"enabled": False}}
    cluster.apply(
        manifest("v1", "ServiceAccount", "default", _NAMESPACE),
        manifest(
            "nvidia.com/v1",
            "ClusterPolicy",
            "policy",
            spec={**{name: {} for name in sections}, **off},
        ),
    )
    cluster.api.patch(f"/api/v1/namespaces/{_NAMESPACE}", {"metadata": {"labels": PRIVILEGED}})
    for name in _DAEMONSETS:
        template = {"metadata": {"labels": {"app": name}}, "spec": _POD}
        spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
        cluster.apply(manifest("apps/v1", "DaemonSet", name, _NAMESPACE, spec=spec))
    with ThreadPoolExecutor(8) as workers:
        list(workers.map(partial(_add_node, cluster.api), range(NODES)))


def measure() -> Iterator[Ratio]:
    with tempfile.TemporaryDirectory() as name, control_plane(Path(name), controllers=False) as api:
        cluster = Cluster(Path(name), api, Kubelet(api))
        _fill(cluster)
        ours: Command = [Path(sys.executable).with_name("gpufleet"), "doctor"]
        theirs: Command = [tools.installed() / "bin/kubectl", "get", "nodes,pods", "--output=json"]
        doctor, kubectl = median_seconds([ours, theirs], cluster.env, runs=3)
    yield Ratio(f"doctor / kubectl get nodes,pods, {NODES} nodes", doctor, kubectl, 0.5)
