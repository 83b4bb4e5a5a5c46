"""GpuOsMigration under the real engine, scheduler, ReplicaSet and disruption controllers."""

from contextlib import contextmanager
from unittest.mock import patch

import pytest

from gpufleet.core.kube.objects import manifest
from sandbox.ibm import POOL_NAME
from sandbox.olm import NAMESPACE, POLICY
from sandbox.processes import reconciling, wait_for
from sandbox.rehearsal import configure, rehearsal, stack_config
from sandbox.tools import SandboxError
from support.fleets import accepting, kill_with_descendants, refused, token_in

pytestmark = pytest.mark.sandbox

GPU = "nvidia.com/gpu"
DRIVER, OPERANDS = "nvidia.com/gpu.deploy.driver", "nvidia.com/gpu.deploy.operands"
OLD_LABELS = {POOL_NAME: "gpu-rhel", "team": "ml", DRIVER: "true"}
STALE = f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets/nvidia-driver-daemonset"
PODS = "/api/v1/namespaces/default/pods"


def workload(kind, name, namespace, pod, **spec):
    template = {"metadata": {"labels": {"app": name}}, "spec": pod}
    spec |= {"selector": {"matchLabels": {"app": name}}, "template": template}
    return manifest("apps/v1", kind, name, namespace, spec=spec)


class Run:
    def __init__(self, staged):
        self.staged, self.stack, self.api = staged, staged.stack, staged.cluster.api

    def set(self, stage, **settings):
        config = self.stack.config
        config["gpufleet:migration"] |= settings
        configure(self.stack, {**config, "gpufleet:stage": stage})

    def go(self, stage, **settings):
        self.set(stage, **settings)
        return accepting(self.stack) if stage == "drain" else self.stack.up()

    def refuses(self, stage, phrase, **settings):
        """And changes nothing."""
        before = self.nodes()
        with pytest.raises(SandboxError, match=phrase) as failure:
            self.go(stage, **settings)
        assert "Traceback" not in str(failure.value)
        assert self.nodes() == before

    def nodes(self):
        return {
            node["metadata"]["name"]: (
                node["metadata"]["labels"],
                node["spec"].get("unschedulable"),
            )
            for node in self.api.items("/api/v1/nodes")
        }

    def labels(self, pool):
        found = self.nodes().values()
        return [labels for labels, _ in found if labels.get("gpufleet.io/pool") == pool]

    def running_on(self):
        return sorted(
            pod["spec"]["nodeName"]
            for pod in self.api.items(PODS)
            if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
        )

    def deploy(self, replicas):
        container = {"name": "work", "image": "none", "resources": {"limits": {GPU: 1}}}
        pod = {"containers": [container], "tolerations": [{"key": GPU, "operator": "Exists"}]}
        self.staged.cluster.apply(
            workload("Deployment", "train", "default", pod, replicas=replicas)
        )
        wait_for("the workload", lambda: len(self.running_on()) == replicas)

    def budget(self, min_available):
        spec = {"minAvailable": min_available, "selector": {"matchLabels": {"app": "train"}}}
        budget = manifest("policy/v1", "PodDisruptionBudget", "keep", "default", spec=spec)
        self.staged.cluster.apply(budget)

    @contextmanager
    def always_running(self):
        counts = []
        with reconciling(lambda: counts.append(len(self.running_on()))):
            yield
        assert min(counts) >= 1


@contextmanager
def from_rhel(config=None):
    with rehearsal("openshift-migration", config) as staged:
        staged.cluster.kubelet.register("rhel-0", OLD_LABELS, gpus={GPU: 2})
        pod = {
            "containers": [{"name": "driver", "image": "none"}],
            "nodeSelector": {DRIVER: "true"},
        }
        staged.cluster.apply(workload("DaemonSet", "nvidia-driver-daemonset", NAMESPACE, pod))
        run = Run(staged)
        run.deploy(2)
        yield run


