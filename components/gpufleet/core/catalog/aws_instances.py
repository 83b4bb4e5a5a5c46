"""EC2 instance types with NVIDIA GPUs."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpufleet.core.catalog.gpus import GPUS, Gpu
from gpufleet.core.findings import Problems
from gpufleet.core.patterns import regex
from gpufleet.core.text import if_misspelled, listed, squashed

X86, ARM = "x86_64", "arm64"


class Instance(NamedTuple):
    gpu: Gpu
    gpu_count: int
    architecture: str


def _family(name: str, gpu: str, sizes: str, architecture: str = X86) -> dict[str, Instance]:
    """Makes the rows of one family. A size has one GPU unless it says more, as in `12xlarge:4`."""
    split = (size.partition(":") for size in sizes.split())
    return {
        f"{name}.{size}": Instance(GPUS[gpu], int(count or 1), architecture)
        for size, _, count in split
    }


_G5_SIZES = "xlarge 2xlarge 4xlarge 8xlarge 16xlarge 12xlarge:4 24xlarge:4 48xlarge:8"
_G7_SIZES = "2xlarge 4xlarge 8xlarge 12xlarge:2 24xlarge:4 48xlarge:8"

INSTANCES: Mapping[str, Instance] = {
    **_family("g4dn", "T4", "xlarge 2xlarge 4xlarge 8xlarge 16xlarge 12xlarge:4 metal:8"),
    **_family("g5", "A10G", _G5_SIZES),
    **_family("g5g", "T4G", "xlarge 2xlarge 4xlarge 8xlarge 16xlarge:2 metal:2", ARM),
    **_family("g6", "L4", _G5_SIZES),
    **_family("g6e", "L40S", _G5_SIZES),
    **_family("gr6", "L4", "4xlarge 8xlarge"),
    # EC2 counts these slices of an L4 as no GPU; the device plugin advertises one.
    **_family("g6f", "L4", "large xlarge 2xlarge 4xlarge"),
    **_family("gr6f", "L4", "4xlarge"),
    **_family("g7", "RTX-PRO-4500-Server", f"{_G7_SIZES} metal:8"),
    **_family("g7e", "RTX-PRO-6000", _G7_SIZES),
    **_family("p3", "V100", "2xlarge 8xlarge:4 16xlarge:8"),
    **_family("p3dn", "V100", "24xlarge:8"),
    **_family("p4d", "A100-40GB", "24xlarge:8"),
    **_family("p4de", "A100-80GB", "24xlarge:8"),
    **_family("p5", "H100", "4xlarge 48xlarge:8"),
    **_family("p5e", "H200", "48xlarge:8"),
    **_family("p5en", "H200", "48xlarge:8"),
    **_family("p6-b200", "B200", "48xlarge:8"),
    **_family("p6-b300", "B300", "48xlarge:8"),
    **_family("p6e-gb200", "GB200", "36xlarge:4", ARM),
    **_family("p6e-gb300", "GB300", "36xlarge:4", ARM),
    **_family("p7-rubin", "Rubin", "48xlarge:8"),
    # AWS has published only this name. The rest is that of NVIDIA's Vera Rubin tray.
    **_family("p7-verarubin", "Rubin", "88xlarge:4", ARM),
}
_PROVISIONAL = ("p6e-", "p7-")
"""Not every fact about these families is confirmed, so what the user states wins over the table."""

# EC2 names its GPU families g or p. An `a` after the generation means AMD, a `g` Graviton or Grace.
_GPU_FAMILY = regex(r"(g|gr|p)\d+(?!\d|ad?\.)[a-z0-9-]*\.[a-z0-9-]+")
_ARM_FAMILY = regex(r"[a-z]+\d+(g[a-z]*|[a-z]*-g[bh]\d+)\.")


def is_gpu_type(name: str) -> bool:
    """Whether it has an NVIDIA GPU, going by its name."""
    return _GPU_FAMILY.fullmatch(name) is not None


def is_settled(name: str) -> bool:
    """Whether the table knows the type so well that the user may not contradict it."""
    return name in INSTANCES and not name.startswith(_PROVISIONAL)


def resolve_instances(
    types: Sequence[str],
    problems: Problems,
    *,
    gpu: Gpu | None = None,
    gpu_count: int | None = None,
    architecture: str | None = None,
    describe_with: str = "gpu and gpu_count",
) -> list[Instance]:
    """Looks up each instance type. The keywords describe a type that the table lacks."""
    found: dict[str, Instance] = {}
    for name in types:
        guess = ARM if _ARM_FAMILY.match(name) else X86
        if gpu and not is_settled(name) and (known := INSTANCES.get(name)):
            # A deployed group has the architecture that its name suggests. A change replaces it.
            found[name] = Instance(gpu, gpu_count or known.gpu_count, architecture or guess)
        elif name in INSTANCES:
            found[name] = INSTANCES[name]
        elif not is_gpu_type(name):
            families = dict.fromkeys(known.partition(".")[0] for known in INSTANCES)
            message = f"{name!r} is not an instance type with an NVIDIA GPU."
            fix = f"{_sizes_like(name)}Use a type from one of these families: {listed(families)}."
            problems.add("instance_types", message, fix)
        elif gpu is None:
            message = f"{name!r} is not an instance type that gpufleet knows."
            fix = f"{_sizes_like(name)}For a new type, state its {describe_with}."
            problems.add("instance_types", message, fix)
        else:
            found[name] = Instance(gpu, gpu_count or 1, architecture or guess)
    if types and all(is_settled(name) if gpu else name in INSTANCES for name in types):
        stated = {"gpu": gpu, "gpu_count": gpu_count, "architecture": architecture}
        _check_stated(stated, found, problems)
    if len({instance.architecture for instance in found.values()}) > 1:
        mix = listed(f"{name} is {instance.architecture}" for name, instance in found.items())
        message = f"A node group has one architecture, but {mix}."
        problems.add("instance_types", message, "Make one pool for each architecture.")
    return list(found.values())


def _sizes_like(name: str) -> str:
    """Suggests known types of the same family. Another family would have another GPU."""
    family = re.split(r"[. _]", name.strip().lower())[0]
    sizes = [known for known in INSTANCES if known.startswith(f"{family}.")]
    if not sizes:
        return if_misspelled(name, [it for it in INSTANCES if squashed(it) == squashed(name)])
    return if_misspelled(name, sizes) or f"That family has {listed(sizes)}. "


def _check_stated(
    stated: Mapping[str, object], found: Mapping[str, Instance], problems: Problems
) -> None:
    for setting, value in stated.items():
        for name, instance in found.items():
            actual = getattr(instance, setting)
            if value not in (None, actual):
                said, real = (getattr(item, "name", item) for item in (value, actual))
                fix = f"Remove {setting}; it is needed only for a type that gpufleet does not know."
                problems.add(setting, f"{setting} is {said}, but for {name} it is {real}.", fix)
