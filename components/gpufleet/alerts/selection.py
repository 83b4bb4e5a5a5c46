"""Works out the labels by which a cluster's Prometheus selects the alerts and their metrics."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gpufleet.core.kube.objects import Object, labels_of, name_of, namespace_of
from gpufleet.core.text import listed
from gpufleet.core.values import lookup, mappings_in

Labels = Mapping[str, str]

RULE, MONITOR = "rule", "serviceMonitor"
"""The two objects to select. A Prometheus's selectors for each start with this name."""
SERVERS = {
    "Prometheus": "/apis/monitoring.coreos.com/v1/prometheuses",
    "PrometheusAgent": "/apis/monitoring.coreos.com/v1alpha1/prometheusagents",
    "ThanosRuler": "/apis/monitoring.coreos.com/v1/thanosrulers",
}
"""The kinds that select them, and where the API server lists them."""

_SETTINGS = {MONITOR: "service_monitor_labels", RULE: "prometheus_rule_labels"}

_Setup = Mapping[str, Object]
"""The server that would load each of the two objects."""


class Unselected(Exception):
    """No labels can be added that have the alerts loaded by one certain Prometheus."""

    def __init__(self, message: str, fix: str) -> None:
        super().__init__(message)
        self.message, self.fix = message, fix


class Wanted(NamedTuple):
    namespace: Object
    """The one that holds both objects."""
    given: Mapping[str, Labels]
    """The user's labels on `RULE` and on `MONITOR`. An object that is not made is left out."""
    exporter: str
    """The operator puts this name in the ServiceMonitor's label `app`, which names the job."""

    def fixed(self, item: str) -> Labels:
        return {"app": self.exporter} if item == MONITOR else {}


def evaluates_rules(servers: Sequence[Object]) -> bool:
    return any(_setups(servers))


def labels_to_add(
    servers: Sequence[Object], wanted: Wanted, deployed: Mapping[str, Labels]
) -> Mapping[str, Labels]:
    """The labels that each object lacks. Raises Unselected.

    :param deployed: An earlier answer. It stands for as long as some Prometheus asks for it.
    """
    setups = [*_setups(servers)]
    usable = [(it, found) for it in setups if (found := _additions(it, wanted)) is not None]
    answers = [found for _, found in usable]
    for preferred in (deployed, {}):
        if preferred in answers:
            return preferred
    if answers and all(it == answers[0] for it in answers):
        return answers[0]
    if answers:
        setups = [setup for setup, _ in usable]
        message = "Several Prometheus servers could load the alerts, and their labels differ."
    else:
        message = "No Prometheus would load both the alerts and the exporter's ServiceMonitor."
    steps = (f"For {_named(it)}, {', and '.join(_steps(it, wanted))}." for it in setups)
    raise Unselected(message, " ".join(steps))


def _setups(servers: Sequence[Object]) -> Iterator[_Setup]:
    """A Prometheus does both jobs. An agent only scrapes, and a ThanosRuler only evaluates."""
    rulers = [it for it in servers if it["kind"] == "ThanosRuler"]
    for scraper in (it for it in servers if it not in rulers):
        itself = [scraper] if scraper["kind"] == "Prometheus" else []
        yield from ({MONITOR: scraper, RULE: it} for it in [*itself, *rulers])


def _additions(setup: _Setup, wanted: Wanted) -> dict[str, Labels] | None:
    """None if more labels would not be enough."""
    found = {}
    for item, given in wanted.given.items():
        lacking = _lacking(_selector(setup, item), {**given, **wanted.fixed(item)})
        if lacking is None or not _searches(setup[item], item, wanted.namespace):
            return None
        if lacking:
            found[item] = lacking
    return found


def _selector(setup: _Setup, item: str) -> Any:
    return lookup(setup[item], f"spec.{item}Selector")


def _searches(server: Object, item: str, namespace: Object) -> bool:
    """Without a selector for namespaces, a server searches only its own."""
    selector = lookup(server, f"spec.{item}NamespaceSelector")
    if selector is None:
        return namespace_of(server) == name_of(namespace)
    return _lacking(selector, labels_of(namespace)) == {}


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


def _named(setup: _Setup) -> str:
    names = (f"{it['kind']} {namespace_of(it)}/{name_of(it)}" for it in setup.values())
    return " with ".join(dict.fromkeys(names))


def _steps(setup: _Setup, wanted: Wanted) -> list[str]:
    """What has this setup load both. It quotes none of the user's labels, which may be secret."""
    steps, namespace = [], name_of(wanted.namespace)
    for item, given in wanted.given.items():
        selector = _selector(setup, item)
        if (labels := _lacking(selector, wanted.fixed(item))) is None:
            steps.append(f"give it a {item}Selector that matches, such as {{}}")
        elif _lacking(selector, {**given, **wanted.fixed(item)}) != {}:
            steps.append(f"set {_SETTINGS[item]} to {json.dumps(labels)}")
        if _searches(setup[item], item, wanted.namespace):
            continue
        key = f"{item}NamespaceSelector"
        if labels := _lacking(lookup(setup[item], f"spec.{key}"), labels_of(wanted.namespace)):
            each = listed(f"{name}={value}" for name, value in labels.items())
            steps.append(
                f"label the namespace {namespace} with {each} (if it is new, create it yourself "
                "and set existing_namespace)"
            )
        else:
            steps.append(f"have its {key} match the namespace {namespace}")
    return [*dict.fromkeys(steps)]
