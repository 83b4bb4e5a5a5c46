"""The EC2 pools under the mocks of Pulumi's own guide, which answer no look-up."""

import subprocess
import sys

import pytest

from support import ROOT

PROGRAM = """
import pulumi

class Mocks(pulumi.runtime.Mocks):
    def new_resource(self, args):
        made.append(args.name)
        return f"{args.name}_id", args.inputs

    def call(self, args):
        return {}

made = []
pulumi.runtime.set_mocks(Mocks(), preview=%s)

from support.ec2_pools import EFA, GROUP, KARPENTER, build
from gpufleet import EksClusterAutoscaler, GpuOperatorRelease

@pulumi.runtime.test
def program():
    reserved = {"capacity_reservation_id": "cr-1", "release_version": "1.34.1-20260801"}
    pools = [
        build(GROUP, "plain"),
        build(GROUP, "rocket", image="bottlerocket", security_group_ids=["sg-1"]),
        build(GROUP, "custom", ami_id="ami-1", local_nvme=True, aws_role_arn="arn:aws:iam::1:r"),
        build(GROUP, "train", node_repair=True, **EFA, **reserved),
        build(GROUP, "near", **EFA),
        build(KARPENTER, "elastic"),
        build(KARPENTER, "fast", ami_id="ami-1", **EFA),
        build(KARPENTER, "zonal", zone="us-west-2a", **EFA),
    ]
    GpuOperatorRelease("gpu", pools=pools, alerts=True)
    EksClusterAutoscaler("scaler", pools=pools[:2])

program()
print(*made)
"""


@pytest.mark.parametrize("is_preview", [False, True])
def test_every_kind_of_ec2_pool_is_declared(is_preview):
    # Pulumi's own mocks are global, so they get a process to themselves.
    command = [sys.executable, "-c", PROGRAM % is_preview]
    done = subprocess.run(command, cwd=ROOT / "tests", capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    groups = {f"{name}-nodes" for name in ("plain", "rocket", "custom", "train", "near")}
    pools = {f"{name}-pool" for name in ("elastic", "fast", "zonal")}
    assert {*groups, *pools, "gpu-release", "gpu-monitoring-agent"} <= {*done.stdout.split()}
