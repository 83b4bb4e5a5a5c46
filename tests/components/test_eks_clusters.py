"""What a pool does in private subnets, and in clusters that need something before nodes work."""

import pulumi
import pytest

from gpufleet.core.kube.objects import manifest
from sandbox.stand_in.eks_clusters import (
    INTERNET,
    INTRA,
    PRIMARY,
    SUBNETS,
    EksCluster,
    pulumi_eks,
    terraform_aws_eks,
)
from support import assert_refused, summary
from support.ec2_pools import EFA, GROUP, build, launch_settings, run
from support.eks_clusters import preview
from support.fake_cluster import FakeCluster, lines

pytestmark = pytest.mark.usefixtures("served_elsewhere", "scaled_elsewhere")

FIRST, SECOND = SUBNETS
UNFIT = "subnet-unfit"
P5 = EFA | {"subnet_ids": [FIRST]}


def subnets(result):
    return result.one("NodeGroup").inputs["subnetIds"]


def system(kind, name, **pod):
    item = manifest("apps/v1", kind, name, spec={"template": {"spec": pod}})
    item["metadata"]["namespace"] = "kube-system"
    return item


def api_with(*items, is_down=False):
    api = FakeCluster([]).add(*items)
    api.is_down = is_down
    return api


@pytest.mark.parametrize(
    ("cluster", "expected"),
    [
        (EksCluster(), SUBNETS),
        (EksCluster().add_subnets(SUBNETS, INTERNET, gives_address=True), SUBNETS),
        (EksCluster().add_subnets([FIRST], INTERNET, gives_address=True), [SECOND]),
        (EksCluster().add_subnets([FIRST], INTERNET), [SECOND]),
        (EksCluster().add_subnets([SECOND], None), [FIRST]),
        (terraform_aws_eks().with_intra_subnets(), [FIRST]),
        (EksCluster().add_subnets(SUBNETS, None).add_node(PRIMARY), [FIRST]),
    ],
    ids=["nat", "public", "both", "no-address", "no-route", "intra", "endpoints"],
)
def test_a_new_pool_gets_subnets_in_which_a_node_can_start(cluster, expected):
    result = preview(cluster)
    assert (subnets(result), result.findings) == (expected, [])


@pytest.mark.parametrize(
    ("cluster", "settings", "said", "fix"),
    [
        (terraform_aws_eks(0).with_intra_subnets(), {}, "no route", "a NAT gateway"),
        (
            terraform_aws_eks().with_intra_subnets(),
            {"subnet_ids": INTRA},
            "no route",
            f"['{FIRST}']",
        ),
        (EksCluster().add_subnets(SUBNETS, INTERNET), {}, "no public address", "a NAT gateway"),
        (EksCluster().add_subnets([FIRST], INTERNET), P5, "no public address", "one of"),
    ],
)
def test_a_new_pool_is_told_why_no_node_would_start(cluster, settings, said, fix):
    (error,) = preview(cluster, **settings).errors
    assert (error.rule, said in error.message, fix in error.fix) == (UNFIT, True, True)


def test_it_is_only_a_warning_where_the_subnet_may_work_after_all():
    served, blind, made_here = (EksCluster().with_intra_subnets() for _ in range(3))
    served.has_registry_endpoint, blind.denied = True, {"getRouteTables"}
    ours = {"subnet_ids": lambda: pulumi.Output.from_input(INTRA)}
    for result in (preview(served), preview(blind), preview(made_here, **ours)):
        assert (subnets(result), summary(result.findings)) == (
            INTRA,
            [(UNFIT, "warning", "subnet_ids")],
        )


def test_a_deployed_pool_keeps_such_subnets_until_the_edit_replaces_it():
    cluster = EksCluster().with_intra_subnets().add_node(PRIMARY)
    deployed = run(GROUP)
    deployed.one("NodeGroup").inputs["subnetIds"] = INTRA
    kept = preview(cluster, deployed)
    assert ("subnetIds" in kept.one("NodeGroup").ignore_changes, kept.impact) == (True, [])
    assert summary(kept.findings) == [(UNFIT, "warning", "subnet_ids")]
    assert kept.findings[0].fix == f"Set subnet_ids to ['{FIRST}']. That replaces the pool."
    edited = preview(cluster, deployed, subnet_ids=[FIRST])
    assert ([it.effect for it in edited.impact], edited.findings) == (["replaces-pool"], [])


def test_only_a_role_of_our_own_is_at_risk_in_aws_auth():
    (finding,) = preview(pulumi_eks()).findings
    assert (finding.rule, finding.severity) == ("role-only-in-aws-auth", "warning")
    assert preview(pulumi_eks(), node_role_arn="arn:aws:iam::1:role/mapped").findings == []
    both = EksCluster(described={"accessConfigs": [{"authenticationMode": "API_AND_CONFIG_MAP"}]})
    assert preview(both).findings == []


