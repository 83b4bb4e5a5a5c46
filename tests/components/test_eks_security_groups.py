"""Which security groups a pool's nodes get, in clusters that the common tools have made."""

import pulumi
import pytest

from gpufleet import testing
from sandbox.stand_in.eks_clusters import (
    CONTROL_PLANE,
    NODES,
    PRIMARY,
    EksCluster,
    eksctl,
    pulumi_eks,
    terraform_aws_eks,
)
from support import assert_refused, saved_states, summary
from support.ec2_pools import EFA, GROUP, build, launch_settings, run
from support.eks_clusters import InCluster, preview, without_record
from support.fake_cluster import lines, unknown
from support.identities import run_stack

pytestmark = pytest.mark.usefixtures("served_elsewhere", "scaled_elsewhere")

KEY, OTHER = "node_security_group_id", "sg-0f0"
UNCLEAR, UNFIT = "security-group-unclear", "security-group-unfit"
ROLE = {"node_role_arn": "arn:aws:iam::123456789012:role/nodes"}


def in_(cluster, deployed=None, **settings):
    return preview(cluster, deployed, **ROLE | settings)


def groups(result):
    return launch_settings(result).get("vpcSecurityGroupIds")


def with_second_group(cluster):
    cluster.add_group(CONTROL_PLANE, admits=[NODES, OTHER], is_tagged=False)
    return cluster.add_group(OTHER, admits=[OTHER, CONTROL_PLANE])


def untagged():
    return terraform_aws_eks().add_group(NODES, admits=[NODES, CONTROL_PLANE], is_tagged=False)


CLEAR = {
    "plain": (EksCluster().add_node(PRIMARY), None),
    "terraform": (terraform_aws_eks(), [NODES]),
    "terraform with no node yet": (terraform_aws_eks(0), [NODES]),
    "terraform with the primary group too": (terraform_aws_eks(0).add_node(NODES, PRIMARY), None),
    "terraform with it on some nodes": (terraform_aws_eks().add_node(NODES, PRIMARY), [NODES]),
    "terraform with a group that lacks the tag": (untagged(), [PRIMARY, NODES]),
    "our own older nodes": (terraform_aws_eks().add_node(PRIMARY, type_="g6.xlarge"), [NODES]),
    "only our own nodes": (terraform_aws_eks(0).add_node(PRIMARY, type_="p5.48xlarge"), [NODES]),
    "pulumi": (pulumi_eks(), [NODES]),
    "pulumi with managed groups": (pulumi_eks(0).add_node(PRIMARY), None),
    "pulumi with an unused group": (with_second_group(pulumi_eks()), [NODES]),
    "eksctl": (eksctl(), None),
    "eksctl with managed groups too": (eksctl().add_node(PRIMARY), None),
    "a namesake in another VPC": (EksCluster().add_group(NODES, [NODES], vpc="vpc-2"), None),
    "a former cluster's group": (EksCluster().add_group(NODES, [NODES, "sg-gone"]), None),
    "a load balancer's group": (terraform_aws_eks(0).add_group(OTHER, []), [NODES]),
}


@pytest.mark.parametrize(("cluster", "expected"), CLEAR.values(), ids=CLEAR)
def test_a_new_pool_joins_the_other_nodes_and_then_stays_as_it_is(cluster, expected):
    new = in_(cluster)
    assert (groups(new), new.findings) == (expected, [])
    again = in_(cluster, new)
    assert (groups(again), again.findings, again.impact) == (expected, [], [])
    for deployed in (new, without_record(in_(cluster))):
        changed = with_second_group(terraform_aws_eks(0)).add_node(OTHER)
        later = in_(changed, deployed)
        assert (groups(later), later.impact, later.errors) == (expected, [], [])


