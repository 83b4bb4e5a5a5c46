"""Stands in for the controllers that turn an object into nodes: Karpenter and Claudie."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from gpufleet.cluster.client import path_of
from gpufleet.core.catalog.aws_instances import INSTANCES
from gpufleet.core.kube import labels
from gpufleet.core.kube.objects import condition, is_leaving, manifest, name_of
from gpufleet.core.kube.taints import Taint
from gpufleet.core.values import lookup, merge
from sandbox import crds
from sandbox.cluster import Cluster
from sandbox.nodes import efa_devices_of, reported_by
from sandbox.processes import reconciling
from sandbox.tools import SandboxError


class _Node(NamedTuple):
    labels: Mapping[str, str]
    taints: Sequence[Mapping[str, str]]
    gpus: int
    platform: str
    efa_devices: int = 0


Nodes = Mapping[str, _Node]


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
                gpus = {labels.GPU_RESOURCE: node.gpus} if node.gpus else {}
                own, reports = [Taint(**taint) for taint in node.taints], reported_by(node.platform)
                kubelet.register(name, node.labels, own, gpus, reports, node.efa_devices)
        self._made = wanted


class Karpenter(_Provisioner):
    """One node for each NodePool whose class is Ready, whether or not a pod waits for it."""

    _CLASSES = "/apis/karpenter.k8s.aws/v1/ec2nodeclasses"

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.missing: set[str] = set()
        """The roles and the AMI aliases that AWS does not have."""

    def reconcile(self) -> None:
        api = self._cluster.api
        classes = api.items(self._CLASSES)
        ready = [name_of(it) for it in classes if self._resolve(it)]
        specs = {name_of(it): it["spec"] for it in classes}
        templates = {
            name_of(pool): pool["spec"]["template"]
            for pool in api.items("/apis/karpenter.sh/v1/nodepools")
        }
        self._keep(
            {
                f"karpenter-{name}": _karpenter_node(
                    template, specs.get(template["spec"]["nodeClassRef"]["name"], {})
                )
                for name, template in templates.items()
                if template["spec"]["nodeClassRef"]["name"] in ready
                or f"karpenter-{name}" in self._made
            }
        )

    def _resolve(self, node_class: Mapping[str, Any]) -> bool:
        """Karpenter sets no condition for a look-up that fails. It stays Unknown, or stale."""
        spec, metadata = node_class["spec"], node_class["metadata"]
        found = {
            "AMIsReady": lookup(spec["amiSelectorTerms"][0], "alias") not in self.missing,
            "InstanceProfileReady": spec.get("role") not in self.missing,
        }
        found["Ready"] = all(found.values())
        fresh = {
            "observedGeneration": metadata["generation"],
            "lastTransitionTime": metadata["creationTimestamp"],
            "message": "",
        }
        conditions = [
            {**fresh, "type": kind, "status": "True", "reason": kind}
            if is_found
            else condition(node_class, kind)
            or {**fresh, "type": kind, "status": "Unknown", "reason": "AwaitingReconciliation"}
            for kind, is_found in found.items()
        ]
        if conditions != lookup(node_class, "status.conditions"):
            path = f"{self._CLASSES}/{metadata['name']}/status"
            self._cluster.api.patch(path, {"status": {"conditions": conditions}})
        return found["Ready"]


def _karpenter_node(template: Mapping[str, Any], node_class: Mapping[str, Any]) -> _Node:
    """It has one GPU, unless the pool names its instance types."""
    (image, *_) = node_class.get("amiSelectorTerms", [{}])
    family = node_class.get("amiFamily") or image.get("alias", "")
    required = (name for it in template["spec"]["requirements"] for name in it["values"])
    types = [INSTANCES[name] for name in required if name in INSTANCES]
    return _Node(
        template["metadata"]["labels"],
        template["spec"]["taints"],
        types[0].gpu_count if types else 1,
        "eks-bottlerocket" if family.lower().startswith("bottlerocket") else "eks-al2023",
        efa_devices_of(node_class),
    )


@contextmanager
def karpenter(cluster: Cluster) -> Iterator[Karpenter]:
    cluster.install_crds(*crds.KARPENTER)
    stand_in = Karpenter(cluster)
    with reconciling(stand_in.reconcile):
        yield stand_in


class Claudie(_Provisioner):
    """Gives the pools of a manifest to a second control plane, then publishes its kubeconfig."""

    _SECRETS = "/api/v1/namespaces/{}/secrets"
    _FINALIZER = "v1beta1.claudie.io/finalizer"

    def __init__(self, management: Cluster, built: Cluster, namespace: str) -> None:
        super().__init__(built)
        self._api = management.api
        self._secret = f"{self._SECRETS.format(namespace)}/built-kubeconfig"
        self.is_stuck = False
        management.apply(*_claudie_webhook())

    def reconcile(self) -> None:
        found = self._api.items("/apis/claudie.io/v1beta1/inputmanifests")
        for item in found:
            self._manage_finalizer(item)
        pools = [pool for item in found for pool in item["spec"]["nodePools"]["dynamic"]]
        self._keep({f"claudie-{pool['name']}": _claudie_node(pool) for pool in pools})
        if not found:
            self._api.request("DELETE", self._secret)
        elif not self._api.get(self._secret):
            self._build(found[0])

    def _manage_finalizer(self, item: Mapping[str, Any]) -> None:
        """Claudie writes the whole object back, with the empty fields that its Go types emit.

        That makes it the owner of the list of pools, which is atomic.
        """
        wanted = [] if is_leaving(item) else [self._FINALIZER]
        if item["metadata"].get("finalizers", []) == wanted:
            return
        empty = {"autoscaler": {}, "providerSpec": {"zone": "", "externalNetworkName": ""}}
        pools = [merge(empty, pool) for pool in item["spec"]["nodePools"]["dynamic"]]
        changes = {"metadata": {"finalizers": wanted}, "spec": {"nodePools": {"dynamic": pools}}}
        with suppress(SandboxError):  # After a conflict, the next round tries again.
            path = f"{path_of(item)}?fieldManager=claudie-operator"
            self._api.request("PUT", path, merge(item, changes))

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


def _claudie_webhook() -> list[dict[str, Any]]:
    """Claudie refuses to change a pool's machines, even by adding or dropping `machineSpec`."""
    version, name = "admissionregistration.k8s.io/v1", "claudie-pools"
    provider = ("providerSpec.?name", "providerSpec.?region")
    fixed = (*provider, "serverType", "image", "storageDiskSize", "machineSpec")
    pairs = "object.spec.nodePools.dynamic.all(new, oldObject.spec.nodePools.dynamic.all(old, {}))"
    validations = [
        {
            "expression": pairs.format(f"new.name != old.name || new.?{field} == old.?{field}"),
            "message": f"Claudie cannot change the {field.partition('.')[0]} of a pool.",
        }
        for field in fixed
    ]
    updates = {
        "apiGroups": ["claudie.io"],
        "apiVersions": ["*"],
        "resources": ["inputmanifests"],
        "operations": ["UPDATE"],
    }
    policy = {"matchConstraints": {"resourceRules": [updates]}, "validations": validations}
    binding = {"policyName": name, "validationActions": ["Deny"]}
    return [
        manifest(version, "ValidatingAdmissionPolicy", name, spec=policy),
        manifest(version, "ValidatingAdmissionPolicyBinding", name, spec=binding),
    ]


def _claudie_node(pool: Mapping[str, Any]) -> _Node:
    node_labels, taints = dict(pool.get("labels", {})), list(pool.get("taints", []))
    if pool.get("spot"):
        node_labels["claudie.io/spot"] = "true"
        taints.append(Taint("claudie.io/spot", "true").for_kubernetes())
    gpus = lookup(pool, "machineSpec.nvidiaGpuCount", 1) if labels.POOL in node_labels else 0
    return _Node(node_labels, taints, gpus, "claudie")
