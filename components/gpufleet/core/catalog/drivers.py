"""NVIDIA driver versions."""

import re
from collections.abc import Iterable

from gpufleet.core.catalog.gpus import Gpu

# Newest first. These change only when a user asks: a new version restarts every GPU pod.
PINNED_VERSIONS = ("595.91.07", "580.173.02")


def is_release(version: object) -> bool:
    return isinstance(version, str) and bool(re.fullmatch(r"\d{3}\.\d+(\.\d+)?", version))


def branch_of(version: object) -> int | None:
    match = re.match(r"(\d{3})(?!\d)", str(version))
    return int(match[1]) if match else None


def pinned_version_for(gpus: Iterable[Gpu]) -> str:
    """The newest pinned driver that all the GPUs can use, or the newest if there is none."""
    models = list(gpus)
    usable = (v for v in PINNED_VERSIONS if all(gpu.runs_on(branch_of(v) or 0) for gpu in models))
    return next(usable, PINNED_VERSIONS[0])


def image_version(version: str, *, is_precompiled: bool) -> str:
    """A precompiled image is named by its branch alone."""
    return str(branch_of(version)) if is_precompiled else version
