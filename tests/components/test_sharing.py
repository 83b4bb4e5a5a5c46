import pytest
import yaml

from gpufleet import (
    DevicePluginRelease,
    EksGpuNodePool,
    GcpSpotGpuPool,
    GpuOperatorRelease,
    KarpenterGpuNodePool,
    Pool,
    TalosGpuPatches,
    testing,
)
from gpufleet.core.catalog.gpus import GPUS
from gpufleet.core.plan.release import plan_operator
from support import as_values, assert_refused, summary

ENTRY, LAYOUT = "nvidia.com/device-plugin.config", "nvidia.com/mig.config"
TAG = "k8s.io/cluster-autoscaler/node-template/resources/"
MIXED = {"mig": "1g.10gb", "mig_strategy": "mixed"}


def eks(name="a", instance_type="p5.48xlarge", **args):
    return EksGpuNodePool(name, cluster_name="prod", instance_types=[instance_type], **args)


def deployed(*builders, **args):
    return testing.run(lambda: GpuOperatorRelease("gpu", pools=[b() for b in builders], **args))


def selected(values, node_labels):
    return yaml.safe_load(values["devicePlugin"]["config"]["data"][node_labels[ENTRY]])


@pytest.mark.parametrize(
    ("sharing", "resource", "count", "method", "layout"),
    [
        (4, "gpu", 32, "timeSlicing", None),
        ("4", "gpu", 32, "timeSlicing", None),
        ({"time_slicing": 4}, "gpu", 32, "timeSlicing", None),
        ({"mps": 4}, "gpu", 32, "mps", None),
        ("1g.10gb", "gpu", 56, None, "all-1g.10gb"),
        ("all-3G.40GB", "gpu", 16, None, "all-3g.40gb"),
        ({"mig": "1g.20gb", "time_slicing": 4}, "gpu", 128, "timeSlicing", "all-1g.20gb"),
        (MIXED, "mig-1g.10gb", 56, None, "all-1g.10gb"),
        (MIXED | {"time_slicing": 4}, "mig-1g.10gb", 224, "timeSlicing", "all-1g.10gb"),
    ],
)
def test_the_plugin_the_outputs_and_the_autoscaler_agree(sharing, resource, count, method, layout):
    resource = f"nvidia.com/{resource}"
    result = deployed(lambda: eks(sharing=sharing))
    (pool,), group, values = result.pools, result.one("NodeGroup").inputs, result.values
    assert result.findings == []
    assert (pool.resource_name, pool.count_per_node) == (resource, count)
    gpus = {f"{TAG}nvidia.com/gpu": "0", TAG + resource: str(count)}
    assert group["tags"] == {**gpus, f"{TAG}ephemeral-storage": "175Gi"}
    assert group["labels"].get(LAYOUT) == layout
    assert values.get("mig") == ({"strategy": "mixed"} if "mig-" in resource else None)
    assert ("WITH_REBOOT" in str(values.get("migManager"))) is bool(layout)
    if method:
        shared = {method: {"resources": [{"name": resource, "replicas": 4}]}}
        assert selected(values, group["labels"]) == {"version": "v1", "sharing": shared}
    else:
        assert (ENTRY in group["labels"], "devicePlugin" in values) == (False, False)


@pytest.mark.parametrize(
    ("gpu", "slices"),
    [
        ("A30", [4, 2, 1]),
        ("A100-40GB", [7, 4, 3, 2, 1, 1]),
        ("H200", [7, 4, 3, 2, 1, 1]),
        ("GH200", [7, 4, 3, 2, 1, 1] * 2),
        ("RTX-PRO-6000", [4, 2, 1]),
    ],
)
def test_slices_per_gpu(gpu, slices):
    assert [GPUS[gpu].slices(profile) for profile in GPUS[gpu].mig_profiles] == slices


def gke(**args):
    return GcpSpotGpuPool("a", cluster_name="c", machine_type="g2-standard-24", **args)


def karpenter(**args):
    settings = {"cluster_name": "c", "node_role": "r", "ami_version": "v20260801"}
    return KarpenterGpuNodePool("a", instance_types=["g6"], **settings, **args)


def talos(version="v1.13.7", **args):
    return TalosGpuPatches("a", talos_version=version, gpu="H100", fabric_manager=True, **args)


def bare(**args):
    return Pool("a", "kubeadm", gpu_count=2, **args)


