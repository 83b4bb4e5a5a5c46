"""Nodes that EKS's node monitoring agent has marked."""

import pytest

from support.snapshots import (
    DRIVER,
    JUST_NOW,
    LONG_AGO,
    assert_healthy,
    assert_link,
    daemonset,
    examine,
    node,
    pod,
    without,
)

GROUP, KARPENTER = {"eks.amazonaws.com/nodegroup": "a"}, {"karpenter.sh/nodepool": "a"}
RULE = "node-marked-broken"


def marked(reason, kind="AcceleratedHardwareReady", said="", at=JUST_NOW, labels=GROUP, **more):
    item = node(labels=labels, **more)
    mark = {"type": kind, "status": "False", "reason": reason, "message": said}
    item["status"]["conditions"].append({**mark, "lastTransitionTime": at})
    return item


@pytest.mark.parametrize(
    ("item", "phrase"),
    [
        (marked("NvidiaXID79Error"), "(NvidiaXID79Error). Xid 79 means that the GPU has fallen"),
        (marked("NvidiaNVLinkError", said="detected XID-48 on it"), 'on it". Xid 48 means'),
        (marked("NvidiaXID999Error"), "reboots or replaces the node 10 minutes after the mark, at"),
        (marked("IPAMDNotReady", "NetworkingReady"), "30 minutes after the mark, at about 00:29"),
        (marked("NvidiaXID79Error", labels=KARPENTER), "NodeRepair gate is on, it replaces"),
        (marked("NvidiaXID79Error", labels={}), "EKS repairs only"),
        (marked("NvidiaXID79Error", at=LONG_AGO), "That time has passed"),
        (marked("NvidiaXID79Error", at="9999-12-31T23:59:59Z"), "at about 00:10"),
        (marked("NvidiaXID79Error", offers=()), "Xid 79"),
    ],
)
def test_a_marked_node_does_not_work(item, phrase):
    diagnosis = examine(item, node("b"))
    assert_link(diagnosis, "error", RULE, phrase)
    assert [(pool.working, pool.broken_link) for pool in diagnosis.pools] == [(1, RULE)]


@pytest.mark.parametrize("status", ["True", "Unknown"])
def test_only_false_is_a_mark(status):
    item = marked("NvidiaGPUIsReady")
    item["status"]["conditions"][-1]["status"] = status
    assert_healthy(examine(item))


def test_a_taint_that_keeps_the_agents_dcgm_off_is_named():
    item = marked("DCGMError", taint="nvidia.com/gpu")
    (found, *_) = examine(item, other_daemonsets=[daemonset("dcgm-server")]).findings
    assert found.rule == RULE
    assert "Tolerate nvidia.com/gpu:NoSchedule in the add-on's dcgmAgent.tolerations" in found.fix


def test_a_failing_driver_explains_the_loss_of_dcgm():
    pods = [*map(pod, without(DRIVER)), pod(DRIVER, waiting="CrashLoopBackOff")]
    assert_link(examine(marked("DCGMError", offers=()), pods=pods), "error", "operand-failing")
