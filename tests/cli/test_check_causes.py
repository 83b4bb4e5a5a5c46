"""Each kind of cause, on inputs that differ from the rules' own examples."""

import pytest
import yaml

from support import as_values

ERROR, WARNING = "error", "warning"
HOSTS = {"driver.enabled": False, "toolkit.enabled": False}
DRA = {
    "clusterPolicy.deployCR": False,
    "gpuCluster.deployCR": True,
    "driver.nvidiaDriverCRD.enabled": True,
}
KATA = {"sandboxWorkloads": {"enabled": True, "mode": "kata"}}
PASSTHROUGH = "--label nvidia.com/gpu.workload.config=vm-passthrough"
PRECOMPILED = {"driver.usePrecompiled": True, "driver.version": "580"}
OFF = "--label nvidia.com/gpu.deploy.{}=false".format
MIG = "--label nvidia.com/mig.config"


def env(section, **variables):
    return {f"{section}.env": [{"name": name, "value": it} for name, it in variables.items()]}


def limit(section, **limits):
    return {f"{section}.resources": {"limits": limits}}


def pinned(version):
    return {"driver.version": version}


def plugin_entry(**settings):
    data = {"a": yaml.safe_dump({"version": "v1", **settings})}
    return {"devicePlugin.config": {"create": True, "name": "c", "default": "a", "data": data}}


def mps(**settings):
    resources = [{"name": "nvidia.com/gpu", "replicas": 4}]
    return plugin_entry(sharing={"mps": {"resources": resources, **settings}})


def layouts(**named):
    text = yaml.safe_dump({"version": "v1", "mig-configs": named})
    return {"migManager.config": {"create": True, "name": "m", "data": {"config.yaml": text}}}


def cut(**slices):
    named = {name.removeprefix("_").replace("_", "."): count for name, count in slices.items()}
    return [{"devices": "all", "mig-enabled": True, "mig-devices": named}]


