"""The file that `gpufleet import` prints, run as the `existing` stack on mocks."""

import re
from dataclasses import replace

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from gpufleet import testing
from gpufleet.core.adoption.differences import mismatches
from gpufleet.core.adoption.stack import stack_for_release
from gpufleet.core.adoption.stack_file import stack_file
from gpufleet.core.chart.harmless import hidden_values, is_harmless
from gpufleet.core.chart.lines import LINES
from gpufleet.core.diagnosis.snapshot import Snapshot
from gpufleet.core.kube.objects import manifest
from gpufleet.core.values import NFD, merge
from stacks import existing
from support import as_values
from support.running_operators import node, running

GROUP, TYPE = "eks.amazonaws.com/nodegroup", "node.kubernetes.io/instance-type"
L4, H100 = {TYPE: "g6.xlarge"}, {TYPE: "p5.48xlarge"}
PREINSTALLED = {"driver.enabled": False, "toolkit.enabled": False}
GKE = {"cloud.google.com/gke-nodepool": "Pool_1"}
OKE = {"oke.oraclecloud.com/pool.name": "gpus"}
NODES = [
    node("plain"),
    node("cpu", {GROUP: "train"}, has_gpu=False),
    node("ubuntu", {GROUP: "train", **L4}, ["team=ml:NoSchedule"]),
    node("other-team", {GROUP: "train", **L4}, ["team=web:NoSchedule"], "Ubuntu 22.04 LTS"),
    node("ungrouped", L4),
    node("al2023", {GROUP: "al", **L4}, os="Amazon Linux 2023.9"),
    node("bottlerocket", {GROUP: "b", **L4}, os="Bottlerocket OS 1.50"),
    node("mig", {GROUP: "mig", **H100, "nvidia.com/mig.config": "all-1g.10gb"}),
    node("balanced", {GROUP: "odd", **H100, "nvidia.com/mig.config": "all-balanced"}),
    node("sliced", {GROUP: "s", "nvidia.com/device-plugin.config": "four"}),
    node("own-driver", {GROUP: "own", "nvidia.com/gpu.deploy.driver": "pre-installed"}),
    node("vm", {"agentpool": "vm", "nvidia.com/gpu.workload.config": "vm-passthrough"}),
    node("vgpu", {"nvidia.com/gpu.workload.config": "vm-vgpu", "nvidia.com/vgpu.config": "A10-4Q"}),
    node("cos", GKE, os="Container-Optimized OS from Google"),
    node("talos", {"nvidia.com/gpu.product": "NVIDIA-L4"}, os="Talos (v1.12.6)"),
    node("k3s", kubelet="v1.34.1+k3s1"),
    node("k0s", kubelet="v1.35.4+k0s"),
    node("auto", {"eks.amazonaws.com/compute-type": "auto", **L4}, os="Bottlerocket (EKS Auto)"),
    node("oke", OKE, os="Oracle Linux Server 8.10"),
    node("aks", {"kubernetes.azure.com/agentpool": "gpus"}, os=""),
]
VALUES = {
    "driver.enabled": False,
    "driver.version": "570.211.01",
    "driver.usePrecompiled": True,
    "driver.nvidiaDriverCRD.enabled": True,
    "driver.nvidiaDriverCRD.deployDefaultCR": False,
    "toolkit.enabled": False,
    "toolkit.env": [{"name": "CONTAINERD_SOCKET", "value": "/run/other.sock"}],
    "devicePlugin.config": {"create": True, "name": "c", "data": {"a.yaml": "version: v1\n\n"}},
    "daemonsets.labels": {"example.com/team": "on"},
    "daemonsets.tolerations": [],
    "mig.strategy": "mixed",
    "nfd.enabled": False,
    "sandboxWorkloads.enabled": True,
    "sandboxWorkloads.defaultWorkload": "vm-passthrough",
    "vgpuManager": {"enabled": True, "repository": "my.test/nv", "version": "580.65.05"},
    "cdi.enabled": False,
    "misspelt": {"key": 1},
}


