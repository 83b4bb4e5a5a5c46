"""Reads the live KubeVirt resource during `up`, and decides what the patch may write.

Pulumi's state holds this module's path and the provider's class name: keep both.
"""

from typing import Any

import pulumi
from pulumi import dynamic

from gpufleet.base.dynamic import ClusterResource, Props, RerunProvider, connected
from gpufleet.kubevirt.installation import writable_part


class OwnershipGateProvider(RerunProvider):
    inputs = ("kubeconfig", "context", "target", "mark", "configuration")

    def create(self, props: Props) -> dynamic.CreateResult:
        with connected(props) as cluster:
            wanted, writable = props["configuration"], writable_part(cluster, props)
        return dynamic.CreateResult("gate", {**props, "wanted": wanted, "configuration": writable})

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        return super().diff(_id, {**olds, "configuration": olds.get("wanted")}, news)


class OwnershipGate(ClusterResource, module="gpufleet", name="KubevirtGate"):
    configuration: pulumi.Output[dict[str, Any]]
    """The part of the wanted configuration that no one else provides."""

    _provider_class = OwnershipGateProvider