# fmt: off
# For each rule and severity: the key, the values by dotted path, and the options.
MISTAKES = {
    ("no-driver-image-for-os", WARNING): [
        *(("driver.enabled", {}, f"--os {os}") for os in (
            "debian12", "flatcar", "nixos25.05", "azurelinux3.0", "almalinux9.6", "ubuntu25.04",
            "fedora42", "sles15.6",
        )),
    ],
    ("driver-image-unpublished", WARNING): [
        ("driver.version", pinned("550.54.15"), "--os ubuntu24.04"),
        ("driver.version", pinned("595.91.07"), "--os ubuntu20.04"),
        ("driver.version", pinned("570.144"), ""),
        ("driver.version", pinned("570.172.08"), "--os rocky9.6"),
        ("driver.version", {}, "--os rocky9.6 --chart-version v25.10.1"),
        ("driver.enabled", {}, "--os rhel9.6 --arch arm64"),
    ],
    ("precompiled-image-unpublished", WARNING): [
        ("driver.usePrecompiled", PRECOMPILED, "--os rhel9.6"),
        ("driver.usePrecompiled", PRECOMPILED, "--kernel 6.14.0-27-generic"),
        ("driver.usePrecompiled", PRECOMPILED, "--os ubuntu22.04 --arch aarch64"),
        ("driver.version", {**PRECOMPILED, **pinned("550")}, ""),
    ],
    ("sidecar-image-unpublished", WARNING): [
        ("gds.enabled", {"gds.enabled": True}, "--os rhel9.6"),
    ],
    ("module-unfit-for-kernel", WARNING): [
        ("driver.enabled", {}, "--kernel 6.8.12-9-pve"),
        ("gdrcopy.version", {"gdrcopy": {"enabled": True, "version": "v2.5"}}, "--kernel 6.17.0-5"),
    ],
    ("image-malformed", ERROR): [
        ("toolkit.version", {"toolkit.version": "nvcr.io/nvidia/k8s/container-toolkit:v1.20"}, ""),
        ("gfd.image", {"gfd.image": "k8s-device-plugin:v0.20.0"}, ""),
    ],
    ("image-unpublished", WARNING): [
        ("gfd.image", {"gfd.image": "gpu-feature-discovery"}, ""),
        ("devicePlugin.version", {"devicePlugin.version": "0.20.0"}, ""),
        ("devicePlugin.version", {"devicePlugin.version": "v0.20.0-ubi9"}, ""),
        ("dcgmExporter.version", {"dcgmExporter.version": "4.6.0-4.8.3"}, ""),
        ("toolkit.repository", {"toolkit.repository": "nvcr.io/nvidia"}, ""),
        ("driver.repository", {"driver.repository": "mirror.example/nvidia/driver"}, ""),
    ],
    ("image-out-of-reach", WARNING): [
        ("dcgmExporter.repository",
         {f"{it}.repository": "mirror.example/n" for it in ("operator", "driver", "toolkit")}, ""),
    ],
    ("images-mismatched", WARNING): [
        ("dcgm.version", {"dcgm": {"enabled": True, "version": "3.3.9-1-ubuntu22.04"}}, ""),
    ],
    ("variable-not-read", WARNING): [
        ("devicePlugin.env", env("devicePlugin", CONTAINERD_SOCKET="/run/c.sock"), ""),
        ("driver.env", env("driver", NVreg_EnableGpuFirmware="0"), ""),
        ("migManager.env", env("migManager", MIG_WITH_REBOOT="true"), ""),
    ],
    ("toolkit-variable-misspelt", WARNING): [
        ("toolkit.env", env("toolkit", CONTAINERD_RESTART_MODE="systemd"), ""),
    ],
    ("variable-invalid", ERROR): [
        ("devicePlugin.env", env("devicePlugin", DEVICE_LIST_STRATEGY="cdi"), ""),
        ("devicePlugin.env", env("devicePlugin", PASS_DEVICE_SPECS="yes"), ""),
    ],
    ("variable-invalid", WARNING): [
        ("dcgmExporter.env", env("dcgmExporter", DCGM_EXPORTER_INTERVAL="30s"), ""),
        ("devicePlugin.env", env("devicePlugin", DEVICE_ID_STRATEGY="$(OTHER)"), ""),
    ],
    ("variable-overridden", WARNING): [
        ("gfd.env", env("gfd", MIG_STRATEGY="mixed"), ""),
        ("devicePlugin.env", env("devicePlugin", NVIDIA_VISIBLE_DEVICES="0,1"), ""),
        ("driver.manager.env", env("driver.manager", ENABLE_AUTO_DRAIN="true"), ""),
        ("gfd.env", {"gfd.env": [{"name": "GFD_ONESHOT", "value": it} for it in "01"]}, ""),
    ],
    ("variable-conflict", WARNING): [
        ("toolkit.env", env("toolkit", CDI_ENABLED="false"), ""),
        ("toolkit.env", env("toolkit", RUNTIME_RESTART_MODE="none"), ""),
        ("driver.env", env("driver", HTTPS_PROXY="http://proxy.example"), ""),
        ("driver.manager.env", env("driver.manager", https_proxy="http://proxy.example"), ""),
    ],
    ("device-list-strategy-unfit", WARNING): [
        ("devicePlugin.env",
         {"cdi.enabled": False, **env("devicePlugin", DEVICE_LIST_STRATEGY="cdi-cri")}, ""),
        ("toolkit.env",
         {"cdi.enabled": False, **env("devicePlugin", DEVICE_LIST_STRATEGY="volume-mounts")}, ""),
    ],
    ("validation-cannot-pass", WARNING): [
        ("validator.cuda.env", HOSTS, "--gpu P40"),
        ("validator.plugin.env", env("validator.plugin", WITH_WORKLOAD="true"), ""),
    ],
    ("driver-unfit-for-machine", WARNING): [
        ("driver.enabled", {}, "--machine-type g6f.xlarge"),
        ("driver.enabled", {}, "--label node.kubernetes.io/instance-type=Standard_NV6ads_A10_v5"),
        ("driver.args", {}, "--machine-type g5g.xlarge"),
    ],
    ("driver-unfit-for-gpu", ERROR): [
        ("driver.version", {}, "--machine-type Standard_NC6s_v3"),
        ("driver.version", pinned("570.172.08"), "--gpu GB10"),
    ],
    ("secure-boot-refuses-driver", WARNING): [("driver.enabled", {}, "--secure-boot")],
    ("fabric-manager-needed", WARNING): [
        ("driver.enabled", HOSTS, "--machine-type Standard_ND96isr_H100_v5"),
    ],
    ("mig-needs-reboot", WARNING): [
        ("migManager.env", {}, f"--machine-type p4d.24xlarge {MIG}=all-2g.10gb"),
    ],
    ("runtime-lacks-cdi", ERROR): [("cdi.enabled", {}, "--runtime containerd://1.6.8")],
    ("runtime-lacks-cdi", WARNING): [
        ("cdi.enabled", HOSTS, "--runtime containerd://1.7.27"),
        ("cdi.enabled", {}, "--runtime docker"),
    ],
    ("resources-invalid", ERROR): [
        ("toolkit.resources.limits", limit("toolkit", memory="512MB"), ""),
        ("operator.resources", limit("operator", cpu="100m"), ""),
    ],
    ("limit-too-small", WARNING): [
        ("driver.resources.limits.memory", limit("driver", memory="2G"), ""),
        ("driver.resources.limits.cpu", limit("driver", cpu="500m"), ""),
        ("gfd.resources.limits.memory", limit("gfd", memory="128m"), ""),
        ("dcgmExporter.resources.limits.memory", limit("dcgmExporter", memory="512Mi"),
         "--machine-type p5.48xlarge"),
        ("driver.startupProbe.failureThreshold", {"driver.startupProbe.failureThreshold": 3}, ""),
    ],
    ("label-defeats-value", WARNING): [
        ("labels.nvidia.com/gpu.deploy.operands", {}, OFF("operands")),
        ("labels.nvidia.com/gpu.deploy.device-plugin", {},
         "--label nvidia.com/gpu.deploy.device-plugin=paused-for-driver-upgrade"),
        ("labels.nvidia.com/gpu.deploy.mig-manager", {},
         f"--gpu H100 {MIG}=all-1g.10gb {OFF('mig-manager')}"),
        ("labels.nvidia.com/gpu.deploy.sandbox-validator", {"sandboxWorkloads.enabled": True},
         f"{PASSTHROUGH} {OFF('sandbox-validator')}"),
    ],
    ("label-not-read", WARNING): [
        ("labels.nvidia.com/mig-config", {}, "--label nvidia.com/mig-config=all-1g.10gb"),
        ("labels.nvidia.com/vgpu.config", {}, "--label nvidia.com/vgpu.config=A10-4Q"),
    ],
    ("wrong-driver-directory", WARNING): [
        ("hostPaths.driverInstallDir", {**HOSTS, "hostPaths.driverInstallDir": "/"}, ""),
        ("hostPaths.driverInstallDir", {"hostPaths.driverInstallDir": "/opt/nvidia"}, ""),
        ("toolkit.installDir", {"driver.enabled": False}, "--os flatcar"),
    ],
    ("exporter-metrics-unread", WARNING): [
        ("dcgmExporter.env", env("dcgmExporter", DCGM_EXPORTER_COLLECTORS="/etc/mine.csv"), ""),
        ("dcgmExporter.config.data",
         {"dcgmExporter.config": {"name": "m", "create": True, "data": "DCGM_FI_X, gauge, a, b"}},
         ""),
    ],
    ("exporter-setting-unfit", WARNING): [
        ("dcgmExporter.env", env("dcgmExporter", DCGM_EXPORTER_LISTEN=":9500"), ""),
    ],
    ("mig-layout-invalid", WARNING): [
        ("migManager.config.data", layouts(mine=cut(_1g_5gb=7)), f"--gpu H100 {MIG}=mine"),
        ("labels.nvidia.com/mig.config", layouts(mine=cut(_1g_10gb=7)), f"--gpu H100 {MIG}=min"),
        ("mig.strategy", layouts(mine=cut(_1g_10gb=2, _3g_40gb=1)), f"--gpu H100 {MIG}=mine"),
    ],
    ("sharing-has-no-effect", WARNING): [
        ("devicePlugin.config.data", plugin_entry(flags={"migStrategy": "mixed"}), ""),
        ("devicePlugin.config.data", mps(failRequestsGreaterThanOne=False),
         "--chart-version v26.3.3"),
    ],
    ("setting-has-no-effect", WARNING): [("gds.enabled", {**HOSTS, "gds.enabled": True}, "")],
    ("known-issue", WARNING): [
        ("devicePlugin.env", {}, "--gpu H100 --chart-version v26.3.1"),
        ("driver.version", pinned("580.126.09"), "--gpu H200 --os ubuntu22.04"),
        ("driver.version", {**pinned("570.148.08"), "mig.strategy": "mixed"}, ""),
        ("gfd.hostNetwork", {"gfd.hostNetwork": True}, "--chart-version v26.3.0"),
        ("cdi.enabled", {}, "--runtime cri-o --chart-version v25.10.0"),
        ("kataManager.enabled", {**KATA, "kataManager.enabled": True}, "--chart-version v26.3.3"),
        ("vgpuManager.enabled", {"sandboxWorkloads": {"enabled": True}},
         "--chart-version v26.3.3 --label nvidia.com/gpu.workload.config=vm-vgpu"),
    ],
    ("dra-gates-conflict", ERROR): [
        ("draDriver.featureGates", {**DRA, "draDriver.featureGates": {"DeviceMetadata": True}}, ""),
    ],
}

