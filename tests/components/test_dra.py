"""What `allocation="dra"` declares, refuses and warns of."""

from unittest.mock import patch

import pytest

import gpufleet
from gpufleet import EksGpuNodePool, GcpSpotGpuPool, GpuOperatorRelease, Pool, testing
from gpufleet.core.catalog.platforms import PLATFORMS
from gpufleet.core.kube.objects import manifest
from gpufleet.core.plan.dra import CONTROLLER_TAINT
from gpufleet.core.values import lookup
from support import assert_refused, refusal, summary
from support.fake_cluster import FakeCluster, preview

GKE_LABEL = "cloud.google.com/gke-nvidia-gpu-dra-driver"
EXPERIMENTAL = ("dra-experimental", "warning", "allocation")


def release(*pools, **settings):
    """Each pool is a Pool, or a function that makes one."""

    def program():
        members = [it() if callable(it) else it for it in pools or [Pool("a", "kubeadm")]]
        GpuOperatorRelease(
            "gpu", pools=members, **{"allocation": "dra", "context": "c", **settings}
        )

    return program


def eks(**settings):
    settings = {"instance_types": ["g6.xlarge"], **settings}
    return lambda: EksGpuNodePool("a", cluster_name="c", **settings)


def gke(**settings):
    return lambda: GcpSpotGpuPool("a", cluster_name="c", machine_type="g2-standard-8", **settings)


def test_a_gpu_cluster_takes_the_policys_place_and_each_pool_keeps_its_driver():
    result = testing.run(release(Pool("a", "k3s", gpu="V100"), Pool("b", "k3s", gpu="H100")))
    assert result.values["gpuCluster"] == {"deployCR": True}
    assert result.values["clusterPolicy"] == {"deployCR": False}
    versions = [it.inputs["spec"]["version"] for it in result.of_type("NVIDIADriver")]
    assert versions == ["580.173.02", "595.91.07"]
    assert summary(result.findings) == [EXPERIMENTAL]


WITHOUT_DRA = {"openshift", "eks-auto", "eks-bottlerocket", "oke"}


@pytest.mark.parametrize("platform", sorted(PLATFORMS.keys() - WITHOUT_DRA))
def test_nothing_is_derived_that_a_gpu_cluster_ignores(platform):
    result = testing.run(release(Pool("a", platform, gpu="L4")))
    assert not result.values.keys() & {"toolkit", "cdi", "devicePlugin", "migManager", "operator"}
    assert summary(result.findings) == [EXPERIMENTAL]


def test_pools_whose_toolkits_disagree_can_share_it():
    pools = [Pool("a", "aks", gpu="L4"), Pool("b", "aks", gpu="L4", host_toolkit=True)]
    assert "pools-disagree" in {it.rule for it in refusal(release(*pools, allocation=None))}
    assert summary(testing.run(release(*pools)).findings) == [EXPERIMENTAL]


def test_a_pool_exports_a_claim_and_its_pod():
    pool = Pool("a", "kubeadm", gpu_count=8, taints=["team=ml:NoSchedule"])
    (request,) = pool.gpu_claim_template["spec"]["spec"]["devices"]["requests"]
    assert (request["exactly"]["deviceClassName"], request["exactly"]["count"]) == (
        "gpu.nvidia.com",
        1,
    )
    name = pool.gpu_claim_template["metadata"]["name"]
    assert pool.claim_pod_spec == {
        "nodeSelector": pool.node_selector,
        "tolerations": pool.tolerations,
        "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": name}],
        "containers": [{"name": "main", "resources": {"claims": [{"name": "gpu"}]}}],
    }
    vms = Pool("vms", "kubeadm", workload="vm-passthrough")
    assert (vms.gpu_claim_template, vms.claim_pod_spec) == (None, None)


@pytest.mark.parametrize(
    ("pool", "resources"),
    [
        (
            Pool("a", "eks-al2023", gpu_count=8, efa_count=32),
            {"claims": [{"name": "gpu"}], "limits": {"vpc.amazonaws.com/efa": 32}},
        ),
        (
            Pool("a", "gke-cos", gpu_count=8, rdma_count=8),
            {"claims": [{"name": "rdma"}, {"name": "gpu"}]},
        ),
    ],
)
def test_a_training_pod_claims_the_whole_node_and_keeps_its_network(pool, resources):
    (request,) = pool.gpu_claim_template["spec"]["spec"]["devices"]["requests"]
    assert request["exactly"]["count"] == 8
    assert pool.claim_pod_spec["containers"][0]["resources"] == resources
    assert pool.claim_pod_spec["volumes"] == pool.pod_spec["volumes"]