@pytest.mark.parametrize(
    ("cluster", "choices"),
    [
        (with_second_group(pulumi_eks()).add_node(OTHER), [NODES, OTHER]),
        (pulumi_eks().add_node(PRIMARY), [NODES, PRIMARY]),
        (pulumi_eks(0), [NODES, PRIMARY]),
        (terraform_aws_eks(0).with_fargate_pod(), [NODES, PRIMARY]),
        (with_second_group(terraform_aws_eks(0)), [NODES, OTHER]),
    ],
)
def test_a_doubt_stops_a_new_pool_and_each_choice_settles_it(cluster, choices):
    refused = in_(cluster)
    assert summary(refused.findings) == [(UNCLEAR, "error", KEY)]
    assert [it for it in (NODES, OTHER, PRIMARY) if it in refused.errors[0].fix] == choices
    assert refused.of_type("LaunchTemplate") == []
    for choice in choices:
        for settings in ({KEY: choice}, {"security_group_ids": [choice]}):
            chosen = in_(cluster, **settings)
            assert (groups(chosen) or [PRIMARY], chosen.findings) == ([choice], [])


@pytest.mark.parametrize("extra", [None, ["sg-1"], [NODES, "sg-1"]])
def test_each_interface_has_exactly_one_tagged_group(extra):
    wanted = {NODES, *(extra or ())}
    assert {*groups(in_(terraform_aws_eks(), security_group_ids=extra))} == wanted
    result = in_(
        terraform_aws_eks(), **EFA | {"subnet_ids": ["subnet-0a1"]}, security_group_ids=extra
    )
    (carried,) = {(*it["securityGroups"],) for it in launch_settings(result)["networkInterfaces"]}
    assert (carried[0], {*carried[:-1]}, result.findings) == (NODES, wanted, [])


@pytest.mark.parametrize(
    ("cluster", "before", "fix", "edit"),
    [
        (terraform_aws_eks(), {}, f"Set {KEY} to '{NODES}'.", {KEY: NODES}),
        (terraform_aws_eks(0), {}, f"Set {KEY} to '{NODES}'.", {KEY: NODES}),
        (pulumi_eks(), {"security_group_ids": [NODES]}, f"Set {KEY} to '{NODES}'.", {KEY: NODES}),
        (
            pulumi_eks(),
            {"security_group_ids": [PRIMARY, "sg-1"]},
            f"Set {KEY} to '{NODES}', and remove '{PRIMARY}' from security_group_ids.",
            {KEY: NODES, "security_group_ids": ["sg-1"]},
        ),
        (
            untagged(),
            {},
            f"Set {KEY} to '{PRIMARY}', and add '{NODES}' to security_group_ids.",
            {KEY: PRIMARY, "security_group_ids": [NODES]},
        ),
    ],
)
def test_a_deployed_pool_is_told_the_edit_which_is_a_roll(cluster, before, fix, edit):
    deployed = run(GROUP, **ROLE, **before)
    kept = in_(cluster, deployed, **before)
    assert (launch_settings(kept), kept.impact) == (launch_settings(deployed), [])
    assert summary(kept.findings) == [(UNFIT, "warning", KEY)]
    assert kept.findings[0].fix == f"{fix} That rolls its nodes."
    edited = in_(cluster, deployed, **before | edit)
    assert (lines(edited), edited.findings) == (["train: rolls its nodes"], [])
    assert NODES in groups(edited)
    protected = in_(cluster, deployed, **before | edit, protect_workloads=True)
    assert [it.rule for it in protected.errors] == ["workloads-protected"]


@pytest.mark.parametrize(("number", "name"), [it for it in saved_states.SAVED if "eks" in it[1]])
def test_no_released_pool_moves(number, name):
    config, state = saved_states.load(number, name)
    usual = run_stack(name, config, against=state)
    with pytest.MonkeyPatch.context() as patch:
        shaped = InCluster(terraform_aws_eks(name=config["gpufleet:cluster_name"]))
        patch.setattr(testing, "Mocks", lambda: shaped)
        result = run_stack(name, config, against=state)
    assert (result.resources, result.impact) == (usual.resources, usual.impact)
    assert (UNFIT in [it.rule for it in result.findings]) == bool(result.of_type("NodeGroup"))