@pytest.mark.parametrize(
    ("build", "count"), [(eks, 24), (gke, 6), (karpenter, 3), (talos, None), (bare, 6)]
)
def test_every_kind_of_pool_shares_and_a_change_reaches_the_running_plugin(build, count):
    """The plugin reloads on a new label or a new ConfigMap name, and never on an edit alone."""
    seen = []
    for replicas in (2, 3):
        result = deployed(lambda n=replicas: build(sharing=n), context="c")
        (pool,), config = result.pools, result.values["devicePlugin"]["config"]
        entry = selected(result.values, pool.node_labels)
        assert entry["sharing"]["timeSlicing"]["resources"][0]["replicas"] == replicas
        seen.append((pool.node_labels[ENTRY], config["name"]))
    assert pool.count_per_node == count
    is_relabelled = build in (eks, gke, talos)
    assert [a != b for a, b in zip(*seen, strict=True)] == [is_relabelled, not is_relabelled]


def test_nodes_that_keep_their_label_after_sharing_ends_still_find_their_entry():
    other = Pool("other", "kubeadm", sharing=2)
    label = bare(sharing=4).node_labels
    before, after = (plan_operator([pool, other]).values for pool in (bare(sharing=4), bare()))
    assert selected(after, label) == {"version": "v1"}
    assert after["devicePlugin"]["config"]["name"] != before["devicePlugin"]["config"]["name"]


def test_an_unshared_pool_beside_a_shared_one_stays_whole():
    result = deployed(lambda: eks("whole"), lambda: eks("shared", sharing=4))
    assert "default" not in result.values["devicePlugin"]["config"]
    assert [(ENTRY in p.node_labels, p.count_per_node) for p in result.pools] == [
        (False, 8),
        (True, 32),
    ]


@pytest.mark.parametrize(
    ("args", "phrase"),
    [
        ({"sharing": 1}, "at least two replicas"),
        ({"sharing": 0}, "at least two replicas"),
        ({"sharing": {"mps": "many"}}, "at least two replicas"),
        ({"sharing": {"mps": 49}}, "at most 48"),
        ({"sharing": True}, "not a way to share"),
        ({"sharing": 2.5}, "not a way to share"),
        ({"sharing": "mps"}, "{mps: 4}"),
        ({"sharing": "balanced"}, LAYOUT),
        ({"sharing": "1g.5gb"}, "Use one of: 1g.10gb, 1g.20gb"),
        ({"sharing": "1g.10gb", "instance_type": "g6.xlarge"}, "The L4 has no MIG"),
        ({"sharing": {"mps": 2, "mig": "1g.10gb"}}, "MPS does not work on MIG"),
        ({"sharing": {"mps": 2, "time_slicing": 2}}, "exclude each other"),
        ({"sharing": {"timeSlicing": 2}}, "Did you mean 'time_slicing'"),
        ({"sharing": {"mig_strategy": "mixed"}}, "no effect without mig"),
        ({"sharing": 4, "image": "bottlerocket"}, "runs its own plugin"),
    ],
)
def test_sharing_that_cannot_work_is_refused(args, phrase):
    assert_refused(lambda: eks(**args), "sharing", phrase)


def test_other_refusals():
    assert_refused(
        lambda: bare(sharing=2, workload="vm-passthrough"), "sharing", "virtual machines"
    )
    assert_refused(lambda: bare(sharing="1g.10gb", gpu="A100"), "gpu", "A100-40GB or A100-80GB")
    assert_refused(lambda: eks(sharing=2, labels={ENTRY: "mine"}), "labels", "contradicts")
    assert_refused(
        lambda: GpuOperatorRelease(
            "gpu", pools=[eks("a", sharing=MIXED), eks("b", sharing={"mps": 2})]
        ),
        "mig.strategy",
        "'a'",
        "'b'",
    )


@pytest.mark.parametrize(
    ("sharing", "overrides", "key"),
    [
        (4, {"devicePlugin.config": {"create": False, "name": "mine"}}, "devicePlugin.config"),
        (4, {"devicePlugin.config.data.pool-a": "version: v1"}, "devicePlugin.config"),
        ("1g.10gb", {"mig.strategy": "mixed"}, "mig.strategy"),
        ({"mps": 2}, {"gfd.enabled": False}, "gfd.enabled"),
    ],
)
def test_values_that_undo_the_sharing_are_an_error(sharing, overrides, key):
    plan = plan_operator([bare(sharing=sharing, gpu="H100")], overrides=as_values(overrides))
    assert ("sharing-overridden", "error", key) in summary(plan.findings)


def test_the_standalone_plugin_does_time_slicing_alone():
    def run(sharing):
        return lambda: DevicePluginRelease(
            "gpu", pools=[talos("v1.12.6", sharing=sharing)], context="c"
        )

    result = testing.run(run(4))
    config = result.one("Release").inputs["values"]["config"]
    assert "replicas: 4" in config["map"][result.pools[0].node_labels[ENTRY]]
    assert config["fallbackStrategies"] == ["empty"]
    for sharing in ({"mps": 2}, "1g.10gb"):
        assert_refused(run(sharing), "pools", "Use GpuOperatorRelease")
