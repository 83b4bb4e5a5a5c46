"""Runs the program on mocks, so it needs no cloud. A refusal fails the test."""

from pathlib import Path

from gpufleet.testing.stacks import run_stack


def test_olm_installs_the_operator_and_helm_does_not() -> None:
    result = run_stack(Path(__file__).parent, "dev")
    packages = [it.inputs["spec"]["name"] for it in result.of_type("Subscription")]
    assert "gpu-operator-certified" in packages
    assert result.of_type("Release") == []
