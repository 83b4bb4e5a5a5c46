"""Compute Engine machine types, and the accelerators that go with them."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from gpufleet.core.catalog.gpus import GPUS, Gpu, find_gpu
from gpufleet.core.findings import Problems
from gpufleet.core.patterns import regex
from gpufleet.core.text import if_misspelled, listed


class Accelerator(NamedTuple):
    type: str
    count: int  # type: ignore[assignment]
    gpu: Gpu


_GPU_BY_TYPE = {
    "nvidia-tesla-t4": "T4",
    "nvidia-tesla-p4": "P4",
    "nvidia-tesla-v100": "V100",
    "nvidia-l4": "L4",
    "nvidia-tesla-a100": "A100-40GB",
    "nvidia-a100-80gb": "A100-80GB",
    "nvidia-h100-80gb": "H100",
    "nvidia-h100-mega-80gb": "H100",
    "nvidia-h200-141gb": "H200",
    "nvidia-b200": "B200",
    "nvidia-gb200": "GB200",
    "nvidia-gb300": "GB300",
    "nvidia-rtx-pro-6000": "RTX-PRO-6000",
}
_RETIRED = "nvidia-tesla-p100"

# For each accelerator that attaches to N1: the counts it comes in, and the most vCPUs for each.
_N1_VCPU_LIMITS = {
    "nvidia-tesla-t4": {1: 48, 2: 48, 4: 96},
    "nvidia-tesla-p4": {1: 24, 2: 48, 4: 96},
    "nvidia-tesla-v100": {1: 12, 2: 24, 4: 48, 8: 96},
}
_N1 = regex(
    r"n1-(?:standard|highmem|highcpu)-(1|2|4|8|16|32|64|96)|(?:n1-)?custom-(\d+)-\d+(?:-ext)?"
)
_GPU_SERIES = regex(r"[ag]\d+[a-z]*-[a-z0-9-]+")


def _series(pattern: str, accelerator: str, counts: Mapping[int, int]) -> dict[str, Accelerator]:
    gpu = GPUS[_GPU_BY_TYPE[accelerator]]
    return {pattern.format(n): Accelerator(accelerator, count, gpu) for n, count in counts.items()}


_AS_NAMED = {1: 1, 2: 2, 4: 4, 8: 8}
_G2 = {4: 1, 8: 1, 12: 1, 16: 1, 32: 1, 24: 2, 48: 4, 96: 8}

BUILT_IN: Mapping[str, Accelerator] = {
    **_series("g2-standard-{}", "nvidia-l4", _G2),
    **_series("a2-highgpu-{}g", "nvidia-tesla-a100", _AS_NAMED),
    **_series("a2-megagpu-{}g", "nvidia-tesla-a100", {16: 16}),
    **_series("a2-ultragpu-{}g", "nvidia-a100-80gb", _AS_NAMED),
    **_series("a3-highgpu-{}g", "nvidia-h100-80gb", _AS_NAMED),
    **_series("a3-megagpu-{}g", "nvidia-h100-mega-80gb", {8: 8}),
    **_series("a3-ultragpu-{}g", "nvidia-h200-141gb", {8: 8}),
    **_series("a4-highgpu-{}g", "nvidia-b200", {8: 8}),
    **_series("g4-standard-{}", "nvidia-rtx-pro-6000", {48: 1, 96: 2, 192: 4, 384: 8}),
    **_series("g4-standard-{}", "nvidia-rtx-pro-6000", {6: 1, 12: 1, 24: 1}),
    **_series("a3-edgegpu-{}g", "nvidia-h100-80gb", {8: 8}),
    **_series("a4x-highgpu-{}g", "nvidia-gb200", {4: 4}),
    **_series("a4x-maxgpu-{}g-metal", "nvidia-gb300", {4: 4}),
}


class Machine(NamedTuple):
    """What sets a machine type apart, besides its GPUs."""

    local_ssds: int | None = 0
    """How many local SSDs it comes with, which GKE fills in. None if that is not known."""
    is_on_demand: bool = True
    is_spot: bool = True
    is_flexible: bool = True
    """It is sold by flex-start and by queued provisioning."""
    is_reservable: bool = True
    rdma_count: int = 0
    """The RDMA interfaces that `rdma` gives it."""
    other_fabric: str | None = None
    """A network between nodes' GPUs that gpufleet does not set up."""
    needs_placement_policy: bool = False
    only_image: str | None = None
    has_partial_gpu: bool = False
    is_arm: bool = False


