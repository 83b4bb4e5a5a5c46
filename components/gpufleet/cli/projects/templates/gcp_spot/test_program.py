"""Runs the program on mocks, so it needs no cloud. A refusal fails the test."""

from pathlib import Path

from gpufleet.testing.stacks import run_stack


def test_the_pool_is_spot_and_scales_to_zero() -> None:
    result = run_stack(Path(__file__).parent, "dev")
    node_pool = result.one("NodePool").inputs
    assert node_pool["nodeConfig"]["spot"] is True
    assert node_pool["autoscaling"]["totalMinNodeCount"] == 0
