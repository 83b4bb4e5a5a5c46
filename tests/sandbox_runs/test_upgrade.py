"""A state that the released gpufleet made, previewed and updated with today's."""

import base64
import copy
import json
import pickletools
import re
import shlex
import shutil
import sys

import pytest
import yaml

import gpufleet
from engines import NEW, USUAL, use_engine
from fleets import alive, impact_lines, needs_real_provider, project, refused, write
from gpufleet.core.kube.objects import manifest
from gpufleet.core.rules.update_rules import UPDATE_RULES
from identities import LOGIN, SNAPSHOT
from sandbox.olm import POLICY
from sandbox.rehearsal import configure, rehearsal
from sandbox.tools import SandboxError
from support import ROOT, environment_with

pytestmark = pytest.mark.sandbox

NOT_YET_RELEASED = {"AksGpuNodePool"}
# By stack: the components that its state holds, and the modules of its pickled providers.
CASES = {
    "claudie": ({"ClaudieGpuCluster"}, {"claudie.wait"}),
    "eks-karpenter": ({"KarpenterGpuNodePool"}, set()),
    "eks-mixed": ({"EksGpuNodePool", "GpuOperatorRelease"}, {"cuda_check.run"}),
    "gcp-spot": ({"GcpSpotGpuPool"}, set()),
    "kubevirt-vgpu": ({"KubevirtPassthrough"}, {"kubevirt.gate"}),
    "openshift": (
        {"IbmGpuWorkerPool"},
        {"ibm.resources", "openshift.operator", "openshift.preflight"},
    ),
    "openshift-migration": (
        {"GpuOsMigration"},
        {"ibm.resources", "migration.gate", "migration.steps", "openshift.preflight"},
    ),
    "rancher": ({"GpuPolicyAdapter"}, set()),
    "talos": ({"DevicePluginRelease", "TalosGpuPatches"}, set()),
}
# A change to any of these objects rolls a node or changes a driver.
GPU_KINDS = (
    "api/v1/nodes",
    "apis/apps/v1/daemonsets",
    "apis/nvidia.com/v1/clusterpolicies",
    "apis/nvidia.com/v1alpha1/nvidiadrivers",
    "apis/karpenter.sh/v1/nodepools",
    "apis/karpenter.k8s.aws/v1/ec2nodeclasses",
    "apis/claudie.io/v1beta1/inputmanifests",
)
NOTE_ORIGIN = "import gpufleet, pathlib\npathlib.Path('origin').write_text(gpufleet.__file__)\n"


@pytest.fixture(scope="module")
def released_python(released_source, tmp_path_factory):
    python = environment_with(released_source.as_uri(), tmp_path_factory.mktemp("released-python"))
    # The released providers can deadlock when two threads first import these at the same moment.
    packages = next(python.glob("lib/python*/site-packages"))
    (packages / "early.pth").write_text("import requests, urllib3\n")
    return python


def use_code(stack, source, python):
    """Has the stack run the programs of `source`, with the gpufleet that `python` has."""
    shutil.rmtree(stack.folder / "stacks")
    shutil.copytree(source / "stacks", stack.folder / "stacks")
    (stack.folder / "__main__.py").write_text(NOTE_ORIGIN + (source / "__main__.py").read_text())
    stack.use_python(str(python))


def last_ran_code_in(stack, folder):
    return (stack.folder / "origin").read_text().startswith(f"{folder}/")


def released_config(source, name):
    config = yaml.safe_load((source / f"stacks/Pulumi.{name}.yaml").read_text())["config"]
    if name == "eks-mixed":
        config["gpufleet:operator"] = {"cuda_check": True, **LOGIN}
        # The CUDA check stores the OS, and the released code kept this spelling of it.
        config["gpufleet:existing_pools"]["volta"]["os"] = "Ubuntu 22.04.5 LTS"
    return config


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
    return copy.deepcopy(staged.stack.rig.clouds.resources), objects


def deploy_released(staged, source, python):
    if staged.ibm:
        staged.ibm.refuses_own_labels = False
    use_code(staged.stack, source, python)
    staged.stack.up()


