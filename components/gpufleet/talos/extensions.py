"""Stops an upgrade to the pool's image from silently taking a node's other extensions away."""

import re
from collections.abc import Iterator

from gpufleet.core.findings import Finding
from gpufleet.core.kube.objects import Object, annotations_of, labels_of
from gpufleet.core.rules.component_warnings import EXTENSIONS_UNSTATED, finding_of
from gpufleet.core.text import listed
from gpufleet.core.values import lookup
from gpufleet.talos.machine import NVIDIA_EXTENSION, machine_in
from gpufleet.talos.schematic import Schematic

_REPORTED = "extensions.talos.dev/"
# Talos reports these two among a node's extensions, but they only describe its image.
_NOT_EXTENSIONS = ("schematic", "modules.dep")


def losses(name: str, base: object, live: Object | None, ours: Schematic) -> Iterator[Finding]:
    """For a pool that does not state `extra_extensions`.

    :param live: The node in Kubernetes, which may run another image than its base names.
    """
    if others := _other_extensions(live or {}):
        message = f"{name} has the extensions {listed(others)}, which upgrade_command would remove."
    elif _is_customised(lookup(machine_in(base), "install.image"), ours):
        message = (
            f"The base_configuration of {name} installs an image of its own. upgrade_command would "
            "remove that image's extensions and kernel arguments."
        )
    else:
        return
    yield finding_of(EXTENSIONS_UNSTATED, "extra_extensions", message)


def _other_extensions(node: Object) -> list[str]:
    keys = (*labels_of(node), *annotations_of(node))
    names = {key.removeprefix(_REPORTED) for key in keys if key.startswith(_REPORTED)}
    return sorted(it for it in names if not (it in _NOT_EXTENSIONS or NVIDIA_EXTENSION.search(it)))


def _is_customised(image: object, ours: Schematic) -> bool:
    """An image's name shows nothing of its contents, so only three names are known to be safe."""
    known = rf"(^|/)(siderolabs/installer|{Schematic().id}|{ours.id})([:@][^/]*)?$"
    return bool(image) and not re.search(known, str(image))
