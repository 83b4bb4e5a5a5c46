"""The disk that an empty node group tells an autoscaler about."""

import gzip
import json
from importlib.metadata import distribution

import pytest

from gpufleet.core.catalog.aws_instances import INSTANCES
from gpufleet.eks.disk import LOCAL_DISK_GB
from support.ec2_pools import GROUP, run

TAG = "k8s.io/cluster-autoscaler/node-template/resources/ephemeral-storage"


@pytest.mark.parametrize(
    ("settings", "offered"),
    [
        ({}, "175Gi"),
        ({"image": "bottlerocket", "disk_size_gib": 1000}, "881Gi"),
        ({"local_nvme": True, "instance_types": ["g6.2xlarge", "g6.xlarge"]}, "204Gi"),
        ({"local_nvme": True, "instance_types": ["g9.xlarge"], "gpu": "L4"}, None),
        ({"tags": {TAG: "100Gi"}}, "100Gi"),
    ],
)
def test_a_group_states_what_its_smallest_node_can_allocate(settings, offered):
    assert run(GROUP, **settings).one("NodeGroup").inputs["tags"].get(TAG) == offered


def test_the_local_disks_are_those_in_ec2s_own_descriptions():
    file = distribution("moto").locate_file("moto/ec2/resources/instance_types.json.gz")
    described = json.loads(gzip.decompress(file.read_bytes()))
    disks = {name: described.get(name, {}).get("InstanceStorageInfo") for name in INSTANCES}
    assert {name: it["TotalSizeInGB"] for name, it in disks.items() if it} == LOCAL_DISK_GB
