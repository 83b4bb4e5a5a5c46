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
REPAIR_REPLACES_HEALTHY_NODES = listed_rule(
    "repair-replaces-healthy-nodes",
    "The cluster runs the EKS node monitoring agent, but its DaemonSet `dcgm-server` cannot reach "
    "the pool. By default it tolerates no taint. The agent reports a GPU node without that pod as "
    "broken, so node repair replaces the node, and then its successor. gpufleet changes no add-on "
    "that it did not install.",
    "Have the add-on's owner give it the values that the finding lists. Or turn node repair off.",
    severity=Severity.ERROR,
    pools=True,
)
NODE_REPAIR_UNCHECKED = listed_rule(
    "node-repair-unchecked",
    "gpufleet cannot read the cluster's DaemonSets, or the stack's state. So it cannot tell "
    "whether the cluster has a node monitoring agent, whose that is, and whether it would have "
    "healthy nodes replaced. It is only a warning for a pool whose repair is on already.",
    "Remove the cause. Or check yourself that `dcgm-server` tolerates the pool's taints, and waive "
    "this rule. gpufleet then installs no agent.",
    severity=Severity.ERROR,
    pools=True,
)
