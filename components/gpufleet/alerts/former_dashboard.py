"""Keeps a deployed dashboard that asks for the clock events by their former name.

The provider replaces a ConfigMap whose data changes. So that dashboard stays as it is, and a
recording rule gives it the series that it asks for.
"""

import re
from collections.abc import Mapping
from typing import Any

from gpufleet.core.rules.exporter import CLOCK_EVENTS, CLOCK_EVENTS_FORMERLY
from gpufleet.engine.checks import Case, Edit, Results
from gpufleet.engine.secrets import concealed

_EITHER_NAME = re.compile(rf'\{{__name__=~\\"{CLOCK_EVENTS}[^,]*, ')
_RECORDING = {
    "name": "gpufleet-former-names",
    "rules": [{"record": CLOCK_EVENTS_FORMERLY, "expr": CLOCK_EVENTS}],
}


async def keep_former_dashboard(
    case: Case, data: Mapping[str, str], rule_spec: Mapping[str, Any]
) -> Results:
    """Keeps the deployed dashboard, if the new one differs only in a renamed metric."""
    former = {key: _EITHER_NAME.sub(f"{CLOCK_EVENTS_FORMERLY}{{", it) for key, it in data.items()}
    deployed = case.deployed("kubernetes:core/v1:ConfigMap", "configmap-dashboard")
    if deployed.get("data") == former:
        spec = {**rule_spec, "groups": [*rule_spec["groups"], _RECORDING]}
        yield Edit.inputs("configmap-dashboard", lambda it: {**it, "data": concealed(former)})
        yield Edit.inputs("prometheusrule-alerts", lambda it: {**it, "spec": concealed(spec)})
