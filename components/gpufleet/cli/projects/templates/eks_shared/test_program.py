"""Runs the program on mocks, so it needs no cloud. A refusal fails the test."""

from pathlib import Path

from gpufleet.testing.stacks import run_stack


def test_each_node_offers_its_shares() -> None:
    result = run_stack(Path(__file__).parent, "dev")
    pools = result.outputs["pools"]
    shares = {name: pool["count_per_node"] for name, pool in pools.items()}
    assert shares == {"notebooks": 4, "inference": 2, "slices": 56}
