"""Declares the operators, in the order in which OLM makes their kinds exist."""

from collections.abc import Callable, Mapping
from typing import Any

import pulumi

from gpufleet.base.kubernetes_object import KubernetesObject
from gpufleet.base.release import Resources
from gpufleet.cluster.target import ClusterTarget
from gpufleet.core.chart.values import ChartValues
from gpufleet.core.kube.objects import Manifest, privileged_namespace
from gpufleet.core.plan.release import ReleasePlan
from gpufleet.openshift import olm
from gpufleet.openshift.operator import OlmOperator
from gpufleet.openshift.preflight import Preflight, described


class OlmInstallation:
    def __init__(
        self,
        name: str,
        parent: pulumi.Resource,
        cluster: ClusterTarget,
        args: Mapping[str, Any],
        declare: Callable[[Manifest, Resources], KubernetesObject],
    ) -> None:
        self._name, self._parent, self._cluster = name, parent, cluster
        self._args, self._declare = args, declare
        self.installs_operator = not (args["existing_operator"] or args["existing_policy"])

    def preflight(self, plan: ReleasePlan, namespace: str, after: Resources) -> pulumi.Resource:
        keeps_policy = self._args["existing_policy"]
        props = {
            "namespace": namespace,
            "installs": [package.name for package in self._packages(plan)],
            "existing_policy": keeps_policy,
            "pools": [described(pool) for pool in plan.pools if keeps_policy],
            "waive": sorted(self._args["waive"]) if keeps_policy else [],
        }
        return Preflight(f"{self._name}-preflight", self._cluster, props, self._after(after))

    def operators(self, plan: ReleasePlan, namespace: str, after: Resources) -> Resources:
        """Returns what the ClusterPolicy must wait for."""
        packages, ready = self._packages(plan), list(after)
        if olm.NFD_OPERATOR in packages:
            own = self._declare(privileged_namespace(olm.NFD_NAMESPACE), after)
            catalog = self._args["nfd_catalog_source"] or "redhat-operators"
            nfd = self._subscribe(olm.NFD_OPERATOR, olm.NFD_NAMESPACE, catalog, [own])
            ready.append(self._declare(olm.nfd_instance(ChartValues(plan.values)), [nfd]))
        if olm.GPU_OPERATOR in packages:
            catalog = self._args["catalog_source"] or "certified-operators"
            ready.append(self._subscribe(olm.GPU_OPERATOR, namespace, catalog, ready))
        return ready

    def _packages(self, plan: ReleasePlan) -> list[olm.Package]:
        nfd = [olm.NFD_OPERATOR] if ChartValues(plan.values).on("nfd.enabled") else []
        return [*nfd, olm.GPU_OPERATOR] if self.installs_operator else []

    def _subscribe(
        self, package: olm.Package, namespace: str, catalog: str, after: Resources
    ) -> pulumi.Resource:
        group = self._declare(olm.operator_group(package, namespace), after)
        subscription = self._declare(olm.subscription(package, namespace, catalog), [group])
        props = {"namespace": namespace, "package": package._asdict()}
        name = f"{self._name}-{package.name}"
        return OlmOperator(name, self._cluster, props, self._after([subscription]))

    def _after(self, resources: Resources) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(parent=self._parent, depends_on=list(resources))
