"""The objects with which the operator exposes GPU metrics, and a Prometheus for them."""

from gpufleet.core.kube.objects import manifest
from gpufleet.core.values import merge

EXPORTER = "nvidia-dcgm-exporter"
MONITORING = "monitoring.coreos.com/v1"
RELEASE = {"release": "metrics"}


def labelled(item, labels):
    return merge(item, {"metadata": {"labels": labels}})


def service(name=EXPORTER, namespace="gpu-operator", **spec):
    usual = {"selector": {"app": name}, "ports": [{"name": "gpu-metrics", "port": 9400}]}
    return labelled(manifest("v1", "Service", name, namespace, spec=usual | spec), {"app": name})


def monitor(name=EXPORTER, namespace="gpu-operator", labels=RELEASE, kind="ServiceMonitor", **spec):
    usual = {"selector": {"matchLabels": {"app": name}}}
    if kind == "ServiceMonitor":
        usual["endpoints"] = [{"port": "gpu-metrics", "path": "/metrics"}]
    item = manifest(MONITORING, kind, name, namespace, spec=usual | spec)
    return labelled(item, {"app": name, **labels})


def prometheus(name="main", kind="Prometheus", **spec):
    usual = {
        "serviceMonitorSelector": {"matchLabels": RELEASE},
        "serviceMonitorNamespaceSelector": {},
        "podMonitorSelector": {"matchLabels": RELEASE},
        "podMonitorNamespaceSelector": {},
    }
    return manifest(MONITORING, kind, name, "monitoring", spec=usual | spec)
