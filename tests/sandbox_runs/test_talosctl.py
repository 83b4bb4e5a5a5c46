"""The machine patches, judged by talosctl."""

import pytest

from gpufleet import TalosGpuPatches, testing
from gpufleet.core import yaml_text
from gpufleet.talos import merging
from sandbox import talosctl
from sandbox.tools import SandboxError

pytestmark = pytest.mark.sandbox

MODES = {
    "container": {"gpu": "H100", "fabric_manager": True},
    "passthrough": {"mode": "passthrough", "pci_addresses": ["0000:01:00.0", "0000:11:00.0"]},
}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return talosctl.generate(tmp_path_factory.mktemp("talos"))[1].read_text()


def patches(version="v1.12.6", mode="container", **settings):
    built = []
    testing.run(
        lambda: built.append(
            TalosGpuPatches("gpu", talos_version=version, **MODES[mode], **settings)
        )
    )
    return built[0].patches


@pytest.mark.parametrize("version", ["v1.12.6", "v1.13.7", "v1.14.0"])
@pytest.mark.parametrize("mode", MODES)
def test_the_patches_apply_and_pass_strict_validation(tmp_path, base, version, mode):
    labels = {"a": "true", "b": "1e3", "c": "010", "d": "null"}
    ours = patches(
        version, mode, labels=labels, taints=["gpu=1:NoSchedule"], base_format="v1alpha1"
    )
    documents = yaml_text.load_all(talosctl.patched(tmp_path, base, ours))
    machine = documents[0]["machine"]
    assert labels.items() <= machine["nodeLabels"].items()
    assert machine["install"]["image"].endswith(version)
    rebinds = [
        document["name"]
        for document in documents
        if document.get("kind") == "PCIDriverRebindConfig"
    ]
    assert rebinds == MODES[mode].get("pci_addresses", [])


def test_gpufleets_own_merge_gives_what_talosctl_gives(tmp_path, base):
    taken = {"labels": {"a": "true", "b": "010"}, "taints": ["gpu=1:NoSchedule"]}
    ours = patches("v1.13.7", "passthrough", **taken)
    before = talosctl.patched(tmp_path, base, patches(taints=["other:NoSchedule"]))
    merged = talosctl.patched(tmp_path, merging.patched(before, ours), ["machine: {}"])
    assert merged == talosctl.patched(tmp_path, before, ours)


def test_the_single_file_that_plan_writes_applies_too(tmp_path, base):
    assert "vfio-pci" in talosctl.patched(
        tmp_path, base, ["---\n".join(patches(mode="passthrough"))]
    )


@pytest.mark.parametrize(
    ("old", "new", "phrase"),
    [
        ("modules:", "module:", "module"),
        ("gpufleet.io/pool", "not a label", "not a label"),
        ("  install:\n", "  install:\n    extraKernelArgs: [iommu=pt]\n", "extraKernelArgs"),
    ],
)
def test_a_bad_patch_is_caught(tmp_path, base, old, new, phrase):
    with pytest.raises(SandboxError, match=phrase):
        talosctl.patched(tmp_path, base, [patches()[0].replace(old, new)])
