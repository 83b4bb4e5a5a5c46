"""What an edit of the quotas does to queues that are running."""

import pulumi
import pytest

from gpufleet import GpuOperatorRelease, GpuQuotas, Pool, testing
from gpufleet.core.kube.objects import CRDS, manifest, name_of
from gpufleet.quotas.changes import quota_in
from gpufleet.quotas.objects import API_VERSION
from support.fake_cluster import FakeCluster, lines, preview, rules
from support.fleets import token_in
from support.workloads import node, pod

QUEUES = f"/apis/{API_VERSION}/clusterqueues"
CRD = f"{CRDS}/clusterqueues.kueue.x-k8s.io"


def fleet(shares, size=1, protect_workloads=None, **more):
    def program():
        settings = {"gpu": "H100", "gpu_count": 8, "protect_workloads": protect_workloads}
        pools = [Pool("train", "kubeadm", max_size=size, **settings)]
        teams = {k: it if isinstance(it, dict) else {"share": it} for k, it in shares.items()}
        GpuQuotas("quotas", pools=pools, teams=teams, context="prod", **more)

    return program


def owning(**gpus):
    return fleet({team: {"gpus": {"train": count}} for team, count in gpus.items()}, reclaim=True)


def running(deployed, waiting=(), **used):
    """The cluster after a run, in which each team holds that many GPUs of `train`."""
    cluster = FakeCluster.after(deployed).add(node("train-0"), pod("llama-0", "train-0"))
    cluster.objects[CRD] = {"spec": {"versions": [{"name": "v1beta2", "served": True}]}}
    for team, count in used.items():
        flavor = {"name": "train", "resources": [{"name": "nvidia.com/gpu", "total": str(count)}]}
        status = {"reservingWorkloads": count, "pendingWorkloads": int(team in waiting)}
        queue = cluster.objects[f"{QUEUES}/{team}"]
        cluster.add({**queue, "status": {**status, "flavorsReservation": [flavor]}})
    return cluster


def queues(result):
    return {name_of(it.inputs): it for it in result.of_type("ClusterQueue")}


EVEN, ON = {"a": 1, "b": 1}, {"reclaim": True}


@pytest.mark.parametrize(
    ("before", "after", "used", "is_stopped"),
    [
        (fleet(EVEN), fleet(EVEN, **ON), {"a": 6, "b": 0}, True),
        (fleet(EVEN), fleet(EVEN, **ON), {"a": 4, "b": 4}, False),
        (fleet(EVEN), fleet(EVEN, **ON), {}, True),
        (fleet(EVEN), fleet({"a": 1, "b": 3}), {"a": 4, "b": 4}, False),
        (fleet(EVEN, **ON), fleet(EVEN, **ON), {"a": 8, "b": 0}, False),
        (fleet(EVEN, **ON), fleet(EVEN), {"a": 8, "b": 0}, False),
        (fleet(EVEN, **ON), fleet({"a": 1, "b": 3}, **ON), {"a": 4, "b": 0}, True),
        (fleet(EVEN, **ON), fleet({"a": 1, "b": 3}, **ON), {"a": 2, "b": 6}, False),
        (fleet(EVEN, **ON), fleet({**EVEN, "c": 2}, **ON), {"a": 4, "b": 0}, True),
        (fleet(EVEN, 2, **ON), fleet(EVEN, 1, **ON), {"a": 8, "b": 0}, True),
        (fleet(EVEN, 1, **ON), fleet(EVEN, 2, **ON), {"a": 8, "b": 0}, False),
        (fleet(EVEN, 2, **ON), fleet(EVEN, 3, **ON), {"a": 16, "b": 0}, True),
        (fleet(EVEN, 2, **ON), fleet(EVEN, 3, **ON), {}, False),
        (owning(a=4, b=0), owning(a=4, b=4), {"a": 8, "b": 0}, True),
        (owning(a=4), owning(a=4, b=4), {"a": 8}, True),
        (fleet(EVEN, **ON), fleet({"b": 1}, **ON), {"a": 8, "b": 0}, False),
        (fleet({"a": 1}, 2, **ON), fleet({"a": 1}, 1, **ON), {"a": 16}, False),
    ],
)
def test_an_edit_is_stopped_only_if_kueue_could_then_evict(before, after, used, is_stopped):
    deployed = testing.run(before)
    result = preview(after, deployed, running(deployed, **used))
    assert rules(result) == ["workloads-protected"] * is_stopped
    assert lines(result) == ["train: may evict its GPU pods"] * is_stopped


