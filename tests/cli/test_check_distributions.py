"""The paths that a distribution moves, OKD's OS, and clouds that bring every layer."""

import pytest
import yaml

from gpufleet import DevicePluginRelease, GpuOperatorRelease, Pool, testing
from gpufleet.core.values import env_list
from support import as_values, snapshots, summary

ROOT = "hostPaths.kubeletRootDir"
K0S_ROOT = "/var/lib/k0s/kubelet"
SNAP_ROOT = "/var/snap/microk8s/common/var/lib/kubelet"
PROGRAM, SOURCE = "RUNTIME_EXECUTABLE_PATH", "RUNTIME_CONFIG_SOURCE"
K0S_PATHS = {
    "CONTAINERD_CONFIG": "/run/k0s/containerd-cri.toml",
    "RUNTIME_DROP_IN_CONFIG": "/etc/k0s/containerd.d/nvidia.toml",
    "CONTAINERD_SOCKET": "/run/k0s/containerd.sock",
}
K0S = {**K0S_PATHS, PROGRAM: "/var/lib/k0s/bin/containerd"}
K0S_FILE = {SOURCE: "file=/etc/k0s/containerd.toml"}
RKE2 = {"CONTAINERD_SOCKET": "/run/k3s/containerd/containerd.sock"}
DRA = {
    "gpuCluster.deployCR": True,
    "clusterPolicy.deployCR": False,
    "driver.nvidiaDriverCRD.enabled": True,
}
NO_LAYERS = {"driver.enabled": False, "toolkit.enabled": False, "devicePlugin.enabled": False}


def toolkit(variables):
    return {"toolkit": {"env": env_list(variables)}}


def on(result, key):
    return [(rule, severity) for rule, severity, found in result.found if found == key]


def test_a_moved_kubelet_is_found_on_its_key_and_the_fix_is_accepted(check):
    bad = check("k0s", toolkit(K0S))
    (finding,) = [it for it in bad.findings if it["key"] == ROOT]
    assert (finding["rule"], finding["severity"]) == ("wrong-kubelet-root", "warning")
    assert yaml.safe_load(finding["fix_yaml"]) == as_values({ROOT: K0S_ROOT})
    good = check("k0s", toolkit(K0S), finding["fix_yaml"])
    assert (on(good, ROOT), on(good, "toolkit.env"), good.errors) == ([], [], [])


@pytest.mark.parametrize(
    ("platform", "values", "is_wrong"),
    [
        ("k0s", {ROOT: "/var/lib/kubelet"}, True),
        ("k0s", {ROOT: f"{K0S_ROOT}/pod-resources"}, True),
        ("k0s", {ROOT: f"{K0S_ROOT}/"}, False),
        ("k0s", {ROOT: "/data/k0s/kubelet"}, False),
        ("k0s", {"dcgmExporter.enabled": False}, False),
        ("k0s", DRA, True),
        ("k0s", {**DRA, ROOT: "/var/lib/kubelet"}, True),
        ("microk8s", {}, False),
        ("microk8s", {ROOT: SNAP_ROOT}, False),
        ("k3s", {ROOT: SNAP_ROOT}, True),
        ("kubeadm", {ROOT: K0S_ROOT}, True),
        ("kubeadm", {ROOT: "data/kubelet"}, True),
        ("kubeadm", {ROOT: "/var/lib/kubelet"}, False),
    ],
)
def test_the_kubelets_root_draws_one_warning_if_it_is_wrong(check, platform, values, is_wrong):
    found = on(check(platform, as_values(values)), ROOT)
    assert [severity for _, severity in found] == ["warning"] * is_wrong


def test_a_chart_without_that_key_is_offered_no_yaml(check):
    result = check("k0s", toolkit(K0S), options="--chart-version v26.3.3")
    (finding,) = [it for it in result.findings if it["key"] == ROOT]
    assert "v26.7.0" in finding["fix"]
    assert not finding.get("fix_yaml")


@pytest.mark.parametrize(("folder", "is_wrong"), [("/var/lib/kubelet", True), (K0S_ROOT, False)])
def test_doctor_sees_through_the_root_that_the_api_server_fills_in(folder, is_wrong):
    spec = {**toolkit(K0S), "hostPaths": {"kubeletRootDir": folder}}
    diagnosis = snapshots.examine(snapshots.node(kubeletVersion="v1.35.4+k0s"), spec=spec)
    assert [it.rule for it in diagnosis.findings] == ["wrong-kubelet-root"] * is_wrong


