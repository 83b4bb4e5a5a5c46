"""The quotas under the real engine, with the real Kueue admitting jobs."""

import re
import time

import pytest

from gpufleet.core.kube.objects import condition, manifest, name_of
from gpufleet.core.kube.taints import GPU_TAINT
from gpufleet.core.values import lookup
from gpufleet.quotas.objects import API_VERSION, QUEUE_LABEL
from sandbox import crds, kueue
from sandbox.processes import wait_for
from sandbox.rehearsal import rehearsal, stack_config
from support import ROOT, fleets
from support.engines import require
from support.fleets import refused, token_in
from support.other_languages import write, yaml_project

pytestmark = pytest.mark.sandbox

KUEUE = f"/apis/{API_VERSION}"
PROGRAM = """
taints = ["nvidia.com/gpu=present:NoSchedule"]
pools = [
    Pool(name, "kubeadm", gpu="H100", gpu_count=2, max_size=size, taints=taints)
    for name, size in {sizes!r}.items()
]
gpufleet.GpuQuotas("quotas", pools=pools, teams={teams!r}, context="sandbox", **{more!r})
"""
EVEN = {"vision": {"share": 1}, "speech": {"share": 1}}


class Site:
    """A cluster with Kueue, in which each pool has nodes of two GPUs."""

    def __init__(self, stack):
        self.stack, self.cluster, self.api = stack, stack.rig.cluster, stack.rig.cluster.api

    def add_nodes(self, **sizes):
        for pool, size in sizes.items():
            for number in range(size):
                labels, gpus = {"gpufleet.io/pool": pool}, {"nvidia.com/gpu": 2}
                self.cluster.kubelet.register(f"{pool}-{number}", labels, [GPU_TAINT], gpus)

    def write(self, teams, more=None, **sizes):
        return fleets.write(self.stack, PROGRAM.format(sizes=sizes, teams=teams, more=more or {}))

    def submit(self, name, team, pods=1, gpus=2, has_label=True):
        """A job with neither a selector nor a toleration, which runs until `finish`."""
        limits = {"cpu": "100m", "memory": "1Gi", "nvidia.com/gpu": gpus}
        container = {"name": "main", "image": "never-pulled", "resources": {"limits": limits}}
        template = {"spec": {"containers": [container], "restartPolicy": "Never"}}
        spec = {"parallelism": pods, "completions": pods, "template": template}
        job = manifest("batch/v1", "Job", name, team, spec=spec)
        job["metadata"]["labels"] = {QUEUE_LABEL: team} if has_label else {}
        self.cluster.kubelet.long_jobs.add(name)
        self.api.request("POST", f"/apis/batch/v1/namespaces/{team}/jobs", job)

    def finish(self, name):
        self.cluster.kubelet.long_jobs.remove(name)
        wait_for(f"{name} to end", lambda: condition(self.workload(name), "Finished"))

    def workload(self, job):
        found = self.api.items(f"{KUEUE}/workloads")
        return next((it for it in found if name_of(it).startswith(f"job-{job}-")), {})

    def pods(self, job):
        return self.api.items(f"/api/v1/pods?labelSelector=job-name={job}")

    def runs(self, job, pods=1):
        """Waits for the job's pods, and returns the pool of each."""

        def running():
            found = [it for it in self.pods(job) if it["status"]["phase"] == "Running"]
            return found if len(found) == pods else None

        found = wait_for(f"{job} to run", running, seconds=40)
        return [it["spec"]["nodeName"].partition("-")[0] for it in found]

    def waits(self, job):
        """Whether Kueue, having looked at the job, holds it back for lack of quota."""

        def verdict():
            it = condition(self.workload(job), "QuotaReserved")
            return (
                it if it.get("status") == "True" or "quota for" in it.get("message", "") else None
            )

        return wait_for(f"Kueue to judge {job}", verdict)["status"] == "False" and not self.pods(
            job
        )

    def names(self, kind):
        return sorted(map(name_of, self.api.items(f"{KUEUE}/{kind}")))

    def evicted(self):
        found = self.api.items(f"{KUEUE}/workloads")
        return [name_of(it).split("-")[1] for it in found if condition(it, "Evicted")]


@pytest.fixture
def site(upstream):
    require(kueue.find(), kueue.NOT_BUILT)
    with fleets.project() as stack, kueue.running_kueue(stack.rig.cluster):
        yield Site(stack)


