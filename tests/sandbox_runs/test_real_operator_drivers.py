"""Drivers change, move and arrive late under the real operator."""

import json
import os
import re

import pytest

from gpufleet.base.chart_source import fixed_version
from gpufleet.core.kube.labels import DRIVER_OWNER, POOL
from gpufleet.core.kube.objects import manifest, privileged_namespace
from gpufleet.core.values import merge
from sandbox.processes import output_of, wait_for
from sandbox.real_operator.history import most_cordoned
from sandbox.real_operator.process import executable_in
from sandbox.real_operator.roles import DRIVER, VGPU_MANAGER, WORK, tag_of
from sandbox.tools import SandboxError
from support import as_values
from support.real_operator import (
    EVICTS,
    IS_BEFORE_26_7,
    L4,
    NOTHING,
    OLDER_DRIVER,
    RESTARTS,
    TAINT,
    VERSION,
    needs_26_7,
    needs_operator,
    running_fleet,
    values,
)

pytestmark = [pytest.mark.sandbox, needs_operator]

AUTO_UPGRADE = "driver.upgradePolicy.autoUpgrade"
OLDER = {"pools": {"train": {"driver_version": OLDER_DRIVER}}}
OWN_DRIVERS = {
    "operator": {"existing_drivers": None, **values({"driver.nvidiaDriverCRD": None})["operator"]}
}
GROUP = "eks.amazonaws.com/nodegroup"


@pytest.fixture
def fleet():
    with running_fleet() as it:
        yield it


def adopt(fleet, helm_values, nodes):
    """Helm installs the chart, and then gpufleet takes it over. Returns the takeover's outcome."""
    for node in nodes:
        labels = {GROUP: node.partition("-")[0], "node.kubernetes.io/instance-type": "g6.xlarge"}
        fleet.site.add_node(node, labels, [TAINT])
    fleet.cluster.apply(privileged_namespace("gpus"))
    chart = fleet.site.rig.env["GPUFLEET_CHART"]
    command = ["helm", "install", "gpu-operator", chart, "--namespace=gpus", "--values=-"]
    given = as_values({"driver.version": OLDER_DRIVER, **helm_values})
    output_of(command, fleet.cluster.env, json.dumps(given))
    fleet.start_work(nodes)
    fleet.create_stack(fleet.command("import").stdout)
    return fleet.check({})


def versions(drivers):
    return {tag.partition("-")[0] for tag in drivers.values()}


def test_a_takeover_changes_nothing_and_edits_then_reach_the_shared_driver(fleet):
    assert adopt(fleet, {}, ["train-1"]).events == []
    batch = {**L4, "os": "ubuntu 24.04", "taints": ["team=ml:NoSchedule"]}
    for edit in ({"pools": {"batch": batch}}, values({"daemonsets.labels.team": "ml"})):
        assert fleet.check(edit).did == {"train": EVICTS if IS_BEFORE_26_7 else RESTARTS}
    assert fleet.check(values({"driver.version": "595.91.07"})).did == {"train": EVICTS}
    assert versions(fleet.site.drivers()) == {"595.91.07"}


@needs_26_7
def test_the_nodes_leave_a_shared_driver_one_at_a_time(fleet):
    adopt(fleet, {}, ["train-1", "train-2"])
    outcome = fleet.check(OWN_DRIVERS)
    assert (outcome.did, most_cordoned(outcome.events)) == ({"train": EVICTS}, 1)
    evicted = sorted(it.node for it in outcome.events if it[1:] == ("evicted", WORK))
    assert evicted == ["train-1", "train-2"]
    assert all("ownerReferences" in it["metadata"] for it in fleet.site.kubelet.running(DRIVER))
    assert versions(fleet.site.drivers()) == {OLDER_DRIVER}


def test_leaving_the_default_driver_is_said_to_be_all_at_once(fleet):
    adopt(fleet, {"driver.nvidiaDriverCRD.enabled": True}, ["train-1", "train-2"])
    outcome = fleet.check(OWN_DRIVERS)
    assert (outcome.did, most_cordoned(outcome.events)) == ({"train": EVICTS}, 0)
    assert "on all its nodes at once" in outcome.preview


@needs_26_7
def test_the_documented_steps_leave_the_default_driver_node_by_node(fleet):
    adopt(fleet, {"driver.nvidiaDriverCRD.enabled": True}, ["train-1", "train-2"])
    keeps_default = values({"driver.nvidiaDriverCRD.deployDefaultCR": True})
    step = {"pools": {"train": {"node_selector": {POOL: "train"}}}}
    step["operator"] = {"existing_drivers": None, **keeps_default["operator"]}
    assert fleet.update(step).events == []
    events = fleet.site.kubelet.history.events
    for node in ("train-1", "train-2"):
        start = len(events)
        fleet.cluster.kubectl("drain", node, "--ignore-daemonsets")
        labels = (f"{POOL}=train", f"{DRIVER_OWNER}=gpufleet-train")
        fleet.cluster.kubectl("label", "node", node, *labels, "--overwrite")
        fleet.site.settle(patience=8)
        fleet.cluster.kubectl("uncordon", node)
        fleet.wait_for_work([node])
        assert {it.node for it in events[start:]} == {node}
        assert (node, "started", DRIVER) in events[start:]
    assert fleet.check(OWN_DRIVERS).events == []


def test_a_change_that_auto_upgrade_holds_back_evicts_when_that_is_turned_on(fleet):
    fleet.deploy({"serve": L4, "train": L4})
    held = fleet.check(merge(OLDER, values({AUTO_UPGRADE: False})))
    assert held.did == {"serve": NOTHING, "train": NOTHING}
    assert "[driver-change-deferred]" in held.preview
    assert fleet.check(values({AUTO_UPGRADE: True})).did == {"serve": NOTHING, "train": EVICTS}
    assert fleet.site.drivers()["train-1"].startswith(OLDER_DRIVER)


