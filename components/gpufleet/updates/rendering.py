"""Has the Kubernetes provider's own Helm render the chart, before a release is taken over."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pulumi

from gpufleet.cluster.operator import read_operator
from gpufleet.core.adoption.post_rendering import lost_changes
from gpufleet.core.kube.helm_revisions import Revision
from gpufleet.core.plan.release import ReleasePlan
from gpufleet.core.rules.update_rules import ADOPTION_UNDOES_EDIT
from gpufleet.core.values import all_leaves
from gpufleet.updates.engine import resolved
from gpufleet.updates.guard import Guard
from gpufleet.updates.state import JUST_ADOPTED


async def check_chart_gives_what_runs(
    guard: Guard, plan: ReleasePlan, provider: pulumi.ProviderResource, source: Mapping[str, Any]
) -> None:
    """:param source: The inputs of the Helm resource that say where its chart is."""
    is_waived = ADOPTION_UNDOES_EDIT.name in guard.waivers
    if is_waived or not (guard.record.get(JUST_ADOPTED) and guard.cluster):
        return
    operator = await guard.cluster.read(lambda it: read_operator(it, plan.name, plan.namespace))
    known = await resolved(source)
    if not (operator and operator.release and isinstance(known["chart"], str)):
        return  # A preview does not know these yet, but the update will.
    revision = operator.release.revision
    arguments = {"jsonOpts": json.dumps(_options(revision, plan.version, known))}
    try:
        options = pulumi.InvokeOptions(provider=provider)
        answer = await pulumi.runtime.invoke_async("kubernetes:helm:template", arguments, options)
    except Exception as error:  # The SDK raises nothing more specific.
        for text in all_leaves(known.get("repository_opts") or {}):
            guard.secrets.remember(text)
        message = f"gpufleet cannot tell whether a post-renderer changed the release: {error}"
        fix = "Check `chart`. If the release was installed with no post-renderer, waive this rule."
        guard.found(ADOPTION_UNDOES_EDIT, "chart", message, fix)
    else:
        for finding in lost_changes(revision.objects, answer.get("result", [])):
            guard.add(finding)


def _options(revision: Revision, version: str, source: Mapping[str, Any]) -> dict[str, Any]:
    chart, repository = source["chart"], source.get("repository_opts") or {}
    is_local = "repo" not in repository and Path(chart).exists()
    return {
        **({"path": chart} if is_local else {"chart": chart, "fetch_opts": repository}),
        "version": version,
        "release_name": revision.name,
        "namespace": revision.namespace,
        "values": revision.values,
        "skip_crd_rendering": True,
    }
