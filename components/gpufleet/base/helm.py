"""Installs a release as a Helm chart."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from pulumi_kubernetes.helm.v3 import Release as HelmRelease

from gpufleet.base.chart_source import chart_inputs, fixed_version
from gpufleet.base.installation import Installation, Resources
from gpufleet.core import kinds
from gpufleet.core.deployed.records import REVISION
from gpufleet.core.deployed.state import HELM_RELEASE, is_healthy
from gpufleet.core.findings import Finding, Severity
from gpufleet.core.plan.release import ReleasePlan
from gpufleet.core.rules.base import error_rule, warning_rule
from gpufleet.core.secret_texts import without_login
from gpufleet.core.values import lookup
from gpufleet.core.versions import is_same_release, line_of
from gpufleet.engine.checks import Case, Edit, Results
from gpufleet.engine.gate import Gate
from gpufleet.safeguards.helm import check_helm_release, own_release
from gpufleet.safeguards.releases import compare

CHART_FROM_ENVIRONMENT = warning_rule(
    "chart-from-environment", on=[*kinds.RELEASES, kinds.AUTOSCALER]
)(
    "The variable `GPUFLEET_CHART`, `GPUFLEET_PLUGIN_CHART` or `GPUFLEET_AUTOSCALER_CHART` is set, "
    "but only the sandbox reads it. This is an error if the deployed release came from there, as "
    "its chart would change.",
    "Give that chart in the release's `chart` argument, or unset the variable. If you waive this "
    "rule, the variable is read.",
)
CHART_VERSION_DIFFERS = error_rule("chart-version-differs", on=kinds.RELEASES)(
    "A local chart, an archive's URL or a tagged `oci://` reference is installed whatever "
    "`chart_version` says. The values were derived and checked for another version. It is only a "
    "warning if both versions are in one line.",
    "Set `chart_version` to the chart's version, or give the chart of that version.",
)

_TIMEOUT_SECONDS = 15 * 60
_IN_SANDBOX = "GPUFLEET_SANDBOX"


class HelmInstaller(NamedTuple):
    default_namespace: str
    repository: str
    variable: str
    """The environment variable through which the sandbox supplies a chart."""

    def install(self, installation: Installation, args: Mapping[str, Any]) -> Resources:
        name, plan, gates = installation.name, installation.plan, installation.gates
        case, gate, provider = installation.case, installation.gate, installation.provider
        is_theirs = args["existing_namespace"] or plan.adopts
        before = installation.prepare(gates, existing_namespace=is_theirs)
        if (source := args["chart"]) is None:
            source = default_source(gate, self.repository, self.variable)
        if (version := fixed_version(source)) and not is_same_release(version, plan.version):
            installation.version = version
            gate.report([_other_version(installation, args)])
        chart = chart_inputs(f"Release {name!r}", plan.chart, source, args["chart_login"])
        # Before a takeover, the provider renders the chart, which is checked in the stage DURING.
        before = [*before, *gate.passed()] if plan.adopts else before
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
            opts=installation.after(before, provider=provider, delete_before_replace=True),
        )
        installation.chart = chart
        if case.is_live:
            case.record[REVISION] = release.status.apply(lambda it: it and it.get("revision"))
        gate.add(partial(check_helm_release, plan=plan), partial(_spare_if_unchanged, plan=plan))
        return installation.declare_from_values(plan.after, [release])


def default_source(gate: Gate, repository: str, variable: str) -> str:
    """Returns a chart's own repository, or its variable in the sandbox or with a waiver."""
    if not (given := os.environ.get(variable)):
        return repository
    if os.environ.get(_IN_SANDBOX) or gate.case.waives(CHART_FROM_ENVIRONMENT):
        return given
    message = f"{variable} names {without_login(given)}, but only the sandbox reads it."
    gate.add(partial(_check_unused, source=given, message=message))
    return repository


async def _check_unused(case: Case, source: str, message: str) -> Results:
    """Reports a chart variable that is ignored, as an error if the deployed chart came from it."""
    deployed, severity = case.deployed(HELM_RELEASE, "release"), Severity.WARNING
    if source in (deployed.get("chart"), lookup(deployed, "repositoryOpts.repo")):
        message += " The release came from there, and would move to the published chart."
        severity = Severity.ERROR
    yield replace(CHART_FROM_ENVIRONMENT.finding("chart", message), severity=severity)


async def _spare_if_unchanged(case: Case, plan: ReleasePlan) -> Results:
    """Ignores inputs that an older gpufleet set differently, until the release changes anyway.

    Alone they would cause a Helm upgrade, which undoes whatever was changed by hand.
    """
    old = await own_release(case)
    today = {"skipAwait": not plan.awaits_pods, "allowNullValues": False}
    stale = [key for key, value in today.items() if bool(old.get(key)) != value]
    if old and stale and is_healthy(old) and (it := await compare(case)) and not it.is_changed:
        yield Edit.options("release", ignore_changes=stale)


def _other_version(installation: Installation, args: Mapping[str, Any]) -> Finding:
    actual, wanted = installation.version, installation.plan.version
    message = f"The chart is version {actual}, but the values are for {wanted}."
    other = f"Set chart_version to {actual}, or give" if "chart_version" in args else "Give"
    finding = CHART_VERSION_DIFFERS.finding("chart", message, f"{other} chart {wanted}.")
    # A chart from NVIDIA's git repository has a placeholder, and the sandbox has one for any line.
    is_known = not actual.endswith("-devel") and args["chart"] is not None
    is_error = is_known and line_of(actual) != line_of(wanted)
    return finding.lowered(not is_error)
