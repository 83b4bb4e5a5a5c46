"""Runs the program on mocks, so it needs no cloud. A refusal fails the test."""

from pathlib import Path

from gpufleet.testing.stacks import run_stack


def test_the_image_has_the_driver_and_the_toolkit() -> None:
    result = run_stack(Path(__file__).parent, "dev")
    schematic = result.outputs["talos"]["workers"]["schematic"]
    assert "nvidia-open-gpu-kernel-modules" in schematic
    assert "nvidia-container-toolkit" in schematic
