"""Declares a release's alerts and dashboard, once its cluster is known to take them."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from gpufleet.alerts import exporter
from gpufleet.alerts.dashboard import dashboard
from gpufleet.alerts.former_dashboard import keep_former_dashboard
from gpufleet.alerts.operator_monitor import monitor_the_operator
from gpufleet.alerts.prometheus import GROUP, KIND, MONITOR_LABELS, check_prometheus
from gpufleet.alerts.rules import Fleet, rules
from gpufleet.alerts.settings import AlertThresholds
from gpufleet.arguments.validation import validated
from gpufleet.base.installation import Installation, Resources
from gpufleet.core.catalog.platforms import Layer, Owner
from gpufleet.core.chart.values import ChartValues
from gpufleet.core.kube.objects import manifest
from gpufleet.core.kube.prometheus import MONITOR, RULE
from gpufleet.core.values import merge


def declare_alerts(installation: Installation, args: Mapping[str, Any], after: Resources) -> None:
    if not args["alerts"]:
        return
    plan, gate = installation.plan, installation.gate
    values = plan.chart_values
    fleet = Fleet(
        uses_dra=values.uses_dra,
        honors_labels=values.on("dcgmExporter.serviceMonitor.honorLabels"),
        can_be_empty=all(pool.min_size == 0 for pool in plan.pools if pool.runs_containers),
    )
    limits = args["alert_thresholds"] or validated("alerts", AlertThresholds, {})
    wanted = rules(fleet, limits, args["disabled_alerts"])
    gate.report(exporter.shortfalls(values, " ".join(it["expr"] for it in wanted)))

    of_monitor = _labels_of_the_monitor(installation, values)
    labels = args["prometheus_rule_labels"]
    labels = of_monitor if labels is None else labels
    spec = {"groups": [{"name": "gpufleet", "rules": wanted}]}
    rule = manifest(GROUP, KIND, "gpufleet-alerts", plan.namespace, spec=spec)
    # The API server drops an empty mapping, which every preview would then add again.
    installation.declare(merge(rule, {"metadata": {"labels": labels}}) if labels else rule, after)
    data = {"gpufleet-gpus.json": dashboard()}
    board = manifest("v1", "ConfigMap", "gpufleet-dashboard", plan.namespace, data=data)
    installation.declare(merge(board, {"metadata": {"labels": {"grafana_dashboard": "1"}}}), after)
    gate.add(partial(keep_former_dashboard, data=data, rule_spec=spec))
    has_monitor = all(map(values.on, exporter.SWITCHES))
    given = {**({MONITOR: of_monitor} if has_monitor else {}), RULE: labels}
    gate.add(partial(check_prometheus, plan=plan, given=given, exporter=fleet.exporter))
    has_rollouts = any(pool.owners[Layer.DRIVER] is Owner.OPERATOR for pool in plan.pools)
    if has_rollouts and "GpuRolloutStalled" not in args["disabled_alerts"]:
        alike = {**of_monitor, "app": fleet.exporter}
        gate.add(
            partial(monitor_the_operator, installation=installation, labels=alike, after=after)
        )


def _labels_of_the_monitor(installation: Installation, values: ChartValues) -> dict[str, Any]:
    labels = values.get(MONITOR_LABELS)
    given = labels.items() if isinstance(labels, Mapping) else ()
    return {key: installation.input_of(value) for key, value in given if value is not None}
