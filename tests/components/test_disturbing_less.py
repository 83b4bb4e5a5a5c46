"""Edits that need not disturb a pool do not, and the line of one that must says what helps."""

import copy

import pulumi
import pytest

import gpufleet
from gpufleet import GpuOperatorRelease, testing
from support import saved_states
from support.ec2_pools import EFA, GROUP, run
from support.identities import run_stack

PIN, NEWER = ({"release_version": f"1.34.1-2026{day}"} for day in ("0801", "0901"))
RESERVED = {"capacity_reservation_id": "cr-1", "subnet_ids": ["subnet-1"]}
BLOCK = RESERVED | {"capacity_block": True}
RESIZED = {"disk_size_gib": 300}
KEPT = ("tagSpecifications", "tags")
KINDS = {
    "eks": ("EksGpuNodePool", {"instance_types": ["g6.xlarge"]}),
    "gke": ("GcpSpotGpuPool", {"machine_type": "g2-standard-8"}),
    "aks": ("AksGpuNodePool", {"resource_group": "r", "vm_size": "Standard_NC4as_T4_v3"}),
    "ibm": (
        "IbmGpuWorkerPool",
        {"vpc_id": "v", "flavor": "gx3.16x80.l4", "zones": {"us-south-1": "a"}},
    ),
    "karpenter": ("KarpenterGpuNodePool", {"node_role": "r", "ami_version": "v20260801"}),
}


def pool(kind, name="a", alias=None, parent=None, **settings):
    component, required = KINDS[kind]
    opts = pulumi.ResourceOptions(aliases=[alias] if alias else None, parent=parent)
    return getattr(gpufleet, component)(name, opts, **{"cluster_name": "c"} | required | settings)


def lines(before, after):
    return [*map(str, testing.run(after, against=testing.run(before)).impact)]


def notes_on_tags(result):
    return [it for it in result.report.notes if "`tags`" in it]


def group_tags(result):
    return {it.inputs["tag"]["key"]: it.inputs["tag"]["value"] for it in result.of_type("Tag")}


@pytest.mark.parametrize("settings", [{}, PIN, {"ami_id": "ami-1"}, EFA, RESERVED | PIN, BLOCK])
def test_a_tag_goes_on_the_auto_scaling_group_and_the_template_stays(settings):
    before = run(GROUP, **settings, tags={"same": "1", "team": "ml", "gone": "1"})
    assert before.of_type("Tag") == []
    tags = {"same": "1", "team": "vision", "a/b": "1", "a.b": "2"}
    after = run(GROUP, before, **settings, tags=tags, protect_workloads=True)
    assert (after.impact, after.one("LaunchTemplate").ignore_changes) == ([], KEPT)
    assert group_tags(after) == {"team": "vision", "a/b": "1", "a.b": "2"}
    assert "keeps its nodes" in after.report.notes[0]
    again = run(GROUP, after, **settings, tags=tags)
    assert (again.impact, notes_on_tags(again), group_tags(again)) == ([], [], group_tags(after))


@pytest.mark.parametrize("edit", [RESIZED, NEWER, {"spot": True}])
def test_the_template_takes_the_tags_when_the_nodes_go_anyway(edit):
    result = run(GROUP, run(GROUP, **PIN), **PIN | edit, tags={"team": "ml"})
    assert (result.one("LaunchTemplate").ignore_changes, group_tags(result)) == ((), {})


def test_a_roll_that_is_not_certain_does_not_let_the_tags_in():
    result = run(GROUP, run(GROUP), **PIN, tags={"team": "ml"})
    assert result.one("LaunchTemplate").ignore_changes == KEPT


def test_a_roll_that_would_get_a_tags_former_value_says_so():
    tagged = run(GROUP, run(GROUP), tags={"team": "ml"})
    assert notes_on_tags(run(GROUP, tagged, tags={"team": "ml"}, **RESIZED)) == []
    (text,) = notes_on_tags(run(GROUP, tagged, tags={"team": "vision"}, **RESIZED))
    assert "get the old one" in text


@pytest.mark.parametrize("saved", [(1, "eks-mixed"), (2, "eks-mixed"), (2, "eks-training")])
def test_a_tag_disturbs_no_pool_of_a_released_state(saved):
    config, state = saved_states.load(*saved)
    assert run_stack(saved[1], config, against=state).of_type("Tag") == []
    config = copy.deepcopy(config)
    for settings in config["gpufleet:pools"].values():
        settings["tags"] = {"cost": "42"}
    result = run_stack(saved[1], config, against=state)
    assert (result.impact, group_tags(result)) == ([], {"cost": "42"})
    assert {it.ignore_changes for it in result.of_type("LaunchTemplate")} == {KEPT}


@pytest.mark.parametrize(
    ("before", "after", "says"),
    [
        ({}, RESIZED, "the newest AMI, which can bring a new driver"),
        (PIN, RESIZED, "the newest AMI, which can bring a new driver"),
        (PIN, NEWER | RESIZED, "The new AMI can bring a new driver"),
        ({"ami_id": "ami-1"}, {"ami_id": "ami-2"} | RESIZED, "The new AMI can bring a new driver"),
        ({"ami_id": "ami-1"}, {"ami_id": "ami-1"} | RESIZED, None),
        (PIN, PIN | RESIZED, None),
    ],
)
def test_a_roll_says_when_it_changes_the_ami(before, after, says):
    (impact,) = run(GROUP, run(GROUP, **before), **after).impact
    assert says in impact.cause if says else "driver" not in impact.cause


