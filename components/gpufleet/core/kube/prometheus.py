"""Whether a Prometheus selects a ServiceMonitor or a rule, and which labels would make it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gpufleet.core.kube.objects import Object, labels_of, name_of, namespace_of
from gpufleet.core.values import lookup, mappings_in

Labels = Mapping[str, str]

RULE, MONITOR = "rule", "serviceMonitor"
"""The two objects to select. A Prometheus's selectors for each start with this name."""
SCRAPERS = {
    "Prometheus": "/apis/monitoring.coreos.com/v1/prometheuses",
    "PrometheusAgent": "/apis/monitoring.coreos.com/v1alpha1/prometheusagents",
}
"""The kinds that select ServiceMonitors, and where the API server lists them."""
NAMESPACE_NAME = "kubernetes.io/metadata.name"
"""The API server gives every namespace this label."""


class Selection(NamedTuple):
    """The labels that an object and its namespace lack. None means that no labels would do."""

    labels: Labels | None
    namespace_labels: Labels | None

    @property
    def is_selected(self) -> bool:
        return self.labels == {} and self.namespace_labels == {}


def selection(server: Object, labels: Labels, namespace: Object, item: str = MONITOR) -> Selection:
    """Says what a server still needs to select an object with these labels in this namespace."""
    lacking = _lacking(lookup(server, f"spec.{item}Selector"), labels)
    of_namespaces = lookup(server, f"spec.{item}NamespaceSelector")
    if of_namespaces is None:  # Without this selector, a server searches only its own namespace.
        return Selection(lacking, {} if namespace_of(server) == name_of(namespace) else None)
    namespace_labels = {**labels_of(namespace), NAMESPACE_NAME: name_of(namespace)}
    return Selection(lacking, _lacking(of_namespaces, namespace_labels))


def _lacking(selector: Any, labels: Labels) -> Labels | None:
    """The labels to add so that a label selector matches. None if it never would."""
    if selector is None:
        return None  # Unlike an empty selector, an absent one matches nothing.
    requirements: list[Mapping[str, Any]] = [
        {"key": key, "operator": "In", "values": [value]}
        for key, value in (selector.get("matchLabels") or {}).items()
    ]
    requirements += mappings_in(selector.get("matchExpressions"))
    lacking = {}
    for key in dict.fromkeys(it["key"] for it in requirements):
        about = [it for it in requirements if it["key"] == key]
        named = [value for it in about for value in it.get("values") or ()]
        # None stands for leaving the label out. `Exists` takes any value.
        choices = [labels[key]] if key in labels else [None, *named, "true", "gpufleet"]
        fitting = [value for value in choices if all(_meets(value, it) for it in about)]
        if not fitting:
            return None
        if key not in labels and fitting[0] is not None:
            lacking[key] = fitting[0]
    return lacking


def _meets(value: str | None, requirement: Mapping[str, Any]) -> bool:
    operator = str(requirement.get("operator"))
    if operator in ("In", "NotIn"):
        return (value in (requirement.get("values") or ())) == (operator == "In")
    return (value is not None) == (operator == "Exists")
