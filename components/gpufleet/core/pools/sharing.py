"""How a pool shares each GPU: MIG slices, replicas by time slicing or MPS, or sliced replicas."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from gpufleet.core import yaml_text
from gpufleet.core.catalog.gpus import GPUS, Architecture, Gpu
from gpufleet.core.findings import Problems
from gpufleet.core.kube import labels
from gpufleet.core.patterns import regex
from gpufleet.core.text import listed

SharingSetting = int | str | Mapping[str, Any]


class SharingOptions(TypedDict, total=False):
    time_slicing: int
    """Replicas of each GPU or slice, which take turns."""
    mps: int
    """Replicas of each GPU, which run at once under MPS."""
    mig: str
    """A MIG profile, such as `1g.10gb`."""
    mig_strategy: str
    """`single`, the default, or `mixed`, which offers the slices under their profile's name."""


_KEY = "sharing"
_METHODS = {"time_slicing": "timeSlicing", "mps": "mps"}
_SETTINGS = tuple(SharingOptions.__annotations__)
_STRATEGIES = ("single", "mixed")
_PROFILE = regex(r"(\d)g\.(\d+)gb")
_FORMS = "Give a number of replicas such as 4, a MIG profile such as 1g.10gb, or {mps: 4}."


@dataclass(frozen=True)
class Sharing:
    """How one pool shares its GPUs. The default is not to share."""

    method: str | None = None
    """As the plugin's configuration spells it: `timeSlicing` or `mps`."""
    replicas: int = 1
    mig: str | None = None
    is_mixed: bool = False
    """Whether slices are advertised under their profile's name."""

    def __bool__(self) -> bool:
        return bool(self.method or self.mig)

    def __str__(self) -> str:
        slices = f"MIG {self.mig}" if self.mig else ""
        replicas = f"{'MPS' if self.is_mps else 'time slicing'} x{self.replicas}"
        return ", ".join(filter(None, [slices, self.method and replicas]))

    @property
    def is_mps(self) -> bool:
        return self.method == "mps"

    @property
    def resource_name(self) -> str:
        return f"nvidia.com/mig-{self.mig}" if self.is_mixed else labels.GPU_RESOURCE

    @property
    def mig_strategy(self) -> str | None:
        """The MIG strategy that the cluster must have. None if any will do."""
        if self.mig or self.is_mps:
            return "mixed" if self.is_mixed else "single"
        return None

    @property
    def plugin_config(self) -> str:
        resources = [{"name": self.resource_name, "replicas": self.replicas}]
        shared = {"sharing": {self.method: {"resources": resources}}} if self.method else {}
        return yaml_text.dump({"version": "v1", **shared})

    @property
    def config_name(self) -> str:
        """A name that differs whenever `plugin_config` does."""
        method = "mps" if self.is_mps else "time-slicing"
        return f"{method}-{self.replicas}{f'-{self.mig}' if self.is_mixed else ''}"

    def as_setting(self) -> dict[str, Any]:
        setting = {name: self.replicas for name, known in _METHODS.items() if known == self.method}
        slices = {"mig": self.mig, "mig_strategy": self.mig_strategy} if self.mig else {}
        return {**setting, **slices}

    def count_per_gpu(self, gpus: Sequence[Gpu]) -> int | None:
        """How many resources one GPU offers, on the model with the fewest. None if unknown."""
        if not self.mig:
            return self.replicas
        return min((gpu.slices(self.mig) * self.replicas for gpu in gpus), default=None)


def read_sharing(given: SharingSetting | None, gpus: Sequence[Gpu], problems: Problems) -> Sharing:
    settings = _spelt_out(given, problems)
    known = len(problems.findings)
    for name in settings:
        if name not in _SETTINGS:
            problems.add_unknown(_KEY, name, "a sharing setting", _SETTINGS)
    methods = [name for name in _METHODS if name in settings]
    if len(methods) > 1:
        problems.add(_KEY, "time_slicing and mps exclude each other.", "Keep one.")
    if "mps" in settings and "mig" in settings:
        problems.add(_KEY, "MPS does not work on MIG slices.", "Use time_slicing with mig.")
    replicas = _read_replicas(methods[0], settings[methods[0]], gpus, problems) if methods else 1
    profile = _read_profile(settings["mig"], gpus, problems) if "mig" in settings else None
    strategy = settings.get("mig_strategy", "single")
    if strategy not in _STRATEGIES:
        problems.add_unknown(_KEY, strategy, "a MIG strategy", _STRATEGIES)
    elif "mig_strategy" in settings and "mig" not in settings:
        problems.add(_KEY, "mig_strategy has no effect without mig.", "Give mig, or remove it.")
    if len(problems.findings) > known:
        return Sharing()
    method = _METHODS[methods[0]] if methods else None
    return Sharing(method, replicas, profile, strategy == "mixed")


def _spelt_out(given: SharingSetting | None, problems: Problems) -> Mapping[str, Any]:
    if given is None or isinstance(given, Mapping):
        return {name: value for name, value in (given or {}).items() if value is not None}
    if type(given) is int:
        return {"time_slicing": given}
    if isinstance(given, str):
        return {"mig": given}
    problems.add(_KEY, f"{given!r} is not a way to share a GPU.", _FORMS)
    return {}


def _read_replicas(method: str, replicas: object, gpus: Sequence[Gpu], problems: Problems) -> int:
    if type(replicas) is not int or replicas < 2:
        message = f"{method} needs at least two replicas, and has {replicas!r}."
        problems.add(_KEY, message, "Give a whole number from 2 up, or remove sharing.")
        return 1
    if method == "mps" and replicas > (limit := mps_limit(gpus)):
        message = f"MPS serves at most {limit} replicas here, not {replicas}."
        problems.add(_KEY, message, f"Use {limit} or fewer, or time_slicing.")
    return replicas


def mps_limit(gpus: Sequence[Gpu]) -> int:
    return 16 if any(gpu.architecture is Architecture.PASCAL for gpu in gpus) else 48


def _read_profile(given: object, gpus: Sequence[Gpu], problems: Problems) -> str:
    profile = str(given).strip().lower().removeprefix("all-")
    if not _PROFILE.fullmatch(profile):
        unlike = f"For unlike slices, set the label {labels.MIG_CONFIG} yourself."
        fix = unlike if profile == "balanced" else _FORMS
        problems.add(_KEY, f"{given!r} is not a MIG profile.", fix)
        return profile
    for gpu in gpus:
        if gpu is GPUS["A100"]:
            message = "An A100's MIG profiles depend on its memory."
            problems.add("gpu", message, "Use A100-40GB or A100-80GB.")
        elif not gpu.mig_profiles:
            fix = "Share it by time slicing: give a number of replicas, such as 4."
            problems.add(_KEY, f"The {gpu.name} has no MIG, so no profile {profile}.", fix)
        elif profile not in gpu.mig_profiles:
            fix = f"Use one of: {listed(gpu.mig_profiles)}."
            problems.add(_KEY, f"The {gpu.name} has no MIG profile {profile}.", fix)
    return profile
