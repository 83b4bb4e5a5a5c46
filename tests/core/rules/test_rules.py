"""Each rule, on a case that breaks it and on the nearest case that does not."""

import pytest

from gpufleet import Pool
from gpufleet.cli.outcome import CannotRun, checked_waivers
from gpufleet.core import kinds
from gpufleet.core.plan.release import plan_operator
from gpufleet.core.values import merge
from support import as_values, summary

NFD = "node-feature-discovery"
KUBEADM = [Pool("a", "kubeadm", gpu="L4")]
AL2023 = [Pool("a", "eks-al2023", gpu="L4")]
TAINTED = [Pool("a", "kubeadm", taints=["spot=true:NoSchedule"])]
VMS = [Pool("v", "talos", workload="vm-passthrough")]
ONLY_GPU = [{"key": "nvidia.com/gpu", "operator": "Exists"}]
TWO_SYSTEMS = [Pool("a", "kubeadm", os="ubuntu 22.04"), Pool("b", "kubeadm", os="rhel 9.4")]

# Rule, key, pools, and overrides by dotted path.
ERRORS = [
    ("two-owners", "driver.enabled", AL2023, {"driver.enabled": True}),
    (
        "two-owners",
        "toolkit.enabled",
        [Pool("a", "kubeadm", host_toolkit=True)],
        {"toolkit.enabled": True},
    ),
    ("two-owners", "driver.enabled", [Pool("a", "gke-cos")], {"driver.enabled": True}),
    ("no-owner", "driver.enabled", KUBEADM, {"driver.enabled": False}),
    ("no-owner", "toolkit.enabled", KUBEADM, {"toolkit.enabled": False}),
    ("no-owner", "devicePlugin.enabled", AL2023, {"devicePlugin.enabled": False}),
    ("no-owner", "sandboxDevicePlugin.enabled", VMS, {"sandboxDevicePlugin.enabled": False}),
    (
        "no-owner",
        "kataSandboxDevicePlugin.enabled",
        VMS,
        {"sandboxWorkloads.mode": "kata", "kataSandboxDevicePlugin.enabled": False},
    ),
    ("no-owner", "clusterPolicy.deployCR", AL2023, {"clusterPolicy.deployCR": False}),
    ("wrong-workload", "sandboxWorkloads.enabled", VMS, {"sandboxWorkloads.enabled": False}),
    (
        "wrong-workload",
        "sandboxWorkloads.defaultWorkload",
        [*VMS, Pool("c", "talos")],
        {"sandboxWorkloads.defaultWorkload": "vm-passthrough"},
    ),
    (
        "nfd-blocked-by-taint",
        f"{NFD}.worker.tolerations",
        TAINTED,
        {f"{NFD}.worker.tolerations": ONLY_GPU},
    ),
    (
        "operands-blocked-by-taint",
        "daemonsets.tolerations",
        TAINTED,
        {"daemonsets.tolerations": ONLY_GPU},
    ),
    ("nfd-not-running", f"{NFD}.master.enable", KUBEADM, {f"{NFD}.master.enable": False}),
    (
        "nfd-not-running",
        f"{NFD}.worker.nodeSelector",
        KUBEADM,
        {f"{NFD}.worker.nodeSelector": {"a": "b"}},
    ),
    ("nri-needs-cdi-and-toolkit", "cdi.nriPluginEnabled", AL2023, {"cdi.nriPluginEnabled": True}),
    ("gpu-cluster-conflict", "gpuCluster.deployCR", KUBEADM, {"gpuCluster.deployCR": True}),
    (
        "plugin-config-incomplete",
        "devicePlugin.config.name",
        KUBEADM,
        {"devicePlugin.config.create": True},
    ),
    ("gds-conflict", "driver.kernelModuleType", KUBEADM, {"gds.enabled": True}),
    (
        "gds-conflict",
        "driver.usePrecompiled",
        KUBEADM,
        {"gdrcopy.enabled": True, "driver.usePrecompiled": True},
    ),
    ("image-incomplete", "vgpuManager.repository", VMS, {"vgpuManager.enabled": True}),
    ("image-incomplete", "toolkit.version", KUBEADM, {"toolkit.version": ""}),
    ("driver-version-has-os", "driver.version", KUBEADM, {"driver.version": "595.91.07-rhel9"}),
    (
        "driver-unfit-for-gpu",
        "driver.version",
        [Pool("a", "kubeadm", gpu="V100")],
        {"driver.version": "595.91.07"},
    ),
    (
        "driver-unfit-for-gpu",
        "driver.version",
        [Pool("a", "kubeadm", gpu="B200")],
        {"driver.version": "535.309.01"},
    ),
    (
        "kernel-modules-unfit-for-gpu",
        "driver.kernelModuleType",
        [Pool("a", "kubeadm", gpu="P4")],
        {"driver.kernelModuleType": "open"},
    ),
    (
        "mixed-os-under-one-driver",
        "driver.nvidiaDriverCRD.enabled",
        TWO_SYSTEMS,
        {"driver.nvidiaDriverCRD.enabled": False},
    ),
    (
        "driver-pin-ignored",
        "driver.nvidiaDriverCRD.enabled",
        [Pool("a", "kubeadm", driver_version="580.173.02")],
        {"driver.nvidiaDriverCRD.enabled": False},
    ),
    ("invalid-value", "dcgm", KUBEADM, {"dcgm": None}),
    ("invalid-value", "operator.cleanupCRD", KUBEADM, {"operator.cleanupCRD": "false"}),
    (
        "invalid-value",
        "driver.startupProbe.periodSeconds",
        KUBEADM,
        {"driver.startupProbe.periodSeconds": "3"},
    ),
    ("invalid-value", "mig.strategy", KUBEADM, {"mig.strategy": "mixd"}),
    ("invalid-value", "ccManager.defaultMode", KUBEADM, {"ccManager.defaultMode": False}),
    ("invalid-value", "cdi.enabled", KUBEADM, {"cdi.enabled": "true"}),
    ("invalid-value", "dcgm", KUBEADM, {"dcgm": True}),
    ("invalid-value", "gfd.env", KUBEADM, {"gfd.env": [{"name": "A", "value": True}]}),
    ("invalid-value", "gfd.env", KUBEADM, {"gfd.env": [{"name": "A", "valueFrom": {}}]}),
    ("invalid-value", "gfd.env", KUBEADM, {"gfd.env": {"A": "b"}}),
    (
        "invalid-value",
        "gfd.imagePullSecrets",
        KUBEADM,
        {"gfd.imagePullSecrets": [{"name": "pull"}]},
    ),
    ("invalid-value", "daemonsets.labels", KUBEADM, {"daemonsets.labels": {"tier": 1}}),
    (
        "invalid-value",
        "driver.startupProbe.periodSeconds",
        KUBEADM,
        {"driver.startupProbe.periodSeconds": 0},
    ),
    (
        "invalid-value",
        "dcgmExporter.serviceMonitor.interval",
        KUBEADM,
        {"dcgmExporter.serviceMonitor.interval": "30"},
    ),
    (
        "invalid-value",
        "operator.tolerations",
        KUBEADM,
        {"operator.tolerations": [{"key": "a", "operator": "Exists", "value": "b"}]},
    ),
]
WARNINGS = [
    ("two-owners", "vfioManager.enabled", VMS, {"vfioManager.enabled": True}),
    ("existing-nfd-unchecked", "nfd.enabled", TAINTED, {"nfd.enabled": False}),
    ("ignored-key", "cdi.default", KUBEADM, {"cdi.default": True}),
    ("unknown-key", "dcgm.enable", KUBEADM, {"dcgm.enable": True}),
    ("invalid-value", "dcgm.enabled", KUBEADM, {"dcgm.enabled": "true"}),
]