def imported(nodes, values=None, **release):
    operator = running(as_values(values or {}), **release)
    text = stack_file(stack_for_release(Snapshot(nodes), operator), {"context": "prod"})
    return operator, text, yaml.safe_load(text)["config"]


def pools(*nodes, **values):
    return imported(nodes, values)[2]["gpufleet:pools"]


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from(NODES), max_size=4, unique_by=id),
    st.sets(st.sampled_from(sorted(VALUES)), max_size=5),
    st.sampled_from([line.release for line in LINES.values()]),
)
def test_every_file_is_accepted_matches_the_release_and_needs_no_new_label(nodes, keys, version):
    operator, _, config = imported(nodes, {key: VALUES[key] for key in keys}, version=version)
    result = testing.run(existing.main, config=config, project="gpufleet")
    (plan,) = result.report.releases
    assert list(mismatches(operator, plan, plan.version, plan.values)) == []
    for it in (it for it in nodes if it["metadata"]["name"] != "cpu"):
        labels = it["metadata"]["labels"].items()
        assert any(pool.node_labels.items() <= labels for pool in plan.pools)


def test_a_release_on_k0s_is_imported_without_the_values_that_it_lacks():
    operator, _, config = imported([node("a", kubelet="v1.35.4+k0s")])
    (plan,) = testing.run(existing.main, config=config, project="gpufleet").report.releases
    assert list(mismatches(operator, plan, plan.version, plan.values)) == []
    assert not plan.chart_values.get("hostPaths.kubeletRootDir")


@pytest.mark.parametrize(
    ("values", "platform"),
    [({}, "oke-custom"), ({**PREINSTALLED, "devicePlugin.enabled": False}, "oke")],
)
def test_on_oke_the_running_device_plugin_decides_the_platform(values, platform):
    config = imported([node("a", OKE)], values)[2]
    (plan,) = testing.run(existing.main, config=config, project="gpufleet").report.releases
    assert [pool.platform.name for pool in plan.pools] == [platform]
    assert "waive" not in config["gpufleet:operator"]


def test_a_host_driver_needs_only_what_gpufleet_would_do_otherwise():
    _, text, config = imported([node("a", {GROUP: "train", **H100})], PREINSTALLED)
    assert config["gpufleet:pools"]["train"] == {
        "os": "ubuntu 24.04",
        "gpu": "H100",
        "node_selector": {GROUP: "train"},
        "host_driver": True,
        "host_toolkit": True,
    }
    assert config["gpufleet:operator"] == {
        "adopt": True,
        "release_name": "nv",
        "namespace": "gpus",
        "existing_namespace": True,
        "chart_version": "v26.7.0",
        "values": {"node-feature-discovery": {"gc": {"tolerations": []}}},
    }
    assert "# gpufleet would derive another list." in text


def test_the_driver_is_pinned_to_the_default_of_that_very_release_and_other_defaults_go():
    defaults = {"driver": {"version": "580.95.05"}, "toolkit": {"version": "v1.18.0"}}
    given = {"toolkit.version": "v1.18.0"}
    config = imported([node("a")], given, version="v25.10.0", defaults=defaults)[2]
    values = config["gpufleet:operator"]["values"]
    assert values["driver"] == {"version": "580.95.05", "nvidiaDriverCRD": {"enabled": False}}
    assert "toolkit" not in values


def test_an_error_about_the_running_setup_is_waived_with_its_reason():
    _, text, config = imported([node("a", {GROUP: "train"}, ["team=ml:NoSchedule"])])
    assert "operands-blocked-by-taint:train" in config["gpufleet:operator"]["waive"]
    assert "# operands-blocked-by-taint:train: The taint team=ml:NoSchedule" in text


def test_a_selector_leaves_out_the_nodes_of_other_pools_and_those_without_gpus():
    found = pools(
        node("a", {GROUP: "train", **L4}),
        node("cpu", {GROUP: "train"}, has_gpu=False),
        node("b", {**L4, "team": "web"}),
        node("c"),
    )
    assert {name: pool["node_selector"] for name, pool in found.items()} == {
        "train": {GROUP: "train", "nvidia.com/gpu.present": "true"},
        "g6-xlarge": {**L4, "team": "web"},
        "gpus": {"nvidia.com/gpu.present": "true", "kubernetes.io/hostname": "c"},
    }


