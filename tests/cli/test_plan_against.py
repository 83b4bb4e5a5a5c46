"""`gpufleet plan --against`."""

import json
import os
import subprocess
import sys

import pytest

from support import gpufleet, saved_states


def add_to_burst(project, setting):
    file = project / "stacks/Pulumi.eks.yaml"
    file.write_text(file.read_text().replace("spot: true", f"spot: true\n      {setting}"))


CAUSE = (
    "`disk_size_gib` changed the launch template. The nodes also move to the newest AMI, which can "
    "bring a new driver"
)
ROLLED = [{"pool": "burst", "effect": "rolls-nodes", "cause": CAUSE}]


def test_it_names_the_pool_and_stops_for_a_protected_one(project):
    earlier = gpufleet("plan", "eks", "--json", cwd=project)
    assert earlier.json["impact"] == []
    # This is what a redirection saves in Windows PowerShell.
    (project / "main.json").write_text(earlier.stdout, encoding="utf-16")
    against = ("plan", "eks", "--against", "main.json")
    assert "The update disturbs no pool." in gpufleet(*against, cwd=project).stdout

    add_to_burst(project, "disk_size_gib: 300")
    done = gpufleet(*against, cwd=project)
    assert done.returncode == 0
    assert f"burst: rolls its nodes, because {CAUSE}" in " ".join(done.stdout.split())

    add_to_burst(project, "protect_workloads: true")
    done = gpufleet(*against, "--json", cwd=project)
    assert (done.returncode, done.json["impact"]) == (1, ROLLED)
    assert [(f["rule"], f["pool"]) for f in done.json["findings"]] == [
        ("workloads-protected", "burst")
    ]


def test_it_reads_a_plan_of_the_released_code(project, releases):
    env = {**os.environ, "PYTHONPATH": str(releases[1].source / "components")}
    command = [sys.executable, "-m", "gpufleet", "plan", "eks", "--json"]
    earlier = subprocess.check_output(command, cwd=releases[1].source, env=env)
    assert "components" not in json.loads(earlier)
    (project / "main.json").write_bytes(earlier)
    add_to_burst(project, "disk_size_gib: 300")
    assert (
        gpufleet("plan", "eks", "--json", "--against=main.json", cwd=project).json["impact"]
        == ROLLED
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot be read: No such file"),
        ("config: {}", "is not JSON"),
        ("[" * 100_000, "is not JSON"),
        ("[]", "neither `gpufleet plan --json` nor `pulumi stack export`"),
        (
            '{"findings": [{"severity": "error"}], "pools": [], "resources": []}',
            "a plan that failed",
        ),
        ('{"deployment": {"resources": [{"urn": "gpufleet:index:"}]}}', "malformed"),
    ],
    ids=range(6),
)
def test_a_file_that_cannot_be_used_is_refused_with_the_cause(project, content, cause):
    if content:
        (project / "main.json").write_text(content)
    done = gpufleet("plan", "eks", "--against=main.json", cwd=project)
    assert done.returncode == 2
    assert cause in done.stderr


def test_the_table_does_not_say_that_the_operator_serves_a_pool_that_is_left_out(project):
    (project / "__main__.py").write_text(
        "from gpufleet import GcpSpotGpuPool, GpuOperatorRelease\n"
        "a, b = (GcpSpotGpuPool(n, cluster_name='c', machine_type='g2-standard-8') for n in 'ab')\n"
        "GpuOperatorRelease('gpu', pools=[a])\n"
    )
    pools = gpufleet("plan", "eks", "--json", cwd=project).json["pools"]
    assert [set(pool["owners"].values()) for pool in pools] == [{"operator"}, {"nobody"}]


@pytest.mark.parametrize("is_export", [True, False])
def test_another_stacks_file_is_refused(project, is_export):
    other = json.dumps(saved_states.load(2, "eks-mixed")[1])
    other = other if is_export else gpufleet("plan", "eks-mixed", "--json", cwd=project).stdout
    (project / "other.json").write_text(other)
    done = gpufleet("plan", "eks", "--against=other.json", cwd=project)
    assert (done.returncode, done.stdout) == (2, "")
    assert "about the stack 'gpufleet/eks-mixed', and not about 'gpufleet/eks'" in done.stderr
