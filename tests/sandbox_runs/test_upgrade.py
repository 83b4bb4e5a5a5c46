"""A stack that a released gpufleet deployed, previewed and updated with today's."""

import base64
import copy
import json
import pickletools
import re
import shlex
import sys

import pytest

from gpufleet.core.deployed.records import RECORD
from gpufleet.core.rules import RULES
from gpufleet.eks.tags import RESOURCE_TAG
from sandbox.olm import POLICY
from sandbox.rehearsal import Rehearsal, configure, rehearsal
from sandbox.tools import SandboxError
from support import ROOT
from support.engines import NEW, USUAL
from support.fleets import alive, impact_lines, needs_real_provider, project, refused, write
from support.other_languages import LAUNCHER, eks_pool, release, yaml_project
from support.other_languages import write as write_yaml
from support.released import NEWEST
from support.released_stacks import CASES, config_of, deploy, deployed, last_ran_code_in, use_code

pytestmark = pytest.mark.sandbox

NOT_ABOUT_UPDATES = {
    *RULES,
    "autoscaler-is-paid",
    "chart-version-differs",
    "dra-autoscaling",
    "dra-experimental",
    "no-autoscaler",
    "no-counterpart",
    "old-workers-lose-driver",
}
NAMESPACE = "kubernetes:core/v1:Namespace"
# A change to any of these objects rolls a node or changes a driver.
GPU_KINDS = (
    "api/v1/nodes",
    "apis/apps/v1/daemonsets",
    "apis/nvidia.com/v1/clusterpolicies",
    "apis/nvidia.com/v1alpha1/gpuclusters",
    "apis/nvidia.com/v1alpha1/nvidiadrivers",
    "apis/karpenter.sh/v1/nodepools",
    "apis/karpenter.k8s.aws/v1/ec2nodeclasses",
    "apis/claudie.io/v1beta1/inputmanifests",
)


def runs():
    """Two for a stack at most, however many releases there are. The saved states cover the rest."""
    for turn, (name, case) in enumerate(CASES.items()):
        marks = [pytest.mark.everyday] if name == "eks-mixed" else []
        yield pytest.param(name, NEWEST, USUAL, marks=marks)
        if older := range(case.since, NEWEST):
            yield name, older[turn % len(older)], NEW


@pytest.fixture
def released_python(releases):
    """Format 1 recorded nothing for the next update, so it is the hardest to upgrade."""
    return releases[1].python


def state_of(stack):
    exported = json.loads(stack.pulumi("stack", "export", "--show-secrets"))
    return {item["urn"]: item for item in exported["deployment"]["resources"]}


def pickled_modules(state):
    for item in state.values():
        if provider := item.get("outputs", {}).get("__provider"):
            text = json.loads(provider["plaintext"]) if isinstance(provider, dict) else provider
            words = (word for _, word, _ in pickletools.genops(base64.b64decode(text)))
            yield next(w for w in words if str(w).startswith("gpufleet.")).removeprefix("gpufleet.")


def fleet_of(staged):
    """The cloud's resources, launch template versions included, and the cluster's GPU objects."""
    objects = {
        (kind, item["metadata"]["name"]): (item["metadata"]["uid"], item["spec"])
        for cluster in (staged.stack.rig.cluster, staged.cluster)
        for kind in GPU_KINDS
        for item in cluster.api.items(f"/{kind}")
    }
    in_cloud = copy.deepcopy(staged.stack.rig.clouds.resources)
    for group in (it for it in in_cloud.values() if "nodeGroupName" in it):
        group["tags"].pop(f"{RESOURCE_TAG}ephemeral-storage", None)  # It is added in place.
    return in_cloud, objects


def take_corrections_to_alerts(fleet):
    """Removes the exporter's list of metrics and its monitor's labels, and returns them."""
    _, spec = fleet[1]["apis/nvidia.com/v1alpha1/gpuclusters", "gpu-cluster"]
    exporter = spec["dcgmExporter"]
    return exporter["config"].pop("name"), exporter["serviceMonitor"].pop("additionalLabels", {})


def with_cpu_model(outputs):
    """Format 2 and older gave VM snippets without one."""
    added = '"domain": {"cpu": {"model": "host-passthrough"}, '
    return json.loads(json.dumps(outputs).replace('"domain": {', added))


def ids_in(state):
    """Pulumi's default providers come and go with the versions that a program uses."""
    return {urn: item.get("id") for urn, item in state.items() if "::default" not in urn}


