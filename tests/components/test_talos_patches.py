import pulumi
import pytest

from gpufleet import KubevirtPassthrough, Pool, TalosGpuPatches, testing
from gpufleet.core import yaml_text
from support import assert_refused, refusal

CLIENT = {"ca_certificate": "ca", "client_certificate": "crt", "client_key": "hunter2"}
NODE = {"address": "192.0.2.1", "base_configuration": "machine: {token: hunter2}\n"}
VMS = {"mode": "passthrough", "pci_addresses": ["0000:01:00.0"]}


def talos(name="gpu", **settings):
    return lambda: TalosGpuPatches(name, **{"talos_version": "v1.13.7", "gpu": "L4", **settings})


def made(**settings):
    built = []
    testing.run(lambda: built.append(talos(**settings)()))
    return built[0]


def documents(component):
    return [yaml_text.load_all(patch)[0] for patch in component.patches]


def test_container_mode_loads_the_driver_from_its_own_image():
    component = made(driver_branch="production")
    (patch,) = documents(component)
    schematic_id = "6698d6f136c5bb37ca8bb8482c9084305084da0a5ead1f4dcae760796f8ab3a2"
    assert component.installer_image == f"factory.talos.dev/metal-installer/{schematic_id}:v1.13.7"
    assert patch == {
        "machine": {
            "install": {"image": component.installer_image},
            "kernel": {
                "modules": [
                    {"name": n} for n in ("nvidia", "nvidia_uvm", "nvidia_drm", "nvidia_modeset")
                ]
            },
            "nodeLabels": {"gpufleet.io/pool": "gpu"},
        }
    }


def test_only_1_12_lowers_the_bpf_hardening():
    (patch,) = documents(made(talos_version="1.12.6"))
    assert patch["machine"]["sysctls"] == {"net.core.bpf_jit_harden": "1"}


def test_passthrough_rebinds_each_gpu_and_has_no_driver():
    component = made(**VMS)
    machine, rebind = documents(component)
    assert component.schematic == "customization:\n    extraKernelArgs:\n        - iommu=pt\n"
    assert machine["machine"]["nodeLabels"]["nvidia.com/gpu.workload.config"] == "vm-passthrough"
    assert (rebind["name"], rebind["targetDriver"]) == ("0000:01:00.0", "vfio-pci")
    assert "name: '0000:01:00.0'" in component.patches[1]


def test_an_old_gpu_gets_the_proprietary_modules():
    assert "siderolabs/nonfree-kmod-nvidia-lts" in made(gpu="P4").schematic


def test_taints_apply_at_registration_and_the_notes_say_so():
    component = made(taints=["gpu=true:NoSchedule"], labels={"size": "1e3", "spare": "no"})
    machine = documents(component)[0]["machine"]
    taint = {"key": "gpu", "value": "true", "effect": "NoSchedule"}
    assert machine["kubelet"] == {"extraConfig": {"registerWithTaints": [taint]}}
    assert "size: '1e3'" in component.patches[0]
    assert any("already registered" in note for note in component.notes)


def test_without_nodes_nothing_is_applied():
    assert [resource for resource in testing.run(talos()).resources if resource.custom] == []


def test_with_nodes_the_schematic_is_registered_first_and_secrets_stay_secret():
    def program():
        nodes = [NODE, {**NODE, "address": pulumi.Output.from_input("a; reboot"), "name": "second"}]
        pulumi.export("upgrade", talos(nodes=nodes, client_configuration=CLIENT)().upgrade_command)

    result = testing.run(program)
    assert [apply.name for apply in result.of_type("ConfigurationApply")] == [
        "gpu-192.0.2.1",
        "gpu-second",
    ]
    for apply in result.of_type("ConfigurationApply"):
        assert apply.depends_on == ("gpu-schematic",)
    assert "hunter2" not in repr(result)
    assert (
        "talosctl upgrade --nodes 192.0.2.1 --image factory.talos.dev/" in result.outputs["upgrade"]
    )
    assert " && talosctl upgrade --nodes 'a; reboot' " in result.outputs["upgrade"]


TWO_GPUS = "".join(
    f"hardware   PCIDevice   0000:0{n}:00.0   1   Display controller   NVIDIA Corporation\n"
    for n in "12"
)
NOCLOUD_IMAGE = f"factory.talos.dev/nocloud-installer-secureboot/{'a' * 64}"
NOCLOUD = {
    **NODE,
    "base_configuration": f"machine: {{install: {{image: {NOCLOUD_IMAGE}}}}}",
}
PATCHED = {**NODE, "base_configuration": "machine: {kernel: {modules: [{name: nvidia}]}}"}


