"""A node group that has failed, or whose roll has, never lets an update pass over it."""

import json
import os

import pytest

from gpufleet.core.findings import ServiceError
from gpufleet.eks import reasons
from sandbox.stand_in import eks_failures
from sandbox.stand_in.eks_clusters import EksCluster
from sandbox.stand_in.eks_failures import NO_CAPACITY, NO_DRAIN
from support import summary
from support.ec2_pools import GROUP, launch_settings, run
from support.eks_clusters import preview, without_record
from support.fake_cluster import FakeCluster, lines, rules

pytestmark = pytest.mark.usefixtures("served_elsewhere", "scaled_elsewhere")

RULE, NO_ROLE = "node-group-failed", ("IamNodeRoleNotFound", "The role is gone.")
PIN = "1.34.1-20260801"


@pytest.fixture
def aws(tmp_path, monkeypatch):
    """The only `aws` that these tests can reach."""
    monkeypatch.setenv("PATH", os.pathsep.join([str(tmp_path), os.environ["PATH"]]))
    script = tmp_path / "aws"
    script.write_text("#!/bin/sh\necho Not logged in. >&2; exit 255\n")
    script.chmod(0o700)
    return script


@pytest.fixture
def after(aws):
    """Previews a pool whose live group differs from the deployed one."""
    failures = eks_failures.Failures()
    failures.explain_through(aws)

    def previewed(live, cause=NO_CAPACITY, deployed=None, **settings):
        deployed = deployed or run(GROUP, **settings)
        saved = deployed.one("NodeGroup").inputs
        saved["nodeGroupName"] = "train-nodes-1"
        group = {**saved, "status": "ACTIVE", **live}
        if cause:
            failures.explain(group, *cause)
        return preview(EksCluster(), deployed, group=eks_failures.described(group), **settings)

    return previewed


@pytest.mark.parametrize("status", ["CREATE_FAILED", "DELETE_FAILED"])
@pytest.mark.parametrize(
    "settings",
    [{}, {"capacity_reservation_id": "cr-1", "subnet_ids": ["subnet-0a1"], "min_size": 1}],
)
def test_a_group_beyond_repair_is_replaced_with_the_reason(after, status, settings):
    result = after({"status": status}, deployed=without_record(run(GROUP, **settings)), **settings)
    assert lines(result) == ["train: replaces the pool"]
    assert summary(result.findings) == [(RULE, "warning", "node_group")]
    assert ": ".join(NO_CAPACITY).rstrip(".") in result.findings[0].message
    assert result.one("NodeGroup").delete_before_replace

    healthy = after({}, deployed=result, **settings)
    assert (healthy.impact, healthy.findings) == ([], [])
    assert launch_settings(healthy) == launch_settings(result)
    assert healthy.one("NodeGroup").replace_on_changes == ()


def test_protection_judges_that_replacement(after):
    api, deployed = FakeCluster([]), run(GROUP)
    api.is_down = True
    refused = after({"status": "CREATE_FAILED"}, deployed=deployed, api=api)
    assert (rules(refused), refused.of_type("NodeGroup")) == (["workloads-protected"], [])


@pytest.mark.parametrize(
    ("cause", "edit", "severity"),
    [
        (NO_ROLE, {}, "error"),
        (None, {}, "error"),
        (NO_CAPACITY, {}, "warning"),
        (NO_ROLE, {"disk_size_gib": 300}, "warning"),
    ],
)
def test_a_degraded_group_is_never_replaced(after, cause, edit, severity):
    result = after({"status": "DEGRADED"}, cause, run(GROUP), **edit)
    assert summary(result.findings) == [(RULE, severity, "node_group")]
    assert (cause[0] if cause else "cannot read that") in result.findings[0].message
    assert "train: replaces the pool" not in lines(result)


@pytest.mark.parametrize(
    ("live", "said"),
    [
        ({"launchTemplate": {"version": "0"}}, NO_DRAIN[0]),
        ({"releaseVersion": "1.34.1-20260701"}, NO_DRAIN[0]),
        ({"launchTemplate": {"version": "0"}, "status": "UPDATING"}, "still UPDATING"),
        ({"status": "CREATING"}, "still CREATING"),
        ({"status": "DELETING"}, "still DELETING"),
    ],
)
def test_a_group_that_is_behind_the_state_stops_the_update(after, live, said):
    (error,) = after(live, NO_DRAIN, release_version=PIN).errors
    assert (error.rule, said in error.message) == (RULE, True)
    assert "pulumi refresh --target" in error.fix


@pytest.mark.parametrize(
    "live",
    [
        {"launchTemplate": {"version": "10"}},
        {"releaseVersion": "1.34.10-20260101"},
        {"status": "UPDATING"},
    ],
)
def test_a_group_that_someone_else_updates_is_left_alone(after, live):
    result = after(live, release_version=PIN)
    assert (result.findings, result.impact) == ([], [])


def test_the_reason_is_read_with_the_pools_login_and_only_from_the_providers_account(aws):
    keys = {"AccessKeyId": "assumed", "SecretAccessKey": "b", "SessionToken": "c"}
    issue = {"code": "WHO", "message": "$AWS_PROFILE $AWS_ACCESS_KEY_ID $5"}
    group = {"nodegroup": {"nodegroupArn": "arn:1", "health": {"issues": [issue]}}}
    answers = f"sts) cat <<END\n{json.dumps({'Credentials': keys})}\nEND\n;;\n"
    answers += f"eks) cat <<END\n{json.dumps(group)}\nEND\n;;\n"
    aws.write_text(f"#!/bin/sh\ncase $1 in\n{answers}esac\n")
    asked = reasons.Group("prod", "train", "arn:1", "eu-west-1", "admin", "arn:role")
    assert reasons.health_issues(asked) == [("WHO", "admin assumed --region=eu-west-1")]
    with pytest.raises(ServiceError, match="provider's account"):
        reasons.health_issues(asked._replace(arn="arn:2"))
