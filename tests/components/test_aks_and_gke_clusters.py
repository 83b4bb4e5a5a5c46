"""AKS and GKE pools on clusters with pod subnets, private API servers and settings made by hand."""

from unittest.mock import patch

import pulumi
import pytest

from gpufleet import AksGpuNodePool, GcpSpotGpuPool, GpuOperatorRelease, testing
from support.aks_networks import NODES, PODS, system_node_labels
from support.fake_cluster import FakeCluster, preview
from support.workloads import node

pytestmark = pytest.mark.usefixtures("served_elsewhere")

LARGER = "Standard_NC48ads_A100_v4"


def aks(transform=None, **settings):
    required = {
        "cluster_name": "prod",
        "resource_group": "ml",
        "vm_size": "Standard_NC24ads_A100_v4",
    }

    def with_inputs(args):
        return pulumi.ResourceTransformResult({**args.props, **transform}, args.opts)

    opts = pulumi.ResourceOptions(transforms=[with_inputs] if transform else None)
    return lambda: AksGpuNodePool("gpus", opts, **required | settings)


def gke(**settings):
    required = {"cluster_name": "prod", "location": "us-central1", "machine_type": "g2-standard-8"}
    return lambda: GcpSpotGpuPool("gpus", **required | settings)


def made(result):
    return result.one("KubernetesClusterNodePool")


def looked_up(**answers):
    call = testing.Mocks.call
    return patch.object(testing.Mocks, "call", lambda *args: (call(*args)[0] | answers, []))


def test_stating_the_subnets_that_a_pool_has_and_removing_them_again_changes_nothing():
    result = testing.run(aks({"podSubnetId": PODS, "vnetSubnetId": NODES}))
    before, stated = made(result).inputs, {"pod_subnet_id": PODS.upper(), "subnet_id": NODES}
    for settings in (stated, stated, {}):
        result = testing.run(aks(**settings), against=result)
        assert (made(result).inputs, result.impact) == (before, [])


@pytest.mark.parametrize(
    ("settings", "subnet", "is_replaced"),
    [
        ({}, PODS, False),
        ({"pod_subnet_id": f"{PODS}-2"}, f"{PODS}-2", True),
        ({"vm_size": LARGER}, PODS, True),
        ({"cluster_name": "other"}, None, True),
    ],
)
def test_a_pool_keeps_its_pod_subnet_until_it_is_given_another(settings, subnet, is_replaced):
    result = testing.run(aks(**settings), against=testing.run(aks(pod_subnet_id=PODS)))
    assert made(result).inputs.get("podSubnetId") == subnet
    assert [it.effect for it in result.impact] == ["replaces-pool"] * is_replaced
    # Only a pool that keeps its name and its cluster cannot be created first.
    assert made(result).delete_before_replace is not is_replaced


@pytest.mark.parametrize(("kind", "subnets"), [("vnet", (PODS, NODES)), ("overlay", (None, None))])
def test_a_new_pool_takes_the_pod_subnet_of_the_system_nodes(kind, subnets):
    labels = system_node_labels(kind)
    cluster = FakeCluster([]).add(node("system-1", metadata={"labels": labels}))
    with looked_up(agentPoolProfiles=[{"name": "system", "vnetSubnetId": NODES}]):
        inputs = made(preview(aks(), None, cluster)).inputs
    assert (inputs.get("podSubnetId"), inputs.get("vnetSubnetId")) == subnets
    assert inputs["name"] == made(testing.run(aks())).inputs["name"]


@pytest.mark.parametrize(("settings", "ours"), [({}, {"maxSurge": "10%"}), ({"spot": True}, {})])
def test_a_pool_keeps_the_drain_settings_that_it_was_given_by_hand(settings, ours):
    theirs = {"drainTimeoutInMinutes": 45, "undrainableNodeBehavior": "Cordon"}
    refreshed = testing.run(aks({"upgradeSettings": ours | theirs}, **settings))
    result = testing.run(aks(**settings), against=refreshed)
    assert (made(result).inputs["upgradeSettings"], result.impact) == (ours | theirs, [])

    live = {"name": made(result).inputs["name"], "upgradeSettings": [theirs]}
    with looked_up(agentPoolProfiles=[live]):
        result = testing.run(aks(**settings), against=testing.run(aks(**settings)))
    assert made(result).inputs["upgradeSettings"] == ours | theirs


