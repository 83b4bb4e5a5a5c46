"""Runs the program on mocks, so it needs no cloud. A refusal fails the test."""

from pathlib import Path

from gpufleet.testing.stacks import run_stack


def test_the_operator_installs_the_toolkit_and_each_pools_driver() -> None:
    result = run_stack(Path(__file__).parent, "dev")
    assert result.values["toolkit"]["enabled"] is True
    assert len(result.of_type("NVIDIADriver")) == len(result.pools)
