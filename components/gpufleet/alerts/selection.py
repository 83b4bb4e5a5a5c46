"""Works out the labels by which a cluster's Prometheus selects the alerts and their metrics."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gpufleet.core.kube.objects import Object, name_of, namespace_of
from gpufleet.core.kube.prometheus import MONITOR, RULE, SCRAPERS, Labels, Selection, selection
from gpufleet.core.text import listed

SERVERS = {**SCRAPERS, "ThanosRuler": "/apis/monitoring.coreos.com/v1/thanosrulers"}
"""The kinds that select monitors or rules, and where the API server lists them."""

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

    def selection_by(self, setup: _Setup, item: str, given: Labels) -> Selection:
        return selection(setup[item], {**given, **self.fixed(item)}, self.namespace, item)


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
        lacking, namespace_lacks = wanted.selection_by(setup, item, given)
        if lacking is None or namespace_lacks != {}:
            return None
        if lacking:
            found[item] = lacking
    return found


def _named(setup: _Setup) -> str:
    names = (f"{it['kind']} {namespace_of(it)}/{name_of(it)}" for it in setup.values())
    return " with ".join(dict.fromkeys(names))


def _steps(setup: _Setup, wanted: Wanted) -> list[str]:
    """What has this setup load both. It quotes none of the user's labels, which may be secret."""
    steps, namespace = [], name_of(wanted.namespace)
    for item, given in wanted.given.items():
        labels, namespace_lacks = wanted.selection_by(setup, item, {})
        if labels is None:
            steps.append(f"give it a {item}Selector that matches, such as {{}}")
        elif wanted.selection_by(setup, item, given).labels != {}:
            steps.append(f"set {_SETTINGS[item]} to {json.dumps(labels)}")
        if namespace_lacks:
            each = listed(f"{name}={value}" for name, value in namespace_lacks.items())
            steps.append(
                f"label the namespace {namespace} with {each} (if it is new, create it yourself "
                "and set existing_namespace)"
            )
        elif namespace_lacks is None:
            steps.append(f"have its {item}NamespaceSelector match the namespace {namespace}")
    return [*dict.fromkeys(steps)]
