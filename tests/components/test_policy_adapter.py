import pytest

from gpufleet import GpuPolicyAdapter, testing
from gpufleet.core.findings import Problems
from gpufleet.core.kube.images import Image
from gpufleet.core.values import lookup
from gpufleet.policy_adapter import opni
from support import assert_refused, refusal, summary

RKE2 = {"kubernetes_provider": "rke2", "container_runtime": "containerd"}
DIGEST = "sha256:" + "ab" * 32
MANIFEST = """
apiVersion: opni.io/v1beta1
kind: GpuPolicyAdapter
metadata: {name: old}
spec:
  kubernetesProvider: k3s
  containerRuntime: containerd
  images:
    driver: mirror.test/vgpu-guest:580.95.02
    devicePlugin: mirror.test/plugin:v1
    initContainer: mirror.test/cuda:11
  vgpu: {licenseConfigMap: licence, licenseServerKind: legacy}
  template:
    dcgm: {enabled: true}
    psp: {enabled: true}
  replicas: 2
"""


def adapter(**settings):
    return lambda: GpuPolicyAdapter("gpu", context="prod", **settings)


@pytest.mark.parametrize(
    ("provider", "runtime", "platform", "warnings"),
    [
        ("k3s", "containerd", "k3s", []),
        ("rke2", "containerd", "rke2", []),
        ("rke", "docker", "rke", ["docker-unsupported"]),
        ("none", "containerd", "kubeadm", []),
        ("none", "crio", "kubeadm", []),
        ("k3s", "docker", "kubeadm", ["docker-unsupported"]),
    ],
)
def test_provider_and_runtime_choose_the_platform(provider, runtime, platform, warnings):
    result = testing.run(adapter(kubernetes_provider=provider, container_runtime=runtime))
    assert [pool.platform.name for pool in result.pools] == [platform]
    assert [finding.rule for finding in result.findings] == warnings


def test_without_pools_the_driver_goes_to_every_gpu_node():
    driver = testing.run(adapter(**RKE2)).one("NVIDIADriver").inputs["spec"]
    assert driver["nodeSelector"] == {"nvidia.com/gpu.present": "true"}


def test_auto_asks_for_values_where_there_is_no_cluster():
    assert [finding.key for finding in refusal(adapter())] == list(RKE2)


def node(name, kubelet, runtime="containerd://2.1.4"):
    info = {"kubeletVersion": kubelet, "containerRuntimeVersion": runtime}
    return {"metadata": {"name": name, "labels": {}}, "status": {"nodeInfo": info}}


@pytest.mark.parametrize(
    ("detect", "nodes", "expected"),
    [
        (opni.detect_provider, [node("a", "v1.34.1+k3s1")], "k3s"),
        (opni.detect_provider, [node("a", "v1.34.1+rke2r1"), node("new", "")], "rke2"),
        (opni.detect_provider, [node("a", "v1.34.1")], "none"),
        (opni.detect_runtime, [node("a", "v1.34.1", "cri-o://1.34.0")], "crio"),
        (opni.detect_runtime, [node("a", "v1.34.1", "docker://27.1.1")], "docker"),
    ],
)
def test_auto_reads_the_nodes(detect, nodes, expected):
    assert detect(nodes, Problems("test")) == expected


@pytest.mark.parametrize(
    ("nodes", "phrase"),
    [
        ([], "no node says"),
        ([node("a", "v1.34.1+k3s1"), node("b", "v1.34.1+rke2r1")], "a runs k3s, b runs rke2"),
        ([node("a", "v1.34.1+k0s")], "a runs k0s"),
    ],
)
def test_auto_stops_and_names_the_setting_when_it_cannot_tell(nodes, phrase):
    problems = Problems("test")
    assert opni.detect_provider(nodes, problems) is None
    (finding,) = problems.findings
    assert phrase in finding.message
    assert "Set kubernetes_provider" in finding.fix


@pytest.mark.parametrize(
    ("reference", "parts"),
    [
        ("host.test:5000/a/b/name:v1", ("host.test:5000/a/b", "name", "v1")),
        (f"host.test:5000/name@{DIGEST}", ("host.test:5000", "name", DIGEST)),
        (f"localhost/name:v1@{DIGEST}", ("localhost", "name", DIGEST)),
        ("team/name:v1", ("docker.io/team", "name", "v1")),
    ],
)
def test_a_reference_is_split_as_the_chart_takes_it(reference, parts):
    assert Image.parse(reference) == parts