@pytest.mark.parametrize("engine", [USUAL, NEW])
@pytest.mark.parametrize("name", CASES)
def test_an_upgrade_alone_disturbs_nothing(name, engine, released_source, released_python):
    with rehearsal(name, released_config(released_source, name)) as staged:
        stack = staged.stack
        use_engine(stack.rig, engine)
        deploy_released(staged, released_source, released_python)
        if name == "openshift-migration":
            staged.make_existing_node("rhel", stack.outputs()["pools"]["rhel"])
            configure(stack, {**stack.config, "gpufleet:stage": "prepare"})
            stack.up()
        assert last_ran_code_in(stack, released_python)
        before, fleet = state_of(stack), fleet_of(staged)
        components, providers = CASES[name]
        assert {item["type"].rpartition(":")[2] for item in before.values()} >= components
        assert set(pickled_modules(before)) == providers

        use_code(stack, ROOT, sys.prefix)
        # Each provider of ours gains its cluster_identifier.
        assert {step for step in stack.pending() if not step[1].endswith("-cluster")} == set()
        assert last_ran_code_in(stack, ROOT / "components")
        # A refresh and a destroy run the providers as the released code pickled them.
        printed = stack.pulumi("up", "--refresh", "--yes", "--skip-preview")
        assert impact_lines(printed) == {}
        assert not [rule for rule in UPDATE_RULES if f"[{rule}]" in printed]
        after = state_of(stack)
        del after[next(urn for urn in after if ":pulumi:providers:pulumi:" in urn)]
        assert {urn: item.get("id") for urn, item in after.items()} == {
            urn: item.get("id") for urn, item in before.items()
        }
        assert fleet_of(staged) == fleet
        for urn, item in before.items():
            if not item["custom"]:
                assert after[urn].get("outputs", {}).items() >= item.get("outputs", {}).items()
        if providers:
            stack.destroy()
            assert stack.rig.clouds.resources == {}


def test_a_shared_driver_on_openshift_keeps_the_tag_that_it_was_given(
    released_source, released_python
):
    config = released_config(released_source, "openshift")
    driver = {"nvidiaDriverCRD": {"enabled": False}}
    config["gpufleet:operator"] = {"values": {"driver": driver}}
    with rehearsal("openshift", config) as staged:
        stack, api = staged.stack, staged.cluster.api
        deploy_released(staged, released_source, released_python)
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
def test_an_upgrade_leaves_a_hand_edit_to_a_karpenter_pool(released_source, released_python):
    config = released_config(released_source, "eks-karpenter")
    del config["gpufleet:pools"]["gpus"]["instance_types"]
    with rehearsal("eks-karpenter", config) as staged:
        stack, api, path = staged.stack, staged.cluster.api, "/apis/karpenter.sh/v1/nodepools/gpus"
        deploy_released(staged, released_source, released_python)
        edited = api.patch(path, {"spec": {"limits": {"nvidia.com/gpu": 64}}})["spec"]

        use_code(stack, ROOT, sys.prefix)
        stack.up()
        assert api.get(path)["spec"] == edited
        config["gpufleet:pools"]["gpus"]["gpu_limit"] = 64
        configure(stack, config)
        stack.up()
        assert "g7" in api.get(path)["spec"]["template"]["spec"]["requirements"][-1]["values"]


def test_the_cases_cover_every_component_and_pickled_provider():
    components, providers = (set().union(*part) for part in zip(*CASES.values(), strict=True))
    public = (getattr(gpufleet, name) for name in gpufleet.__all__)
    current = {cls.__name__ for cls in public if hasattr(cls, "register_outputs")}
    assert components == current - NOT_YET_RELEASED
    recorded = json.loads(SNAPSHOT.read_text())["providers"]
    assert {f"gpufleet.{name}" for name in providers} == {p.rpartition(".")[0] for p in recorded}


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
        cluster.apply(manifest("v1", "Namespace", "monitoring"))
        stack.use_python(str(released_python))
        write(stack, program(200)).up()
        before = alive(cluster)

        stack.use_python(sys.prefix)
        stack.rig.clouds.authority *= 2
        printed = write(stack, program(300)).pulumi("preview")
        assert impact_lines(printed) == {
            "a": "rolls its nodes, because `disk_size_gib` changed the launch template"
        }
        assert "replace" not in printed
        assert "Run pulumi up once more" in stack.up()
        assert stack.pending() == [("update", "gpu-cluster")]
        assert alive(cluster) == before
        stack.destroy()
        assert alive(cluster)["Namespace/monitoring"] == before["Namespace/monitoring"]


@needs_real_provider
def test_undoing_a_rename_that_the_released_code_began_deletes_nothing(released_python):
    release = 'GpuOperatorRelease("{}", pools=[gpus], context="sandbox")'
    with project() as stack:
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
def test_an_upgrade_that_leaves_a_namespace_or_a_provider_is_stopped(released_python):
    program = """
        a, b = (k8s.Provider(name, kubeconfig="", context="sandbox") for name in "ab")
        GpuOperatorRelease("gpu", Opts(provider={}), pools=[gpus], namespace="{}")
    """
    with project() as stack:
        cluster = stack.rig.cluster
        cluster.apply(manifest("v1", "Namespace", "monitoring"))
        stack.use_python(str(released_python))
        write(stack, program.format("a", "monitoring")).up()
        before = alive(cluster)

        stack.use_python(sys.prefix)
        refused(write(stack, program.format("a", "gpu")), "object-in-use")
        refused(write(stack, program.format("b", "monitoring")), "object-replaced", "up", "--yes")
        assert alive(cluster) == before
