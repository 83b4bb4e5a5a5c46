"""How many of a pool's GPUs are in use and free, and which drivers its nodes run."""

import pytest

from gpufleet.core.diagnosis.occupancy import Holdings, occupancy_of
from gpufleet.core.kube.labels import LOADED_DRIVER
from gpufleet.core.values import merge
from support.snapshots import node


def gpu_node(name, labels=None, offers=None, **more):
    status = {"allocatable": offers or {"nvidia.com/gpu": "4"}}
    return merge(merge(node(name, labels, offers=()), {"status": status}), more)


def holding(*pods):
    holdings = Holdings()
    holdings.add_pods(
        {
            "spec": {"nodeName": on, "containers": [{"resources": {"limits": limits}}]},
            "status": {"phase": phase},
        }
        for on, limits, phase in pods
    )
    return holdings


def test_pods_that_have_ended_and_network_adapters_do_not_count():
    offers = {"nvidia.com/gpu": "4", "nvidia.com/hostdev": "8"}
    holdings = holding(
        ("a", {"nvidia.com/gpu": "2", "nvidia.com/hostdev": "1"}, "Running"),
        ("a", {"nvidia.com/gpu": "1"}, "Pending"),
        ("a", {"nvidia.com/gpu": "1"}, "Succeeded"),
        ("elsewhere", {"nvidia.com/gpu": "1"}, "Running"),
    )
    assert occupancy_of([gpu_node("a", offers=offers), gpu_node("b")], holdings)[:3] == (3, 5, "")


@pytest.mark.parametrize(
    "change",
    [
        {"spec": {"unschedulable": True}},
        {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}},
        {"status": {"allocatable": {"nvidia.com/gpu": "0"}}},
    ],
)
def test_a_node_that_takes_no_pod_has_nothing_free(change):
    holdings = holding(("a", {"nvidia.com/gpu": "1"}, "Running"))
    assert occupancy_of([gpu_node("a", **change)], holdings)[:2] == (1, 0)


@pytest.mark.parametrize(
    ("labels", "offers", "unit"),
    [
        ({"nvidia.com/gpu.replicas": "4"}, None, "shares"),
        ({"nvidia.com/gpu.replicas": "1"}, None, ""),
        ({"nvidia.com/gpu.product": "NVIDIA-H100-MIG-1g.10gb"}, None, "slices"),
        ({}, {"nvidia.com/mig-1g.10gb": "4"}, "slices"),
        ({}, {"nvidia.com/AD102GL_L40S": "4"}, ""),
    ],
)
def test_shares_and_slices_are_not_called_gpus(labels, offers, unit):
    assert occupancy_of([gpu_node("a", labels, offers)], Holdings())[1:3] == (4, unit)


def test_under_dra_claims_hold_the_gpus_but_monitoring_does_not():
    version = {"attributes": {"driverVersion": {"version": "595.91.7"}}}
    devices = [{"name": f"gpu-{number}", **version} for number in range(3)]
    ours = {"driver": "gpu.nvidia.com", "pool": "a"}
    results = [
        {**ours, "device": "gpu-0"},
        {**ours, "device": "gpu-0"},
        {**ours, "device": "gpu-1", "adminAccess": True},
        {**ours, "device": "gpu-2", "driver": "other.example.com"},
    ]
    holdings = Holdings()
    holdings.add_slices([{"spec": {"nodeName": "a", "pool": {"name": "a"}, "devices": devices}}])
    holdings.add_claims(
        {"status": {"allocation": {"devices": {"results": [it]}}}} for it in results
    )
    assert occupancy_of([node("a", offers=())], holdings) == (1, 2, "", {"595.91.7": 1})


def test_each_driver_version_is_counted():
    parts = zip(("major", "minor", "rev"), ("535", "104", "05"), strict=True)
    older = {f"nvidia.com/cuda.driver.{part}": value for part, value in parts}
    newer = {LOADED_DRIVER: "595.91.07"}
    nodes = [gpu_node("a", older), gpu_node("b", newer), gpu_node("c", newer), gpu_node("d")]
    assert occupancy_of(nodes, Holdings()).drivers == {"535.104.05": 1, "595.91.07": 2}
