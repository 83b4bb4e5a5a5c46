"""Talos 1.14, whose configuration has two forms, and the lines after it."""

import pulumi
import pytest

from gpufleet import GpuOperatorRelease, Pool, TalosGpuPatches, testing
from gpufleet.core import yaml_text
from gpufleet.talos import merging
from gpufleet.talos.schematic import Schematic
from support import assert_refused, refusal, summary
from support.fake_cluster import FakeCluster, preview

CLIENT = {"ca_certificate": "ca", "client_certificate": "crt", "client_key": "key"}
PLAIN_IMAGE = f"factory.talos.dev/metal-installer/{Schematic().id}:v1.14.0"
UPGRADED = """
machine:
  install: {disk: /dev/sda}
  kubelet: {image: "ghcr.io/siderolabs/kubelet:v1.35.0"}
---
{apiVersion: v1alpha1, kind: HostnameConfig, auto: stable}
"""
INSTALLER = f"""
---
apiVersion: v1alpha1
kind: UnattendedInstallConfig
installer: {{image: "{PLAIN_IMAGE}"}}
provisioning: {{diskSelector: {{match: 'disk.dev_path == "/dev/sda"'}}, wipe: false}}
"""
WITHOUT_DISK = """
machine: {type: worker, token: hunter2}
---
{apiVersion: v1alpha1, kind: KubeNodeConfig, labels: {rack: "010"}}
---
apiVersion: v1alpha1
kind: KubeletConfig
image: ghcr.io/siderolabs/kubelet:v1.35.0
config: {maxPods: 200}
"""
GENERATED = WITHOUT_DISK + INSTALLER
TAINT = {"key": "gpu", "value": "1", "effect": "NoSchedule"}
MODULES = ["nvidia", "nvidia_uvm", "nvidia_drm", "nvidia_modeset"]


def pool(*bases, version="v1.14.0", **settings):
    nodes = [{"address": f"node-{n}", "base_configuration": it} for n, it in enumerate(bases)]
    settings |= {"nodes": nodes, "client_configuration": CLIENT} if nodes else {}
    usual = {"talos_version": version, "gpu": "L4", "taints": ["gpu=1:NoSchedule"]}
    return TalosGpuPatches("gpu", **usual | settings)


def served(*bases, **settings):
    return lambda: GpuOperatorRelease("op", pools=[pool(*bases, **settings)], context="c")


def made(*bases, **settings):
    built = []
    testing.run(lambda: built.append(pool(*bases, **settings)))
    return built[0]


def sent_by(program):
    """The configuration and the patches that the provider gets, for each node."""
    sent = {}

    class Recording(testing.Mocks):
        def new_resource(self, args):
            if secret := args.inputs.get("machineConfigurationInput"):
                sent[args.inputs["node"]] = secret["value"], args.inputs["configPatches"]
            return super().new_resource(args)

    assert testing.run(program, mocks=Recording()).findings == []
    return [sent[node] for node in sorted(sent)]


def by_kind(*texts):
    documents = yaml_text.load_all("---\n".join(texts))
    return {it.get("name") or it.get("kind", "v1alpha1"): it for it in documents}


def test_1_14_has_the_extensions_and_the_values_of_1_13():
    assert made().schematic == made(version="v1.13.7").schematic
    result = testing.run(served())
    assert (result.findings, result.values) == ([], testing.run(served(version="v1.13.7")).values)


def test_the_patches_of_1_14_are_documents_that_leave_the_installer_alone():
    component = made()
    documents = by_kind(*component.patches)
    assert [*documents] == [*MODULES, "KubeNodeConfig", "KubeletConfig"]
    assert documents["KubeNodeConfig"]["labels"] == {"gpufleet.io/pool": "gpu"}
    assert "taints" not in documents["KubeNodeConfig"]
    assert documents["KubeletConfig"]["config"] == {"registerWithTaints": [TAINT]}
    assert any("installer.image" in note for note in component.notes)


def test_a_patch_of_the_installer_repeats_its_disk_selector():
    component = made(GENERATED)
    installer = by_kind(*component.patches)["UnattendedInstallConfig"]
    assert installer["installer"] == {"image": component.installer_image}
    assert installer["provisioning"] == {"diskSelector": {"match": 'disk.dev_path == "/dev/sda"'}}


@pytest.mark.parametrize("wrap", [str, pulumi.Output.secret])
def test_each_node_is_patched_in_the_form_of_its_own_base(wrap):
    upgraded, (text, patches) = sent_by(lambda: pool(wrap(UPGRADED), wrap(GENERATED)))
    before = [it.replace("v1.13.7", "v1.14.0") for it in made(version="v1.13.7").patches]
    assert upgraded == (UPGRADED, before)

    # The provider cannot decode these documents, and does not try to if it has no patches.
    assert patches == []
    documents = by_kind(text)
    assert documents["v1alpha1"] == {"machine": {"type": "worker", "token": "hunter2"}}
    assert documents["KubeNodeConfig"]["labels"] == {"rack": "010", "gpufleet.io/pool": "gpu"}
    assert documents["KubeletConfig"]["config"] == {"maxPods": 200, "registerWithTaints": [TAINT]}
    assert documents["UnattendedInstallConfig"]["installer"]["image"] == made().installer_image
    assert documents["UnattendedInstallConfig"]["provisioning"]["wipe"] is False
    assert documents.keys() > {*MODULES}