@pytest.mark.parametrize(("cluster", "group"), [(EksCluster(), PRIMARY), (pulumi_eks(), NODES)])
def test_naming_the_group_that_a_pool_has_and_removing_the_name_change_nothing(cluster, group):
    found = in_(cluster)
    named = in_(cluster, found, **{KEY: group})
    for result in (named, in_(cluster, named)):
        assert (launch_settings(result), result.impact) == (launch_settings(found), [])


@pytest.mark.parametrize(
    ("before", "after", "rolls"),
    [
        (None, [NODES], False),
        ([NODES], None, False),
        (None, ["sg-1"], True),
        (["sg-1"], None, True),
    ],
)
def test_further_groups_roll_a_pool_only_if_its_template_changes(before, after, rolls):
    deployed = in_(pulumi_eks(), security_group_ids=before)
    edited = in_(pulumi_eks(), deployed, security_group_ids=after)
    assert (bool(edited.impact), groups(edited) != groups(deployed)) == (rolls, rolls)
    assert all("`security_group_ids`" in it.cause for it in edited.impact)


def test_a_pool_that_a_transform_has_mended_draws_no_finding():
    deployed = run(GROUP, **ROLE)
    launch_settings(deployed)["vpcSecurityGroupIds"] = [NODES]
    assert in_(terraform_aws_eks(), deployed).findings == []


def test_a_failed_first_update_does_not_make_its_further_groups_permanent():
    failed = without_record(in_(terraform_aws_eks(), security_group_ids=["sg-1"]))
    assert groups(in_(terraform_aws_eks(), failed)) == [NODES]


def test_a_pool_that_moves_to_another_cluster_chooses_again():
    deployed = in_(terraform_aws_eks())
    moved = in_(EksCluster("staging"), deployed, cluster_name="staging")
    assert groups(moved) is None
    moved.components = deployed.components  # As if that update had failed.
    assert groups(in_(EksCluster("staging"), moved, cluster_name="staging")) is None


def test_a_cluster_that_is_not_known_yet_leaves_a_deployed_pool_in_its_group():
    new = in_(terraform_aws_eks(), cluster_name=unknown)
    assert (new.findings, "depends_on" in new.report.notes[0]) == ([], True)
    assert groups(in_(EksCluster(), in_(terraform_aws_eks()), cluster_name=unknown)) == [NODES]


@pytest.mark.parametrize("function", ["getSecurityGroups", "getInstances"])
def test_a_login_that_may_not_look_stops_only_a_new_pool_that_names_no_group(function):
    cluster = terraform_aws_eks()
    deployed = in_(cluster)
    cluster.denied.add(function)
    (error,) = in_(cluster).findings
    assert (error.rule, error.severity) == (UNCLEAR, "error")
    assert "UnauthorizedOperation" in error.message
    named, kept = in_(cluster, **{KEY: NODES}), in_(cluster, deployed)
    assert (groups(named), named.findings) == ([NODES], [])
    assert (groups(kept), summary(kept.findings)) == ([NODES], [(UNCLEAR, "warning", KEY)])


def test_a_group_may_be_an_output_but_not_a_name():
    given = {KEY: lambda: pulumi.Output.from_input(NODES)}
    assert groups(in_(terraform_aws_eks(), **given)) == [NODES]
    assert_refused(lambda: build(GROUP, **{KEY: "prod-node"}), KEY, "sg-0123abcd")


def test_a_pool_whose_first_update_failed_before_its_group_has_nothing_to_roll():
    first = without_record(in_(terraform_aws_eks(), protect_workloads=True))
    first.resources = [it for it in first.resources if "NodeGroup" not in it.type]
    again = in_(terraform_aws_eks(), first, protect_workloads=True)
    assert (again.impact, again.errors, groups(again)) == ([], [], [NODES])
