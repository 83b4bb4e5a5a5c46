"""The NodeOverlays of a Karpenter pool with shared GPUs, and the limits that go with them."""

import pytest

from gpufleet import KarpenterGpuNodePool, testing
from gpufleet.cluster.client import Forbidden
from gpufleet.core.kube.objects import manifest
from support.fake_cluster import FakeCluster, preview
from support.karpenter import karpenter_deployment

pytestmark = pytest.mark.usefixtures("served_elsewhere")

GPU, SLICE = "nvidia.com/gpu", "nvidia.com/mig-1g.10gb"
MIXED = {"mig": "1g.10gb", "mig_strategy": "mixed"}
OVERLAYS = "/apis/karpenter.sh/v1alpha1/nodeoverlays"
RULE = "karpenter-counts-whole-gpus"


def program(*types, name="gpus", **settings):
    required = {"cluster_name": "prod", "node_role": "Node", "ami_version": "v20260801"}
    settings = {"instance_types": types, "waive": ["efa-missing"], **required, **settings}
    return lambda: KarpenterGpuNodePool(name, **settings)


def specs(result):
    return [it.inputs["spec"] for it in result.of_type("NodeOverlay")]


def capacities(result):
    """Each overlay's capacity, by the number of GPUs and the families that it selects."""
    found = {}
    for spec in specs(result):
        pool, *others = (it["values"] for it in spec["requirements"])
        assert (spec["requirements"][0]["key"], pool) == ("karpenter.sh/nodepool", ["gpus"])
        found[" ".join(value for values in others for value in values)] = spec["capacity"]
    return found


def limits(result):
    return result.one("NodePool").inputs["spec"]["limits"]


@pytest.mark.parametrize(
    ("types", "settings", "expected"),
    [
        (["g6"], {}, {}),
        (["g6.xlarge", "g5.xlarge"], {"sharing": {"mps": 2}}, {"1": 2}),
        (["g6"], {"sharing": 4}, {"1": 4, "4": 16, "8": 32}),
        ([], {"sharing": 3}, {"1": 3, "2": 6, "4": 12, "8": 24}),
        (["g9"], {"sharing": 2, "gpu": "L4"}, {"1": 2, "2": 4, "4": 8, "8": 16}),
        (["p4d", "p5"], {"sharing": "1g.10gb"}, {"1 p5": 7, "8 p4d": 32, "8 p5": 56}),
        (["p5.4xlarge"], {"sharing": {"mig": "3g.40gb", "time_slicing": 3}}, {"1 p5": 6}),
    ],
)
def test_each_kind_of_node_gets_its_count(types, settings, expected):
    result = testing.run(program(*types, **settings))
    assert capacities(result) == {key: {GPU: str(count)} for key, count in expected.items()}
    assert result.findings == []


def test_named_slices_replace_the_whole_gpus_and_get_a_limit_of_their_own():
    result = testing.run(program("p5.48xlarge", sharing=MIXED, gpu_limit=16))
    assert capacities(result) == {"8 p5": {GPU: "0", SLICE: "56"}}
    assert limits(result) == {GPU: 16, SLICE: 112}


def test_two_pools_have_no_overlay_in_common():
    def both():
        program("g6", sharing=2)()
        program("g6", sharing=4, name="gpus-1")()

    names = [it.inputs["metadata"]["name"] for it in testing.run(both).of_type("NodeOverlay")]
    assert len(set(names)) == 6


@pytest.mark.parametrize(
    ("types", "sharing", "limit", "too_large"),
    [
        (["g6"], 4, 8, None),
        (["g6"], 16, 16, None),
        (["p5.48xlarge"], "1g.10gb", 56, None),
        (["g6.xlarge", "g6.12xlarge"], 4, 8, "g6.12xlarge (16)"),
    ],
)
def test_the_limit_counts_shares_and_has_room_for_one_node(types, sharing, limit, too_large):
    result = testing.run(program(*types, sharing=sharing))
    assert limits(result) == {GPU: limit}
    assert [too_large in it.message for it in result.findings] == [True] * bool(too_large)


class WithOverlays(FakeCluster):
    is_forbidden = False

    def get(self, path, **query):
        if path == OVERLAYS and self.is_forbidden:
            raise Forbidden("A permission is missing.")
        return super().get(path) or ({"items": []} if path == OVERLAYS else None)


SHARED = program("g6.xlarge", sharing=16)


@pytest.fixture(scope="module")
def deployed():
    return testing.run(program("g6.xlarge"))


@pytest.mark.parametrize(
    ("kind", "gates", "has_overlay", "said"),
    [
        (WithOverlays, "NodeRepair=false,NodeOverlay=true", True, None),
        (WithOverlays, "NodeRepair=true,NodeOverlay=false", False, "NodeOverlay is off"),
        (WithOverlays, None, True, "cannot find Karpenter's Deployment"),
        (FakeCluster, "NodeRepair=false", False, "no NodeOverlay CRD"),
    ],
)
def test_a_cluster_that_would_not_use_them_gets_none_and_keeps_its_limit(
    deployed, kind, gates, has_overlay, said
):
    cluster = kind.after(deployed).add(*([karpenter_deployment(gates)] if gates else []))
    result = preview(SHARED, deployed, cluster)
    assert (len(specs(result)), limits(result)) == (has_overlay, {GPU: 16 if has_overlay else 8})
    assert [(it.rule, said in it.message) for it in result.findings] == [(RULE, True)] * bool(said)
    assert (result.errors, result.impact) == ([], [])


@pytest.mark.parametrize("trouble", ["is_down", "is_forbidden"])
def test_where_they_cannot_be_read_none_is_added_or_removed(deployed, trouble):
    for before, count in ((deployed, 0), (testing.run(SHARED), 1)):
        cluster = WithOverlays.after(before)
        setattr(cluster, trouble, True)
        result = preview(SHARED, before, cluster)
        assert (len(specs(result)), result.errors) == (count, [])
        assert (RULE in {it.rule for it in result.findings}) == (not count)


@pytest.mark.parametrize(("theirs", "ours"), [({}, 2), ({"weight": 10}, 2), ({"weight": 2}, 3)])
def test_an_overlay_of_the_users_own_never_has_the_same_weight(deployed, theirs, ours):
    own = manifest("karpenter.sh/v1alpha1", "NodeOverlay", "gpus", spec=theirs)
    cluster = WithOverlays.after(deployed).add(own, karpenter_deployment("NodeOverlay=true"))
    result = preview(SHARED, deployed, cluster)
    assert ([it["weight"] for it in specs(result)], result.findings) == ([ours], [])


def test_an_end_to_sharing_removes_them_and_disturbs_nothing():
    result = testing.run(program("g6.xlarge"), against=testing.run(SHARED))
    assert (specs(result), result.impact) == ([], [])
