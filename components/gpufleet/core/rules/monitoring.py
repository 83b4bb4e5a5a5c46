"""What watches the GPUs is able to see them: Prometheus, and the monitoring agent of EKS."""

from gpufleet.core.findings import Severity
from gpufleet.core.rules.component_warnings import listed_rule

ALERTS_NOT_SELECTED = listed_rule(
    "alerts-not-selected",
    "A Prometheus loads only the rules and ServiceMonitors that its selectors match. gpufleet adds "
    "the labels that they ask for, but here that is not enough, or it cannot tell which "
    "Prometheus is meant. No alert would fire. It is only a warning where something else may read "
    "the rules, or where the labels are given and cannot be checked.",
    "Give the labels that the finding lists. Waive this rule if another tool reads the rules.",
    severity=Severity.ERROR,
)