@pytest.mark.parametrize(
    ("program", "key", "said"),
    [
        (release(chart_version="v26.3.3"), "chart_version", "Use v26.7.0 or newer"),
        (release(Pool("a", "openshift")), "allocation", "not through OLM"),
        (
            release(Pool("a", "kubeadm", gpu="L4", driver_version="570.195.03")),
            "driver.version",
            "580",
        ),
        (release(values={"driver": {"version": "570.195.03"}}), "driver.version", "580"),
        (release(Pool("a", "kubeadm", gpu="L4", sharing=4)), "gpuCluster.deployCR", "sharing"),
        (
            release(Pool("a", "kubeadm", gpu="H100", sharing="1g.10gb")),
            "gpuCluster.deployCR",
            "sharing",
        ),
        (
            release(Pool("a", "kubeadm", gpu="T4", workload="vm-passthrough")),
            "gpuCluster.deployCR",
            "vm-",
        ),
        (release(eks(image="bottlerocket")), "allocation", "would add a second one"),
        (release(gke(gke_driver="latest")), "allocation", "Remove gke_driver"),
        (release(values={"toolkit": {"version": "v1.18.0"}}), "toolkit.version", "ignores"),
        (release(values={"hostPaths": {"rootFS": "/host"}}), "hostPaths.rootFS", "ignores"),
        (release(values={"validator": {"args": ["-x"]}}), "validator.args", "ignores"),
        (release(values={"gpuCluster": {"deployCR": False}}), "gpuCluster.deployCR", "turn off"),
        (release(values={"clusterPolicy": {"deployCR": True}}), "gpuCluster.deployCR", "beside"),
        (release(eks(allocation="dra"), allocation=None), "allocation", "the same allocation"),
        (release(allocation="DRA"), "allocation", "'device-plugin' or 'dra'"),
    ],
)
def test_what_cannot_work_is_refused(program, key, said):
    assert_refused(program, key, said)
    assert any(it.key == key and it.severity == "error" for it in refusal(program))


def test_the_standalone_plugin_refuses_a_pool_for_dra():
    pool = Pool("a", "talos", os="talos v1.12.6", allocation="dra")
    assert_refused(
        lambda: gpufleet.DevicePluginRelease("gpu", pools=[pool], context="c"),
        "allocation",
        "the release has device-plugin",
    )


def test_dra_through_values_alone_is_told_to_set_the_allocation():
    values = {"gpuCluster": {"deployCR": True}, "clusterPolicy": {"deployCR": False}}
    before = testing.run(release(allocation=None, values=values))
    assert [it.fix for it in before.findings] == ["Set allocation to dra."]
    assert testing.run(release(), against=before).impact == []
    waived = release(allocation=None, values=values, waive=["dra-experimental"])
    assert testing.run(waived).findings == []


def test_a_migration_is_refused():
    def migration():
        old, new = Pool("old", "kubeadm", os="ubuntu 22.04"), Pool("new", "kubeadm")
        return gpufleet.GpuOsMigration("m", stage="start", old=old, new=new, context="c")

    assert_refused(release(migration), "allocation", "would miss every claim")


def test_turning_an_ignored_part_off_is_no_mistake():
    values = {"toolkit": {"enabled": False}, "gfd": {"enabled": True}}
    assert summary(testing.run(release(values=values)).findings) == [EXPERIMENTAL]


@pytest.mark.parametrize(
    ("pool", "answer", "is_refused"),
    [
        (eks(), {"version": "1.33"}, True),
        (eks(), {"version": "1.34"}, False),
        (gke(), {"masterVersion": "1.34.1-gke.100"}, True),
        (gke(), {"masterVersion": "1.34.2-gke.100"}, False),
    ],
)
def test_an_older_kubernetes_is_refused(pool, answer, is_refused):
    class Mocks(testing.Mocks):
        def call(self, args):
            return super().call(args)[0] | answer, []

    result = testing.run(release(pool), mocks=Mocks(), raise_on_refusal=False)
    assert [it.rule for it in result.errors] == ["dra-unfit-for-cluster"] * is_refused


