"""Lowers an error to a warning if it depends on values that gpufleet cannot see."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from gpufleet.core.chart.keys import Kind
from gpufleet.core.findings import Finding
from gpufleet.core.rules.subject import Subject
from gpufleet.core.values import Placeholder, holds, merge, nested


def downgraded_if_unsure(
    subject: Subject, find: Callable[[Subject], Iterable[Finding]]
) -> Iterator[Finding]:
    otherwise = [{(f.rule, f.key) for f in find(other)} for other in _switched(subject)]
    for finding in find(subject):
        holds = all((finding.rule, finding.key) in found for found in otherwise)
        is_sure = holds and not _is_unseen(subject, finding.key)
        yield finding.lowered(not is_sure)


def _switched(subject: Subject) -> Iterator[Subject]:
    """Yields a copy for each boolean that is a placeholder, with it set against its default."""
    values = subject.values
    for path, key in values.keys.items():
        if key.kind is Kind.BOOL and isinstance(values.get(path), Placeholder):
            given = merge(values.given, nested(path, not values.on(path)))
            yield replace(subject, values=replace(values, given=given))


def _is_unseen(subject: Subject, key: str) -> bool:
    values = subject.values
    if key not in values.keys:
        return False
    if not values.is_given(key):
        return bool(subject.unread_values)
    # The rules about variables judge each one apart.
    return values.keys[key].kind is not Kind.ENV and holds(values.get(key), Placeholder)
