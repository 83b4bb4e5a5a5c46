"""The NVIDIA GPU Operator, with the values that its pools need."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Required, Unpack

import pulumi

from gpufleet.core import chart
from gpufleet.core.derive import Options
from gpufleet.core.findings import Problems
from gpufleet.core.labels import GPU_RESOURCE
from gpufleet.core.release import plan_operator
from gpufleet.core.values import lookup
from gpufleet.parts.arguments import Labels, ObjectName, default, strict_keys, validated
from gpufleet.parts.cluster import Cluster, ClusterArgs
from gpufleet.parts.component import Members, pools_of
from gpufleet.parts.errors import refusal, without_traceback
from gpufleet.parts.helm import Chart, ReleaseComponent, ReleaseSettings, hide_outputs
from gpufleet.parts.report import note
from gpufleet.parts.secret_settings import VgpuLicense, read_license, read_registry

_TOKEN = "gpufleet:index:GpuOperatorRelease"
_CHART = Chart(chart.VERSION, chart.REPOSITORY, "GPUFLEET_CHART")


@strict_keys
class GpuOperatorSettings(ReleaseSettings, total=False):
    namespace: Annotated[ObjectName, default("gpu-operator")]
    """Where the operator runs."""
    existing_nfd: Annotated[bool, default(False)]
    """The cluster already runs Node Feature Discovery, so install none."""
    service_monitor_labels: Annotated[Labels, default({})]
    """Labels on the DCGM exporter's ServiceMonitor, for your Prometheus to select."""
    service_monitor_interval: Annotated[str | None, default(None)]
    """How often Prometheus scrapes it, such as `30s`. Default: the chart's 15 seconds."""
    values: Annotated[Mapping[str, Any], default({})]
    """Helm values merged over the derived ones, then checked. A string may be an Output."""
    vgpu_license: Annotated[VgpuLicense | None, default(None)]
    """For container pools whose nodes are vGPU guests. See [VgpuLicense](#vgpulicense)."""
    secret_values: Annotated[bool, default(False)]
    """Keep all the values secret in the state. A secret Output in `values` is secret anyway."""
    waive: Annotated[Sequence[str], default([])]
    """Names of rules to skip."""


@strict_keys
class GpuOperatorReleaseArgs(GpuOperatorSettings, ClusterArgs, total=False):
    pools: Required[Members]
    """Pool components, or `Pool` descriptions of nodes made elsewhere."""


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
        if any(pool.platform.name == "openshift" for pool in pools):
            message = "On OpenShift the operator is installed through OLM, and this uses Helm."
            raise refusal(subject, "pools", message, "Install it from OperatorHub.")
        cluster = Cluster(subject, args["pools"], args, opts)
        problems = Problems(subject)
        registry, secrets = read_registry(args, args["namespace"], problems)
        license = None
        if args["vgpu_license"]:
            license, license_secrets = read_license(
                args["vgpu_license"], args["namespace"], problems
            )
            secrets += license_secrets
        problems.refuse_if_any()
        options = Options(
            existing_nfd=args["existing_nfd"],
            monitor_labels=args["service_monitor_labels"],
            monitor_interval=args["service_monitor_interval"],
            registry=registry,
            license=license,
        )
        plan = plan_operator(
            pools,
            namespace=args["namespace"],
            options=options,
            overrides=hide_outputs(args["values"]),
            waive=args["waive"],
            is_secret=args["secret_values"],
        )
        super().__init__(
            _TOKEN, name, replace(plan, before=[*plan.before, *secrets]), cluster, opts
        )
        self._install(_CHART, args["namespace"], args)
        self._note_bare_pools(args["pools"])
        if registry.host and plan.after and not lookup(plan.values, "driver.usePrecompiled"):
            note(
                "Driver pods also download files as they start. Offline, give driver.repoConfig or "
                "driver.usePrecompiled in values; on COS, let the nodes reach Google's storage.",
                self,
            )
        self.register_outputs({"namespace": self.namespace, "resource_name": self.resource_name})
