"""Settings that another setting undoes."""

import pytest

import gpufleet
from gpufleet import testing
from gpufleet.core.chart import dependencies
from gpufleet.core.chart.keys import keys_of
from gpufleet.core.chart.lines import LINES
from support import as_values
from support.gitops import manifest

RULE, TOKEN = "setting-has-no-effect", "license-token-not-mounted"
CRD = {"driver.nvidiaDriverCRD.enabled": True}
OWN_DRIVERS = {**CRD, "driver.nvidiaDriverCRD.deployDefaultCR": False}
PRECOMPILED = {"driver.usePrecompiled": True}
LICENCE, UPGRADES = "driver.licensingConfig", "driver.upgradePolicy"
MONITOR = "dcgmExporter.serviceMonitor"


def keys(result, rule=RULE):
    return [key for name, _, key in result.found if name == rule]


def nvidia_driver(**spec):
    return manifest("NVIDIADriver", "own", "nvidia.com/v1alpha1", **spec)


def test_the_table_names_only_keys_that_exist():
    lists = [it for _, it in dependencies.UNDONE]
    named = " ".join([*lists, dependencies.FOR_THE_CHARTS_DRIVER, dependencies.UPGRADE_POLICY])
    assert set(named.split()) <= {key for line in LINES for key in keys_of(line)}


@pytest.mark.parametrize(
    ("key", "value", "undone", "kept"),
    [
        ("driver.secretEnv", "token", PRECOMPILED, {**PRECOMPILED, **CRD}),
        ("driver.certConfig.name", "ca", {**PRECOMPILED, **CRD}, {}),
        ("driver.repoConfig.configMapName", "mirror", {"driver.enabled": False}, {}),
        (f"{LICENCE}.configMapName", "old", {f"{LICENCE}.secretName": "new"}, {}),
        ("driver.manager.imagePullSecrets", ["login"], {}, CRD),
        ("driver.imagePullSecrets", ["login"], OWN_DRIVERS, CRD),
        (f"{UPGRADES}.autoUpgrade", False, OWN_DRIVERS, {}),
        (f"{UPGRADES}.maxUnavailable", 2, {f"{UPGRADES}.autoUpgrade": False}, {}),
        (f"{UPGRADES}.drain.force", True, {}, {f"{UPGRADES}.drain.enable": True}),
        (
            f"{UPGRADES}.waitForCompletion.timeoutSeconds",
            60,
            {},
            {f"{UPGRADES}.waitForCompletion.podSelector": "app=train"},
        ),
        ("migManager.config.data", {"a": "b"}, {}, {"migManager.config.create": True}),
        (f"{MONITOR}.additionalLabels", {"a": "b"}, {f"{MONITOR}.enabled": False}, {}),
        (f"{MONITOR}.interval", "1m", {"dcgmExporter.enabled": False}, {}),
        ("vgpuDeviceManager.config.name", "own", {}, {"sandboxWorkloads.enabled": True}),
        ("dcgmExporter.podLabelAllowlistRegex", ["a"], {}, {"dcgmExporter.enablePodLabels": True}),
    ],
)
def test_a_setting_is_reported_only_while_it_is_undone(check, key, value, undone, kept):
    assert key in keys(check("kubeadm", as_values({key: value, **undone})))
    assert key not in keys(check("kubeadm", as_values({key: value, **kept})))


@pytest.mark.parametrize("line", LINES)
def test_the_charts_defaults_are_never_reported(check, line):
    defaults = {path: it.default for path, it in keys_of(line).items() if it.default is not None}
    switches = {path: False for path in defaults if path.endswith(("enabled", "autoUpgrade"))}
    values = as_values(defaults | switches)
    assert keys(check("kubeadm", values, options=f"--chart-version={line}")) == []


def test_a_switch_that_is_filled_in_later_may_be_on(check):
    values = as_values({"dcgm.args": ["-v"], "dcgm.enabled": "${DCGM}"})
    assert keys(check("kubeadm", manifest("HelmRelease", values=values))) == []


def test_an_nvidia_driver_is_judged_by_the_same_table(check):
    values = as_values({**OWN_DRIVERS, "driver.secretEnv": "token"})
    driver = nvidia_driver(usePrecompiled=True, repoConfig={"name": "mirror"}, secretEnv="token")
    assert keys(check("kubeadm", values, driver)) == ["NVIDIADriver.own.spec.repoConfig.name"]


def test_a_cluster_policy_keeps_what_the_chart_drops(check):
    spec = as_values({"driver.manager.imagePullSecrets": ["login"]})
    assert keys(check("kubeadm", manifest("ClusterPolicy", "a", "nvidia.com/v1", **spec))) == []


def test_a_program_is_not_told_to_remove_what_gpufleet_derived():
    def program():
        values = as_values({"toolkit.enabled": False, "dcgm.args": ["-v"]})
        pool = gpufleet.Pool("a", "k3s", gpu="T4")
        gpufleet.GpuOperatorRelease(
            "gpu", pools=[pool], context="demo", values=values, waive=["no-owner"]
        )

    findings = testing.run(program, raise_on_refusal=False).findings
    assert [it.key for it in findings if it.rule == RULE] == ["dcgm.args"]


def test_a_licence_token_is_mounted_only_with_nls(check):
    named, key = {f"{LICENCE}.secretName": "licence"}, f"{LICENCE}.nlsEnabled"
    assert keys(check("kubeadm", as_values(named)), TOKEN) == []
    assert keys(check("kubeadm", as_values({**named, key: False})), TOKEN) == [key]
    policy = manifest("ClusterPolicy", "a", "nvidia.com/v1", **as_values(named))
    assert keys(check("kubeadm", policy), TOKEN) == [key]
    for more, count in (({}, 0), ({"nlsEnabled": False}, 1)):
        driver = nvidia_driver(licensingConfig={"secretName": "licence", **more})
        assert len(keys(check("kubeadm", as_values(OWN_DRIVERS), driver), TOKEN)) == count
