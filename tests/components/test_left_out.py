"""A pool that is in a release's cluster, but not in its `pools`."""

import pulumi
import pytest

from gpufleet import EksGpuNodePool, GcpSpotGpuPool, GpuOperatorRelease, Pool, testing

TAINTED = {"taints": ["team=ml:NoSchedule"]}


def eks(name, cluster_name="prod", **settings):
    return EksGpuNodePool(name, cluster_name=cluster_name, instance_types=["g6.xlarge"], **settings)


def found(program):
    result = testing.run(program, raise_on_refusal=False)
    return {(finding.rule, finding.severity.value, finding.pool) for finding in result.findings}


@pytest.mark.parametrize("is_first", [True, False])
def test_it_is_judged_wherever_it_is_declared(is_first):
    def program():
        steps = [
            lambda: eks("forgotten", **TAINTED),
            lambda: GpuOperatorRelease("gpu", pools=[eks("a")]),
        ]
        for step in steps if is_first else reversed(steps):
            step()

    assert ("operands-blocked-by-taint", "error", "forgotten") in found(program)


def test_it_needs_a_driver_of_its_own():
    def program():
        a, _ = (GcpSpotGpuPool(n, cluster_name="c", machine_type="g2-standard-8") for n in "ab")
        GpuOperatorRelease("gpu", pools=[a])

    assert {(severity, pool) for _, severity, pool in found(program)} == {("error", "b")}


def test_one_that_the_values_suit_draws_only_a_note():
    result = testing.run(lambda: (eks("b"), GpuOperatorRelease("gpu", pools=[eks("a")])))
    assert result.findings == []
    assert "Pool 'b' is not in `pools`" in result.report.notes[-1]


def test_another_clusters_pool_is_not_judged():
    assert not found(
        lambda: (eks("b", "far", **TAINTED), GpuOperatorRelease("gpu", pools=[eks("a")]))
    )
    described = [Pool("a", "kubeadm")]
    assert not found(
        lambda: (eks("b", **TAINTED), GpuOperatorRelease("gpu", pools=described, context="c"))
    )


def test_it_only_warns_if_the_cluster_may_be_another():
    def program():
        eks("b", pulumi.Output.from_input("prod"), **TAINTED)
        GpuOperatorRelease("gpu", pools=[eks("a")])

    assert {(severity, pool) for _, severity, pool in found(program)} == {("warning", "b")}


def test_its_findings_can_be_waived_one_by_one_on_the_release_or_all_at_once_on_the_pool():
    def program(waive=(), on_pool=()):
        eks("b", **TAINTED, waive=on_pool)
        GpuOperatorRelease("gpu", pools=[eks("a")], waive=waive)

    waivers = [f"{rule}:b" for rule, _, _ in found(program)]
    assert waivers
    assert not found(lambda: program(waivers))
    assert not found(lambda: program(on_pool=["pool-left-out"]))


def test_it_gets_none_of_the_daemonsets_that_a_release_runs_for_each_pool():
    def program():
        settings = {"cluster_name": "c", "machine_type": "g2-standard-8", "image": "cos"}
        a, _ = (GcpSpotGpuPool(name, **settings) for name in "ab")
        GpuOperatorRelease("gpu", pools=[a])

    assert found(program) == {("pool-left-out", "error", "b")}
