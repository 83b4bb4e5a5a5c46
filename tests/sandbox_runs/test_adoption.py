"""Helm installs the operator, `gpufleet import` reads it, and one `pulumi up` takes it over."""

import json
from pathlib import Path

import pytest

from gpufleet.core.kube.objects import GPU_CLUSTERS, manifest, privileged_namespace
from sandbox import crds
from sandbox.crds import Crd
from sandbox.tools import SandboxError
from support import write_tree
from support.engines import NEW, USUAL, use_engine
from support.fleets import impact_lines, needs_real_provider, refused, write, write_account
from support.helm_installs import edit_operator, site

pytestmark = pytest.mark.sandbox

POLICY = "/apis/nvidia.com/v1/clusterpolicies/cluster-policy"
GROUP = {"eks.amazonaws.com/nodegroup": "train", "node.kubernetes.io/instance-type": "g6.xlarge"}
HOST_DRIVER = {"driver": {"enabled": False}, "toolkit": {"enabled": False}}
SLICES = (
    "version: v1\nsharing:\n  timeSlicing:\n    resources: [{name: nvidia.com/gpu, replicas: 4}]"
)
TIME_SLICING = {
    "driver": {"version": "580.126.20"},
    "devicePlugin": {
        "config": {"create": True, "name": "slices", "default": "any", "data": {"any": SLICES}}
    },
}
# The API server refuses this name, after Helm has recorded the revision.
FAILING_HOOK = """
apiVersion: v1
kind: ConfigMap
metadata:
  name: not valid
  annotations: {helm.sh/hook: "pre-install,pre-upgrade"}
"""
POST_RENDERER = {
    "apiVersion": "v1",
    "type": "postrenderer/v1",
    "name": "edit",
    "version": "1.0.0",
    "runtime": "subprocess",
    "runtimeConfig": {
        "platformCommand": [{"command": "sed", "args": ["s/role: worker/role: ours/"]}]
    },
}
INSTALLS = {
    "host-driver": (HOST_DRIVER, "gpu-operator", "v26.7.0", "Amazon Linux 2023.9.20251110"),
    "time-slicing": (TIME_SLICING, "nvidia", "v26.3.3", "Ubuntu 24.04.3 LTS"),
    "generated-name": ({}, None, "v25.10.1", "Ubuntu 22.04.5 LTS"),
    "default-nvidiadriver": (
        {"driver": {"nvidiaDriverCRD": {"enabled": True}}},
        "gpu-operator",
        "v26.7.0",
        "Ubuntu 22.04.5 LTS",
    ),
}


@pytest.fixture
def it():
    with site() as running:
        running.node("gpu-1", GROUP, ["nvidia.com/gpu=present:NoSchedule"])
        yield running


@pytest.mark.parametrize(
    "way",
    [
        pytest.param("time-slicing", marks=pytest.mark.everyday),
        *sorted(INSTALLS.keys() - {"time-slicing"}),
    ],
)
def test_one_up_takes_the_release_over_and_changes_nothing(way, it):
    values, name, version, os_image = INSTALLS[way]
    it.node("gpu-1", GROUP, ["nvidia.com/gpu=present:NoSchedule"], os_image)
    name = it.install(values, name, version)
    before = it.objects()
    stack, config = it.imported()
    operator = config["gpufleet:operator"]
    assert (operator["release_name"], operator["chart_version"]) == (name, version)

    preview = stack.pulumi("preview")
    assert "is taken over in place" in preview
    assert (impact_lines(preview), it.history(name)) == ({}, ["deployed"])
    assert "must have the labels: eks" not in stack.up()
    assert it.objects() == before
    assert it.history(name) == ["superseded", "deployed"]
    needed = stack.outputs()["pools"]["train"]["node_labels"]
    assert needed.items() <= before["nodes/gpu-1"]["labels"].items()

    edit_operator(stack, lambda settings: settings.pop("adopt"))
    assert stack.pending() == []
    assert it.run_import("--json").json["config"] == config
    stack.up()
    assert it.history(name) == ["superseded", "deployed"]
    stack.destroy()
    assert it.objects()["namespaces/gpus"] == before["namespaces/gpus"]
    assert it.api.get(POLICY) is None


