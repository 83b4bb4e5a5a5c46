"""Stops an upgrade to the pool's image from silently taking a node's other extensions away."""

import re
from collections.abc import Iterator

from gpufleet.core import kinds
from gpufleet.core.findings import Finding
from gpufleet.core.kube.objects import Object, annotations_of, labels_of
from gpufleet.core.rules.base import error_rule
from gpufleet.core.text import listed
from gpufleet.talos.configuration import INSTALLER_IMAGE, Configuration
from gpufleet.talos.machine import NVIDIA_EXTENSION
from gpufleet.talos.schematic import Schematic

EXTENSIONS_UNSTATED = error_rule("extensions-unstated", on=[kinds.TALOS])(
    "A Talos node has other extensions than NVIDIA's, or its `base_configuration` installs an "
    "image of its own. The pool's image has only what the pool lists, so the next upgrade would "
    "remove the rest, and volumes that need iSCSI or ZFS would no longer mount.",
    "List the node's other extensions in `extra_extensions`, or set that to [] to keep none. List "
    "its image's kernel arguments in `extra_kernel_args`. `talosctl get extensions` shows the "
    "extensions and the schematic's ID.",
)

_REPORTED = "extensions.talos.dev/"
# Talos reports these two among a node's extensions, but they only describe its image.
_NOT_EXTENSIONS = ("schematic", "modules.dep")


def losses(
    name: str, base: Configuration, live: Object | None, ours: Schematic
) -> Iterator[Finding]:
    """Reports a node that would lose extensions, for a pool that lacks `extra_extensions`.

    :param live: The node in Kubernetes, which may run another image than its base names.
    """
    if others := _other_extensions(live or {}):
        message = f"{name} has the extensions {listed(others)}, which upgrade_command would remove."
    elif _is_customised(base.get(INSTALLER_IMAGE), ours):
        message = (
            f"The base_configuration of {name} installs an image of its own. upgrade_command would "
            "remove that image's extensions and kernel arguments."
        )
    else:
        return
    yield EXTENSIONS_UNSTATED.finding("extra_extensions", message)


def _other_extensions(node: Object) -> list[str]:
    keys = (*labels_of(node), *annotations_of(node))
    names = {key.removeprefix(_REPORTED) for key in keys if key.startswith(_REPORTED)}
    return sorted(it for it in names if not (it in _NOT_EXTENSIONS or NVIDIA_EXTENSION.search(it)))


def _is_customised(image: object, ours: Schematic) -> bool:
    """Whether the image is other than Talos's own, the factory's plain one, or the pool's."""
    known = rf"(^|/)(siderolabs/installer|{Schematic().id}|{ours.id})([:@][^/]*)?$"
    return bool(image) and not re.search(known, str(image))
