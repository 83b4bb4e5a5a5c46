"""What a machine type's name says about the machine, on any of the three large clouds."""

from collections.abc import Iterator
from typing import NamedTuple

from gpufleet.core.catalog import aws_instances, azure_sizes, gcp_machines
from gpufleet.core.catalog.gpus import GPUS_PER_NVSWITCH_BOARD, Gpu
from gpufleet.core.patterns import regex

AMD64, ARM64 = "amd64", "arm64"

_AWS_VGPU_FAMILIES = ("g6f.", "gr6f.")
_WITH_LITTLE_MEMORY = ("g5g.xlarge", "g6f.large")
# A variant such as p6e-gb300r has its family's GPU.
_VARIANT = regex(r"(?<=\d{3})[a-z](?=\.)|-nolssd$")


class MachineType(NamedTuple):
    name: str
    gpu: Gpu
    gpu_count: int
    architecture: str
    is_vgpu: bool = False
    """The GPU is virtual, so it works only with NVIDIA's GRID guest driver."""
    has_efa: bool = False
    """Its fast network, if it has one, is AWS's own and not made of Mellanox adapters."""

    @property
    def has_nvswitch(self) -> bool:
        return self.gpu.nvswitch and self.gpu_count >= GPUS_PER_NVSWITCH_BOARD

    @property
    def is_virtual(self) -> bool:
        return "metal" not in self.name

    @property
    def has_little_memory(self) -> bool:
        """Whether it has 8 GiB or less, which a driver's build can exhaust."""
        return self.name in _WITH_LITTLE_MEMORY


def _rows() -> Iterator[MachineType]:
    for name, (gpu, count, cpu) in aws_instances.INSTANCES.items():
        architecture = ARM64 if cpu == aws_instances.ARM else AMD64
        is_vgpu = name.startswith(_AWS_VGPU_FAMILIES)
        yield MachineType(name, gpu, count, architecture, is_vgpu, has_efa=True)
    for name, (_, count, gpu) in gcp_machines.BUILT_IN.items():
        machine = gcp_machines.machine_of(name)
        architecture = ARM64 if machine.is_arm else AMD64
        yield MachineType(name, gpu, count, architecture, machine.has_partial_gpu)
    for name, (gpu, count, is_vgpu) in azure_sizes.SIZES.items():
        yield MachineType(name, gpu, count, ARM64 if gpu.has_grace_cpu else AMD64, is_vgpu)


_BY_NAME = {row.name.lower(): row for row in _rows()}


def machine_named(name: str | None) -> MachineType | None:
    """Looks up a machine type. Returns None unless its name tells which GPU it has."""
    return _BY_NAME.get(_VARIANT.sub("", (name or "").lower()))
