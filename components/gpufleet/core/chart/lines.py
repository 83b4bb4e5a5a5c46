"""The lines of NVIDIA's chart, with one row for each. A line is a version's first two numbers."""

from collections.abc import Mapping
from typing import NamedTuple

from gpufleet.core.catalog.support import is_sound_chart
from gpufleet.core.versions import is_before, minor_of, tagged_version

DEFAULT_VERSION = "v26.7.0"
CHART_NAME = "gpu-operator"
REPOSITORY = "https://helm.ngc.nvidia.com/nvidia"
MOFED_BY_DEFAULT = ("26.3.0", "26.3.3")
"""From the first of these charts until the second, every GPU pod gets all the RDMA devices."""


class ChartLine(NamedTuple):
    name: str
    release: str
    """The chart version from which `make chart-keys` takes the line's keys and defaults."""
    kubernetes_minors: range
    """The versions of Kubernetes 1 that NVIDIA supports."""
    default_driver_is_fallback: bool = False
    """The chart's own NVIDIADriver serves only the nodes that no other one selects."""
    strips_opt_outs: bool = False
    """The operator removes opt-out labels from a node until it knows that the node has a GPU."""
    refills_empty_labels: bool = False
    """The operator treats a deploy label with no value as missing, and sets it to true."""
    needs_monitor_crd: bool = False
    """With the ServiceMonitor on and its CRD missing, the ClusterPolicy never becomes ready."""
    restarts_driver_in_place: bool = False
    """A driver pod whose installation is unchanged restarts without evicting the GPU pods."""
    has_nri: bool = True
    has_upgrade_policy_per_driver: bool = False
    """An NVIDIADriver has an `upgradePolicy`. In older lines the ClusterPolicy's holds for all."""
    moves_drivers_gradually: bool = False
    """The shared driver's pods stay until NVIDIADrivers replace them, one node at a time."""
    labels_driver_owners: bool = False
    """An NVIDIADriver serves only the nodes that the operator has labelled with its name."""
    reads_exporter_variables: bool = False
    """The operator lets the exporter read pods when a variable, and not only a key, asks for it."""
    validates_with_cuda_13: bool = False
    """The validator's CUDA program has no code for the GPUs before Turing."""
    major_tags: Mapping[str, int] = {}
    """For each OS whose driver tag drops the minor version, the first major version that does."""
    dead_keys: Mapping[str, str] = {}
    """Keys that are still in the chart's values but have no effect, each with the reason."""


_ROWS = (
    ChartLine("25.10", "v25.10.1", range(30, 36), needs_monitor_crd=True, has_nri=False),
    ChartLine(
        "26.3",
        "v26.3.3",
        range(32, 37),
        needs_monitor_crd=True,
        major_tags={"rocky": 0, "rhel": 10},
    ),
    ChartLine(
        "26.7",
        "v26.7.0",
        range(33, 38),
        default_driver_is_fallback=True,
        strips_opt_outs=True,
        refills_empty_labels=True,
        restarts_driver_in_place=True,
        has_upgrade_policy_per_driver=True,
        moves_drivers_gradually=True,
        labels_driver_owners=True,
        reads_exporter_variables=True,
        validates_with_cuda_13=True,
        major_tags={"rocky": 0, "rhel": 0, "ol": 0},
        dead_keys={
            "driver.nvidiaDriverCRD.nodeSelector": "The default NVIDIADriver takes no selector.",
            "kataManager.enabled": "The operator no longer runs the Kata manager.",
        },
    ),
)

LINES: Mapping[str, ChartLine] = {line.name: line for line in _ROWS}
"""Oldest first."""


def nearest_line(version: str) -> ChartLine:
    """Lines are named for a year and a month. Text with no version in it counts as the default."""

    def months(name: str) -> int:
        year, month = minor_of(name) or minor_of(DEFAULT_VERSION) or (0, 0)
        return year * 12 + month

    return min(reversed(_ROWS), key=lambda line: abs(months(line.name) - months(version)))


def is_older_than_known(version: str) -> bool:
    return is_before(version, _ROWS[0].name)


def sound_chart(at_least: str) -> str:
    """Returns the chart version for a fix to recommend: this one, or the next that is supported."""
    newer = (line.release for line in _ROWS if is_before(at_least, line.release))
    found = next(filter(is_sound_chart, (at_least, *newer)), DEFAULT_VERSION)
    return f"v{found.removeprefix('v')}"


def release_tag(text: str) -> str:
    """A chart version as NVIDIA tags it, such as `v26.7.1`. Raises ValueError with the reason."""
    if tagged_version(text) is None:
        raise ValueError(f"{text!r} is not a whole chart version, such as {DEFAULT_VERSION}.")
    if is_older_than_known(text):
        raise ValueError(f"{text} is older than {_ROWS[0].name}, the oldest known chart line.")
    return f"v{text.removeprefix('v')}"
