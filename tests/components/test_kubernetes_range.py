"""The preview compares the cluster's version of Kubernetes with the chart's range."""

import pytest

import gpufleet
from gpufleet import GpuOperatorRelease, Pool, testing
from support.fake_cluster import FakeCluster, preview

RULE = "kubernetes-unsupported"
AWS = {"cluster_name": "c", "instance_types": ["g6.xlarge"]}
CLOUD_POOLS = {
    "EksGpuNodePool": AWS,
    "KarpenterGpuNodePool": AWS | {"node_role": "r", "ami_version": "v20260801"},
    "GcpSpotGpuPool": {"cluster_name": "c", "machine_type": "g2-standard-8"},
    "AksGpuNodePool": {
        "cluster_name": "c",
        "resource_group": "g",
        "vm_size": "Standard_NC4as_T4_v3",
    },
}


class OldClusters(testing.Mocks):
    def call(self, args):
        answer, failures = super().call(args)
        keys = ("version", "masterVersion", "kubernetesVersion")
        return answer | dict.fromkeys(keys, "1.32.9"), failures


def warnings_in(result):
    assert result.errors == []
    return [it for it in result.findings if it.rule == RULE]


@pytest.mark.parametrize("kind", CLOUD_POOLS)
@pytest.mark.parametrize(("chart", "count"), [("v26.7.0", 1), ("v26.3.3", 0)])
def test_a_pool_that_knows_its_clusters_version_needs_no_cluster(kind, chart, count):
    def program():
        pool = getattr(gpufleet, kind)("gpus", **CLOUD_POOLS[kind])
        GpuOperatorRelease("gpu", pools=[pool], chart_version=chart)

    found = warnings_in(testing.run(program, mocks=OldClusters()))
    message = "Chart 26.7 supports Kubernetes 1.33 to 1.37, and the cluster runs 1.32.9."
    assert [it.message for it in found] == [message] * count


def described(platform="kubeadm", **args):
    return lambda: GpuOperatorRelease("gpu", pools=[Pool("a", platform)], context="c", **args)


def running(version, cluster=None):
    cluster = cluster or FakeCluster([])
    cluster.objects["/version"] = {"gitVersion": version}
    return cluster


@pytest.mark.parametrize(
    ("chart", "kubernetes", "fix"),
    [
        ("v26.7.0", "v1.32.9+k3s1", "Upgrade Kubernetes to 1.33"),
        ("v26.7.0", "v1.33.0", None),
        ("v26.7.2", "v1.37.1", None),
        ("v26.7.0", "v1.38.0", "Look for a newer chart"),
        ("v26.3.3", "v1.37.1", "Upgrade to chart v26.7.0"),
        ("v27.1.0", "v1.38.0", None),
        ("v27.1.0", "v1.32.9", "Upgrade Kubernetes to 1.33"),
    ],
)
def test_for_described_pools_the_cluster_is_asked(chart, kubernetes, fix):
    found = warnings_in(preview(described(chart_version=chart), None, running(kubernetes)))
    assert [fix in it.fix for it in found] == [True] * bool(fix)


def test_a_deployed_release_is_warned_and_not_stopped():
    deployed = testing.run(described())
    result = preview(described(), deployed, running("v1.31.4", FakeCluster.after(deployed)))
    assert (len(warnings_in(result)), result.impact) == (1, [])


@pytest.mark.parametrize("program", [described(waive=[RULE]), described("openshift")])
def test_a_waiver_and_openshift_draw_nothing(program):
    assert warnings_in(preview(program, None, running("v1.31.4"))) == []
