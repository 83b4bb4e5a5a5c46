"""Runs the program on mocks, so it needs no cloud. A refusal fails the test."""

from pathlib import Path

from gpufleet.testing.stacks import run_stack


def test_vms_can_ask_for_a_whole_gpu_or_a_vgpu() -> None:
    result = run_stack(Path(__file__).parent, "dev")
    assert set(result.outputs["vm_snippets"]) == {"passthrough", "vgpu"}
    assert result.values["sandboxWorkloads"]["enabled"] is True
