"""Values and pools to findings. No rule knows how the values were made."""

from collections.abc import Iterable

from gpufleet.core.findings import Finding, Problems, Severity
from gpufleet.core.rules import (  # noqa: F401  (importing a module registers its rules)
    combinations,
    drivers,
    fleet,
    keys,
    mig,
    node_labels,
    ownership,
    reach,
    runtime,
    sharing,
    toolkit,
    versions,
)
from gpufleet.core.rules.base import RULES, Source, Subject
from gpufleet.core.text import did_you_mean

__all__ = ["RULES", "Source", "Subject", "check"]


def check(subject: Subject, waive: Iterable[str] = ()) -> list[Finding]:
    """Every finding of every rule that is not waived, errors first."""
    waived = set(waive)
    misspelt = Problems("waive")
    for name in sorted(waived - RULES.keys()):
        fix = f"{did_you_mean(name, RULES)}docs/rules.md lists the rules."
        misspelt.add("waive", f"{name!r} is not a rule that can be waived.", fix)
    found = dict.fromkeys(
        finding
        for rule in RULES.values()
        if rule.name not in waived
        for finding in rule.findings(subject)
    )
    return sorted([*misspelt.findings, *found], key=lambda f: f.severity is not Severity.ERROR)
