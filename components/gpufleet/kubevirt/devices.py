"""What a KubeVirt resource needs in order to hand GPUs to virtual machines."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from gpufleet.core.catalog.gpus import gpu_with_device
from gpufleet.core.findings import Problems
from gpufleet.core.kube import labels
from gpufleet.core.kube.commands import ON_CLUSTER
from gpufleet.core.pools.pool import Pool, Workload
from gpufleet.core.text import listed
from gpufleet.core.values import Values, lookup, merge, nested
from gpufleet.core.versions import is_version, minor_of

FEATURE_GATES = "developerConfiguration.featureGates"
PCI_DEVICES = "permittedHostDevices.pciHostDevices"
MEDIATED_DEVICES = "permittedHostDevices.mediatedDevices"
MDEV_ENABLED = "mediatedDevicesConfiguration.enabled"
MDEV_GATE = "DisableMDEVConfiguration"


class Device(NamedTuple):
    selector: str
    """A PCI device ID, or the name of a mediated device."""
    resource_name: str
    is_mediated: bool = False


def plugin_resource_name(product: str) -> str:
    """The name under which NVIDIA's KubeVirt plugin advertises a product of its PCI database."""
    separated = re.sub(r"[/.]|\s+", "_", product.strip().upper())
    return "nvidia.com/" + re.sub(r"[^A-Z0-9_]", "", separated)


def read_version(text: str, problems: Problems) -> tuple[int, int]:
    version = minor_of(text) or (0, 0)
    if version < (1, 0) or not is_version(text):
        message = f"{text!r} is not a KubeVirt version from 1.0 on."
        problems.add("kubevirt_version", message, "Give the version that runs, such as v1.9.0.")
    return version


def read_resource_names(given: Mapping[str, str], problems: Problems) -> dict[str, str]:
    names = {}
    for pci_id, name in given.items():
        match = re.fullmatch(r"10de:([0-9a-f]{4})", pci_id.lower())
        if match and name.startswith("nvidia.com/") and labels.is_key(name):
            names[match[1]] = name
        else:
            message = f"{pci_id!r}: {name!r} does not pair a PCI ID with a resource name."
            problems.add("resource_names", message, "Write '10de:27b8': nvidia.com/AD104GL_L4.")
    return names


def devices_of(pool: Pool, overrides: Mapping[str, str], problems: Problems) -> list[Device]:
    refuse = partial(problems.add, pool=pool.name)
    if pool.workload is Workload.VGPU:
        if profile := pool.vgpu_profile:
            return [Device(profile.device, profile.resource_name, is_mediated=True)]
        message = f"Pool {pool.name!r} has no profile."
        refuse("vgpu_profile", message, "Set one, such as A10-12Q.")
        return []
    products = {id_: product for gpu in pool.gpus for id_, product in gpu.devices.items()}
    device_ids = pool.pci_ids or tuple(products)
    if not pool.pci_ids and (not pool.gpus or any(len(gpu.devices) != 1 for gpu in pool.gpus)):
        variants = listed(f"10de:{id_} is {product}" for id_, product in products.items())
        refuse(
            "pools",
            f"KubeVirt selects GPUs by PCI ID, and pool {pool.name!r} does not say which it has.",
            "Give the pool pci_ids, or the YAML or JSON output of talosctl as pci_devices."
            + (f" {variants}." if variants else ""),
        )
        return []
    devices = []
    # The VM snippet asks for the first device, so that one is of the pool's own model.
    for device_id in sorted(device_ids, key=lambda id_: id_ not in {*products, *overrides}):
        if listed_gpu := gpu_with_device(device_id):
            products.setdefault(device_id, listed_gpu.devices[device_id])
        if device_id in overrides or device_id in products:
            name = overrides.get(device_id) or plugin_resource_name(products[device_id])
            devices.append(Device(device_id, name))
        else:
            refuse(
                "resource_names",
                f"gpufleet does not know what NVIDIA's plugin calls 10de:{device_id}, "
                f"on pool {pool.name!r}.",
                f"Add '10de:{device_id}' to resource_names, with the nvidia.com/ resource that "
                f"`kubectl describe node {ON_CLUSTER}` shows once the operator runs.",
            )
    return devices


def configuration(
    devices: Sequence[Device], version: tuple[int, int], *, disable_mdev: bool
) -> Values:
    """The part of `spec.configuration` that the devices need, and nothing else."""
    needed: Values = {}
    for selector, resource_name, is_mediated in sorted(set(devices)):
        path = MEDIATED_DEVICES if is_mediated else PCI_DEVICES
        by_pci_id = {"pciVendorSelector": f"10DE:{selector.upper()}"}
        selects = {"mdevNameSelector": selector} if is_mediated else by_pci_id
        entry = {**selects, "resourceName": resource_name, "externalResourceProvider": True}
        needed = merge(needed, nested(path, [*lookup(needed, path, []), entry]))
    gates = ["GPU"] if version < (1, 4) else []
    if disable_mdev and version < (1, 8):
        gates.append(MDEV_GATE)
    elif disable_mdev:
        needed = merge(needed, nested(MDEV_ENABLED, False))
    return merge(needed, nested(FEATURE_GATES, gates)) if gates else needed


def vm_snippet(pool: Pool, resource_name: str, license_secret: str | None = None) -> dict[str, Any]:
    """What to merge into a VirtualMachine to give it one of the pool's GPUs."""
    instance: dict[str, Any] = {
        # The VM cannot migrate, so a cluster-wide LiveMigrate strategy would block every drain.
        "evictionStrategy": "None",
        "nodeSelector": pool.node_selector,
        "domain": {
            # EFI firmware sizes its 64-bit PCI window by the CPU's address width. Without the
            # host's, the window is 32 GiB, too small for the memory of a card with over 16 GB.
            "cpu": {"model": "host-passthrough"},
            "devices": {"gpus": [{"name": "gpu1", "deviceName": resource_name}]},
        },
    }
    if pool.tolerations:
        instance["tolerations"] = pool.tolerations
    if license_secret and pool.workload is Workload.VGPU:
        disk = {"name": "vgpu-license", "serial": "VGPULICENSE", "disk": {}}
        instance["domain"]["devices"]["disks"] = [disk]
        instance["volumes"] = [{"name": "vgpu-license", "secret": {"secretName": license_secret}}]
    return nested("spec.template.spec", instance)
