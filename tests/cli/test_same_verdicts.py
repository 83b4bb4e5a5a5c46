"""A program and `check` judge the same Kata and DRA values alike."""

import pytest

from gpufleet import Pool
from gpufleet.core.plan.release import plan_operator
from support import as_values, summary

DRA = {
    "clusterPolicy.deployCR": False,
    "gpuCluster.deployCR": True,
    "driver.nvidiaDriverCRD.enabled": True,
}
KATA = {"sandboxWorkloads": {"enabled": True, "mode": "kata"}}
HOSTS = {"driver.enabled": False, "toolkit.enabled": False}
GATES = {"draDriver.featureGates": {"DynamicMIG": True, "PassthroughSupport": True}}


@pytest.mark.parametrize(
    ("platform", "workload", "by_path", "rules"),
    [
        ("kubeadm", "container", DRA, set()),
        ("eks-al2023", "container", {**DRA, **HOSTS}, set()),
        ("eks-al2023", "container", {**DRA, "driver.enabled": True}, {"two-owners"}),
        ("kubeadm", "container", {**DRA, **GATES}, {"dra-gates-conflict"}),
        ("kubeadm", "container", {**DRA, "clusterPolicy.deployCR": True}, {"gpu-cluster-conflict"}),
        ("kubeadm", "vm-passthrough", KATA, set()),
        ("kubeadm", "vm-passthrough", {**KATA, "sandboxDevicePlugin.enabled": False}, set()),
        ("kubeadm", "vm-passthrough", {**KATA, **DRA}, {"wrong-workload"}),
    ],
)
def test_the_errors_are_the_same(check, platform, workload, by_path, rules):
    pool = Pool("a", platform, gpu="L4", workload=workload)
    plan = plan_operator([pool], overrides=as_values(by_path))
    label = f"--label nvidia.com/gpu.workload.config={workload}"
    drivers = [item for item in plan.after if item["kind"] == "NVIDIADriver"]
    file = check(platform, plan.values, *drivers, options=f"--gpu L4 {label}")
    in_program = {rule for rule, severity, _ in summary(plan.findings) if severity == "error"}
    assert in_program == {finding["rule"] for finding in file.errors} == rules
    if not rules:
        expected = ["dra-experimental"] if DRA.items() <= by_path.items() else []
        assert [finding.rule for finding in plan.findings] == expected


def test_a_correct_kata_setup_assumes_nothing(check):
    label = "--label nvidia.com/gpu.workload.config=vm-passthrough"
    result = check("kubeadm", as_values(KATA), options=label)
    assert (result.findings, result.assumptions) == ([], [])
    assert "nvidia-kata-sandbox-device-plugin-daemonset" in result.daemonsets


@pytest.mark.parametrize(
    ("settings", "rule"),
    [
        ({"runtime": "containerd 1.6.8"}, "runtime-lacks-cdi"),
        ({"machine_types": ["g6f.xlarge"]}, "driver-unfit-for-machine"),
        ({"labels": {"node.kubernetes.io/instance-type": "g6f.large"}}, "driver-unfit-for-machine"),
        ({"secure_boot": True}, "secure-boot-refuses-driver"),
        ({"kernel": "6.8.12-9-pve"}, "module-unfit-for-kernel"),
    ],
)
def test_a_pool_states_its_machine(settings, rule):
    findings = plan_operator([Pool("a", "kubeadm", **settings)]).findings
    assert [finding.rule for finding in findings] == [rule]
