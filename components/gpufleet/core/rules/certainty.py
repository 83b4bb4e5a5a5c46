"""Lowers an error to a warning if it depends on values that gpufleet cannot see."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from gpufleet.core.chart.keys import Kind, keys_of
from gpufleet.core.chart.lines import LINES, is_older_than_known
from gpufleet.core.findings import Finding, errors
from gpufleet.core.rules.subject import Subject
from gpufleet.core.values import Placeholder, holds, merge, nested


def downgraded_if_unsure(
    subject: Subject, find: Callable[[Subject], Iterable[Finding]]
) -> Iterator[Finding]:
    findings = _without_claims_about_cdi(subject, find)
    others = _switched(subject) if errors(findings) else ()
    otherwise = [{(f.rule, f.key) for f in errors(find(other))} for other in others]
    for finding in findings:
        holds = all((finding.rule, finding.key) in found for found in otherwise)
        is_sure = holds and not _is_unseen(subject, finding.key)
        yield finding.lowered(not is_sure)


def _without_claims_about_cdi(
    subject: Subject, find: Callable[[Subject], Iterable[Finding]]
) -> list[Finding]:
    """Drops what follows only from CDI being on by default, if the chart is older than that."""
    values, findings = subject.values, list(find(subject))
    if values.is_given("cdi.enabled") or not is_older_than_known(values.version):
        return findings
    off = replace(values, given=merge(values.given, nested("cdi.enabled", False)))
    remaining = {(f.rule, f.key) for f in find(replace(subject, values=off))}
    return [f for f in findings if (f.rule, f.key) in remaining]


def _switched(subject: Subject) -> Iterator[Subject]:
    """Yields a copy for each other chart version, and one with each unknown boolean switched."""
    values = subject.values
    for version in subject.other_versions:
        yield replace(subject, values=replace(values, version=version))
    for path, key in values.keys.items():
        if key.kind is Kind.BOOL and isinstance(values.get(path), Placeholder):
            given = merge(values.given, nested(path, not values.on(path)))
            yield replace(subject, values=replace(values, given=given))


def _has_changing_default(key: str) -> bool:
    """Whether the known chart lines disagree on the default, so an older one's is not known."""
    return len({str(getattr(keys_of(line).get(key), "default", None)) for line in LINES}) > 1


def _is_unseen(subject: Subject, key: str) -> bool:
    values = subject.values
    if key not in values.keys:
        return False
    if not values.is_given(key):
        is_old = is_older_than_known(values.version)
        return bool(subject.unread_values) or (is_old and _has_changing_default(key))
    # The rules about variables judge each one apart.
    return values.keys[key].kind is not Kind.ENV and holds(values.get(key), Placeholder)