def test_names_become_valid_and_stay_apart():
    names = ("a.b", "a-b", "A_B", "x" * 63)
    found = pools(*(node(f"n{n}", {GROUP: name}) for n, name in enumerate(names)))
    assert sorted(found) == ["a-b", "a-b-2", "a-b-3", "x" * 48]
    assert found["a-b"]["node_selector"] == {GROUP: "a-b"}


def test_like_slices_become_sharing_and_other_layouts_stay_labels():
    found = pools(*NODES[7:9])
    assert found["mig"]["sharing"] == {"mig": "1g.10gb", "mig_strategy": "single"}
    assert found["odd"]["labels"] == {"nvidia.com/mig.config": "all-balanced"}


def test_text_from_the_cluster_stays_in_its_comment_or_its_string():
    odd = "x\n  gpufleet:evil: 1 \x1b[31m\u2028y"
    nodes = [node("a", {GROUP: "g"}), node("b", {GROUP: "g"}, os="")]
    nodes[1]["metadata"]["labels"]["feature.node.kubernetes.io/system-os_release.ID"] = odd
    _, text, config = imported(nodes, {"daemonsets.annotations": {odd: odd}})
    assert text.replace("\n", "").isprintable()
    assert "gpufleet:evil" not in config
    assert config["gpufleet:operator"]["values"]["daemonsets"]["annotations"] == "[secret]"


SLICES = """\
version: v1
sharing:
  timeSlicing:  # Four pods share each T4.
    resources: [{name: nvidia.com/gpu, replicas: 4}]
"""
LAYOUTS = """\
version: v1
mig-configs:
  # For the A100-80GB (PCIe).
  custom1:
    - {devices: [0, 1], device-filter: ["0x20B510DE"], mig-enabled: true, mig-devices: {1g.10gb: 7}}
"""
METRICS = "# Clocks\nDCGM_FI_DEV_SM_CLOCK, gauge, SM clock frequency (in MHz).\n"


def env(name, value):
    return {"driver.env": [{"name": name, "value": value}]}


