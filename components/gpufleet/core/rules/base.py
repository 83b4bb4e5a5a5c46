"""What a rule is, and what it gets to look at."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from gpufleet.core.chart import ChartValues
from gpufleet.core.findings import Finding, Severity
from gpufleet.core.placement import DaemonSet, Node, Placement
from gpufleet.core.pool import Pool
from gpufleet.core.values import nested


class Site(NamedTuple):
    """One pool, with the operator's DaemonSets that select its nodes."""

    pool: Pool
    node: Node
    operands: Sequence[DaemonSet]

    def operand(self, role: str) -> DaemonSet | None:
        return next((item for item in self.operands if item.role == role), None)

    def __str__(self) -> str:
        return f"pool {self.pool.name!r}"


@dataclass(frozen=True)
class Subject:
    values: ChartValues
    pools: Sequence[Pool]
    objects: Sequence[Mapping[str, Any]] = ()

    @cached_property
    def placement(self) -> Placement:
        return Placement(self.values, map(Node.of, self.pools), self.objects)

    @cached_property
    def sites(self) -> list[Site]:
        nodes = self.placement.nodes
        return [
            Site(pool, nodes[pool.name], self.placement.operands(nodes[pool.name]))
            for pool in self.pools
        ]


class Problem(NamedTuple):
    key: str
    message: str
    fix: str
    patch: Mapping[str, Any] | None = None
    certain: bool = True
    """False lowers an error to a warning."""


def set_value(key: str, value: Any, message: str, *, certain: bool = True) -> Problem:
    """A problem that is fixed by giving one key one value."""
    shown = str(value).lower() if isinstance(value, bool) else value
    return Problem(key, message, f"Set {key} to {shown}.", nested(key, value), certain)


Check = Callable[[Subject], Iterable[Problem]]


@dataclass(frozen=True)
class Rule:
    name: str
    severity: Severity
    explanation: str
    fix: str
    check: Check

    def findings(self, subject: Subject) -> Iterator[Finding]:
        for key, message, fix, patch, certain in self.check(subject):
            severity = self.severity if certain else Severity.WARNING
            yield Finding(self.name, severity, key, message, fix, patch)


RULES: dict[str, Rule] = {}


def _rule(severity: Severity) -> Callable[[Check], Rule]:
    def register(check: Check) -> Rule:
        explanation, _, fix = (inspect.getdoc(check) or "").partition("\n\nFix: ")
        name = check.__name__.replace("_", "-")
        RULES[name] = Rule(name, severity, explanation, fix, check)
        return RULES[name]

    return register


# The function's name is the rule's, and is public. Its docstring explains it, then says "Fix:".
error = _rule(Severity.ERROR)
warning = _rule(Severity.WARNING)
