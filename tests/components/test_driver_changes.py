"""The preview says what the real operator was seen to do when a driver changes or moves.

tests/sandbox_runs/test_real_operator_*.py ask the operator itself.
"""

import pytest

from gpufleet import GpuOperatorRelease, Pool, testing
from gpufleet.core.chart.driver_owners import missing_owners
from gpufleet.core.kube.labels import DRIVER_OWNER, GPU_PRESENT, POOL
from gpufleet.core.kube.objects import manifest
from gpufleet.core.rollout.progress import DRIVER_LABEL
from gpufleet.core.values import merge
from support import as_values
from support.fake_cluster import FakeCluster, lines, preview, rules

OLD, NEW = "v26.3.3", "v26.7.0"
RESTARTS, EVICTS = "a: restarts its operands", "a: evicts its GPU pods"
MAY_EVICT = "a: may evict its GPU pods"
SHARED = {"driver.nvidiaDriverCRD.enabled": False}
DEFAULT = {"driver.nvidiaDriverCRD.deployDefaultCR": True}
PAUSED = {"driver.upgradePolicy.autoUpgrade": False}
OLDER = {"driver_version": "580.173.02"}
VGPU = {"workload": "vm-vgpu", "gpu": "A10", "os": "ubuntu 22.04", "vgpu_profile": "A10-12Q"}


def release(version=NEW, values=None, pool=None, others=(), name="a", **args):
    def program():
        pools = [Pool(name, "kubeadm", **{"gpu": "L4", **(pool or {})}), *others]
        settings = {"chart_version": version, "values": as_values(values or {}), **args}
        GpuOperatorRelease("gpu", pools=pools, context="prod", **settings)

    return program


def edit(before, after):
    return testing.run(after, against=testing.run(before))


def live(before, after, *objects):
    deployed = testing.run(before)
    cluster = FakeCluster.after(deployed)
    cluster.objects |= FakeCluster(("", it) for it in objects).objects
    return preview(after, deployed, cluster)


def warnings(result):
    return [it.rule for it in result.findings if it.rule.startswith("driver")]


def node(name, labels):
    return {**manifest("v1", "Node", name), "metadata": {"name": name, "labels": labels}}


@pytest.mark.parametrize(("version", "line"), [(OLD, EVICTS), (NEW, RESTARTS)])
@pytest.mark.parametrize("driver", [SHARED, DEFAULT], ids=["shared", "default"])
def test_what_all_daemonsets_get_reaches_the_charts_driver(version, line, driver):
    args = {"existing_drivers": driver is DEFAULT}
    before = release(version, driver, **args)
    labelled = edit(before, release(version, driver | {"daemonsets.labels.a": "b"}, **args))
    assert (lines(labelled), labelled.impact[0].is_rollout) == ([line], line == EVICTS)
    tainted = Pool("b", "kubeadm", gpu="L4", taints=["team=ml:NoSchedule"])
    assert lines(edit(before, release(version, driver, others=[tainted], **args))) == [line]


def test_the_values_do_not_reach_a_driver_that_someone_else_made():
    before = release(existing_drivers=True)
    after = release(values={"driver.version": "580.173.02"}, existing_drivers=True)
    assert lines(edit(before, after)) == []


@pytest.mark.parametrize("version", [OLD, NEW])
def test_nothing_is_evicted_while_auto_upgrade_is_off(version):
    for before in (release(version), release(version, PAUSED)):
        result = edit(before, release(version, PAUSED, OLDER))
        assert (lines(result), warnings(result)) == ([], ["driver-change-deferred"])
    assert warnings(edit(release(version), release(version, PAUSED))) == []


def test_a_driver_that_is_replaced_does_not_wait_for_auto_upgrade():
    guest = release(values=PAUSED, vgpu_license={"secret": "licence"})
    result = edit(release(values=PAUSED), guest)
    assert (lines(result), result.impact[0].is_rollout) == ([EVICTS], False)
    assert "driver-change-deferred" not in warnings(result)


@pytest.mark.parametrize("version", [OLD, NEW])
@pytest.mark.parametrize("driver", [{}, SHARED], ids=["own", "shared"])
def test_turning_auto_upgrade_on_may_evict_if_the_cluster_is_not_seen(version, driver):
    result = edit(release(version, driver | PAUSED), release(version, driver))
    assert (lines(result), result.impact[0].is_rollout) == ([MAY_EVICT], True)


@pytest.mark.parametrize(
    ("revision", "digest", "expected"),
    [("2", "new", []), ("1", "new", [RESTARTS]), ("1", "old", [EVICTS])],
)
def test_turning_auto_upgrade_on_does_what_the_driver_pods_are_due(revision, digest, expected):
    def spec(value):
        return {"containers": [{"env": [{"name": "DRIVER_CONFIG_DIGEST", "value": value}]}]}

    def part(version, kind, revision, **fields):
        item = manifest(version, kind, "driver", "gpu-operator", **fields)
        labels = {**DRIVER_LABEL, "controller-revision-hash": revision}
        owner = {"kind": "DaemonSet", "name": "driver", "uid": "1", "controller": True}
        return merge(item, {"metadata": {"labels": labels, "ownerReferences": [owner]}})

    template = {"metadata": {"labels": DRIVER_LABEL}, "spec": spec("new")}
    daemonset = manifest(
        "apps/v1", "DaemonSet", "driver", "gpu-operator", spec={"template": template}
    )
    objects = (
        node("n", {POOL: "a"}),
        merge(daemonset, {"metadata": {"uid": "1"}}),
        part("apps/v1", "ControllerRevision", "2"),
        part("v1", "Pod", revision, spec={"nodeName": "n", **spec(digest)}),
    )
    result = live(release(values=PAUSED), release(), *objects)
    assert lines(result) == expected


