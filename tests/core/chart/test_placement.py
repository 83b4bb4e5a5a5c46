import pytest

from gpufleet import Pool
from gpufleet.core.chart.lines import DEFAULT_VERSION
from gpufleet.core.chart.placement import NFD_WORKER, Node, Placement
from gpufleet.core.chart.values import ChartValues
from gpufleet.core.kube.taints import Taint
from gpufleet.core.rules import Subject, check
from support import cases
from support.operator_model import driver_images, relabelled

SCENARIOS = cases("placement")


def node_of(pool):
    taints = [Taint.parse(taint) for taint in pool.get("taints", [])]
    os = pool.get("os", "ubuntu 24.04")
    return Node(pool["name"], pool.get("labels", {}), taints, os, pool.get("gpu", True))


@pytest.mark.parametrize(
    "case", [c for c in SCENARIOS if "rejected_key" not in c], ids=lambda c: c["id"]
)
def test_agrees_with_the_real_operator(case):
    nodes = map(node_of, case["pools"])
    placement = Placement(
        ChartValues(case["values"], DEFAULT_VERSION), nodes, case.get("manifests", [])
    )
    for pool in case["pools"]:
        assert placement.daemonsets(pool["name"]) == pool["daemonsets"]
    assert driver_images(placement) == case.get("driver_images", {})
    for step in case.get("steps", []):
        placement = relabelled(placement, step["labels"], case.get("manifests", []))
        assert {name: placement.daemonsets(name) for name in placement.nodes} == step["daemonsets"]
        assert driver_images(placement) == step["driver_images"]


@pytest.mark.parametrize(
    "case", [c for c in SCENARIOS if "rejected_key" in c], ids=lambda c: c["id"]
)
def test_what_the_crd_rejected_is_an_error(case):
    findings = check(
        Subject(ChartValues(case["values"], DEFAULT_VERSION), [Pool("gpu", "kubeadm")])
    )
    assert (case["rejected_key"], "error") in [(f.key, f.severity) for f in findings]


def placed(values, line="26.7", **node):
    nodes = [Node("n", node.pop("labels", {}), **node)]
    return Placement(ChartValues(values, line), nodes).daemonsets("n")


def test_an_empty_toleration_list_leaves_the_built_in_one():
    values = {"daemonsets": {"tolerations": []}}
    assert "nvidia-driver-daemonset" in placed(values, taints=[Taint("nvidia.com/gpu")])


def test_older_charts_keep_an_opt_out_label_from_registration():
    labels = {"nvidia.com/gpu.deploy.driver": "false"}
    assert "nvidia-driver-daemonset" in placed({}, "26.7", labels=labels)
    assert "nvidia-driver-daemonset" not in placed({}, "26.3", labels=labels)


def test_the_operands_label_holds_back_everything():
    assert placed({}, labels={"nvidia.com/gpu.deploy.operands": "false"}) == [NFD_WORKER]


def test_the_charts_default_driver_gets_the_operands_tolerations():
    everything = {"tolerations": [{"operator": "Exists"}]}
    values = {
        "driver": {"nvidiaDriverCRD": {"enabled": True}},
        "daemonsets": everything,
        "node-feature-discovery": {"worker": everything},
    }
    assert "nvidia-gpu-driver-rhel9" in placed(values, taints=[Taint("a")], os="rhel 9.4")


@pytest.mark.parametrize(
    ("toleration", "tolerates"),
    [
        ({"operator": "Exists"}, True),
        ({"key": "team", "operator": "Exists"}, True),
        ({"key": "team", "value": "ml"}, True),
        ({"key": "team", "value": "web"}, False),
        ({"key": "team"}, False),
        ({"key": "team", "operator": "Exists", "effect": "NoSchedule"}, False),
        ({"key": "other", "operator": "Exists"}, False),
    ],
)
def test_tolerations_match_as_in_kubernetes(toleration, tolerates):
    assert Taint.parse("team=ml:NoExecute").is_tolerated_by(toleration) is tolerates
