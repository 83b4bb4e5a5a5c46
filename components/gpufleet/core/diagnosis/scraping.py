"""Which Services, monitors and Prometheus servers lead to a DCGM exporter's pods."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from gpufleet.core.diagnosis.pods import role_of
from gpufleet.core.diagnosis.snapshot import Monitoring, Snapshot
from gpufleet.core.kube import prometheus
from gpufleet.core.kube.objects import Object, labels_of, manifest, name_of, namespace_of
from gpufleet.core.kube.selectors import matches
from gpufleet.core.text import listed
from gpufleet.core.values import lookup, mappings_in

EXPORTER_ROLES = ("dcgm-exporter", "dcgm-exporter-dra")
SERVICE_MONITOR, POD_MONITOR = "ServiceMonitor", "PodMonitor"
SELECTED_AS = {SERVICE_MONITOR: prometheus.MONITOR, POD_MONITOR: "podMonitor"}
_KEEP = ("keep", "Keep")
_OF_THE_EXPORTER = re.compile(r"dcgm|metrics|9400|^\(?\.[*+]\)?$")
_ENDPOINTS = {SERVICE_MONITOR: "spec.endpoints", POD_MONITOR: "spec.podMetricsEndpoints"}


def exporters(snapshot: Snapshot) -> list[Object]:
    """Returns the DaemonSet of every DCGM exporter, whoever installed it."""
    daemonsets = (*snapshot.daemonsets, *snapshot.other_daemonsets)
    return [it for it in daemonsets if "dcgm-exporter" in name_of(it)]


def operators_exporter(snapshot: Snapshot) -> Object | None:
    own = snapshot.operator_namespace
    found = (it for it in snapshot.daemonsets if role_of(name_of(it)) in EXPORTER_ROLES)
    return next((it for it in found if own in (None, namespace_of(it))), None)


def containers_of(exporter: Object) -> list[Object]:
    return list(lookup(exporter, "spec.template.spec.containers", ()))


def pod_labels(exporter: Object) -> Mapping[str, str]:
    return labels_of(exporter["spec"]["template"])


def title(item: Object) -> str:
    return f"{item['kind']} {namespace_of(item)}/{name_of(item)}"


def pairs(labels: Mapping[str, str]) -> str:
    return listed(f"{key}={value}" for key, value in labels.items()) or "no labels"


def is_meant_for_exporter(monitor: Object) -> bool:
    return "dcgm" in f"{name_of(monitor)} {lookup(monitor, 'spec.selector')}"


def looks_in(monitor: Object, namespace: str | None) -> bool:
    selector = lookup(monitor, "spec.namespaceSelector", {})
    return selector.get("any") or namespace in (
        selector.get("matchNames") or [namespace_of(monitor)]
    )


def services_of(exporter: Object, monitoring: Monitoring) -> list[Object]:
    """Returns the Services that select the exporter's pods. One with no selector selects none."""
    return [
        it
        for it in monitoring.services
        if namespace_of(it) == namespace_of(exporter)
        and (selector := lookup(it, "spec.selector"))
        and selector.items() <= pod_labels(exporter).items()
    ]


def monitors_of(exporter: Object, monitoring: Monitoring) -> list[Object]:
    """Returns the monitors that reach the exporter's port."""
    return [it for it in monitoring.monitors if not any(gaps(it, exporter, monitoring))]


def selection(server: Object, monitor: Object, monitoring: Monitoring) -> prometheus.Selection:
    """Says what a monitor lacks. A namespace that could not be read may have any labels."""
    name, item = namespace_of(monitor), SELECTED_AS[monitor["kind"]]
    known = monitoring.namespaces.get(name)
    namespace = known or manifest("v1", "Namespace", name)
    found = prometheus.selection(server, labels_of(monitor), namespace, item)
    is_open = not known and lookup(server, f"spec.{item}NamespaceSelector")
    return found._replace(namespace_labels={}) if is_open else found


def is_scraped(exporter: Object, monitoring: Monitoring) -> bool:
    monitors, servers = monitors_of(exporter, monitoring), monitoring.servers
    return any(selection(s, m, monitoring).is_selected for s in servers for m in monitors)


def gaps(monitor: Object, exporter: Object, monitoring: Monitoring) -> Iterator[tuple[str, str]]:
    """Yields what keeps a monitor from reaching the exporter, and the fix for that."""
    namespace, start = namespace_of(exporter), f"The {title(monitor)}"
    if not looks_in(monitor, namespace):
        fix = f"Add {namespace} to its namespaceSelector.matchNames."
        yield f"{start} does not look in the exporter's namespace.", fix
        return
    own_ports = [port for it in containers_of(exporter) for port in it.get("ports", ())]
    if monitor["kind"] == POD_MONITOR:
        what, targets = "pods", [(pod_labels(exporter), own_ports)]
    else:
        services = services_of(exporter, monitoring)
        what, targets = (
            "Service",
            [(labels_of(it), lookup(it, "spec.ports", [])) for it in services],
        )
    if not targets:
        yield no_service(exporter, monitoring)
        return
    selected = [it for labels, it in targets if matches(lookup(monitor, "spec.selector"), labels)]
    if not selected:
        fix = f"Have its selector match {pairs(targets[0][0])}."
        yield f"{start} does not select the labels of the exporter's {what}.", fix
        return
    ports = [port for it in selected for port in it]
    endpoints = lookup(monitor, _ENDPOINTS[monitor["kind"]], ())
    if not any(_reaches(it, ports, own_ports) for it in endpoints):
        names = listed(filter(None, (it.get("name") for it in ports)))
        fix = (
            f"Give it an endpoint with the path /metrics and the port {names or 'of the metrics'}."
        )
        yield f"{start} does not ask for /metrics at a named port of the exporter's {what}.", fix


def no_service(exporter: Object, monitoring: Monitoring) -> tuple[str, str]:
    labels, where = pairs(pod_labels(exporter)), (namespace_of(exporter), name_of(exporter))
    for it in monitoring.services:
        if (namespace_of(it), name_of(it)) == where:
            selector = pairs(lookup(it, "spec.selector", {}))
            message = (
                f"The Service {'/'.join(where)} selects {selector}, but its pods have {labels}."
            )
            return message, "Correct the Service's selector, or whatever changed the pods' labels."
    message = f"No Service selects the exporter's pods, which have {labels}."
    return message, "The operator makes that Service, so read the operator's log."


def _reaches(endpoint: Object, ports: list[Any], own_ports: list[Any]) -> bool:
    if endpoint.get("path", "/metrics").rstrip("/") != "/metrics":
        return False  # A service mesh has a monitor that selects every pod, for another path.
    if name := endpoint.get("port"):
        return any(it.get("name") == name for it in ports)
    wanted = endpoint.get("portNumber") or endpoint.get("targetPort")
    if wanted:
        return any(wanted in (it.get("name"), it.get("containerPort")) for it in own_ports)
    # With no port it takes them all, unless it keeps only its own targets, as a mesh's does.
    kept = (it for it in mappings_in(endpoint.get("relabelings")) if it.get("action") in _KEEP)
    return all(_OF_THE_EXPORTER.search(str(it.get("regex", ".*"))) for it in kept)
