"""Keeps a deployed dashboard that asks for the clock events by their former name.

The provider replaces a ConfigMap whose data changes. So that dashboard stays as it is, and a
recording rule gives it the series that it asks for.
"""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import pulumi

from gpufleet.base.config_secrets import concealed
from gpufleet.core.rules.exporter import CLOCK_EVENTS, CLOCK_EVENTS_FORMERLY
from gpufleet.updates.guard import Guard

_EITHER_NAME = re.compile(rf'\{{__name__=~\\"{CLOCK_EVENTS}[^,]*, ')
_RECORDING = {
    "name": "gpufleet-former-names",
    "rules": [{"record": CLOCK_EVENTS_FORMERLY, "expr": CLOCK_EVENTS}],
}


async def keep_former_dashboard(
    guard: Guard, data: Mapping[str, str], rule_spec: Mapping[str, Any]
) -> None:
    """Only while that name is all that would change in the dashboard's `data`."""
    former = {key: _EITHER_NAME.sub(f"{CLOCK_EVENTS_FORMERLY}{{", it) for key, it in data.items()}
    deployed = guard.state.child(guard.old, "kubernetes:core/v1:ConfigMap", "configmap-dashboard")
    if deployed.get("data") == former:
        spec = {**rule_spec, "groups": [*rule_spec["groups"], _RECORDING]}
        guard.adjustments[f"{guard.name}-configmap-dashboard"].append(partial(_set, "data", former))
        guard.adjustments[f"{guard.name}-prometheusrule-alerts"].append(partial(_set, "spec", spec))


def _set(key: str, value: Any, args: pulumi.ResourceTransformArgs) -> None:
    args.props = {**args.props, key: concealed(value)}
