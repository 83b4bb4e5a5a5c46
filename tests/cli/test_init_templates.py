"""Each project that `gpufleet init` writes works at once, and deploys what its stack does."""

import re
import runpy

import pytest
from packaging.requirements import Requirement

from gpufleet.cli.main import main
from gpufleet.cli.projects.kinds import KINDS, TEMPLATES
from gpufleet.core import yaml_text
from gpufleet.core.inputs.project import Project
from gpufleet.core.values import merge
from gpufleet.testing.stacks import run_stack
from support import ROOT, STACKS, write_tree

EXTRA_FOR = {
    "AksGpuNodePool": "azure",
    "EksGpuNodePool": "aws",
    "GcpSpotGpuPool": "gcp",
    "IbmGpuWorkerPool": "ibm",
    "KarpenterGpuNodePool": "aws",
    "TalosGpuPatches": "talos",
}
IBM = {"cluster_name": "my-cluster", "vpc_id": "r006-00000000-0000-0000-0000-000000000000"}
IBM |= {"subnet_id": "0717-00000000-0000-0000-0000-000000000000"}
# What a template reads from its config, where its stack has it deeper down.
NESTED_IN_STACK = {
    "eks-training": {"subnet_id": "subnet-0123456789abcdef0"},
    "gcp-training": {"reservation": "my-reservation"},
    "openshift": IBM,
    "openshift-migration": IBM,
}


@pytest.fixture
def folder(kind, tmp_path, monkeypatch):
    """A new project of that kind. It has the name of our own, so that their resources compare."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gpufleet.cli.projects.writer.project_name", lambda _: "gpufleet")
    assert main(["init", kind]) == 0
    return tmp_path


def configure(folder, values, stack="dev"):
    (settings,) = yaml_text.load_all((folder / "Pulumi.dev.yaml").read_text())
    config = {f"gpufleet:{key}": value for key, value in values.items()}
    write_tree(folder, {f"Pulumi.{stack}.yaml": merge(settings, {"config": config})})


def run_its_tests(folder):
    names = runpy.run_path(str(folder / "test_program.py"))
    tests = [test for name, test in names.items() if name.startswith("test_")]
    assert tests
    for test in tests:
        test()


def test_every_stack_has_a_template():
    folders = [path.parent.name.replace("_", "-") for path in TEMPLATES.glob("*/program.py")]
    assert sorted(KINDS) == sorted(folders) == STACKS


@pytest.mark.parametrize("kind", KINDS)
def test_it_deploys_what_its_stack_does(kind, folder):
    stack_config, _ = Project.find(ROOT).config(kind)
    shared = {it.key: stack_config.get(f"gpufleet:{it.key}") for it in KINDS[kind].settings}
    values = {key: value for key, value in shared.items() if value} | NESTED_IN_STACK.get(kind, {})
    configure(folder, values, kind)
    ours, theirs = run_stack(ROOT, kind), run_stack(folder, kind)

    assert sorted(theirs.pools, key=lambda it: it.name) == sorted(
        ours.pools, key=lambda it: it.name
    )
    assert theirs.values == ours.values
    assert theirs.resources == ours.resources
    assert theirs.findings == ours.findings
    for_pods = {name for name, it in ours.outputs["pools"].items() if "vm_snippet" not in it}
    assert theirs.outputs["pools"].keys() == for_pods
    for name, exported in theirs.outputs["pools"].items():
        assert exported.items() <= ours.outputs["pools"][name].items()
        of_nodes = {"count_per_node", "node_labels", "taints"}
        assert ours.outputs["pools"][name].keys() - exported.keys() <= of_nodes


@pytest.mark.parametrize("kind", KINDS)
def test_it_passes_as_written_and_once_it_is_filled_in(kind, folder):
    expected = ["dra-experimental"] if kind == "dra" else []
    assert [it.rule for it in run_stack(folder, "dev").findings] == expected
    run_its_tests(folder)

    placeholders = [it.key for it in KINDS[kind].settings if it.value.startswith("YOUR_")]
    assert {"cluster_name", "context"} & {*placeholders}
    own = {key: "prod" for key in placeholders if ":" not in key}
    configure(folder, own | {"token": {"secure": "v1:c2FsdA==:c2VjcmV0"}})
    run_its_tests(folder)


@pytest.mark.parametrize("kind", KINDS)
def test_it_requires_its_own_extra_and_imports_only_public_names(kind, folder):
    program = (folder / "__main__.py").read_text()
    extras = {extra for component, extra in EXTRA_FOR.items() if component in program}
    required = Requirement((folder / "requirements.txt").read_text().splitlines()[0])
    assert (required.name, required.extras) == ("gpufleet", extras)
    for module in re.findall(r"^(?:from|import) (\S+)", program, re.MULTILINE):
        assert re.fullmatch(r"functools|typing|pulumi|gpufleet(\.config|\.\w+\.settings)?", module)


@pytest.mark.parametrize("kind", ["eks", "eks-mixed", "eks-shared", "eks-training"])
def test_the_autoscalers_lines_work_once_they_are_uncommented(kind, folder):
    program = folder / "__main__.py"
    program.write_text(re.sub(r"(?m)^# (.*EksClusterAutoscaler)", r"\1", program.read_text()))
    result = run_stack(folder, "dev")
    assert result.one("EksClusterAutoscaler")
    assert result.findings == []
    run_its_tests(folder)
