"""The NVIDIA GPU Operator, with the values that its pools need."""

from dataclasses import replace
from functools import partial
from typing import Any, Unpack, cast

import pulumi

from gpufleet.alerts import exporter
from gpufleet.alerts.install import declare_alerts
from gpufleet.alerts.settings import check_alert_settings
from gpufleet.arguments.secrets import read_license, read_registry
from gpufleet.arguments.validation import validated
from gpufleet.base.component import Members, PoolComponent, flattened, groups_in, pools_of
from gpufleet.base.helm import HelmInstaller
from gpufleet.base.installation import Installer
from gpufleet.base.release import ReleaseComponent
from gpufleet.base.target import ClusterTarget
from gpufleet.core.chart.lines import CHART_NAME, REPOSITORY
from gpufleet.core.findings import Problems
from gpufleet.core.kube.labels import GPU_RESOURCE
from gpufleet.core.plan.derive import Options
from gpufleet.core.plan.dra import check_allocation
from gpufleet.core.plan.registry import Registry
from gpufleet.core.plan.release import ReleasePlan, plan_operator
from gpufleet.core.pools.claims import DRA
from gpufleet.core.rules.versions import unknown_talos_version
from gpufleet.core.values import lookup
from gpufleet.cuda_check.checks import declare_cuda_checks
from gpufleet.cuda_check.settings import check_cuda_settings
from gpufleet.engine.checks import Stage
from gpufleet.engine.errors import refusals_name_the
from gpufleet.engine.inputs import hide_outputs
from gpufleet.engine.run import Run
from gpufleet.gpu_operator import vgpu_hosts
from gpufleet.gpu_operator.adoption import check_adoption
from gpufleet.gpu_operator.dra import check_kubernetes, keep_compute_domains, remove_controller
from gpufleet.gpu_operator.kept_values import defer_new_values, keep_nri_off
from gpufleet.gpu_operator.kubernetes_range import check_kubernetes_range
from gpufleet.gpu_operator.node_marks import owners_labelled
from gpufleet.gpu_operator.operator_change import check_operator_change
from gpufleet.gpu_operator.rendering import check_chart_gives_what_runs
from gpufleet.gpu_operator.settings import GpuOperatorReleaseArgs
from gpufleet.openshift.install import OlmInstaller, keep_driver_pin
from gpufleet.openshift.settings import check_settings
from gpufleet.rollout.sequence import Rollouts

_TOKEN = "gpufleet:index:GpuOperatorRelease"
_HELM = HelmInstaller("gpu-operator", REPOSITORY, "GPUFLEET_CHART")


@pulumi.type_token(_TOKEN)
class GpuOperatorRelease(ReleaseComponent):
    """Installs the operator in its pools' cluster, or refuses if their GPUs would not work."""

    resource_name: str = GPU_RESOURCE
    """What a container requests to get a GPU. Under [DRA](dra.md) it uses a claim instead."""

    @refusals_name_the("release")
    def __init__(
        self,
        name: str,
        opts: pulumi.ResourceOptions | None = None,
        **args: Unpack[GpuOperatorReleaseArgs],
    ) -> None:
        subject = f"GpuOperatorRelease {name!r}"
        args = validated(subject, GpuOperatorReleaseArgs, args)
        members = cast(Members, args["pools"])
        pools = pools_of(members)
        installer: Installer = OlmInstaller() if pools[0].platform.uses_olm else _HELM
        args["waive"] = [*args["waive"], *(r for g in groups_in(members) for r in g.waives)]
        cluster = ClusterTarget(subject, members, args, opts)
        namespace = args["namespace"] or installer.default_namespace
        plan, registry = _planned(subject, args, members, namespace)

        plan, hosts = vgpu_hosts.set_aside(plan)
        super().__init__(_TOKEN, name, plan, cluster, opts, args)
        rollouts = Rollouts(self._installation, args["wait_minutes"], args["rollout_order"])
        # These decide what is deployed, so they come before the checks that compare it.
        deciding = (keep_nri_off, keep_driver_pin, defer_new_values, keep_compute_domains)
        self._gate.add(*(partial(check, plan=plan) for check in (*deciding, check_adoption)))
        self._installation.gates += owners_labelled(self._gate)
        installed = self._install(installer, args, registry)
        self._gate.add(partial(check_operator_change, plan=plan))
        self._gate.add(partial(vgpu_hosts.check_hosts, findings=hosts))
        if not args["existing_policy"]:
            versions: Any = {"chart": args["chart_version"], "pools": cluster.components}
            self._gate.add(partial(check_kubernetes_range, **versions))
        rendering = partial(check_chart_gives_what_runs, plan=plan, source=self._installation.chart)
        self._gate.add(rendering, stage=Stage.DURING)
        self.cuda_checks = declare_cuda_checks(self._installation, args, registry, installed)
        rollouts.follow(installed, self.cuda_checks)
        declare_alerts(self._installation, args, self._installation.without_drivers(installed))
        if args["allocation"] == DRA:
            for pool in cluster.components:
                self._gate.report(pool._warnings_under_dra())
            self._gate.add(partial(check_kubernetes, pools=cluster.components))
            if self._case.is_live:
                self._gate.wait_for(partial(remove_controller, self._case, plan, installed))
        if registry.host and plan.after and not lookup(plan.values, "driver.usePrecompiled"):
            self._note(
                "Driver pods also download files as they start. Offline, give driver.repoConfig or "
                "driver.usePrecompiled in values; on COS, let the nodes reach Google's storage."
            )
        self._export("namespace", "resource_name", after=installed)


