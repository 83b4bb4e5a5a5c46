import json

import pytest

from gpufleet import DevicePluginRelease, GpuOperatorRelease, Pool, testing
from gpufleet.core.catalog.platforms import PLATFORMS
from gpufleet.core.chart.lines import DEFAULT_VERSION
from gpufleet.core.chart.values import ChartValues
from support import assert_refused

MIRROR = "mirror.test:5000/gpu"
LOGIN = {"username": "robot", "password": "very-private"}


def operator(platform="kubeadm", **settings):
    pools = [Pool("a", platform, gpu="L4")]
    return lambda: GpuOperatorRelease("gpu", pools=pools, context="prod", **settings)


def texts_under(key, value):
    if isinstance(value, dict):
        if isinstance(value.get(key), str):
            yield value[key]
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from texts_under(key, item)


@pytest.mark.parametrize("platform", sorted(PLATFORMS.keys() - {"openshift"}))
def test_every_image_moves_on_every_platform(platform):
    result = testing.run(operator(platform, registry=MIRROR, image_pull_secrets=["mine"]))
    values = ChartValues(result.values, DEFAULT_VERSION)
    repositories = [values.get(key) for key in values.keys if key.endswith(".repository")]
    repositories += texts_under("repository", [resource.inputs for resource in result.resources])
    for daemonset in result.of_type("DaemonSet"):
        pod = daemonset.inputs["spec"]["template"]["spec"]
        assert pod["imagePullSecrets"] == [{"name": "mine"}]
        # An image that is never pulled is one that the node's own image holds.
        containers = (*pod["containers"], *pod.get("initContainers", []))
        repositories += [c["image"] for c in containers if c.get("imagePullPolicy") != "Never"]
    assert {name.startswith(f"{MIRROR}/") for name in repositories if name} == {True}
    for driver in result.of_type("NVIDIADriver"):
        assert driver.inputs["spec"]["imagePullSecrets"] == ["mine"]
    assert result.errors == []


def test_a_login_becomes_a_pull_secret_that_exists_before_the_release():
    result = testing.run(operator(registry=MIRROR, registry_login=LOGIN))
    secret = result.one("Secret")
    assert secret.inputs["type"] == "kubernetes.io/dockerconfigjson"
    assert secret.inputs["stringData"] == testing.SECRET
    assert secret.name in result.one("Release").depends_on
    assert result.values["operator"]["imagePullSecrets"] == [secret.inputs["metadata"]["name"]]
    assert "very-private" not in json.dumps([resource.inputs for resource in result.resources])


def test_the_standalone_plugin_moves_too():
    pools = [Pool("t", "talos", os="talos v1.12.6")]
    result = testing.run(
        lambda: DevicePluginRelease(
            "plugin", pools=pools, context="prod", registry=MIRROR, image_pull_secrets=["mine"]
        )
    )
    values = result.one("Release").inputs["values"]
    assert values["image"]["repository"] == f"{MIRROR}/nvidia/k8s-device-plugin"
    assert values["imagePullSecrets"] == [{"name": "mine"}]


@pytest.mark.parametrize(
    ("settings", "phrase"),
    [
        ({"registry": "https://mirror.test"}, "no scheme"),
        ({"registry": "mirror"}, "'mirror' is not a registry"),
        ({"registry": "robot:very-private@mirror.test"}, "registry_login"),
        ({"registry_login": LOGIN}, "Set registry"),
    ],
)
def test_a_bad_registry_is_refused(settings, phrase):
    assert_refused(operator(**settings), "registry", phrase)
    assert "very-private" not in str(testing.run(operator(**settings), raise_on_refusal=False))