def test_a_driver_for_each_pool_is_a_later_step_that_says_it_evicts(it):
    it.install({"driver": {"version": "580.126.20"}})
    stack, config = it.imported()
    shared = stack.config
    edit_operator(stack, lambda settings: settings["values"]["driver"].pop("nvidiaDriverCRD"))
    own, before = stack.config, it.objects()
    text = refused(stack, "adoption-differs")
    assert "driver.nvidiaDriverCRD.enabled: false runs, and the program has true" in text
    assert it.objects() == before

    stack.configure(shared)
    stack.up()
    stack.configure(own)
    it.node("stray", {})
    spec = {"driverType": "gpu", "image": "driver", "nodeSelector": GROUP}
    it.cluster.apply(manifest("nvidia.com/v1alpha1", "NVIDIADriver", "mine", spec=spec))
    assert "mine, gpufleet-train would all select node gpu-1" in refused(
        stack, "driver-selectors-overlap"
    )
    it.cluster.kubectl("delete", "nvidiadriver", "mine")
    assert "No pool has the GPU nodes stray," in refused(stack, "nodes-lose-driver")
    it.cluster.kubelet.remove("stray")
    preview = stack.pulumi("preview")
    # The line leaves out a version from the values, which may be a secret.
    assert impact_lines(preview) == {
        "train": "evicts its GPU pods, because it gets a driver of its own"
    }
    stack.up()
    driver = it.objects()["nvidiadrivers/gpufleet-train"]["spec"]
    assert driver["version"] == "580.126.20"
    assert driver["nodeSelector"] == config["gpufleet:pools"]["train"]["node_selector"]
    assert it.policy["spec"]["driver"]["useNvidiaDriverCRD"] is True
    assert it.policy["uid"] == before["clusterpolicies/cluster-policy"]["uid"]


def test_a_program_that_differs_or_does_not_adopt_changes_nothing(it):
    stack = it.rig.project("fleet", "prod")
    release = 'GpuOperatorRelease("gpu", pools=[gpus], context="sandbox", {})'.format
    assert "runs no GPU Operator" in refused(
        write(stack, release("adopt=True")), "nothing-to-adopt"
    )

    name = it.install({"dcgm": {"enabled": True}}, None, "v25.10.1")
    before = it.objects()
    for arguments in ("", f"namespace='gpus', release_name={name!r}"):
        text = refused(write(stack, release(arguments)), "already-exists")
        assert "`gpufleet import --context=sandbox --project`" in text
    it.use_chart("v26.7.0")
    text = refused(write(stack, release("adopt=True")), "adoption-differs")
    for phrase in (
        f"Set release_name to {name}.",
        "Set namespace to gpus.",
        "Chart v25.10.1 runs, and the program would install v26.7.0.",
        "dcgm.enabled: true runs, and the program has false",
        "would add the NVIDIADriver gpufleet-gpus",
    ):
        assert phrase in text
    assert (it.objects(), it.history(name)) == (before, ["deployed"])


def test_a_program_adopts_through_a_provider_of_its_own(it):
    it.install(HOST_DRIVER)
    before, config = it.objects(), it.run_import("--json").json["config"]
    code = f"""
        pool = Pool("train", "eks-ubuntu", **{config["gpufleet:pools"]["train"]!r})
        opts = Opts(provider=k8s.Provider("mine", kubeconfig="", context="sandbox"))
        values = {config["gpufleet:operator"]["values"]!r}
        GpuOperatorRelease("gpu", opts, pools=[pool], adopt=True, namespace="gpus", values=values)
    """
    stack = write(it.rig.project("fleet", "prod"), code)
    stack.up()
    assert (it.objects(), it.history(), stack.pending()) == (before, ["superseded", "deployed"], [])


