"""The AWS and GCP inputs, judged by the Terraform providers that Pulumi's wrap."""

import json
import re
import subprocess

import pytest

from gpufleet import EksGpuNodePool, GcpSpotGpuPool, testing
from sandbox import tools

pytestmark = pytest.mark.sandbox

TERRAFORM_TYPES = {
    "aws:ec2/launchTemplate:LaunchTemplate": "aws_launch_template",
    "aws:eks/nodeGroup:NodeGroup": "aws_eks_node_group",
    "aws:iam/role:Role": "aws_iam_role",
    "aws:iam/rolePolicyAttachment:RolePolicyAttachment": "aws_iam_role_policy_attachment",
    "gcp:container/nodePool:NodePool": "google_container_node_pool",
}


def every_kind_of_pool():
    def eks(name, types=("g6.xlarge",), **settings):
        EksGpuNodePool(name, cluster_name="prod", instance_types=types, **settings)

    def gke(name, machine_type, **settings):
        GcpSpotGpuPool(
            name, cluster_name="prod", location="us-central1", machine_type=machine_type, **settings
        )

    reserved = {"capacity_reservation_id": "cr-0123", "subnet_ids": ["subnet-1"]}
    eks("plain")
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


def in_terraform_names(inputs, block):
    """Pulumi spells names in camelCase and makes repeated blocks plural. Unknown names are kept."""
    blocks, translated = block.get("block_types", {}), {}
    for key, value in inputs.items():
        snake = re.sub(r"[A-Z]", lambda letter: f"_{letter[0].lower()}", key)
        name = (
            snake.removesuffix("s")
            if snake not in blocks and snake.removesuffix("s") in blocks
            else snake
        )
        if name in blocks:
            items = value if isinstance(value, list) else [value]
            translated[name] = [in_terraform_names(item, blocks[name]["block"]) for item in items]
        else:
            translated[name] = value
    return translated


@pytest.fixture(scope="module")
def mistakes_in(tmp_path_factory):
    folder, prefix = tmp_path_factory.mktemp("tofu"), tools.installed(tools.VALIDATORS)

    def tofu(*arguments):
        command = [prefix / "bin/tofu", *arguments]
        env = {"HOME": str(folder), "AWS_EC2_METADATA_DISABLED": "true"}
        return subprocess.run(
            command, cwd=folder, env=env, capture_output=True, text=True, check=False
        ).stdout

    providers = {
        name: {"source": f"registry.terraform.io/hashicorp/{name}"} for name in ("aws", "google")
    }
    (folder / "providers.tf.json").write_text(
        json.dumps({"terraform": {"required_providers": providers}})
    )
    tofu("init", f"-plugin-dir={prefix / 'plugins'}")
    schemas = json.loads(tofu("providers", "schema", "-json"))["provider_schemas"].values()
    blocks = {
        name: item["block"]
        for schema in schemas
        for name, item in schema["resource_schemas"].items()
    }

    def validate(resources):
        document = {}
        for resource in resources:
            kind = TERRAFORM_TYPES[resource.type]
            document.setdefault(kind, {})[resource.name] = in_terraform_names(
                resource.inputs, blocks[kind]
            )
        (folder / "main.tf.json").write_text(json.dumps({"resource": document}, indent=1))
        return [
            f"{d['summary']} {d['detail']}"
            for d in json.loads(tofu("validate", "-json"))["diagnostics"]
        ]

    return validate


@pytest.fixture
def resources():
    return [resource for resource in testing.run(every_kind_of_pool).resources if resource.custom]


def test_every_kind_of_pool_is_valid(mistakes_in, resources):
    assert {resource.type for resource in resources} == TERRAFORM_TYPES.keys()
    assert mistakes_in(resources) == []


def test_bad_inputs_are_caught(mistakes_in, resources):
    inputs = {resource.name: resource.inputs for resource in resources}
    inputs["plain-nodes"]["amiType"] = "AL2023_GPU"
    inputs["spot-nodes"]["taints"][0]["effect"] = "NoSchedule"
    inputs["t4-pool"]["nodeConfig"]["onHostMaintenance"] = "TERMINATE"
    inputs["l4-pool"]["autoscaling"]["locationPolicy"] = "NEAREST"
    found = "\n".join(mistakes_in(resources))
    for bad in ("AL2023_GPU", "NoSchedule", "on_host_maintenance", "NEAREST"):
        assert bad in found
