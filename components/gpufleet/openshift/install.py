"""Installs the operator through OLM, in the order in which OLM makes each kind of object exist."""

from collections.abc import Mapping
from typing import Any

import pulumi

from gpufleet.base.installation import Installation, Resources
from gpufleet.base.report import note
from gpufleet.core.chart.values import ChartValues
from gpufleet.core.kube.objects import privileged_namespace
from gpufleet.openshift import olm
from gpufleet.openshift.operator import OlmOperator
from gpufleet.openshift.preflight import Preflight


class OlmInstaller:
    default_namespace = olm.NAMESPACE

    def install(self, installation: Installation, args: Mapping[str, Any]) -> Resources:
        installation.cluster.require_readable("On OpenShift gpufleet waits for OLM's installation")
        plan, keeps_policy = installation.plan, args["existing_policy"]
        values = ChartValues(plan.values, plan.version)
        gpu_operator, packages = olm.gpu_operator(plan.version), []
        if not (args["existing_operator"] or keeps_policy):
            packages = [olm.NFD_OPERATOR] if values.on("nfd.enabled") else []
            packages.append(gpu_operator)

        props = {
            "namespace": plan.namespace,
            "installs": [package.name for package in packages],
            "existing_policy": keeps_policy,
            "pools": [pool.description for pool in plan.pools if keeps_policy],
            "waive": sorted(args["waive"]) if keeps_policy else [],
        }
        opts = installation.after(installation.gates)
        checked = Preflight(f"{installation.name}-preflight", installation.cluster, props, opts)
        if keeps_policy:
            text = "The rules judge the cluster's own ClusterPolicy during pulumi up."
            note(text, installation.parent)
            return [checked]

        is_theirs = args["existing_namespace"] or not packages
        ready = installation.prepare([checked], existing_namespace=is_theirs)
        if olm.NFD_OPERATOR in packages:
            own = installation.declare(privileged_namespace(olm.NFD_NAMESPACE), ready)
            catalog = args["nfd_catalog_source"] or "redhat-operators"
            nfd = _subscribe(installation, olm.NFD_OPERATOR, olm.NFD_NAMESPACE, catalog, [own])
            ready = [*ready, installation.declare(olm.nfd_instance(values), [nfd])]
        if packages:
            catalog = args["catalog_source"] or "certified-operators"
            ready = [*ready, _subscribe(installation, gpu_operator, plan.namespace, catalog, ready)]
        for objects in (olm.config_maps(values, plan.namespace), [olm.policy(values)], plan.after):
            ready = installation.declare_from_values(objects, ready)
        return ready


def _subscribe(
    installation: Installation, package: olm.Package, namespace: str, catalog: str, after: Resources
) -> pulumi.Resource:
    group = installation.declare(olm.operator_group(package, namespace), after)
    subscription = installation.declare(olm.subscription(package, namespace, catalog), [group])
    props = {"namespace": namespace, "package": package._asdict()}
    name = f"{installation.name}-{package.name}"
    return OlmOperator(name, installation.cluster, props, installation.after([subscription]))