DNS_ONLY = {
    "endpoint": "a.gke.goog",
    "controlPlaneEndpointsConfigs": [{"dnsEndpointConfigs": [{"allowExternalTraffic": False}]}],
}


@pytest.mark.parametrize(
    ("program", "answers", "said"),
    [
        (aks(), {}, None),
        (aks(), {"privateClusterEnabled": True}, "private DNS zone"),
        (aks(), {"apiServerAuthorizedIpRanges": ["192.0.2.0/24"]}, "authorized IP ranges"),
        (gke(), {"privateClusterConfigs": [{"enablePrivateNodes": True}]}, None),
        (gke(), {"privateClusterConfigs": [{"enablePrivateEndpoint": True}]}, "--dns-endpoint"),
        (gke(), {"masterAuthorizedNetworksConfigs": [{"cidrBlocks": []}]}, "authorized networks"),
        (gke(), DNS_ONLY, "--enable-dns-access"),
    ],
)
def test_a_cluster_that_cannot_be_read_is_explained(program, answers, said, monkeypatch):
    monkeypatch.delenv("ARM_USE_OIDC", raising=False)
    cluster = FakeCluster([])
    with looked_up(**answers):
        assert preview(program, None, cluster).findings == []
        cluster.is_down = True
        found = preview(program, None, cluster).findings
    assert [said in str(it) for it in found] == [True] * bool(said)


def test_an_oidc_token_that_kubelogin_cannot_share_is_explained(monkeypatch):
    monkeypatch.setenv("ARM_USE_OIDC", "true")
    monkeypatch.delenv("ARM_CLIENT_ID", raising=False)
    cluster = FakeCluster([])
    cluster.is_down = True
    (finding,) = preview(aks(), None, cluster).findings
    assert "az login" in finding.fix


@pytest.mark.parametrize(
    ("key", "is_managed"),
    [("cloud.google.com/gke-nodepool", True), ("cloud.google.com/compute-class", False)],
)
def test_a_label_that_gke_manages_draws_a_warning_until_gke_has_accepted_it(key, is_managed):
    result = testing.run(gke(labels={key: "a"}))
    assert [it.rule for it in result.findings] == ["label-managed"] * is_managed
    assert testing.run(gke(labels={key: "a"}), against=result).findings == []


@pytest.mark.parametrize(("machine", "most"), [("g2-standard-8", 150), ("a3-highgpu-8g", 96)])
def test_a_compact_placement_has_a_size_limit(machine, most):
    def rules(size, is_compact=True):
        settings = {"zones": ["us-central1-a"], "compact_placement": is_compact, "max_size": size}
        return [it.rule for it in testing.run(gke(machine_type=machine, **settings)).findings]

    assert (rules(most), rules(most + 1, is_compact=False)) == ([], [])
    assert rules(most + 1) == ["placement-too-large"]


@pytest.mark.parametrize("strategy", ["mixed", "single"])
@pytest.mark.parametrize("cloud", [aks, gke])
def test_mixed_mig_draws_its_finding_where_the_cloud_labels_every_gpu_node(cloud, strategy):
    machine = {"machine_type": "a2-ultragpu-1g"} if cloud is gke else {}
    pool = cloud(sharing={"mig": "1g.10gb", "mig_strategy": strategy}, **machine)
    found = testing.run(lambda: GpuOperatorRelease("gpu", pools=[pool()])).findings
    assert [it.rule for it in found] == ["autoscaler-awaits-whole-gpu"] * (strategy == "mixed")
    for finding in found:
        assert "single strategy" in finding.fix
        assert ("starts no node" in finding.message) == (cloud is gke)