@pytest.mark.parametrize(("name", "number", "engine"), [*runs()])
def test_an_upgrade_alone_disturbs_nothing(name, number, engine, releases):
    with deployed(releases[number], name, engine) as staged:
        stack, case = staged.stack, CASES[name]
        before, fleet = state_of(stack), fleet_of(staged)
        types = {item["type"].rpartition(":")[2] for item in before.values()}
        assert types >= set(case.components.split())
        assert set(pickled_modules(before)) == set(case.providers.split())

        use_code(stack, ROOT, sys.prefix)
        # After format 1, each provider of ours gains its cluster_identifier.
        steps = {step for step in stack.pending() if number > 1 or not step[1].endswith("-cluster")}
        # A preflight that holds pools as format 1 described them runs once more.
        if (name, number) == ("openshift-migration", 1):
            steps.remove(("update", "gpu-preflight"))
        created = {("create", name) for name in case.created.split()}
        assert steps == created | {("update", name) for name in case.updated.split()}
        assert last_ran_code_in(stack, ROOT / "components")
        # A refresh and a destroy run the providers as the released code pickled them.
        printed = stack.pulumi("up", "--refresh", "--yes", "--skip-preview")
        lines = {pool: line.partition(",")[0] for pool, line in impact_lines(printed).items()}
        assert lines == dict.fromkeys(case.effects, "restarts its operands")
        assert set(re.findall(r"warning: \[([\w-]+)\]", printed)) <= NOT_ABOUT_UPDATES
        after, upgraded = state_of(stack), fleet_of(staged)
        kept = {
            urn: it for urn, it in after.items() if urn.split("::")[-1] not in case.created.split()
        }
        assert ids_in(kept) == ids_in(before)
        if case.restarted:
            old_metrics, old_labels = take_corrections_to_alerts(fleet)
            metrics, labels = take_corrections_to_alerts(upgraded)
            assert metrics != old_metrics
            assert (old_labels, labels) == ({}, {"release": "kube-prometheus-stack"})
        assert upgraded == fleet
        for urn, item in before.items():
            if not item["custom"]:
                outputs = {k: v for k, v in item.get("outputs", {}).items() if k != RECORD}
                # Format 2 described a pool that states no protection as one that turns it off.
                outputs.get("description", {}).pop("protect_workloads", None)
                assert after[urn].get("outputs", {}).items() >= with_cpu_model(outputs).items()
        assert all(it.get("retainOnDelete") for it in after.values() if it["type"] == NAMESPACE)
        if case.providers:
            if name == "claudie":
                stack.pulumi("state", "unprotect", "--all", "--yes")
            stack.destroy()
            assert stack.rig.clouds.resources == {}


def test_an_upgrade_of_the_package_disturbs_nothing_in_a_yaml_program(releases):
    resources = {"train": eks_pool(minSize=1), "gpu": release("train", cudaCheck=True)}
    with yaml_project() as stack:
        staged = Rehearsal(stack, stack.rig.cluster)
        launcher = stack.rig.cluster.folder / "bin" / LAUNCHER.name

        def use_package(path):
            launcher.unlink()
            launcher.symlink_to(path)

        use_package(releases[NEWEST].python / "bin" / LAUNCHER.name)
        write_yaml(stack, resources).up()
        before, fleet = state_of(stack), fleet_of(staged)
        assert not any(it.get("retainOnDelete") for it in before.values())

        use_package(LAUNCHER)
        assert stack.pending() == [("update", "train-nodes")]
        assert impact_lines(stack.pulumi("up", "--refresh", "--yes", "--skip-preview")) == {}
        after = state_of(stack)
        assert (ids_in(after), fleet_of(staged)) == (ids_in(before), fleet)
        assert [it["type"] for it in after.values() if it.get("retainOnDelete")] == [NAMESPACE]
        stack.destroy()
        assert stack.rig.clouds.resources == {}


def test_a_shared_driver_on_openshift_keeps_the_tag_that_it_was_given(releases):
    config = config_of(releases[1], "openshift")
    driver = {"nvidiaDriverCRD": {"enabled": False}}
    config["gpufleet:operator"] = {"values": {"driver": driver}}
    with rehearsal("openshift", config) as staged:
        stack, api = staged.stack, staged.cluster.api
        deploy(staged, releases[1])
        pinned = api.get(POLICY)["spec"]
        assert pinned["driver"]["version"] == "595.91.07"

        use_code(stack, ROOT, sys.prefix)
        assert {step for step in stack.pending() if not step[1].endswith("-cluster")} == set()
        assert impact_lines(stack.up()) == {}
        assert stack.pending() == []
        assert api.get(POLICY)["spec"] == pinned

        driver["version"] = ""
        configure(stack, {**stack.config, "gpufleet:operator": config["gpufleet:operator"]})
        assert "its driver's `version` changed" in stack.up()
        assert not api.get(POLICY)["spec"]["driver"].keys() & {"repository", "image", "version"}


