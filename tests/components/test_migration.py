from functools import partial

import pytest

from gpufleet import (
    EksGpuNodePool,
    GpuOperatorRelease,
    GpuOsMigration,
    IbmGpuWorkerPool,
    Pool,
    testing,
)
from support import assert_refused

EKS = partial(EksGpuNodePool, cluster_name="prod", instance_types=["g6.xlarge"])
IBM = partial(
    IbmGpuWorkerPool,
    cluster_name="prod",
    vpc_id="vpc",
    flavor="gx3.16x80.l4",
    zones={"us-south-1": "subnet"},
)
UBUNTU = {"old": Pool("old", "kubeadm", os="ubuntu 22.04"), "new": Pool("new", "kubeadm")}


def program(stage, operator=None, **args):
    def run():
        migration = GpuOsMigration("move", stage=stage, context="prod", **args)
        GpuOperatorRelease("gpu", pools=[migration], context="prod", **(operator or {}))

    return run


@pytest.mark.parametrize(
    ("stage", "groups"),
    [
        ("start", ["old"]),
        ("prepare", ["new", "old"]),
        ("drain", ["new", "old"]),
        ("finish", ["new"]),
    ],
)
def test_each_stage_builds_its_pools_after_the_gate_and_outside_the_migration(stage, groups):
    pools = {"old": partial(EKS, "old"), "new": partial(EKS, "new", image="bottlerocket")}
    result = testing.run(program(stage, **pools))
    built = result.of_type("EksGpuNodePool")
    assert [(pool.name, pool.parent) for pool in built] == [(name, None) for name in groups]
    first = {"old": ("move-gate",), "new": ("move-driver",)}
    assert [pool.depends_on for pool in built] == [first[name] for name in groups]
    assert "move-gate" in result.one("Namespace").depends_on
    assert result.findings == []


@pytest.mark.parametrize(
    ("stage", "labels", "checked"),
    [
        ("start", {"old": {}}, ["old"]),
        ("prepare", {"old": {}, "new": {"operands": "false"}}, ["old"]),
        ("handover", {"old": {"driver": "false"}, "new": {"operands": "true"}}, ["new", "old"]),
        ("drain", {"old": {"driver": "false"}, "new": {"operands": "true"}}, ["new"]),
        ("finish", {"new": {}}, ["new"]),
    ],
)
def test_from_rhel_the_driver_is_handed_over_by_labels(stage, labels, checked):
    pools = {"old": partial(IBM, "old", os="REDHAT_8_64"), "new": partial(IBM, "new")}
    operator = {"values": {"driver": {"nvidiaDriverCRD": {"enabled": False}}}, "cuda_check": True}
    result = testing.run(program(stage, operator, **pools))
    prefix = "nvidia.com/gpu.deploy."
    assert labels == {
        pool.parent: {
            key.removeprefix(prefix): value
            for key, value in pool.inputs["labels"].items()
            if key.startswith(prefix)
        }
        for pool in result.of_type("IbmWorkerPool")
    }
    is_warned = [it.rule for it in result.findings] == ["old-workers-lose-driver"]
    assert is_warned == (stage in ("prepare", "handover"))
    assert "version" not in result.one("ClusterPolicy").inputs["spec"]["driver"]
    assert [run.inputs["pool"] for run in result.of_type("CudaCheck")] == checked


def test_elsewhere_each_pool_has_its_own_driver():
    drivers = testing.run(program("handover", **UBUNTU)).of_type("NVIDIADriver")
    assert [driver.inputs["spec"]["nodeSelector"] for driver in drivers] == [
        {"gpufleet.io/pool": "new"},
        {"gpufleet.io/pool": "old"},
    ]


@pytest.mark.parametrize(
    ("args", "key", "phrase"),
    [
        ({"driver": "shared"}, "driver", "keeps the old OS's image"),
        ({"new": UBUNTU["old"]}, "new", "same name"),
        ({"new": "new"}, "new", "not a pool"),
        ({"new": partial(Pool, "new", "kubeadm")}, "new", "not a pool"),
        ({"new": partial(EKS, "new")}, "pools", "different clusters"),
        ({"new": partial(EKS, "new", min_size=-1)}, "min_size", "-1"),
        ({"old": Pool("old", "kubeadm", workload="vm-passthrough")}, "old", "virtual machines"),
        ({"control_plane_version": 4.2}, "control_plane_version", "quotes"),
    ],
)
def test_what_cannot_work_is_refused(args, key, phrase):
    assert_refused(program("prepare", **UBUNTU | args), key, phrase)


def test_a_misspelt_stage_lists_the_stages():
    assert_refused(program("drained", **UBUNTU), "stage", "'handover', 'drain'")


def test_a_waiver_for_a_pool_of_a_later_stage_only_warns():
    pools = {"old": partial(EKS, "old"), "new": partial(EKS, "new", image="bottlerocket")}
    result = testing.run(program("start", {"waive": ["two-owners:new"]}, **pools))
    assert [(it.key, it.severity) for it in result.findings] == [("waive", "warning")]