def test_a_merged_configuration_stays_secret():
    result = testing.run(lambda: pool(GENERATED))
    assert "hunter2" not in repr((result.resources, result.components, result.report.files))


def test_a_base_that_has_moved_one_section_keeps_the_others_in_place():
    base = UPGRADED + "---\n{apiVersion: v1alpha1, kind: KubeNodeConfig}"
    ((text, _),) = sent_by(lambda: pool(base))
    documents = by_kind(text)
    assert documents["v1alpha1"]["machine"].keys() == {"install", "kubelet"}
    assert documents["v1alpha1"]["machine"]["install"]["image"] == made().installer_image
    assert documents["KubeNodeConfig"]["labels"] == {"gpufleet.io/pool": "gpu"}
    assert "KubeletConfig" not in documents


def test_a_base_that_names_no_disk_gets_no_installer():
    ((text, _),) = sent_by(lambda: pool(WITHOUT_DISK))
    assert "install" not in text.lower()


def test_merging_keeps_each_scalar_and_leaves_an_alias_as_it_was():
    base = "a: &x {list: [0000:01:00.0], mode: 0o644, text: '1'}\nb: *x\nc: {<<: *x}\n---\n"
    text = merging.patched(base, ["a: {list: ['1e3']}", "c: {list: [more]}"])
    first = {"list": ["0000:01:00.0"], "mode": 0o644, "text": "1"}
    a, c = (first | {"list": ["0000:01:00.0", last]} for last in ("1e3", "more"))
    assert yaml_text.load_all(text) == [{"a": a, "b": first, "c": c}]


@pytest.mark.parametrize(
    ("base", "rule"),
    [
        (GENERATED.replace(Schematic().id, "f" * 64), "extensions-unstated"),
        (GENERATED.replace("metal-installer", "aws-installer"), "invalid-setting"),
        (GENERATED + "---\n{kind: KernelModuleConfig, name: nvidia}", "invalid-setting"),
    ],
    ids=["extensions", "platform", "patched-before"],
)
def test_the_checks_of_a_base_read_its_documents(base, rule):
    assert [it.rule for it in refusal(lambda: pool(base))] == [rule]


def running(talos, kubelet):
    info = {"osImage": f"Talos ({talos})", "kubeletVersion": kubelet}
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node-0"}}
    return FakeCluster([]).add({**node, "status": {"nodeInfo": info}})


@pytest.mark.parametrize(
    ("talos", "kubelet", "phrases"),
    [
        ("v1.14.0", "v1.35.0", []),
        ("v1.14.0", "v1.36.1", ["image of its KubeletConfig"]),
        ("v1.13.7", "v1.35.0", ["Talos v1.13.7 does not read"]),
    ],
)
def test_a_base_of_documents_is_compared_with_the_running_node(talos, kubelet, phrases):
    found = preview(served(GENERATED), None, running(talos, kubelet)).errors
    assert all(phrase in str(it) for it, phrase in zip(found, phrases, strict=True))


def test_what_a_line_cannot_take_is_refused():
    assert_refused(lambda: pool(GENERATED, version="v1.13.7"), "nodes", "KubeNodeConfig")
    assert_refused(lambda: pool(version="v1.13.7", base_format="multi-document"), "base_format")
    assert_refused(lambda: pool(UPGRADED, apply_mode="reboot"), "apply_mode", "refuses")


@pytest.mark.parametrize(("mode", "effects"), [(None, []), ("auto", ["rolls-nodes"])])
def test_the_step_to_1_14_disturbs_a_node_only_in_a_mode_that_can_reboot(mode, effects):
    before = testing.run(served(UPGRADED, version="v1.13.7", apply_mode=mode))
    after = testing.run(served(UPGRADED, apply_mode=mode), against=before)
    assert (after.findings, [it.effect for it in after.impact]) == ([], effects)


def test_patches_that_the_user_applies_change_their_form_only_on_request():
    before = testing.run(served(version="v1.13.7"))
    unstated = testing.run(served(), against=before, raise_on_refusal=False)
    assert summary(unstated.findings) == [("base-format-unstated", "error", "base_format")]
    for form in ("v1alpha1", "multi-document"):
        after = testing.run(served(base_format=form), against=before)
        assert (after.findings, after.impact) == ([], [])
    assert made(base_format="v1alpha1").patches == made(UPGRADED).patches
    assert testing.run(served(), against=testing.run(served())).findings == []


def test_a_newer_line_is_treated_as_1_14_with_one_warning():
    assert made(version="v1.15.0").patches == made().patches
    assert made(version="v2.0.0-rc.1").installer_image.endswith(":v2.0.0-rc.1")
    expected = [("unknown-talos-version", "warning", "talos_version")]
    for program in (served(version="v1.15.0"), lambda: pool(version="v1.15.0")):
        assert summary(testing.run(program).findings) == expected
    assert testing.run(served(version="v1.15.0", waive=[expected[0][0]])).findings == []


@pytest.mark.parametrize(
    ("os", "rules"),
    [("talos", []), ("talos v1.14.9", []), ("talos v1.15", ["unknown-talos-version"])],
)
def test_a_described_pool_is_judged_alike(os, rules):
    result = testing.run(
        lambda: GpuOperatorRelease("op", pools=[Pool("a", "talos", os=os)], context="c")
    )
    assert [it.rule for it in result.findings] == rules