def test_edits_by_hand_are_kept_or_stop_the_takeover(it):
    it.install(TIME_SLICING)
    worker = "/apis/apps/v1/namespaces/gpus/daemonsets/gpu-operator-node-feature-discovery-worker"
    pod = it.api.get(worker)["spec"]["template"]["spec"]

    def edit_worker(**fields):
        it.api.patch(worker, {"spec": {"template": {"spec": fields}}})

    edit_worker(tolerations=[{"operator": "Exists"}])
    it.api.patch(
        POLICY, {"spec": {"driver": {"version": "570.211.01"}, "mig": {"strategy": "mixed"}}}
    )
    data = {"any": SLICES.replace("4", "8"), "two.yaml": SLICES.replace("4", "2")}
    it.api.patch("/api/v1/namespaces/gpus/configmaps/slices", {"data": data})
    stack, config = it.imported()
    values = config["gpufleet:operator"]["values"]
    assert (values["driver"]["version"], values["mig"]) == ("570.211.01", {"strategy": "mixed"})
    assert values["devicePlugin"]["config"]["data"] == data

    edit_worker(containers=[{**pod["containers"][0], "image": "patched"}])
    assert "containers[worker].image" in refused(stack, "adoption-undoes-edit")
    assert it.run_import().returncode == 1
    edit_worker(containers=pod["containers"])
    before = {name: item for name, item in it.objects().items() if not name.startswith("pods/")}
    stack.up()
    assert before.items() <= it.objects().items()


def test_what_a_post_renderer_changed_stops_the_takeover(it):
    plugin = it.cluster.folder / "renderer"
    write_tree(plugin, {"plugin.yaml": POST_RENDERER})
    it.helm("plugin", "install", plugin)
    it.install(HOST_DRIVER, "gpu-operator", "v26.7.0", "--post-renderer=edit")
    before = it.objects()
    stack, _ = it.imported()
    for arguments in (["preview"], []):
        text = refused(stack, "adoption-undoes-edit", *arguments)
        assert "node-feature-discovery-worker differs from the chart's in" in text
        assert "spec.template.metadata.labels.role" in text
    assert (it.objects(), it.history()) == (before, ["deployed"])


def test_a_gpu_cluster_is_taken_over_with_its_edits(it):
    per_pool = {"driver": {"nvidiaDriverCRD": {"enabled": True}}}
    it.install({"gpuCluster": {"deployCR": True}, "clusterPolicy": {"deployCR": False}, **per_pool})
    it.api.patch(f"{GPU_CLUSTERS}/gpu-cluster", {"spec": {"draDriver": {"version": "v0.5.1"}}})
    stack, config = it.imported()
    operator = config["gpufleet:operator"]
    assert operator["allocation"] == "dra"
    assert operator["values"]["draDriver"] == {"version": "v0.5.1"}
    assert not operator["values"].keys() & {"gpuCluster", "clusterPolicy", "dcgmExporter"}

    before = it.objects()
    stack.up()
    assert it.objects() == before
    assert all("gpu_claim_template" in pool for pool in stack.outputs()["pools"].values())


def test_a_failed_upgrade_must_be_settled_first(it):
    it.install(HOST_DRIVER, version="v26.3.3")
    stack, _ = it.imported()
    it.cluster.kubelet.job_failure = "The hook fails."
    with pytest.raises(SandboxError):
        it.helm("upgrade", "gpu-operator", it.use_chart("v26.7.0"), "--timeout=1s")
    command = "helm rollback gpu-operator 1 --namespace=gpus --kube-context=sandbox"
    assert command in it.run_import("--json").json["findings"][0]["fix"]
    assert command in refused(stack, "adoption-differs")
    it.helm(*command.split()[1:])
    it.use_chart("v26.3.3")
    stack.up()
    assert it.history() == ["superseded", "failed", "superseded", "deployed"]


@pytest.mark.parametrize("engine", [USUAL, NEW])
def test_an_empty_list_and_a_null_keep_removing_the_charts_defaults(engine, it):
    use_engine(it.rig, engine)
    operator = {"tolerations": [], "priorityClassName": None, "resources": {"limits": None}}
    it.install({"operator": operator})
    before = it.objects()
    stack, _ = it.imported()
    stack.up()
    sent = json.loads(it.helm("get", "values", "gpu-operator", "-ojson"))["operator"]
    assert sent == {**operator, "priorityClassName": ""}
    assert (it.objects(), stack.pending()) == (before, [])


