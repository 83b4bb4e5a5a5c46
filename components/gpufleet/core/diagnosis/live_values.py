"""The Helm values that would give the operator which runs in a cluster."""

from dataclasses import replace

from gpufleet.core.chart import cluster_policy
from gpufleet.core.chart.values import ChartValues
from gpufleet.core.diagnosis.pods import NFD_ROLE, role_of
from gpufleet.core.diagnosis.snapshot import Snapshot
from gpufleet.core.kube.objects import name_of, namespace_of
from gpufleet.core.values import NFD, lookup, merge, nested

_FOR_DRA = {
    "gpuCluster": {"deployCR": True},
    "clusterPolicy": {"deployCR": False},
    "driver": {"nvidiaDriverCRD": {"enabled": True}},
}


def live_values(snapshot: Snapshot) -> ChartValues:
    """Returns the values of the ClusterPolicy or the GPUCluster, and what other objects add."""
    gpu_cluster = None if snapshot.policy else next(iter(snapshot.gpu_clusters), None)
    values = cluster_policy.live_values(snapshot.policy or gpu_cluster or {})
    given = merge(values.given, _FOR_DRA if gpu_cluster else {})
    for worker in snapshot.daemonsets:
        is_own = namespace_of(worker) == snapshot.operator_namespace
        if is_own and role_of(name_of(worker)) == NFD_ROLE:
            spec = lookup(worker, "spec.template.spec")
            reach = {name: spec.get(name) for name in ("tolerations", "nodeSelector")}
            given = merge(given, {"nfd": {"enabled": True}, NFD: {"worker": reach}})
    if snapshot.plugin_config:
        config = {"create": True, "data": snapshot.plugin_config}
        given = merge(given, nested("devicePlugin.config", config))
    return replace(values, given=given)
