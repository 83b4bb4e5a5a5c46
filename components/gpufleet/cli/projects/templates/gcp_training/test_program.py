"""Runs the program on mocks, so it needs no cloud. A refusal fails the test."""

from pathlib import Path

from gpufleet.testing.stacks import run_stack


def test_the_nodes_come_from_the_reservation() -> None:
    result = run_stack(Path(__file__).parent, "dev")
    nodes = result.one("NodePool").inputs["nodeConfig"]
    source = nodes["reservationAffinity"]["consumeReservationType"]
    assert source == "SPECIFIC_RESERVATION"