@needs_real_provider
def test_a_release_that_another_stack_made_is_taken_over_only_with_a_waiver(it):
    it.use_chart("v26.7.0")
    keep = "Opts(retain_on_delete=True)"
    program = (
        f'GpuOperatorRelease("gpu", {keep}, pools=[gpus], context="sandbox", namespace="gpus")'
    )
    write(it.rig.project("fleet", "first"), program).up()
    stack, _ = it.imported()
    assert "a Pulumi stack" in refused(stack, "managed-elsewhere")
    edit_operator(
        stack, lambda settings: settings.setdefault("waive", []).append("managed-elsewhere")
    )
    stack.up()
    assert it.history() == ["superseded", "deployed"]


def test_a_takeover_that_is_skipped_or_fails_changes_no_object_and_can_be_repeated(it):
    it.install(HOST_DRIVER)
    before = it.objects()
    stack, _ = it.imported()
    others = [f"--target=**::{name}" for name in ("gpu", "gpu-cluster", "gpu-namespace")]
    stack.pulumi("up", "--yes", "--skip-preview", *others)
    assert (it.objects(), it.history()) == (before, ["deployed"])

    chart = it.rig.env["GPUFLEET_CHART"]
    it.rig.env["GPUFLEET_CHART"] = f"{chart}-missing"
    assert "cannot tell whether a post-renderer" in refused(stack, "adoption-undoes-edit")
    edit_operator(
        stack, lambda settings: settings.setdefault("waive", []).append("adoption-undoes-edit")
    )
    with pytest.raises(SandboxError, match="not found"):
        stack.up()
    assert it.objects() == before
    assert "Nothing failed: gpufleet is taking" in it.helm("history", "gpu-operator")
    it.rig.env["GPUFLEET_CHART"] = chart
    stack.up()
    assert (it.objects(), it.history()) == (before, ["superseded", "deployed"])


@needs_real_provider
def test_nothing_uninstalls_a_release_whose_takeover_failed(it):
    it.install(HOST_DRIVER)
    before = it.objects()
    stack, _ = it.imported()
    breaking = Path(it.rig.env["GPUFLEET_CHART"], "templates/breaking.yaml")
    breaking.write_text(FAILING_HOOK)

    def fail():
        with pytest.raises(SandboxError, match="failed to initialize completely"):
            stack.up()

    fail()
    fail()
    stack.destroy()
    assert it.objects().items() >= before.items()  # A second try is an upgrade, with a hook's pod.

    fail()
    config = stack.config
    edit_operator(stack, lambda settings: settings.update(adopt=False, existing_namespace=True))
    edit_operator(stack, lambda settings: settings["values"].update(dcgm={"enabled": True}))
    refused(stack, "adoption-differs")
    stack.configure(config)
    breaking.unlink()
    stack.up()
    assert it.objects().items() >= before.items()
    assert (it.history()[0], it.history()[-1]) == ("superseded", "deployed")

    edit_operator(stack, lambda settings: settings.update(release_name="other"))
    assert "Change nothing in one update" in refused(stack, "object-replaced")

    # From here on it is an ordinary release, even if its next upgrade fails.
    stack.configure(config)
    breaking.write_text(FAILING_HOOK)
    edit_operator(stack, lambda settings: settings["values"].update(dcgm={"enabled": True}))
    with pytest.raises(SandboxError, match="not valid"):
        stack.up()
    breaking.unlink()
    stack.up()
    stack.destroy()
    assert it.api.get(POLICY) is None


