"""Recognises the operator's chart and its values among those of other charts."""

from collections.abc import Mapping
from enum import Enum, auto
from functools import cache, lru_cache
from typing import Any

from gpufleet.core.chart.keys import keys_of
from gpufleet.core.chart.lines import CHART_NAME, LINES
from gpufleet.core.patterns import regex
from gpufleet.core.text import nearest, squashed

_OUR_CHART = regex(
    rf"(^|/)(nvidia-)?{CHART_NAME}(-(chart|helm|oci|repo|release|v?\d[\w.]*))*([/:@.]|$)"
)
_OTHER_VENDORS = regex(
    r"(?i)(?<![a-z\d])(rocm|amd|intel|habana|moore-?threads|mthreads|metax|iluvatar)(?![a-z\d])"
)
# AMD's chart has the same name as NVIDIA's, and these sections.
_OTHER_VENDORS_SECTIONS = frozenset({"kmm", "deviceConfig", "controllerManager"})
# Any chart may have these keys, so they are no evidence.
_GENERIC = ("nameOverride", "fullnameOverride", "global", "extraObjects", "enabled")
# Sections of the chart that other charts have too.
_SHARED = (
    *("driver", "operator", "platform", "nfd", "gfd", "node-feature-discovery", "devicePlugin"),
    *("cdi", "psa", "validator", "hostPaths", "clusterPolicy"),
)
# Keys that people put at the top of this chart's values, although they belong further down.
_MISPLACED = (
    *("tolerations", "nodeSelector", "affinity", "priorityClassName", "imagePullSecrets"),
    *("nvidiaDriverCRD", "upgradePolicy", "rdma", "kernelModuleType", "usePrecompiled"),
    *("licensingConfig", "defaultRuntime", "runtimeClass", "nodeFeatureDiscovery", "nfd-worker"),
    "psp",
)
_MOST_KEYS_JUDGED = 300


class Likeness(Enum):
    """How much a document looks like the operator's values."""

    FOREIGN = auto()
    POSSIBLE = auto()
    """There is no evidence either way, as with an empty file."""
    LIKELY = auto()
    CERTAIN = auto()


def is_our_chart(chart: Any, repository: Any = None) -> bool:
    """Whether a chart's name, path or address means NVIDIA's gpu-operator, and not AMD's, say."""
    is_named = isinstance(chart, str) and _OUR_CHART.search(chart)
    # The last two parts of an address are its owner and the chart. A folder may be called amd.
    is_other = _OTHER_VENDORS.search(str(repository)) or (
        is_named and _OTHER_VENDORS.search("/".join(chart.split("/")[-2:]))
    )
    return bool(is_named and not is_other)


def names_other_vendor(text: str) -> bool:
    return bool(_OTHER_VENDORS.search(text))


def are_other_vendors(values: Mapping[str, Any]) -> bool:
    has_ours = values.keys() & {"driver", "toolkit", "dcgmExporter"}
    return not (has_ours or _OTHER_VENDORS_SECTIONS.isdisjoint(values))


def is_our_key(key: object) -> bool:
    """Whether an umbrella chart would keep the operator's values under this key."""
    return squashed(str(key)).removeprefix("nvidia") == squashed(CHART_NAME)


@cache
def sections() -> Mapping[str, frozenset[str]]:
    """Maps each top-level key, of any version of the chart, to the keys directly under it."""
    found: dict[str, set[str]] = {}
    for line in LINES:
        for path in keys_of(line):
            top, *below = path.split(".")
            found.setdefault(top, set()).update(below[:1])
    return {top: frozenset(below) for top, below in found.items()}


def distinctive_sections(*, only_ours: bool) -> list[str]:
    """Lists the top-level keys that hint at this chart. `only_ours` drops those others have too."""
    return [key for key in sections() if key not in (*_GENERIC, *(_SHARED if only_ours else ()))]


def nesting_key(values: Mapping[str, Any]) -> str | None:
    """Finds the key that holds the operator's values, if these are an umbrella chart's values."""
    for key, below in values.items():
        if key == CHART_NAME and isinstance(below, Mapping | None):
            return key
        if isinstance(below, Mapping) and is_our_key(key) and _is_likely(below):
            return key
    return None


def _is_likely(values: Mapping[str, Any]) -> bool:
    return likeness(values) in (Likeness.LIKELY, Likeness.CERTAIN)


def likeness(values: Mapping[str, Any]) -> Likeness:
    if are_other_vendors(values):
        return Likeness.FOREIGN
    judged = [_key_likeness(key, values[key]) for key in list(values)[:_MOST_KEYS_JUDGED]]
    ours, foreign = judged.count(Likeness.LIKELY), judged.count(Likeness.FOREIGN)
    if certain := judged.count(Likeness.CERTAIN):
        # Some large charts have a dcgmExporter of their own.
        return Likeness.LIKELY if foreign > 2 * (ours + certain) else Likeness.CERTAIN
    # The standalone device plugin's chart has gfd and nfd too, but no driver.
    if foreign > (2 * ours if "driver" in values else ours):
        return Likeness.FOREIGN
    return Likeness.LIKELY if ours else Likeness.POSSIBLE


def has_foreign_keys(values: Mapping[str, Any]) -> bool:
    return any(
        _key_likeness(k, values[k]) is Likeness.FOREIGN for k in list(values)[:_MOST_KEYS_JUDGED]
    )


def _key_likeness(key: str, value: Any) -> Likeness:
    if key in _GENERIC or key in _MISPLACED or key.startswith(("x-", ".", "_")):
        return Likeness.POSSIBLE
    name, _, dotted = key.partition(".")
    if not (section := _section_meant(name)):
        return Likeness.FOREIGN
    below = [dotted.partition(".")[0]] if dotted else value if isinstance(value, Mapping) else []
    known = sections()[section]
    if any(child in known for child in below):
        return Likeness.CERTAIN if name == section and name not in _SHARED else Likeness.LIKELY
    is_misspelt_twice = any(nearest(child, known, cutoff=0.8) for child in list(below)[:10])
    if is_misspelt_twice:
        return Likeness.LIKELY
    return Likeness.POSSIBLE if name == section else Likeness.FOREIGN


@lru_cache(maxsize=4096)
def _section_meant(name: str) -> str | None:
    return name if name in sections() else nearest(name, sections(), cutoff=0.7)
