"""Runs the program on mocks, so it needs no cloud. A refusal fails the test."""

from pathlib import Path

from gpufleet.testing.stacks import run_stack


def test_only_the_ubuntu_pools_get_a_driver_from_the_operator() -> None:
    result = run_stack(Path(__file__).parent, "dev")
    drivers = [it.inputs["metadata"]["name"] for it in result.of_type("NVIDIADriver")]
    assert sorted(drivers) == ["gpufleet-hopper", "gpufleet-volta"]