@pytest.mark.parametrize(
    "values",
    [
        env("NGC_API_KEY", "s3cr3t"),
        env("HTTP_PROXY", "http://me:s3cr3t@proxy:3128"),
        env("https_proxy", "me:s3cr3t@proxy:3128"),
        env("HTTP_PROXY", "http://me:a/b+s3cr3t@proxy:3128"),
        env("RHSM_PASSWORD", "s3cr3t"),
        env("PROXY_PW", "s3cr3t"),
        env("CURL_OPTS", "-u me:s3cr3t"),
        env("CURL_OPTS", "-H 'Authorization: Basic s3cr3t'"),
        env("ANYTHING", "nvapi-s3cr3t"),
        env("ANYTHING", "s3cr3t" * 6),
        env("REPO", "https://mirror/x?sig=s3cr3t"),
        {"driver.args": ["--token=s3cr3t"]},
        {"driver.args": ["--password", "s3cr3t"]},
        {"registry": {"password": "s3cr3t"}},
        {"daemonsets.annotations": {"example.com/api-token": "s3cr3t"}},
        {"extraObjects": [{"kind": "Secret", "stringData": {"name": "s3cr3t", "a": "s3cr3t"}}]},
        {"extraObjects": ["apiVersion: v1\nkind: Secret\nstringData: {a: s3cr3t}"]},
        env("REGISTRY_CREDS", "swordfish"),
        env("RHSM_ACTIVATIONKEY", "swordfish"),
        env("UBUNTU_PRO_TOKEN", "swordfish"),
        env("ALERTS", "https://hooks.test/services/swordfish"),
        env("HTTP_PROXY", "http://proxy:3128/swordfish"),
        env("NO_PROXY", "localhost,me:swordfish@proxy"),
        env("DNF_RELEASEVER", "s3cr3t"),
        env("A=s3cr3t", ""),
        {"pass": "swordfish", "pin": 90210555},
        {"global": {"a": "swordfish"}},
        {"mirrors": {"https://me:s3cr3t@mirror.test": {"on": True}}},
        {"driver.args": ["-pswordfish", "--login", "swordfish", "--as=swordfish"]},
        {"driver.repository": "me:swordfish@mirror.test/nvidia"},
        {"driver.imagePullSecrets": ["nvapi-s3cr3t"]},
        {"daemonsets.annotations": {"note": "swordfish"}},
        {"daemonsets.labels": {"a": "s3cr3t", "api-token": "swordfish"}},
        {"daemonsets.tolerations": [{"key": "a", "note": "swordfish"}]},
        {"node-feature-discovery.worker.extraEnvs": [{"name": "A", "value": "swordfish"}]},
        {"node-feature-discovery.worker.config": {"a": "swordfish"}},
        {"node-feature-discovery.gc.initContainers": [{"command": ["login", "swordfish"]}]},
        {"dcgmExporter.serviceMonitor.relabelings": [{"replacement": "s3cr3t"}]},
        {"dcgmExporter.config.data": f"# password swordfish\n{METRICS}"},
        {"dcgmExporter.config.data": "machine a login b swordfish"},
        {"devicePlugin.config.data": {"a": f"{SLICES}# s3cr3t"}},
        {"devicePlugin.config.data": {"a": f"{SLICES}more: swordfish"}},
        {"devicePlugin.config.data": {"a": f"version: swordfish\n{SLICES}"}},
        {"migManager.config.data": {"netrc": "machine a login b password swordfish"}},
        {"extraObjects": [{"kind": "ConfigMap", "data": {"a": "swordfish"}}]},
        {"extraObjects": [{"kind": "Hook", "spec": {"name": "swordfish", "pin": 90210555}}]},
    ],
)
def test_a_secret_is_left_out_of_the_file_and_of_the_difference(values):
    operator, text, config = imported([node("a")], values)
    (plan,) = testing.run(existing.main, config=config, project="gpufleet").report.releases
    unset = next(mismatches(operator, plan, plan.version, plan.values))
    assert "gpufleet import --context=CONTEXT --set-secrets" in unset.fix
    assert text.count("gpufleet import --context=prod --set-secrets") == 1
    plain = replace(plan, overrides={})
    differences = "".join(map(str, mismatches(operator, plain, plan.version, plain.values)))
    assert "[secret]" in differences
    assert not re.search("s3cr3t|swordfish|90210555", text + differences)


