"""A child that Pulumi replaces or deletes is judged by what it holds, whatever the cause."""

import pytest

import gpufleet
from gpufleet import GpuOperatorRelease, Pool, testing
from support.fake_cluster import FakeCluster, lines, preview, rules

AWS = {"cluster_name": "prod", "instance_types": ["g6.xlarge"]}


def fleet(**protection):
    def program():
        pools = [
            Pool("a", "eks-ubuntu", gpu="L4", **protection),
            Pool("b", "eks-ubuntu", gpu="L4", **protection),
            gpufleet.EksGpuNodePool("group", **AWS, **protection),
            gpufleet.KarpenterGpuNodePool(
                "burst", **AWS, node_role="r", ami_version="v20260801", **protection
            ),
        ]
        GpuOperatorRelease("gpu", pools=pools, cuda_check=True)

    return program


def replacing(name, program, is_gone=False):
    deployed = testing.run(program)
    cluster = FakeCluster.after(deployed)
    if is_gone:
        cluster.revisions = []
        cluster.objects = {k: v for k, v in cluster.objects.items() if "nvidiadrivers" not in k}
    return preview(program, deployed, cluster, replace=[name])


EVICTS, RESTARTS = "evicts its GPU pods", "restarts its operands"
CASES = {
    "gpu-release": [f"a: {EVICTS}", f"b: {EVICTS}", f"burst: {RESTARTS}", f"group: {RESTARTS}"],
    "gpu-nvidiadriver-b": [f"b: {EVICTS}"],
    "group-nodes": ["group: replaces the pool"],
    "group-template": ["group: replaces the pool"],
    "group-role": ["group: replaces the pool"],
    "burst-pool": ["burst: replaces the pool"],
    "gpu-cuda-a": [],
    "nothing": [],
}


@pytest.mark.parametrize("name", CASES)
def test_a_replacement_is_named_and_protection_stops_it(name):
    assert lines(replacing(name, fleet())) == CASES[name]
    stopped = replacing(name, fleet(protect_workloads=True)).errors
    harmed = [line.partition(":")[0] for line in CASES[name] if RESTARTS not in line]
    assert sorted(it.pool for it in stopped if it.rule == "workloads-protected") == harmed


def test_a_child_that_is_not_known_to_be_harmless_may_evict():
    program = fleet(protect_workloads=True)
    attachment = testing.run(program).of_type("RolePolicyAttachment")[0]
    result = replacing(attachment.name, program)
    assert (lines(result), rules(result)) == (
        ["group: may evict its GPU pods"],
        ["workloads-protected"],
    )


@pytest.mark.parametrize("name", ["gpu-namespace", "burst-class"])
def test_an_object_whose_successor_has_its_name_is_never_replaced(name):
    assert rules(replacing(name, fleet())) == ["object-replaced"]


@pytest.mark.parametrize("name", ["gpu-release", "gpu-nvidiadriver-b"])
def test_creating_what_someone_has_deleted_loses_nothing(name):
    assert lines(replacing(name, fleet(protect_workloads=True), is_gone=True)) == []


def test_a_deleted_child_is_judged_too():
    def program(**settings):
        pools = [Pool("a", "openshift", gpu="L4")]
        return lambda: GpuOperatorRelease("gpu", pools=pools, context="c", **settings)

    values = {"driver": {"nvidiaDriverCRD": {"enabled": False}}}
    deployed = testing.run(program(values=values))
    result = testing.run(program(existing_policy=True), against=deployed, raise_on_refusal=False)
    assert lines(result) == [f"a: {EVICTS}"]
    assert result.impact[0].cause == "Pulumi deletes `gpu-clusterpolicy-gpu-cluster-policy`"
