"""The image and the machine patches that a Talos GPU pool needs."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import yaml

from gpufleet.core import yaml_text
from gpufleet.core.findings import Problems
from gpufleet.core.pools.pool import Pool
from gpufleet.core.values import lookup, mappings_in
from gpufleet.core.versions import line_of, tagged_version
from gpufleet.talos.pci import gpu_beside
from gpufleet.talos.schematic import Schematic

# The NVIDIA driver branch behind each extension suffix.
DRIVER_BRANCHES = {
    "1.12": {"lts": 580, "production": 570},
    "1.13": {"lts": 580, "production": 595},
}
_MODULE_EXTENSIONS = {
    "open": "nvidia-open-gpu-kernel-modules",
    "proprietary": "nonfree-kmod-nvidia",
}
_INSTALLER = re.compile(r"/(?:([a-z0-9-]+)-)?installer(-secureboot)?/[0-9a-f]{64}")
NVIDIA_EXTENSION = re.compile(r"nvidia-(open|container|fabric)|kmod-nvidia")
"""Finds the extensions that a pool's own settings choose."""
_CONTAINER_MODULES = ("nvidia", "nvidia_uvm", "nvidia_drm", "nvidia_modeset")
_PASSTHROUGH_MODULES = ("vfio_pci", "vfio_iommu_type1")


def read_version(text: str, problems: Problems) -> str | None:
    """The version as image tags spell it."""
    version = tagged_version(text.strip())
    if version is None:
        message = f"{text!r} is not a full Talos version, which the installer image's tag needs."
        problems.add("talos_version", message, "Give all three numbers, such as v1.13.7.")
    elif line_of(text) not in DRIVER_BRANCHES:
        message = f"Talos {line_of(text)} is not supported: its machine configuration differs."
        problems.add("talos_version", message, f"Use Talos {' or '.join(DRIVER_BRANCHES)}.")
    else:
        return f"v{text.strip().removeprefix('v')}"
    return None


def driver_extensions(
    pool: Pool, version: str, flavour: str | None, suffix: str, problems: Problems
) -> list[str]:
    """The kernel modules and the toolkit, checked against the pool's GPUs."""
    branches = DRIVER_BRANCHES[line_of(version)]
    if flavour is None:
        needs_proprietary = any("open" not in gpu.kernel_modules for gpu in pool.gpus)
        flavour = "proprietary" if needs_proprietary else "open"
    for gpu in pool.gpus:
        if flavour not in gpu.kernel_modules:
            message = f"The {gpu.name} ({gpu.architecture}) cannot use the {flavour} modules."
            fix = f"Set kernel_modules to {gpu.kernel_modules[0]!r}, or leave it out."
            problems.add("kernel_modules", message, fix)
        if not gpu.runs_on(branches[suffix]):
            others = [name for name, branch in branches.items() if gpu.runs_on(branch)]
            problems.add(
                "driver_branch",
                f"On Talos {line_of(version)}, {suffix!r} is driver {branches[suffix]}, "
                f"which does not support the {gpu.name}.",
                f"Set driver_branch to {others[0]!r}." if others else "Use a newer Talos.",
            )
    names = (_MODULE_EXTENSIONS[flavour], "nvidia-container-toolkit")
    return [f"siderolabs/{name}-{suffix}" for name in names]


def machine_in(configuration: object) -> Any:
    """The `machine` section of a node's configuration. None if the text has no such section."""
    try:
        documents = yaml_text.load_all(configuration) if isinstance(configuration, str) else []
    except yaml.YAMLError:
        return None
    return next(filter(None, (lookup(document, "machine") for document in documents)), None)


@dataclass(frozen=True)
class Machine:
    pool: Pool
    version: str
    schematic: Schematic
    pci_addresses: Sequence[str] = ()
    image_platform: str = "metal"
    secure_boot: bool = False
    factory_host: str = "factory.talos.dev"

    @property
    def installer_image(self) -> str:
        installer = f"{self.image_platform}-installer{'-secureboot' if self.secure_boot else ''}"
        return f"{self.factory_host}/{installer}/{self.schematic.id}:{self.version}"

    @property
    def kernel_modules(self) -> tuple[str, ...]:
        return _CONTAINER_MODULES if self.pool.runs_containers else _PASSTHROUGH_MODULES

    @property
    def patches(self) -> list[str]:
        machine: dict[str, Any] = {
            "install": {"image": self.installer_image},
            "kernel": {"modules": [{"name": name} for name in self.kernel_modules]},
            "nodeLabels": self.pool.node_labels,
        }
        if self.pool.runs_containers and line_of(self.version) == "1.12":
            machine["sysctls"] = {"net.core.bpf_jit_harden": "1"}
        if self.pool.taints:
            # machine.nodeTaints validates, but a worker may not change its own taints.
            taints = [taint.for_kubernetes() for taint in self.pool.taints]
            machine["kubelet"] = {"extraConfig": {"registerWithTaints": taints}}
        rebind = {"apiVersion": "v1alpha1", "kind": "PCIDriverRebindConfig"}
        rebinds = [{**rebind, "name": at, "targetDriver": "vfio-pci"} for at in self.pci_addresses]
        return [yaml_text.dump(document) for document in ({"machine": machine}, *rebinds)]

    @property
    def without_companions(self) -> "Machine":
        """Rebinds the GPUs alone, as release format 1 did."""
        addresses = self.pci_addresses
        return replace(self, pci_addresses=[a for a in addresses if gpu_beside(a) not in addresses])

    def upgrade_command(self, nodes: Sequence[str], endpoint: str | None = None) -> str:
        """Upgrades one node after another, and stops at the first that fails."""
        targets = [shlex.quote(node) for node in nodes] or ['"$NODE"']
        via = f" --endpoints {shlex.quote(endpoint)}" if endpoint else ""
        return " && ".join(
            f"talosctl upgrade{via} --nodes {target} --image {self.installer_image}"
            for target in targets
        )

    def flaw_in_base(self, base: object) -> tuple[str, str] | None:
        """Why the patches cannot go on it, and the fix. Never quotes it: it holds keys."""
        unpatched = "Give the node's configuration as it was before any GPU patch."
        if (machine := machine_in(base)) is None:
            return "is not a Talos machine configuration in YAML", unpatched
        loaded = {module.get("name") for module in mappings_in(lookup(machine, "kernel.modules"))}
        if repeated := [name for name in self.kernel_modules if name in loaded]:
            flaw = f"already loads {repeated[0]}, and a second patch would duplicate its lists"
            return flaw, unpatched
        image = _INSTALLER.search(str(lookup(machine, "install.image")))
        platform = (image[1] if image else None) or self.image_platform
        if image and (platform, bool(image[2])) != (self.image_platform, self.secure_boot):
            fix = f"Set image_platform to {platform!r} and secure_boot to {bool(image[2])}."
            return "installs another kind of image, which an upgrade would replace", fix
        return None
