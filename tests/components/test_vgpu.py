import json

import pytest

from gpufleet import GpuOperatorRelease, KubevirtPassthrough, Pool, testing
from support import assert_refused, refusal, summary

VGPU = {
    "workload": "vm-vgpu",
    "os": "ubuntu 22.04",
    "gpu": "A10",
    "vgpu_profile": "A10-12Q",
    "vgpu_manager_image": "host.test:5000/nvidia/vgpu-manager:580.95.02",
}
UNSUPPORTED = "vgpu-host-unsupported"
GUEST_DRIVER = {"driver": {"repository": "host.test/nvidia", "version": "580.95.05"}}


def hosts(platform="kubeadm", waive=(), kubevirt=None, values=None, **settings):
    def program():
        pools = [Pool("vgpu", platform, **{**VGPU, **settings})]
        if platform == "kubeadm":
            pools.append(Pool("pods", platform, gpu="L4"))
            pools.append(Pool("whole", platform, gpu="L40S", workload="vm-passthrough"))
        GpuOperatorRelease("gpu", pools=pools, context="prod", waive=waive, values=values)
        program.kubevirt = KubevirtPassthrough(
            "vms", pools=pools, kubevirt_version="v1.9.0", context="prod", **(kubevirt or {})
        )

    return program


def guests(vgpu_license, values=GUEST_DRIVER):
    pools = [Pool("guests", "kubeadm")]
    return lambda: GpuOperatorRelease(
        "gpu", pools=pools, context="prod", vgpu_license=vgpu_license, values=values
    )


def test_the_three_kinds_of_pool_share_a_cluster():
    result = testing.run(program := hosts())
    drivers = {
        driver.inputs["spec"]["nodeSelector"]["gpufleet.io/pool"]: driver.inputs["spec"]
        for driver in result.of_type("NVIDIADriver")
    }
    assert {pool: spec["driverType"] for pool, spec in drivers.items()} == {
        "pods": "gpu",
        "vgpu": "vgpu-host-manager",
    }
    assert "{repository}/{image}:{version}".format(**drivers["vgpu"]) == VGPU["vgpu_manager_image"]
    assert result.values["sandboxWorkloads"]["enabled"] is True
    assert result.pools[0].node_labels["nvidia.com/vgpu.config"] == "A10-12Q"
    devices = result.one("KubevirtGate").inputs["configuration"]
    assert devices["permittedHostDevices"]["mediatedDevices"] == [
        {
            "mdevNameSelector": "NVIDIA A10-12Q",
            "resourceName": "nvidia.com/NVIDIA_A10-12Q",
            "externalResourceProvider": True,
        }
    ]
    assert program.kubevirt.resource_names["vgpu"] == ["nvidia.com/NVIDIA_A10-12Q"]
    assert result.findings == []


def test_the_managers_own_values_reach_its_driver_alone():
    own = {"kernelModuleConfig": {"name": "km"}, "imagePullSecrets": ["own"]}
    values = {"driver": {"imagePullSecrets": ["shared"]}, "vgpuManager": own}
    pods, vgpu = (
        d.inputs["spec"] for d in testing.run(hosts(values=values)).of_type("NVIDIADriver")
    )
    assert (vgpu["kernelModuleConfig"], vgpu["imagePullSecrets"]) == (
        {"name": "km"},
        ["shared", "own"],
    )
    assert (pods.get("kernelModuleConfig"), pods["imagePullSecrets"]) == (None, ["shared"])


def test_ones_own_list_of_profiles_may_hold_any():
    values = {"vgpuDeviceManager": {"config": {"name": "mine"}}}
    assert testing.run(hosts(values=values, vgpu_profile="A10-2B")).findings == []


def test_on_talos_support_is_unknown_until_waived():
    assert_refused(hosts("talos"), "pools", "vgpu-on-talos", "unknown")
    assert testing.run(hosts("talos", waive=["vgpu-on-talos"])).errors == []


