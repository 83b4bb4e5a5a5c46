"""What follows from `efa`, on a node group and on a Karpenter pool."""

import gzip
import json
from collections import Counter
from importlib.metadata import distribution

import pulumi
import pytest
import yaml

from gpufleet import DevicePluginRelease, GpuOperatorRelease, Pool, testing
from gpufleet.core.catalog.aws_instances import INSTANCES
from gpufleet.core.kube.taints import Taint, untolerated
from gpufleet.eks.efa import TWO_INTERFACES_ON_FIRST_CARD
from support import assert_refused, refusal, summary
from support.ec2_pools import (
    EFA,
    GROUP,
    KARPENTER,
    KINDS,
    build,
    launch_settings,
    requirements,
    run,
)

_FILE = distribution("moto").locate_file("moto/ec2/resources/instance_types.json.gz")
EC2 = {
    name: described
    for name, described in json.loads(gzip.decompress(_FILE.read_bytes())).items()
    if any(gpu["Manufacturer"] == "NVIDIA" for gpu in described.get("GpuInfo", {}).get("Gpus", ()))
}
WITH_EFA = sorted(name for name, it in EC2.items() if it["NetworkInfo"]["EfaSupported"])
RESOURCE = "vpc.amazonaws.com/efa"
RESERVATION = {
    GROUP: {"capacity_reservation_id": "cr-1"},
    KARPENTER: {"capacity_reservation_ids": ["cr-1"]},
}


def test_the_types_whose_first_card_efa_fills_are_those_that_ec2_describes():
    cards = {name: EC2[name]["NetworkInfo"]["NetworkCards"][0] for name in WITH_EFA}
    small = [name for name, card in cards.items() if card["MaximumNetworkInterfaces"] <= 2]
    assert small == [*TWO_INTERFACES_ON_FIRST_CARD]


def layout(settings):
    keys = ("networkCardIndex", "deviceIndex", "interfaceType")
    return [tuple(it[key] for key in keys) for it in settings["networkInterfaces"]]


@pytest.fixture(scope="module", params=KINDS)
def every_type(request):
    """The launch settings and the pool for each type that has EFA."""
    pools = {}

    def program():
        for number, name in enumerate(WITH_EFA):
            settings = EFA | {"instance_types": [name]}
            pools[name] = build(request.param, f"p{number}", **settings)

    result = testing.run(program)
    launched = {it.parent: it.inputs for it in result.of_type("LaunchTemplate")}
    launched |= {it.parent: it.inputs["spec"] for it in result.of_type("EC2NodeClass")}
    return {name: (launched[pool.pool.name], pool) for name, pool in pools.items()}


def test_ec2s_data_has_the_types_that_matter():
    assert {"g4dn.8xlarge", "p5.48xlarge", "p6-b300.48xlarge"} <= set(WITH_EFA)
    assert EC2.keys() <= INSTANCES.keys()


@pytest.mark.xdist_group("every_type")
@pytest.mark.parametrize("name", WITH_EFA)
def test_the_layout_fits_the_types_network_cards(every_type, name):
    (settings, pool), network = every_type[name], EC2[name]["NetworkInfo"]
    cards, interfaces = (
        {it["NetworkCardIndex"]: it for it in network["NetworkCards"]},
        layout(settings),
    )
    assert interfaces[0] == (network["DefaultNetworkCardIndex"], 0, "interface")
    assert len({(card, device) for card, device, _ in interfaces}) == len(interfaces)
    for card, device, kind in interfaces:
        assert kind in cards[card]["InterfaceTypes"]
        assert device < cards[card]["MaximumNetworkInterfaces"]
    efas = Counter(card for card, _, kind in interfaces if kind == "efa-only")
    most = network["EfaInfo"]["MaximumEfaInterfaces"]
    assert list(efas.values()) == [1] * most
    assert pool.resource_limits == {"nvidia.com/gpu": INSTANCES[name].gpu_count, RESOURCE: most}
    assert "cluster" in EC2[name]["PlacementGroupInfo"]["SupportedStrategies"]


