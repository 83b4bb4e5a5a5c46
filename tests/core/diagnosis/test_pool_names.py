"""A release lists its pools on its namespace, and a diagnosis calls them by those names."""

import json

import pytest

from gpufleet import GpuOperatorRelease, Pool, testing
from gpufleet.cluster.gpus import with_diagnosis
from gpufleet.config import ClusterArgs, read_config
from gpufleet.core.kube.objects import annotated, annotations_of, manifest
from gpufleet.core.pools.listing import POOL_LIST
from support.fake_cluster import FakeCluster
from support.snapshots import daemonset, examine, node

GROUP = "eks.amazonaws.com/nodegroup"
NAMESPACE = manifest("v1", "Namespace", "gpu-operator")


def namespace_from(selectors, platform="kubeadm", **settings):
    def program():
        pools = [Pool(name, platform, node_selector=it) for name, it in selectors.items()]
        GpuOperatorRelease("gpu", pools=pools, context="c", namespace="gpu-operator", **settings)

    declared = (it.inputs for it in testing.run(program).resources)
    return next(it for it in declared if it.get("metadata", {}).get("name") == "gpu-operator")


def described(name, labels, **state):
    made = node(name, labels, **state)
    del made["metadata"]["labels"]["gpufleet.io/pool"]
    return made


def diagnosis(namespace, *nodes, **options):
    return examine(*nodes, namespaces={"gpu-operator": namespace}, **options)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"existing_namespace": True},
        {"adopt": True},
        {"platform": "openshift"},
        {"platform": "openshift", "existing_operator": True},
        {"platform": "openshift", "existing_policy": True},
    ],
)
def test_every_kind_of_release_names_its_pools(settings):
    namespace = namespace_from({"train": {"team": "ml"}}, **settings)
    nodes = described("a", {"team": "ml", GROUP: "ng"}, offers=()), described("b", {GROUP: "other"})
    found = diagnosis(namespace, *nodes)
    assert found.nodes_by_pool == {"other": ["b"], "train": ["a"]}
    assert [it.name for it in found.pools] == ["other", "train"]
    assert [(it.pool, it.key) for it in found.findings] == [("train", "pools.train")]


def test_a_pool_whose_nodes_carry_its_name_is_not_listed():
    assert annotations_of(namespace_from({"train": None})) == {}


def test_the_narrowest_selector_and_gpufleets_own_label_win():
    entries = {"any": {"selector": {"os": "linux"}}, "train": {"selector": {"team": "ml"}}}
    nodes = [described("a", {"os": "linux", "team": "ml"}), described("b", {"os": "linux"})]
    namespace = annotated(NAMESPACE, {POOL_LIST: json.dumps(entries)})
    found = diagnosis(namespace, *nodes, node("c", {"os": "linux"}))
    assert found.nodes_by_pool == {"any": ["b"], "gpus": ["c"], "train": ["a"]}


def test_a_waiver_takes_the_programs_name_or_the_former_one():
    namespace = namespace_from({"train": {"team": "ml"}})
    broken = described("a", {"team": "ml", GROUP: "ng"}, offers=())
    (finding,) = diagnosis(namespace, broken).findings
    for name in ("train", "ng"):
        assert diagnosis(namespace, broken, waive=[f"{finding.rule}:{name}"]).findings == []
    # The former name would now cover another group's nodes too.
    other = described("b", {"team": "ml", GROUP: "other"})
    found = diagnosis(namespace, broken, other, waive=[f"{finding.rule}:ng"]).findings
    assert {it.key for it in found} == {"pools.train", "waive"}


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[1]",
        "[" * 100_000,
        '{"a": 1, "b": {"selector": []}, "c": {"selector": {}}, "d": {"selector": {"team": [1]}}}',
        '{"not\\na name": {"selector": {"team": "ml"}}}',
    ],
    ids=range(5),
)
def test_a_malformed_list_is_passed_over(text):
    namespace = annotated(NAMESPACE, {POOL_LIST: text})
    found = diagnosis(namespace, described("a", {"team": "ml", GROUP: "ng"}))
    assert [*found.nodes_by_pool] == ["ng"]


def test_a_selector_from_encrypted_config_is_not_listed():
    class Config(ClusterArgs):
        team: str

    def program():
        secret = Pool("a", "kubeadm", node_selector={"team": read_config(Config)["team"]})
        pools = [secret, Pool("b", "kubeadm", node_selector={"team": "web"})]
        GpuOperatorRelease("gpu", pools=pools, context="c")

    result = testing.run(program, config={"team": "x7"}, secret_keys=["team"])
    assert [*json.loads(annotations_of(result.one("Namespace").inputs)[POOL_LIST])] == ["b"]


def test_a_wait_that_gives_up_names_the_pool():
    lacking = {**manifest("v1", "Node", "a"), **described("a", {"team": "ml"}, offers=())}
    plugin = {**manifest("apps/v1", "DaemonSet", "x"), **daemonset("nvidia-device-plugin")}
    cluster = FakeCluster([]).add(lacking, plugin, namespace_from({"train": {"team": "ml"}}))
    message, _ = with_diagnosis(cluster, [lacking], "No GPU.")
    assert "Pool 'train', on node a" in message