# Each is the nearest working neighbour of a mistake above: the values and the options.
WORKING = [
    *((HOSTS, f"--os {os}") for os in ("debian13", "nixos25.05", "azurelinux3.0")),
    *(({}, f"--os {os}") for os in ("ubuntu22.04", "ubuntu26.04", "rhel9.6", "rocky9.7")),
    ({"driver.repository": "registry.example/ours"}, "--os debian12"),
    (pinned("580.999.01"), ""),
    (pinned("620.10.01"), ""),
    (PRECOMPILED, "--os ubuntu22.04 --kernel 6.8.0-1031-aws --secure-boot"),
    (HOSTS, "--secure-boot --machine-type Standard_NV36ads_A10_v5 --kernel 6.8.12-9-pve"),
    ({}, "--machine-type a-type-that-nobody-knows"),
    ({}, "--runtime containerd://1.7.27"),
    ({}, f"--machine-type p5.48xlarge {MIG}=all-1g.10gb"),
    ({}, f"--gpu A100-40GB {MIG}=all-1g.5gb"),
    ({}, f"--gpu H800 {MIG}=all-1g.10gb"),
    (pinned("580.173.02"), "--gpu V100 --chart-version v26.3.3"),
    (env("toolkit", RUNTIME_CONFIG_SOURCES="file"), ""),
    (env("devicePlugin", TZ="UTC", DEVICE_LIST_STRATEGY="cdi-cri"), ""),
    (env("driver", HTTP_PROXY="http://proxy.example", http_proxy="http://proxy.example"), ""),
    ({**limit("driver", memory="512Mi"), **PRECOMPILED}, ""),
    ({**limit("dcgmExporter", memory="128Mi"), "dcgm.enabled": True}, ""),
    (mps(failRequestsGreaterThanOne=False), ""),
    ({"gfd.hostNetwork": True}, "--chart-version v26.3.1 --waive security-bulletin"),
    ({}, "--label nvidia.com/gpu.deploy.device-plugin="),
    ({**HOSTS, "devicePlugin.version": "v0.17.4"}, "--gpu GB10"),
    (KATA, PASSTHROUGH),
    (DRA, "--kubernetes 1.34"),
]
# fmt: on


