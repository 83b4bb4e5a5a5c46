"""What NVIDIA's own charts render when a registry is set."""

import json
import os
import re
import subprocess

import pytest
import yaml

from gpufleet import DevicePluginRelease, GpuOperatorRelease, Pool, testing
from gpufleet.core.catalog.platforms import PLATFORMS
from sandbox import tools

pytestmark = pytest.mark.sandbox

MIRROR = "mirror.test:5000/gpu"
HOOKS_ON = {"operator": {"upgradeCRD": True, "cleanupCRD": True}, "dcgm": {"enabled": True}}


def rendered(variable, program):
    if not (chart := os.environ.get(variable)):
        pytest.skip(f"{variable} does not name a copy of NVIDIA's chart")
    values = json.dumps(testing.run(program).one("Release").inputs["values"])
    command = [tools.installed() / "bin/helm", "template", chart, "--namespace=gpu", "--values=-"]
    return subprocess.check_output(command, input=values, text=True, env={})


def assert_only_the_mirror(text):
    objects = [item for item in yaml.safe_load_all(text) if item]
    references = re.findall(r'"(?:repository|image)": "([^"]*[./][^"]*)"', json.dumps(objects))
    assert references
    assert [name for name in references if not name.startswith(f"{MIRROR}/")] == []
    assert re.findall(r"(?:nvcr|k8s|docker|quay|ghcr|gcr)\.io/(?:nvidia|nfd)/", text) == []
    for item in objects:
        if item["kind"] in ("Deployment", "DaemonSet", "Job"):
            assert item["spec"]["template"]["spec"]["imagePullSecrets"] == [{"name": "mine"}]
    return {item["kind"] for item in objects}


@pytest.mark.parametrize("platform", sorted(PLATFORMS.keys() - {"openshift"}))
def test_the_operators_chart_names_no_other_registry(platform):
    def program():
        pools = [Pool("a", platform, gpu="L4")]
        mirror = {"registry": MIRROR, "image_pull_secrets": ["mine"]}
        GpuOperatorRelease("gpu", pools=pools, context="c", values=HOOKS_ON, **mirror)

    kinds = assert_only_the_mirror(rendered("GPUFLEET_CHART", program))
    assert kinds >= {"ClusterPolicy", "DaemonSet", "Deployment", "Job"}


def test_the_plugins_chart_names_no_other_registry():
    def program():
        pools = [Pool("t", "talos", os="talos v1.12.6")]
        DevicePluginRelease(
            "plugin", pools=pools, context="c", registry=MIRROR, image_pull_secrets=["mine"]
        )

    assert "DaemonSet" in assert_only_the_mirror(rendered("GPUFLEET_PLUGIN_CHART", program))