def test_rhel_to_rhcos_through_every_stage_and_gate():
    with from_rhel() as run, run.always_running():
        ibm, openshift = run.staged.ibm, run.staged.openshift
        run.refuses("handover", "Set stage to prepare first")
        run.go("start")
        openshift.set_version("4.17.3")
        command = "ibmcloud oc cluster master update --cluster my-cluster --version 4.18_openshift"
        run.refuses("prepare", command)
        assert ibm.pools == {}

        openshift.set_version("4.18.9")
        run.api.patch(POLICY, {"spec": {"driver": {"version": "580.173.02"}}})
        run.refuses("prepare", "driver-tag-flips")
        run.api.patch(POLICY, {"spec": {"driver": {"version": None}}})
        run.api.patch(f"{POLICY}/status", {"status": {"state": "notReady"}})
        run.refuses("prepare", "policy-not-ready")
        assert "[old-workers-lose-driver]" in run.go("prepare", waive=["policy-not-ready"])
        run.api.patch(f"{POLICY}/status", {"status": {"state": "ready"}})
        assert [labels[OPERANDS] for labels in run.labels("rhcos")] == ["false"] * 2
        assert run.stack.pending() == []
        run.set("drain")
        with pytest.raises(SandboxError, match="Set stage to handover first"):
            run.stack.pulumi("preview")

        ibm.withhold_gpus = True
        run.set("handover")
        with patch.dict(run.stack.rig.env, GPUFLEET_WAIT_MINUTES="0.02"):
            assert "pool 'rhcos' offers no GPU" in refused(run.stack, "gpus-not-offered")
        assert run.nodes()["rhel-0"][0][DRIVER] == "false"
        assert [labels[OPERANDS] for labels in run.labels("rhcos")] == ["true"] * 2
        assert run.api.get(STALE) is None
        run.refuses("drain", f"No schedulable node of pool 'rhcos' advertises {GPU}")

        ibm.withhold_gpus = False
        run.budget(1)
        run.go("drain")
        wait_for("both pods to move", lambda: len({*run.running_on()} - {"rhel-0"}) == 2)

        assert "worker-pool rm --cluster my-cluster --worker-pool gpu-rhel" in run.go("finish")
        (pool,) = ibm.pools.values()
        assert all(OPERANDS not in labels for labels in [pool["labels"], *run.labels("rhcos")])
        assert run.nodes()["rhel-0"][0].items() >= {**OLD_LABELS, DRIVER: "false"}.items()
        run.refuses("drain", "The migration is finished")

        config = run.stack.config
        for key in ("migration", "stage", "existing_pools"):
            del config[f"gpufleet:{key}"]
        configure(run.stack, config)
        assert not [name for _, name in run.stack.pending() if name.startswith("rhcos")]
        run.stack.up()
        assert run.nodes()["rhel-0"][1] is True
        assert run.stack.rig.decoy.visits == 0


def test_a_budget_holds_the_drain_and_going_back_undoes_everything():
    with from_rhel() as run:
        before = run.nodes()
        run.go("prepare")
        run.go("handover")
        run.budget(2)
        run.set("drain")
        assert "runs Deployment default/train (2 pods" in refused(run.stack, "workloads-protected")
        with pytest.raises(SandboxError, match="disruption budget keep needs 2 healthy pods"):
            run.go("drain", drain_minutes=0.05)
        assert run.running_on() == ["rhel-0"] * 2
        assert run.nodes()["rhel-0"][1] is True
        run.refuses("finish", r"\[migration-gate\].*Pods still run on pool 'rhel'")

        run.go("handover")
        assert not run.nodes()["rhel-0"][1]
        run.deploy(3)
        run.refuses("prepare", "GPU pods run on pool 'rhcos'")
        run.api.request("DELETE", "/apis/apps/v1/namespaces/default/deployments/train")
        wait_for("the pods to go", lambda: not run.api.items(PODS))
        run.go("prepare")
        run.go("start")
        assert (run.nodes(), run.staged.ibm.pools) == (before, {})


