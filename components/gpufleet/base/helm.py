"""Installs a release as a Helm chart."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from pulumi_kubernetes.helm.v3 import Release as HelmRelease

from gpufleet.base.chart_source import chart_inputs, fixed_version
from gpufleet.base.installation import Installation, Resources
from gpufleet.core.findings import Finding, Severity
from gpufleet.core.rules.component_warnings import (
    CHART_FROM_ENVIRONMENT,
    CHART_VERSION_DIFFERS,
    finding_of,
)
from gpufleet.core.secret_texts import without_login
from gpufleet.core.values import lookup
from gpufleet.core.versions import is_same_release, line_of
from gpufleet.updates.guard import Guard
from gpufleet.updates.rendering import check_chart_gives_what_runs
from gpufleet.updates.state import HELM_RELEASE

_TIMEOUT_SECONDS = 15 * 60
_IN_SANDBOX = "GPUFLEET_SANDBOX"


class HelmInstaller(NamedTuple):
    default_namespace: str
    repository: str
    variable: str
    """The environment variable through which the sandbox supplies a chart."""

    def install(self, installation: Installation, args: Mapping[str, Any]) -> Resources:
        name, plan, gates = installation.name, installation.plan, installation.gates
        is_theirs = args["existing_namespace"] or plan.adopts
        before = installation.prepare(gates, existing_namespace=is_theirs)
        source = (
            self._default_source(installation, args) if args["chart"] is None else args["chart"]
        )
        if (version := fixed_version(source)) and not is_same_release(version, plan.version):
            installation.version = version
            if CHART_VERSION_DIFFERS.name not in args["waive"]:
                installation.parent._report([_other_version(installation, args)])
        chart = chart_inputs(f"Release {name!r}", plan.chart, source, args["chart_login"])
        if plan.adopts:
            guard, provider = installation.guard, installation.provider
            check = partial(check_chart_gives_what_runs, guard, plan, provider, chart)
            before = [*before, *guard.passed_last(check)]
        installation.helm_release = release = HelmRelease(
            f"{name}-release",
            name=plan.name,
            namespace=plan.namespace,
            **chart,
            version=plan.version,
            values=installation.input_of(plan.values),
            timeout=_TIMEOUT_SECONDS,
            skip_await=None if plan.awaits_pods else True,
            # An install may find an older operator's CRDs. It has no effect on an upgrade.
            disable_openapi_validation=True,
            opts=installation.after(
                before, provider=installation.provider, delete_before_replace=True
            ),
        )
        return installation.declare_from_values(plan.after, [release])

    def _default_source(self, installation: Installation, args: Mapping[str, Any]) -> str:
        """A variable that is left in someone's shell must not change a real cluster's chart."""
        if not (given := os.environ.get(self.variable)):
            return self.repository
        if os.environ.get(_IN_SANDBOX) or CHART_FROM_ENVIRONMENT.name in args["waive"]:
            return given
        message = f"{self.variable} names {without_login(given)}, but only the sandbox reads it."
        ignored = finding_of(CHART_FROM_ENVIRONMENT, "chart", message)
        if installation.guard.is_active:
            installation.guard.checks.append(
                partial(_check_unused, installation.guard, given, ignored)
            )
        else:
            installation.parent._report([ignored])
        return self.repository


async def _check_unused(guard: Guard, source: str, ignored: Finding) -> None:
    """Stops a release that an older gpufleet installed from `source` from changing its chart."""
    deployed = guard.state.child(guard.old, HELM_RELEASE, "release")
    if source in (deployed.get("chart"), lookup(deployed, "repositoryOpts.repo")):
        message = (
            f"{ignored.message} The release came from there, and would move to NVIDIA's chart."
        )
        ignored = replace(ignored, severity=Severity.ERROR, message=message)
    guard.add(ignored)


def _other_version(installation: Installation, args: Mapping[str, Any]) -> Finding:
    actual, wanted = installation.version, installation.plan.version
    message = f"The chart is version {actual}, but the values are for {wanted}."
    other = f"Set chart_version to {actual}, or give" if "chart_version" in args else "Give"
    finding = finding_of(CHART_VERSION_DIFFERS, "chart", message, f"{other} chart {wanted}.")
    # A chart from NVIDIA's git repository has a placeholder, and the sandbox has one for any line.
    is_known = not actual.endswith("-devel") and args["chart"] is not None
    is_error = is_known and line_of(actual) != line_of(wanted)
    return finding if is_error else replace(finding, severity=Severity.WARNING)
