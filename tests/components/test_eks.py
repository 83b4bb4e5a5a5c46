import json

import pulumi
import pulumi_aws
import pytest

from gpufleet import EksGpuNodePool, testing
from support import assert_refused, refusal

RESERVED = {"capacity_reservation_id": "cr-1", "subnet_ids": ["subnet-1"]}


def pool(name="base", **settings):
    return lambda: EksGpuNodePool(
        name, **{"cluster_name": "prod", "instance_types": ["g6.xlarge"], **settings}
    )


def group(**settings):
    return testing.run(pool(**settings)).one("NodeGroup").inputs


def template(**settings):
    return testing.run(pool(**settings)).one("LaunchTemplate").inputs


def test_the_default_group_is_tainted_and_scales_from_zero():
    resource = testing.run(pool()).one("NodeGroup")
    inputs = resource.inputs
    assert (inputs["amiType"], inputs["capacityType"]) == ("AL2023_x86_64_NVIDIA", "ON_DEMAND")
    assert inputs["scalingConfig"] == {"minSize": 0, "desiredSize": 0, "maxSize": 4}
    assert inputs["taints"] == [
        {"key": "nvidia.com/gpu", "value": "present", "effect": "NO_SCHEDULE"}
    ]
    assert inputs["labels"] == {
        "gpufleet.io/pool": "base",
        "k8s.amazonaws.com/accelerator": "nvidia-l4",
        "nvidia.com/gpu.deploy.container-toolkit": "false",
        "feature.node.kubernetes.io/pci-10de.present": "true",
    }
    assert inputs["subnetIds"] == ["subnet-0a1", "subnet-0b2"]
    assert inputs["launchTemplate"]["version"] == "1"
    assert "diskSize" not in inputs
    assert resource.ignore_changes == ("scalingConfig.desiredSize", "subnetIds")
    assert {"base-worker-policy", "base-pull-policy", "base-cni-policy"} <= set(resource.depends_on)


@pytest.mark.parametrize(
    ("settings", "ami"),
    [
        ({"instance_types": ["g5g.xlarge"]}, "AL2023_ARM_64_NVIDIA"),
        ({"image": "bottlerocket"}, "BOTTLEROCKET_x86_64_NVIDIA"),
        ({"instance_types": ["g9.xlarge"], "gpu": "B300"}, "AL2023_x86_64_NVIDIA"),
        ({"instance_types": ["p6e-gb200.36xlarge"], "gpu": "GB200"}, "AL2023_ARM_64_NVIDIA"),
        (
            {
                "instance_types": ["p7-rubin.48xlarge"],
                "gpu": {"name": "R100", "architecture": "rubin"},
            },
            "AL2023_x86_64_NVIDIA",
        ),
    ],
)
def test_the_image_follows_the_family_and_the_instance_type(settings, ami):
    assert group(**settings)["amiType"] == ami


def test_the_template_has_an_encrypted_disk_and_imdsv2():
    inputs = template()
    (disk,) = inputs["blockDeviceMappings"]
    assert (disk["deviceName"], disk["ebs"]["volumeSize"], disk["ebs"]["encrypted"]) == (
        "/dev/xvda",
        200,
        "true",
    )
    assert inputs["metadataOptions"]["httpTokens"] == "required"
    assert not {"instanceType", "vpcSecurityGroupIds", "iamInstanceProfile"} & inputs.keys()


def test_bottlerocket_keeps_images_on_its_second_disk():
    disks = {
        d["deviceName"]: d["ebs"] for d in template(image="bottlerocket")["blockDeviceMappings"]
    }
    assert [disk["encrypted"] for disk in disks.values()] == ["true", "true"]
    assert disks["/dev/xvdb"]["volumeSize"] == 200


def test_given_security_groups_do_not_displace_the_clusters():
    assert template(security_group_ids=["sg-1"])["vpcSecurityGroupIds"] == ["sg-0c1a57e2", "sg-1"]


def test_a_capacity_block_has_its_type_in_the_template_alone():
    result = testing.run(pool(capacity_block=True, **RESERVED))
    group, template = result.one("NodeGroup").inputs, result.one("LaunchTemplate").inputs
    assert group["capacityType"] == "CAPACITY_BLOCK"
    assert "instanceTypes" not in group
    assert template["instanceType"] == "g6.xlarge"
    assert template["instanceMarketOptions"] == {"marketType": "capacity-block"}


def test_an_ordinary_reservation_needs_only_its_target():
    inputs = template(**RESERVED)
    target = inputs["capacityReservationSpecification"]["capacityReservationTarget"]
    assert target == {"capacityReservationId": "cr-1"}
    assert "instanceMarketOptions" not in inputs


def test_spot_is_asked_for_on_the_group_not_in_the_template():
    assert group(spot=True)["capacityType"] == "SPOT"
    assert "instanceMarketOptions" not in template(spot=True)


def test_a_gpu_slice_tells_the_autoscaler_that_it_has_a_gpu():
    tags = group(instance_types=["g6f.large"])["tags"]
    assert tags["k8s.io/cluster-autoscaler/node-template/resources/nvidia.com/gpu"] == "1"


def test_a_given_role_is_used_and_none_is_made():
    result = testing.run(pool(node_role_arn="arn:aws:iam::1:role/mine"))
    assert result.one("NodeGroup").inputs["nodeRoleArn"] == "arn:aws:iam::1:role/mine"
    assert result.of_type("Role") == result.of_type("RolePolicyAttachment") == []


