"""Validates what a user says about a pool, in the options of `check` or in gpufleet.yaml."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpufleet.core.catalog.gpu_names import gpu_choices
from gpufleet.core.catalog.gpus import Gpu, gpu_in_product
from gpufleet.core.catalog.platforms import PLATFORMS, unknown_platform
from gpufleet.core.catalog.systems import SYSTEMS, normalised_os
from gpufleet.core.chart.placement import Node
from gpufleet.core.findings import Problems
from gpufleet.core.kube import labels
from gpufleet.core.pools.parsing import read_kernel, read_runtime, read_taints
from gpufleet.core.text import if_misspelled, nearest

_ARCHITECTURES = {"amd64": "amd64", "x86_64": "amd64", "arm64": "arm64", "aarch64": "arm64"}


class StatedPool(NamedTuple):
    """A pool's facts as the user wrote them, before they are validated."""

    platform: str
    gpu: str | None = None
    os: str | None = None
    taints: Sequence[str] = ()
    labels: Sequence[str] = ()
    machine_type: str | None = None
    arch: str | None = None
    kernel: str | None = None
    secure_boot: bool = False
    runtime: str | None = None
    kubernetes: str | None = None


class CheckedPool(NamedTuple):
    """A pool for which `check` judges the values."""

    platform: str
    gpu: Gpu | None
    node: Node


class Assignment(NamedTuple):
    """The pools, waivers and chart version with which one Helm release is checked."""

    pools: Sequence[CheckedPool]
    waive: Sequence[str]
    chart_version: str | None


def read_pool(stated: StatedPool, problems: Problems, name: str | None = None) -> CheckedPool:
    """Validates a pool's facts. Each mistake is added to `problems` under its field's name."""
    if stated.platform.strip().lower() not in PLATFORMS:
        problems.add("platform", *unknown_platform(stated.platform))
    gpu = gpu_in_product(stated.gpu) if stated.gpu else None
    if stated.gpu and not gpu:
        fix = f"{gpu_choices(stated.gpu)} For another model, leave it out."
        problems.add("gpu", f"{stated.gpu!r} is not a known GPU.", fix)
    node = Node(
        name or "",
        os=_os(stated.os, problems),
        taints=read_taints(stated.taints, problems),
        labels=_labels(stated.labels, problems),
        pool=name,
        machine_type=_machine_type(stated.machine_type, problems),
        architecture=_architecture(stated.arch, problems),
        kernel=read_kernel(stated.kernel, problems),
        secure_boot=stated.secure_boot,
        runtime=read_runtime(stated.runtime, problems),
        kubernetes=_kubernetes(stated.kubernetes, problems),
    )
    return CheckedPool(stated.platform, gpu, node)


def _os(text: str | None, problems: Problems) -> str:
    os = normalised_os(text or "")
    if text and not _is_plausible_os(os):
        problems.add(
            "os",
            f"{text!r} is not an operating system that gpufleet knows.",
            f"{if_misspelled(text.partition(' ')[0], SYSTEMS)}"
            "Give ID and VERSION_ID from /etc/os-release, such as 'ubuntu 22.04'.",
        )
    return os


def _is_plausible_os(os: str) -> bool:
    """Whether the OS is known, or else is an ID and a version that look like no misspelling."""
    id_, _, version = os.partition(" ")
    is_other = re.fullmatch(r"v?\d[\w.]*", version) and not nearest(id_, SYSTEMS, cutoff=0.8)
    return id_ in SYSTEMS or bool(is_other)


def _labels(texts: Iterable[str], problems: Problems) -> dict[str, str]:
    found = {}
    for text in texts:
        key, equals, found[key] = text.partition("=")
        if not (equals and labels.is_key(key) and labels.is_value(found[key])):
            problems.add("labels", f"{text!r} is not a label.", "Write it as key=value.")
    return found


def _machine_type(text: str | None, problems: Problems) -> str | None:
    if not text:
        return None
    if not labels.is_value(text.strip()):
        fix = "Write it as the cloud does, such as g6.xlarge or Standard_NC4as_T4_v3."
        problems.add("machine_type", f"{text!r} is not a machine type.", fix)
    return text.strip()


def _architecture(text: str | None, problems: Problems) -> str | None:
    if not text:
        return None
    architecture = _ARCHITECTURES.get(text.strip().lower())
    if not architecture:
        problems.add_unknown("arch", text, "an architecture of the operator", ("amd64", "arm64"))
    return architecture


def _kubernetes(text: str | None, problems: Problems) -> str | None:
    if not text:
        return None
    if not re.fullmatch(r"[vV]?1\.\d{1,3}(?!\d)[\w.+-]*", text.strip()):
        fix = "Write it as 1.33 or v1.33.5."
        problems.add("kubernetes", f"{text!r} is not a version of Kubernetes.", fix)
    return f"v{text.strip().lstrip('vV')}"