def test_the_first_card_of_p6_b300_gets_no_efa(every_type):
    settings, _ = every_type["p6-b300.48xlarge"]
    assert layout(settings) == [(0, 0, "interface"), *((n, 0, "efa-only") for n in range(1, 17))]


def test_each_type_without_efa_or_without_a_disk_is_refused():
    def program():
        for name, described in EC2.items():
            for setting, has_it in (
                ("efa", name in WITH_EFA),
                ("local_nvme", described["InstanceStorageSupported"]),
            ):
                settings = {"subnet_ids": ["subnet-1"], "instance_types": [name], setting: True}
                if not has_it:
                    with pytest.raises(Exception, match=f"{setting}: {name} has no"):
                        build(GROUP, **settings)

    assert testing.run(program).resources == []


def test_every_interface_has_all_the_groups_and_the_template_has_none():
    result = run(GROUP, **EFA, security_group_ids=["sg-1"])
    template, group = launch_settings(result), result.one("SecurityGroup")
    assert "vpcSecurityGroupIds" not in template
    (groups,) = {tuple(it["securityGroups"]) for it in template["networkInterfaces"]}
    assert (groups[:2], len(groups)) == (("sg-0c1a57e2", "sg-1"), 3)
    assert group.name in result.one("LaunchTemplate").depends_on
    everything = [{"protocol": "-1", "fromPort": 0, "toPort": 0, "self": True}]
    assert (group.inputs["ingress"], group.inputs["egress"]) == (everything, everything)
    assert group.inputs["vpcId"] == "vpc-0c1a57e2"
    tags = result.one("NodeGroup").inputs["tags"]
    assert tags[f"k8s.io/cluster-autoscaler/node-template/resources/{RESOURCE}"] == "32"


def test_karpenter_keeps_its_discovered_groups_and_takes_the_zone_from_the_subnet():
    result = run(KARPENTER, **EFA)
    discovered, own = launch_settings(result)["securityGroupSelectorTerms"]
    assert (discovered, own["id"][:3]) == ({"tags": {"karpenter.sh/discovery": "prod"}}, "sg-")
    assert requirements(result)["topology.kubernetes.io/zone"] == ["us-west-2a"]
    by_zone = run(KARPENTER, **EFA | {"subnet_ids": None}, zone="us-west-2c")
    assert requirements(by_zone)["topology.kubernetes.io/zone"] == ["us-west-2c"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_placement_group_is_made_unless_there_is_a_reservation_or_one_is_given(kind):
    def placement(**settings):
        result = run(kind, **EFA, **settings)
        launch = launch_settings(result)
        named = launch.get("placement") or launch.get("placementGroupSelector") or {}
        return [it.inputs["strategy"] for it in result.of_type("PlacementGroup")], [*named.values()]

    strategies, (name,) = placement()
    assert (strategies, name.startswith("train-placement")) == (["cluster"], True)
    assert placement(**RESERVATION[kind]) == ([], [])
    assert placement(**RESERVATION[kind], placement_group="mine") == ([], ["mine"])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("settings", "key", "phrase"),
    [
        ({"subnet_ids": None}, "subnet_ids", "EFA does not cross zones"),
        ({"subnet_ids": ["subnet-1", "subnet-2"]}, "subnet_ids", "one private subnet"),
        ({"instance_types": ["p5.48xlarge", "p5en.48xlarge"]}, "instance_types", "List one type"),
        ({"instance_types": ["g6.xlarge"]}, "efa", "g6.8xlarge"),
        ({"instance_types": ["p6e-gb300.36xlarge"]}, "efa", "efa_cards"),
        ({"instance_types": ["p6-b300.48xlarge"], "efa_cards": [0, 1]}, "efa_cards", "card 0"),
        ({"efa": False, "efa_cards": [0]}, "efa_cards", "without efa"),
    ],
)
def test_bad_settings_are_refused(kind, settings, key, phrase):
    assert_refused(lambda: build(kind, **EFA | settings), key, phrase)


def test_karpenter_needs_a_whole_type():
    for types in ([], ["p5"]):
        settings = EFA | {"instance_types": types}
        assert_refused(lambda it=settings: build(KARPENTER, **it), "instance_types", "one type")


