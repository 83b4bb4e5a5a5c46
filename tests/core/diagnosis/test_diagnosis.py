"""The diagnosis of snapshots built by hand."""

from datetime import UTC, datetime

import pytest

from gpufleet.core.diagnosis.diagnose import diagnose
from gpufleet.core.diagnosis.snapshot import Snapshot, role_of
from gpufleet.core.findings import errors

NOW = datetime(2026, 1, 2, tzinfo=UTC)
LONG_AGO, JUST_NOW = "2026-01-01T00:00:00Z", "2026-01-01T23:59:00Z"
DEPLOY = "nvidia.com/gpu.deploy."
NFD = "gpu-operator-node-feature-discovery-worker"
DRIVER, TOOLKIT = "nvidia-driver-daemonset", "nvidia-container-toolkit-daemonset"
VALIDATOR, PLUGIN = "nvidia-operator-validator", "nvidia-device-plugin-daemonset"
DRA = "nvidia-dra-driver-gpu-kubelet-plugin"
USUAL = (NFD, DRIVER, TOOLKIT, VALIDATOR, PLUGIN)
GKE = {"cloud.google.com/gke-nodepool": "a", "gke-no-default-nvidia-gpu-device-plugin": "true"}
V100 = {"nvidia.com/gpu.product": "Tesla-V100-SXM2-16GB"}
OFF = {"enabled": False}
BY_HELM = {"meta.helm.sh/release-name": "gpus-1"}


def node(name="a", labels=None, offers=("gpu",), taint=None, found=True, since=LONG_AGO, **info):
    roles = [*map(role_of, USUAL[1:]), "vfio-manager"] if found else []
    labels = {"gpufleet.io/pool": "gpus", **{DEPLOY + r: "true" for r in roles}, **(labels or {})}
    return {
        "metadata": {"name": name, "labels": labels, "creationTimestamp": LONG_AGO},
        "spec": {"taints": [{"key": taint, "effect": "NoSchedule"}] if taint else []},
        "status": {
            "allocatable": {"nvidia.com/gpu": "0", **{f"nvidia.com/{n}": "1" for n in offers}},
            "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": since}],
            "nodeInfo": {"osImage": "Ubuntu 24.04 LTS", **info},
        },
    }


def daemonset(name, **spec):
    selector = {DEPLOY + role_of(name): "true"} if name in USUAL[1:] else {}
    return {
        "metadata": {"name": name, "namespace": "gpu-operator"},
        "spec": {"template": {"spec": {"nodeSelector": selector, **spec}}},
    }


def pod(name, on="a", waiting=None, since=LONG_AGO):
    ready = {"type": "Ready", "status": str(not waiting), "lastTransitionTime": since}
    state = {"waiting": {"reason": waiting}} if waiting else {}
    return {
        "metadata": {"name": name, "namespace": "gpu-operator", "creationTimestamp": LONG_AGO},
        "spec": {"nodeName": on},
        "status": {"conditions": [ready], "containerStatuses": [{"name": "c", "state": state}]},
    }


def waiting(*names, since=LONG_AGO):
    return [pod(name, waiting="PodInitializing", since=since) for name in names]


def without(*names):
    return [name for name in USUAL if name not in names]


def examine(*nodes, spec=None, running=USUAL, pods=None, has_policy=True, waive=(), **more):
    """Unless `pods` is given, every DaemonSet has a ready pod on each node that it selects."""
    policy = {
        "metadata": {"name": "policy", "creationTimestamp": LONG_AGO, "annotations": BY_HELM},
        "spec": spec or {},
        "status": {"namespace": "gpu-operator"},
    }
    daemonsets = [daemonset(item) if isinstance(item, str) else item for item in running]
    snapshot = Snapshot(
        nodes, [policy] if has_policy else [], daemonsets=daemonsets, now=NOW, **more
    )
    if pods is None:
        pods = [
            pod(d["metadata"]["name"], n["metadata"]["name"])
            for d in daemonsets
            for n in nodes
            if d["spec"]["template"]["spec"]["nodeSelector"].items()
            <= n["metadata"]["labels"].items()
        ]
    snapshot.add_pods(pods)
    return diagnose(snapshot, waive)


def severities(diagnosis):
    return {finding.rule: finding.severity for finding in reversed(diagnosis.findings)}


