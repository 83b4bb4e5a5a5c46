"""Parses a pool's settings. Each function notes its problems and carries on."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from gpufleet.core.catalog.cards import CARDS
from gpufleet.core.catalog.gpu_names import gpu_choices
from gpufleet.core.catalog.gpus import Gpu, find_gpu, gpu_with_device
from gpufleet.core.catalog.platforms import PLATFORMS, Platform, unknown_platform
from gpufleet.core.findings import Problems
from gpufleet.core.kube import labels as label_keys
from gpufleet.core.kube.images import REFERENCE_SYNTAX, Image
from gpufleet.core.kube.taints import Taint
from gpufleet.core.patterns import regex
from gpufleet.core.pools.vgpu import VgpuProfile

T = TypeVar("T")

# Leaves room, within 63 characters, for the prefixes and suffixes of the objects named after it.
MAX_NAME_LENGTH = 48

_RUNTIMES = {"containerd": "containerd", "cri-o": "cri-o", "crio": "cri-o", "docker": "docker"}
_RUNTIME = regex(r"([a-z][a-z-]*?)(?:(?:://|[ :@=/-]+)(?:v?(\d+(?:\.\d+)*[\w.+~-]*))?)?")


def _parsed(
    setting: str, given: str | None, parse: Callable[[str], T], fix: str, problems: Problems
) -> T | None:
    try:
        return None if given is None else parse(given)
    except ValueError as error:
        problems.add(setting, str(error), fix)
        return None


def several(given: Any) -> Iterable[Any]:
    """Returns the items of a setting that may be one item, a list of them, or None."""
    if given is None:
        return ()
    return given if isinstance(given, list | tuple | set | Iterator) else [given]


def read_vgpu_profile(given: str | None, problems: Problems) -> VgpuProfile | None:
    fix = "Give a profile such as A10-12Q, or the name in the host's mdev_supported_types."
    return _parsed("vgpu_profile", given, VgpuProfile.parse, fix, problems)


def read_manager_image(given: str | None, problems: Problems) -> Image | None:
    return _parsed("vgpu_manager_image", given, Image.parse, REFERENCE_SYNTAX, problems)


def read_platform(given: str, problems: Problems) -> Platform:
    """Looks up a platform. An unknown one is refused at once, as other settings depend on it."""
    if platform := PLATFORMS.get(str(given).strip().lower()):
        return platform
    problems.add("platform", *unknown_platform(given))
    raise problems.refusal()


def read_kernel(text: str | None, problems: Problems) -> str | None:
    if not text:
        return None
    if not re.fullmatch(r"\d{1,3}\.\d{1,3}(?!\d)[\w.+~-]*", text.strip()):
        fix = "Give what `uname -r` prints, such as 6.8.0-1021-aws."
        problems.add("kernel", f"{text!r} is not a kernel's release.", fix)
    return text.strip()


def read_runtime(text: str | None, problems: Problems) -> str | None:
    """Rewrites a container runtime as a live node reports it, such as `containerd://1.7.27`."""
    if not text:
        return None
    match = _RUNTIME.fullmatch(text.strip().lower())
    if not (match and match[1] in _RUNTIMES):
        fix = "Give containerd, cri-o or docker, with its version as in containerd://1.7.27."
        problems.add("runtime", f"{text!r} is not a container runtime.", fix)
        return None
    return f"{_RUNTIMES[match[1]]}://{match[2]}" if match[2] else _RUNTIMES[match[1]]


def check_size(min_size: int | None, max_size: int | None, problems: Problems) -> None:
    if min_size and max_size is not None and min_size > max_size:
        message = f"min_size is {min_size}, above max_size, which is {max_size}."
        problems.add("min_size", message, f"Raise max_size to {min_size} or more.")


def check_name(name: str, problems: Problems) -> None:
    if not label_keys.is_dns_label(name) or len(name) > MAX_NAME_LENGTH:
        message = f"{name!r} cannot name a pool, because it goes into labels and object names."
        fix = f"Use up to {MAX_NAME_LENGTH} lower-case letters, digits and inner hyphens."
        problems.add("name", message, fix)


def read_gpu(given: str | Gpu, problems: Problems) -> Gpu | None:
    model = given if isinstance(given, Gpu) else find_gpu(str(given))
    if model is None:
        fix = f"{gpu_choices(str(given))} For another model, give a Gpu with its architecture."
        problems.add("gpu", f"{given!r} is not a known GPU.", fix)
    return model


def read_gpus(
    given: str | Gpu | Sequence[str | Gpu] | None, device_ids: Sequence[str], problems: Problems
) -> tuple[Gpu, ...]:
    stated = [model for name in several(given) if (model := read_gpu(name, problems))]
    seen = {id_: model for id_ in device_ids if (model := gpu_with_device(id_))}
    for device_id, model in seen.items():
        is_stated = any(device_id in gpu.devices for gpu in stated)
        # A desktop card may only drive a screen, so it draws just the warning gpu-differs.
        if stated and not is_stated and model.name not in CARDS:
            problems.add(
                "gpu",
                f"The pool states {stated[0].name}, but its PCI device 10de:{device_id} "
                f"is {model.name}.",
                "Correct gpu, or leave it out so that it follows the PCI devices.",
            )
    return tuple(dict.fromkeys(stated or _without_display_cards([*seen.values()])))


def _without_display_cards(found: Sequence[Gpu]) -> list[Gpu]:
    """Drops the desktop cards beside another kind of GPU, since they may only drive a screen."""
    others = [gpu for gpu in found if gpu.name not in CARDS]
    is_one_kind = len({gpu.architecture for gpu in found}) == 1
    return others or (list(found) if is_one_kind else [])


def read_pci_ids(given: Iterable[str], problems: Problems) -> tuple[str, ...]:
    device_ids = []
    for text in given:
        if match := re.fullmatch(r"(?:10de:|0x)?([0-9a-f]{4})", str(text).strip().lower()):
            device_ids.append(match[1])
        else:
            message = f"{text!r} is not the PCI ID of an NVIDIA device."
            problems.add("pci_ids", message, "Write it as 10de:2330.")
    return tuple(dict.fromkeys(device_ids))


def read_taints(
    given: Iterable[str | Taint], problems: Problems, setting: str = "taints"
) -> tuple[Taint, ...]:
    taints: dict[tuple[str, str], Taint] = {}
    fix = "Write it as in team=ml:NoSchedule."
    for item in given:
        if not (taint := _parsed(setting, str(item), Taint.parse, fix, problems)):
            continue
        earlier = taints.setdefault((taint.key, taint.effect), taint)
        if earlier != taint:
            message = f"{taint} has the same key and effect as {earlier}; a node can have only one."
            problems.add(setting, message, f"Remove {taint}.")
    return tuple(taints.values())


def check_registration_labels(labels: Iterable[str], problems: Problems) -> None:
    """Refuses the labels that a kubelet may not give its own node."""
    for key in labels:
        if not label_keys.kubelet_may_set(key):
            message = f"A node may not give itself the label {key}, so the pool would never join."
            problems.add("labels", message, "Use a key outside kubernetes.io and k8s.io.")