@pytest.mark.parametrize(
    ("settings", "key", "phrase"),
    [
        ({"talos_version": "v1.13"}, "talos_version", "three numbers"),
        ({"talos_version": "v1.11.6"}, "talos_version", "1.12 or newer"),
        ({"talos_version": 1.13}, "talos_version", "quotes"),
        ({"gpu": None}, "gpu", "kernel modules"),
        ({"gpu": "P4", "kernel_modules": "open"}, "kernel_modules", "'proprietary'"),
        ({"gpu": "B200", "kernel_modules": "proprietary"}, "kernel_modules", "'open'"),
        ({"gpu": "V100", "driver_branch": "production"}, "driver_branch", "'lts'"),
        ({"mode": "passthrough"}, "pci_addresses", "none is given"),
        ({**VMS, "pci_addresses": ["banana"]}, "pci_addresses", "not a PCI address"),
        ({**VMS, "pci_addresses": [60.0]}, "pci_addresses.0", "quotes"),
        ({**VMS, "pci_devices": "nothing"}, "pci_devices", "not the table"),
        ({**VMS, "kernel_modules": "open"}, "kernel_modules", "no effect"),
        ({"pci_addresses": ["0000:01:00.0"]}, "pci_addresses", "no effect"),
        ({"extra_kernel_args": ["a b"]}, "extra_kernel_args", "one argument"),
        ({"extra_extensions": ["siderolabs/nonfree-kmod-nvidia-lts"]}, "extra_extensions", "clash"),
        ({"labels": {"node-role.kubernetes.io/gpu": ""}}, "labels", "never join"),
        ({**VMS, "pci_devices": TWO_GPUS}, "pci_addresses", "0000:02:00.0 would not be"),
        (
            {"nodes": [NOCLOUD], "client_configuration": CLIENT},
            "nodes",
            "'nocloud' and secure_boot to True",
        ),
        ({"nodes": [NODE]}, "client_configuration", "credentials"),
        ({"nodes": [NODE, NODE], "client_configuration": CLIENT}, "nodes", "twice"),
        (
            {"nodes": [{"adress": "a"}], "client_configuration": CLIENT},
            "nodes.0.adress",
            "'address'",
        ),
        ({"nodes": [PATCHED], "client_configuration": CLIENT}, "nodes", "already loads nvidia"),
    ],
)
def test_bad_settings_are_refused(settings, key, phrase):
    assert_refused(talos(**settings), key, phrase)


def test_a_node_in_two_pools_is_refused():
    both = [talos(name, nodes=[NODE], client_configuration=CLIENT) for name in "ab"]
    assert_refused(lambda: [make() for make in both], "nodes", "TalosGpuPatches 'a' already")


def kubevirt(*pools, **settings):
    return KubevirtPassthrough(
        "kv", pools=pools, **{"kubevirt_version": "v1.9.0", "context": "prod", **settings}
    )


def vm_pool(name="v", **settings):
    return Pool(name, "talos", workload="vm-passthrough", **settings)


def test_kubevirt_gets_one_unforced_patch_with_every_pools_devices():
    def program():
        cells = ("n", "hardware", "PCIDevice", "0000:01:00.0", "1", "Display controller")
        row = "   ".join([*cells, "", "NVIDIA Corporation", "AD102GL [L40S]"])
        from_table = talos("a", mode="passthrough", gpu=None, pci_devices=row)()
        component = kubevirt(
            from_table, vm_pool("b", gpu="T4"), vm_pool("c", gpu="T4"), Pool("d", "talos")
        )
        pulumi.export("vm", component.vm_snippets["a"])

    result = testing.run(program)
    patch = result.one("KubeVirtPatch").inputs
    devices = patch["spec"]["configuration"]["permittedHostDevices"]["pciHostDevices"]
    assert [
        (d["pciVendorSelector"], d["resourceName"], d["externalResourceProvider"]) for d in devices
    ] == [
        ("10DE:1EB8", "nvidia.com/TU104GL_TESLA_T4", True),
        ("10DE:26B9", "nvidia.com/AD102GL_L40S", True),
    ]
    assert "pulumi.com/patchForce" not in patch["metadata"]["annotations"]
    instance = result.outputs["vm"]["spec"]["template"]["spec"]
    assert instance["domain"]["devices"]["gpus"][0]["deviceName"] == "nvidia.com/AD102GL_L40S"
    assert instance["evictionStrategy"] == "None"
    assert any("cannot live-migrate" in note for note in result.report.notes)


