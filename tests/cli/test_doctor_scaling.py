"""What `doctor` says of a GPU pod that stays pending, and of a pool that has no node."""

import pytest

from gpufleet import EksGpuNodePool, GpuOperatorRelease, KarpenterGpuNodePool, testing
from gpufleet.cluster.snapshot import read_snapshot
from gpufleet.core import yaml_text
from gpufleet.core.diagnosis.diagnose import diagnose
from gpufleet.core.kube.objects import annotated, manifest
from gpufleet.core.values import merge
from support.fake_cluster import FakeCluster
from support.snapshots import LONG_AGO, node

GROUP = "eks-{}-nodes-1a2b3c4-0cca7a10-1111-2222-3333-444455556666"
DECLINED = "pod didn't trigger scale-up: "
NODE_POOL = manifest("karpenter.sh/v1", "NodePool", "any")
NAMESPACE = manifest("v1", "Namespace", "gpu-operator")
LIST = {"gpufleet.io/pools": '{"burst": {"from_zero": true}}'}
WITH_BURST = annotated(NAMESPACE, LIST)


def pending(name="train", pool="burst", reason="Unschedulable", resource="nvidia.com/gpu"):
    container = {"name": "main", "resources": {"limits": {resource: "1"}}}
    spec = {"nodeSelector": {"gpufleet.io/pool": pool}, "containers": [container]}
    scheduled = {"type": "PodScheduled", "status": "False", "reason": reason, "message": "0/1 fit"}
    status = {"phase": "Pending", "conditions": [scheduled]}
    return manifest("v1", "Pod", name, "ml", spec=spec, status=status)


def event(reason, message, at=LONG_AGO):
    said = {"reason": reason, "message": message, "lastTimestamp": at}
    return manifest("v1", "Event", reason, "ml", involvedObject={"name": "train"}, **said)


def autoscaler(*pools, ready=1, error=None, size=1):
    pod = {"spec": {"containers": [{"name": "a", "image": "mirror/cluster-autoscaler:v1.34.5"}]}}
    fields = {"spec": {"template": pod}, "status": {"readyReplicas": ready}}
    scale_up = {"backoffInfo": {"errorMessage": error}} if error else {}
    state = {"scaleUp": scale_up, "health": {"cloudProviderTarget": size}}
    groups = [{"name": GROUP.format(pool), **state} for pool in pools]
    data = {"status": yaml_text.dump({"time": "now", "nodeGroups": groups})}
    return (
        manifest("apps/v1", "Deployment", "autoscaler", "kube-system", **fields),
        manifest("v1", "ConfigMap", "cluster-autoscaler-status", "kube-system", data=data),
    )


class Cluster(FakeCluster):
    def items(self, path, **query):
        found = super().items(path, **query)
        name = query.get("fieldSelector", "").partition("metadata.name=")[2]
        return (it for it in found if name in ("", it["metadata"]["name"]))


def findings(*objects, kubelet="v1.34.1"):
    cpu = manifest("v1", "Node", "cpu", status={"nodeInfo": {"kubeletVersion": kubelet}})
    policy = manifest("nvidia.com/v1", "ClusterPolicy", "p", status={"namespace": "gpu-operator"})
    policy["metadata"]["creationTimestamp"] = LONG_AGO
    cluster = Cluster([]).add(cpu, policy, NAMESPACE, *objects)
    found = diagnose(read_snapshot(cluster, with_scaling=True)).findings
    return [it for it in found if it.rule in ("gpu-pod-pending", "empty-pool-without-autoscaler")]