def test_an_up_that_is_killed_midway_completes_when_run_again():
    with from_rhel() as run, run.always_running():
        stack, ibm = run.stack, run.staged.ibm

        def killed_when(stage, is_midway):
            run.set(stage)
            process = stack.start("up", "--yes", "--skip-preview")
            try:
                wait_for(f"{stage} to be under way", is_midway)
            finally:
                kill_with_descendants(stack, process)
            stack.pulumi("cancel", "--yes")

        killed_when("prepare", lambda: ibm.pools)
        run.go("prepare")
        assert len(ibm.pools) == 1
        run.go("handover")
        run.budget(2)
        run.set("drain")
        stack.rig.env["GPUFLEET_ACCEPT"] = token_in(refused(stack, "workloads-protected"))
        killed_when("drain", lambda: run.nodes()["rhel-0"][1])
        run.budget(1)
        run.go("drain")
        run.go("finish")
        assert "rhel-0" not in run.running_on()


def test_an_adopted_pool_keeps_its_other_labels_and_is_deleted_last():
    config = stack_config("openshift-migration")
    del config["gpufleet:existing_pools"]
    new = config["gpufleet:pools"]["rhcos"]
    config["gpufleet:pools"]["rhel"] = {**new, "os": "REDHAT_8_64", "adopt": "gpu-rhel"}
    with rehearsal("openshift-migration", config) as staged:
        run, ibm = Run(staged), staged.ibm
        old = ibm.create(
            {
                "name": "gpu-rhel",
                "flavor": new["flavor"],
                "vpcID": "vpc",
                "operatingSystem": "REDHAT_8_64",
                "labels": {"team": "ml"},
                "workerCount": 2,
                "zones": [{"id": zone, "subnetID": id_} for zone, id_ in new["zones"].items()],
            }
        )
        run.deploy(2)
        with run.always_running():
            for stage in ("start", "prepare", "handover", "drain"):
                run.go(stage)
            assert old["labels"].items() >= {"team": "ml", DRIVER: "false"}.items()
            run.go("finish")
        assert [pool["operatingSystem"] for pool in ibm.pools.values()] == ["RHCOS"]


def test_al2023_to_bottlerocket():
    pool = {"instance_types": ["g6.12xlarge"], "min_size": 1}
    config = {
        **stack_config("eks"),
        "gpufleet:pools": {"old": pool, "new": {**pool, "image": "bottlerocket"}},
        "gpufleet:migration": {"old": "old", "new": "new", "control_plane_version": "1.99"},
        "gpufleet:operator": {"cuda_check": True},
        "gpufleet:stage": "start",
    }
    with rehearsal("eks", config) as staged:
        run = Run(staged)
        run.go("start")
        run.deploy(2)
        with run.always_running():
            run.refuses("prepare", "aws eks update-cluster-version --name my-cluster")
            for stage in ("prepare", "handover", "drain"):
                run.go(stage, control_plane_version="1.33")
                assert all(OPERANDS not in labels for labels in run.labels("new"))
                assert all(DRIVER not in labels for labels in run.labels("old"))
            run.go("finish")
        groups = [r for r in run.stack.rig.clouds.resources.values() if "amiType" in r]
        assert [group["amiType"] for group in groups] == ["BOTTLEROCKET_x86_64_NVIDIA"]
        assert run.running_on() == [groups[0]["id"]] * 2
        assert run.stack.pending() == []


def test_a_refused_migration_creates_no_pool():
    config = stack_config("openshift-migration")
    config["gpufleet:pools"]["rhcos"]["os"] = "RHEL_9_64"
    with rehearsal("openshift-migration", config) as staged:
        Run(staged).refuses("prepare", "keeps the old OS's image")
        assert staged.ibm.pools == {}
