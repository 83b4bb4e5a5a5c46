"""The package in TypeScript, through a generated SDK and the Automation API."""

import shutil
import subprocess
from contextlib import contextmanager

import pytest

from gpufleet.provider import schema
from sandbox import new_engine
from sandbox.rig import running_rig
from support import ROOT, run
from support.engines import NEW, USUAL, require, require_new_engine, use_engine
from support.fleets import alive, impact_lines
from support.other_languages import documented, use_launcher

pytestmark = pytest.mark.sandbox

README_LINES = documented("typescript")
HEADER = """
import * as pulumi from "@pulumi/pulumi";
import * as gpufleet from "@pulumi/gpufleet";
const usual = { clusterName: "prod", instanceTypes: ["g6.xlarge"] };
const eks = (name: string, more: Partial<gpufleet.EksGpuNodePoolArgs> = {}) =>
    new gpufleet.EksGpuNodePool(name, { ...usual, ...more });
const release = (name: string, pools: gpufleet.EksGpuNodePool[], more = {}) =>
    new gpufleet.GpuOperatorRelease(name, { pools: pools.map((it) => it.description), ...more });
const kept = () => eks("kept", { protectWorkloads: true, sharing: { timeSlicing: 2 } });
"""
PROGRAMS = {
    "fleet": """
        const a = eks("a");
        const gpu = release("gpu", [a, kept()], { cudaCheck: true });
        const selector: pulumi.Output<Record<string, string>> = a.nodeSelector;
        export const outputs = { selector, checks: gpu.cudaChecks };
    """,
    "rolled": 'release("gpu", [eks("a", { diskSizeGib: 300 }), kept()], { cudaCheck: true });',
    "two_releases": 'release("gpu", [eks("a"), kept()]); release("again", [eks("b")]);',
    "left_out": 'release("gpu", [eks("a"), kept()]); eks("b", { taints: ["team=ml:NoSchedule"] });',
    "pool_removed": 'release("gpu", [eks("a")]);',
    "pool_described": """
        const bare = { name: "kept", platform: "eks-al2023", gpu: "L4", sharing: 2 };
        new gpufleet.GpuOperatorRelease("gpu", { pools: [eks("a").description, bare] });
    """,
    "release_removed": 'eks("a"); kept();',
    "resource_given": """
        new gpufleet.GpuOperatorRelease("gpu", { pools: [eks("a") as any, kept().description] });
    """,
    "broken": """
        const ready = pulumi.all([kept().description, eks("a").description]);
        new pulumi.StackReference("other", { name: ready.apply(() => "no-such-stack") });
    """,
}


def tsc(folder, *files):
    options = ["--strict", "--module", "commonjs", "--target", "es2022", "--skipLibCheck"]
    command = ["node", "node_modules/typescript/bin/tsc", *options, *files]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """A folder with the generated SDK, and every program compiled against it."""
    generator, folder = require_new_engine() / "typescript-sdk", tmp_path_factory.mktemp("node")
    installed = require(new_engine.node_modules(), "It needs Node.js and npm. Run `make engine`.")
    shutil.copytree(installed, folder / "node_modules", symlinks=True)
    sdk = folder / "node_modules/@pulumi/gpufleet"
    run(generator, schema.FILE, sdk)
    built = tsc(folder, "--declaration", *sdk.rglob("*.ts"))
    assert built.returncode == 0, built.stdout

    shutil.copy(ROOT / "tests/typescript/automation.ts", folder)
    (folder / "readme.ts").write_text(README_LINES)
    for name, code in PROGRAMS.items():
        (folder / f"{name}.ts").write_text(HEADER + code)
    checked = tsc(folder, *folder.glob("*.ts"))
    assert checked.returncode == 0, checked.stdout
    return folder


@contextmanager
def automation(compiled, engine=NEW):
    with running_rig() as rig:
        stack = rig.project("fleet", "prod")
        (stack.folder / "Pulumi.yaml").write_text("name: fleet\nruntime: nodejs\n")
        use_engine(rig, engine)
        use_launcher(rig)

        def pulumi(command, program, *, fails=False):
            done = subprocess.run(
                [shutil.which("node"), compiled / "automation.js", command, program],
                cwd=stack.folder,
                env=rig.env,
                capture_output=True,
                text=True,
                check=False,
            )
            assert bool(done.returncode) == fails, done.stdout + done.stderr
            assert "Traceback" not in done.stdout
            return done.stdout

        yield stack, pulumi


def test_the_sdk_refuses_a_wrong_name_or_type(compiled):
    (compiled / "wrong").mkdir()
    for name, wrong in {"image": '"ubuntu"', "minSize": '"1"', "min_size": "1"}.items():
        (compiled / f"wrong/{name}.ts").write_text(f'{HEADER}eks("a", {{ {name}: {wrong} }});')
    printed = tsc(compiled, "--noEmit", *compiled.glob("wrong/*.ts")).stdout
    failed = {line.partition("(")[0] for line in printed.splitlines() if ": error" in line}
    assert failed == {"wrong/image.ts", "wrong/minSize.ts", "wrong/min_size.ts"}


@pytest.mark.parametrize("engine", [USUAL, NEW])
def test_the_readmes_lines_deploy(compiled, engine):
    with automation(compiled, engine) as (stack, pulumi):
        rig, before = stack.rig, alive(stack.rig.cluster)
        pulumi("up", "readme")
        (policy,) = rig.cluster.api.items("/apis/nvidia.com/v1/clusterpolicies")
        assert policy["spec"]["driver"]["enabled"] is False
        assert len(rig.cluster.api.items("/api/v1/nodes?labelSelector=gpufleet.io/pool")) == 2
        assert impact_lines(pulumi("up", "readme")) == {}
        pulumi("unchanged", "readme")
        stack.destroy()
        assert alive(rig.cluster).keys() == {*before, "Namespace/gpu-operator"}
        assert (rig.clouds.resources, rig.decoy.visits) == ({}, 0)


def test_the_checks_work_although_nothing_lists_the_components(compiled):
    with automation(compiled) as (stack, pulumi):
        pulumi("up", "fleet")
        assert stack.outputs() == {
            "selector": {"gpufleet.io/pool": "a"},
            "checks": {"a": "passed", "kept": "passed"},
        }
        assert impact_lines(pulumi("preview", "rolled")) == {
            "a": "rolls its nodes, because `diskSizeGib` changed the launch template. The nodes "
            "also move to the newest AMI, which can bring a new driver"
        }
        for program, said in {
            "two_releases": "already manages the GPUs",
            "left_out": "Pool 'b' is not in the `pools` of 'gpu'",
            "pool_removed": "Pool 'kept' is protected, and this update deletes the pool",
            "pool_described": "Pool 'kept' is protected, and this update deletes the pool",
            "resource_given": "Give each pool's `description`",
        }.items():
            assert said in pulumi("preview", program, fails=True)

        before = alive(stack.rig.cluster)
        assert "protected" in pulumi("up", "release_removed", fails=True)
        assert alive(stack.rig.cluster) == before
        assert "no longer in the program" not in pulumi("preview", "broken", fails=True)

        stack.pulumi("state", "unprotect", "--all", "--yes")
        printed = pulumi("preview", "release_removed")
        assert "its release 'gpu' is no longer in the program" in impact_lines(printed)["a"]
        assert "[workloads-protected]" in printed
