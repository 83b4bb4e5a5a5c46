"""Stands in for the controllers that turn an object into nodes: Karpenter and Claudie."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

from gpufleet.core.kube import labels
from gpufleet.core.kube.objects import manifest
from gpufleet.core.kube.taints import Taint
from gpufleet.core.values import lookup, merge
from sandbox.cluster import Cluster

Nodes = Mapping[str, tuple[Mapping[str, str], Sequence[Mapping[str, str]], int]]
"""By name: labels, taints and the number of GPUs."""


class _Provisioner:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._made: Nodes = {}

    def _keep(self, wanted: Nodes) -> None:
        kubelet = self._cluster.kubelet
        for name in self._made.keys() - wanted.keys():
            kubelet.remove(name)
        for name, node in wanted.items():
            if self._made.get(name) != node:
                node_labels, taints, gpus = node
                advertised = {labels.GPU_RESOURCE: gpus} if gpus else {}
                kubelet.register(
                    name, node_labels, [Taint(**taint) for taint in taints], advertised
                )
        self._made = wanted


class Karpenter(_Provisioner):
    """One node for each NodePool, whether or not a pod waits for it."""

    def reconcile(self) -> None:
        templates = {
            pool["metadata"]["name"]: pool["spec"]["template"]
            for pool in self._cluster.api.items("/apis/karpenter.sh/v1/nodepools")
        }
        self._keep(
            {
                f"karpenter-{name}": (template["metadata"]["labels"], template["spec"]["taints"], 1)
                for name, template in templates.items()
            }
        )


class Claudie(_Provisioner):
    """Gives the pools of a manifest to a second control plane, then publishes its kubeconfig."""

    _SECRETS = "/api/v1/namespaces/{}/secrets"

    def __init__(self, management: Cluster, built: Cluster, namespace: str) -> None:
        super().__init__(built)
        self._api = management.api
        self._secret = f"{self._SECRETS.format(namespace)}/built-kubeconfig"
        self.is_stuck = False

    def reconcile(self) -> None:
        found = self._api.items("/apis/claudie.io/v1beta1/inputmanifests")
        pools = [pool for item in found for pool in item["spec"]["nodePools"]["dynamic"]]
        self._keep({f"claudie-{pool['name']}": _claudie_node(pool) for pool in pools})
        if not found:
            self._api.request("DELETE", self._secret)
        elif not self._api.get(self._secret):
            self._build(found[0])

    def _build(self, item: Mapping[str, Any]) -> None:
        namespace, name = item["metadata"]["namespace"], item["metadata"]["name"]
        cluster = item["spec"]["kubernetes"]["clusters"][0]["name"]
        if not item.get("status"):
            path = f"/apis/claudie.io/v1beta1/namespaces/{namespace}/inputmanifests/{name}/status"
            self._api.patch(path, {"status": {"state": "IN_PROGRESS"}})
        elif not self.is_stuck:
            marks = {"output": "kubeconfig", "cluster": cluster, "project": f"{namespace}-{name}"}
            data = {"kubeconfig": base64.b64encode(self._cluster.kubeconfig.read_bytes()).decode()}
            folder, _, secret_name = self._secret.rpartition("/")
            labelled = {"metadata": {"labels": {f"claudie.io/{k}": v for k, v in marks.items()}}}
            self._api.request(
                "POST", folder, merge(manifest("v1", "Secret", secret_name, data=data), labelled)
            )


def _claudie_node(pool: Mapping[str, Any]) -> tuple[dict[str, str], list[Mapping[str, str]], int]:
    node_labels, taints = dict(pool.get("labels", {})), list(pool.get("taints", []))
    if pool.get("spot"):
        node_labels["claudie.io/spot"] = "true"
        taints.append(Taint("claudie.io/spot", "true").for_kubernetes())
    gpus = lookup(pool, "machineSpec.nvidiaGpuCount", 1) if labels.POOL in node_labels else 0
    return node_labels, taints, gpus
