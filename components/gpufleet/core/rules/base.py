"""What a rule is, and what it gets to look at."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

from gpufleet.core.chart.placement import DaemonSet, Node, Placement
from gpufleet.core.chart.values import ChartValues
from gpufleet.core.findings import Finding, Severity
from gpufleet.core.pools.pool import Pool
from gpufleet.core.values import nested


class Site(NamedTuple):
    """One pool, with the operator's DaemonSets that select its nodes."""

    pool: Pool
    node: Node
    operands: Sequence[DaemonSet]

    def operand(self, role: str) -> DaemonSet | None:
        return next((item for item in self.operands if item.role == role), None)

    @property
    def driver_name(self) -> str | None:
        operand = self.operand("driver")
        return operand.driver_name if operand else None

    def __str__(self) -> str:
        return f"pool {self.node.name!r}" if self.node.name else "the pool"


class Source(Enum):
    """Where the facts come from, which decides how much their silence means."""

    PROGRAM = auto()
    """The pools state who owns each layer, and every label and object is known."""
    FILE = auto()
    """The hosts may bring any layer, and there may be labels and objects that we do not see."""
    CLUSTER = auto()
    """The hosts may bring any layer, but every label and object is known."""


@dataclass(frozen=True)
class Subject:
    values: ChartValues
    pools: Sequence[Pool]
    objects: Sequence[Mapping[str, Any]] = ()
    source: Source = Source.PROGRAM
    nodes: Sequence[Node] = ()
    """One for each pool, if they are not just as the pools would register them."""
    is_policy: bool = False
    """The values come from a ClusterPolicy, so those of the chart alone are unknown."""
    is_version_known: bool = False
    """The input states its chart version, as opposed to being read with the default one."""
    repeated_keys: Sequence[str] = ()
    unread_values: Sequence[str] = ()
    """Places that hold more values, which we could not read."""

    @cached_property
    def placement(self) -> Placement:
        return Placement(self.values, self.nodes or map(Node.of, self.pools), self.objects)

    @cached_property
    def sites(self) -> list[Site]:
        pairs = zip(self.pools, self.placement.nodes.values(), strict=True)
        return [Site(pool, node, self.placement.operands(node)) for pool, node in pairs]


class Violation(NamedTuple):
    key: str
    message: str
    fix: str
    patch: Mapping[str, Any] | None = None
    certain: bool = True
    """False lowers an error to a warning."""


def set_value(key: str, value: Any, message: str, *, certain: bool = True) -> Violation:
    """A problem that is fixed by giving one key one value."""
    shown = str(value).lower() if isinstance(value, bool) else value
    return Violation(key, message, f"Set {key} to {shown}.", nested(key, value), certain)


def set_driver_field(
    subject: Subject, driver_name: str | None, field: str, value: Any, message: str
) -> Violation:
    """Like `set_value`, for a setting that is in an NVIDIADriver if someone wrote one."""
    is_charts = subject.source is Source.CLUSTER and driver_name == "default"
    if driver_name is None or is_charts or subject.source is Source.PROGRAM:
        return set_value(f"driver.{field}", value, message)
    problem = set_value(f"spec.{field}", value, message)
    return problem._replace(
        key=f"NVIDIADriver.{driver_name}.{problem.key}",
        fix=f"{problem.fix.removesuffix('.')} in the NVIDIADriver {driver_name}.",
        patch=problem.patch if subject.source is Source.FILE else None,
    )


T = TypeVar("T")


@dataclass(frozen=True)
class Rule(Generic[T]):
    name: str
    severity: Severity
    explanation: str
    fix: str
    check: Callable[[T], Iterable[Violation]]

    def findings(self, subject: T) -> Iterator[Finding]:
        for key, message, fix, patch, certain in self.check(subject):
            severity = self.severity if certain else Severity.WARNING
            yield Finding(self.name, severity, key, message, fix, patch)


def registrar(
    registry: dict[str, Rule[T]], severity: Severity
) -> Callable[[Callable[[T], Iterable[Violation]]], Rule[T]]:
    """The function's name is the rule's public name. Its docstring explains, then says "Fix:"."""

    def register(check: Callable[[T], Iterable[Violation]]) -> Rule[T]:
        explanation, _, fix = " ".join((check.__doc__ or "").split()).partition(" Fix: ")
        name = check.__name__.replace("_", "-")
        registry[name] = Rule(name, severity, explanation, fix, check)
        return registry[name]

    return register


RULES: dict[str, Rule[Subject]] = {}
error = registrar(RULES, Severity.ERROR)
warning = registrar(RULES, Severity.WARNING)
