import pytest

from gpufleet import IbmGpuWorkerPool, testing
from support import assert_refused

ARGS = {
    "cluster_name": "prod",
    "vpc_id": "vpc-1",
    "flavor": "gx3.16x80.l4",
    "zones": {"us-south-1": "subnet-1"},
}


def program(**args):
    return lambda: IbmGpuWorkerPool("gpu", **ARGS | args)


@pytest.mark.parametrize(
    ("flavor", "gpu", "count"),
    [
        ("gx3.16x80.l4", "L4", 1),
        ("gx3.64x320.4l4", "L4", 4),
        ("gx3.48x240.2l40s", "L40S", 2),
        ("gx3d.48x240.2a100p", "A100-80GB", 2),
        ("gx3d.160x1792.8h200", "H200", 8),
        ("gx4d.232x3840.8b300", "B300", 8),
    ],
)
def test_the_flavor_gives_the_gpus(flavor, gpu, count):
    (pool,) = testing.run(program(flavor=flavor)).pools
    assert (pool.gpu.name, pool.gpu_count, pool.os) == (gpu, count, "rhcos")


def test_a_newer_flavor_takes_its_gpu_from_the_user():
    (pool,) = testing.run(program(flavor="gx4d.232x3840.8b300", gpu="B300")).pools
    assert (pool.gpu.name, pool.gpu_count) == ("B300", 8)
    (pool,) = testing.run(program(flavor="gx5.232x3840.4r100", gpu="Rubin")).pools
    assert (pool.gpu.name, pool.gpu_count) == ("Rubin", 4)


def test_a_known_flavor_refuses_another_gpu():
    assert_refused(program(flavor="gx4d.232x3840.8b300", gpu="B200"), "gpu", "has the B300")


def test_labels_taints_and_the_key_reach_the_resource_in_ibms_form():
    result = testing.run(program(api_key="k3y", taints=["team:NoExecute"], sharing=2))
    inputs = result.one("IbmWorkerPool").inputs
    assert inputs["taints"] == {"nvidia.com/gpu": "present:NoSchedule", "team": ":NoExecute"}
    assert inputs["labels"] == {
        "gpufleet.io/pool": "gpu",
        "nvidia.com/device-plugin.config": "time-slicing-2",
    }
    assert "k3y" not in repr(result.resources)


def test_two_stacks_do_not_name_the_same_worker_pool():
    names = {
        testing.run(program(), stack=stack).one("IbmWorkerPool").inputs["new_name"]
        for stack in ("dev", "dev", "prod")
    }
    assert len(names) == 2


@pytest.mark.parametrize(
    ("args", "key", "phrase"),
    [
        ({"flavor": "bx2.4x16"}, "flavor", "has no GPU"),
        ({"flavor": "gx3d.160x1792.8gaudi3"}, "flavor", "not NVIDIA's"),
        ({"flavor": "gx3d.208x1792.8mi300x"}, "flavor", "not NVIDIA's"),
        ({"flavor": "gx3-16x80x1l4"}, "flavor", "not a worker flavor"),
        ({"flavor": "gx3.16x80.l5"}, "flavor", "state the model in gpu"),
        ({"gpu": "T4"}, "gpu", "has the L4"),
        ({"os": "rhcos"}, "os", "RHCOS"),
        ({"zones": {}}, "zones", "no workers"),
        ({"zones": {"dal10": "s"}}, "zones", "not a VPC zone"),
        ({"zones": {"us-south-1": "s", "eu-de-1": "t"}}, "zones", "different regions"),
        ({"taints": ["a:NoSchedule", "a:NoExecute"]}, "taints", "one taint for each key"),
        ({"endpoint": "http://containers.invalid"}, "endpoint", "https"),
        ({"iam_endpoint": "https://me:pw@iam.invalid"}, "iam_endpoint", "no login"),
    ],
)
def test_what_cannot_work_is_refused(args, key, phrase):
    assert_refused(program(**args), key, phrase)
