"""Reads the live KubeVirt resource during `up`, and decides what the patch may write.

Pulumi's state holds this module's path and the provider's class name: keep both.
"""

from typing import Any

import pulumi
from pulumi import dynamic

from gpufleet.base.dynamic import ClusterResource, Props, RerunProvider, connected
from gpufleet.core.findings import Refused, invalid
from gpufleet.core.kube.objects import name_of, namespace_of
from gpufleet.kubevirt import hyperconverged
from gpufleet.kubevirt.hyperconverged import KUBEVIRT_MANAGED
from gpufleet.kubevirt.ownership import safe_to_write


class OwnershipGateProvider(RerunProvider):
    inputs = ("kubeconfig", "context", "target", "mark", "configuration")

    def create(self, props: Props) -> dynamic.CreateResult:
        namespace, name = props["target"]["namespace"], props["target"]["name"]
        wanted = props["configuration"]
        with connected(props) as cluster:
            resource = cluster.get(f"/apis/kubevirt.io/v1/namespaces/{namespace}/kubevirts/{name}")
            if resource is None:
                message = f"The cluster has no KubeVirt resource {namespace}/{name}."
                fix = "Install KubeVirt first, or set kubevirt_name and namespace."
                if other := next(cluster.items("/apis/kubevirt.io/v1/kubevirts"), None):
                    name, namespace = name_of(other), namespace_of(other)
                    fix = f"Set kubevirt_name to {name} and namespace to {namespace}."
                raise Refused("KubevirtPassthrough", [invalid("kubevirt_name", message, fix)])
            if hyperconverged.is_managed(resource) and KUBEVIRT_MANAGED.name not in props["waive"]:
                hyperconverged.require_provided(wanted, resource)
                writable = {}
            else:
                writable = safe_to_write(wanted, resource, props["mark"])
        return dynamic.CreateResult("gate", {**props, "wanted": wanted, "configuration": writable})

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        return super().diff(_id, {**olds, "configuration": olds.get("wanted")}, news)


class OwnershipGate(ClusterResource, module="gpufleet", name="KubevirtGate"):
    configuration: pulumi.Output[dict[str, Any]]
    """The part of the wanted configuration that no one else provides."""

    _provider_class = OwnershipGateProvider
