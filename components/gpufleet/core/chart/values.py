"""Helm values as one version of NVIDIA's chart sees them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

from gpufleet.core.chart.key_types import typed
from gpufleet.core.chart.keys import Key, keys_of
from gpufleet.core.chart.lines import ChartLine, nearest_line
from gpufleet.core.values import as_text, is_in, lookup, mappings_in
from gpufleet.core.versions import is_before, tagged_version

KUBELET_ROOT = "hostPaths.kubeletRootDir"
_ONLY_IN_A_CLUSTER_POLICY = """
    cdi ccManager devicePlugin gfd kataManager kataSandboxDevicePlugin mig migManager
    nodeStatusExporter operator.runtimeClass sandboxDevicePlugin sandboxWorkloads toolkit
    vfioManager vgpuDeviceManager vgpuManager
    daemonsets.rollingUpdate daemonsets.updateStrategy hostPaths.rootFS operator.metrics psa
    validator.args validator.cuda validator.driver validator.env validator.hostNetwork
    validator.imagePullSecrets validator.plugin validator.resources validator.toolkit
    validator.vfioPCI validator.vgpuDevices validator.vgpuManager
"""
_ABSENT = object()


@cache
def _sections_of(line: str) -> frozenset[str]:
    paths = keys_of(line)
    return frozenset(path[:index] for path in paths for index, c in enumerate(path) if c == ".")


@dataclass(frozen=True)
class ChartValues:
    """Someone's values, with the chart's defaults for the keys that they leave out."""

    given: Mapping[str, Any]
    version: str
    omitted: Mapping[str, Any] = field(default_factory=dict)
    """What holds in place of the chart's defaults, where no chart fills in the missing keys."""

    @cached_property
    def line(self) -> ChartLine:
        return nearest_line(self.version)

    @cached_property
    def keys(self) -> Mapping[str, Key]:
        return keys_of(self.line.name)

    @property
    def sections(self) -> frozenset[str]:
        return _sections_of(self.line.name)

    @cached_property
    def given_keys(self) -> Sequence[str]:
        return [path for path in self.keys if self.is_given(path)]

    @property
    def has_cluster_policy(self) -> bool:
        """Older lines have no switch for it, and always create one."""
        return "clusterPolicy.deployCR" not in self.keys or self.on("clusterPolicy.deployCR")

    @property
    def can_use_dra(self) -> bool:
        return "gpuCluster.deployCR" in self.keys

    @property
    def uses_dra(self) -> bool:
        """Whether a GPUCluster hands out the GPUs. The chart refuses one beside a ClusterPolicy."""
        return self.on("gpuCluster.deployCR") and not self.has_cluster_policy

    @property
    def runs_operands(self) -> bool:
        """Without a ClusterPolicy or a GPUCluster, the operator starts nothing."""
        return self.has_cluster_policy or self.uses_dra

    @staticmethod
    def is_ignored_under_dra(path: str) -> bool:
        """A GPUCluster lacks the toolkit, the device plugin, GFD, the MIG manager and more."""
        return is_in(path, _ONLY_IN_A_CLUSTER_POLICY)

    @property
    def has_default_driver(self) -> bool:
        """Whether the chart makes an NVIDIADriver of its own."""
        switches = ("enabled", "nvidiaDriverCRD.enabled", "nvidiaDriverCRD.deployDefaultCR")
        return all(self.on(f"driver.{switch}") for switch in switches)

    def is_older_than(self, release: str | None) -> bool:
        """A range such as `26.3.x` or `~26.3.0` counts as the newest version of its line."""
        is_exact = tagged_version(self.version) is not None
        return is_before(self.version if is_exact else self.line.release, release)

    def default(self, path: str) -> Any:
        return self.keys[path].default if path in self.keys else None

    def is_given(self, path: str) -> bool:
        return lookup(self.given, path, _ABSENT) is not _ABSENT

    def get(self, path: str) -> Any:
        """The value in effect; None for a key that this line lacks, or that null deleted."""
        if path not in self.keys:
            return None
        return typed(lookup(self.given, path, self._if_omitted(path)), self.keys[path])

    def on(self, path: str) -> bool:
        value = self.get(path)
        return value if isinstance(value, bool) else bool(self._if_omitted(path))

    def _if_omitted(self, path: str) -> Any:
        return self.omitted[path] if path in self.omitted else self.default(path)

    def env(self, component: str) -> dict[str, Any]:
        entries = mappings_in(self.get(f"{component}.env"))
        return {str(entry.get("name")): entry.get("value") for entry in entries}

    def variable(self, component: str, name: str) -> str | None:
        """The variable's text. None if it is not set, or is secret or not known yet."""
        value = as_text(self.env(component).get(name))
        return value if isinstance(value, str) else None

    def entries(self) -> Iterator[tuple[str, Any]]:
        """Each given key: a known one, an unknown one, or a section that is not a mapping."""
        return self._entries(self.given, "")

    def _entries(self, section: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for name, value in section.items():
            # Helm takes a dotted name literally, so it must not pass for the nested key.
            path = f'{prefix}"{name}"' if "." in str(name) else f"{prefix}{name}"
            if path in self.sections and isinstance(value, Mapping):
                yield from self._entries(value, f"{path}.")
            else:
                yield path, value
