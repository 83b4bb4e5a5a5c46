"""Runs the program on mocks, so it needs no cloud. A refusal fails the test."""

from pathlib import Path

from gpufleet.testing.stacks import run_stack


def test_the_gpu_pools_join_the_new_cluster_as_workers() -> None:
    result = run_stack(Path(__file__).parent, "dev")
    (cluster,) = result.one("InputManifest").inputs["spec"]["kubernetes"]["clusters"]
    assert result.pools
    assert {pool.name for pool in result.pools} <= set(cluster["pools"]["compute"])