def test_a_node_gets_the_owner_that_the_operator_would_choose():
    def driver(name, **spec):
        return manifest("nvidia.com/v1alpha1", "NVIDIADriver", name, spec=spec)

    drivers = [driver(it, nodeSelector={it: "yes"}) for it in "ab"]
    gpu = {GPU_PRESENT: "true"}
    nodes = [
        node("late", {**gpu, "a": "yes"}),
        node("owned", {**gpu, "a": "yes", DRIVER_OWNER: "b"}),
        node("contested", {**gpu, "a": "yes", "b": "yes"}),
        node("cpu", {"a": "yes"}),
        node("other", gpu),
    ]
    assert missing_owners(nodes, drivers) == {"late": "a"}
    drivers.append(driver("default", default=True))
    assert missing_owners(nodes, drivers) == {"late": "a", "other": "default"}


def test_the_step_to_26_7_is_refused_if_the_nodes_cannot_be_labelled_first():
    deployed = testing.run(release(OLD))
    cluster = FakeCluster.after(deployed)
    assert "drivers-move-at-once" not in rules(preview(release(), deployed, cluster))
    cluster.is_down = True
    assert "drivers-move-at-once" in rules(preview(release(), deployed, cluster))


@pytest.mark.parametrize(
    ("os", "is_rollout"), [("ubuntu 24.04", True), ("rocky 9.6", True), ("rhel 9.6", False)]
)
def test_a_new_chart_replaces_a_driver_at_once_if_its_tag_changes(os, is_rollout):
    (impact,) = edit(release(OLD, pool={"os": os}), release(pool={"os": os})).impact
    assert (impact.is_rollout, "at once" in impact.cause) == (is_rollout, not is_rollout)


def test_only_the_shared_driver_is_left_node_by_node():
    shared = edit(release(values=SHARED), release())
    assert (shared.impact[0].is_rollout, warnings(shared)) == (True, [])
    default = edit(release(values=DEFAULT, existing_drivers=True), release())
    assert (default.impact[0].is_rollout, warnings(default)) == (False, ["drivers-move-at-once"])
    assert "on all its nodes at once" in default.impact[0].cause
    paused = edit(release(values=SHARED), release(values=PAUSED))
    assert (lines(paused), warnings(paused)) == ([], ["driver-change-deferred"])


def test_a_new_vgpu_manager_waits_for_its_pod_to_be_deleted():
    pools = ({**VGPU, "vgpu_manager_image": f"example.com/manager:580.{it}.02"} for it in (95, 105))
    result = edit(*(release(pool=pool) for pool in pools))
    assert (lines(result), warnings(result)) == ([], ["driver-change-deferred"])


@pytest.mark.parametrize("version", [OLD, NEW])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"dcgm.enabled": True}, [RESTARTS]),
        ({"node-feature-discovery.worker.annotations.a": "b"}, [RESTARTS]),
        ({"node-feature-discovery.worker.resources.limits.memory": "1Gi"}, [RESTARTS]),
        ({"node-feature-discovery.master.resources.limits.memory": "8Gi"}, []),
        ({"driver.kernelModuleType": "auto"}, []),
        ({"driver.usePrecompiled": False}, []),
        ({"driver.manager.imagePullPolicy": "IfNotPresent"}, []),
        ({"driver.kernelModuleType": "open"}, [EVICTS]),
    ],
)
def test_a_value_has_the_same_effect_when_it_is_set_and_removed(version, values, expected):
    programs = [release(version), release(version, values)]
    assert lines(edit(*programs)) == lines(edit(*reversed(programs))) == expected


def test_a_narrower_selector_evicts_only_if_it_leaves_a_node_out():
    def narrowed(labels):
        return release(pool={"node_selector": {POOL: "a", **labels}})

    assert lines(edit(release(), narrowed({"kubernetes.io/os": "linux"}))) == [RESTARTS]
    assert lines(edit(narrowed({"rack": "1"}), release())) == [RESTARTS]
    in_rack, inside = narrowed({"rack": "1"}), node("inside", {POOL: "a", "rack": "1"})
    assert lines(edit(release(), in_rack)) == [MAY_EVICT]
    assert lines(live(release(), in_rack, inside, node("other", {POOL: "b"}))) == [RESTARTS]
    (impact,) = live(release(), in_rack, inside, node("outside", {POOL: "a"})).impact
    assert str(impact).startswith(EVICTS)
    assert (impact.cause.endswith("lack rack=1"), impact.is_rollout) == (True, False)
