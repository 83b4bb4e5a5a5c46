"""What gpufleet has to say about a configuration, and the exception that carries it."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

from gpufleet.core import yaml_text
from gpufleet.core.secret_texts import Secrets
from gpufleet.core.text import not_among, one_line, printable
from gpufleet.core.values import shown

INVALID_SETTING = "invalid-setting"
CANNOT_RUN = "cannot-run"
UNKNOWN_SETTING = "unknown-setting"


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong. An error means that GPUs will not work, or that work will be lost.

    A warning means that a setting is risky or ignored.
    """

    rule: str
    severity: Severity
    key: str
    message: str
    fix: str
    patch: Mapping[str, Any] | None = field(default=None, compare=False)
    """Helm values that apply the fix, where values can."""
    file: str | None = None
    line: int | None = None
    pool: str | None = None
    """None if the finding is about no pool, or about several."""
    release: str | None = None
    """The release component's name. For `check` and `doctor`, the Helm release's, if known."""
    is_assumption: bool = False
    """True for a warning that only asks the user to check something that gpufleet cannot see."""
    variants: tuple[str, ...] = ()
    """For `check`: the overlays, targets or elements of the release that have this finding."""
    about: str | None = field(default=None, compare=False)
    """What the message names, such as a file that was not read. Code reads this, never the text."""

    @property
    def fix_yaml(self) -> str | None:
        return yaml_text.dump(shown(self.patch)) if self.patch else None

    def lowered(self, when: object = True) -> "Finding":
        """Returns the finding as a warning if `when` is true, and otherwise as it is."""
        return replace(self, severity=Severity.WARNING) if when else self

    def within(self, pool: str | None = None, release: str | None = None) -> "Finding":
        """Returns the finding with this pool and release, unless it names others already."""
        return replace(self, pool=self.pool or pool, release=self.release or release)

    def without(self, secrets: Secrets) -> "Finding":
        """Returns a copy whose message and fix are one line each, and quote no secret."""
        message, fix = (one_line(secrets.hidden_in(text)) for text in (self.message, self.fix))
        return replace(self, message=message, fix=fix)

    def as_json(self) -> dict[str, Any]:
        place: dict[str, Any] = {"file": self.file, "line": self.line, "fix_yaml": self.fix_yaml}
        place |= {"variants": list(self.variants)} if self.variants else {}
        return {
            "rule": self.rule,
            "severity": self.severity.value,
            "key": self.key,
            "message": self.message,
            "fix": self.fix,
            "pool": self.pool,
            "release": self.release,
            **(place if self.file else {}),
        }

    def __str__(self) -> str:
        return printable(f"[{self.rule}] {one_line(self.key)}: {self.message}\n  fix: {self.fix}")


def errors(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity is Severity.ERROR]


def merged(findings: Iterable[Finding]) -> list[Finding]:
    """Drops repeats. A finding that is the same for several pools is kept once, with no pool."""
    once: dict[Finding, Finding] = {}
    for finding in findings:
        general = replace(finding, pool=None)
        once[general] = finding if once.get(general, finding) == finding else general
    return list(once.values())


def errors_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: finding.severity is not Severity.ERROR)


def how_to_explain(findings: Iterable[Finding]) -> str:
    """Returns the line that a run with findings prints once."""
    return f"To read about a rule, run: gpufleet explain {errors_first(findings)[0].rule}"


class Findings:
    """Collects findings. It drops those that are waived or repeated, and hides secrets in the rest.

    A waiver is a rule's name, or `rule:pool` to skip the rule on one pool alone.
    """

    def __init__(self, waivers: Collection[str] = (), secrets: Secrets | None = None) -> None:
        self._waivers, self._secrets = waivers, secrets
        self._kept: dict[Finding, None] = {}

    def __iter__(self) -> Iterator[Finding]:
        return iter(self._kept)

    def waives(self, rule: str, pool: str | None = None) -> bool:
        return rule in self._waivers or (pool is not None and f"{rule}:{pool}" in self._waivers)

    def add(self, findings: Iterable[Finding]) -> list[Finding]:
        """Returns those of the findings that it has kept, in the form in which to show them."""
        unwaived = (self._hidden(it) for it in findings if not self.waives(it.rule, it.pool))
        new = dict.fromkeys(it for it in unwaived if it not in self._kept)
        self._kept |= new
        return [*new]

    def _hidden(self, finding: Finding) -> Finding:
        if not self._secrets:
            return finding
        message, fix = map(self._secrets.hidden_in, (finding.message, finding.fix))
        return replace(finding, message=message, fix=fix)


class Refused(Exception):
    """A configuration that cannot work, with every reason found."""

    verdict = "is refused"

    def __init__(self, subject: str, findings: Iterable[Finding]) -> None:
        self.subject = subject
        self.findings = tuple(findings)
        reasons = "\n".join(str(finding) for finding in self.findings)
        super().__init__(f"{printable(subject)} {self.verdict}:\n{reasons}")


class ServiceError(Exception):
    """Says in one line why a cluster or a cloud did not do what was asked."""

    is_transient = False
    """The fault may pass by itself, so a wait should carry on."""

    def __init__(self, reason: str) -> None:
        super().__init__(printable(" ".join(reason.split())))


def invalid(key: str, message: str, fix: str, pool: str | None = None) -> Finding:
    return Finding(INVALID_SETTING, Severity.ERROR, key, message, fix, pool=pool)


class Problems:
    """Collects what is wrong with one set of settings, so that all of it is reported at once."""

    def __init__(self, subject: str) -> None:
        self.subject = subject
        self.findings: list[Finding] = []

    def add(self, key: str, message: str, fix: str, pool: str | None = None) -> None:
        self.findings.append(invalid(key, message, fix, pool))

    def add_unknown(self, key: str, value: object, what: str, known: Iterable[str]) -> None:
        self.add(key, *not_among(value, what, known))

    @contextmanager
    def within(self, path: str, pool: str) -> Iterator["Problems"]:
        """Collects one pool's problems under its path, and carries on if the pool is refused."""
        part = Problems(self.subject)
        try:
            yield part
        except Refused as refused:
            part.findings += refused.findings
        self.findings += [
            replace(f, key=f"{path}.{f.key}", pool=pool) for f in merged(part.findings)
        ]

    @contextmanager
    def renaming(self, **keys: str) -> Iterator[None]:
        """Renames the keys of the problems added inside, for a check that uses other names."""
        start = len(self.findings)
        yield
        self.findings[start:] = [
            replace(f, key=keys.get(f.key, f.key)) for f in self.findings[start:]
        ]

    def refuse_if_any(self) -> None:
        if self.findings:
            raise self.refusal()

    def refusal(self) -> Refused:
        return Refused(self.subject, self.findings)