@pytest.mark.parametrize(
    "values",
    [
        {"driver.imagePullSecrets": ["ngc-secret"], "driver.secretEnv": "proxy-secret"},
        {"driver.licensingConfig.secretName": "licensing-token"},
        {"node-feature-discovery.imagePullSecrets": [{"name": "ngc-secret"}]},
        {
            "driver.version": f"sha256:{'0a' * 32}",
            "toolkit.image": f"a.test:1/b@sha256:{'0a' * 32}",
        },
        {"daemonsets.tolerations": [{"key": "secret-team", "value": "ml"}]},
        env("HTTP_PROXY", "http://proxy:3128"),
        {"toolkit.version": "0a" * 20, "daemonsets.annotations": {"checksum/config": "0a" * 32}},
        {"dcgmExporter.config.data": "# Basic utilization\nDCGM_FI_DEV_GPU_UTIL, gauge, Use"},
        {"operator.env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "a", "key": "b"}}}]},
        env("NO_PROXY", "localhost,.svc,10.0.0.0/8,*.corp1.example.com"),
        env("ANYTHING", "1"),
        env("CONTAINERD_CONFIG", "/var/snap/microk8s/current/args/containerd-template.toml"),
        env("RUNTIME_CONFIG_SOURCE", "file=/etc/containerd/config.toml"),
        env("NVIDIA_DRIVER_CAPABILITIES", "compute,utility"),
        env("DCGM_REMOTE_HOSTENGINE_INFO", "nvidia-dcgm:5555"),
        {"dcgmExporter.args": ["-f", "/etc/dcgm-exporter/a.csv", "--kubernetes-gpu-id-type=uid"]},
        {"dcgmExporter.config.data": METRICS},
        {"devicePlugin.config.data": {"tesla-t4": SLICES}},
        {"migManager.config.data": {"config.yaml": LAYOUTS}},
        {"driver.repository": "123456789012.dkr.ecr.us-east-1.amazonaws.com/nvidia"},
        {"toolkit.version": "v1.17.8-ubuntu20.04", "driver.resources.limits": {"memory": "8Gi"}},
        {"daemonsets.annotations": {"prometheus.io/port": "9400"}, "operator.labels": {"a": "ml"}},
        {"operator.nodeSelector": {"node.kubernetes.io/instance-type": "Standard_NC24ads_A100_v4"}},
        {
            "dcgmExporter.serviceMonitor.relabelings": [
                {"sourceLabels": ["__meta_x"], "regex": "(.*)"}
            ]
        },
        {"node-feature-discovery.worker.config.sources.pci.deviceClassWhitelist": ["02", "0302"]},
        {"extraObjects": [manifest("v1", "ConfigMap", "slices", data={"any": SLICES})]},
        env("PASS_DEVICE_SPECS", "true"),
        env("DCGM_EXPORTER_COLLECTORS", "/etc/dcgm-exporter/dcp-metrics-included.csv"),
    ],
)
def test_an_ordinary_value_is_printed(values):
    assert "[secret]" not in imported([node("a")], values)[1]


def test_nvidias_own_values_and_metrics_are_printed(upstream):
    for folder in (upstream / "gpu-operator").iterdir():
        values = yaml.safe_load((folder / "values.yaml").read_text())
        subchart = yaml.safe_load((folder / "nfd-values.yaml").read_text())
        values[NFD] = merge(subchart, values[NFD])
        assert dict(hidden_values(values)) == {}
    for file in (upstream / "dcgm").glob("*.csv"):
        assert is_harmless({"dcgmExporter": {"config": {"data": file.read_text()}}})


def test_a_file_that_is_left_out_draws_no_finding_before_or_after_it_is_set():
    data = {"any": f"# s3cr3t\n{SLICES}"}
    settings = {"create": True, "name": "c", "default": "any", "data": data}
    operator, _, config = imported([node("a")], {"devicePlugin.config": settings})
    assert "waive" not in config["gpufleet:operator"]
    testing.run(existing.main, config=config, project="gpufleet")
    config["gpufleet:operator"]["values"]["devicePlugin"]["config"]["data"] = data
    (plan,) = testing.run(existing.main, config=config, project="gpufleet").report.releases
    assert list(mismatches(operator, plan, plan.version, plan.values)) == []


def test_a_null_that_removes_a_default_is_passed_on():
    defaults = {"operator": {"resources": {"limits": {"cpu": "500m"}, "requests": {"cpu": "1"}}}}
    removed = {"operator.resources.limits": None}
    operator, _, config = imported([node("a")], removed, defaults=defaults)
    assert list(operator.unkept()) == []
    result = testing.run(existing.main, config=config, project="gpufleet")
    assert result.one("Release").inputs["values"]["operator"] == {"resources": {"limits": None}}
    assert "allowNullValues" not in result.one("Release").inputs
    (plan,) = result.report.releases
    assert list(mismatches(operator, plan, plan.version, plan.values)) == []


def test_nodes_with_other_workloads_become_pools_of_their_own():
    vgpu = {"nvidia.com/gpu.workload.config": "vm-vgpu", "nvidia.com/vgpu.config": "A10-4Q"}
    manager = {"enabled": True, "repository": "my.test/nv", "version": "580.65.05"}
    values = {"sandboxWorkloads.enabled": True, "vgpuManager": manager}
    config = imported([node("a", {GROUP: "g"}), node("b", {GROUP: "g", **vgpu})], values)[2]
    assert sorted(config["gpufleet:pools"]) == ["g-container", "g-vm-vgpu"]
    pool = config["gpufleet:pools"]["g-vm-vgpu"]
    assert pool["vgpu_profile"] == "A10-4Q"
    assert pool["vgpu_manager_image"] == "my.test/nv/vgpu-manager:580.65.05"
    assert config["gpufleet:operator"]["waive"] == ["vgpu-host-unsupported:g-vm-vgpu"]
