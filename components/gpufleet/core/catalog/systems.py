"""Operating systems, with one row for each.

gpufleet names an OS by the ID and VERSION_ID of its os-release file, such as `ubuntu 22.04`.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from gpufleet.core.catalog.talos import TALOS_LINES
from gpufleet.core.patterns import regex


class System(NamedTuple):
    id: str
    spellings: str = ""
    """A pattern for the names that people give it, in lower case."""
    on_node: str | None = None
    """A pattern for a Node's `osImage`. Its group, if it has one, is the VERSION_ID."""
    version_form: str = r"v?\d+(\.\d+)?"
    has_driver_image: bool = True
    """False if it is certain that the OS has none. `driver_images.py` lists those that do."""
    tag_has_minor: bool = True
    """Whether a driver image's tag has the whole version, as in `ubuntu22.04` but not `rhel9`."""
    has_driver_per_release: bool = False
    """The operator gives each OS version its own DaemonSet, even under one shared driver."""
    has_data_disk: bool = False
    """Container images are on a second disk."""
    oldest_for_operator: str | None = None
    """The first version on which the operator can run GPU containers."""
    newest_line: str | None = None
    """The last line that gpufleet knows, if what it must do changes from line to line."""
    has_systemd: bool = True
    upgrades_by_hand: bool = False
    """A running node gets its pool's labels at once, and the runtime only with a later upgrade."""
    newest_vgpu_host: str | None = None
    """The last version on which NVIDIA supports its vGPU manager."""
    toolkit_dir: str | None = None
    """Where the operator's toolkit can be installed, if `/usr/local` is read-only."""
    poses_as: tuple[str, str] | None = None
    """The first version whose os-release file names another OS, and that OS."""
    is_okds: bool = False
    """Some version of OKD's CoreOS has this ID, and such a host brings no driver of its own."""


# A longer name comes before one that it starts with.
_ROWS = (
    System("ubuntu", "ubuntu", r"Ubuntu (\d+\.\d+)", newest_vgpu_host="22.04"),
    System("amzn", "amzn|amazon ?linux|al", r"Amazon Linux (\d+)", has_driver_image=False),
    System(
        "bottlerocket",
        "bottlerocket( os)?",
        "Bottlerocket",
        has_driver_image=False,
        has_data_disk=True,
    ),
    System("cos", "cos|container.optimi[sz]ed os", "Container-Optimized", has_driver_image=False),
    System(
        "talos",
        "talos( linux)?",
        r"Talos \((v[\w.-]+)\)",
        version_form=r"v?\d[\w.-]*",
        has_driver_image=False,
        oldest_for_operator="1.13",
        newest_line=TALOS_LINES[-1].name,
        has_systemd=False,
        upgrades_by_hand=True,
    ),
    System(
        "rhcos",
        "rhcos|red ?hat (enterprise linux )?coreos",
        "Red Hat Enterprise Linux CoreOS",
        has_driver_per_release=True,
        poses_as=("4.19", "rhel 9.6"),
    ),
    System(
        "rhel",
        "rhel|red ?hat( enterprise linux)?",
        r"Red Hat Enterprise Linux.*?(\d+\.\d+)",
        tag_has_minor=False,
    ),
    System("rocky", "rocky( linux)?", r"Rocky Linux (\d+\.\d+)", tag_has_minor=False),
    System(
        "ol", "ol|oracle linux( server)?", r"Oracle Linux Server (\d+\.\d+)", tag_has_minor=False
    ),
    System("almalinux", "alma ?linux", r"AlmaLinux (\d+\.\d+)"),
    # Newer versions call themselves centos, so only NFD's labels tell a node's ID.
    System("scos", "scos|centos stream coreos", has_driver_per_release=True, is_okds=True),
    System("centos", "centos( linux| stream)?", r"CentOS (?:Linux|Stream) (\d+)", is_okds=True),
    System(
        "fedora", "fcos|fedora( linux| coreos)?", r"Fedora (?:Linux|CoreOS) (\d+)", is_okds=True
    ),
    System("sles", "sles|suse linux enterprise( server)?"),
    System("debian", "debian( gnu/linux)?", r"Debian GNU/Linux (\d+)"),
    System("azurelinux", "(microsoft )?azure ?linux", r"Microsoft Azure Linux (\d+\.\d+)"),
    System("nixos", "nixos", r"NixOS (\d+\.\d+)"),
    System(
        "flatcar",
        "flatcar( container linux)?",
        r"Flatcar Container Linux by Kinvolk (\d+(?:\.\d+)*)",
        version_form=r"\d+(\.\d+)*",
        toolkit_dir="/opt/nvidia",
    ),
)

SYSTEMS: Mapping[str, System] = {system.id: system for system in _ROWS}
_CPU_NAME = regex(r"x86.64|a(rm|md|arch).?64")
OS_SUFFIX = regex(r"-(ubuntu|rhel|rhcos|scos|centos|fedora|rocky|sles|amzn|ubi)[\d.]*$")
"""The end of an image's tag, if that names an OS."""


def normalised_os(text: str) -> str:
    """`Amazon Linux 2023` gives `amzn 2023`. An OS without a row only loses its capitals."""
    text = " ".join(text.lower().split())
    for system in _ROWS:
        if match := re.match(rf"({system.spellings})(?![a-uw-z])", text):
            # SUSE writes 15.5 as 15 SP5. Without a number, a code name such as jammy is kept.
            rest = re.sub(r"[ -]?sp(?=\d)", ".", _CPU_NAME.sub("", text[match.end() :]))
            version = re.search(system.version_form, rest) or re.search(r"(?<=^ )[a-z]+$", rest)
            return f"{system.id} {version[0]}" if version else system.id
    return text


def os_in_node_image(os_image: str) -> str | None:
    for system in _ROWS:
        if system.on_node and (match := re.match(system.on_node, os_image)):
            return " ".join([system.id, *match.groups()])
    return None


def system_of(os: str) -> System:
    """The row for a normalised name. An OS without one gets the defaults."""
    id_ = os.partition(" ")[0]
    return SYSTEMS.get(id_) or System(id_)


def image_suffix(os: str) -> str:
    """What the operator appends to a driver version: `rhel 8.10` gives `rhel8`."""
    system, version = system_of(os), os.partition(" ")[2]
    return system.id + (version if system.tag_has_minor else version.partition(".")[0])
