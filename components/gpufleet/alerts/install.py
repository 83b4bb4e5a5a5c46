"""Declares a release's alerts and dashboard, once its cluster is known to take them."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import pulumi

from gpufleet.alerts import exporter
from gpufleet.alerts.dashboard import dashboard
from gpufleet.alerts.rules import Fleet, rules
from gpufleet.alerts.settings import AlertThresholds
from gpufleet.arguments.validation import validated
from gpufleet.base.installation import Installation, Resources
from gpufleet.cluster.client import Forbidden, Reader
from gpufleet.core.chart.values import ChartValues
from gpufleet.core.kube.objects import CRDS, manifest
from gpufleet.core.rules.component_warnings import PROMETHEUS_MISSING
from gpufleet.core.values import merge
from gpufleet.updates.guard import Guard

_GROUP = "monitoring.coreos.com/v1"
_KIND = "PrometheusRule"
_CRD = f"{CRDS}/prometheusrules.monitoring.coreos.com"


def declare_alerts(installation: Installation, args: Mapping[str, Any], after: Resources) -> None:
    if not args["alerts"]:
        return
    plan, guard = installation.plan, installation.guard
    values = plan.chart_values
    fleet = Fleet(
        uses_dra=values.uses_dra,
        honors_labels=values.on("dcgmExporter.serviceMonitor.honorLabels"),
        can_be_empty=all(pool.min_size == 0 for pool in plan.pools if pool.runs_containers),
    )
    limits = args["alert_thresholds"] or validated("alerts", AlertThresholds, {})
    wanted = rules(fleet, limits, args["disabled_alerts"])
    installation.parent._report(exporter.shortfalls(values, " ".join(it["expr"] for it in wanted)))

    labels = args["prometheus_rule_labels"]
    labels = _labels_of_the_monitor(installation, values) if labels is None else labels
    spec = {"groups": [{"name": "gpufleet", "rules": wanted}]}
    rule = manifest(_GROUP, _KIND, "gpufleet-alerts", plan.namespace, spec=spec)
    # The API server drops an empty mapping, which every preview would then add again.
    installation.declare(merge(rule, {"metadata": {"labels": labels}}) if labels else rule, after)
    data = {"gpufleet-gpus.json": dashboard()}
    board = manifest("v1", "ConfigMap", "gpufleet-dashboard", plan.namespace, data=data)
    installation.declare(merge(board, {"metadata": {"labels": {"grafana_dashboard": "1"}}}), after)
    guard.checks.append(partial(_check_prometheus, guard))


def _labels_of_the_monitor(installation: Installation, values: ChartValues) -> dict[str, Any]:
    labels = values.get("dcgmExporter.serviceMonitor.additionalLabels")
    given = labels.items() if isinstance(labels, Mapping) else ()
    return {key: installation.input_of(value) for key, value in given if value is not None}


async def _check_prometheus(guard: Guard) -> None:
    cluster = guard.cluster
    if not cluster or any(it.outputs.get("kind") == _KIND for it in cluster.deployed_objects):
        return
    may_come = await guard.waits_for_other_work()
    if not await cluster.read(lacks_prometheus_rules):
        return
    message = f"The cluster has no {_KIND} CRD, so the Prometheus Operator is not installed."
    is_certain = not (may_come and pulumi.runtime.is_dry_run())
    guard.found(PROMETHEUS_MISSING, "alerts", message, is_certain=is_certain)


def lacks_prometheus_rules(reader: Reader) -> bool:
    # A new CRD can take seconds to be served, and the provider waits that long by itself.
    with suppress(Forbidden):
        return reader.get(_CRD) is None
    served = reader.get(f"/apis/{_GROUP}") or {}  # Every account may read this list.
    return _KIND not in (it.get("kind") for it in served.get("resources") or ())