def test_an_unknown_card_works_once_its_resource_name_is_given():
    pool = vm_pool(pci_ids=["10de:3182"])
    assert_refused(lambda: kubevirt(pool), "resource_names", "10de:3182")
    result = testing.run(lambda: kubevirt(pool, resource_names={"10DE:3182": "nvidia.com/3182"}))
    assert "nvidia.com/3182" in repr(result.one("KubeVirtPatch").inputs)


@pytest.mark.parametrize(
    ("program", "key", "phrase"),
    [
        (lambda: kubevirt(vm_pool(gpu="H100")), "pools", "10de:2331 is GH100 [H100 PCIe]"),
        (lambda: kubevirt(vm_pool()), "pools", "pci_ids"),
        (lambda: kubevirt(Pool("c", "talos")), "pools", "passthrough"),
        (
            lambda: kubevirt(vm_pool(gpu="T4"), kubevirt_version="latest"),
            "kubevirt_version",
            "v1.9.0",
        ),
        (lambda: [kubevirt(vm_pool(n, gpu="T4")) for n in "ab"], "pools", "already manages"),
    ],
)
def test_kubevirt_refuses_to_guess(program, key, phrase):
    assert_refused(program, key, phrase)


GPU_ROW = "hardware PCIDevice 0000:01:00.0 1 Display controller  VGA  NVIDIA Corporation  TU102"
USB_ROW = (
    "hardware PCIDevice 0000:01:00.2 1 Serial bus controller  USB controller  NVIDIA Corporation"
)
TURING = {"mode": "passthrough", "gpu": "RTX 2080 Ti"}


@pytest.mark.parametrize(
    "settings",
    [
        {"pci_devices": f"{GPU_ROW}\n{USB_ROW}"},
        {"pci_devices": f"{GPU_ROW}\n{USB_ROW}", "pci_addresses": ["01:00.0"]},
        {"pci_devices": f"{GPU_ROW}\n{USB_ROW}", "pci_addresses": ["01:00.0", "01:00.2"]},
        {"pci_addresses": ["01:00.0", "01:00.2"]},
    ],
)
def test_a_usb_function_is_rebound_and_is_no_gpu(settings):
    component = made(**TURING, **settings)
    assert [it["name"] for it in documents(component)[1:]] == ["0000:01:00.0", "0000:01:00.2"]
    assert component.pool.gpu_count == 1
    assert not [note for note in component.notes if "USB" in note]


def test_a_card_that_may_have_a_usb_function_gets_a_reminder():
    assert [note for note in made(**TURING, pci_addresses=["01:00.0"]).notes if "USB" in note]
    assert not [note for note in made(**VMS).notes if "USB" in note]


@pytest.mark.parametrize(("mode", "patches"), [("reboot", 2), ("auto", 2), (None, 3)])
def test_a_usb_function_that_was_not_rebound_reboots_no_node(mode, patches):
    nodes = {"nodes": [NODE], "client_configuration": CLIENT, "apply_mode": mode, **TURING}
    result = testing.run(talos(**nodes, pci_devices=GPU_ROW))
    for _ in range(2):
        result = testing.run(talos(**nodes, pci_devices=f"{GPU_ROW}\n{USB_ROW}"), against=result)
        assert len(result.one("ConfigurationApply").inputs["configPatches"]) == patches
        assert result.impact == []


def test_the_wrong_modules_for_a_card_that_was_only_found_are_refused():
    pascal = {"gpu": None, "pci_ids": ["10de:1b80"]}
    assert "nonfree-kmod-nvidia" in made(**pascal).schematic
    (finding,) = refusal(talos(**pascal, kernel_modules="open"))
    assert (finding.rule, finding.key) == ("invalid-setting", "kernel_modules")


def test_a_display_card_is_passed_through_after_the_pools_own_gpu():
    def program():
        pool = talos(**VMS, gpu=None, pci_ids=["10de:1d01", "10de:27b8"])()
        kubevirt = KubevirtPassthrough("kv", pools=[pool], kubevirt_version="v1.9.0", context="c")
        pulumi.export("names", kubevirt.resource_names["gpu"])

    names = testing.run(program).outputs["names"]
    assert names == ["nvidia.com/AD104GL_L4", "nvidia.com/GP108_GEFORCE_GT_1030"]