@pytest.mark.parametrize(
    ("platform", "variables", "options", "rules"),
    [
        ("k0s", K0S_PATHS, "", {"wrong-runtime-program", "wrong-config-source"}),
        ("k0s", K0S_PATHS, "--kubernetes 1.35", {"wrong-runtime-program"}),
        ("k0s", K0S, "--kubernetes 1.35", set()),
        ("k0s", K0S, "--kubernetes 1.36", {"wrong-config-source"}),
        ("k0s", K0S_PATHS | K0S_FILE, "--kubernetes 1.36", set()),
        ("k0s", K0S | K0S_FILE | {"CONTAINERD_CONFIG": "/etc/k0s/containerd.toml"},
         "--kubernetes 1.36", {"wrong-runtime-config"}),
        ("rke2", RKE2, "", set()),
        ("rke2", {**RKE2, PROGRAM: "/usr/bin/containerd"}, "", {"wrong-runtime-program"}),
        ("rke2", {**RKE2, PROGRAM: "/var/lib/rancher/rke2/bin"}, "", {"wrong-runtime-program"}),
        ("rke2", {**RKE2, PROGRAM: "/data/rke2/bin/containerd"}, "", set()),
        ("kubeadm", {PROGRAM: K0S[PROGRAM]}, "", {"wrong-runtime-program"}),
        ("kubeadm", {PROGRAM: "/opt/bin/containerd"}, "", set()),
        ("kubeadm", K0S_FILE, "", {"wrong-config-source"}),
        ("openshift", RKE2, "", set()),
    ],
)  # fmt: skip
def test_the_runtimes_program_and_source_draw_warnings_that_one_fix_mends(
    check, platform, variables, options, rules
):
    result = check(platform, toolkit(variables), options=options)
    assert set(on(result, "toolkit.env")) == {(rule, "warning") for rule in rules}
    for fix in {it["fix_yaml"] for it in result.findings if it["key"] == "toolkit.env"}:
        assert on(check(platform, fix, options=options), "toolkit.env") == []


OKD = {"platform.openshift": True}


@pytest.mark.parametrize("os", ["scos4.18", "centos10", "fedora39", "fcos39"])
def test_okd_has_no_driver_image(check, os):
    result = check("openshift", as_values(OKD), options=f"--os {os}")
    assert [(it["rule"], it["key"]) for it in result.errors] == [
        ("no-driver-image-for-os", "driver.repository")
    ]


@pytest.mark.parametrize(
    "driver",
    [
        {"repository": "registry.example.com/okd", "version": "580.173.02"},
        {"version": f"sha256:{'ab' * 32}"},
    ],
)
def test_okd_can_have_an_image_of_ones_own_or_a_digest(check, driver):
    result = check("openshift", {**as_values(OKD), "driver": driver}, options="--os scos4.18")
    assert result.found == []


@pytest.mark.parametrize(("driver", "count"), [({}, 0), ({"version": "580.173.02"}, 1)])
def test_olms_own_driver_is_a_digest_too(check, driver, count):
    policy = {"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy", "spec": {"driver": driver}}
    rules = [it["rule"] for it in check("openshift", policy, options="--os scos4.18").findings]
    assert rules.count("no-driver-image-for-os") == count


def test_okd_is_named_by_its_os_and_not_as_a_platform(check):
    assert "Use openshift" in check("okd", {}).said


def test_a_host_outside_okd_may_have_a_driver_of_its_own(check):
    result = check("kubeadm", {}, options="--os fedora42")
    assert on(result, "driver.enabled") == [("no-driver-image-for-os", "warning")]


@pytest.mark.parametrize(
    ("platform", "options", "found"),
    [
        ("eks-auto", "", dict.fromkeys(NO_LAYERS, "error")),
        ("oke", "", {"driver.enabled": "warning", "devicePlugin.enabled": "warning"}),
        ("oke", "--label oci.oraclecloud.com/disable-gpu-device-plugin=true", {}),
        ("oke-custom", "", {}),
    ],
)
def test_the_charts_defaults_repeat_what_the_cloud_brings(check, platform, options, found):
    result = check(platform, {}, options=options)
    assert {key: level for rule, level, key in result.found if rule == "two-owners"} == found


@pytest.mark.parametrize("platform", ["eks-auto", "oke"])
def test_an_operator_that_owns_nothing_adds_labels_and_metrics(check, platform):
    result = check(platform, as_values(NO_LAYERS))
    assert (result.found, result.assumptions) == ([], [])
    assert {"gpu-feature-discovery", "nvidia-dcgm-exporter"} <= set(result.daemonsets)
    pools = [Pool("a", platform, gpu="A10")]
    assert pools[0].released_layers == []
    assert testing.run(lambda: GpuOperatorRelease("gpu", pools=pools, context="c")).findings == []
    plugin = testing.run(
        lambda: DevicePluginRelease("plugin", pools=pools, context="c"), raise_on_refusal=False
    )
    assert summary(plugin.errors) == [("invalid-setting", "error", "pools")]


@pytest.mark.parametrize(
    "labels", [{"eks.amazonaws.com/compute-type": "auto"}, {"oke.oraclecloud.com/pool.name": "a"}]
)
def test_doctor_asks_for_no_operator_where_the_cloud_brings_everything(labels):
    node = snapshots.node(labels=labels, found=False)
    snapshots.assert_healthy(snapshots.examine(node, running=[], has_policy=False))


def test_doctor_accepts_an_operator_that_has_replaced_oracles_add_on():
    node = snapshots.node(labels={"oke.oraclecloud.com/pool.name": "a"})
    snapshots.assert_healthy(snapshots.examine(node))