@needs_real_provider
def test_an_upgrade_leaves_a_hand_edit_to_a_karpenter_pool(releases):
    config = config_of(releases[1], "eks-karpenter")
    del config["gpufleet:pools"]["gpus"]["instance_types"]
    with rehearsal("eks-karpenter", config) as staged:
        stack, api, path = staged.stack, staged.cluster.api, "/apis/karpenter.sh/v1/nodepools/gpus"
        deploy(staged, releases[1])
        edited = api.patch(path, {"spec": {"limits": {"nvidia.com/gpu": 64}}})["spec"]

        use_code(stack, ROOT, sys.prefix)
        stack.up()
        assert api.get(path)["spec"] == edited
        config["gpufleet:pools"]["gpus"]["gpu_limit"] = 64
        configure(stack, config)
        stack.up()
        assert "g7" in api.get(path)["spec"]["template"]["spec"]["requirements"][-1]["values"]


@needs_real_provider
def test_an_upgrade_together_with_edits_is_guarded(released_python):
    """The program has no outputs, so only its components show that the stack is deployed."""

    def program(disk):
        return f"""
            pool = gpufleet.EksGpuNodePool(
                "a", cluster_name="c", instance_types=["g6.xlarge"], disk_size_gib={disk}
            )
            GpuOperatorRelease("gpu", pools=[pool], namespace="monitoring")
        """

    with project() as stack:
        cluster = stack.rig.cluster
        stack.use_python(str(released_python))
        write(stack, program(200)).up()
        before = alive(cluster)

        stack.use_python(sys.prefix)
        stack.rig.clouds.authority *= 2
        printed = write(stack, program(300)).pulumi("preview")
        assert impact_lines(printed) == {
            "a": "rolls its nodes, because `disk_size_gib` changed the launch template. The nodes "
            "also move to the newest AMI, which can bring a new driver"
        }
        assert "replace" not in printed
        assert "Run pulumi up once more" in stack.up()
        assert stack.pending() == [("update", "gpu-cluster")]
        assert alive(cluster) == before
        stack.destroy()
        assert alive(cluster)["Namespace/monitoring"] == before["Namespace/monitoring"]


def test_an_upgrade_together_with_a_new_tag_keeps_the_nodes(released_python):
    program = """
        pool = gpufleet.EksGpuNodePool(
            "a", cluster_name="c", instance_types=["g6.xlarge"], tags={{"team": "{}"}}
        )
    """
    with project() as stack:
        clouds = stack.rig.clouds

        def group():
            return next(it for it in clouds.resources.values() if "nodeGroupName" in it)

        stack.use_python(str(released_python))
        write(stack, program.format("ml")).up()
        before = group()["launchTemplate"]
        stack.use_python(sys.prefix)
        assert impact_lines(write(stack, program.format("vision")).up()) == {}
        assert (group()["launchTemplate"], stack.pending()) == (before, [])
        assert clouds.tags_at_launch(group())["instance"]["team"] == "vision"


@needs_real_provider
def test_undoing_a_rename_that_the_released_code_began_deletes_nothing(released_python):
    release = 'GpuOperatorRelease("{}", pools=[gpus], context="sandbox")'
    with project() as stack:
        stack.rig.env["PULUMI_K8S_UPSERT_EXISTING_OBJECTS"] = "true"
        stack.use_python(str(released_python))
        write(stack, release.format("gpu")).up()
        before = alive(stack.rig.cluster)
        with pytest.raises(SandboxError, match="cannot re-use a name"):
            write(stack, release.format("renamed")).up()

        stack.use_python(sys.prefix)
        text = refused(write(stack, release.format("gpu")), "owned-twice")
        stack.pulumi(*shlex.split(re.search(r"Run: pulumi (.*)", text)[1]))
        stack.up()
        assert alive(stack.rig.cluster) == before


@needs_real_provider
@pytest.mark.parametrize(("number", "rule"), [(1, "object-replaced"), (NEWEST, "provider-changed")])
def test_an_upgrade_that_leaves_a_namespace_or_a_provider_is_stopped(number, rule, releases):
    program = """
        a, b = (k8s.Provider(name, kubeconfig="", context="sandbox") for name in "ab")
        GpuOperatorRelease("gpu", Opts(provider={}), pools=[gpus], namespace="{}")
    """
    with project() as stack:
        cluster = stack.rig.cluster
        stack.use_python(str(releases[number].python))
        write(stack, program.format("a", "monitoring")).up()
        before = alive(cluster)

        stack.use_python(sys.prefix)
        refused(write(stack, program.format("a", "gpu")), "object-in-use")
        refused(write(stack, program.format("b", "monitoring")), rule, "up", "--yes")
        assert alive(cluster) == before
