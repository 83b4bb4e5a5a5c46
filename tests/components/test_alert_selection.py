"""The labels that the alerts take from the cluster's Prometheus objects."""

import pytest

from gpufleet.alerts.selection import Unselected, Wanted, labels_to_add
from gpufleet.core.kube.prometheus import MONITOR, RULE

NAMESPACE = {"metadata": {"name": "gpu-operator", "labels": {"team": "ml"}}}
A, B = {"release": "a"}, {"release": "b"}


def server(selector, name="main", kind="Prometheus", namespace="monitoring", **spec):
    usual = {f"{item}Selector": selector for item in (RULE, MONITOR)}
    usual |= {f"{item}NamespaceSelector": {} for item in (RULE, MONITOR)}
    return {"kind": kind, "metadata": {"name": name, "namespace": namespace}, "spec": usual | spec}


def matching(labels):
    return {"matchLabels": labels}


def expressions(*each):
    return {"matchExpressions": [{"key": k, "operator": op, "values": v} for k, op, v in each]}


def both(labels):
    return {MONITOR: labels, RULE: labels} if labels else {}


def added(*servers, given=None, deployed=None):
    wanted = Wanted(NAMESPACE, {MONITOR: given or {}, RULE: given or {}}, "nvidia-dcgm-exporter")
    return labels_to_add(servers, wanted, both(deployed))


def fix_for(*servers, given=None):
    with pytest.raises(Unselected) as refused:
        added(*servers, given=given)
    return refused.value.fix


@pytest.mark.parametrize(
    ("selector", "given", "lacking"),
    [
        ({}, {}, {}),
        (matching(A), {}, A),
        (matching(A), A, {}),
        (matching(A), {"team": "ml"}, A),
        (expressions(("release", "In", ["a", "b"])), {}, A),
        (expressions(("release", "In", ["a", "b"])), B, {}),
        (expressions(("release", "In", ["a", "b"]), ("release", "NotIn", ["a"])), {}, B),
        (expressions(("release", "NotIn", ["a"]), ("old", "DoesNotExist", None)), {}, {}),
        (expressions(("watched", "Exists", None)), {}, {"watched": "true"}),
        (matching(A) | expressions(("release", "Exists", None)), {}, A),
    ],
)
def test_only_the_labels_that_are_lacking_are_added(selector, given, lacking):
    assert added(server(selector), given=given) == both(lacking)


def test_the_rule_and_the_monitor_may_need_different_labels():
    assert added(server(matching(A), ruleSelector=matching(B))) == {MONITOR: A, RULE: B}


def test_a_monitor_that_is_turned_off_needs_no_selector():
    wanted = Wanted(NAMESPACE, {RULE: {}}, "exporter")
    assert labels_to_add([server(None, ruleSelector=matching(A))], wanted, {}) == {RULE: A}


@pytest.mark.parametrize(
    ("prometheus", "given", "said"),
    [
        (server(matching(A)), B, 'set service_monitor_labels to {"release": "a"}'),
        (server(expressions(("release", "DoesNotExist", None))), B, "service_monitor_labels to {}"),
        (server({}, ruleSelector=None), {}, "give it a ruleSelector"),
        # That label names the exporter's job, which the alerts query.
        (server(matching({"app": "prometheus"})), {}, "give it a serviceMonitorSelector"),
        (server({}, ruleNamespaceSelector=None), {}, "ruleNamespaceSelector match the namespace"),
        (server({}, ruleNamespaceSelector=matching(A)), {}, "gpu-operator with release=a"),
        (server({}, ruleNamespaceSelector=matching({"team": "web"})), {}, "ruleNamespaceSelector"),
    ],
)
def test_what_labels_cannot_mend_comes_with_its_step(prometheus, given, said):
    fix = fix_for(prometheus, given=given)
    assert fix.startswith("For Prometheus monitoring/main, ")
    assert said in fix
    assert '"b"' not in fix


def test_a_namespace_is_searched_by_its_labels_or_as_the_servers_own():
    assert added(server(matching(A), ruleNamespaceSelector=matching({"team": "ml"}))) == both(A)
    own = server(matching(A), namespace="gpu-operator", ruleNamespaceSelector=None)
    assert added(own) == both(A)


def test_among_several_servers_the_choice_is_not_guessed():
    first, second = server(matching(A)), server(matching(B), "second")
    fix = fix_for(first, second)
    assert 'monitoring/main, set service_monitor_labels to {"release": "a"}' in fix
    assert 'monitoring/second, set service_monitor_labels to {"release": "b"}' in fix
    assert added(first, second, given=B) == {}
    assert added(first, server(matching(A), "twin")) == both(A)
    assert added(first, server(matching(B), "far", ruleNamespaceSelector=None)) == both(A)


def test_deployed_labels_stay_while_a_server_asks_for_them():
    assert added(server({}), server(matching(A)), server(matching(B)), deployed=B) == both(B)
    assert added(server(matching(A)), deployed=B) == both(A)


def test_an_agent_scrapes_for_a_thanos_ruler():
    agent = server(matching(A), kind="PrometheusAgent")
    assert added(agent, server(matching(B), kind="ThanosRuler")) == {MONITOR: A, RULE: B}
