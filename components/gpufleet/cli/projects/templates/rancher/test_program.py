"""Runs the program on mocks, so it needs no cloud. A refusal fails the test."""

from pathlib import Path

from gpufleet.testing.stacks import run_stack


def test_each_pool_gets_a_driver_of_its_own() -> None:
    result = run_stack(Path(__file__).parent, "dev")
    assert result.pools
    assert len(result.of_type("NVIDIADriver")) == len(result.pools)
