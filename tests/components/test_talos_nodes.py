"""A Talos pool neither reboots its nodes nor takes their extensions away, unless it is told to."""

import pulumi
import pytest

from gpufleet import GpuOperatorRelease, TalosGpuPatches, testing
from gpufleet.talos.schematic import Schematic
from support import refusal

CLIENT = {"ca_certificate": "ca", "client_certificate": "crt", "client_key": "key"}
BASE = "machine: {type: worker}"
FORMER_DEFAULT = "staged_if_needing_reboot"
MAY_REBOOT = ["reboot", "auto", FORMER_DEFAULT]
WITH_ISCSI = Schematic(extensions=("siderolabs/iscsi-tools",)).id
EDITS = {
    "patches": {"labels": {"team": "ml"}},
    "base": {"base": "machine: {type: worker, env: {A: b}}"},
    "endpoint": {"endpoint": "192.0.2.9"},
    "credentials": {"client_configuration": CLIENT | {"client_key": "renewed"}},
    "address": {"address": "192.0.2.2"},
    "name": {"name": "renamed"},
}


def pool(base=BASE, address="192.0.2.1", name="first", **settings):
    node = {"address": address, "base_configuration": base, "name": name}
    usual = {"talos_version": "v1.13.7", "gpu": "L4", "client_configuration": CLIENT}
    return lambda: TalosGpuPatches("gpu", **usual | {"nodes": [node]} | settings)


def deployed(**settings):
    """What `pulumi stack export --show-secrets` gives. The provider fills in the endpoint."""
    result = testing.run(pool(**settings))
    ((urn, outputs),) = result.components.items()
    apply = result.one("ConfigurationApply")
    shown = apply.inputs | {
        "endpoint": apply.inputs["node"],
        "machineConfigurationInput": BASE,
        "clientConfiguration": {
            "caCertificate": "ca",
            "clientCertificate": "crt",
            "clientKey": "key",
        },
    }
    child = f"{urn.rpartition('::')[0]}${apply.type}::{apply.name}"
    resources = [{"urn": urn, "outputs": outputs}, {"urn": child, "outputs": shown}]
    return {"deployment": {"resources": resources}}


def mode_of(result):
    return result.one("ConfigurationApply").inputs["applyMode"]


def test_a_new_pool_cannot_reboot_a_node():
    assert mode_of(testing.run(pool())) == "no_reboot"


def test_the_former_default_stays_while_nothing_is_applied():
    result = testing.run(pool(), against=deployed(apply_mode=FORMER_DEFAULT))
    assert (mode_of(result), result.impact) == (FORMER_DEFAULT, [])


@pytest.mark.parametrize("edit", EDITS)
def test_the_former_default_goes_with_any_edit(edit):
    result = testing.run(pool(**EDITS[edit]), against=deployed(apply_mode=FORMER_DEFAULT))
    assert (mode_of(result), result.impact) == ("no_reboot", [])


def test_the_former_default_goes_if_the_state_hides_what_was_applied():
    hidden = testing.run(pool(apply_mode=FORMER_DEFAULT))
    assert mode_of(testing.run(pool(), against=hidden)) == "no_reboot"


@pytest.mark.parametrize("mode", MAY_REBOOT)
@pytest.mark.parametrize("edit", EDITS)
def test_protection_stops_any_apply_in_a_mode_that_can_reboot(mode, edit):
    program = pool(apply_mode=mode, protect_workloads=True, **EDITS[edit])
    result = testing.run(program, against=deployed(apply_mode=mode), raise_on_refusal=False)
    assert [it.effect for it in result.impact] == ["rolls-nodes"]
    assert [mode in it.message for it in result.errors] == [True]


@pytest.mark.parametrize("mode", [*MAY_REBOOT, "no_reboot", "staged"])
def test_a_new_mode_is_an_apply_too(mode):
    program = pool(apply_mode=mode)
    assert testing.run(program, against=deployed(apply_mode=mode)).impact == []
    assert testing.run(program, against=testing.run(program)).impact == []
    impact = testing.run(program, against=deployed()).impact
    assert [it.effect for it in impact] == ["rolls-nodes"] * (mode in MAY_REBOOT)


def installing(image):
    return f"machine: {{token: hunter2, install: {{image: '{image}'}}}}"


@pytest.mark.parametrize("wrap", [str, pulumi.Output.secret])
@pytest.mark.parametrize(
    "image",
    [
        f"factory.talos.dev/metal-installer/{WITH_ISCSI}:v1.13.7",
        f"factory.talos.dev/installer/{WITH_ISCSI}:v1.12.6",
        f"mirror.example/talos/{WITH_ISCSI}:v1.13.7",
        "registry.example/built-with-imager:v1.13.7",
    ],
)
def test_an_image_of_ones_own_is_refused_until_its_extensions_are_stated(image, wrap):
    def program(**settings):
        return lambda: pool(wrap(installing(image)), **settings)()

    (finding,) = refusal(program())
    assert (finding.rule, finding.key) == ("extensions-unstated", "extra_extensions")
    assert "hunter2" not in str(finding)
    for answer in ({"extra_extensions": ["siderolabs/iscsi-tools"]}, {"extra_extensions": []}):
        assert testing.run(program(**answer)).findings == []
    assert testing.run(program(waive=[finding.rule])).findings == []


def test_an_image_that_has_nothing_to_lose_needs_no_statement():
    ours = testing.run(lambda: pulumi.export("it", pool()().installer_image)).outputs["it"]
    plain = f"factory.talos.dev/metal-installer/{Schematic().id}:v1.12.6"
    for image in (ours, plain, "ghcr.io/siderolabs/installer:v1.13.7", ""):
        assert testing.run(pool(installing(image))).findings == []


def eight_gpus_but(missing):
    row = "hardware   PCIDevice   0000:0{}:00.0   1   Display controller   NVIDIA Corporation\n"
    return "".join(map(row.format, range(8 - missing)))


@pytest.mark.parametrize(
    "settings",
    [
        {"gpu": "H100"},
        {"gpu": "B300"},
        {"gpu": None, "pci_ids": ["10de:2330"]},
        {"gpu": "H200", "pci_devices": eight_gpus_but(0)},
    ],
)
def test_a_gpu_that_may_sit_on_an_nvswitch_board_needs_a_word_on_the_fabric_manager(settings):
    (finding,) = refusal(pool(**settings))
    assert (finding.rule, finding.key) == ("fabric-manager-unstated", "fabric_manager")
    for is_needed in (True, False):
        schematic = testing.run(pool(**settings, fabric_manager=is_needed)).one("Schematic")
        assert ("fabricmanager" in schematic.inputs["schematic"]) == is_needed

    def waived_by_the_release():
        GpuOperatorRelease("gpu", pools=[pool(**settings)()], context="c", waive=[finding.rule])

    assert testing.run(waived_by_the_release).errors == []


@pytest.mark.parametrize(
    "settings",
    [
        {"gpu": "H100", "pci_ids": ["10de:2331"]},
        {"gpu": None, "pci_ids": ["10de:233b"]},
        {"gpu": "H100", "pci_devices": eight_gpus_but(4)},
        {"gpu": "H100", "mode": "passthrough", "pci_addresses": ["01:00.0"]},
    ],
)
def test_a_pool_that_shows_that_it_needs_no_fabric_manager_is_not_asked(settings):
    assert testing.run(pool(**settings)).findings == []
