"""What the rules get to look at."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple

from gpufleet.core.catalog.machines import ARM64, MachineType, machine_named
from gpufleet.core.catalog.platforms import Layer
from gpufleet.core.chart.harmless import secrets_of
from gpufleet.core.chart.neighbours import Nearby
from gpufleet.core.chart.placement import DaemonSet, Node, Placement
from gpufleet.core.chart.plugin_config import PluginConfig
from gpufleet.core.chart.values import ChartValues
from gpufleet.core.kube.labels import MIG_CAPABLE
from gpufleet.core.pools.pool import Pool
from gpufleet.core.secret_texts import Secrets
from gpufleet.core.values import lookup


class Site(NamedTuple):
    """One pool, with the operator's DaemonSets that select its nodes."""

    pool: Pool
    node: Node
    operands: Sequence[DaemonSet]

    def operand(self, role: str) -> DaemonSet | None:
        return next((item for item in self.operands if item.role == role), None)

    @property
    def operators_driver(self) -> Mapping[str, Any] | None:
        """The settings of the operator's driver, if the pool relies on that and gets it."""
        operand = self.operand("driver")
        return operand.driver if operand and self.pool.needs_operators(Layer.DRIVER) else None

    @property
    def driver_name(self) -> str | None:
        operand = self.operand("driver")
        return operand.driver_name if operand else None

    @property
    def machines(self) -> list[MachineType]:
        """Those of the pool's machine types that are known."""
        names = dict.fromkeys([*self.pool.machine_types, self.node.machine_type])
        return [*filter(None, map(machine_named, names))]

    @property
    def may_have_nvswitch(self) -> bool:
        """Whether it may have NVSwitch, going by the machine type or else by the GPU's model."""
        if machines := self.machines:
            return any(machine.has_nvswitch for machine in machines)
        return any(gpu.nvswitch for gpu in self.pool.gpus)

    @property
    def has_stated_labels(self) -> bool:
        """Whether any of the pool's labels is known. `check` may have been told none."""
        return bool(self.node.labels.keys() - {MIG_CAPABLE})

    @property
    def is_arm(self) -> bool:
        if self.node.architecture:
            return self.node.architecture == ARM64
        has_grace = any(gpu.has_grace_cpu for gpu in self.pool.gpus)
        return has_grace or any(machine.architecture == ARM64 for machine in self.machines)

    def __str__(self) -> str:
        return f"pool {self.node.name!r}" if self.node.name else "the pool"


class Source(Enum):
    """Where the facts come from. That decides whether a missing fact proves anything."""

    PROGRAM = auto()
    """The pools state who owns each layer, and every label and object is known."""
    FILE = auto()
    """The hosts may bring any layer, and there may be labels and objects that we do not see."""
    CLUSTER = auto()
    """The hosts may bring any layer, but every label and object is known."""


@dataclass(frozen=True, eq=False, repr=False)
class Subject:
    values: ChartValues
    pools: Sequence[Pool]
    objects: Sequence[Mapping[str, Any]] = ()
    source: Source = Source.PROGRAM
    nodes: Sequence[Node] = ()
    """One for each pool. Default: each node has just its pool's labels and taints."""
    is_policy: bool = False
    """The values come from a ClusterPolicy, so the keys that only the chart reads are unknown."""
    is_version_known: bool = False
    """The input states its chart version, as opposed to being read with the default one."""
    other_versions: Sequence[str] = ()
    """The other chart versions that the values may be for, if theirs is only assumed."""
    repeated_keys: Sequence[str] = ()
    unread_values: Sequence[str] = ()
    """Places that hold more values, which we could not read."""
    nearby: Nearby = field(default_factory=Nearby)

    def config_map(self, section: str) -> tuple[str, Mapping[str, Any]]:
        """Returns the key and the data of the ConfigMap that a section names, if it is given."""
        values, name = self.values, self.values.get(f"{section}.name")
        key, data = f"{section}.data", None
        if values.on(f"{section}.create"):
            data = values.get(key)
        elif name:
            key = f"ConfigMap.{name}.data"
            for item in self.objects:
                if item.get("kind") == "ConfigMap" and lookup(item, "metadata.name") == name:
                    data = item.get("data")
        return key, data if isinstance(data, Mapping) else {}

    @cached_property
    def plugin_configs(self) -> dict[str, PluginConfig]:
        texts = self.config_map("devicePlugin.config")[1].items()
        return {name: PluginConfig(text) for name, text in texts if isinstance(text, str)}

    @cached_property
    def secrets(self) -> Secrets:
        return secrets_of(self.values.given, self.objects)

    @cached_property
    def placement(self) -> Placement:
        return Placement(self.values, self.nodes or map(Node.of, self.pools), self.objects)

    @cached_property
    def sites(self) -> list[Site]:
        pairs = zip(self.pools, self.placement.nodes.values(), strict=True)
        return [Site(pool, node, self.placement.operands(node)) for pool, node in pairs]