def test_flux_must_let_go_first(it):
    flux = Crd("HelmRelease", "helmreleases", "helm.toolkit.fluxcd.io", "v2", "Namespaced", None)
    it.install(HOST_DRIVER)
    stack, _ = it.imported()
    it.cluster.install_crds(flux)
    it.cluster.apply(manifest("helm.toolkit.fluxcd.io/v2", "HelmRelease", "nv", "gpus", spec={}))
    marks = {"helm.toolkit.fluxcd.io/name": "nv", "helm.toolkit.fluxcd.io/namespace": "gpus"}
    it.api.patch(POLICY, {"metadata": {"labels": marks}})
    done = it.run_import()
    assert (done.returncode, done.stdout) == (1, "")
    for text in (done.stderr, refused(stack, "managed-elsewhere")):
        assert "the HelmRelease gpus/nv" in text
        assert "spec.suspend: true" in text

    it.cluster.kubectl("delete", "helmrelease", "nv", "--namespace=gpus")
    # Flux keeps Helm's record beside the HelmRelease, which may be in another namespace.
    record = "/api/v1/namespaces/gpus/secrets/sh.helm.release.v1.gpu-operator.v1"
    secret = it.api.request("GET", record)
    secret["metadata"] = {key: secret["metadata"][key] for key in ("name", "labels")}
    it.api.request("POST", "/api/v1/namespaces/default/secrets", secret)
    it.api.request("DELETE", record)
    before = it.objects()
    stack.up()
    assert (it.objects(), it.history()) == (before, ["deployed"])


def test_the_steps_for_argo_cd_lead_to_a_takeover(it):
    it.cluster.apply(privileged_namespace("gpus"))
    chart, given = it.use_chart("v26.3.3"), json.dumps(HOST_DRIVER)
    it.cluster.install_crds(*crds.of_operator("v26.3.3"))
    it.cluster.kubectl("apply", "--server-side", "--force-conflicts", f"--filename={chart}/crds")
    rendered = it.helm("template", "nv", chart, "--no-hooks", "--values=-", stdin=given)
    it.cluster.kubectl("apply", "--namespace=gpus", "--filename=-", stdin=rendered)
    mark = {"argocd.argoproj.io/tracking-id": "nv:nvidia.com/ClusterPolicy:gpus/cluster-policy"}
    it.api.patch(POLICY, {"metadata": {"annotations": mark}})
    before = it.policy

    (finding,) = it.run_import("--json").json["findings"]
    assert (finding["rule"], finding["severity"]) == ("managed-elsewhere", "error")
    it.cluster.kubectl(*finding["fix"].rpartition(": kubectl ")[2].split())
    done = it.run_import()
    assert done.returncode == 2
    assert "--take-ownership" in done.stderr
    it.install(HOST_DRIVER, "nv", "v26.3.3", "--take-ownership", "--server-side=false")
    it.imported()[0].up()
    assert (it.policy["uid"], it.policy["spec"]) == (before["uid"], before["spec"])


def test_import_needs_only_to_read_and_says_what_it_lacks(it):
    it.install(HOST_DRIVER)
    kubectl, kubeconfig = it.cluster.kubectl, it.cluster.folder / "reader"
    token = write_account(it.cluster, "reader", kubeconfig)

    def allow(name, resources, *where):
        kubectl("create", "clusterrole", name, "--verb=get,list", f"--resource={resources}")
        binding = "rolebinding" if where else "clusterrolebinding"
        subject = "--serviceaccount=default:reader"
        kubectl("create", binding, name, f"--clusterrole={name}", subject, *where)
        return it.run_import("--kubeconfig", kubeconfig)

    everywhere = "nodes,pods,daemonsets,deployments,clusterpolicies,nvidiadrivers,crds"
    done = allow("everywhere", everywhere)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert 'cannot list resource "secrets"' in done.stderr
    done = allow("beside-it", "secrets,configmaps", "--namespace=gpus")
    assert done.returncode == 0
    assert f"gpufleet:kubeconfig: {kubeconfig}\n" in done.stdout
    assert token not in done.stdout + done.stderr


def test_the_stand_in_provider_takes_a_release_over_too():
    with site(use_stand_in=True) as it:
        it.install(HOST_DRIVER)
        before = it.objects()
        it.imported()[0].up()
        assert (it.objects(), it.history()) == (before, ["superseded", "deployed"])
