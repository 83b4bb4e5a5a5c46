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
    """Runs the rules, and lowers an error to a warning if all the nodes that it is about work.

    An assumption about such sites is left out, since their working shows that it holds.
    """
    findings = rules.check(subject, waived)
    if not (any(works) and (errors(findings) or any(f.is_assumption for f in findings))):
        return findings
    # One pool can have nodes of both kinds, so the working and the broken are checked apart.
    working = _only(subject, works)
    disproved = _found(working, waived)
    if not all(works):
        disproved -= _found(_only(subject, [not flag for flag in works]), waived)
    kept = set(_NOT_DISPROVED)
    if any(
        node.labels.get(labels.MIG_CONFIG, "all-disabled") != "all-disabled"
        and node.labels.get(MIG_STATE_LABEL) != "success"
        for node in working.nodes
    ):
        kept.add("mig-profile-unfit")
    disproved = {finding for finding in disproved if finding.rule not in kept}
    judged = ((finding, replace(finding, pool=None) in disproved) for finding in findings)
    return [
        _lowered(finding) if is_disproved else finding
        for finding, is_disproved in judged
        if not (is_disproved and finding.is_assumption)
    ]


def _found(subject: rules.Subject, waived: Collection[str]) -> set[Finding]:
    return {replace(finding, pool=None) for finding in rules.check(subject, waived)}


def _only(subject: rules.Subject, wanted: Sequence[bool]) -> rules.Subject:
    pools, nodes = list(compress(subject.pools, wanted)), list(compress(subject.nodes, wanted))
    return replace(subject, pools=pools, nodes=nodes)


def _lowered(finding: Finding) -> Finding:
    if finding.severity is not Severity.ERROR:
        return finding
    message = f"{finding.message} The GPUs work now, but a new or restarted node's may not."
    return replace(finding.lowered(), message=message)
