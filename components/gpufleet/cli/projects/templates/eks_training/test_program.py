"""Runs the program on mocks, so it needs no cloud. A refusal fails the test."""

from pathlib import Path

from gpufleet.testing.stacks import run_stack


def test_a_training_pod_gets_every_gpu_and_efa_device() -> None:
    result = run_stack(Path(__file__).parent, "dev")
    limits = result.outputs["pools"]["train"]["resource_limits"]
    assert limits == {"nvidia.com/gpu": 8, "vpc.amazonaws.com/efa": 32}
