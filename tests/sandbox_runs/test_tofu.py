"""The clouds' inputs, judged by the Terraform providers that Pulumi's wrap."""

import pytest

from gpufleet import AksGpuNodePool, EksClusterAutoscaler, EksGpuNodePool, GcpSpotGpuPool, testing
from sandbox.terraform.translation import TERRAFORM_TYPES
from support import identities

pytestmark = pytest.mark.sandbox

ARM = {"instance_types": ["g5g.xlarge"], "security_group_ids": ["sg-1"]}


def every_kind_of_pool():
    def eks(name, types=("g6.xlarge",), **settings):
        return EksGpuNodePool(name, cluster_name="prod", instance_types=types, **settings)

    def gke(name, machine_type, **settings):
        GcpSpotGpuPool(
            name, cluster_name="prod", location="us-central1", machine_type=machine_type, **settings
        )

    def aks(name, **settings):
        size = "Standard_NC24ads_A100_v4"
        AksGpuNodePool(name, cluster_name="prod", resource_group="ml", vm_size=size, **settings)

    reserved = {"capacity_reservation_id": "cr-0123", "subnet_ids": ["subnet-1"]}
    EksClusterAutoscaler("scaler", pools=[eks("plain"), eks("bare", taints=["a:NoSchedule"])])
    eks(
        "spot",
        ["g5.xlarge", "g6.xlarge"],
        spot=True,
        taints=["a=b:NoExecute", "c:PreferNoSchedule"],
    )
    eks("arm", ["g5g.xlarge"], security_group_ids=["sg-1"], tags={"team": "ml"})
    eks("rocket", image="bottlerocket", node_role_arn="arn:aws:iam::123456789012:role/mine")
    eks("arm-rocket", ["g5g.xlarge"], image="bottlerocket", **reserved)
    eks("block", ["p5.48xlarge"], capacity_block=True, **reserved)
    efa = {"efa": True, "subnet_ids": ["subnet-1"], "local_nvme": True, "node_repair": True}
    key = "arn:aws:kms:us-west-2:123456789012:key/1234abcd-12ab-34cd-56ef-1234567890ab"
    eks("b300", ["p6-b300.48xlarge"], **efa, release_version="1.34.1-20260801", kms_key_arn=key)
    eks("custom", ["p5.48xlarge"], **efa, ami_id="ami-1", max_unavailable="25%", force_update=True)
    eks("joined", ["p5.48xlarge"], **efa, efa_on_primary=True, node_security_group_id="sg-1")
    eks("minimal", update_strategy="minimal", placement_group="near", user_data="#!/bin/sh")
    zone = {"zones": ["us-central1-b"]}
    gke("flex", "a4-highgpu-8g", **zone, flex_start=True, max_run_seconds=3600, rdma=True)
    gke("queued", "a2-highgpu-1g", queued_provisioning=True, local_ssd_count=2, gke_driver="latest")
    gke("near", "g2-standard-8", **zone, placement_policy="near", max_surge=2, auto_upgrade=True)
    group = "/subscriptions/0/resourceGroups/ml/providers"
    aks("a-very-long-name", spot=True, image="azure-linux", sharing=2, taints=["a:NoExecute"])
    aks(
        "x",
        zones=[1],
        image="ubuntu-22.04",
        subnet_id=f"{group}/Microsoft.Network/virtualNetworks/net/subnets/gpus",
        pod_subnet_id=f"{group}/Microsoft.Network/virtualNetworks/net/subnets/pods",
        capacity_reservation_group_id=f"{group}/Microsoft.Compute/capacityReservationGroups/a",
        proximity_placement_group_id=f"{group}/Microsoft.Compute/proximityPlacementGroups/a",
    )
    gke(
        "t4",
        "n1-standard-4",
        gpu_type="nvidia-tesla-t4",
        zones=["us-central1-a"],
        taints=["a:NoExecute"],
    )
    gke(
        "l4",
        "g2-standard-8",
        image="cos",
        spot=False,
        service_account="a@b.iam.gserviceaccount.com",
    )


@pytest.fixture
def resources():
    # Only a tag that a deployed group gains goes on its Auto Scaling group.
    untagged = testing.run(lambda: EksGpuNodePool("arm", cluster_name="prod", **ARM))
    result = testing.run(every_kind_of_pool, against=untagged)
    return [it for it in result.resources if it.type.startswith(("aws:", "azure:", "gcp:"))]


def test_every_kind_of_pool_is_valid(tofu, resources):
    assert {resource.type for resource in resources} == TERRAFORM_TYPES.keys()
    assert tofu.mistakes_in(resources) == []


@pytest.mark.parametrize("stack", ["aks", "eks-training", "gcp-training"])
def test_a_stacks_cloud_inputs_are_valid(tofu, stack):
    made = identities.programs()[stack]().resources
    in_cloud = [it for it in made if it.type.startswith(("aws:", "azure:", "gcp:"))]
    assert in_cloud
    assert tofu.mistakes_in(in_cloud) == []


def test_bad_inputs_are_caught(tofu, resources):
    inputs = {resource.name: resource.inputs for resource in resources}
    inputs["plain-nodes"]["amiType"] = "AL2023_GPU"
    inputs["spot-nodes"]["taints"][0]["effect"] = "NoSchedule"
    inputs["t4-pool"]["nodeConfig"]["onHostMaintenance"] = "TERMINATE"
    inputs["l4-pool"]["autoscaling"]["locationPolicy"] = "NEAREST"
    inputs["b300-template"]["networkInterfaces"][1]["interfaceType"] = "efa_only"
    inputs["x-pool"]["gpuDriver"] = "none"
    found = "\n".join(tofu.mistakes_in(resources))
    for bad in (
        "AL2023_GPU",
        "NoSchedule",
        "on_host_maintenance",
        "NEAREST",
        "efa_only",
        "gpu_driver",
    ):
        assert bad in found
