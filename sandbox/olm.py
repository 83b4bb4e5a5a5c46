"""Makes a sandbox cluster look like OpenShift, and stands in for its Operator Lifecycle Manager."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from gpufleet.core.kube.objects import manifest
from gpufleet.core.values import lookup, merge
from sandbox import crds
from sandbox.cluster import Cluster
from sandbox.processes import reconciling, wait_for

GPU_PACKAGE, NAMESPACE = "gpu-operator-certified", "nvidia-gpu-operator"
POLICY = "/apis/nvidia.com/v1/clusterpolicies/gpu-cluster-policy"

_VERSION = "operators.coreos.com/v1alpha1"
_MARKETPLACE = "openshift-marketplace"
CATALOGS = f"/apis/{_VERSION}/namespaces/{_MARKETPLACE}/catalogsources"
_CLUSTER_VERSION = "/apis/config.openshift.io/v1/clusterversions/version"
_CRDS = {GPU_PACKAGE: crds.OPERATOR, "nfd": (crds.NFD,)}


class OpenShift:
    """Takes a Subscription through an InstallPlan to a CSV and its CRDs. No operator runs."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._api = cluster.api
        self.heads = {
            (GPU_PACKAGE, "v26.7"): f"{GPU_PACKAGE}.v26.7.0",
            ("nfd", "stable"): "nfd.4.18.0",
        }
        """The catalog: the newest CSV of each package and channel. Without one, OLM is stuck."""

    def set_version(self, version: str) -> None:
        status = {
            "desired": {"version": version},
            "history": [{"state": "Completed", "version": version}],
        }
        self._api.patch(f"{_CLUSTER_VERSION}/status", {"status": status})

    def add_catalog(self, name: str) -> None:
        self._api.request("POST", CATALOGS, manifest(_VERSION, "CatalogSource", name, spec={}))

    def reconcile(self) -> None:
        for subscription in self._api.items(f"/apis/{_VERSION}/subscriptions"):
            metadata = subscription["metadata"]
            if "deletionTimestamp" in metadata:
                continue
            folder = f"/apis/{_VERSION}/namespaces/{metadata['namespace']}"
            status = {
                "conditions": [],
                "lastUpdated": metadata["creationTimestamp"],
                **self._advance(subscription, folder),
            }
            if any(lookup(subscription, f"status.{k}") != v for k, v in status.items()):
                path = f"{folder}/subscriptions/{metadata['name']}/status"
                self._api.patch(path, {"status": status})

    def _advance(self, subscription: Mapping[str, Any], folder: str) -> dict[str, Any]:
        """Returns the changes to its status."""
        spec, metadata = subscription["spec"], subscription["metadata"]
        package, namespace = spec["name"], metadata["namespace"]
        if not self._api.get(f"{CATALOGS}/{spec['source']}"):
            missing = f"targeted catalogsource {_MARKETPLACE}/{spec['source']} missing"
            return _condition("CatalogSourcesUnhealthy", "UnhealthyCatalogSourceFound", missing)
        if not (head := self.heads.get((package, spec["channel"]))):
            missing = f"no operators found in channel {spec['channel']} of package {package}"
            return _condition("ResolutionFailed", "ConstraintsNotSatisfiable", missing)
        groups = f"/apis/operators.coreos.com/v1/namespaces/{namespace}/operatorgroups"
        if (count := len(self._api.items(groups))) != 1:
            return _condition("InstallPlanPending", "Installing", f"{count} operator groups found")
        name = f"install-{head}"
        plan = self._api.get(f"{folder}/installplans/{name}") or self._propose(
            subscription, folder, name, head
        )
        status = {"currentCSV": head, "installPlanRef": {"name": name, "namespace": namespace}}
        if not plan["spec"]["approved"]:
            return status | _condition("InstallPlanPending", "RequiresApproval", "")
        is_missing = not self._api.get(f"{folder}/clusterserviceversions/{head}")
        # An uninstall may have deleted both since the Subscription was listed.
        if is_missing and self._api.get(f"{folder}/subscriptions/{metadata['name']}"):
            self._install(package, head, folder)
            if (older := lookup(subscription, "status.installedCSV")) not in (None, head):
                self._api.request("DELETE", f"{folder}/clusterserviceversions/{older}")
        return status | {"installedCSV": head}

    def _propose(self, subscription: Mapping[str, Any], folder: str, name: str, csv: str) -> Any:
        approval = subscription["spec"].get("installPlanApproval", "Automatic")
        spec = {
            "approval": approval,
            "approved": approval == "Automatic",
            "clusterServiceVersionNames": [csv],
        }
        owner = {key: subscription["metadata"][key] for key in ("name", "uid")}
        owners = [{"apiVersion": _VERSION, "kind": "Subscription", **owner}]
        plan = manifest(_VERSION, "InstallPlan", name, spec=spec)
        owned = merge(plan, {"metadata": {"ownerReferences": owners}})
        return self._api.request("POST", f"{folder}/installplans", owned)

    def _install(self, package: str, csv: str, folder: str) -> None:
        """As in OLM, the CSV has no owner: it outlives its Subscription."""
        self._cluster.install_crds(*_CRDS[package])
        csvs, spec = f"{folder}/clusterserviceversions", {"version": csv.partition(".")[2]}
        self._api.request("POST", csvs, manifest(_VERSION, "ClusterServiceVersion", csv, spec=spec))
        self._api.patch(f"{csvs}/{csv}/status", {"status": {"phase": "Succeeded"}})