@pytest.mark.parametrize("kind", KINDS)
def test_subnets_that_are_an_output_are_counted_once_they_are_known(kind):
    def program(*subnets):
        return lambda: build(kind, **EFA | {"subnet_ids": pulumi.Output.from_input([*subnets])})

    assert testing.run(program("subnet-1")).findings == []
    assert_refused(program("subnet-1", "subnet-2"), "subnet_ids", "EFA does not cross zones")


def test_a_new_type_states_its_cards():
    new = {"instance_types": ["p9.48xlarge"], "gpu": "B300", "efa_cards": [2, 0]}
    expected = [(0, 0, "interface"), (0, 1, "efa-only"), (2, 0, "efa-only")]
    assert layout(launch_settings(run(GROUP, **EFA | new))) == expected


P5 = {"instance_types": ["p5.48xlarge"]}


@pytest.mark.parametrize(
    ("kind", "settings", "warns"),
    [
        (GROUP, P5 | {"max_size": 16}, True),
        (GROUP, P5 | {"max_size": 1}, False),
        (GROUP, P5 | {"sharing": "1g.10gb"}, False),
        (GROUP, P5 | {"waive": ["efa-missing"]}, False),
        (GROUP, EFA, False),
        (GROUP, {"instance_types": ["g6.12xlarge"]}, False),
        (GROUP, {"instance_types": ["p3.16xlarge"]}, False),
        (KARPENTER, P5 | {"gpu_limit": 16}, True),
        (KARPENTER, {"instance_types": ["p5en"], "gpu_limit": 64}, True),
        (KARPENTER, {"instance_types": ["g6"], "gpu_limit": 64}, False),
        (KARPENTER, {"instance_types": ["p5"], "gpu_limit": 64}, True),
        (KARPENTER, P5, False),
    ],
)
def test_several_large_nodes_without_efa_draw_a_warning(kind, settings, warns):
    assert summary(run(kind, **settings).findings) == [("efa-missing", "warning", "efa")] * warns


def released(kind=GROUP, pool=None, release=GpuOperatorRelease, **settings):
    def program():
        pools = [build(kind, **EFA | (pool or {})), build(kind, "infer")]
        release("gpu", pools=pools, **settings)

    return testing.run(program)