def assert_link(diagnosis, severity, rule, phrase=""):
    (finding,) = [item for item in diagnosis.findings if item.key.startswith("pools.")]
    assert (finding.severity, finding.rule) == (severity, rule)
    assert phrase in finding.message
    assert severity == "error" or not errors(diagnosis.findings)


def assert_healthy(diagnosis):
    assert diagnosis.findings == []
    assert [pool.working for pool in diagnosis.pools] == [1]


@pytest.mark.parametrize("name", ["gpu", "gpu.shared", "mig-1g.10gb", "mig-1g.10gb.shared"])
def test_gpus_for_containers(name):
    assert_healthy(examine(node(offers=[name])))


@pytest.mark.parametrize("name", ["mlnxnics", "hostdev", "GA102GL_A10"])
def test_another_nvidia_resource_is_no_gpu_for_containers(name):
    assert_link(examine(node(offers=[name])), "error", "gpus-not-advertised")


def test_a_network_adapter_does_not_make_a_gpu_node():
    plain = node(offers=["hostdev"], found=False)
    plain["metadata"]["labels"] = {}
    assert examine(plain).pools == []


@pytest.mark.parametrize(
    ("rule", "facts", "spec"),
    [
        ("wrong-config-source", {"labels": GKE}, {}),
        ("two-owners", {"osImage": "Bottlerocket OS 1.63.0"}, {"driver": OFF, "toolkit": OFF}),
        ("two-owners", {"osImage": "Amazon Linux 2"}, {"driver": OFF}),
        ("driver-without-toolkit", {"labels": {"kubernetes.azure.com/a": "a"}}, {"toolkit": OFF}),
        ("driver-unfit-for-gpu", {"labels": V100}, {"driver": {"version": "595.91.07"}}),
    ],
)
def test_a_prediction_is_an_error_only_where_gpus_do_not_work(rule, facts, spec):
    good, bad = node(**facts), node("b", offers=(), **facts)
    assert not errors(examine(good, spec=spec).findings)
    assert severities(examine(good, spec=spec))[rule] == "warning"
    assert severities(examine(bad, spec=spec))[rule] == "error"
    assert severities(examine(good, bad, spec=spec))[rule] == "error"


def test_a_joining_node_does_not_revive_a_disproved_prediction():
    nodes = node(labels=GKE), node("b", GKE, offers=(), found=False)
    pods = [*map(pod, USUAL), pod(NFD, "b", "ContainerCreating", JUST_NOW)]
    assert_link(examine(*nodes, pods=pods), "warning", "not-discovered")


def test_a_fault_between_a_working_and_a_broken_node_stays_an_error():
    diagnosis = examine(node(), node("b", offers=(), osImage="Ubuntu 22.04 LTS"))
    assert severities(diagnosis)["mixed-os-under-one-driver"] == "error"


def test_offered_gpus_do_not_disprove_a_second_plugin():
    diagnosis = examine(node(labels={"cloud.google.com/gke-nodepool": "a"}))
    assert severities(diagnosis)["gke-plugin-left-on"] == "error"


def test_the_charts_driver_version_is_not_assumed():
    assert "driver-unfit-for-gpu" not in severities(examine(node(labels=V100, offers=())))


@pytest.mark.parametrize("has_policy", [True, False])
def test_dra(has_policy):
    def with_dra(**more):
        running, spec = [*without(PLUGIN), DRA], {"devicePlugin": OFF}
        return examine(node(offers=()), spec=spec, running=running, has_policy=has_policy, **more)

    assert_healthy(with_dra())
    assert_healthy(with_dra(dra_nodes={"a"}))
    assert_link(with_dra(dra_nodes=set()), "error", "gpus-not-advertised", "DRA driver")
    pods = [*map(pod, without(PLUGIN)), pod(DRA, waiting="CrashLoopBackOff")]
    assert_link(with_dra(pods=pods), "error", "operand-failing", DRA)


def test_a_dra_driver_for_compute_domains_offers_no_gpus():
    running = [*USUAL, daemonset(DRA, containers=[{"name": "compute-domains"}])]
    assert_link(examine(node(offers=()), running=running), "error", "gpus-not-advertised")


def test_a_gpu_cluster_needs_discovery_too():
    unseen = node(offers=(), found=False)
    diagnosis = examine(unseen, running=[], has_policy=False, gpu_clusters=[{}])
    assert_link(diagnosis, "error", "not-discovered")


