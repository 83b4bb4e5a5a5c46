"""Runs the program on mocks, so it needs no cloud. A refusal fails the test."""

from pathlib import Path

from gpufleet.testing.stacks import run_stack


def test_the_operator_tolerates_the_nodes_taints() -> None:
    result = run_stack(Path(__file__).parent, "dev")
    tolerated = {it["key"] for it in result.values["daemonsets"]["tolerations"]}
    taints = {taint.key for pool in result.pools for taint in pool.taints}
    assert result.pools
    assert taints <= tolerated