@pytest.mark.parametrize(("before", "after"), [("dra", None), (None, "dra")])
def test_the_mode_of_a_running_release_cannot_change(before, after):
    deployed = testing.run(release(allocation=before))
    result = testing.run(release(allocation=after), against=deployed, raise_on_refusal=False)
    assert [it.rule for it in result.errors] == ["allocation-changed"]


def test_a_change_to_the_dra_driver_restarts_its_pods():
    changed = release(values={"draDriver": {"version": "v0.5.1"}})
    (impact,) = testing.run(changed, against=testing.run(release())).impact
    assert (impact.effect, impact.cause) == (
        "restarts-operands",
        "the value `draDriver.version` changed",
    )


def karpenter(**settings):
    return lambda: gpufleet.KarpenterGpuNodePool(
        "a", cluster_name="c", node_role="r", ami_version="v20260801", **settings
    )


ON_KARPENTER = ["dra-experimental", "dra-autoscaling"]


@pytest.mark.parametrize(
    ("types", "gpu_limit", "limit"),
    [
        (["g6.xlarge"], 8, {"cpu": 32}),
        (["p5.48xlarge"], 20, {"cpu": 480}),
        (["p5"], 8, {}),
        (["g6.xlarge", "g5.xlarge"], 3, {"cpu": 12}),
        (["g6.xlarge", "g6.4xlarge"], 3, {"nodes": 3}),
        (["g4dn.metal"], 20, {"nodes": 2}),
        (["g6.12xlarge", "g6.24xlarge"], 8, {"nodes": 2}),
        (["g6"], 8, {}),
        ([], 8, {}),
    ],
)
def test_under_dra_karpenter_gets_a_limit_that_equals_gpu_limit_or_is_refused(
    types, gpu_limit, limit
):
    pool = karpenter(instance_types=types, gpu_limit=gpu_limit, allocation="dra")
    program = release(pool, waive=[*ON_KARPENTER, "efa-missing"])
    if limit:
        limits = testing.run(program).one("NodePool").inputs["spec"]["limits"]
        assert limits == {"nvidia.com/gpu": gpu_limit, **limit}
    else:
        assert_refused(program, "gpu_limit", "dra-lifts-gpu-limit", "the same number of GPUs")


def test_a_karpenter_pool_that_does_not_know_of_dra_is_refused_until_that_is_waived():
    settings, rule = {"instance_types": ["g6.xlarge"]}, "dra-lifts-gpu-limit"
    pool = karpenter(**settings)
    assert_refused(release(pool, waive=ON_KARPENTER), "gpu_limit", rule, "Set allocation to dra")
    assert testing.run(release(pool, waive=[*ON_KARPENTER, f"{rule}:a"])).findings == []
    waived = karpenter(**settings, waive=[rule])
    assert testing.run(release(waived, waive=ON_KARPENTER)).findings == []
    result = testing.run(release(pool, allocation=None))
    assert result.findings == []
    assert result.one("NodePool").inputs["spec"]["limits"] == {"nvidia.com/gpu": 8}


def test_the_limit_reaches_a_deployed_karpenter_pool_and_disturbs_no_node():
    settings = {"instance_types": ["g6.xlarge"]}
    before = testing.run(
        release(karpenter(**settings), waive=[*ON_KARPENTER, "dra-lifts-gpu-limit"])
    )
    pool = karpenter(**settings, allocation="dra")
    after = testing.run(release(pool, waive=ON_KARPENTER), against=before)
    assert after.one("NodePool").inputs["spec"]["limits"]["cpu"] == 32
    assert after.impact == []


def compute_domains(result):
    return lookup(result.one("Release").inputs["values"], "draDriver.computeDomains.enabled", True)


L4_ON_KARPENTER = karpenter(instance_types=["g6.xlarge"], allocation="dra")
DOMAINS_ON = {"draDriver": {"computeDomains": {"enabled": True}}}
KEEPS_NODE = "dra-controller-keeps-node"


