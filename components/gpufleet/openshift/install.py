"""Installs the operator through OLM, in the order in which OLM makes each kind of object exist."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import pulumi

from gpufleet.base.config_secrets import concealed
from gpufleet.base.hidden_outputs import restore_outputs
from gpufleet.base.installation import Installation, Resources
from gpufleet.base.report import note
from gpufleet.core.chart.values import ChartValues
from gpufleet.core.kube.objects import CLUSTER_VERSION, Manifest, privileged_namespace
from gpufleet.core.kube.taints import Taint
from gpufleet.core.rules.component_warnings import CATALOG_MISSING, NFD_TOLERATIONS_UNSUPPORTED
from gpufleet.core.text import listed
from gpufleet.core.values import lookup, merge
from gpufleet.core.versions import is_before
from gpufleet.openshift import olm
from gpufleet.openshift.operator import OlmOperator
from gpufleet.openshift.preflight import Preflight
from gpufleet.updates.former_pin import keeps_pin, with_pin
from gpufleet.updates.guard import Guard


class OlmInstaller:
    default_namespace = olm.NAMESPACE

    def install(self, installation: Installation, args: Mapping[str, Any]) -> Resources:
        installation.cluster.require_readable("On OpenShift gpufleet waits for OLM's installation")
        plan, keeps_policy = installation.plan, args["existing_policy"]
        values = plan.chart_values
        gpu_operator, packages = olm.gpu_operator(plan.version), []
        if not (args["existing_operator"] or keeps_policy):
            packages = [olm.NFD_OPERATOR] if values.on("nfd.enabled") else []
            packages.append(gpu_operator)

        catalogs = {
            package.name: args[setting] or usual
            for package in packages
            for setting, usual in [olm.CATALOGS[package.name]]
        }
        props = {
            "catalogs": {} if CATALOG_MISSING.name in args["waive"] else catalogs,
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
            catalog, guard = catalogs[olm.NFD_OPERATOR.name], installation.guard
            taints = {taint for pool in plan.pools for taint in pool.tolerated_taints}
            if evicting := sorted(taint for taint in taints if taint.effect == "NoExecute"):
                guard.checks.append(partial(_check_nfd_can_tolerate, guard, evicting))
            nfd = _subscribe(installation, olm.NFD_OPERATOR, olm.NFD_NAMESPACE, catalog, [own])
            ready = [*ready, installation.declare(olm.nfd_instance(values), [nfd])]
        if packages:
            catalog = catalogs[gpu_operator.name]
            ready = [*ready, _subscribe(installation, gpu_operator, plan.namespace, catalog, ready)]
        policy = _policy(installation, values)
        for objects in (olm.config_maps(values, plan.namespace), [policy], plan.after):
            ready = installation.declare_from_values(objects, ready)
        return ready


def _policy(installation: Installation, values: ChartValues) -> Manifest:
    plan, policy = installation.plan, olm.policy(values)
    if not plan.former_pin:
        return policy
    pinned = olm.policy(ChartValues(with_pin(plan.values, plan), plan.version))

    async def driver() -> Any:
        chosen = pinned if await keeps_pin(installation.guard, plan) else policy
        return concealed(restore_outputs(chosen["spec"]["driver"]))

    return merge(policy, {"spec": {"driver": pulumi.Output.from_input(driver())}})


async def _check_nfd_can_tolerate(guard: Guard, taints: Sequence[Taint]) -> None:
    found = guard.cluster and await guard.cluster.read(lambda reader: reader.get(CLUSTER_VERSION))
    # An upgrade that is under way may have brought the newer NFD already.
    if is_before(version := lookup(found, "status.desired.version"), olm.NFD_TOLERATIONS_FROM):
        message = (
            f"NFD's worker must tolerate {listed(taints)}. That needs OpenShift "
            f"{olm.NFD_TOLERATIONS_FROM}, and the cluster runs {version}."
        )
        guard.found(NFD_TOLERATIONS_UNSUPPORTED, "taints", message)


def _subscribe(
    installation: Installation, package: olm.Package, namespace: str, catalog: str, after: Resources
) -> pulumi.Resource:
    group = installation.declare(olm.operator_group(package, namespace), after)
    subscription = installation.declare(olm.subscription(package, namespace, catalog), [group])
    props = {"namespace": namespace, "package": package._asdict()}
    name = f"{installation.name}-{package.name}"
    return OlmOperator(name, installation.cluster, props, installation.after([subscription]))
