"""The cluster autoscaler's chart, and the values that it gets."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from gpufleet.core.findings import Problems
from gpufleet.core.kube import labels
from gpufleet.core.kube.affinity import node_affinity
from gpufleet.core.plan.registry import Registry
from gpufleet.core.pools.pool import Pool
from gpufleet.core.values import Values, lookup
from gpufleet.core.versions import minor_of

NAME, VERSION = "cluster-autoscaler", "9.59.0"
REPOSITORY = "https://kubernetes.github.io/autoscaler"
SERVICE_ACCOUNT = NAME
_IMAGE = "registry.k8s.io/autoscaling/cluster-autoscaler"

PATCHES = {
    (1, 28): 7,
    (1, 29): 5,
    (1, 30): 7,
    (1, 31): 5,
    (1, 32): 7,
    (1, 33): 6,
    (1, 34): 5,
    (1, 35): 2,
    (1, 36): 1,
}
"""The newest patch release for each Kubernetes version. It simulates that version's scheduler."""

_FLAGS = {
    "expander": "priority",
    # It removes only empty nodes. The thresholds alone would not spare a pod that uses a MIG slice
    # or a renamed share, since it counts nothing but nvidia.com/gpu on a GPU node.
    "max-drain-parallelism": "0",
    # With these, it does not even mark a busy node as unneeded, which would steer pods away.
    "scale-down-gpu-utilization-threshold": "0.000001",
    "scale-down-utilization-threshold": "0.000001",
    "ignore-daemonsets-utilization": "true",
    # By default an empty group is judged by its last node for ten years, whatever was edited since.
    "node-info-cache-expire-time": "10m",
}
_DERIVED = (
    "autoscalingGroups",
    "autoDiscovery",
    "extraArgs.nodes",
    "extraArgs.node-group-auto-discovery",
    "extraArgs.namespace",
    "rbac.serviceAccount.name",
)


def image_tag(kubernetes_version: str | None) -> str:
    """Returns the release for this version of Kubernetes, or else the nearest that is known."""
    line = min(max(minor_of(kubernetes_version) or max(PATCHES), min(PATCHES)), max(PATCHES))
    return f"v{line[0]}.{line[1]}.{PATCHES[line]}"


def check_overrides(overrides: Mapping[str, Any], problems: Problems) -> None:
    for key in _DERIVED:
        if lookup(overrides, key, problems) is not problems:
            message = "It would change what the autoscaler manages, or part it from its role."
            problems.add(f"values.{key}", message, "Remove it. `pools` decides what is managed.")


def values_for(
    name: str, groups: Sequence[tuple[Pool, Any]], region: Any, tag: Any, registry: Registry
) -> Values:
    """Returns the values. A parameter of the type Any may be an Output.

    :param groups: Each pool with the name of its Auto Scaling group, the preferred one first.
    """
    off_gpu_nodes = {"matchExpressions": [{"key": labels.POOL, "operator": "DoesNotExist"}]}
    return {
        "fullnameOverride": name,
        "cloudProvider": "aws",
        "awsRegion": region,
        # Discovery by tag would find every managed node group of the cluster.
        "autoscalingGroups": [
            {"name": group, "minSize": pool.min_size, "maxSize": pool.max_size}
            for pool, group in groups
        ],
        "extraArgs": _FLAGS,
        "image": {
            "repository": registry.redirect(_IMAGE),
            "tag": tag,
            "pullSecrets": [*registry.pull_secrets],
        },
        "rbac": {"serviceAccount": {"name": SERVICE_ACCOUNT}},
        "affinity": node_affinity(off_gpu_nodes),
        "tolerations": [{"key": "CriticalAddonsOnly", "operator": "Exists"}],
    }


def priorities(groups: Sequence[str]) -> dict[str, list[str]]:
    """Ranks Auto Scaling groups in this order. Each pattern matches one whole name."""
    ranks = range(10 * len(groups), 0, -10)
    return {str(rank): [f"^{re.escape(it)}$"] for rank, it in zip(ranks, groups, strict=True)}