def _planned(
    subject: str, args: GpuOperatorReleaseArgs, members: Members, namespace: str
) -> tuple[ReleasePlan, Registry]:
    problems, pools = Problems(subject), pools_of(members)
    check_settings(args, pools, problems)
    check_cuda_settings(args, problems)
    check_alert_settings(args, pools, problems)
    check_allocation(args["allocation"], pools, args["chart_version"], problems)
    if args["allocation"] == DRA and any(group.gates for group in groups_in(members)):
        message = "A migration's gates count GPUs as resources, so they would miss every claim."
        problems.add("allocation", message, "Add the new pool, and drain the old one yourself.")
    names = [pool.name for pool in pools]
    ordered = [] if Run.current().has_unread_pools else args["rollout_order"]
    for name in (it for it in ordered if it not in names):
        problems.add_unknown("rollout_order", name, "one of the release's pools", names)
    for pool in pools:
        for setting in ("driver_version", "driver_upgrade", "vgpu_manager_image"):
            if args["existing_drivers"] and getattr(pool, setting):
                message = f"With existing_drivers, it would have no effect on pool {pool.name!r}."
                problems.add(setting, message, "Remove one of the two settings.", pool.name)
    registry, secrets = read_registry(args, namespace, problems)
    license = None
    if args["vgpu_license"]:
        license, license_secrets = read_license(args["vgpu_license"], namespace, problems)
        secrets += license_secrets
    problems.refuse_if_any()
    if args["existing_policy"]:
        version = args["chart_version"]
        return ReleasePlan(CHART_NAME, version, namespace, pools, [], {}, []), registry
    overrides = hide_outputs(args["values"])
    options = Options(
        chart_version=args["chart_version"],
        existing_drivers=args["existing_drivers"],
        existing_nfd=args["existing_nfd"] or args["existing_operator"],
        monitor_labels=args["service_monitor_labels"],
        monitor_interval=args["service_monitor_interval"],
        registry=registry,
        license=license,
        uses_dra=args["allocation"] == DRA,
        for_alerts=[*exporter.settings(overrides)] if args["alerts"] else [],
    )
    # A pool's own component reports this.
    made = (it.pool.name for it in flattened(members) if isinstance(it, PoolComponent))
    reported = [f"{unknown_talos_version.name}:{name}" for name in made]
    plan = plan_operator(
        pools,
        namespace=namespace,
        options=options,
        overrides=overrides,
        waive=[*args["waive"], *reported],
        is_secret=args["secret_values"],
    )
    plan = replace(plan, before=[*plan.before, *secrets])
    return replace(plan, own_name=args["release_name"], adopts=args["adopt"]), registry