def _condition(kind: str, reason: str, message: str) -> dict[str, Any]:
    return {"conditions": [{"type": kind, "status": "True", "reason": reason, "message": message}]}


@contextmanager
def openshift(
    cluster: Cluster,
    *,
    version: str = "4.18.9",
    has_operator: bool = False,
    has_policy: bool = False,
) -> Iterator[OpenShift]:
    """:param has_operator: Someone has installed it. With `has_policy`, its ClusterPolicy too."""
    cluster.install_crds(*crds.OPENSHIFT)
    cluster.apply(
        manifest("config.openshift.io/v1", "ClusterVersion", "version", spec={}),
        manifest("v1", "Namespace", _MARKETPLACE),
    )
    stand_in = OpenShift(cluster)
    for catalog in ("certified-operators", "redhat-operators"):
        stand_in.add_catalog(catalog)
    stand_in.set_version(version)
    with reconciling(stand_in.reconcile):
        if has_operator or has_policy:
            _install_by_hand(cluster)
        if has_policy:
            make_policy_by_hand(cluster)
        yield stand_in


def _install_by_hand(cluster: Cluster) -> None:
    subscription = {
        "name": GPU_PACKAGE,
        "channel": "v26.7",
        "source": "certified-operators",
        "sourceNamespace": _MARKETPLACE,
    }
    group = {"targetNamespaces": [NAMESPACE]}
    cluster.apply(
        manifest("v1", "Namespace", NAMESPACE),
        manifest("operators.coreos.com/v1", "OperatorGroup", "by-hand", NAMESPACE, spec=group),
        manifest(_VERSION, "Subscription", GPU_PACKAGE, NAMESPACE, spec=subscription),
    )
    path = f"/apis/{_VERSION}/namespaces/{NAMESPACE}/subscriptions/{GPU_PACKAGE}"
    wait_for("the operator's CSV", lambda: lookup(cluster.api.get(path), "status.installedCSV"))


def make_policy_by_hand(cluster: Cluster) -> None:
    operands = "driver toolkit devicePlugin gfd dcgm dcgmExporter nodeStatusExporter"
    spec = {name: {"enabled": True} for name in operands.split()} | {
        "daemonsets": {},
        "operator": {"use_ocp_driver_toolkit": True},
    }
    cluster.apply(manifest("nvidia.com/v1", "ClusterPolicy", "gpu-cluster-policy", spec=spec))
    cluster.api.patch(f"{POLICY}/status", {"status": {"state": "ready", "namespace": NAMESPACE}})
