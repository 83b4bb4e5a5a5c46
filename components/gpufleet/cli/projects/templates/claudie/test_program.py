"""Runs the program on mocks, so it needs no cloud. A refusal fails the test."""

from pathlib import Path

from gpufleet.testing import SECRET
from gpufleet.testing.stacks import run_stack


def test_the_new_clusters_kubeconfig_stays_secret() -> None:
    result = run_stack(Path(__file__).parent, "dev")
    assert result.outputs["kubeconfig"] == SECRET