def gb200():
    return gpufleet.KarpenterGpuNodePool(
        "gb200",
        cluster_name="c",
        node_role="r",
        ami_version="v20260801",
        instance_types=["p6e-gb200.36xlarge"],
        allocation="dra",
    )


@pytest.mark.parametrize(
    ("pools", "values", "is_on", "warned"),
    [
        ([L4_ON_KARPENTER], {}, False, []),
        ([karpenter(waive=["dra-lifts-gpu-limit"])], {}, False, []),
        ([gke(allocation="dra")], {}, False, []),
        ([eks(allocation="dra", min_size=2, max_size=2)], {}, True, []),
        ([Pool("a", "kubeadm", gpu="L4")], {}, True, []),
        ([eks(allocation="dra"), Pool("b", "eks-al2023")], {}, True, ["a"]),
        ([gb200], {}, True, []),
        ([gb200, L4_ON_KARPENTER], {}, True, ["a"]),
        ([L4_ON_KARPENTER], DOMAINS_ON, True, ["a"]),
    ],
)
def test_the_controller_runs_only_where_it_is_needed_or_can_keep_no_node(
    pools, values, is_on, warned
):
    result = testing.run(release(*pools, values=values), raise_on_refusal=False)
    assert compute_domains(result) is is_on
    assert [it.pool for it in result.findings if it.rule == KEEPS_NODE] == warned


def test_a_pool_that_needs_the_controller_has_a_taint_that_only_workloads_tolerate():
    result = testing.run(release(gb200))
    taints = result.one("NodePool").inputs["spec"]["template"]["spec"]["taints"]
    assert CONTROLLER_TAINT.for_kubernetes() in taints
    assert CONTROLLER_TAINT.toleration in result.pools[0].tolerations
    assert CONTROLLER_TAINT.key not in str(result.values)


@pytest.mark.parametrize("found", ["nothing", "a domain", "no answer"])
def test_a_deployed_release_loses_its_compute_domains_only_if_it_has_none(found):
    with patch("gpufleet.core.plan.dra._can_shrink", lambda _: False):
        deployed = testing.run(release(L4_ON_KARPENTER))
    cluster = FakeCluster.after(deployed)
    cluster.is_down = found == "no answer"
    if found == "a domain":
        cluster.add(manifest("resource.nvidia.com/v1beta1", "ComputeDomain", "job", "ml"))
    result = preview(release(L4_ON_KARPENTER), deployed, cluster)
    is_kept = found != "nothing"
    assert (compute_domains(result), result.errors) == (is_kept, [])
    assert (KEEPS_NODE in {it.rule for it in result.findings}) is is_kept
    assert [it.effect for it in result.impact] == ([] if is_kept else ["restarts-operands"])


def aks(**settings):
    size = "Standard_NC4as_T4_v3"
    return lambda: gpufleet.AksGpuNodePool(
        "a", cluster_name="c", resource_group="g", vm_size=size, **settings
    )


@pytest.mark.parametrize(
    ("pool", "said"),
    [
        (eks(min_size=1), "takes such a node for broken"),
        (eks(allocation="dra"), "Set min_size to 1"),
        (eks(allocation="dra", min_size=1), None),
        (karpenter(instance_types=["g6.xlarge"], allocation="dra"), "settings.enableDRA"),
        (aks(), "Set min_size to 1"),
        (aks(min_size=1), None),
        (gke(), "Set allocation to dra on the pool"),
        (gke(allocation="dra"), None),
        (Pool("a", "gke-ubuntu"), None),
    ],
)
def test_an_autoscaler_that_cannot_start_a_node_draws_a_warning(pool, said):
    found = [it for it in testing.run(release(pool)).findings if it.rule == "dra-autoscaling"]
    assert [(it.pool, said in str(it)) for it in found] == ([("a", True)] if said else [])


def test_a_pool_with_the_allocation_tells_its_autoscaler():
    group = testing.run(release(eks(allocation="dra"))).one("NodeGroup").inputs
    assert "k8s.amazonaws.com/accelerator" not in group["labels"]
    assert group["tags"]["k8s.io/cluster-autoscaler/node-template/resources/nvidia.com/gpu"] == "0"
    pool = testing.run(release(gke(allocation="dra"))).one("NodePool").inputs
    assert pool["nodeConfig"]["labels"][GKE_LABEL] == "true"