def test_a_node_that_is_labelled_late_gets_its_driver(fleet):
    site, kubectl = fleet.site, fleet.cluster.kubectl
    for node in ("told", "diagnosed", "updated"):
        site.add_node(node, {}, [TAINT])
    fleet.describe({"train": L4})
    labels = re.search(r"kubectl label nodes NODE (.*) --overwrite", fleet.stack.up())[1].split()
    wait_for(
        "the operands",
        lambda: (
            sum(it[1:] == ("started", "device-plugin") for it in site.kubelet.history.events) == 3
        ),
        180,
    )
    site.settle()

    def gets_driver(node):
        wait_for(f"a driver on {node}", lambda: node in site.drivers())
        site.settle()

    kubectl("label", "node", "told", *labels)
    gets_driver("told")
    kubectl("label", "node", "diagnosed", f"{POOL}=train")
    if not IS_BEFORE_26_7:
        site.settle()
        assert "diagnosed" not in site.drivers()
        report = fleet.command("doctor").stdout
        fleet.run_printed(report[report.index(f"has not given it the label {DRIVER_OWNER}") :])
    gets_driver("diagnosed")
    kubectl("label", "node", "updated", f"{POOL}=train")
    fleet.stack.up()
    gets_driver("updated")


def test_a_selector_that_leaves_a_node_out_takes_its_driver(fleet):
    fleet.deploy({"train": L4}, nodes=2)
    selector = {POOL: "train", "kubernetes.io/hostname": "train-1"}
    outcome = fleet.update({"pools": {"train": {"node_selector": selector}}})
    assert outcome.said == {"train": EVICTS}
    assert list(fleet.site.drivers()) == ["train-1"]


def test_a_new_vgpu_manager_reaches_no_running_node(fleet):
    image = "registry.example.com/nvidia/vgpu-manager"
    pool = {"workload": "vm-vgpu", "gpu": "A10", "os": "ubuntu 22.04", "vgpu_profile": "A10-12Q"}
    fleet.describe({"vgpu": {**pool, "vgpu_manager_image": f"{image}:580.95.02"}})
    fleet.stack.up()
    labels = fleet.stack.outputs()["pools"]["vgpu"]["node_labels"]
    fleet.site.add_node("vgpu-1", labels, [], "Ubuntu 22.04.5 LTS")

    def manager(version):
        pods = fleet.site.kubelet.running(VGPU_MANAGER)
        return next((it for it in pods if tag_of(it).startswith(version)), None)

    old = wait_for("the vGPU manager", lambda: manager("580.95.02"), seconds=180)
    fleet.site.settle()
    outcome = fleet.check({"pools": {"vgpu": {"vgpu_manager_image": f"{image}:580.105.06"}}})
    assert (outcome.events, "[driver-change-deferred]" in outcome.preview) == ([], True)
    fleet.cluster.kubectl("delete", "pod", "--namespace=gpu-operator", old["metadata"]["name"])
    wait_for("the new vGPU manager", lambda: manager("580.105.06"))


@needs_26_7
def test_a_driver_changes_under_dra(fleet):
    fleet.describe({"train": {**L4, "gpu_count": 1}}, allocation="dra")
    fleet.add_nodes({"train": L4}, 1)
    fleet.stack.up()
    needs = fleet.stack.outputs()["pools"]["train"]
    pod, labels = needs["claim_pod_spec"], {"app": WORK}
    pod["containers"][0]["image"] = "never-pulled"
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    fleet.cluster.apply(
        needs["gpu_claim_template"], manifest("apps/v1", "Deployment", WORK, spec=spec)
    )
    fleet.wait_for_work(["train-1"])
    assert fleet.check(OLDER).did == {"train": EVICTS}
    fleet.edit({"operator": {"allocation": "device-plugin"}})
    with pytest.raises(SandboxError, match="allocation-changed"):
        fleet.stack.pulumi("preview")


@needs_26_7
@pytest.mark.skipif(
    not os.environ.get("GPUFLEET_OLD_OPERATOR"),
    reason="GPUFLEET_OLD_OPERATOR and GPUFLEET_OLD_CHART do not name operator 26.3 and its chart",
)
def test_a_new_chart_reloads_the_drivers_node_by_node(fleet):
    new_chart, old_chart = os.environ["GPUFLEET_CHART"], os.environ["GPUFLEET_OLD_CHART"]
    old_version = fixed_version(old_chart)
    fleet.site.operator.executables[old_version] = executable_in("GPUFLEET_OLD_OPERATOR")
    fleet.use_chart(old_chart)
    pools, rhel = {"serve": L4, "train": L4}, {"rhel": {**L4, "os": "rhel 9.6"}}
    fleet.describe(pools | rhel, chart_version=old_version)
    nodes = fleet.add_nodes(pools, 2)
    nodes += fleet.add_nodes(rhel, 1, os_image="Red Hat Enterprise Linux 9.6")
    fleet.stack.up()
    fleet.start_work(nodes)
    fleet.use_chart(new_chart)
    outcome = fleet.check({"operator": {"chart_version": VERSION}})
    for pool in pools:
        events = [it for it in outcome.events if it.node.startswith(pool)]
        assert most_cordoned(events) == 1
        for node in (f"{pool}-1", f"{pool}-2"):
            assert events.index((node, "evicted", WORK)) < events.index((node, "deleted", DRIVER))
    # RHEL 9's driver gets another tag in 26.7, and so another DaemonSet.
    assert "replaces the driver for rhel 9.6 on all its nodes at once" in outcome.preview
    assert most_cordoned(it for it in outcome.events if it.node == "rhel-1") == 0
