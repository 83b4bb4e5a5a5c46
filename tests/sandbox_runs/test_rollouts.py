"""Changes of driver, carried out by the operator's real upgrade library. No driver is loaded."""

import os
import re
import shlex
import signal

import pytest

from gpufleet import Pool
from gpufleet.core.pools import network
from gpufleet.core.rollout.policy import (
    DONE,
    EVICTING,
    FAILED,
    RESTARTING,
    STATE_LABEL,
    WAITING_FOR_JOBS,
)
from sandbox.driver_pods import DRIVER_PODS
from sandbox.processes import wait_for
from support.rollouts import MISSING, NEW, OLD, TAINT, running_fleet

pytestmark = pytest.mark.sandbox

ON_DISK = [{"name": "scratch", "emptyDir": {}}]
UNPROTECTED = {"protect_workloads": False}


def test_two_pools_change_in_order_and_our_own_pod_spec_gets_through():
    with running_fleet({"canary": 2, "batch": 1}) as fleet:
        ours = network.pod_spec(Pool("canary", "kubeadm", gpu="L4", taints=[TAINT]))
        fleet.run("train", "canary-1", **ours)
        fleet.run("plain", "batch-1")
        fleet.edit(canary={"driver_version": NEW}, batch={"driver_version": NEW})
        refusal = fleet.fails()
        assert "[workloads-protected]" in refusal
        assert "Job default/train" in refusal
        assert fleet.driver("canary")["spec"]["version"] == OLD

        tokens = re.findall(r"GPUFLEET_ACCEPT=([\w,-]*\w)", refusal)
        fleet.stack.rig.env["GPUFLEET_ACCEPT"] = ",".join(tokens)
        with fleet.watching() as seen:
            printed = fleet.stack.up()
        assert (set(fleet.loaded().values()), fleet.busy()) == ({NEW}, {})
        assert not (fleet.running("train") or fleet.running("plain"))
        assert "in this order: canary, batch" in printed  # As in the file, which Pulumi sorts.
        assert "of 2 nodes run the new driver" in printed
        assert len(max(seen, key=len)) == 1, max(seen, key=len)
        assert [node for nodes in seen for node in nodes][-1] == "batch-1"
        assert fleet.stack.pending() == []


def test_up_waits_for_a_budget_between_the_pods_that_it_evicts_itself():
    with running_fleet({"a": 2}, **UNPROTECTED) as fleet:
        fleet.serve("model", 2, **network.pod_spec(Pool("a", "kubeadm", gpu="L4", taints=[TAINT])))
        fleet.kubelet.missing_tags.add("never-pulled")  # Replacements are slow to start.
        fleet.edit(a={"driver_version": NEW})
        with fleet.up_until("waits for the budget"):
            fleet.kubelet.missing_tags.clear()
        assert (set(fleet.loaded().values()), fleet.busy()) == ({NEW}, {})


def test_each_blocker_is_named_and_stops_up_until_the_printed_step_is_taken():
    with running_fleet({"scratch": 1, "bare": 1, "agent": 1, "budget": 1}, **UNPROTECTED) as fleet:
        pods = {
            "scratch": fleet.run("notebook", "scratch-1", volumes=ON_DISK),
            "bare": fleet.run("shell", "bare-1", kind="Pod"),
            "agent": fleet.run("monitor", "agent-1", kind="DaemonSet"),
            "budget": fleet.run("serve", "budget-1"),
        }
        fleet.add_budget("serve", minAvailable=1)
        named = {pool: f"Pod default/{pod} on node {pool}-1" for pool, pod in pods.items()}
        fleet.edit(**{pool: {"driver_version": NEW} for pool in pods})
        refusal = fleet.fails("preview")
        assert refusal.count("[rollout-blocked]") >= len(pods)
        assert all(it in refusal for it in named.values())

        def stops_at(pool, step):
            printed = fleet.fails()
            assert "[rollout-stuck]" in printed
            assert f"stuck at node {pool}-1, which is cordoned. {named[pool]}" in printed
            assert step in printed
            assert fleet.cordoned() == {f"{pool}-1"}

        fleet.edit({"waive": ["rollout-blocked"]})
        stops_at("scratch", "driver_upgrade.delete_scratch_data")
        assert fleet.running("notebook")
        fleet.edit(scratch={"driver_upgrade": {"delete_scratch_data": True}})
        stops_at("bare", "driver_upgrade.delete_bare_pods")
        fleet.edit(bare={"driver_upgrade": {"delete_bare_pods": True}})
        stops_at("agent", "Keep that DaemonSet")
        fleet.cluster.kubectl("delete", "daemonset", "monitor")
        stops_at("budget", "PodDisruptionBudget")
        # The operator itself would go on trying for five minutes.
        assert fleet.busy() == {"budget-1": EVICTING}
        fleet.cluster.kubectl("delete", "poddisruptionbudget", "serve")
        fleet.stack.up()
        assert (set(fleet.loaded().values()), fleet.busy()) == ({NEW}, {})