@pytest.mark.parametrize(
    ("severity", "rule", "key", "pools", "overrides"),
    [*(("error", *case) for case in ERRORS), *(("warning", *case) for case in WARNINGS)],
)
def test_an_override_that_breaks_a_rule(severity, rule, key, pools, overrides):
    values = as_values(overrides)
    assert plan_operator(pools).findings == []
    findings = plan_operator(pools, overrides=values).findings
    assert (rule, severity, key) in summary(findings)
    assert rule not in [
        f.rule for f in plan_operator(pools, overrides=values, waive=[rule]).findings
    ]
    patch = next(f.patch for f in findings if (f.rule, f.key) == (rule, key))
    if patch and rule != "unknown-key":
        fixed = plan_operator(pools, overrides=merge(values, patch)).findings
        assert (rule, severity, key) not in summary(fixed)


@pytest.mark.parametrize(
    ("rule", "severity", "pools"),
    [
        ("pools-disagree", "error", [Pool("a", "gke-cos"), Pool("b", "gke-ubuntu")]),
        ("talos-too-old", "error", [Pool("a", "talos", os="talos v1.12.6")]),
        ("no-driver-image-for-os", "error", [Pool("a", "kubeadm", os="amzn 2023")]),
        (
            "no-owner",
            "error",
            [Pool("a", "kubeadm", labels={"nvidia.com/gpu.deploy.operands": "false"})],
        ),
        (
            "driver-unfit-for-gpu",
            "error",
            [Pool("a", "kubeadm", gpu="V100", driver_version="595.91.07")],
        ),
        (
            "image-driver-unfit-for-gpu",
            "warning",
            [Pool("a", "eks-al2023", gpu="RTX-PRO-4500-Server")],
        ),
    ],
)
def test_pools_that_break_a_rule(rule, severity, pools):
    assert (rule, severity) in [(f.rule, f.severity) for f in plan_operator(pools).findings]


