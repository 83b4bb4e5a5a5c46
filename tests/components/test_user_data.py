"""What an EC2 node boots with: local disks, a custom AMI, more user data and a KMS key."""

import tomllib
from email import message_from_string
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText

import jsonschema
import pulumi
import pytest
import yaml

from gpufleet import testing
from gpufleet.testing import clouds
from support import assert_refused, refusal
from support.ec2_pools import GROUP, KARPENTER, KINDS, build, launch_settings, run, user_data

NODE_CONFIG = "application/node.eks.aws"
SCRIPT = "#!/bin/bash\nFrom here, grüße\n"
OWN_CONFIG = """\
apiVersion: node.eks.aws/v1alpha1
kind: NodeConfig
spec: {kubelet: {flags: [--max-pods=50]}}
"""
MIME = f"""\
MIME-Version: 1.0
Content-Type: multipart/mixed; boundary="//"

--//
Content-Type: {NODE_CONFIG}

{OWN_CONFIG}
--//
Content-Type: text/x-shellscript

{SCRIPT}
--//--
"""
KEY = "arn:aws:kms:us-west-2:123456789012:key/1"


def parts(text):
    whole = message_from_string(text)
    assert (whole.get_content_type(), whole["MIME-Version"]) == ("multipart/mixed", "1.0")
    assert not any(part.defects for part in whole.walk())
    return [(part.get_content_type(), part.get_payload()) for part in whole.get_payload()]


def node_configs(text):
    return [yaml.safe_load(body) for kind, body in parts(text) if kind == NODE_CONFIG]


def closed(schema):
    """A CRD drops an unknown field in silence, and so would hide a misspelt one."""
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(value) for key, value in schema.items()}
    return inner | ({"additionalProperties": False} if "properties" in schema else {})


@pytest.fixture(scope="module")
def validator(upstream):
    crd = yaml.safe_load((upstream / "crds/node.eks.aws_nodeconfigs.yaml").read_text())
    return jsonschema.Draft7Validator(
        closed(crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"])
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"local_nvme": True},
        {"ami_id": "ami-1"},
        {"ami_id": "ami-1", "local_nvme": True, "user_data": MIME, "labels": {"a": "010"}},
    ],
)
def test_every_node_config_is_valid(validator, settings):
    configs = node_configs(user_data(run(GROUP, **settings)))
    assert configs
    for config in configs:
        assert (config["apiVersion"], config["kind"]) == ("node.eks.aws/v1alpha1", "NodeConfig")
        validator.validate(config)
    assert not validator.is_valid({"spec": {"instance": {"localstorage": {}}}})


@pytest.mark.parametrize("kind", KINDS)
def test_a_pool_that_asks_for_nothing_has_no_user_data(kind):
    assert user_data(run(kind)) is None


def test_local_disks_become_one_array_on_either_image():
    (config,) = node_configs(user_data(run(GROUP, local_nvme=True)))
    assert config["spec"] == {"instance": {"localStorage": {"strategy": "RAID0"}}}
    extra = "[settings.kubernetes]\nmax-pods = 50"
    text = user_data(run(GROUP, local_nvme=True, image="bottlerocket", user_data=extra))
    settings = tomllib.loads(text)["settings"]
    (command,) = settings["bootstrap-commands"].values()
    folders = "/var/lib/containerd /var/lib/kubelet /var/log/pods"
    assert [" ".join(words) for words in command.pop("commands")] == [
        "apiclient ephemeral-storage init",
        f"apiclient ephemeral-storage bind --dirs {folders}",
    ]
    assert command == {"mode": "always", "essential": True}
    assert settings["kubernetes"] == {"max-pods": 50}


@pytest.mark.parametrize("image", ["al2023", "bottlerocket"])
def test_karpenter_sets_up_the_local_disks_itself(image):
    spec = launch_settings(run(KARPENTER, local_nvme=True, image=image))
    assert (spec["instanceStorePolicy"], spec.get("userData")) == ("RAID0", None)


def test_a_custom_ami_is_told_how_to_join_and_registers_with_its_labels_and_taints():
    result = run(GROUP, ami_id="ami-1", taints=["team=ml:NoSchedule"])
    (config,), (pool,) = node_configs(user_data(result)), result.pools
    assert config["spec"]["cluster"] == {
        "name": "prod",
        "apiServerEndpoint": "https://prod.cluster.invalid",
        "certificateAuthority": "Y2E=",
        "cidr": "172.20.0.0/16",
    }
    flags = dict(flag.split("=", 1) for flag in config["spec"]["kubelet"]["flags"])
    assert dict(it.split("=") for it in flags["--node-labels"].split(",")) == pool.node_labels
    assert set(flags["--register-with-taints"].split(",")) == set(map(str, pool.taints))
    assert launch_settings(result)["imageId"] == "ami-1"
    assert "amiType" not in result.one("NodeGroup").inputs


def test_on_an_ipv6_cluster_the_service_range_is_the_ipv6_one():
    class Ipv6(testing.Mocks):
        def call(self, args):
            answer, failures = super().call(args)
            if args.token == clouds.EKS_CLUSTER:
                ranges = {"serviceIpv4Cidr": "", "serviceIpv6Cidr": "fd00::/108"}
                answer["kubernetesNetworkConfigs"] = [ranges]
            return answer, failures

    result = testing.run(lambda: build(GROUP, ami_id="ami-1"), mocks=Ipv6())
    assert node_configs(user_data(result))[0]["spec"]["cluster"]["cidr"] == "fd00::/108"


