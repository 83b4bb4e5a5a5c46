"""Runs the program on mocks, so it needs no cloud. A refusal fails the test."""

from pathlib import Path

from gpufleet.testing.stacks import run_stack


def test_karpenter_starts_at_most_eight_gpus() -> None:
    result = run_stack(Path(__file__).parent, "dev")
    limits = result.one("NodePool").inputs["spec"]["limits"]
    assert int(limits["nvidia.com/gpu"]) == 8
