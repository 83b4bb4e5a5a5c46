"""Runs the program on mocks, so it needs no cloud. A refusal fails the test."""

from pathlib import Path

from gpufleet.testing.stacks import run_stack


def test_a_pod_claims_its_gpus_through_the_exported_template() -> None:
    result = run_stack(Path(__file__).parent, "dev")
    assert result.pools
    for pool in result.outputs["pools"].values():
        (claim,) = pool["claim_pod_spec"]["resourceClaims"]
        template = pool["gpu_claim_template"]["metadata"]["name"]
        assert claim["resourceClaimTemplateName"] == template
