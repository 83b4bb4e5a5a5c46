"""Azure's virtual machine sizes with NVIDIA GPUs."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from gpufleet.core.catalog.gpus import GPUS, Gpu
from gpufleet.core.findings import Problems
from gpufleet.core.patterns import regex
from gpufleet.core.text import if_misspelled

_ONLY_ON_UBUNTU = ("GB200", "GB300", "RTX-PRO-6000")
_ALWAYS_VIRTUAL = ("A10", "RTX-PRO-6000")
_AMD = regex(r"_(v710|mi300x)_|^standard_n[vg]\d+a(s_v4|d.*v620)", re.IGNORECASE)
# The series with K80, M60, P40 and P100 GPUs.
_RETIRED = regex(r"standard_(n[cv]\d+r?(_promo)?|nc\d+r?s_v2|nd\d+r?s|nv\d+s_v3)", re.IGNORECASE)


class Size(NamedTuple):
    gpu: Gpu
    gpu_count: int
    """A slice of a GPU counts as one."""
    is_vgpu: bool = False
    """The GPU is virtual, so it works only with NVIDIA's GRID guest driver."""

    @property
    def needs_ubuntu(self) -> bool:
        return self.gpu.name in _ONLY_ON_UBUNTU


def _series(
    pattern: str, gpu: str, counts: Mapping[int, int], is_vgpu: bool = False
) -> dict[str, Size]:
    """`counts` gives the number of GPUs for each number of vCPUs."""
    return {
        f"Standard_{pattern.format(vcpus)}": Size(GPUS[gpu], count, is_vgpu)
        for vcpus, count in counts.items()
    }


def _eights(gpu: str, names: str) -> dict[str, Size]:
    return {f"Standard_{name}": Size(GPUS[gpu], 8) for name in names.split()}


_RTX_PRO = {36: 1, 72: 1, 144: 1, 288: 2}

SIZES: Mapping[str, Size] = {
    **_series("NC{}s_v3", "V100", {6: 1, 12: 2, 24: 4}),
    **_series("NC{}rs_v3", "V100", {24: 4}),
    **_eights("V100", "ND40rs_v2 ND40s_v3"),
    **_series("NC{}as_T4_v3", "T4", {4: 1, 8: 1, 16: 1, 64: 4}),
    **_series("NC{}ads_A100_v4", "A100-80GB", {24: 1, 48: 2, 96: 4}),
    **_series("NC{}ads_H100_v5", "H100-NVL", {40: 1}),
    **_series("NC{}adis_H100_v5", "H100-NVL", {80: 2}),
    **_eights("A100-40GB", "ND96asr_v4 ND112asr_A100_v4 ND120asr_A100_v4"),
    **_eights("A100-80GB", "ND96amsr_A100_v4 ND112amsr_A100_v4 ND120amsr_A100_v4 ND96ams_v4"),
    **_eights("A100-80GB", "ND96ams_A100_v4 ND96ams_A100_flex_v4"),
    **_eights("A100-80GB", "ND96amsf_A100_v4 ND96amsrf_A100_v4"),
    **_eights("H100", "ND96isr_H100_v5 ND96is_H100_v5 ND96isf_H100_v5 ND96isrf_H100_v5"),
    **_eights("H100", "ND96is_noIB_H100_v5 ND96is_flex_H100_v5"),
    **_eights("H200", "ND96isr_H200_v5 ND96is_H200_v5 ND96isf_H200_v5 ND96isrf_H200_v5"),
    **_series("ND{}isr_NDR_GB200_v6", "GB200", {128: 4}),
    **_series("ND{}isr_GB300_v6", "GB300", {128: 4}),
    **_series("NV{}ads_A10_v5", "A10", {6: 1, 12: 1, 18: 1, 36: 1, 72: 2}, is_vgpu=True),
    **_series("NV{}adms_A10_v5", "A10", {36: 1}, is_vgpu=True),
    **_series("NC{}ads_A10_v4", "A10", {8: 1, 16: 1, 32: 2}, is_vgpu=True),
    **_series("NC{}ds_xl_RTXPRO6000BSE_v6", "RTX-PRO-6000", _RTX_PRO, is_vgpu=True),
    **_series("NC{}lds_xl_RTXPRO6000BSE_v6", "RTX-PRO-6000", {24: 1, **_RTX_PRO}, is_vgpu=True),
}
_BY_LOWER_CASE = {name.lower(): name for name in SIZES}


def resolve_size(
    given: str, problems: Problems, gpu: Gpu | None, gpu_count: int | None
) -> tuple[str, Size | None]:
    """The size as Azure spells it, and its row. The last two describe one that the table lacks."""
    if name := _BY_LOWER_CASE.get(given.lower()):
        size = SIZES[name]
        for setting, stated in (("gpu", gpu), ("gpu_count", gpu_count)):
            if stated not in (None, getattr(size, setting)):
                message = f"{name} has {size.gpu_count} {size.gpu.name}."
                problems.add(setting, message, f"Remove {setting}.")
        return name, size
    hint = if_misspelled(given if "standard" in given.lower() else f"Standard_{given}", SIZES)
    other = f"{hint}Use a size such as Standard_NC4as_T4_v3 or Standard_NC24ads_A100_v4."
    if _AMD.search(given):
        problems.add("vm_size", f"{given} has AMD's GPUs, not NVIDIA's.", other)
    elif _RETIRED.fullmatch(given):
        problems.add("vm_size", f"{given} is of a series that is too old.", other)
    elif not re.fullmatch(r"standard_n[cdv]\w+", given.lower()):
        problems.add("vm_size", f"{given!r} is not a size with an NVIDIA GPU.", other)
    elif gpu is None:
        fix = f"{hint}For a new size, state its gpu and gpu_count."
        problems.add("vm_size", f"{given!r} is not a size that gpufleet knows.", fix)
    else:
        return given, Size(gpu, gpu_count or 1, is_vgpu=gpu.name in _ALWAYS_VIRTUAL)
    return given, None