def test_a_plan_prints_the_token_that_accepts_that_edit_alone():
    deployed = testing.run(fleet(EVEN))
    token = token_in(" ".join(testing.run(fleet(EVEN, **ON), against=deployed).report.notes))
    cluster = running(deployed, a=8, b=0)
    assert rules(preview(fleet(EVEN, accept=[token], **ON), deployed, cluster)) == []
    other = fleet({"a": 1, "b": 3}, accept=[token], **ON)
    assert rules(preview(other, deployed, cluster)) == ["workloads-protected"]


def test_a_pool_without_protection_is_only_announced():
    deployed = testing.run(fleet(EVEN))
    after = fleet(EVEN, protect_workloads=False, **ON)
    result = preview(after, deployed, running(deployed, a=8, b=0))
    assert (rules(result), lines(result)) == ([], ["train: may evict its GPU pods"])


@pytest.mark.parametrize(
    ("state", "stays"),
    [
        ({"a": 1, "b": 0}, False),
        ({"a": 0, "b": 1}, True),
        ({"a": 8, "b": 0, "waiting": "a"}, True),
        ({"a": 8, "b": 0, "waiting": "b"}, True),
    ],
)
def test_a_removed_teams_queue_is_closed_while_deleting_it_is_unsafe(state, stays):
    deployed = testing.run(fleet(EVEN))
    result = preview(fleet({"a": 1}), deployed, running(deployed, **state))
    assert ("b" in queues(result)) == stays
    assert [name_of(it.inputs) for it in result.of_type("LocalQueue")] == ["a"]
    if stays:
        assert queues(result)["b"].inputs["spec"]["stopPolicy"] == "Hold"
        assert "quotas-queue-b" in queues(result)["a"].depends_on


def test_without_a_cluster_to_read_it_is_closed_in_one_update_and_deleted_in_the_next():
    deployed = testing.run(fleet(EVEN))
    cluster = running(deployed)
    cluster.is_down = True
    closed = preview(fleet({"a": 1}), deployed, cluster)
    assert [*queues(closed)] == ["a", "b"]
    assert [*queues(preview(fleet({"a": 1}), closed, cluster))] == ["a"]


@pytest.mark.parametrize(("loser", "winner"), ["ab", "ba"])
def test_a_queue_grows_only_after_the_other_has_shrunk(loser, winner):
    result = testing.run(fleet({loser: 1, winner: 3}), against=testing.run(fleet(EVEN)))
    assert f"quotas-queue-{loser}" in queues(result)[winner].depends_on
    assert f"quotas-queue-{winner}" not in queues(result)[loser].depends_on


def test_a_retained_queue_gives_up_its_quota_before_it_is_forgotten():
    kept = {"opts": pulumi.ResourceOptions(retain_on_delete=True)}
    deployed = testing.run(fleet(EVEN, **kept))
    result = preview(fleet({"a": 1}, **kept), deployed, running(deployed, a=0, b=0))
    assert not any(quota_in(queues(result)["b"].inputs["spec"]).values())


@pytest.mark.parametrize("child", ["owner-of-queue-a", "flavor-train", "queue-a"])
def test_replacing_what_kueue_holds_on_to_is_refused(child):
    deployed = testing.run(fleet(EVEN))
    result = preview(fleet(EVEN), deployed, running(deployed), replace=[f"quotas-{child}"])
    assert (rules(result), lines(result)) == (["object-replaced"], [])


def test_a_kueue_that_is_too_old_is_named():
    cluster = running(nothing := testing.run(lambda: None))
    cluster.objects[CRD] = {"spec": {"versions": [{"name": "v1beta1", "served": True}]}}
    cluster.objects["/apis/kueue.x-k8s.io"] = {"kind": "APIGroup"}
    (error,) = preview(fleet(EVEN), nothing, cluster).errors
    assert error.rule == "kueue-missing"
    assert "older than 0.15" in error.message


def test_another_stacks_operator_with_dra_is_refused():
    cluster = running(nothing := testing.run(lambda: None))
    cluster.add(manifest("nvidia.com/v1alpha1", "GPUCluster", "gpus"))
    (error,) = preview(fleet(EVEN), nothing, cluster).errors
    assert "operator hands GPUs out by DRA" in error.message


def test_a_pool_described_twice_is_not_taken_for_two_clusters():
    def program(version):
        def pool():
            return Pool(
                "train", "kubeadm", gpu="L4", gpu_count=1, max_size=1, driver_version=version
            )

        GpuOperatorRelease("gpu", pools=[pool()], context="prod")
        GpuQuotas("quotas", pools=[pool()], teams={"a": {"share": 1}}, context="prod")

    deployed = testing.run(lambda: program("580.105.08"))
    result = testing.run(lambda: program("595.91.07"), against=deployed)
    assert lines(result) == ["train: evicts its GPU pods"]
