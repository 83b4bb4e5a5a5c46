"""A node group's pinned release, and how its nodes are replaced."""

import pulumi
import pytest

from gpufleet import GpuOperatorRelease, testing
from support import assert_refused, summary
from support.ec2_pools import EFA, GROUP, build, run

OLDER, PIN, NEWER = (f"1.34.1-2026{day}" for day in ("0701", "0801", "0901"))
RESERVED = {"capacity_reservation_id": "cr-1", "subnet_ids": ["subnet-1"]}
MINIMAL = {"maxUnavailable": 1, "updateStrategy": "MINIMAL"}
RESIZED = {"disk_size_gib": 300}


SPARE = "update-needs-spare-capacity"


def errors_of(before, **settings):
    return testing.run(
        lambda: build(GROUP, **settings), against=before, raise_on_refusal=False
    ).errors


def group(against=None, **settings):
    return run(GROUP, against, **settings).one("NodeGroup")


@pytest.mark.parametrize(
    ("settings", "effect", "replaced_by"),
    [
        ({"release_version": PIN}, None, ("launchTemplate",)),
        ({"release_version": PIN, "labels": {"a": "b"}}, None, ("launchTemplate",)),
        ({"release_version": PIN, **RESIZED}, "replaces-pool", ("launchTemplate",)),
        ({"release_version": NEWER}, "rolls-nodes", ()),
        ({"release_version": NEWER, **RESIZED}, "rolls-nodes", ()),
        ({"release_version": "1.35.0-20260701"}, "rolls-nodes", ()),
        ({"release_version": OLDER}, "replaces-pool", ("releaseVersion",)),
        ({"release_version": "1.9.10-20270101"}, "replaces-pool", ("releaseVersion",)),
        ({}, None, ()),
        (RESIZED, "rolls-nodes", ()),
    ],
)
def test_a_group_is_replaced_only_where_rolling_would_lose_the_pin(settings, effect, replaced_by):
    result = run(GROUP, run(GROUP, release_version=PIN), **settings)
    assert [it.effect for it in result.impact] == ([effect] if effect else [])
    nodes = result.one("NodeGroup")
    assert nodes.inputs.get("releaseVersion") == settings.get("release_version")
    assert (nodes.replace_on_changes, nodes.delete_before_replace) == (replaced_by, False)


def test_protection_stops_that_replacement_with_one_finding():
    protected = {"release_version": PIN, "protect_workloads": True}
    result = testing.run(
        lambda: build(GROUP, **protected, **RESIZED),
        against=run(GROUP, **protected),
        raise_on_refusal=False,
    )
    (finding,) = result.findings
    assert "replaces the pool" in finding.message
    assert "raise that too, to roll instead" in finding.message


def test_a_first_pin_may_roll_the_nodes_when_their_release_is_not_known():
    (impact,) = run(GROUP, run(GROUP), release_version=PIN).impact
    assert (impact.effect, impact.is_certain) == ("rolls-nodes", False)


def test_a_first_pin_with_a_new_template_may_replace_the_group():
    (impact,) = run(GROUP, run(GROUP), release_version=PIN, **RESIZED).impact
    assert (impact.effect, impact.is_certain) == ("replaces-pool", False)


@pytest.mark.parametrize(
    ("edit", "deletes_first", "lacks_room"),
    [
        (RESIZED, True, False),
        ({"node_role_arn": "arn:aws:iam::123456789012:role/other"}, True, False),
        (RESIZED | {"update_strategy": "default"}, False, False),
        ({"capacity_reservation_id": "cr-2"}, False, False),
        # Such a release may not exist, and then no group would be left.
        ({"release_version": OLDER}, False, True),
        ({"release_version": NEWER, "instance_types": ["g6.2xlarge"]}, False, True),
    ],
)
def test_on_one_reservation_the_old_group_makes_room_only_for_the_same_release(
    edit, deletes_first, lacks_room
):
    pinned = RESERVED | {"release_version": PIN}
    before = run(GROUP, **pinned)
    assert [it.rule for it in errors_of(before, **pinned | edit)] == [SPARE] * lacks_room
    result = run(GROUP, before, **pinned | edit, waive=[SPARE])
    (impact,) = result.impact
    assert impact.effect == "replaces-pool"
    assert result.one("NodeGroup").delete_before_replace == deletes_first
    assert ("deleted first" in impact.cause) == deletes_first