CNI, PROXY = system("DaemonSet", "aws-node"), system("DaemonSet", "kube-proxy")
DNS = system("Deployment", "coredns")
CILIUM = system("DaemonSet", "cilium", volumes=[{"hostPath": {"path": "/etc/cni/net.d"}}])


@pytest.mark.parametrize(
    ("addons", "api", "lacks"),
    [
        ([], api_with(), "vpc-cni, kube-proxy, coredns"),
        (["vpc-cni"], api_with(is_down=True), "kube-proxy, coredns"),
        ([], api_with(CNI, DNS), "kube-proxy"),
        ([], api_with(CNI, PROXY, DNS), None),
        (["coredns"], api_with(CILIUM), None),
        (["vpc-cni", "kube-proxy", "coredns"], api_with(is_down=True), None),
    ],
)
def test_auto_mode_needs_the_networking_addons(addons, api, lacks):
    cluster = EksCluster().with_auto_mode()
    cluster.addons.update(addons)
    for deployed, severity in ((None, "error"), (run(GROUP), "warning")):
        found = preview(cluster, deployed, api=api).findings
        expected = [("auto-mode-lacks-addons", severity, True)] if lacks else []
        assert [(it.rule, it.severity, f"lacks {lacks}." in it.message) for it in found] == expected


def test_auto_mode_is_a_warning_if_nothing_can_be_read():
    cluster = EksCluster(denied={"getAddon"}).with_auto_mode()
    (finding,) = preview(cluster, api=api_with(is_down=True)).findings
    assert (finding.severity, "may lack" in finding.message) == ("warning", True)


def test_a_new_pool_hears_of_an_endpoint_that_may_not_admit_it():
    private, down = EksCluster().with_private_endpoint(), api_with(is_down=True)
    (finding,) = preview(private, api=down).findings
    assert (finding.rule, "inside its VPC" in finding.message) == ("endpoint-restricted", True)
    assert preview(private).findings == preview(private, run(GROUP), api=down).findings == []
    listed = EksCluster().with_vpc_config(publicAccessCidrs=["192.0.2.0/24"])
    assert "NAT gateways" in preview(listed).findings[0].fix
    assert preview(listed.with_vpc_config(endpointPrivateAccess=True)).findings == []


def test_custom_networking_on_p5_needs_efa_on_the_primary_interface():
    env = [{"name": "AWS_VPC_K8S_CNI_CUSTOM_NETWORK_CFG", "value": "true"}]
    api, cluster = (
        api_with(system("DaemonSet", "aws-node", containers=[{"env": env}])),
        EksCluster(),
    )
    rule, deployed = "efa-leaves-no-pod-interface", run(GROUP, **P5)
    assert summary(preview(cluster, api=api, **P5).findings) == [(rule, "error", "efa")]
    assert summary(preview(cluster, deployed, api=api, **P5).findings) == [(rule, "warning", "efa")]
    assert preview(cluster, api=api_with(CNI), **P5).findings == []
    assert preview(cluster, api=api, **P5 | {"instance_types": ["p4d.24xlarge"]}).findings == []

    mended = preview(cluster, deployed, api=api, **P5, efa_on_primary=True)
    assert (mended.findings, lines(mended)) == ([], ["train: rolls its nodes"])
    keys = ("networkCardIndex", "deviceIndex", "interfaceType")
    layout = [tuple(map(it.get, keys)) for it in launch_settings(mended)["networkInterfaces"]]
    assert layout == [(0, 0, "efa"), *((card, 0, "efa-only") for card in range(1, 32))]


@pytest.mark.parametrize("settings", [{}, EFA | {"efa_cards": [1, 2]}])
def test_efa_on_primary_needs_a_device_on_the_first_card(settings):
    assert_refused(
        lambda: build(GROUP, efa_on_primary=True, **settings), "efa_on_primary", "card 0"
    )


@pytest.mark.parametrize("saved_type", ["CUSTOM", None])
def test_a_custom_ami_has_no_type_and_its_deployed_group_stays(saved_type):
    deployed = run(GROUP, ami_id="ami-1")
    assert "amiType" not in deployed.one("NodeGroup").inputs
    deployed.one("NodeGroup").inputs["amiType"] = saved_type
    again = run(GROUP, deployed, ami_id="ami-1")
    group = again.one("NodeGroup")
    assert (again.impact, "amiType" in group.ignore_changes, group.replace_on_changes) == (
        [],
        True,
        (),
    )
