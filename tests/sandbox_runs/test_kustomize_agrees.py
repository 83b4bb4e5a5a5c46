"""Our build of an overlay, against the Kustomize inside kubectl."""

import subprocess

import pytest
import yaml

from gpufleet.core.inputs.files import Files
from gpufleet.core.inputs.gathering import gather
from sandbox import tools
from support import write_tree
from support.gitops import BAD, OFF, flux, flux_patch

pytestmark = pytest.mark.sandbox

VALUES = {**BAD, "gfd": {"env": [{"name": "a"}, {"name": "b"}]}}
RELEASE = {**flux(values=VALUES), "metadata": {"name": "gpu-operator", "labels": {"tier": "gpu"}}}
OTHER_NAME = {**flux_patch(OFF), "metadata": {"name": "unused"}}


def inline(patch, **target):
    return {"patch": yaml.safe_dump(patch), **({"target": target} if target else {})}


def operations(*steps):
    listed = [
        {"op": op, "path": f"/spec/values/{path}", "value": value} for op, path, value in steps
    ]
    return inline(listed, kind="HelmRelease")


OVERLAYS = {
    "a list is replaced": {"patches": [inline(flux_patch({"gfd": {"env": [{"name": "c"}]}}))]},
    "null deletes": {"patches": [inline(flux_patch({"driver": None}))]},
    "$patch": {"patches": [inline(flux_patch({"gfd": {"$patch": "replace", "enabled": True}}))]},
    "a pattern": {"patches": [inline(OTHER_NAME, name="gpu-.*")]},
    "a part of the name": {"patches": [inline(OTHER_NAME, name="gpu")]},
    "a label": {"patches": [inline(OTHER_NAME, labelSelector="tier=gpu,!other")]},
    "another label": {"patches": [inline(OTHER_NAME, labelSelector="tier!=gpu")]},
    "the base's label": {"patches": [inline(OTHER_NAME, labelSelector="site=a")]},
    "the base's prefix": {"patches": [inline(OTHER_NAME, name="p-gpu-operator")]},
    "the base's namespace": {"patches": [inline(OTHER_NAME, namespace="gpu")]},
    "another namespace": {"patches": [inline(OTHER_NAME, namespace="web")]},
    "operations": {
        "patches": [
            operations(
                ("add", "gfd/env/-", {"name": "c"}),
                ("remove", "gfd/env/0", None),
                ("replace", "driver/version", "580.173.02"),
            )
        ]
    },
    "a component comes before the patches": {
        "components": ["../component"],
        "patches": [operations(("replace", "driver/enabled", "last"))],
    },
    "the order of the lists of patches": {
        "patches": [operations(("replace", "driver/enabled", "last"))],
        "patchesStrategicMerge": [yaml.safe_dump(flux_patch(OFF))],
    },
}


@pytest.mark.parametrize("name", OVERLAYS)
def test_an_overlay_gives_the_values_that_kustomize_gives(tmp_path, name):
    component = {"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component"}
    files = {
        "base/release.yaml": RELEASE,
        "base/kustomization.yaml": {
            "resources": ["release.yaml"],
            "namePrefix": "p-",
            "namespace": "gpu",
            "labels": [{"pairs": {"site": "a"}}],
        },
        "component/kustomization.yaml": {**component, "patches": [inline(flux_patch(OFF))]},
        "overlay/kustomization.yaml": {"resources": ["../base"], **OVERLAYS[name]},
    }
    write_tree(tmp_path, files)
    command = [tools.installed() / "bin/kubectl", "kustomize", tmp_path / "overlay"]
    built = subprocess.run(command, capture_output=True, text=True, env={}, check=True).stdout
    (tmp_path / ".git").mkdir()  # The base lies beside the folder that is checked.
    (release,) = gather([str(tmp_path / "overlay")], Files()).releases
    assert release.values == yaml.safe_load(built)["spec"]["values"]