def test_a_taint_is_an_error_only_if_it_kept_the_pod_off():
    assert_link(examine(node(taint="maintenance")), "warning", "operand-not-scheduled")
    diagnosis = examine(node(taint="maintenance", offers=()), pods=[])
    assert_link(diagnosis, "error", "operand-not-scheduled", "maintenance")


@pytest.mark.parametrize(
    "taint",
    [
        "node.cilium.io/agent-not-ready",
        "ebs.csi.aws.com/agent-not-ready",
        "startup-taint.cluster-autoscaler.kubernetes.io/mine",
    ],
)
@pytest.mark.parametrize(
    ("found", "rule"), [(True, "operand-not-scheduled"), (False, "not-discovered")]
)
def test_a_start_up_taint_is_an_error_only_if_it_stays(taint, found, rule):
    assert_healthy(examine(node(taint=taint)))
    for since, severity in ((JUST_NOW, "warning"), (LONG_AGO, "error")):
        held = node(taint=taint, offers=(), found=found, since=since)
        assert_link(examine(held, pods=[]), severity, rule, taint)


@pytest.mark.parametrize("failing", ["nvidia-dcgm-exporter", VALIDATOR])
def test_only_an_earlier_failure_explains_a_missing_operand(failing):
    pods = [pod(DRIVER), *waiting(VALIDATOR, PLUGIN), pod(failing, waiting="ImagePullBackOff")]
    diagnosis = examine(node(offers=()), running=without(TOOLKIT), pods=pods)
    assert_link(diagnosis, "error", "operand-not-scheduled", "container-toolkit")


def test_a_failing_driver_explains_the_operands_after_it():
    pods = [pod(DRIVER, waiting="CrashLoopBackOff")]
    diagnosis = examine(node(offers=()), running=[NFD, DRIVER], pods=pods)
    assert_link(diagnosis, "error", "operand-failing", DRIVER)


def test_no_nvidia_driver_selects_the_node():
    def with_pods(pods):
        other = {"metadata": {"name": "other"}, "spec": {"nodeSelector": {"pool": "other"}}}
        spec = {"driver": {"useNvidiaDriverCRD": True}}
        return examine(
            node(offers=()), spec=spec, running=without(DRIVER), pods=pods, drivers=[other]
        )

    stuck = with_pods(waiting(TOOLKIT, VALIDATOR, PLUGIN))
    assert_link(stuck, "error", "operand-not-scheduled", "no NVIDIADriver selects")
    on_hosts_driver = with_pods([pod(TOOLKIT), pod(VALIDATOR), *waiting(PLUGIN)])
    assert_link(on_hosts_driver, "error", "operand-failing", PLUGIN)


@pytest.mark.parametrize(
    ("value", "mig_state", "severity"),
    [
        ("false", "success", "error"),
        ("paused-for-mig-change", "pending", "warning"),
        ("paused-for-mig-change", "success", "error"),
    ],
)
def test_a_label_that_keeps_the_plugin_off_is_named(value, mig_state, severity):
    labels = {f"{DEPLOY}device-plugin": value, "nvidia.com/mig.config.state": mig_state}
    diagnosis = examine(node(labels=labels, offers=()))
    assert_link(diagnosis, severity, "gpus-not-advertised", f"{DEPLOY}device-plugin={value}")


def test_a_missing_config_map_is_named_unless_it_could_not_be_looked_for():
    facts = {
        "spec": {"devicePlugin": {"config": {"name": "sharing"}}},
        "pods": [*map(pod, without(PLUGIN)), *waiting(PLUGIN)],
    }
    assert_link(examine(node(offers=()), **facts), "error", "plugin-config-missing", "sharing")
    hidden = examine(node(offers=()), is_plugin_config_hidden=True, **facts)
    assert_link(hidden, "error", "operand-failing")


def test_a_failed_mig_layout():
    labels = {"nvidia.com/mig.config": "all-1g.10gb", "nvidia.com/mig.config.state": "failed"}
    assert_link(examine(node(labels=labels)), "error", "mig-config-failed", "all-1g.10gb")


@pytest.mark.parametrize(
    ("reason", "since", "severity", "phrase"),
    [
        ("ContainerCreating", JUST_NOW, "warning", "still starting"),
        (None, JUST_NOW, "warning", "still starting"),
        ("ContainerCreating", LONG_AGO, "error", "not ready"),
        (None, LONG_AGO, "error", "reports no NVIDIA device"),
    ],
)
def test_nfd_gets_time_to_start(reason, since, severity, phrase):
    pods = [pod(NFD, waiting=reason, since=since)]
    diagnosis = examine(node(offers=(), found=False), pods=pods)
    assert_link(diagnosis, severity, "not-discovered", phrase)


