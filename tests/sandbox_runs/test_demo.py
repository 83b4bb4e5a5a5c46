import os
import subprocess
import sys
from pathlib import Path

import pytest

from sandbox import kept
from support import ROOT

pytestmark = pytest.mark.sandbox


def python(*arguments, tmp):
    env = {
        **os.environ,
        "TMPDIR": str(tmp),
        "KUBECONFIG": "/nonexistent",
        "PULUMI_BACKEND_URL": "none://",
    }
    return subprocess.run(
        [sys.executable, "-m", *arguments],
        cwd=ROOT,
        env=env,
        capture_output=True,
        text=True,
        check=False,
    )


def processes_using(folder):
    listing = subprocess.run(
        ["ps", "-axww", "-o", "command"], capture_output=True, text=True, check=True
    )
    return [line for line in listing.stdout.splitlines() if str(folder) in line]


def test_the_demo_places_a_pod_says_what_is_simulated_and_cleans_up(tmp_path):
    done = python("sandbox.demo", "eks", tmp=tmp_path)
    assert done.returncode == 0, done.stdout
    assert "Simulated: the cloud" in done.stdout
    assert "pod on-burst wants 1 nvidia.com/gpu: the scheduler chose burst-nodes" in done.stdout
    assert (processes_using(tmp_path), list(tmp_path.iterdir())) == ([], [])


def test_a_kept_sandbox_can_be_explored_until_it_is_stopped(tmp_path):
    if kept.pid():
        pytest.skip("a kept sandbox is in use")
    try:
        done = python("sandbox.demo", "talos", "--keep", tmp=tmp_path)
        assert done.returncode == 0, done.stdout
        shell = Path(done.stdout.partition("gpufleet: ")[2].splitlines()[0])
        pods = subprocess.run(
            [shell, "kubectl", "get", "pods"], capture_output=True, text=True, check=True
        )
        assert "on-workers" in pods.stdout
    finally:
        python("sandbox.kept", tmp=tmp_path)
    assert (processes_using(tmp_path), list(tmp_path.iterdir())) == ([], [])


def test_a_misspelt_stack_names_the_nearest(tmp_path):
    done = python("sandbox.demo", "gcp", tmp=tmp_path)
    assert (done.returncode, "gcp-spot" in done.stdout) == (1, True)
