"""The image and the machine patches that a Talos GPU pool needs."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gpufleet.core import yaml_text
from gpufleet.core.catalog.talos import TALOS_LINES, TalosLine, nearest_talos_line
from gpufleet.core.findings import Problems
from gpufleet.core.pools.pool import Pool
from gpufleet.core.text import listed
from gpufleet.core.values import merge, nested
from gpufleet.core.versions import is_before, line_of, tagged_version
from gpufleet.talos.configuration import (
    DISK_SELECTOR,
    INSTALLER_IMAGE,
    MODULE_KIND,
    NODE_LABELS,
    NODE_TAINTS,
    Configuration,
    Layout,
    Place,
)
from gpufleet.talos.pci import gpu_beside
from gpufleet.talos.schematic import Schematic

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
    elif is_before(text, oldest := TALOS_LINES[0].name):
        message = f"Talos {line_of(text)} is older than {oldest}, the oldest line that is known."
        problems.add("talos_version", message, f"Use Talos {oldest} or newer.")
    else:
        return f"v{text.strip().removeprefix('v')}"
    return None


def driver_extensions(
    pool: Pool, version: str, flavour: str | None, suffix: str, problems: Problems
) -> list[str]:
    """The kernel modules and the toolkit, checked against the pool's GPUs."""
    line = nearest_talos_line(version)
    branches = line.driver_branches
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
                f"On Talos {line.name}, {suffix!r} is driver {branches[suffix]}, "
                f"which does not support the {gpu.name}.",
                f"Set driver_branch to {others[0]!r}." if others else "Use a newer Talos.",
            )
    names = (_MODULE_EXTENSIONS[flavour], "nvidia-container-toolkit")
    return [f"siderolabs/{name}-{suffix}" for name in names]


def _document(kind: str, **fields: Any) -> dict[str, Any]:
    return {"apiVersion": "v1alpha1", "kind": kind, **fields}


@dataclass(frozen=True)
class Machine:
    pool: Pool
    version: str
    schematic: Schematic
    pci_addresses: Sequence[str] = ()
    image_platform: str = "metal"
    secure_boot: bool = False
    factory_host: str = "factory.talos.dev"
    layout: Layout = field(default_factory=Layout)
    """That of the configuration which the patches are for."""

    @property
    def line(self) -> TalosLine:
        return nearest_talos_line(self.version)

    @property
    def installer_image(self) -> str:
        installer = f"{self.image_platform}-installer{'-secureboot' if self.secure_boot else ''}"
        return f"{self.factory_host}/{installer}/{self.schematic.id}:{self.version}"

    @property
    def kernel_modules(self) -> tuple[str, ...]:
        return _CONTAINER_MODULES if self.pool.runs_containers else _PASSTHROUGH_MODULES

    @property
    def patches(self) -> list[str]:
        machine: dict[str, Any] = {}
        documents: list[dict[str, Any]] = []

        def put(place: Place, value: object) -> None:
            if place.kind in self.layout.split_kinds:
                documents.append(_document(place.kind, **nested(place.in_document, value)))
            else:
                machine.update(merge(machine, nested(place.in_machine, value)))

        if self.layout.takes_installer:
            put(INSTALLER_IMAGE, self.installer_image)
        if self.layout.disk_selector:
            documents[0] |= nested(DISK_SELECTOR, self.layout.disk_selector)
        if self.layout.split_kinds:
            documents += (_document(MODULE_KIND, name=name) for name in self.kernel_modules)
        else:
            machine["kernel"] = {"modules": [{"name": name} for name in self.kernel_modules]}
        put(NODE_LABELS, self.pool.node_labels)
        if self.pool.runs_containers and self.line.lowers_bpf_hardening:
            machine["sysctls"] = {"net.core.bpf_jit_harden": "1"}
        if self.pool.taints:
            put(NODE_TAINTS, [taint.for_kubernetes() for taint in self.pool.taints])
        for address in self.pci_addresses:
            rebind = _document("PCIDriverRebindConfig", name=address, targetDriver="vfio-pci")
            documents.append(rebind)
        return [*map(yaml_text.dump, [{"machine": machine}, *documents] if machine else documents)]

    def for_base(self, base: Configuration) -> "Machine":
        return replace(self, layout=base.layout)

    @property
    def without_companions(self) -> "Machine":
        """Rebinds the GPUs alone, as release format 1 did."""
        addresses = self.pci_addresses
        return replace(self, pci_addresses=[a for a in addresses if gpu_beside(a) not in addresses])

    def upgrade_command(self, nodes: Sequence[str], endpoint: str | None = None) -> str:
        """Upgrades one node after another, and stops at the first that fails."""
        # Given an empty name, talosctl would take the nodes of its own configuration.
        targets = [shlex.quote(node) for node in nodes] or ['"${NODE:?}"']
        via = f" --endpoints {shlex.quote(endpoint)}" if endpoint else ""
        return " && ".join(
            f"talosctl upgrade{via} --nodes {target} --image {self.installer_image}"
            for target in targets
        )

    def flaw_in_base(self, base: Configuration, running: str | None) -> tuple[str, str] | None:
        """Why the patches cannot go on it, and the fix. Never quotes it: it holds keys.

        :param running: The version of Talos that the node runs now, if that is known.
        """
        unpatched = "Give the node's configuration as it was before any GPU patch."
        if base.machine is None:
            return "is not a Talos machine configuration in YAML", unpatched
        for version in filter(None, (self.version, running)):
            if base.layout.split_kinds and not nearest_talos_line(version).has_split_configuration:
                flaw = f"has {listed(base.layout.split_kinds)}, which Talos {version} does not read"
                return flaw, "Keep the older configuration until the node runs Talos 1.14."
        if repeated := [name for name in self.kernel_modules if name in base.kernel_modules]:
            flaw = f"already loads {repeated[0]}, and a second patch would duplicate its lists"
            return flaw, unpatched
        image = _INSTALLER.search(str(base.get(INSTALLER_IMAGE)))
        platform = (image[1] if image else None) or self.image_platform
        if image and (platform, bool(image[2])) != (self.image_platform, self.secure_boot):
            fix = f"Set image_platform to {platform!r} and secure_boot to {bool(image[2])}."
            return "installs another kind of image, which an upgrade would replace", fix
        return None
