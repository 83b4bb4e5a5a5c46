"""Checks that the cluster has a Prometheus, and gives the alerts the labels that it selects by."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import pulumi

from gpufleet.alerts import selection
from gpufleet.alerts.selection import Unselected, Wanted
from gpufleet.cluster.client import Forbidden, Reader, path_of
from gpufleet.cluster.served import is_served, lacks_kind
from gpufleet.core import kinds
from gpufleet.core.deployed.state import HELM_RELEASE
from gpufleet.core.findings import Finding
from gpufleet.core.kube.objects import Object, labels_of, privileged_namespace
from gpufleet.core.kube.prometheus import MONITOR, RULE, Labels
from gpufleet.core.plan.release import ReleasePlan
from gpufleet.core.rules.base import error_rule
from gpufleet.core.values import Unknown, holds, merge, nested
from gpufleet.engine import sdk
from gpufleet.engine.checks import Case, Edit, Results, resolved
from gpufleet.safeguards.identity import standing_of

PROMETHEUS_MISSING = error_rule("prometheus-missing", on=[kinds.OPERATOR])(
    "`alerts` creates a PrometheusRule, and the cluster lacks that kind. In a preview it is only a "
    "warning if the release depends on other resources, which may install it.",
    "Install the Prometheus Operator first, for example with kube-prometheus-stack. If this "
    "program installs it, put that in the release's depends_on. Or remove alerts.",
)
ALERTS_NOT_SELECTED = error_rule("alerts-not-selected", on=[kinds.OPERATOR])(
    "A Prometheus loads only the rules and ServiceMonitors that its selectors match. gpufleet adds "
    "the labels that they ask for, but here that is not enough, or it cannot tell which "
    "Prometheus is meant. No alert would fire. It is only a warning where something else may read "
    "the rules, or where the labels are given and cannot be checked.",
    "Give the labels that the finding lists. Waive this rule if another tool reads the rules.",
)

GROUP, KIND = "monitoring.coreos.com/v1", "PrometheusRule"
MONITOR_LABELS = "dcgmExporter.serviceMonitor.additionalLabels"

_RECORD = "prometheus_labels"
_GIVE_LABELS = (
    "Set service_monitor_labels to the labels that your Prometheus selects by. For "
    "kube-prometheus-stack, that is the label `release` with the name of its Helm release."
)
# By the end of a child's type: the object whose labels it holds, and where in its inputs.
_PLACES = {
    f":{KIND}": (RULE, "metadata.labels"),
    HELM_RELEASE: (MONITOR, f"values.{MONITOR_LABELS}"),
    ":ClusterPolicy": (MONITOR, f"spec.{MONITOR_LABELS}"),
}


async def check_prometheus(
    case: Case, plan: ReleasePlan, given: Mapping[str, Any], exporter: str
) -> Results:
    """Finds the labels that the cluster's Prometheus selects by, and has them added.

    :param given: The user's labels, as in `Wanted`, but they may hold Outputs.
    """
    cluster = case.cluster
    if not (cluster and case.is_live):
        return
    is_deployed = any(it.outputs.get("kind") == KIND for it in (await standing_of(case)).objects)
    # While the cluster cannot tell us better, the deployed labels stay.
    added = case.old.record.get(_RECORD, {}) if case.old else {}
    may_come = await case.may_yet_be_mended()
    known = await resolved(given)

    def unselected(message: str, fix: str, is_certain: bool) -> Finding:
        finding = ALERTS_NOT_SELECTED.finding("alerts", message, fix)
        return finding.lowered(may_come or not is_certain)

    if not is_deployed and await cluster.read(partial(lacks_kind, GROUP, KIND)):
        message = f"The cluster has no {KIND} CRD, so the Prometheus Operator is not installed."
        yield PROMETHEUS_MISSING.finding("alerts", message).lowered(may_come)
    elif not holds(known, Unknown) and (live := await cluster.read(partial(_read, plan))):
        servers, namespace = live
        is_unlabelled = not (is_deployed or any(known.values()))
        if servers is None:
            message = "gpufleet may not list the cluster's Prometheus objects to find their labels."
            yield unselected(message, _GIVE_LABELS, is_unlabelled)
        elif not selection.evaluates_rules(servers):
            # Other tools read such rules too, and bring the CRD for them alone.
            has_operator = await cluster.read(partial(is_served, GROUP, "Prometheus"))
            message = "The cluster has no Prometheus object that would load the alerts."
            fix = f"Install one first, or put it in the release's depends_on. {_GIVE_LABELS}"
            yield unselected(message, fix, is_unlabelled and bool(has_operator))
        else:
            try:
                added = selection.labels_to_add(servers, Wanted(namespace, known, exporter), added)
            except Unselected as reason:
                yield unselected(reason.message, reason.fix, True)
    if added:
        yield {_RECORD: added}
    for child in case.children:
        for ending, (item, path) in _PLACES.items():
            if child.type.endswith(ending) and item in added:
                add_labels = partial(_with_defaults, more=nested(path, added[item]))
                yield Edit.inputs(child.name.removeprefix(f"{case.name}-"), add_labels)


def added_labels(case: Case) -> Mapping[str, Labels]:
    """The labels that `check_prometheus` has added in this run, by the object that gets them."""
    return dict(case.record.get(_RECORD, {}))


def _read(plan: ReleasePlan, reader: Reader) -> tuple[list[Object] | None, Object]:
    """Returns the servers, or None if they may not be read, and the namespace as it will be."""
    namespace = privileged_namespace(plan.namespace)
    labels: dict[str, str] = {}
    if plan.pools[0].platform.uses_olm and plan.namespace == "nvidia-gpu-operator":
        labels["openshift.io/cluster-monitoring"] = "true"  # The operator adds it as it starts.
    servers: list[Object] = []
    try:
        labels |= labels_of(reader.get(path_of(namespace)) or {})
        for kind, path in selection.SERVERS.items():
            servers += ({**it, "kind": kind} for it in reader.items(path))
    except Forbidden:
        if not servers:
            return None, namespace
    return servers, merge(namespace, {"metadata": {"labels": labels}})


def _with_defaults(value: Any, more: Any) -> Any:
    """Adds to `value` the keys of `more` that it lacks. Any level may be an Output or a secret."""
    if isinstance(value, pulumi.Output):
        return value.apply(lambda known: _with_defaults(known, more))
    if sdk.is_wrapped_secret(value):
        return pulumi.Output.secret(_with_defaults(sdk.unwrap_secret(value), more))
    if isinstance(value, Mapping) and isinstance(more, Mapping):
        return {**value, **{key: _with_defaults(value.get(key), it) for key, it in more.items()}}
    return more if value is None else value
