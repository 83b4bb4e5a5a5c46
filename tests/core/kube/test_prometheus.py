"""The Prometheus Operator's meaning of its two selectors."""

import pytest

from gpufleet.core.kube.prometheus import NAMESPACE_NAME, selection

NAMESPACE = {"metadata": {"name": "gpu"}}
BY_RELEASE = {"matchLabels": {"release": "metrics"}}


def expression(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": [*values]}]}


@pytest.mark.parametrize(
    ("selector", "lacking"),
    [
        (None, None),
        ({}, {}),
        (BY_RELEASE, {"release": "metrics"}),
        ({"matchLabels": {"app": "other"}}, None),
        (expression("team", "In", "ml", "web"), {"team": "ml"}),
        (expression("team", "NotIn", "ml"), {}),
        (expression("app", "DoesNotExist"), None),
    ],
)
def test_the_labels_that_a_monitor_lacks(selector, lacking):
    spec = {"serviceMonitorSelector": selector, "serviceMonitorNamespaceSelector": {}}
    found = selection({"spec": spec}, {"app": "exporter"}, NAMESPACE)
    assert (found.labels, found.is_selected) == (lacking, lacking == {})


@pytest.mark.parametrize(
    ("own", "selector", "lacking"),
    [
        ("gpu", None, {}),
        ("monitoring", None, None),
        ("gpu", BY_RELEASE, {"release": "metrics"}),
        ("monitoring", expression(NAMESPACE_NAME, "In", "gpu"), {}),
        ("monitoring", expression(NAMESPACE_NAME, "In", "web"), None),
    ],
)
def test_the_labels_that_its_namespace_lacks(own, selector, lacking):
    spec = {"serviceMonitorSelector": {}, "serviceMonitorNamespaceSelector": selector}
    found = selection({"metadata": {"namespace": own}, "spec": spec}, {}, NAMESPACE)
    assert (found.namespace_labels, found.is_selected) == (lacking, lacking == {})
