"""Runs the program on mocks, so it needs no cloud. A refusal fails the test."""

from pathlib import Path

from gpufleet.testing.stacks import run_stack


def test_no_node_that_must_always_run_is_spot() -> None:
    result = run_stack(Path(__file__).parent, "dev")
    pools = [pool.inputs for pool in result.of_type("KubernetesClusterNodePool")]
    assert {it["priority"] for it in pools if it["minCount"] > 0} == {"Regular"}