_A4X = Machine(
    local_ssds=4,
    is_on_demand=False,
    is_spot=False,
    is_flexible=False,
    other_fabric="multi-node NVLink",
    needs_placement_policy=True,
    only_image="cos",
    is_arm=True,
)
_WITH_RDMA = Machine(32, is_on_demand=False, rdma_count=8)
_PARTIAL_G4 = Machine(only_image="cos", has_partial_gpu=True)
_MACHINES = {
    **{f"a2-ultragpu-{gpus}g": Machine(gpus) for gpus in _AS_NAMED},
    **{
        f"a3-highgpu-{gpus}g": Machine(2 * gpus, is_on_demand=False, is_reservable=False)
        for gpus in (1, 2, 4)
    },
    "a3-highgpu-8g": Machine(16, other_fabric="GPUDirect-TCPX"),
    "a3-megagpu-8g": Machine(16, other_fabric="GPUDirect-TCPXO"),
    "a3-edgegpu-8g": Machine(16, other_fabric="GPUDirect-TCPX"),
    "a3-ultragpu-8g": _WITH_RDMA,
    "a4-highgpu-8g": _WITH_RDMA,
    "a4x-highgpu-4g": _A4X,
    "a4x-maxgpu-4g-metal": _A4X,
    **{f"g4-standard-{vcpus}": _PARTIAL_G4 for vcpus in (6, 12, 24)},
}
_COMPACT_NODES_BY_SERIES = {"a2": 150, "a3": 96, "a4": 1500, "g2": 150, "g4": 1500}


def machine_of(machine_type: str) -> Machine:
    if (plain := machine_type.removesuffix("-nolssd")) in _MACHINES:
        machine = _MACHINES[plain]
        return machine if plain == machine_type else machine._replace(local_ssds=0)
    is_known = machine_type in BUILT_IN or is_n1(machine_type)
    return Machine() if is_known else Machine(local_ssds=None)


def is_n1(machine_type: str) -> bool:
    return _N1.fullmatch(machine_type) is not None


def attachable_ssds(machine_type: str) -> list[int]:
    """Returns each number of local SSDs that the type accepts, or nothing if that is not known."""
    if is_n1(machine_type):
        return [*range(1, 9), 16, 24]
    if machine_type not in BUILT_IN or machine_of(machine_type) != Machine():
        return []
    series, gpus = machine_type.partition("-")[0], BUILT_IN[machine_type].count
    from_its_gpus_up = [count for count in _AS_NAMED if count >= min(gpus, 8)]
    return {"g2": [gpus], "g4": [4 * gpus], "a2": from_its_gpus_up}.get(series, [])


def compact_limit(machine_type: str) -> int | None:
    """Returns the most nodes in one compact placement, if that is known."""
    return _COMPACT_NODES_BY_SERIES.get(machine_type.partition("-")[0])


def boot_disk_type(machine_type: str) -> str:
    """Chooses the boot disk's type. The newest series take no Persistent Disk."""
    takes_pd = is_n1(machine_type) or re.match(r"g2|a2|a3-(high|mega)", machine_type)
    return "pd-balanced" if takes_pd else "hyperdisk-balanced"