@pytest.mark.parametrize(
    ("release", "warns"), [("1.34.1-20260916", True), ("1.34.1-20260917", False)]
)
def test_the_pinned_release_says_which_drivers_the_image_has(release, warns):
    def program():
        pool = build(GROUP, instance_types=["g7.2xlarge"], release_version=release)
        GpuOperatorRelease("gpu", pools=[pool])

    rules = [it.rule for it in testing.run(program).findings]
    assert rules == ["image-driver-unfit-for-gpu"] * warns


def test_a_release_may_be_an_output_and_is_checked_then_too():
    def program(release):
        return lambda: build(GROUP, release_version=pulumi.Output.from_input(release))

    assert testing.run(program(PIN)).one("NodeGroup").inputs["releaseVersion"] == PIN
    assert_refused(program("latest"), "release_version", "not an AMI version")


@pytest.mark.parametrize(
    ("settings", "config"),
    [
        ({}, None),
        (EFA, None),
        (EFA | RESERVED, MINIMAL),
        (EFA | RESERVED | {"update_strategy": "default"}, MINIMAL | {"updateStrategy": "DEFAULT"}),
        ({"update_strategy": "minimal"}, MINIMAL),
        ({"max_unavailable": "3"}, {"maxUnavailable": 3}),
        ({"max_unavailable": "25%"}, {"maxUnavailablePercentage": 25}),
    ],
)
def test_the_update_settings(settings, config):
    assert group(**settings).inputs.get("updateConfig") == config


def test_a_new_group_on_a_reservation_needs_no_spare_capacity_and_a_deployed_one_catches_up():
    other_stack = testing.run(lambda: build(GROUP, "other"))
    new = run(GROUP, other_stack, **RESERVED)
    assert new.one("NodeGroup").inputs["updateConfig"] == MINIMAL
    assert group(new, **RESERVED).inputs["updateConfig"] == MINIMAL
    assert run(GROUP, new, **RESERVED, **RESIZED).findings == []

    from_before = run(GROUP, **RESERVED)
    del from_before.one("NodeGroup").inputs["updateConfig"]
    upgraded = run(GROUP, from_before, **RESERVED)
    assert (upgraded.one("NodeGroup").inputs["updateConfig"], upgraded.impact) == (MINIMAL, [])
    errors = errors_of(from_before, **RESERVED, **RESIZED)
    assert summary(errors) == [(SPARE, "error", "update_strategy")]


def test_repair_and_force_are_sent_only_if_they_are_given():
    assert group().inputs.keys().isdisjoint({"nodeRepairConfig", "forceUpdateVersion"})
    inputs = group(node_repair=True, force_update=True).inputs
    assert (inputs["nodeRepairConfig"], inputs["forceUpdateVersion"]) == ({"enabled": True}, True)
    assert group(node_repair=False).inputs["nodeRepairConfig"] == {"enabled": False}


def test_a_setting_that_the_deployed_record_lacks_counts_as_left_out():
    deployed = run(GROUP)
    for component in deployed.components.values():
        del component["record"]["settings"]["train"]["local_nvme"]
    assert run(GROUP, deployed).impact == []
    assert [it.effect for it in run(GROUP, deployed, local_nvme=True).impact] == ["rolls-nodes"]


@pytest.mark.parametrize(
    ("settings", "key", "phrase"),
    [
        ({"release_version": "v20260801"}, "release_version", "1.34.1-20260801"),
        ({"release_version": "1.50.0", "image": "bottlerocket"}, "release_version", "all of it"),
        ({"release_version": PIN, "ami_id": "ami-1"}, "release_version", "custom AMI"),
        *(({"max_unavailable": it}, "max_unavailable", "25%") for it in (0, 101, "0%", "%", True)),
        (RESERVED | {"capacity_block": True, "placement_group": "a"}, "placement_group", "Block"),
    ],
)
def test_bad_settings_are_refused(settings, key, phrase):
    assert_refused(lambda: build(GROUP, **settings), key, phrase)
