"""Has the Kubernetes provider's own Helm render the chart, before a release is taken over."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pulumi

from gpufleet.core.adoption.post_rendering import lost_changes
from gpufleet.core.adoption.running import ADOPTION_UNDOES_EDIT
from gpufleet.core.deployed.records import JUST_ADOPTED
from gpufleet.core.kube.helm_revisions import Revision
from gpufleet.core.plan.release import ReleasePlan
from gpufleet.core.secret_texts import Secrets
from gpufleet.core.values import all_leaves
from gpufleet.engine.checks import Case, Results, resolved
from gpufleet.gpu_operator.adoption import running_operator


async def check_chart_gives_what_runs(
    case: Case, plan: ReleasePlan, source: Mapping[str, Any]
) -> Results:
    """Reports what a post-renderer has changed, which taking the release over would undo.

    :param source: The inputs of the Helm resource that say where its chart is.
    """
    if case.waives(ADOPTION_UNDOES_EDIT) or not (case.record.get(JUST_ADOPTED) and case.cluster):
        return
    operator = await running_operator(case, plan)
    known = await resolved(source)
    if not (operator and operator.release and isinstance(known["chart"], str)):
        return  # A preview does not know these yet, but the update will.
    revision = operator.release.revision
    arguments = {"jsonOpts": json.dumps(_options(revision, plan.version, known))}
    try:
        options = pulumi.InvokeOptions(provider=case.cluster.provider)
        answer = await pulumi.runtime.invoke_async("kubernetes:helm:template", arguments, options)
    except Exception as error:  # The SDK raises nothing more specific.
        reason = Secrets(all_leaves(known.get("repository_opts") or {})).hidden_in(str(error))
        message = f"gpufleet cannot tell whether a post-renderer changed the release: {reason}"
        fix = "Check `chart`. If the release was installed with no post-renderer, waive this rule."
        yield ADOPTION_UNDOES_EDIT.finding("chart", message, fix)
    else:
        yield lost_changes(revision.objects, answer.get("result", []))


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
