"""A GKE pool's nodes get public addresses only where their cluster gives them."""

from itertools import product

import pytest

from gpufleet import GcpSpotGpuPool, testing
from sandbox.rehearsal import rehearsal
from sandbox.terraform.fake_gke import FakeGke
from sandbox.terraform.tofu import started
from support import GkeClusters
from support.fleets import refused

pytestmark = pytest.mark.sandbox

A3 = {"location": "us-central1-a", "machine_type": "a3-ultragpu-8g", "max_size": 1}
KINDS = {
    "plain": {},
    "gvnic": {"image": "cos", "gvnic": True, "compact_placement": True},
    "rdma": {"rdma": True},
    "rdma-reserved": {"rdma": True, "reservation": "mine"},
    "rdma-flex": {"rdma": True, "flex_start": True},
}
POOLS = list(product(["private", "public"], KINDS))


def test_the_providers_request_follows_the_cluster():
    """A plan does not show this field, so the test reads what GKE is sent."""

    def program():
        for cluster, kind in POOLS:
            GcpSpotGpuPool(f"{cluster}-{kind}", cluster_name=cluster, **A3, **KINDS[kind])

    gke = FakeGke()
    gke.private_clusters.add("private")
    with started(gke) as tofu:
        tofu.apply(testing.run(program, mocks=GkeClusters()).resources)
    requests = {it["config"]["labels"]["gpufleet.io/pool"]: it for it in gke.requests}
    for cluster, kind in POOLS:
        request, is_private = requests[f"{cluster}-{kind}"], cluster == "private"
        for_rdma = {"acceleratorNetworkProfile": "auto", "enablePrivateNodes": is_private}
        assert request.get("networkConfig", {}) == (for_rdma if "rdma" in kind else {})
        assert gke.has_private_nodes(request["name"]) == is_private


def test_a_deployed_public_pool_is_refused_and_goes_private_when_it_is_replaced():
    with rehearsal("gcp-training") as staged:
        stack, clouds = staged.stack, staged.stack.rig.clouds
        stack.up()
        clouds.answers = {"privateClusterConfigs": [{"enablePrivateNodes": True}]}
        assert "--enable-private-nodes" in refused(stack, "nodes-are-public")

        config = stack.config
        config["gpufleet:pools"]["train"]["reservation"] = "another"
        stack.configure(config)
        stack.up()
        (pool,) = clouds.resources.values()
        assert pool["networkConfig"]["enablePrivateNodes"]
