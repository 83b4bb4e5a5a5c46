"""Runs the program on mocks, so it needs no cloud. A refusal fails the test."""

from pathlib import Path

from gpufleet.testing.stacks import run_stack


def test_the_operator_that_runs_is_left_alone() -> None:
    result = run_stack(Path(__file__).parent, "dev")
    assert result.of_type("Subscription") == []
    assert result.of_type("ClusterPolicy") == []
    assert result.pools