def test_policies_and_login_follow_the_clusters_partition_and_region():
    class GovCloud(testing.Mocks):
        def call(self, args):
            answer, failures = super().call(args)
            return {**answer, "arn": "arn:aws-us-gov:eks:us-gov-west-1:1:cluster/prod"}, failures

    result = testing.run(
        lambda: pulumi.export("k", pool(aws_profile="gov")().kubeconfig), mocks=GovCloud()
    )
    assert {
        r.inputs["policyArn"].split(":")[1] for r in result.of_type("RolePolicyAttachment")
    } == {"aws-us-gov"}
    login = json.loads(result.outputs["k"])["users"][0]["user"]["exec"]
    assert "--region=us-gov-west-1" in login["args"]
    assert login["env"] == [{"name": "AWS_PROFILE", "value": "gov"}]


def test_the_login_has_the_providers_profile_and_the_given_role():
    def program():
        made = pool(aws_role_arn="arn:role")()
        pulumi.export("default", made.kubeconfig)
        mine = pulumi_aws.Provider("mine", profile="explicit")
        pulumi.export("mine", pool("b", opts=pulumi.ResourceOptions(provider=mine))().kubeconfig)

    outputs = testing.run(program, config={"aws:profile": "ambient"}).outputs
    assert "ambient" in outputs["default"]
    assert "--role-arn=arn:role" in outputs["default"]
    assert "explicit" in outputs["mine"]


def test_identifiers_may_be_outputs():
    def program():
        pool(
            cluster_name=pulumi.Output.from_input("prod"),
            subnet_ids=pulumi.Output.from_input(["s"]),
        )()

    inputs = testing.run(program).one("NodeGroup").inputs
    assert (inputs["clusterName"], inputs["subnetIds"]) == ("prod", ["s"])


def test_what_decides_cannot_be_an_output():
    assert_refused(lambda: pool(spot=pulumi.Output.from_input(True))(), "spot", "plain value")


@pytest.mark.parametrize(
    ("settings", "key", "phrase"),
    [
        (
            {"instance_types": ["m5.large"]},
            "instance_types",
            "not an instance type with an NVIDIA GPU",
        ),
        ({"instance_types": ["g4ad.xlarge"], "gpu": "T4"}, "instance_types", "NVIDIA"),
        ({"instance_types": ["trn1.2xlarge"], "gpu": "T4"}, "instance_types", "NVIDIA"),
        ({"instance_types": ["g6.xlrage"]}, "instance_types", "Did you mean 'g6.xlarge'"),
        ({"instance_types": ["g9.xlarge"]}, "instance_types", "state its gpu"),
        ({"instance_types": ["g5.xlarge", "g5g.xlarge"]}, "instance_types", "one architecture"),
        ({"instance_types": "g6.xlarge"}, "instance_types", "list"),
        ({"instance_types": []}, "instance_types", "at least 1"),
        ({"gpu": "H100"}, "gpu", "it is L4"),
        ({"min_size": 3, "max_size": 2}, "min_size", "above max_size"),
        ({"max_size": 0}, "max_size", "greater than or equal to 1"),
        ({"maxSize": 2}, "maxSize", "Did you mean 'max_size'"),
        ({"image": "al2"}, "image", "'al2023' or 'bottlerocket'"),
        ({"cluster_name": ""}, "cluster_name", "empty"),
        ({"disk_size_gib": 20}, "disk_size_gib", "50"),
        ({"spot": True, **RESERVED}, "spot", "reservation"),
        ({"capacity_reservation_id": "cr-1"}, "subnet_ids", "zone"),
        ({"capacity_block": True}, "capacity_reservation_id", "reservation"),
        ({"labels": {"team": ""}}, "labels", "empty value"),
        ({"labels": {"node-role.kubernetes.io/gpu": "true"}}, "labels", "never join"),
        ({"taints": [f"{'a' * 40}.com/{'b' * 40}:NoSchedule"]}, "taints", "63"),
    ],
)
def test_bad_settings_are_refused(settings, key, phrase):
    assert_refused(pool(**settings), key, phrase)


def test_every_mistake_is_reported_at_once():
    findings = refusal(pool(instance_types=["m5.large"], min_size=9, max_size=2, taints=["x"]))
    assert [finding.key for finding in findings] == ["instance_types", "min_size", "taints"]


@pytest.mark.parametrize(
    ("settings", "has_label"),
    [
        ({"sharing": "1g.10gb"}, True),
        ({"sharing": {"mig": "1g.10gb", "mig_strategy": "mixed"}}, False),
        ({"labels": {"nvidia.com/mig.config": "all-balanced"}}, False),
    ],
)
def test_the_autoscaler_is_told_to_wait_only_for_a_resource_that_will_come(settings, has_label):
    labels = group(instance_types=["p5.48xlarge"], **settings)["labels"]
    assert ("k8s.amazonaws.com/accelerator" in labels) == has_label


@pytest.mark.parametrize(
    ("name", "gpu", "ami"),
    [
        ("p6e-gb200.36xlarge", "GB200", "AL2023_ARM_64_NVIDIA"),
        ("p7-rubin.48xlarge", "Rubin", "AL2023_x86_64_NVIDIA"),
    ],
)
def test_the_newest_families_need_no_description(name, gpu, ami):
    result = testing.run(pool(instance_types=[name]))
    assert (result.pools[0].gpu.name, result.one("NodeGroup").inputs["amiType"]) == (gpu, ami)


def test_a_type_that_a_program_describes_itself_keeps_its_image():
    inputs = group(instance_types=["p7-verarubin.88xlarge"], gpu="B200")
    assert inputs["amiType"] == "AL2023_x86_64_NVIDIA"