def test_a_disagreement_names_both_pools_and_the_setting():
    finding = plan_operator([Pool("a", "gke-cos"), Pool("b", "gke-ubuntu")]).findings[0]
    assert finding.key == "hostPaths.driverInstallDir"
    assert "'a'" in finding.message
    assert "'b'" in finding.message


@pytest.mark.parametrize(
    ("values", "meant"),
    [
        ({"driver": {"enable": False}}, "driver.enabled"),
        ({"deviceplugin": {"enabled": True}}, "devicePlugin"),
        ({"driver.enabled": False}, "driver.enabled"),
        ({"tolerations": []}, "daemonsets.tolerations"),
        ({"nfd": {"worker": {"tolerations": []}}}, f"{NFD}.worker"),
        ({"migManager": {"strategy": "mixed"}}, "mig.strategy"),
        ({"driver": {"driverInstallDir": "/x"}}, "hostPaths.driverInstallDir"),
        ({NFD: {"worker": {"toleration": []}}}, f"{NFD}.worker.tolerations"),
    ],
)
def test_an_unknown_key_names_the_nearest_real_one(values, meant):
    (finding,) = plan_operator(KUBEADM, overrides=values).findings
    assert finding.fix == f"Did you mean {meant}?"


@pytest.mark.parametrize(
    ("command", "waiver", "phrase"),
    [
        (kinds.CHECK, "two-owner", "Did you mean 'two-owners'"),
        (kinds.CHECK, "operator-not-running", "is not a rule that gpufleet check reports"),
        (kinds.DOCTOR, "repeated-key", "It belongs to gpufleet check"),
        (kinds.DOCTOR, "unknown-key:gpus", "is about the whole release"),
    ],
)
def test_a_command_refuses_a_waiver_that_it_cannot_use(command, waiver, phrase):
    with pytest.raises(CannotRun, match=phrase):
        checked_waivers([waiver], command)
