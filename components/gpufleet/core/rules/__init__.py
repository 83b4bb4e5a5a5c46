"""The rules that judge values and pools. No rule knows how the values were made."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from importlib import import_module
from pkgutil import iter_modules

from gpufleet.core.chart import cluster_policy
from gpufleet.core.chart.harmless import is_harmless
from gpufleet.core.findings import Finding, Findings, errors_first, merged
from gpufleet.core.kube.objects import Object
from gpufleet.core.pools.pool import Pool
from gpufleet.core.rules.base import RULES
from gpufleet.core.rules.certainty import downgraded_if_unsure
from gpufleet.core.rules.subject import Source, Subject

__all__ = ["NOT_FOR_LIVE_VALUES", "RULES", "Source", "Subject", "check", "check_live_policy"]


# Importing a module registers its rules.
for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

# The API server has already judged a live ClusterPolicy's keys, by its own version of the CRD.
NOT_FOR_LIVE_VALUES = ("unknown-key", "ignored-key", "invalid-value", "image-incomplete")


def check(subject: Subject, waive: Collection[str] = ()) -> list[Finding]:
    """Returns every finding that is not waived, errors first. None of them shows a secret."""

    def find(case: Subject) -> Iterator[Finding]:
        for rule in RULES.values():
            if not findings.waives(rule.name):
                yield from rule.findings(case)

    findings = Findings(waive)
    findings.add(_printable(finding, subject) for finding in downgraded_if_unsure(subject, find))
    return errors_first(merged(findings))


def _printable(finding: Finding, subject: Subject) -> Finding:
    """Hides secrets in a finding, and drops its patch if that may hold one.

    A patch repeats the entries beside its own, so applying it with one hidden would do harm.
    """
    patch = finding.patch or {}
    if finding.key.startswith("NVIDIADriver."):
        patch = {"extraObjects": [{"kind": "NVIDIADriver", **patch}]}
    kept = finding.patch if is_harmless(patch) else None
    return replace(finding.without(subject.secrets), patch=kept)


def check_live_policy(
    policy: Object, drivers: Iterable[Object], pools: Sequence[Pool], waive: Collection[str] = ()
) -> list[Finding]:
    """Judges a cluster's own ClusterPolicy and NVIDIADrivers for pools that a program states."""
    objects = [{**driver, "kind": "NVIDIADriver"} for driver in drivers]
    subject = Subject(cluster_policy.live_values(policy), pools, objects, is_policy=True)
    return check(subject, [*NOT_FOR_LIVE_VALUES, *waive])
