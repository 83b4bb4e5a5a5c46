"""Has Prometheus scrape the operator itself, which counts the nodes whose driver upgrade failed.

The operator makes a ServiceMonitor for that, but not under DRA, and before chart 26.7 it cannot be
given the labels that a Prometheus selects by.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

from gpufleet.alerts.prometheus import GROUP, added_labels
from gpufleet.base.installation import Installation, Resources
from gpufleet.cluster.served import lacks_kind
from gpufleet.core.kube.objects import manifest
from gpufleet.core.kube.prometheus import MONITOR
from gpufleet.core.values import merge
from gpufleet.engine.checks import Case, Results

NAME, KIND = "gpufleet-operator-metrics", "ServiceMonitor"
_PORT = 8080


async def monitor_the_operator(
    case: Case, installation: Installation, labels: Mapping[str, Any], after: Resources
) -> Results:
    """Declares the monitor, unless the cluster takes rules but no monitors.

    :param labels: The user's labels on the exporter's monitor, with the operator's `app`.
    """
    is_unserved = (
        await case.cluster.read(partial(lacks_kind, GROUP, KIND)) if case.cluster else None
    )
    if is_unserved:
        return
    namespace, own = installation.plan.namespace, {"app": NAME}
    ports = [{"name": "metrics", "port": _PORT}]
    spec: dict[str, Any] = {
        "clusterIP": "None",
        "selector": {"app": "gpu-operator"},
        "ports": ports,
    }
    service = manifest("v1", "Service", NAME, namespace, spec=spec)
    # The provider would otherwise wait for the operator's pod, which is not this object's concern.
    service["metadata"] |= {"labels": own, "annotations": {"pulumi.com/skipAwait": "true"}}
    spec = {"selector": {"matchLabels": own}, "endpoints": [{"port": "metrics"}]}
    monitor = manifest(GROUP, KIND, NAME, namespace, spec=spec)
    # With the labels of the exporter's monitor, it is selected by whatever selects that one.
    chosen = {**added_labels(case).get(MONITOR, {}), **labels}
    monitor = merge(monitor, {"metadata": {"labels": chosen}})
    yield lambda: [installation.declare(item, after) for item in (service, monitor)]