@pytest.mark.parametrize(
    ("settings", "key", "phrase"),
    [
        ({"vgpu_profile": None}, "vgpu_profile", "A10-12Q"),
        ({"vgpu_profile": "12Q"}, "vgpu_profile", "'12Q'"),
        ({"vgpu_profile": "A100-40C"}, "vgpu_profile", "A10"),
        ({"vgpu_profile": "A10-16Q"}, "vgpu_profile", "24 GB"),
        ({"vgpu_profile": "A10-2C"}, "vgpu_profile", "starts at 4"),
        ({"vgpu_profile": "A10-2B"}, "vgpu_profile", "C and Q"),
        ({"vgpu_manager_image": None}, "vgpu_manager_image", "publishes no"),
        ({"vgpu_manager_image": "manager"}, "vgpu_manager_image", "tag"),
        ({"workload": "container"}, "vgpu_profile", "vm-vgpu"),
    ],
)
def test_a_bad_vgpu_pool_is_refused(settings, key, phrase):
    assert_refused(hosts(**settings), key, phrase)


def test_a_vms_licence_is_a_secret_that_its_snippet_attaches():
    program = hosts(kubevirt={"vgpu_license": {"client_token": "very-private"}})
    result = testing.run(program)
    snippets = program.kubevirt.vm_snippets
    name = result.one("Secret").inputs["metadata"]["name"]
    assert [pool for pool, snippet in snippets.items() if name in json.dumps(snippet)] == ["vgpu"]
    assert "very-private" not in repr((result, result.report))


@pytest.mark.parametrize(
    ("given", "is_nls"),
    [
        ({"client_token": "very-private"}, True),
        ({"kind": "legacy", "gridd_conf": "very-private"}, False),
    ],
)
def test_a_guests_licence_reaches_the_driver_as_a_secret(given, is_nls):
    result = testing.run(guests(given))
    licensing = result.one("NVIDIADriver").inputs["spec"]["licensingConfig"]
    assert licensing["secretName"] == result.one("Secret").inputs["metadata"]["name"]
    assert licensing.get("nlsEnabled", True) is is_nls  # An NVIDIADriver defaults to NLS.
    assert "very-private" not in repr((result, result.report))
    assert result.findings == []


@pytest.mark.parametrize(
    ("values", "key"),
    [({}, "driver.repository"), ({"driver": {"repository": "host.test/nvidia"}}, "driver.version")],
)
def test_a_licence_for_a_public_driver_is_a_warning(values, key):
    findings = testing.run(guests({"secret": "my.licence"}, values)).findings
    assert summary(findings) == [("vgpu-license-unused", "warning", key)]


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"client_token": "very-private", "secret": "mine"},
        {"gridd_conf": "very-private"},
        {"kind": "legacy", "client_token": "very-private"},
        {"client_token": ["very-private"]},
        {"client_tokn": "very-private"},
        {"secret": "very-private=="},
        "very-private",
    ],
)
def test_a_bad_licence_is_refused_without_being_shown(given):
    result = testing.run(guests(given), raise_on_refusal=False)
    assert [finding.key.partition(".")[0] for finding in result.errors] == ["vgpu_license"]
    assert "very-private" not in str(result.errors)


@pytest.mark.parametrize("os", [None, "ubuntu 24.04"])
def test_a_host_that_may_offer_nothing_is_refused(os):
    assert summary(refusal(hosts(os=os))) == [(UNSUPPORTED, "error", "os")]
    assert testing.run(hosts(os=os, waive=[f"{UNSUPPORTED}:vgpu"])).findings == []


def test_such_a_host_only_draws_a_warning_once_it_is_deployed():
    deployed = testing.run(hosts(os=None, waive=[UNSUPPORTED]))
    result = testing.run(hosts(os=None), against=deployed)
    assert summary(result.findings) == [(UNSUPPORTED, "warning", "os")]


def test_a_deployed_pool_that_becomes_such_a_host_is_refused():
    whole = hosts(os=None, workload="vm-passthrough", vgpu_profile=None, vgpu_manager_image=None)
    for before in (whole, hosts()):
        result = testing.run(hosts(os=None), against=testing.run(before), raise_on_refusal=False)
        assert [it.rule for it in result.errors] == [UNSUPPORTED]
