"""Installs the operator through OLM, in the order in which OLM makes each kind of object exist."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import pulumi

from gpufleet.base.installation import Installation, Resources
from gpufleet.core import kinds
from gpufleet.core.chart.values import ChartValues
from gpufleet.core.kube.objects import (
    CLUSTER_POLICIES,
    CLUSTER_VERSION,
    Manifest,
    policy_in_force,
    privileged_namespace,
)
from gpufleet.core.kube.taints import Taint
from gpufleet.core.plan.release import ReleasePlan
from gpufleet.core.rules.base import error_rule
from gpufleet.core.text import listed
from gpufleet.core.values import lookup, merge
from gpufleet.core.versions import is_before
from gpufleet.engine.checks import Case, Results
from gpufleet.engine.inputs import restore_outputs
from gpufleet.engine.secrets import concealed
from gpufleet.openshift import olm
from gpufleet.openshift.operator import OlmOperator
from gpufleet.openshift.preflight import CATALOG_MISSING, Preflight

NFD_TOLERATIONS_UNSUPPORTED = error_rule("nfd-tolerations-unsupported", on=[kinds.OPERATOR])(
    "Before OpenShift 4.19, the NFD operator cannot give its worker a toleration. The worker "
    "tolerates only NoSchedule taints, so the operator sees no GPU behind a NoExecute taint.",
    "Use the effect NoSchedule, or upgrade OpenShift to 4.19.",
)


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
            "catalogs": {} if installation.case.waives(CATALOG_MISSING) else catalogs,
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
            installation.parent._note(text)
            return [checked, *installation.list_pools([checked])]

        is_theirs = args["existing_namespace"] or not packages
        ready = installation.prepare([checked], existing_namespace=is_theirs)
        if olm.NFD_OPERATOR in packages:
            own = installation.declare(privileged_namespace(olm.NFD_NAMESPACE), ready)
            catalog = catalogs[olm.NFD_OPERATOR.name]
            taints = {taint for pool in plan.pools for taint in pool.tolerated_taints}
            if evicting := sorted(taint for taint in taints if taint.effect == "NoExecute"):
                installation.gate.add(partial(_check_nfd_can_tolerate, taints=evicting))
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
    pinned = olm.policy(ChartValues(_with_pin(plan.values, plan), plan.version))

    async def driver() -> Any:
        chosen = pinned if await _keeps_pin(installation.case, plan) else policy
        return concealed(restore_outputs(chosen["spec"]["driver"]))

    return merge(policy, {"spec": {"driver": pulumi.Output.from_input(driver())}})


async def keep_driver_pin(case: Case, plan: ReleasePlan) -> Results:
    """Keeps the tag of a deployed shared driver, since dropping it would change the driver."""
    if await _keeps_pin(case, plan):
        yield {"values": _with_pin(case.record["values"], plan)}


async def _keeps_pin(case: Case, plan: ReleasePlan) -> bool:
    if not plan.former_pin:
        return False
    if (await case.ready()).state.failure and (cluster := case.cluster):
        await cluster.find_route()
        live = await cluster.read(lambda reader: policy_in_force(reader.items(CLUSTER_POLICIES)))
        return bool(lookup(live, "spec.driver.version") == plan.former_pin)
    old = case.old and case.old.release
    return bool(old and lookup(old.values, "driver.version") == plan.former_pin)


def _with_pin(values: Any, plan: ReleasePlan) -> Any:
    """Returns the values with the tag. They are an Output if they are secret."""
    if isinstance(values, pulumi.Output):
        return values.apply(lambda known: _with_pin(known, plan))
    return merge(values, {"driver": {"version": plan.former_pin}})


async def _check_nfd_can_tolerate(case: Case, taints: Sequence[Taint]) -> Results:
    found = case.cluster and await case.cluster.get(CLUSTER_VERSION)
    # An upgrade that is under way may have brought the newer NFD already.
    if is_before(version := lookup(found, "status.desired.version"), olm.NFD_TOLERATIONS_FROM):
        message = (
            f"NFD's worker must tolerate {listed(taints)}. That needs OpenShift "
            f"{olm.NFD_TOLERATIONS_FROM}, and the cluster runs {version}."
        )
        yield NFD_TOLERATIONS_UNSUPPORTED.finding("taints", message)


def _subscribe(
    installation: Installation, package: olm.Package, namespace: str, catalog: str, after: Resources
) -> pulumi.Resource:
    group = installation.declare(olm.operator_group(package, namespace), after)
    subscription = installation.declare(olm.subscription(package, namespace, catalog), [group])
    props = {"namespace": namespace, "package": package._asdict()}
    name = f"{installation.name}-{package.name}"
    return OlmOperator(name, installation.cluster, props, installation.after([subscription]))