@pytest.mark.parametrize(
    ("rule", "severity", "key", "by_path", "options"),
    [(*kind, *case) for kind, mistakes in MISTAKES.items() for case in mistakes],
)
def test_a_mistake_is_found_and_its_yaml_fixes_it(check, rule, severity, key, by_path, options):
    values = as_values(by_path)
    result = check("kubeadm", values, options=options)
    assert (rule, severity, key) in result.found
    finding = result.findings[result.found.index((rule, severity, key))]
    if finding["fix_yaml"]:
        after = check("kubeadm", values, finding["fix_yaml"], options=options)
        assert finding["message"] not in [other["message"] for other in after.findings]
        assert len(after.errors) <= len(result.errors)


@pytest.mark.parametrize(("by_path", "options"), WORKING)
def test_a_working_configuration_draws_nothing(check, by_path, options):
    result = check("kubeadm", as_values(by_path), options=f"{options} --waive driver-unpinned")
    assert result.found == []


def test_what_cannot_be_seen_is_an_assumption_and_not_a_warning(check):
    values = as_values({**HOSTS, "nfd.enabled": False})
    values["daemonsets"] = {"tolerations": [{"operator": "Exists"}]}
    result = check("kubeadm", values, options="--gpu H100 --taint team=ml:NoSchedule")
    assert result.findings == []
    assert sorted((it["rule"], it["key"]) for it in result.assumptions) == [
        ("existing-nfd-unchecked", "nfd.enabled"),
        ("fabric-manager-needed", "driver.enabled"),
        ("owner-assumed", "driver.enabled"),
        ("owner-assumed", "toolkit.enabled"),
    ]


