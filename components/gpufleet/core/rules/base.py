"""What a rule is, and how rules are registered."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from gpufleet.core import kinds
from gpufleet.core.chart.placement import SIDECARS
from gpufleet.core.findings import Finding, Severity
from gpufleet.core.rules.subject import Site, Source, Subject
from gpufleet.core.values import as_text, nested

T = TypeVar("T")


class Violation(NamedTuple):
    """What a rule's function yields. The rule adds its name and its severity."""

    key: str
    message: str
    fix: str
    patch: Mapping[str, Any] | None = None
    certain: bool = True
    """False lowers an error to a warning."""
    pool: str | None = None
    is_assumption: bool = False
    about: str | None = None


def set_value(key: str, value: Any, message: str, *, certain: bool = True) -> Violation:
    """Returns a violation that is fixed by giving one key one value."""
    return Violation(key, message, f"Set {key} to {as_text(value)}.", nested(key, value), certain)


def assumption(key: str, message: str, fix: str) -> Violation:
    """Returns something that must hold but cannot be seen. `check` lists these in one note."""
    return Violation(key, message, fix, is_assumption=True)


def driver_key(subject: Subject, driver_name: str | None, field: str) -> str:
    """Returns where the user sets a field of that driver: in the values, or in an NVIDIADriver."""
    is_charts = subject.source is Source.CLUSTER and driver_name == "default"
    if driver_name is None or is_charts or subject.source is Source.PROGRAM:
        return values_key_of(field)
    return f"NVIDIADriver.{driver_name}.spec.{field}"


def leaving_driver_to_hosts(subject: Subject, site: Site) -> str:
    """Says how to turn the operator's driver off, which a program does through its pools."""
    if subject.source is not Source.PROGRAM:
        return "set driver.enabled to false"
    is_aks = site.pool.platform.host_runtime_class
    return f"set the pool's {'aks_driver, or its ' if is_aks else ''}host_driver"


def values_key_of(field: str) -> str:
    """Returns the key in the values that sets a field of an NVIDIADriver."""
    return field if field.partition(".")[0] in SIDECARS else f"driver.{field}"


def set_driver_field(
    subject: Subject, driver_name: str | None, field: str, value: Any, message: str
) -> Violation:
    """Like `set_value`, but it points to the user's own NVIDIADriver if there is one."""
    key = driver_key(subject, driver_name, field)
    if key == values_key_of(field):
        return set_value(key, value, message)
    violation = set_value(f"spec.{field}", value, message)
    return violation._replace(
        key=key,
        fix=f"{violation.fix.removesuffix('.')} in the NVIDIADriver {driver_name}.",
        patch=violation.patch if subject.source is Source.FILE else None,
    )


@dataclass(frozen=True, eq=False, repr=False)
class Rule(Generic[T]):
    """A rule's name and its page. Creating one registers it, and a repeated name is an error."""

    severity: Severity
    name: str
    explanation: str
    fix: str
    on: Collection[str]
    """The components and commands that report it. Nothing else accepts a waiver of it."""
    pools: bool = False
    """Whether its findings name a pool, as they always do if only pool components report it."""
    check: Callable[[T], Iterable[Violation]] = lambda _: ()

    def __post_init__(self) -> None:
        if ALL_RULES.setdefault(self.name, self) is not self:
            raise ValueError(f"Two rules are named {self.name}.")

    @property
    def names_pools(self) -> bool:
        return self.pools or all(kind in kinds.POOLS for kind in self.on)

    def finding(
        self, key: str, message: str, fix: str | None = None, pool: str | None = None
    ) -> Finding:
        return Finding(self.name, self.severity, key, message, fix or self.fix, pool=pool)

    def findings(self, subject: T) -> Iterator[Finding]:
        for it in self.check(subject):
            found = self.finding(it.key, it.message, it.fix, it.pool)
            found = replace(found, patch=it.patch, is_assumption=it.is_assumption, about=it.about)
            yield found.lowered(it.is_assumption or not it.certain)


def register(
    group: dict[str, Rule[T]],
    severity: Severity,
    name: str,
    *,
    names_pools: bool = False,
    on: Collection[str] = (kinds.DOCTOR,),
) -> Callable[[Callable[..., Iterable[Violation]]], Rule[T]]:
    """Makes a rule of a function, whose docstring explains the rule and then gives "Fix:".

    A function with a `site` parameter is called for each site, and its findings name that pool.
    Any other sets `names_pools` if it puts a pool in its violations itself.
    """

    def decorate(function: Callable[..., Iterable[Violation]]) -> Rule[T]:
        def on_each_site(subject: Any) -> Iterator[Violation]:
            for site in subject.sites:
                found = function(subject, site)
                yield from (v._replace(pool=site.node.pool, about=site.node.name) for v in found)

        explanation, _, fix = " ".join((function.__doc__ or "").split()).partition(" Fix: ")
        has_site = "site" in function.__annotations__
        check = on_each_site if has_site else function
        group[name] = Rule(severity, name, explanation, fix, on, has_site or names_pools, check)
        return group[name]

    return decorate


ALL_RULES: dict[str, Rule[Any]] = {}
"""Every rule of the modules that have been imported."""
RULES: dict[str, Rule[Subject]] = {}
"""The rules that judge values and pools."""

JUDGE_VALUES = (kinds.OPERATOR, kinds.CHECK, kinds.DOCTOR)
error = partial(register, RULES, Severity.ERROR, on=JUDGE_VALUES)
warning = partial(register, RULES, Severity.WARNING, on=JUDGE_VALUES)


def _declare(
    severity: Severity, name: str, *, on: Collection[str], pools: bool = False
) -> Callable[[str, str], Rule[None]]:
    """Like `register`, for a rule with no function. The result takes its explanation and fix."""
    return partial(Rule, severity, name, on=on, pools=pools)


error_rule = partial(_declare, Severity.ERROR)
warning_rule = partial(_declare, Severity.WARNING)