def resolve_accelerator(
    machine_type: str,
    gpu_type: str | None,
    gpu_count: int | None,
    problems: Problems,
    *,
    gpu: Gpu | None = None,
) -> Accelerator | None:
    """Works out a machine type's accelerator. `gpu` is the model for a type that is not known."""
    if gpu_type == _RETIRED:
        message = f"Google ended support for {_RETIRED} on 2026-09-15."
        problems.add("gpu_type", message, f"Use one of: {listed(_N1_VCPU_LIMITS)}.")
    elif gpu and gpu_type and gpu_count and machine_of(machine_type).has_partial_gpu:
        # A deployed pool may name such an accelerator in another way, and a change replaces it.
        return Accelerator(gpu_type, gpu_count, gpu)
    elif machine_type in BUILT_IN:
        return _built_in(machine_type, gpu_type, gpu_count, problems)
    elif n1 := _N1.fullmatch(machine_type):
        return _attached(machine_type, int(n1[1] or n1[2]), gpu_type, gpu_count or 1, problems)
    elif not _GPU_SERIES.fullmatch(machine_type):
        message = f"{machine_type!r} is not a machine type that can have a GPU."
        fix = (
            "Use an N1 machine type with gpu_type, or one of the G2, G4, A2, A3, A4 or A4X series."
        )
        problems.add("machine_type", message, fix)
    elif gpu and gpu_type and gpu_count:
        return Accelerator(gpu_type, gpu_count, gpu)
    else:
        problems.add(
            "machine_type",
            f"{machine_type!r} is not a machine type that gpufleet knows.",
            f"{_sizes_like(machine_type)}For a new type, state its gpu, gpu_type and gpu_count.",
        )
    return None


def _sizes_like(machine_type: str) -> str:
    """Suggests known types of the same series. Another series would have another GPU."""
    series = machine_type.partition("-")[0]
    sizes = [known for known in BUILT_IN if known.startswith(f"{series}-")]
    if not sizes:
        return ""
    return if_misspelled(machine_type, sizes) or f"That series has {listed(sizes)}. "


def _built_in(
    machine_type: str, gpu_type: str | None, gpu_count: int | None, problems: Problems
) -> Accelerator:
    accelerator = BUILT_IN[machine_type]
    comes_with = f"{machine_type} comes with {accelerator.count} {accelerator.type}"
    if gpu_type not in (None, accelerator.type):
        fix = f"Remove gpu_type, or use {_machines_for(str(gpu_type))}."
        problems.add("gpu_type", f"{comes_with}, not {gpu_type!r}.", fix)
    elif gpu_count not in (None, accelerator.count):
        sizes = listed(
            f"{m} ({a.count})" for m, a in BUILT_IN.items() if a.type == accelerator.type
        )
        fix = f"Remove gpu_count, and choose the count by machine type: {sizes}."
        problems.add("gpu_count", f"{comes_with}, not {gpu_count}.", fix)
    return accelerator


def _attached(
    machine_type: str, vcpus: int, gpu_type: str | None, count: int, problems: Problems
) -> Accelerator | None:
    choices = f"Set gpu_type to one of: {listed(_N1_VCPU_LIMITS)}"
    if gpu_type is None:
        message = f"{machine_type} has no GPU of its own, and gpu_type is missing."
        problems.add("gpu_type", message, f"{choices}.")
    elif gpu_type not in _GPU_BY_TYPE:
        meant = [name for name, gpu in _GPU_BY_TYPE.items() if GPUS[gpu] == find_gpu(gpu_type)]
        hint = f"Did you mean {meant[0]!r}? " if meant else if_misspelled(gpu_type, _GPU_BY_TYPE)
        problems.add("gpu_type", f"{gpu_type!r} is not a known accelerator.", f"{hint}{choices}.")
    elif gpu_type not in _N1_VCPU_LIMITS:
        message = f"{gpu_type} cannot attach to {machine_type}."
        problems.add("gpu_type", message, f"{choices}; or use {_machines_for(gpu_type)}.")
    elif count not in (limits := _N1_VCPU_LIMITS[gpu_type]):
        message = f"{gpu_type} does not attach in a count of {count}."
        problems.add("gpu_count", message, f"Use one of: {listed(limits)}.")
    elif vcpus > limits[count]:
        message = f"{count} {gpu_type} allow {limits[count]} vCPUs, and {machine_type} has {vcpus}."
        problems.add("machine_type", message, "Use a smaller machine type, or more GPUs.")
    else:
        return Accelerator(gpu_type, count, GPUS[_GPU_BY_TYPE[gpu_type]])
    return None


def _machines_for(gpu_type: str) -> str:
    if gpu_type in _N1_VCPU_LIMITS:
        return "an N1 machine type"
    machines = [name for name, accelerator in BUILT_IN.items() if accelerator.type == gpu_type]
    return f"a machine type such as {machines[0]}" if machines else "a machine type that has it"
