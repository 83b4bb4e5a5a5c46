"""The values rules predict that GPUs will not work. A live cluster can show that they do."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import compress

from gpufleet.core import rules
from gpufleet.core.diagnosis.evidence import MIG_STATE_LABEL
from gpufleet.core.findings import Finding, Severity, errors
from gpufleet.core.kube import labels

# With these a node still offers GPUs, but not in the way that was asked for.
_NOT_DISPROVED = (
    "gke-plugin-left-on",
    "invalid-workload-label",
    "mig-not-served",
    "sharing-config-unused",
    "wrong-workload",
)


def checked(
    subject: rules.Subject, works: Sequence[bool], waived: Collection[str]
) -> list[Finding]:
    """Every finding, with an error lowered to a warning if it is only about sites that work."""
    findings = rules.check(subject, waived)
    if not (any(works) and errors(findings)):
        return findings
    # A finding does not say which sites it is about, so each side is checked alone.
    working = _only(subject, works)
    disproved = set(rules.check(working, waived))
    if not all(works):
        disproved -= set(rules.check(_only(subject, [not flag for flag in works]), waived))
    kept = set(_NOT_DISPROVED)
    if any(
        node.labels.get(labels.MIG_CONFIG, "all-disabled") != "all-disabled"
        and node.labels.get(MIG_STATE_LABEL) != "success"
        for node in working.nodes
    ):
        kept.add("mig-profile-unfit")
    return [
        _lowered(finding) if finding in disproved and finding.rule not in kept else finding
        for finding in findings
    ]


def _only(subject: rules.Subject, wanted: Sequence[bool]) -> rules.Subject:
    return replace(
        subject,
        pools=list(compress(subject.pools, wanted)),
        nodes=list(compress(subject.nodes, wanted)),
    )


def _lowered(finding: Finding) -> Finding:
    if finding.severity is not Severity.ERROR:
        return finding
    message = f"{finding.message} The GPUs work now, but a new or restarted node's may not."
    return replace(finding, severity=Severity.WARNING, message=message)
