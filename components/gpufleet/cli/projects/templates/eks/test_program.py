"""Runs the program on mocks, so it needs no cloud. A refusal fails the test."""

from pathlib import Path

from gpufleet.testing.stacks import run_stack


def test_no_node_that_must_always_run_is_spot() -> None:
    result = run_stack(Path(__file__).parent, "dev")
    groups = [group.inputs for group in result.of_type("NodeGroup")]
    always_on = [it for it in groups if it["scalingConfig"]["minSize"] > 0]
    assert {it["capacityType"] for it in always_on} == {"ON_DEMAND"}
