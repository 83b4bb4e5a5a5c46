"""Checks that the cluster has a Prometheus, and gives the alerts the labels that it selects by."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import pulumi
from pulumi.runtime import rpc

from gpufleet.alerts import selection
from gpufleet.alerts.selection import MONITOR, RULE, Labels, Unselected, Wanted
from gpufleet.cluster.client import Forbidden, Reader, path_of
from gpufleet.core.kube.objects import CRDS, Object, labels_of, privileged_namespace
from gpufleet.core.plan.impact import Unknown, holds
from gpufleet.core.plan.release import ReleasePlan
from gpufleet.core.rules.component_warnings import PROMETHEUS_MISSING
from gpufleet.core.rules.monitoring import ALERTS_NOT_SELECTED
from gpufleet.core.values import merge, nested
from gpufleet.updates.engine import resolved
from gpufleet.updates.guard import Guard
from gpufleet.updates.state import HELM_RELEASE

GROUP, KIND = "monitoring.coreos.com/v1", "PrometheusRule"
MONITOR_LABELS = "dcgmExporter.serviceMonitor.additionalLabels"

_CRD = f"{CRDS}/prometheusrules.monitoring.coreos.com"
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
    guard: Guard, plan: ReleasePlan, given: Mapping[str, Any], exporter: str
) -> None:
    """:param given: The user's labels, as in `Wanted`, but they may hold Outputs."""
    cluster = guard.cluster
    if not (cluster and guard.is_live):
        return
    is_deployed = any(it.outputs.get("kind") == KIND for it in cluster.deployed_objects)
    # While the cluster cannot tell us better, the deployed labels stay.
    added = guard.old.record.get(_RECORD, {}) if guard.old else {}
    may_come = await guard.waits_for_other_work() and pulumi.runtime.is_dry_run()
    known = await resolved(given)

    def report(message: str, fix: str, is_certain: bool) -> None:
        is_certain = is_certain and not may_come
        guard.found(ALERTS_NOT_SELECTED, "alerts", message, fix, is_certain=is_certain)

    if not is_deployed and await cluster.read(lacks_prometheus_rules):
        message = f"The cluster has no {KIND} CRD, so the Prometheus Operator is not installed."
        guard.found(PROMETHEUS_MISSING, "alerts", message, is_certain=not may_come)
    elif not holds(known, Unknown) and (live := await cluster.read(partial(_read, plan))):
        servers, namespace = live
        is_unlabelled = not (is_deployed or any(known.values()))
        if servers is None:
            message = "gpufleet may not list the cluster's Prometheus objects to find their labels."
            report(message, _GIVE_LABELS, is_unlabelled)
        elif not selection.evaluates_rules(servers):
            # Other tools read such rules too, and bring the CRD for them alone.
            has_operator = await cluster.read(partial(_is_served, "Prometheus"))
            message = "The cluster has no Prometheus object that would load the alerts."
            fix = f"Install one first, or put it in the release's depends_on. {_GIVE_LABELS}"
            report(message, fix, is_unlabelled and bool(has_operator))
        else:
            try:
                added = selection.labels_to_add(servers, Wanted(namespace, known, exporter), added)
            except Unselected as reason:
                report(reason.message, reason.fix, True)
    _add_labels(guard, added)


def lacks_prometheus_rules(reader: Reader) -> bool:
    # A new CRD can take seconds to be served, and the provider waits that long by itself.
    with suppress(Forbidden):
        return reader.get(_CRD) is None
    return not _is_served(KIND, reader)


def _is_served(kind: str, reader: Reader) -> bool:
    served = reader.get(f"/apis/{GROUP}") or {}  # Every account may read this list.
    return kind in (it.get("kind") for it in served.get("resources") or ())


def _read(plan: ReleasePlan, reader: Reader) -> tuple[list[Object] | None, Object]:
    """The servers, or None if they may not be read, and the namespace as it will be."""
    namespace = privileged_namespace(plan.namespace)
    labels = {"kubernetes.io/metadata.name": plan.namespace}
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


def _add_labels(guard: Guard, added: Mapping[str, Labels]) -> None:
    if added:
        guard.record[_RECORD] = added
    for child in guard.children:
        for ending, (item, path) in _PLACES.items():
            if child.type.endswith(ending) and item in added:
                guard.adjustments[child.name].append(partial(_adjust, nested(path, added[item])))


def _adjust(more: Mapping[str, Any], args: pulumi.ResourceTransformArgs) -> None:
    args.props = _with_defaults(args.props, more)


def _with_defaults(value: Any, more: Any) -> Any:
    """Adds what `value` lacks. In a transform, any level of it may be an Output or a secret."""
    if isinstance(value, pulumi.Output):
        return value.apply(lambda known: _with_defaults(known, more))
    if rpc.is_rpc_secret(value):
        return pulumi.Output.secret(_with_defaults(rpc.unwrap_rpc_secret(value), more))
    if isinstance(value, Mapping) and isinstance(more, Mapping):
        return {**value, **{key: _with_defaults(value.get(key), it) for key, it in more.items()}}
    return more if value is None else value
