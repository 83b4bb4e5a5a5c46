"""Installs a release as a Helm chart."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from pulumi_kubernetes.helm.v3 import Release as HelmRelease

from gpufleet.base.installation import Installation, Resources
from gpufleet.base.report import warn_unless_waived
from gpufleet.core.rules.component_warnings import CHART_FROM_ENVIRONMENT, warning_of

_TIMEOUT_SECONDS = 15 * 60


class HelmInstaller(NamedTuple):
    default_namespace: str
    repository: str
    variable: str
    """The environment variable that replaces the repository when `chart` is not given."""

    def install(self, installation: Installation, args: Mapping[str, Any]) -> Resources:
        name, plan, gates = installation.name, installation.plan, installation.gates
        before = installation.prepare(gates, existing_namespace=args["existing_namespace"])
        source = args["chart"] or os.environ.get(self.variable) or self.repository
        if not args["chart"] and source != self.repository:
            shown = re.sub(r"(?<=://).*@|\?.*", "", source)  # A URL may hold a login or a token.
            message = f"{self.variable} is set, so the chart is {shown}, not NVIDIA's."
            found = replace(warning_of(CHART_FROM_ENVIRONMENT, "chart", message), release=name)
            warn_unless_waived([found], args.get("waive", ()), installation.parent)
        is_repository = source.startswith(("https://", "http://")) and not source.endswith(".tgz")
        installation.helm_release = release = HelmRelease(
            f"{name}-release",
            name=plan.chart,
            namespace=plan.namespace,
            chart=plan.chart if is_repository else source,
            repository_opts={"repo": source} if is_repository else None,
            version=plan.version,
            values=installation.input_of(plan.values),
            timeout=_TIMEOUT_SECONDS,
            # On upgrade a hook updates the CRDs, after Helm would have validated against them.
            disable_openapi_validation=True,
            opts=installation.after(
                before, provider=installation.provider, delete_before_replace=True
            ),
        )
        return installation.declare_from_values(plan.after, [release])