def test_karpenter_is_told_the_family_of_a_custom_ami():
    spec = launch_settings(run(KARPENTER, ami_id="ami-1"))
    assert (spec["amiFamily"], spec["amiSelectorTerms"]) == ("AL2023", [{"id": "ami-1"}])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (SCRIPT, [("text/x-shellscript", SCRIPT)]),
        (
            "#cloud-config\npackages: [jq]",
            [("text/cloud-config", "#cloud-config\npackages: [jq]\n")],
        ),
        (OWN_CONFIG, [(NODE_CONFIG, OWN_CONFIG)]),
        (MIME, [(NODE_CONFIG, OWN_CONFIG), ("text/x-shellscript", SCRIPT)]),
        (
            "#!/bin/sh\n--//\n--gpufleet--\n",
            [("text/x-shellscript", "#!/bin/sh\n--//\n--gpufleet--\n")],
        ),
    ],
)
def test_each_form_of_user_data_arrives_whole_however_it_was_saved(kind, given, expected):
    clean = user_data(run(kind, user_data=given))
    assert parts(clean) == expected
    from_windows = "\ufeff\r\n" + given.replace("\n", "\r\n") + "\r\n"
    assert user_data(run(kind, user_data=from_windows)) == clean


@pytest.mark.parametrize("kind", KINDS)
def test_an_encoded_part_is_decoded_because_karpenter_would_not(kind):
    given = MIMEMultipart(_subparts=[MIMEText(SCRIPT, "x-shellscript", "utf-8")]).as_string()
    text = user_data(run(kind, user_data=given))
    assert (parts(text), "base64" in text) == ([("text/x-shellscript", SCRIPT)], False)


def test_the_same_text_as_a_secret_is_no_change():
    deployed, same = run(GROUP, user_data=SCRIPT), SCRIPT.rstrip()
    result = testing.run(
        lambda: build(GROUP, user_data=pulumi.Output.secret(same)), against=deployed
    )
    assert result.impact == []


@pytest.mark.parametrize("content", [None, "", {"a": "b"}])
def test_an_output_that_holds_no_text_is_refused(content):
    def program():
        build(GROUP, user_data=pulumi.Output.from_input(content))

    assert_refused(program, "user_data", "empty, or is not text")


def test_the_users_node_config_comes_last_so_that_it_wins():
    ours, theirs = node_configs(user_data(run(GROUP, local_nvme=True, user_data=OWN_CONFIG)))
    assert ([*ours["spec"]], [*theirs["spec"]]) == (["instance"], ["kubelet"])


@pytest.mark.parametrize("kind", KINDS)
def test_secret_user_data_stays_secret(kind):
    result = testing.run(lambda: build(kind, user_data=pulumi.Output.secret("#!/bin/sh\nhunter2")))
    assert user_data(result) == testing.SECRET
    assert "hunter2" not in str(result.components)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("as_given", [str, pulumi.Output.secret], ids=["plain", "output"])
@pytest.mark.parametrize(
    ("image", "text", "phrase"),
    [
        ("al2023", "echo hunter2", "starts with #!"),
        ("al2023", "kind: NodeConfig # hunter2", "node.eks.aws/v1alpha1"),
        ("al2023", MIME.replace("--//--", "hunter2"), "not a whole one"),
        ("al2023", "#!/bin/sh\n" + "hunter2\n" * 3000, "EC2 takes 16,384"),
        ("bottlerocket", "#!/bin/sh\necho hunter2", "not valid TOML"),
        ("bottlerocket", "[kubernetes]\ntoken = 'hunter2'", "under `settings`"),
    ],
    ids=["no-shebang", "no-version", "cut-mime", "too-long", "no-toml", "no-settings"],
)
def test_user_data_that_a_node_would_ignore_is_refused_unquoted(
    kind, as_given, image, text, phrase
):
    (finding,) = refusal(lambda: build(kind, image=image, user_data=as_given(text)))
    assert (finding.key, phrase in str(finding)) == ("user_data", True)
    assert "hunter2" not in str(finding)


@pytest.mark.parametrize("kind", KINDS)
def test_the_key_encrypts_both_of_bottlerockets_disks(kind):
    disks = launch_settings(run(kind, image="bottlerocket", kms_key_arn=KEY))["blockDeviceMappings"]
    assert [it["ebs"].get("kmsKeyId") or it["ebs"]["kmsKeyID"] for it in disks] == [KEY, KEY]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("settings", "key", "phrase"),
    [
        ({"ami_id": "ami-1", "image": "bottlerocket"}, "ami_id", "based on AL2023"),
        ({"ami_id": "my-image"}, "ami_id", "not an AMI's ID"),
        ({"kms_key_arn": "alias/ebs"}, "kms_key_arn", "whole ARN"),
        ({"local_nvme": True, "instance_types": ["g5g.xlarge"]}, "local_nvme", "no local disk"),
    ],
)
def test_bad_settings_are_refused(kind, settings, key, phrase):
    assert_refused(lambda: build(kind, **settings), key, phrase)