@pytest.mark.parametrize(
    ("before", "edit", "must_be_empty"),
    [
        (BLOCK, {"capacity_reservation_id": "cr-2"}, True),
        (BLOCK | PIN, NEWER, True),
        (BLOCK | PIN, {"capacity_reservation_id": "cr-2"}, False),
        (RESERVED, RESIZED, False),
    ],
)
def test_a_roll_on_a_capacity_block_says_to_empty_the_group(before, edit, must_be_empty):
    (impact,) = run(GROUP, run(GROUP, **before), **before | edit).impact
    assert ("must be empty first" in impact.cause) == must_be_empty


@pytest.mark.parametrize(
    ("kind", "before", "edit", "has_route"),
    [
        ("eks", {}, {"instance_types": ["g5.xlarge"]}, True),
        ("eks", {}, {"instance_types": ["g5g.xlarge"]}, True),
        ("eks", BLOCK, {"instance_types": ["g5.xlarge"]}, True),
        ("eks", BLOCK | PIN, {"instance_types": ["g5.xlarge"]}, True),
        ("eks", {}, {"spot": True}, False),
        ("gke", {}, {"machine_type": "a2-highgpu-1g"}, True),
        ("gke", {}, {"machine_type": "g2-standard-16"}, False),
        ("aks", {}, {"vm_size": "Standard_NC24ads_A100_v4"}, True),
        ("ibm", {}, {"flavor": "gx3.24x120.l40s"}, True),
    ],
)
def test_other_gpus_come_with_the_route_that_keeps_capacity(kind, before, edit, has_route):
    (line,) = lines(lambda: pool(kind, **before), lambda: pool(kind, **before | edit))
    assert line.count("as a second pool, move the work there") == has_route


@pytest.mark.parametrize("kind", ["eks", "gke", "aks", "ibm"])
def test_a_renamed_pool_gets_an_alias_that_keeps_its_nodes(kind):
    def fleet(*arguments):
        login = {"context": "c"} if kind == "ibm" else {}
        return lambda: GpuOperatorRelease("gpu", pools=[pool(kind, *arguments)], **login)

    (line,) = lines(fleet("a"), fleet("b"))
    assert line.startswith("a: deletes the pool")
    assert """give 'b' the option aliases=[pulumi.Alias(name="a")]. That keeps its nodes""" in line
    rest = lines(fleet("a"), fleet("b", pulumi.Alias(name="a")))
    assert not [it for it in rest if "roll" in it or "replace" in it]
    assert not rest or "evict GPU pods" in line


def test_the_line_says_when_an_alias_does_not_keep_the_nodes():
    (line,) = lines(lambda: pool("karpenter"), lambda: pool("karpenter", "b"))
    assert "No alias helps" in line
    before = lambda: pool("eks", ami_id="ami-1")  # noqa: E731
    assert "its nodes roll" in lines(before, lambda: pool("eks", "b", ami_id="ami-1"))[0]
    (line,) = lines(before, lambda: pool("eks", "b", pulumi.Alias(name="a"), ami_id="ami-1"))
    assert line.startswith("b: rolls its nodes")


@pytest.mark.parametrize("other", [{"cluster_name": "far"}, {"instance_types": ["g5.xlarge"]}])
def test_an_unlike_pool_is_not_taken_for_the_renamed_one(other):
    assert "alias" not in lines(lambda: pool("eks"), lambda: pool("eks", "b", **other))[0]


def test_pools_that_are_renamed_together_each_get_their_own_alias():
    def fleet(first, second):
        return lambda: (pool("eks", first), pool("eks", second, max_size=9))

    first, second = lines(fleet("a", "b"), fleet("y", "x"))
    assert ("give 'y'" in first, "give 'x'" in second) == (True, True)


def test_a_pool_that_also_moved_gets_its_whole_urn_as_the_alias():
    def moved(alias=None):
        return lambda: pool("eks", "b", alias, pulumi.ComponentResource("my:index:Team", "team"))

    (line,) = lines(lambda: pool("eks"), moved())
    assert lines(lambda: pool("eks"), moved(line.split('"')[1])) == []


def test_a_renamed_aks_pool_keeps_its_azure_name_and_leaves_its_own_free():
    def names(result):
        return [it.inputs["name"] for it in result.of_type("KubernetesClusterNodePool")]

    first = testing.run(lambda: pool("aks"))
    renamed = testing.run(lambda: pool("aks", "b", pulumi.Alias(name="a")), against=first)
    both = testing.run(lambda: (pool("aks"), pool("aks", "b")), against=renamed)
    later = testing.run(lambda: (pool("aks"), pool("aks", "b")), against=both)
    assert names(first) == names(renamed) == names(both)[1:] != names(both)[:1]
    assert (names(later), later.impact) == (names(both), [])