def test_a_blocker_that_came_after_the_preview_keeps_its_data_if_the_edit_is_undone():
    with running_fleet({"a": 2}, **UNPROTECTED) as fleet:
        fleet.edit(a={"driver_version": NEW})
        # With no node allowed to be unavailable, the operator starts only once the work has.
        fleet.patch_driver("a", upgradePolicy={"maxUnavailable": 0})
        with fleet.up_until("0 of 2 nodes run the new driver", fails_with="keeps data on disk"):
            for node in fleet.nodes():
                fleet.run(node, node, volumes=ON_DISK)
            fleet.patch_driver("a", upgradePolicy=None)
        fleet.edit(a={"driver_version": OLD})
        fleet.stack.up()
        assert (set(fleet.loaded().values()), fleet.busy()) == ({OLD}, {})
        assert all(map(fleet.running, fleet.nodes()))


def test_a_failed_canary_leaves_the_other_pool_alone_and_can_go_back():
    def both(version):
        fleet.edit(canary={"driver_version": version}, batch={"driver_version": version})

    with running_fleet({"canary": 1, "batch": 1}, {"cuda_check": True}) as fleet:
        untouched = fleet.driver("batch")["metadata"]["generation"]
        fleet.kubelet.missing_tags.add(MISSING)
        both(MISSING)
        printed = fleet.fails()
        assert "stuck at node canary-1" in printed
        assert "ImagePullBackOff" in printed
        assert "keep their driver: batch" in printed

        fleet.kubelet.job_failure = "CUDA driver version is insufficient"
        both(NEW)
        assert "[cuda-check-failed]" in fleet.fails()
        assert fleet.loaded() == {"canary-1": NEW, "batch-1": OLD}
        # The canary's driver is in place by now, but it is still not proved.
        assert "[cuda-check-failed]" in fleet.fails()

        fleet.kubelet.job_failure = None
        both(OLD)
        fleet.stack.up()
        assert (set(fleet.loaded().values()), fleet.busy()) == ({OLD}, {})
        assert fleet.driver("batch")["metadata"]["generation"] == untouched


def test_a_wait_for_jobs_outlives_a_killed_up():
    patient = {"max_parallel": 2, "wait_for": "app in (one,two)"}
    with running_fleet({"train": 2, "later": 1}, driver_upgrade=patient) as fleet:
        job = fleet.run("one", "train-1", volumes=ON_DISK)
        fleet.run("two", "train-2")
        fleet.edit(train={"driver_version": NEW}, later={"driver_version": NEW})
        waiting = dict.fromkeys(["train-1", "train-2"], WAITING_FOR_JOBS)
        with fleet.stack.start("up", "--yes", "--skip-preview") as update:
            try:
                wait_for("both nodes to wait", lambda: fleet.busy() == waiting)
                fleet.finish("two")
                wait_for("the idle node", lambda: fleet.busy() == {"train-1": WAITING_FOR_JOBS})
            finally:
                os.killpg(update.pid, signal.SIGKILL)
        fleet.stack.pulumi("cancel", "--yes")
        assert fleet.loaded() == {"train-1": OLD, "train-2": NEW, "later-1": OLD}

        with fleet.up_until(f"train-1 waits for default/{job}"):
            assert fleet.driver("later")["spec"]["version"] == OLD
            fleet.finish("one")
        assert (set(fleet.loaded().values()), fleet.busy()) == ({NEW}, {})


