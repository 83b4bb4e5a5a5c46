"""An operator that OLM installs from a Subscription: approved, awaited and in the end removed.

Pulumi's state holds this module's path and the provider's class name: keep both.
"""

from typing import Any

from pulumi import dynamic

from gpufleet.base.dynamic import ClusterResource, Props, RerunProvider, changed, connected
from gpufleet.base.waiting import wait
from gpufleet.cluster.client import Writer
from gpufleet.core.findings import ServiceError
from gpufleet.core.values import lookup, mappings_in

_MINUTES = 15


class OlmOperatorProvider(RerunProvider):
    inputs = ("kubeconfig", "context", "package", "namespace")

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        replaces = changed(olds, news, ["namespace"])
        changes = bool(changed(olds, news, self.inputs))
        return dynamic.DiffResult(changes, replaces, delete_before_replace=True)

    def create(self, props: Props) -> dynamic.CreateResult:
        return dynamic.CreateResult(props["package"]["name"], _await_install(props))

    def delete(self, _id: str, props: Props) -> None:
        """The operator outlives its Subscription, which in turn would install it again."""
        with connected(props) as cluster:
            path = _path(props, "subscriptions", props["package"]["name"])
            csv = lookup(cluster.get(path), "status.installedCSV") or props["csv"]
            cluster.delete(path)
            cluster.delete(_path(props, "clusterserviceversions", csv))


def _path(props: Props, plural: str, name: str) -> str:
    return f"/apis/operators.coreos.com/v1alpha1/namespaces/{props['namespace']}/{plural}/{name}"


def _await_install(props: Props) -> Props:
    package, outputs = props["package"], dict(props)

    def pending() -> str | None:
        status = lookup(cluster.get(_path(props, "subscriptions", package["name"])), "status")
        outputs["csv"] = csv = lookup(status, "installedCSV") or ""
        if not csv.startswith(package["wanted_csv"]):
            _approve(cluster, props, lookup(status, "installPlanRef.name"))
            return _trouble(status) or "OLM has not installed it yet"
        found = cluster.get(_path(props, "clusterserviceversions", csv))
        if (phase := lookup(found, "status.phase")) != "Succeeded":
            return f"{csv} is {phase or 'new'}. {lookup(found, 'status.message') or ''}"
        return None if cluster.get(package["serves"], limit=1) else "its CRD is not served yet"

    with connected(props) as cluster:
        if progress := wait(f"the operator {package['name']}", _MINUTES, pending):
            raise ServiceError(
                f"{package['name']} is not installed after {_MINUTES} minutes: {progress}. The "
                f"catalog must offer channel {package['channel']} for this OpenShift version, and "
                "the nodes must reach its registry; on IBM Cloud, outbound traffic protection "
                "blocks that. Then run pulumi up again."
            )
    return outputs


def _approve(cluster: Writer, props: Props, name: str | None) -> None:
    plan = name and cluster.get(path := _path(props, "installplans", name))
    if plan and not lookup(plan, "spec.approved"):
        cluster.patch(path, {"spec": {"approved": True}})


def _trouble(status: Any) -> str:
    conditions = mappings_in(lookup(status, "conditions"))
    active = (item for item in conditions if item.get("status") == "True")
    return "; ".join(str(c.get("message") or c.get("reason") or c["type"]) for c in active)


class OlmOperator(ClusterResource, module="gpufleet", name="OlmOperator"):
    _provider_class = OlmOperatorProvider
