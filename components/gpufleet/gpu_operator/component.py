"""The NVIDIA GPU Operator, with the values that its pools need."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

import pulumi

from gpufleet.arguments.secrets import read_license, read_registry
from gpufleet.arguments.validation import validated
from gpufleet.base.component import groups_in, pools_of
from gpufleet.base.errors import without_traceback
from gpufleet.base.release import Chart, ReleaseComponent, Resources, hide_outputs
from gpufleet.base.report import note
from gpufleet.cluster.target import ClusterTarget
from gpufleet.core.chart import values as chart
from gpufleet.core.findings import Problems
from gpufleet.core.kube.labels import GPU_RESOURCE
from gpufleet.core.plan.derive import Options
from gpufleet.core.plan.registry import Registry
from gpufleet.core.plan.release import ReleasePlan, plan_operator
from gpufleet.core.pools.pool import Pool
from gpufleet.core.rules import misspelt_waivers
from gpufleet.core.values import lookup
from gpufleet.cuda_check.settings import check_cuda_settings
from gpufleet.gpu_operator.settings import GpuOperatorReleaseArgs
from gpufleet.openshift import olm
from gpufleet.openshift.install import OlmInstallation
from gpufleet.openshift.settings import check_settings

_TOKEN = "gpufleet:index:GpuOperatorRelease"
_CHART = Chart(chart.VERSION, chart.REPOSITORY, "GPUFLEET_CHART")


@pulumi.type_token(_TOKEN)
class GpuOperatorRelease(ReleaseComponent):
    """Installs the operator in its pools' cluster, or refuses if their GPUs would not work."""

    resource_name: str = GPU_RESOURCE
    """What a container requests to get a GPU."""

    @without_traceback()
    def __init__(
        self,
        name: str,
        opts: pulumi.ResourceOptions | None = None,
        **args: Unpack[GpuOperatorReleaseArgs],
    ) -> None:
        subject = f"GpuOperatorRelease {name!r}"
        args = validated(subject, GpuOperatorReleaseArgs, args)
        pools = pools_of(args["pools"])
        is_openshift = pools[0].platform.name == "openshift"
        namespace = args["namespace"] or (olm.NAMESPACE if is_openshift else "gpu-operator")
        args["waive"] = [*args["waive"], *(r for g in groups_in(args["pools"]) for r in g.waives)]
        cluster = ClusterTarget(subject, args["pools"], args, opts)
        if is_openshift:
            cluster.require_readable("On OpenShift it waits for OLM to install the operator")
        plan, registry = _planned(subject, args, pools, namespace)
        super().__init__(_TOKEN, name, plan, cluster, namespace, opts)
        installed = (
            self._install_by_olm(args) if is_openshift else self._install_chart(_CHART, args)
        )
        self._check_cuda(args, registry, installed)
        if registry.host and plan.after and not lookup(plan.values, "driver.usePrecompiled"):
            note(
                "Driver pods also download files as they start. Offline, give driver.repoConfig or "
                "driver.usePrecompiled in values; on COS, let the nodes reach Google's storage.",
                self,
            )
        self.register_outputs({"namespace": self.namespace, "resource_name": self.resource_name})

    def _install_by_olm(self, args: GpuOperatorReleaseArgs) -> Resources:
        plan, namespace = self._plan, self.namespace
        installation = OlmInstallation(self._name, self, self._cluster, args, self._declare)
        checked = installation.preflight(plan, namespace, self._gates)
        if args["existing_policy"]:
            note("The rules judge the cluster's own ClusterPolicy, during pulumi up.", self)
            return [checked]
        is_theirs = args["existing_namespace"] or not installation.installs_operator
        prepared = self._prepare([checked], existing_namespace=is_theirs)
        values = chart.ChartValues(plan.values)
        ready = installation.operators(plan, namespace, prepared)
        ready = self._declare_from_values(olm.config_maps(values, namespace), ready)
        return self._declare_from_values(
            plan.after, self._declare_from_values([olm.policy(values)], ready)
        )


def _planned(
    subject: str, args: GpuOperatorReleaseArgs, pools: Sequence[Pool], namespace: str
) -> tuple[ReleasePlan, Registry]:
    problems = Problems(subject)
    check_settings(args, pools, problems)
    check_cuda_settings(args, problems)
    registry, secrets = read_registry(args, namespace, problems)
    license = None
    if args["vgpu_license"]:
        license, license_secrets = read_license(args["vgpu_license"], namespace, problems)
        secrets += license_secrets
    problems.refuse_if_any()
    if args["existing_policy"]:
        return ReleasePlan(
            chart.RELEASE_NAME, pools, [], {}, misspelt_waivers(args["waive"])
        ), registry
    options = Options(
        existing_nfd=args["existing_nfd"] or args["existing_operator"],
        monitor_labels=args["service_monitor_labels"],
        monitor_interval=args["service_monitor_interval"],
        registry=registry,
        license=license,
    )
    plan = plan_operator(
        pools,
        namespace=namespace,
        options=options,
        overrides=hide_outputs(args["values"]),
        waive=args["waive"],
        is_secret=args["secret_values"],
    )
    return replace(plan, before=[*plan.before, *secrets]), registry