@pytest.mark.parametrize(
    ("node_since", "pods_since", "severity"),
    [
        (JUST_NOW, LONG_AGO, "warning"),
        (LONG_AGO, JUST_NOW, "warning"),
        (LONG_AGO, LONG_AGO, "error"),
    ],
)
def test_the_time_to_start_counts_from_a_reboot(node_since, pods_since, severity):
    pods = waiting(*USUAL, since=pods_since)
    assert_link(examine(node(offers=(), since=node_since), pods=pods), severity, "operand-failing")


def test_a_validator_may_crash_while_the_driver_compiles():
    pods = [
        *waiting(DRIVER, TOOLKIT, PLUGIN, since=JUST_NOW),
        pod(VALIDATOR, waiting="CrashLoopBackOff"),
    ]
    assert_link(examine(node(offers=()), pods=pods), "warning", "operand-failing", DRIVER)


def vm_host(*offers, mode="kubevirt", permits="GA102GL_A10", is_external=True):
    device = {"resourceName": f"nvidia.com/{permits}", "externalResourceProvider": is_external}
    permitted = {"permittedHostDevices": {"pciHostDevices": [device]}}
    return examine(
        node(labels={"nvidia.com/gpu.workload.config": "vm-passthrough"}, offers=offers),
        spec={"sandboxWorkloads": {"enabled": True, "mode": mode}},
        running=["nvidia-sandbox-validator"],
        kubevirts=[{"spec": {"configuration": permitted}}],
    )


def test_kubevirt_need_permit_only_the_gpus():
    audio = "GA102_HIGH_DEFINITION_AUDIO_CONTROLLER"
    assert_healthy(vm_host("GA102GL_A10", audio, "hostdev"))
    assert_healthy(vm_host("a10", permits="a10", is_external=False))
    assert_link(vm_host("AD104GL_L4", audio), "error", "kubevirt-name-mismatch", "AD104GL_L4")
    assert_link(vm_host(audio, "hostdev"), "error", "gpus-not-advertised")


@pytest.mark.parametrize("name", ["pgpu", "GH100_H100_PCIE"])
def test_kubevirt_has_no_say_on_a_kata_node(name):
    assert_healthy(vm_host(name, mode="kata"))


@pytest.mark.parametrize(
    ("image", "os", "version"),
    [("Rocky Linux 9.4 (Blue Onyx)", "rocky", "9.4"), ("SUSE Linux 15 SP6", "sles", "15.6")],
)
def test_an_undiscovered_node_is_not_taken_for_ubuntu(image, os, version):
    release = "feature.node.kubernetes.io/system-os_release"
    named = node(labels={f"{release}.ID": os, f"{release}.VERSION_ID": version}, osImage=image)
    diagnosis = examine(named, node("b", offers=(), found=False, osImage=image))
    assert severities(diagnosis) == {"not-discovered": "error"}


@pytest.mark.parametrize(
    ("name", "role"),
    [
        ("nvidia-device-plugin-node-feature-discovery-master-5d-", None),
        ("nvidia-device-plugin-node-feature-discovery-gc-", None),
        ("nvidia-device-plugin-validator-", None),
        ("nvidia-device-plugin-node-feature-discovery-worker", "nfd"),
        ("nvdp-nvidia-device-plugin", "device-plugin"),
        ("nvidia-vgpu-manager-ubuntu22.04-abc", "vgpu-manager"),
        ("nvidia-dra-driver-kubelet-plugin", "dra-driver"),
    ],
)
def test_the_role_is_told_from_a_name(name, role):
    assert role_of(name) == role


@pytest.mark.parametrize("rule", ["gpus-not-advertised", "driver-unfit-for-gpu"])
def test_a_finding_names_its_pool_and_release_and_can_be_waived_for_the_pool(rule):
    nodes = [node(name, {**V100, "gpufleet.io/pool": name}, offers=()) for name in "ab"]
    spec = {"driver": {"version": "595.91.07"}}
    for waive, left in (([], "ab"), ([f"{rule}:a"], "b"), ([rule], "")):
        found = [f for f in examine(*nodes, spec=spec, waive=waive).findings if f.rule == rule]
        assert [(f.pool, f.release) for f in found] == [(pool, "gpus-1") for pool in left]
