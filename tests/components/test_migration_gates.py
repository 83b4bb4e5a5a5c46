from dataclasses import replace
from itertools import product

import pytest

from gpufleet.core.kube.objects import policy_in_force
from gpufleet.migration.gate import openshift_version
from gpufleet.migration.requirements import Migration, Observed, Side, missing
from gpufleet.migration.stages import Stage, forbidden_move

GPU = "nvidia.com/gpu"
OLD, NEW = (Side(name, {"pool": name}, GPU, True, "kubeadm") for name in ("old", "new"))
MIGRATION = Migration(OLD, NEW)


def node(pool, gpus, number=0, ready="True", **spec):
    return {
        "metadata": {"name": f"{pool}-{number}", "labels": {"pool": pool}},
        "spec": spec,
        "status": {
            "allocatable": {GPU: str(gpus)},
            "conditions": [{"type": "Ready", "status": ready}],
        },
    }


def pod(name, gpus, on="old-0", owner="ReplicaSet", phase="Running", **spec):
    owners = [{"kind": owner, "controller": True}] if owner else []
    containers = [{"resources": {"limits": {GPU: str(gpus)}}}]
    return {
        "metadata": {"name": name, "namespace": "ml", "ownerReferences": owners},
        "spec": {"nodeName": on, "containers": containers, **spec},
        "status": {"phase": phase},
    }


def said(stage, nodes, pods=(), policy=None, version=None, **settings):
    seen = Observed([node("old", 8), *nodes], pods, policy, version)
    came_from = list(Stage)[Stage(stage).number - 1]
    return " ".join(
        map(str, missing(replace(MIGRATION, **settings), came_from, Stage(stage), seen))
    )


def test_only_neighbouring_stages_are_reachable_and_none_from_finish():
    for current, wanted in product([None, *Stage], Stage):
        distance = abs(wanted.number - (current.number if current else 0))
        is_allowed = distance <= (0 if current is Stage.FINISH else 1)
        assert (forbidden_move(current, wanted) is None) == is_allowed


@pytest.mark.parametrize(("version", "is_open"), [("v1.9.9", False), ("v1.34.1-eks-1", True)])
def test_versions_compare_as_numbers(version, is_open):
    assert (said("prepare", [], version=version, control_plane_version="1.10") == "") == is_open


def test_an_openshift_upgrade_counts_once_it_is_complete():
    history = [
        {"state": "Partial", "version": "4.18.1"},
        {"state": "Completed", "version": "4.17.3"},
    ]
    assert openshift_version({"status": {"history": history}}) == "4.17.3"


PER_POOL = {"spec": {"driver": {"useNvidiaDriverCRD": True}}}
TAINTED = node("new", 8, taints=[{"key": "team", "effect": "NoSchedule"}])
TWO_SMALL = [node("new", 1, 0), node("new", 1, 1)]


@pytest.mark.parametrize(
    ("result", "phrase"),
    [
        (said("prepare", [], shares_driver=True), "no ClusterPolicy"),
        (said("prepare", [], policy=PER_POOL, shares_driver=True), "none to hand over"),
        (said("prepare", [], old=replace(OLD, selector={"pool": "typo"})), "pool=typo"),
        (said("prepare", [], new=replace(NEW, selector={})), "in both pools"),
        (said("handover", [node("new", 0, ready="False")]), "No Ready node"),
        (said("handover", [node("new", 0)], policy={"spec": {}}), "image for another OS"),
        (said("handover", [TAINTED], policy=PER_POOL), "do not tolerate team"),
        (said("drain", [node("new", 0)], force=True), "advertises"),
        (said("drain", [node("new", 8, unschedulable=True)]), "advertises"),
        (said("drain", [node("new", 2)], min_gpus=4), "of 4 wanted"),
        (said("drain", TWO_SMALL, [pod("big", 2)]), "too few free GPUs"),
        (said("drain", [node("new", 1)], [pod("a", 1), pod("b", 1, "new-0")]), "for ml/a"),
        (said("drain", [node("new", 8)], [pod("bare", 1, owner=None)]), "start these pods again"),
        (said("drain", [TAINTED], [pod("a", 1)]), "tolerations and GPUs of ml/a"),
        (
            said("drain", [node("new", 8)], [pod("a", 1, nodeSelector={"pool": "old"})]),
            "both pools",
        ),
        (said("finish", [node("new", 8)]), "can still take pods"),
    ],
)
def test_a_closed_gate_says_what_is_missing(result, phrase):
    assert phrase in result


@pytest.mark.parametrize(
    "result",
    [
        said("handover", [node("new", 0)], policy=PER_POOL),
        said("drain", TWO_SMALL, [pod("a", 1), pod("b", 1), pod("cpu", 0)]),
        said("drain", [node("new", "1k")], [pod("a", 8)]),
        said("drain", [node("new", 1)], [pod("a", 1), pod("b", 1)], min_gpus=1),
        said("drain", [node("new", 1)], [pod("bare", 4, owner=None)], force=True),
        said("drain", TWO_SMALL, [pod("d", 4, owner="DaemonSet"), pod("e", 4, phase="Succeeded")]),
    ],
)
def test_an_open_gate_says_nothing(result):
    assert result == ""


def driver(**fields):
    return {"metadata": {"name": "p"}, "spec": {"driver": fields}}


@pytest.mark.parametrize(
    ("fields", "flips"),
    [
        ({}, False),
        ({"repository": "r", "image": "driver", "version": "580.173.02"}, True),
        ({"repository": "r", "image": "driver", "version": "sha256:0a"}, False),
        ({"image": "r/driver:580.173.02"}, True),
        ({"image": "r/driver@sha256:0a"}, False),
    ],
)
@pytest.mark.parametrize("stage", ["prepare", "handover"])
def test_a_shared_driver_may_not_be_named_by_a_tag(stage, fields, flips):
    settings = {"nodes": [node("new", 0)], "policy": driver(**fields), "shares_driver": True}
    assert ("[driver-tag-flips]" in said(stage, **settings)) == flips
    assert said(stage, **settings, waive=["driver-tag-flips"]) == ""


@pytest.mark.parametrize("stage", ["prepare", "handover", "drain", "finish"])
def test_the_policy_must_be_ready_but_not_before_the_handover(stage):
    status = {"state": "notReady", "conditions": [{"message": "states not ready: [state-driver]"}]}
    policy = {**driver(useNvidiaDriverCRD=True), "status": status}
    result = said(stage, [node("new", 8)], policy=policy)
    assert ("is not ready. states not ready: [state-driver]" in result) == (stage != "handover")


def test_the_policy_in_force_is_the_oldest_that_is_not_ignored():
    def policy(name, year, state):
        metadata = {"name": name, "creationTimestamp": f"{year}-01-01T00:00:00Z"}
        return {"metadata": metadata, "status": {"state": state}}

    policies = [policy("a", 2024, "ignored"), policy("b", 2026, None), policy("c", 2025, "ready")]
    assert policy_in_force(policies) is policies[2]
