"""Runs the program on mocks, so it needs no cloud. A refusal fails the test."""

from pathlib import Path

from gpufleet.testing.stacks import run_stack


def test_only_the_container_pool_has_a_driver_in_its_image() -> None:
    result = run_stack(Path(__file__).parent, "dev")
    images = result.outputs["talos"]
    assert "nvidia" in images["containers"]["schematic"]
    assert "nvidia" not in images["vms"]["schematic"]