def test_each_image_is_used_or_warned_about():
    images = {name: f"host.test:5000/x/{name}:580.95.05" for name in opni.IMAGE_SECTIONS}
    result = testing.run(adapter(**RKE2, images=images, template={"dcgm": {"enabled": True}}))
    assert len(images) == 10
    for name, section in opni.IMAGE_SECTIONS.items():
        if section:
            used = "{repository}/{image}:{version}".format(**lookup(result.values, section))
            assert used == images[name]
    driver = result.one("NVIDIADriver").inputs["spec"]
    assert "{repository}/{image}:{version}".format(**driver) == images["driver"]
    assert driver["manager"]["image"] == "driver_manager"
    assert ("no-counterpart", "warning", "images.init_container") in summary(result.findings)


@pytest.mark.parametrize("name", [name for name, to in opni.IMAGE_SECTIONS.items() if to])
def test_any_image_can_be_a_digest(name):
    result = testing.run(adapter(**RKE2, images={name: f"host.test/x@{DIGEST}"}))
    assert DIGEST.endswith(lookup(result.values, opni.IMAGE_SECTIONS[name])["version"])


def test_a_template_overrides_and_is_then_checked():
    template = {"dcgmExporter": {"enabled": False}}
    assert (
        lookup(testing.run(adapter(**RKE2, template=template)).values, "dcgmExporter.enabled")
        is False
    )
    (finding, *_) = refusal(adapter(**RKE2, template={"devicePlugin": {"enabled": False}}))
    assert finding.key == "devicePlugin.enabled"


def test_a_manifest_is_translated_and_nothing_is_dropped_in_silence():
    result = testing.run(adapter(manifest=MANIFEST, images={"device_plugin": "other.test/p:v2"}))
    assert result.pools[0].platform.name == "k3s"
    assert result.values["devicePlugin"]["repository"] == "other.test"
    assert result.values["dcgm"]["enabled"] is True
    driver = result.one("NVIDIADriver").inputs["spec"]
    assert driver["image"] == "vgpu-guest"
    assert driver["licensingConfig"] == {"name": "licence", "nlsEnabled": False}
    assert {finding.key for finding in result.findings} == {
        "images.init_container",
        "manifest.spec.replicas",
        "template.psp",
    }


@pytest.mark.parametrize(
    ("settings", "key", "phrase"),
    [
        ({"kubernetes_provider": "rke3"}, "kubernetes_provider", "rke2"),
        ({"kubernetes_provider": "rke"}, "container_runtime", "docker"),
        ({"images": {"toolkit": "host.test:5000/toolkit"}}, "images.toolkit", "neither a tag"),
        ({"images": {"toolkit": "https://x/y:1"}}, "images.toolkit", "not an image reference"),
        ({"manifest": "kind: Pod"}, "manifest", "not a GpuPolicyAdapter"),
        ({"manifest": "a: ["}, "manifest", "not YAML"),
    ],
)
def test_bad_input_is_refused(settings, key, phrase):
    assert_refused(adapter(**{**RKE2, **settings}), key, phrase)


@pytest.mark.parametrize(
    ("name", "tag", "found"),
    [
        ("driver_manager", "v0.1.0", [("image-too-old", "error", "driver.manager.version")]),
        ("driver_manager", "v0.6.4", []),
        ("validator", "v1.8.2", [("image-too-old", "warning", "validator.version")]),
        ("gfd", "v0.4.1", [("image-too-old", "warning", "gfd.version")]),
        ("device_plugin", "v0.9.0-ubi8", [("image-too-old", "warning", "devicePlugin.version")]),
    ],
)
def test_images_from_opnis_time_are_too_old(name, tag, found):
    program = adapter(**RKE2, images={name: f"host.test/x:{tag}"})
    assert summary(testing.run(program, raise_on_refusal=False).findings) == found


def test_nothing_replaces_part_of_an_image_in_silence():
    images = {"validator": f"host.test/v@{DIGEST}", "driver": f"host.test/d@{DIGEST}"}
    result = testing.run(adapter(**RKE2, images=images, template={"validator": {"version": "v1"}}))
    assert (
        "{repository}/{image}:{version}".format(**result.values["validator"]) == images["validator"]
    )
    assert summary(result.findings) == [("no-counterpart", "warning", "template.validator.version")]
    pinned = adapter(**RKE2, images=images, pools={"a": {"driver_version": "580.173.02"}})
    assert_refused(pinned, "pools.a.driver_version", "images.driver")


def test_a_templates_variables_add_to_the_platforms():
    given = {"name": "CONTAINERD_SET_AS_DEFAULT", "value": "true"}
    result = testing.run(adapter(**RKE2, template={"toolkit": {"env": [given]}}))
    assert [item["name"] for item in result.values["toolkit"]["env"]] == [
        "CONTAINERD_SOCKET",
        given["name"],
    ]


def test_a_template_that_turns_the_driver_off_means_that_the_hosts_have_one():
    result = testing.run(adapter(**RKE2, template={"driver": {"enabled": False}}))
    assert result.of_type("NVIDIADriver") == []
    assert result.errors == []