def plugin_of(result):
    return result.one("DaemonSet").inputs["spec"]["template"]["spec"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("release", [GpuOperatorRelease, DevicePluginRelease])
def test_the_plugin_reaches_the_efa_pool_alone_through_all_its_taints(kind, release):
    taints = {"taints": ["team=ml:NoSchedule"], "upcoming_taints": ["soon:NoExecute"]}
    result = released(kind, taints, release)
    (train, infer), pod = result.pools, plugin_of(result)
    assert result.findings == []
    assert pod["nodeSelector"].items() <= train.node_labels.items()
    assert not pod["nodeSelector"].items() <= infer.node_labels.items()
    assert untolerated([*train.taints, Taint.parse("soon:NoExecute")], pod["tolerations"]) == []


def test_the_plugin_is_the_one_in_awss_chart(upstream):
    values = yaml.safe_load((upstream / "efa/values-v0.5.30.yaml").read_text())
    (container,) = plugin_of(released())["containers"]
    assert container["image"] == "{repository}:{tag}".format(**values["image"])
    assert container["securityContext"].items() <= values["securityContext"].items()
    assert container["resources"] == values["resources"]


def test_the_plugin_comes_from_the_registry_or_from_a_given_image_or_not_at_all():
    pod = plugin_of(released(registry="mirror.test/gpu", image_pull_secrets=["mine"]))
    assert pod["containers"][0]["image"] == "mirror.test/gpu/eks/aws-efa-k8s-device-plugin:v0.5.20"
    assert pod["imagePullSecrets"] == [{"name": "mine"}]
    own = plugin_of(released(registry="mirror.test", efa_plugin_image="own.test/efa:1"))
    assert own["containers"][0]["image"] == "own.test/efa:1"
    assert released(existing_efa_plugin=True).of_type("DaemonSet") == []


@pytest.mark.parametrize(
    ("version", "is_turned_off"),
    [("v25.10.1", False), ("v26.3.0", True), ("v26.3.2", True), ("v26.3.3", False)],
)
def test_a_gpu_plugin_that_would_hand_out_the_efas_is_told_not_to(version, is_turned_off):
    result = released(chart_version=version)
    expected = [{"name": "MOFED_ENABLED", "value": "false"}] * is_turned_off
    assert result.values.get("devicePlugin", {}).get("env", []) == expected
    assert {it.rule for it in result.findings} <= {"chart-out-of-support", "security-bulletin"}


def test_a_described_pool_gets_the_plugin_too_but_only_on_eks():
    def program(platform):
        return lambda: GpuOperatorRelease(
            "gpu", pools=[Pool("a", platform, efa_count=4)], context="c"
        )

    assert testing.run(program("eks-al2023")).one("DaemonSet")
    assert [it.key for it in refusal(program("kubeadm"))] == ["efa_count"]


def test_turning_efa_off_on_karpenter_takes_the_plugin_from_running_nodes():
    without = EFA | {"efa": False}
    assert run(KARPENTER, run(KARPENTER, **without), **EFA).impact == []
    (impact,) = run(KARPENTER, run(KARPENTER, **EFA), **without, waive=["efa-group-in-use"]).impact
    assert impact.effect == "restarts-operands"


@pytest.mark.parametrize(
    ("edit", "deleted"),
    [
        ({"subnet_ids": ["subnet-2"]}, None),
        ({"zone": "us-west-2a"}, None),
        ({"zone": "us-west-2b"}, "the placement group of"),
        (RESERVATION[KARPENTER], "the placement group of"),
        ({"placement_group": "mine"}, "the placement group of"),
        ({"efa": False}, "the security group and the placement group"),
    ],
)
def test_karpenter_refuses_to_delete_a_group_that_its_nodes_may_be_in(edit, deleted):
    before = run(KARPENTER, **EFA)
    errors = testing.run(
        lambda: build(KARPENTER, **EFA | edit), against=before, raise_on_refusal=False
    ).errors
    assert [deleted in it.message for it in errors] == ([True] if deleted else [])
    assert run(KARPENTER, before, **EFA | edit, waive=["efa-group-in-use"]).findings == []


class PublicSubnets(testing.Mocks):
    def call(self, args):
        if args.token == "aws:ec2/getSubnets:getSubnets":
            self.filters = {it["name"]: it["values"] for it in args.args["filters"]}
            return {"ids": ["subnet-1"]}, []
        return super().call(args)[0] | {"mapPublicIpOnLaunch": True}, []


@pytest.mark.parametrize(
    ("kind", "settings", "filters"),
    [
        (GROUP, {}, None),
        (KARPENTER, {}, None),
        (KARPENTER, {"zone": "us-west-2a"}, {"subnet-id": ["subnet-1"]}),
        (
            KARPENTER,
            {"zone": "us-west-2a", "subnet_ids": None},
            {"tag:karpenter.sh/discovery": ["prod"]},
        ),
    ],
)
def test_a_public_subnet_is_refused_before_anything_is_made(kind, settings, filters):
    def attempt(**more):
        return testing.run(
            lambda: build(kind, **EFA | settings | more), mocks=mocks, raise_on_refusal=False
        )

    mocks = PublicSubnets()
    result = attempt()
    assert [it.rule for it in result.errors] == ["efa-subnet-is-public"]
    assert result.resources == []
    if filters:
        public = {"availability-zone": ["us-west-2a"], "map-public-ip-on-launch": ["true"]}
        assert mocks.filters == public | filters
    assert attempt(waive=["efa-subnet-is-public"]).findings == []


def test_a_reserved_karpenter_pool_with_efa_falls_back_only_if_it_is_told_to():
    def kinds(**settings):
        result = run(KARPENTER, **EFA, **RESERVATION[KARPENTER], **settings)
        return requirements(result)["karpenter.sh/capacity-type"]

    assert kinds() == ["reserved"]
    assert kinds(capacity_types=["on-demand"]) == ["reserved", "on-demand"]