def test_up_does_not_end_while_a_paused_rollouts_cordon_is_left():
    with running_fleet({"a": 1}, driver_upgrade={"wait_for": "app=train"}) as fleet:
        fleet.run("train", "a-1")
        fleet.edit(a={"driver_version": NEW})
        with fleet.up_until("a-1 waits for", fails_with="uncordon a-1"):
            # This is all that a pause does to a node.
            fleet.cluster.kubectl("label", "node", "a-1", f"{STATE_LABEL}-")
            fleet.finish("train")
        fleet.cluster.kubectl("uncordon", "a-1")
        fleet.stack.up()
        assert (fleet.loaded(), fleet.busy()) == ({"a-1": NEW}, {})


def test_doctor_names_each_stall_and_its_commands_clear_them():
    def stalls():
        report = fleet.doctor()
        found = {it["pool"]: it for it in report["findings"] if it["rule"] == "rollout-stalled"}
        return found, {pool["name"]: pool["working"] for pool in report["pools"]}

    def follow(finding):
        fleet.cluster.kubectl(*shlex.split(finding["fix"].rpartition("kubectl ")[2]))

    with running_fleet({"scratch": 2, "image": 1, "jobs": 1}) as fleet:
        blocker = fleet.run("notebook", "scratch-1", volumes=ON_DISK)
        fleet.run("train", "jobs-1")
        fleet.kubelet.missing_tags.add(MISSING)
        fleet.patch_driver("scratch", version=NEW)
        fleet.patch_driver("image", version=MISSING)
        waits = {"waitForCompletion": {"podSelector": "app=train"}}
        fleet.patch_driver("jobs", version=NEW, upgradePolicy=waits)
        stuck = {"scratch-1": FAILED, "image-1": RESTARTING, "jobs-1": WAITING_FOR_JOBS}
        wait_for("the stalls", lambda: fleet.busy().items() >= stuck.items())
        wait_for(
            "the pull to fail", lambda: "ImagePullBackOff" in str(fleet.api.items(DRIVER_PODS))
        )

        found, working = stalls()
        assert working == {"scratch": 1, "image": 0, "jobs": 1}
        severities = {pool: it["severity"] for pool, it in found.items()}
        assert severities == {"scratch": "error", "image": "error", "jobs": "warning"}
        assert f"Pod default/{blocker} on node scratch-1 keeps data" in found["scratch"]["message"]
        assert f":{MISSING}-ubuntu24.04 cannot be pulled" in found["image"]["message"]

        fleet.patch_driver("scratch", upgradePolicy={"podDeletion": {"deleteEmptyDir": True}})
        fleet.patch_driver("image", version=OLD)
        fleet.patch_driver("jobs", upgradePolicy={"autoUpgrade": False})
        wait_for("the pause", lambda: fleet.busy()["jobs-1"] is None)
        wait_for("the former driver", lambda: "image-1" not in fleet.busy())
        fleet.cluster.kubectl("cordon", "image-1")  # A cordon that a person makes is no fault.
        found, _ = stalls()
        assert found.keys() == {"scratch", "jobs"}
        assert "No pod is in the way now" in found["scratch"]["message"]
        assert "was paused" in found["jobs"]["message"]

        for finding in found.values():
            follow(finding)
        wait_for("the recovery", lambda: fleet.busy() == {"image-1": DONE, "jobs-1": None})
        assert fleet.cordoned() == {"image-1"}
        assert fleet.loaded()["scratch-1"] == fleet.loaded()["scratch-2"] == NEW
        assert stalls()[0] == {}