def test_kueue_admits_lends_and_holds_jobs_and_evicts_only_once_that_is_accepted(site):
    site.add_nodes(reserved=2, spot=2)
    teams = {"vision": {"share": 1, "default_queue": True}, "speech": {"share": 1}}
    site.write(teams, reserved=2, spot=2).up()
    assert site.stack.pending() == []

    site.submit("own", "vision", has_label=False)
    assert site.runs("own") == ["reserved"]
    time.sleep(1)  # Kueue evicts the job that it admitted last, and its times are in whole seconds.
    site.submit("borrowed", "vision")
    assert site.runs("borrowed") == ["reserved"]
    site.submit("next", "vision")
    assert site.runs("next") == ["spot"]
    site.submit("plain", "vision", gpus=0)
    assert site.runs("plain") == ["cpu"]

    # One node is free, and half of this job would fit on it.
    site.submit("pair", "vision", pods=2)
    assert site.waits("pair")
    site.finish("next")
    assert site.runs("pair", pods=2) == ["spot", "spot"]
    site.submit("lender", "speech")
    assert site.waits("lender")

    site.write(teams, {"reclaim": True}, reserved=2, spot=2)
    printed = refused(site.stack, "workloads-protected")
    assert "Job vision/borrowed" in printed
    assert site.evicted() == []
    site.stack.rig.env["GPUFLEET_ACCEPT"] = token_in(printed)
    site.stack.up()
    assert site.runs("lender") == ["reserved"]
    assert site.evicted() == ["borrowed"]

    site.stack.destroy()
    assert site.runs("own") == ["reserved"]
    assert "running jobs have ended" in refused(site.stack, "already-exists", "preview")
    for job in ("own", "plain", "pair", "lender"):
        site.finish(job)
    wait_for("the flavors to go", lambda: not site.names("resourceflavors"))
    assert site.names("clusterqueues") == site.names("localqueues") == []
    assert site.api.get("/api/v1/namespaces/vision")["status"]["phase"] == "Active"


def test_edits_of_a_busy_fleet_evict_nothing_and_never_admit_more_than_it_holds(site):
    site.add_nodes(reserved=2, spot=1)
    site.cluster.apply(manifest("v1", "Namespace", "vision"))
    site.write(EVEN | {"idle": {"gpus": {"reserved": 2}}}, reserved=2).up()
    for job, team in (("first", "vision"), ("second", "speech")):
        site.submit(job, team)
        assert site.runs(job) == ["reserved"]
    site.submit("backlog", "vision")
    assert site.waits("backlog")

    # If a queue grew before another went, the backlog would be admitted in between.
    uneven = {"vision": {"share": 3}, "speech": {"share": 1}}
    assert "The queue idle is closed" in site.write(uneven, reserved=2).up()
    assert site.waits("backlog")
    assert "The queue speech is closed" in site.write({"vision": {"share": 1}}, reserved=2).up()
    assert site.waits("backlog")
    wait_for("the idle queue to go", lambda: site.names("clusterqueues") == ["speech", "vision"])
    assert site.stack.pending() == []

    site.write({"vision": {"share": 1}}, spot=1).up()
    assert site.runs("backlog") == ["spot"]
    wait_for("its flavor to go", lambda: "reserved" not in site.names("resourceflavors"))
    assert site.runs("first") == site.runs("second") == ["reserved"]

    site.finish("backlog")
    site.write(EVEN, spot=1).up()
    site.submit("returned", "speech")
    assert site.runs("returned") == ["spot"]
    for job in ("second", "returned"):
        site.finish(job)
    queue = f"{KUEUE}/clusterqueues/speech"
    wait_for("speech to be idle", lambda: not site.api.get(queue)["status"]["reservingWorkloads"])
    site.write({"vision": {"gpus": {"spot": 1}}}, spot=1).up()
    wait_for("it to go", lambda: site.names("clusterqueues") == ["gpufleet.unassigned", "vision"])
    site.submit("unowned", "vision")
    assert site.runs("unowned") == ["spot"]
    assert site.evicted() == []
    assert site.stack.pending() == []


