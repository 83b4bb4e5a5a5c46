"""Which label `gpufleet import` splits a cluster's GPU nodes by."""

import pytest

from gpufleet.core.adoption.pools import find_pools
from gpufleet.core.diagnosis.snapshot import Snapshot
from gpufleet.core.kube.objects import manifest
from support import as_values
from support.running_operators import node, running

GROUP, AKS = "eks.amazonaws.com/nodegroup", "kubernetes.azure.com/agentpool"
TYPE, PRODUCT = "node.kubernetes.io/instance-type", "nvidia.com/gpu.product"
MIG, SHARING = "nvidia.com/mig.config", "nvidia.com/device-plugin.config"
L4, H100 = {TYPE: "g6.xlarge"}, {TYPE: "p5.48xlarge"}


def selectors(*nodes, drivers=(), values=None):
    """Each node is its labels, or a pair of its labels and its taints."""
    pairs = (it if isinstance(it, tuple) else (it, []) for it in nodes)
    snapshot = Snapshot([node(f"n{n}", *pair) for n, pair in enumerate(pairs)])
    snapshot.drivers = [
        manifest("nvidia.com/v1alpha1", "NVIDIADriver", f"d{n}", spec={"nodeSelector": it})
        for n, it in enumerate(drivers)
    ]
    found = find_pools(snapshot, running(as_values(values or {})).chart_values)
    return {pool.name: pool.settings["node_selector"] for pool in found}


def by(key, *values):
    return {value: {key: value} for value in values}


@pytest.mark.parametrize(
    "key", ["pool", "nodepool", "node-group", "example.com/nodeGroup", "node.kubernetes.io/pool"]
)
def test_a_label_that_is_called_a_pool_joins_the_groups_of_several_zones(key):
    nodes = [{GROUP: f"{pool}-{zone}", key: pool, **L4} for pool in ("a", "b") for zone in "xy"]
    assert selectors(*nodes) == by(key, "a", "b")


def test_the_label_that_the_drivers_select_by():
    nodes = [{"tier": it, "rack": it[0], PRODUCT: "NVIDIA-L4"} for it in ("stable", "canary")]
    drivers = [{"tier": "stable", "nvidia.com/gpu.present": "true"}, {"tier": "canary"}]
    assert selectors(*nodes, drivers=drivers) == by("tier", "stable", "canary")


@pytest.mark.parametrize(
    "worker",
    [
        {"nodeSelector": {"use": "web"}},
        {"tolerations": [{"key": "use", "operator": "Exists"}]},
        {"affinity": {"nodeAffinity": {"terms": [{"matchExpressions": [{"key": "use"}]}]}}},
    ],
)
def test_a_label_that_the_values_mention(worker):
    nodes = [{"use": it, "rack": it[0], **L4} for it in ("web", "batch")]
    values = {"node-feature-discovery.worker": worker}
    assert selectors(*nodes, values=values) == by("use", "web", "batch")


@pytest.mark.parametrize("taint", ["team", "dedicated"])
def test_a_label_that_goes_with_a_taint(taint):
    nodes = [({"team": it, "floor": it[0]}, [f"{taint}={it}:NoSchedule"]) for it in ("ml", "web")]
    assert selectors(*nodes) == by("team", "ml", "web")


def test_a_label_with_no_telling_value_names_its_pool_by_its_key():
    role = "node-role.kubernetes.io/training"
    nodes = [({role: "", **H100}, [f"{role}:NoSchedule"]), L4]
    assert selectors(*nodes) == {"training": {role: ""}, "g6-xlarge": L4}


def test_a_label_that_the_cloud_sets_beside_a_taint_is_not_the_users():
    spot = "kubernetes.azure.com/scalesetpriority"
    nodes = [({AKS: it, spot: "spot"}, [f"{spot}=spot:NoSchedule"]) for it in "ab"]
    assert selectors(*nodes, {AKS: "c"}) == by(AKS, "a", "b", "c")


def test_a_label_that_is_the_same_everywhere_counts_only_if_nothing_else_splits_the_nodes():
    assert selectors(*({GROUP: it, "pool": "gpu"} for it in "ab")) == by(GROUP, "a", "b")
    assert selectors({GROUP: "ng-2024", "pool": "gpu"}) == by("pool", "gpu")
    assert selectors({"pool": "gpu", **L4}, {"pool": "gpu", **H100}) == by("pool", "gpu")


def test_a_label_that_a_new_node_of_the_group_would_lack_is_passed_over():
    nodes = [{GROUP: "a", "tier": "canary"}, {GROUP: "a"}]
    assert selectors(*nodes, drivers=[{"tier": "canary"}]) == by(GROUP, "a")


def test_nodes_without_the_users_label_go_by_the_next_best():
    found = selectors({GROUP: "x", "pool": "a"}, {"karpenter.sh/nodepool": "b"}, H100)
    assert found == {**by("pool", "a"), **by("karpenter.sh/nodepool", "b"), "p5-48xlarge": H100}


def test_gpufleets_own_label_comes_first():
    nodes = [{"gpufleet.io/pool": it, "pool": it * 2} for it in "ab"]
    assert selectors(*nodes) == by("gpufleet.io/pool", "a", "b")


def test_the_sharing_config_comes_before_the_machine():
    nodes = [{SHARING: it, **L4} for it in ("four", "whole")]
    assert selectors(*nodes) == by(SHARING, "four", "whole")


def test_nodes_that_need_other_settings_are_kept_apart():
    sliced = {"pool": "ml", GROUP: "sliced", MIG: "all-1g.10gb", **H100}
    whole = {"pool": "ml", GROUP: "whole", MIG: "all-disabled", **H100}
    assert selectors(sliced, whole, {"pool": "web", GROUP: "web"}) == {
        "ml-sliced": {"pool": "ml", GROUP: "sliced"},
        "ml-whole": {"pool": "ml", GROUP: "whole"},
        "web": {"pool": "web"},
    }


def test_no_pool_has_two_drivers_if_a_label_tells_them_apart():
    nodes = [{"pool": "ml", "driver": "570"}, {"pool": "ml", "driver": "580"}, {"pool": "web"}]
    found = selectors(*nodes, drivers=[{"driver": "570"}, {"driver": "580"}])
    assert sorted(found) == ["ml-driver-570", "ml-driver-580", "web"]


def test_two_labels_with_one_value_make_two_pools():
    found = selectors({"pool": "a", GROUP: "x"}, {GROUP: "a"})
    assert found == {"a": {GROUP: "a"}, "a-2": {"pool": "a"}}
