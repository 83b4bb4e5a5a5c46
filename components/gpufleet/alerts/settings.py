"""The arguments of a release that concern its alerts."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field
from typing_extensions import TypedDict

from gpufleet.arguments.types import Labels
from gpufleet.arguments.validation import BadValue, default, strict_keys
from gpufleet.core.findings import Problems
from gpufleet.core.pools.pool import Pool

AlertName = Literal[
    "GpuXidFatal",
    "GpuXidError",
    "GpuEccDoubleBit",
    "GpuRowRemapFailed",
    "GpuThermalThrottling",
    "GpuPowerThrottling",
    "GpuMissing",
    "GpuExporterDown",
    "GpuIdle",
    "GpuRolloutStalled",
]

# Those after which the monitoring agent of EKS has a node repaired.
_FATAL_XIDS = "46 48 54 62 63 64 74 79 95 109 110 119 120 136 140 142 143 151 155 156 158"
_WEEK = 7 * 24 * 60


def _number(value: Any) -> Any:
    """Pydantic would read `power_cap_percent: false` as 0, which is the most sensitive value."""
    if isinstance(value, bool):
        fix = "Give a number. To turn an alert off, name it in disabled_alerts."
        raise BadValue(f"It was read as {str(value).lower()}.", fix)
    return value


_NUMBER = BeforeValidator(_number)


@strict_keys
class AlertThresholds(TypedDict, total=False):
    fatal_xids: Annotated[
        Sequence[Annotated[int, _NUMBER, Field(ge=1)]],
        default([*map(int, _FATAL_XIDS.split())], min_length=1),
    ]
    """The Xid codes that `GpuXidFatal` reports. `GpuXidError` reports all the others."""
    xid_minutes: Annotated[int, _NUMBER, default(30, ge=1, le=_WEEK)]
    """How long an Xid's alert lasts. The exporter does not say when a GPU has recovered."""
    throttle_percent: Annotated[float, _NUMBER, default(25, ge=0, lt=100)]
    """The share of the last ten minutes for which heat or the power brake may slow a GPU."""
    power_cap_percent: Annotated[float | None, default(None, ge=0, lt=100), _NUMBER]
    """That share for the GPU's own power limit. Default: no alert, since a busy GPU often runs at
    its limit."""
    missing_minutes: Annotated[int, _NUMBER, default(15, ge=1, le=_WEEK)]
    """How long a node may offer too few GPUs, as it does while it starts or changes its driver."""
    exporter_minutes: Annotated[int, _NUMBER, default(15, ge=1, le=_WEEK)]
    """How long the exporter may be silent."""
    idle_percent: Annotated[float, _NUMBER, default(5, gt=0, le=100)]
    """Below this use, an allocated GPU counts as idle."""
    idle_minutes: Annotated[int, _NUMBER, default(60, ge=1, le=_WEEK)]
    """How long it may stay idle."""
    rollout_minutes: Annotated[int, _NUMBER, default(30, ge=1, le=_WEEK)]
    """How long a node's driver upgrade may stay failed, or its new driver may take to start."""


@strict_keys
class AlertSettings(TypedDict, total=False):
    alerts: Annotated[bool, default(False)]
    """Also create [GPU health alerts](alerts.md) and a dashboard. Needs the Prometheus Operator."""
    alert_thresholds: Annotated[AlertThresholds | None, default(None)]
    """Changes the [thresholds](#alertthresholds) of the alerts."""
    disabled_alerts: Annotated[Sequence[AlertName], default([])]
    """The alerts to leave out."""
    prometheus_rule_labels: Annotated[Labels | None, default(None)]
    """Labels by which your Prometheus selects the alerts. Default: the ServiceMonitor's."""


def check_alert_settings(
    args: Mapping[str, Any], pools: Sequence[Pool], problems: Problems
) -> None:
    if not args["alerts"]:
        for setting in AlertSettings.__annotations__:
            if args[setting]:
                problems.add(
                    setting, "It has no effect without alerts.", "Set alerts, or remove it."
                )
    elif not any(pool.runs_containers for pool in pools):
        message = "The exporter does not run on nodes that give their GPUs to virtual machines."
        problems.add("alerts", message, "Remove alerts.")
