"""What `gpufleet plan` shows a person."""

import argparse
import re

import pytest

import gpufleet as components
from gpufleet import testing
from gpufleet.cli import plan_view
from gpufleet.cli.main import main
from support import ROOT, STACKS, gpufleet

EKS = {"cluster_name": "prod"}
GKE = {"cluster_name": "prod", "location": "us-central1-a"}
KARPENTER = {**EKS, "node_role": "nodes", "ami_version": "v20260801"}


def squeezed(text):
    return [" ".join(line.split()) for line in text.splitlines()]


@pytest.fixture
def shown(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    def show(*pools):
        def program():
            made = [getattr(components, kind)(f"p{n}", **it) for n, (kind, it) in enumerate(pools)]
            components.GpuOperatorRelease("gpu", pools=made, context="prod")

        args = argparse.Namespace(details=False, against=None)
        plan_view.show(testing.run(program), [], [], args)
        return squeezed(capsys.readouterr().out)

    return show


@pytest.mark.parametrize(
    ("kind", "settings", "row"),
    [
        (
            "EksGpuNodePool",
            {**EKS, "instance_types": ["g6.xlarge", "g6.12xlarge"], "min_size": 2, "max_size": 5},
            "g6.xlarge 1 to 4 x L4 2 to 5 2 to 20 on-demand",
        ),
        (
            "EksGpuNodePool",
            {**EKS, "instance_types": ["p5.48xlarge"], "min_size": 1, "max_size": 1}
            | {"capacity_reservation_id": "cr-1", "subnet_ids": ["subnet-1"]},
            "p5.48xlarge 8 x H100 1 8 reserved",
        ),
        (
            "GcpSpotGpuPool",
            {**GKE, "machine_type": "n1-standard-8", "gpu_type": "nvidia-tesla-t4"}
            | {"gpu_count": 2, "max_size": 3},
            "n1-standard-8 2 x T4 0 to 3 0 to 6 spot",
        ),
        (
            "GcpSpotGpuPool",
            {**GKE, "machine_type": "g2-standard-4", "flex_start": True, "max_size": 3},
            "g2-standard-4 1 x L4 0 to 3 0 to 3 flex-start",
        ),
        (
            "AksGpuNodePool",
            {**EKS, "resource_group": "g", "vm_size": "Standard_NC48ads_A100_v4"}
            | {"spot": True, "max_size": 2},
            "Standard_NC48ads_A100_v4 2 x A100-80GB 0 to 2 0 to 4 spot",
        ),
        (
            "KarpenterGpuNodePool",
            {**KARPENTER, "instance_types": ["g6"], "gpu_limit": 12},
            "g6 1 to 8 x L4 as needed 0 to 12 spot",
        ),
        (
            "KarpenterGpuNodePool",
            {**KARPENTER, "instance_types": ["g6.xlarge"], "gpu_limit": 12, "sharing": 4},
            "g6.xlarge 1 x L4 as needed 0 to 3 spot",
        ),
    ],
)
def test_a_pools_row_has_its_machine_gpus_size_and_capacity(shown, kind, settings, row):
    assert f"p0 {row}" in shown((kind, settings))


@pytest.mark.parametrize(
    ("sizes", "total"),
    [
        ([(1, 2), (0, 3)], "The fleet has 2 to 10 GPUs."),
        ([(2, 2)], "The fleet has 4 GPUs."),
        ([(None, None)], "The program does not say how many GPUs the fleet has."),
        (
            [(1, 2), (3, None)],
            "The fleet has at least 8 GPUs. The most is not known for p1. The other pools have at "
            "most 4.",
        ),
    ],
)
def test_the_fleets_least_and_most_gpus(shown, sizes, total):
    common = {"platform": "kubeadm", "gpu": "L4", "gpu_count": 2}
    pools = (("Pool", {**common, "min_size": least, "max_size": most}) for least, most in sizes)
    assert total in " ".join(shown(*pools))


@pytest.mark.parametrize("stack", STACKS)
def test_every_stack_fits_80_columns_and_breaks_no_word(stack, capsys, monkeypatch):
    monkeypatch.chdir(ROOT)
    printed = {}
    for width in (80, 1000):
        monkeypatch.setenv("COLUMNS", str(width))
        assert main(["plan", "-s", stack, "--details"]) == 0
        printed[width] = capsys.readouterr().out
    # Only a word that is longer than a line, such as an image's name, may run over.
    assert all(len(it) <= 80 or len(it.split()) == 1 for it in printed[80].splitlines())
    narrow, wide = ({*re.findall(r"[\w./=-]*\w", text)} for text in printed.values())
    assert narrow == wide


def test_values_and_resources_come_only_with_a_flag():
    brief, full = (squeezed(gpufleet("plan", "eks", *it).stdout) for it in ([], ["--details"]))
    for line in (
        "base eks-al2023 image image operator",
        "base nvidia.com/gpu: 1 nvidia.com/gpu=present:NoSchedule",
        "driver.enabled: false",
        "The node image ships the driver.",
        "aws:eks/nodeGroup:NodeGroup",
        "base-nodes, burst-nodes",
    ):
        assert (line in brief, line in full) == (False, True)


def test_a_program_that_an_error_cut_short_gets_no_total(project):
    path = project / "stacks/Pulumi.eks.yaml"
    path.write_text(path.read_text().replace("g6.2xlarge", "g6.nonsense"))
    printed = gpufleet("plan", "eks", cwd=project).stdout
    assert ("base " in printed, "1 error" in printed, "The fleet" in printed) == (True, True, False)


def test_a_warning_is_printed_once():
    done = gpufleet("plan", "dra")
    assert (done.stdout + done.stderr).count("[dra-experimental]") == 1


def test_the_stack_is_named_only_once(capsys):
    with pytest.raises(SystemExit) as ended:
        main(["plan", "eks", "-s", "aks"])
    assert (ended.value.code, "not allowed with" in capsys.readouterr().err) == (2, True)


def test_the_manuals_sample_is_real():
    sample = re.search("```text\n(.*?)```", (ROOT / "docs/cli/plan.md").read_text(), re.DOTALL)[1]
    assert gpufleet("plan", "eks").stdout.startswith(sample)