@pytest.mark.parametrize(
    ("objects", "severity", "phrase"),
    [
        ([], "error", "no autoscaler to start one"),
        (autoscaler("burst", ready=0), "error", "kube-system/autoscaler has no ready pod"),
        (autoscaler("burst"), "warning", "No autoscaler has said anything"),
        ([NODE_POOL], "warning", "No autoscaler has said anything"),
        (
            [event("NotTriggerScaleUp", f"{DECLINED}1 node(s) had untolerated taint {{team: ml}}")],
            "error",
            "untolerated taint {team: ml}",
        ),
        (
            [event("NotTriggerScaleUp", f"{DECLINED}1 max node group size reached")],
            "warning",
            "raise that limit",
        ),
        (
            [
                event("NotTriggerScaleUp", f"{DECLINED}1 in backoff after failed scale-up"),
                *autoscaler("burst", error="We do not have sufficient g6.xlarge capacity"),
            ],
            "warning",
            "sufficient g6.xlarge capacity",
        ),
        (
            [
                event("TriggeredScaleUp", "pod triggered scale-up", "2026-01-01T01:00:00Z"),
                event("NotTriggerScaleUp", DECLINED),
            ],
            "warning",
            "Wait for the node",
        ),
        (
            [event("FailedScheduling", "Failed to schedule pod, incompatible requirements")],
            "error",
            "incompatible requirements",
        ),
        ([event("FailedScheduling", "0/1 nodes are available")], "error", "no autoscaler"),
    ],
)
def test_a_pending_pod_is_explained(objects, severity, phrase):
    (finding,) = findings(pending(), *objects)
    assert (finding.key, finding.severity.value) == ("pods.ml/train", severity)
    assert phrase in str(finding)


def test_a_pod_that_suits_a_busy_node_is_only_waiting():
    busy = merge(manifest("v1", "Node", "a"), node())
    (finding,) = findings(pending(pool="gpus"), busy, event("NotTriggerScaleUp", DECLINED))
    assert finding.severity.value == "warning"
    assert "It suits a" in findings(pending(pool="gpus"), busy)[0].message


def test_pods_that_ask_for_the_same_are_one_finding():
    first, second = findings(pending("a"), pending("b"), pending("c", pool="other"))
    assert first.message.startswith("2 GPU pods are pending: ml/a, ml/b.")
    assert second.key == "pods.ml/c"
    large = pending("b")
    large["spec"]["containers"][0]["resources"]["requests"] = {"ephemeral-storage": "1Ti"}
    assert len(findings(pending("a"), large)) == 2


def test_another_groups_failure_is_not_quoted():
    declined = event("NotTriggerScaleUp", f"{DECLINED}1 Insufficient nvidia.com/gpu")
    (finding,) = findings(pending(), declined, *autoscaler("other", error="no capacity"))
    assert "no capacity" not in finding.message


def test_a_queued_pod_and_one_without_a_gpu_are_passed_over():
    assert findings(pending("a", reason="SchedulingGated"), pending("b", resource="cpu")) == []


@pytest.mark.parametrize(
    ("objects", "is_reported"),
    [
        ([], True),
        ([NODE_POOL], True),
        (autoscaler("cpu", "burst-spot"), True),
        (autoscaler("burst"), False),
        (autoscaler("burst")[:1], False),
        ([merge(manifest("v1", "Node", "a"), node(labels={"gpufleet.io/pool": "burst"}))], False),
    ],
)
def test_an_empty_pool_needs_an_autoscaler_that_manages_it(objects, is_reported):
    assert [it.pool for it in findings(WITH_BURST, *objects)] == ["burst"] * is_reported


def test_an_eks_cluster_without_gpu_nodes_needs_some_autoscaler():
    eks = "v1.34.1-eks-113cf36"
    assert [it.key for it in findings(kubelet=eks)] == ["pools"]
    assert findings(NODE_POOL, kubelet=eks) == findings(*autoscaler(), kubelet=eks) == []
    assert findings() == []


def test_a_release_lists_the_pools_that_only_an_autoscaler_starts():
    def program():
        place = {"cluster_name": "prod", "instance_types": ["g6.xlarge"]}
        pools = [EksGpuNodePool("burst", **place), EksGpuNodePool("base", min_size=1, **place)]
        pools.append(KarpenterGpuNodePool("k", node_role="r", ami_version="v20260801", **place))
        GpuOperatorRelease("gpu", pools=pools)

    metadata = testing.run(program).one("Namespace").inputs["metadata"]
    assert metadata["annotations"] == LIST


@pytest.mark.parametrize(("minute", "severity"), [("01", "warning"), ("45", "error")])
def test_an_autoscaler_that_is_starting_a_node_outweighs_one_that_declines(minute, severity):
    started = event("TriggeredScaleUp", "pod triggered scale-up")
    declined = event("NotTriggerScaleUp", DECLINED, f"2026-01-01T00:{minute}:00Z")
    (finding,) = findings(pending(), started, declined)
    assert finding.severity.value == severity


def test_an_empty_group_under_no_pools_name_may_be_that_of_a_renamed_pool():
    assert findings(WITH_BURST, *autoscaler("former", size=0)) == []
