"""The stacks that the upgrade tests deploy with a released gpufleet."""

import json
import shutil
from contextlib import contextmanager
from typing import NamedTuple

import yaml

from sandbox.processes import output_of
from sandbox.rehearsal import Rehearsal, configure, rehearsal
from sandbox.rig import running_rig
from support.engines import USUAL, use_engine
from support.helm_installs import Site
from support.identities import LOGIN

NOTE_ORIGIN = "import gpufleet, pathlib\npathlib.Path('origin').write_text(gpufleet.__file__)\n"


class Case(NamedTuple):
    since: int
    """The first format that has this stack."""
    components: str
    """Some of the components that its state holds."""
    providers: str = ""
    """The modules of its pickled providers."""
    updated: str = ""
    """The resources that today's gpufleet corrects in place, as the changelog says."""
    created: str = ""
    """The resources that today's gpufleet adds."""
    restarted: str = ""
    """The pools whose operands that restarts."""

    @property
    def effects(self):
        return dict.fromkeys(self.restarted.split(), "restarts-operands")


CASES = {
    "adopted": Case(2, "GpuOperatorRelease", updated="gpu-namespace"),
    "aks": Case(2, "AksGpuNodePool"),
    "claudie": Case(1, "ClaudieGpuCluster", "claudie.wait"),
    "dra": Case(
        2,
        "GpuOperatorRelease",
        updated="gpu-release gpu-prometheusrule-alerts",
        created="gpu-service-operator-metrics gpu-servicemonitor-operator-metrics",
        restarted="serve train",
    ),
    "eks-karpenter": Case(1, "KarpenterGpuNodePool"),
    "eks-mixed": Case(
        1,
        "EksGpuNodePool GpuOperatorRelease",
        "cuda_check.run",
        updated="al2023-nodes bottlerocket-nodes gpu-namespace",
    ),
    "eks-training": Case(2, "EksGpuNodePool", updated="train-nodes gpu-namespace"),
    "gcp-spot": Case(1, "GcpSpotGpuPool"),
    "gcp-training": Case(2, "GcpSpotGpuPool"),
    "kubevirt-vgpu": Case(1, "KubevirtPassthrough", "kubevirt.gate"),
    "openshift": Case(
        1, "IbmGpuWorkerPool", "ibm.resources openshift.operator openshift.preflight"
    ),
    "openshift-migration": Case(
        1,
        "GpuOsMigration",
        "ibm.resources migration.gate migration.steps openshift.preflight",
        created="gpu-namespace",
    ),
    "rancher": Case(1, "GpuPolicyAdapter"),
    "talos": Case(1, "DevicePluginRelease TalosGpuPatches"),
}


def use_code(stack, source, python):
    """Has the stack run the programs of `source`, with the gpufleet that `python` has."""
    shutil.rmtree(stack.folder / "stacks")
    shutil.copytree(source / "stacks", stack.folder / "stacks")
    (stack.folder / "__main__.py").write_text(NOTE_ORIGIN + (source / "__main__.py").read_text())
    stack.use_python(str(python))


def last_ran_code_in(stack, folder):
    return (stack.folder / "origin").read_text().startswith(f"{folder}/")


def config_of(release, name):
    config = yaml.safe_load((release.source / f"stacks/Pulumi.{name}.yaml").read_text())["config"]
    if name == "eks-mixed":
        config["gpufleet:operator"] = {"cuda_check": True, **LOGIN}
        # The CUDA check stores the OS, and format 1 kept this spelling of it.
        config["gpufleet:existing_pools"]["volta"]["os"] = "Ubuntu 22.04.5 LTS"
    elif name == "dra":
        config["gpufleet:operator"]["alerts"] = True
    return config


def deploy(staged, release):
    if staged.ibm and release.number == 1:
        staged.ibm.refuses_own_labels = False
    use_code(staged.stack, release.source, release.python)
    staged.stack.up()
    assert last_ran_code_in(staged.stack, release.python)


@contextmanager
def deployed(release, name, engine=USUAL):
    """The rehearsal of one of `CASES`, after `release` has deployed it."""
    staging = _imported(release) if name == "adopted" else rehearsal(name, config_of(release, name))
    with staging as staged:
        stack = staged.stack
        use_engine(stack.rig, engine)
        deploy(staged, release)
        if name == "openshift-migration":
            staged.make_existing_node("rhel", stack.outputs()["pools"]["rhel"])
            configure(stack, {**stack.config, "gpufleet:stage": "prepare"})
            stack.up()
        yield staged


@contextmanager
def _imported(release):
    """A stack that the release's own `import` has written for an operator that Helm installed."""
    with running_rig() as rig:
        site = Site(rig)
        site.node("gpu-1", {"eks.amazonaws.com/nodegroup": "train"})
        site.install({"driver": {"version": "580.126.20"}, "operator": {"tolerations": []}})
        command = [str(release.python / "bin/gpufleet"), "import", "--json"]
        printed = json.loads(output_of(command, rig.cluster.env))
        yield Rehearsal(site.stack_from(printed["stack_file"]), rig.cluster)