def test_the_manuals_job_is_admitted_with_its_efa_devices(site):
    page = (ROOT / "docs/features/quotas.md").read_text()
    site.cluster.kubelet.long_jobs.add("llama")
    fleets.write(site.stack, re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]).up()
    admission = wait_for(
        "its admission", lambda: lookup(site.workload("llama"), "status.admission")
    )
    (pods,) = admission["podSetAssignments"]
    assert pods["flavors"] == dict.fromkeys(("nvidia.com/gpu", "vpc.amazonaws.com/efa"), "reserved")
    assert pods["resourceUsage"]["nvidia.com/gpu"] == "16"
    wait_for("both pods", lambda: len(site.pods("llama")) == 2)
    assert site.stack.pending() == []


def test_the_most_pools_fit_a_queue_and_its_status(site):
    site.write({"vision": {"share": 1}}, **{f"p{number}": 500 for number in range(63)}).up()
    queue = f"{KUEUE}/clusterqueues/vision"
    wait_for("it", lambda: condition(site.api.get(queue), "Active").get("status") == "True")
    assert len(site.api.get(queue)["status"]["flavorsReservation"]) == 64
    assert site.stack.pending() == []


def test_it_can_be_renamed_and_then_removed_while_a_job_runs(site):
    site.add_nodes(reserved=1)
    file = site.write(EVEN, reserved=1).folder / "__main__.py"
    site.stack.up()
    site.submit("long", "vision")
    assert site.runs("long") == ["reserved"]
    renamed = '"teams", Opts(aliases=[Alias(name="quotas")]),'
    file.write_text(file.read_text().replace('"quotas",', renamed))
    site.stack.up()
    assert site.stack.pending() == []

    fleets.write(site.stack, "").up()
    wait_for("the idle queue to go", lambda: site.names("clusterqueues") == ["vision"])
    assert site.runs("long") == ["reserved"]


@fleets.needs_real_provider
def test_the_program_may_install_kueue_itself():
    code = f"""
    cluster = Opts(provider=k8s.Provider("own", context="sandbox", kubeconfig=""))
    kueue = k8s.yaml.v2.ConfigGroup("kueue", objs=json.load(open("crds.json")), opts=cluster)
    pool = Pool("gpus", "kubeadm", gpu_count=1, max_size=2)
    opts = cluster.merge(Opts(depends_on=[kueue]))
    gpufleet.GpuQuotas("quotas", opts, pools=[pool], teams={EVEN})
    """
    with fleets.project() as stack:
        (stack.folder / "crds.json").write_text(f"[{','.join(it.text() for it in crds.KUEUE)}]")
        fleets.write(stack, f"\n    import json{code}")
        assert "warning: [kueue-missing]" in stack.pulumi("preview")
        stack.up()
        assert Site(stack).names("clusterqueues") == ["speech", "vision"]


def test_a_stack_with_quotas_needs_kueue():
    config = stack_config("eks-shared")
    with rehearsal("eks-shared", config) as staged:
        stack = staged.stack
        stack.configure(stack.config | {"gpufleet:quotas": {"teams": EVEN}})
        assert "Kueue is not installed" in refused(stack, "kueue-missing", "preview")
        staged.cluster.install_crds(*crds.KUEUE)
        stack.up()
        assert stack.outputs()["quotas"]["speech"]["labels"] == {QUEUE_LABEL: "speech"}
        (group,) = staged.cluster.api.get(f"{KUEUE}/clusterqueues/speech")["spec"]["resourceGroups"]
        assert [it["name"] for it in group["flavors"][1:]] == [*stack.config["gpufleet:pools"]]
        assert stack.pending() == []


def test_a_yaml_program_shares_a_pool():
    settings = {"clusterName": "prod", "instanceTypes": ["g6.12xlarge"], "minSize": 4}
    teams = {"big-lab": {"share": 0.75, "defaultQueue": True}, "small": {"gpus": {"my-pool": 2}}}
    resources = {
        "my-pool": {"type": "gpufleet:index:EksGpuNodePool", "properties": settings},
        "quotas": {
            "type": "gpufleet:index:GpuQuotas",
            "properties": {"pools": ["${my-pool.description}"], "teams": teams},
        },
    }
    with yaml_project() as stack:
        stack.rig.cluster.install_crds(*crds.KUEUE)
        write(stack, resources, outputs={"gpus": "${quotas.quotas}"})
        stack.up()
        assert stack.outputs() == {"gpus": {"big-lab": {"my-pool": 14}, "small": {"my-pool": 2}}}
        assert Site(stack).names("localqueues") == ["big-lab", "default", "small"]
        assert stack.pending() == []
