"""A node that offers fewer GPUs than it has, and the many that only seem to."""

import pytest

from support.snapshots import GKE, assert_healthy, assert_link, examine, node, severities

P5 = "type=p5.48xlarge"


def counted(resources, words="", more=None):
    """:param resources: Each as name=allocatable/capacity. `words` are labels under nvidia.com/."""
    pairs = (word.split("=") for word in words.split())
    kind = "node.kubernetes.io/instance-type"
    labels = {kind if key == "type" else f"nvidia.com/{key}": value for key, value in pairs}
    built = node(labels=labels | (more or {}))
    counts = {
        f"nvidia.com/{name}": both.split("/")
        for name, both in (r.split("=") for r in resources.split())
    }
    built["status"]["allocatable"] = {name: both[0] for name, both in counts.items()}
    built["status"]["capacity"] = {name: both[-1] for name, both in counts.items()}
    return built


@pytest.mark.parametrize(
    ("resources", "labels", "severity", "phrase"),
    [
        ("gpu=1/8", "", "error", "Only 1 of its 8 nvidia.com/gpu is allocatable"),
        ("gpu=7/8", f"{P5} gpu.count=8", "error", "Only 7 of its 8"),
        ("gpu.shared=875/1k", "", "error", "875 of its 1000"),
        ("gpu=4 mig-1g.10gb=21/28", "", "error", "21 of its 28 nvidia.com/mig-1g.10gb"),
        ("gpu=1", "gpu.count=8", "warning", "1 of the 8 nvidia.com/gpu"),
        ("gpu=7", f"{P5} gpu.count=7", "warning", "7 of the 8 GPUs that a p5.48xlarge has"),
        ("gpu=1", "type=a2-highgpu-4g", "warning", "1 of the 4 GPUs"),
        ("gpu=1", "type=Standard_NC48ads_A100_v4", "warning", "1 of the 2 GPUs"),
        ("gpu=28", "gpu.count=8 gpu.replicas=4", "warning", "7 of the 8"),
        ("gpu.shared=28", f"{P5} gpu.count=7 gpu.replicas=4", "warning", "7 of the 8"),
        ("gpu=49", "gpu.count=56 gpu.product=H100-MIG-1g.10gb", "warning", "49 of the 56"),
        ("mig-1g.10gb=7", "gpu.count=2 mig-1g.10gb.count=14", "warning", "7 of the 14"),
    ],
)
def test_a_node_that_lacks_gpus_is_not_working(resources, labels, severity, phrase):
    diagnosis = examine(counted(resources, labels))
    assert_link(diagnosis, severity, "gpus-missing", phrase)
    assert [(pool.working, pool.broken_link) for pool in diagnosis.pools] == [(0, "gpus-missing")]


@pytest.mark.parametrize(
    ("resources", "labels"),
    [
        ("gpu=8", f"{P5} gpu.count=8 gpu.replicas=1"),
        ("gpu=32", f"{P5} gpu.count=8 gpu.replicas=4"),
        ("gpu=32", P5),
        ("gpu=0/8 gpu.shared=32", f"{P5} gpu.count=8 gpu.replicas=4"),
        ("gpu=8", f"{P5} gpu.count=8 gpu.replicas=4"),
        ("gpu=56", f"{P5} gpu.count=56 gpu.product=H100-MIG-1g.10gb"),
        ("gpu=0/8 mig-3g.40gb=16", f"{P5} gpu.count=8 gpu.replicas=0 mig-3g.40gb.count=16"),
        ("gpu=6 mig-7g.80gb=1", f"{P5} gpu.count=8 mig-7g.80gb.count=1"),
        ("gpu=4", f"{P5} gpu.count=8 mig.config=half-enabled"),
        ("gpu=8", f"{P5} gpu.count=56 gpu.product=H100-MIG-1g.10gb mig.config.state=pending"),
        ("gpu=1", "type=g6f.large gpu.count=1"),
        ("gpu=1", "type=unheard-of gpu.count=many"),
    ],
)
def test_sharing_and_mig_are_no_shortage(resources, labels):
    diagnosis = examine(counted(resources, labels))
    assert "gpus-missing" not in severities(diagnosis)
    assert [pool.working for pool in diagnosis.pools] == [1]


def test_a_host_for_vms_is_judged_by_its_capacity_alone():
    def host(resources):
        labels = f"{P5} gpu.count=8 gpu.workload.config=vm-passthrough"
        spec = {"sandboxWorkloads": {"enabled": True}}
        return examine(counted(resources, labels), spec=spec, running=["nvidia-sandbox-validator"])

    assert_healthy(host("gpu=0/8 GH100_H100=2"))
    assert_link(host("GH100_H100=2/8"), "error", "gpus-missing")


def test_gkes_own_sharing_does_not_hide_a_shortage():
    shared = {"cloud.google.com/gke-max-shared-clients-per-gpu": "4"}
    for offered, is_short in ((16, False), (12, True)):
        found = severities(examine(counted(f"gpu={offered}", "type=a2-highgpu-4g", shared)))
        assert ("gpus-missing" in found) is is_short


def test_it_can_be_waived():
    assert_healthy(examine(counted("gpu=1/8"), waive=["gpus-missing:gpus"]))


def test_the_gpus_that_are_left_still_disprove_a_prediction():
    found = severities(examine(counted("gpu=7/8", more=GKE)))
    assert (found["gpus-missing"], found["wrong-config-source"]) == ("error", "warning")
