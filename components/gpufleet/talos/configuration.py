"""Reads a node's machine configuration, in which a setting has one of two places.

Talos 1.14 generates documents for settings that used to be in the `machine` section. An upgrade
moves nothing, and Talos refuses a configuration that uses both places for one setting.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import yaml

from gpufleet.core import yaml_text
from gpufleet.core.values import lookup, mappings_in


class Place(NamedTuple):
    """Where one setting is, in the `machine` section or in a document of its own."""

    in_machine: str
    kind: str
    in_document: str


INSTALLER_IMAGE = Place("install.image", "UnattendedInstallConfig", "installer.image")
NODE_LABELS = Place("nodeLabels", "KubeNodeConfig", "labels")
KUBELET_IMAGE = Place("kubelet.image", "KubeletConfig", "image")
# Talos has a setting for taints too, but a worker that has registered may not change its own.
# Talos would then fail to update the node, labels included.
NODE_TAINTS = Place(
    "kubelet.extraConfig.registerWithTaints", "KubeletConfig", "config.registerWithTaints"
)
DISK_SELECTOR = "provisioning.diskSelector"
MODULE_KIND = "KernelModuleConfig"
SPLIT_KINDS = (INSTALLER_IMAGE.kind, NODE_LABELS.kind, NODE_TAINTS.kind, MODULE_KIND)


class Layout(NamedTuple):
    """Where a configuration keeps the settings that the patches change."""

    split_kinds: Collection[str] = ()
    """The documents that it has in place of parts of the `machine` section."""
    takes_installer: bool = True
    """Whether a patch can set the installer's image, which is invalid without a disk."""
    disk_selector: Any = None
    """Talos erases it from the installer's document, unless a patch of that document repeats it."""


class Configuration:
    def __init__(self, text: object) -> None:
        """Reads one or more YAML documents. Anything else gives an empty configuration."""
        self._documents: list[Mapping[str, Any]] = []
        with suppress(yaml.YAMLError):
            if isinstance(text, str):
                self._documents += mappings_in(yaml_text.load_all(text))

    @property
    def machine(self) -> Any:
        return next(filter(None, (it.get("machine") for it in self._documents)), None)

    @property
    def kinds(self) -> set[str]:
        return {str(it["kind"]) for it in self._documents if "kind" in it}

    @property
    def layout(self) -> Layout:
        split = [kind for kind in SPLIT_KINDS if kind in self.kinds]
        selector = lookup(next(self._of_kind(INSTALLER_IMAGE.kind), None), DISK_SELECTOR)
        # A node that boots from a cloud's image may name no disk, in either place.
        has_disk = bool(selector or lookup(self.machine, "install"))
        return Layout(split, has_disk or not split, selector)

    @property
    def kernel_modules(self) -> list[Any]:
        in_machine = mappings_in(lookup(self.machine, "kernel.modules"))
        return [module.get("name") for module in (*in_machine, *self._of_kind(MODULE_KIND))]

    def get(self, place: Place) -> Any:
        document = next(self._of_kind(place.kind), None)
        return lookup(document, place.in_document) or lookup(self.machine, place.in_machine)

    def _of_kind(self, kind: str) -> Iterator[Mapping[str, Any]]:
        return (it for it in self._documents if it.get("kind") == kind)