@pytest.mark.parametrize(
    ("options", "version"),
    [
        ("", None),
        ("--chart-version v26.3.0", None),
        ("--chart-version v25.3.4", None),
        # That chart's own driver is within a bulletin, so the fix names a newer one of its branch.
        ("--chart-version v26.3.3", "580.173.02"),
        ("--chart-version v26.7.0", "595.91.07"),
    ],
)
def test_a_version_to_pin_is_named_only_if_it_is_the_one_that_runs(check, options, version):
    findings = check("kubeadm", {"dcgm": {"enabled": True}}, options=options).findings
    (fix,) = [it["fix_yaml"] for it in findings if it["rule"] == "driver-unpinned"]
    assert (fix and yaml.safe_load(fix)["driver"]["version"]) == version


@pytest.mark.parametrize("given", ["580.105.08-ubuntu22.04", "580", "580.76.05", "470.256.02"])
def test_a_fix_for_the_drivers_version_goes_no_further_than_it_must(check, given):
    options = "--waive security-bulletin"
    (finding,) = check("kubeadm", as_values(pinned(given)), options=options).findings
    assert yaml.safe_load(finding["fix_yaml"])["driver"]["version"].startswith("580.")


@pytest.mark.parametrize("section", ["driver", "toolkit", "devicePlugin"])
def test_a_cluster_policy_needs_all_three_parts_of_an_image(check, section):
    required = ("daemonsets", "devicePlugin", "gfd", "operator", "toolkit")
    spec = {**{name: {} for name in required}, section: {"repository": "mirror.example"}}
    policy = {"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy", "spec": spec}
    assert ("image-incomplete", ERROR, f"{section}.image") in check("kubeadm", policy).found
    patch = {**policy, "spec": {section: spec[section]}}
    assert check("kubeadm", patch).errors == []
