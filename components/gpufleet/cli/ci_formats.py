"""Findings in the forms that CI systems read: GitHub's workflow commands, and SARIF 2.1.0."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from gpufleet.core.findings import CANNOT_RUN, Finding, Severity, errors_first
from gpufleet.core.inputs.files import located, repository_of
from gpufleet.core.rules.base import ALL_RULES
from gpufleet.core.text import listed, one_line, printable, printable_json

_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
# GitHub code scanning refuses a whole upload that passes one of its limits.
_MAX_RESULTS = 25_000
_MAX_DESCRIPTION_CHARACTERS = 1024
# It also refuses a result that has no location, so such a result gets this name.
_NO_FILE = "<no file>"

_MESSAGE_ESCAPES = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_PROPERTY_ESCAPES = _MESSAGE_ESCAPES | str.maketrans({":": "%3A", ",": "%2C"})


def github_annotations(findings: Iterable[Finding], root: Path | None = None) -> str:
    """Returns one line for each finding, which GitHub Actions shows as an annotation.

    Paths are given from `root`, the repository's top folder. The default is the current folder.
    """
    # GitHub shows only the first few annotations of a step.
    return "".join(_workflow_command(finding, root) for finding in errors_first(findings))


def sarif(findings: Iterable[Finding], root: Path | None = None) -> dict[str, Any]:
    """Returns a SARIF log with one run. Paths are given from `root`, the repository's top."""
    everything = errors_first(findings)
    # As a result, a note about the whole run would raise an alert on every clean repository.
    notes = [it for it in everything if it.is_assumption and not it.file]
    everything = [it for it in everything if it not in notes]
    kept = everything[:_MAX_RESULTS]
    # A rule's earliest finding is its most severe one.
    examples = {finding.rule: finding for finding in reversed(kept)}
    indexes = {name: index for index, name in enumerate(sorted(examples))}
    failures = [finding.message for finding in everything if finding.rule == CANNOT_RUN]
    notifications = [{"level": "error", "message": _message(reason)} for reason in failures]
    notifications += ({"level": "note", "message": _message(it.message)} for it in notes)
    if len(kept) < len(everything):
        reason = f"Only the first {len(kept)} of {len(everything)} findings are listed."
        notifications.append({"level": "warning", "message": _message(reason)})
    run = {
        "tool": {"driver": {"name": "gpufleet", "rules": [_rule(examples[n]) for n in indexes]}},
        "invocations": [
            {"executionSuccessful": not failures, "toolExecutionNotifications": notifications}
        ],
        "results": [_result(finding, indexes[finding.rule], root) for finding in kept],
    }
    return {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}


WRITERS: Mapping[str, Callable[[Sequence[Finding]], str]] = {
    "github": lambda findings: github_annotations(findings, _repository(findings)),
    "sarif": lambda findings: printable_json(sarif(findings, _repository(findings))) + "\n",
}


def _repository(findings: Sequence[Finding]) -> Path | None:
    """Returns the top folder of the findings' repository, from which GitHub wants paths."""
    top = repository_of(located(next((f.file for f in findings if f.file), "file")))
    return Path(top) if top else None


def _workflow_command(finding: Finding, root: Path | None) -> str:
    properties = {"title": printable(f"[{finding.rule}] {finding.key}".strip())}
    if finding.file and not _is_placeholder(finding.file):
        properties["file"] = one_line(_path_from(root, finding.file).as_posix())
        if finding.line:
            properties["line"] = str(finding.line)
    level = "notice" if finding.is_assumption else finding.severity.value
    joined = ",".join(f"{k}={v.translate(_PROPERTY_ESCAPES)}" for k, v in properties.items())
    return f"::{level} {joined}::{printable(_text(finding)).translate(_MESSAGE_ESCAPES)}\n"


def _text(finding: Finding) -> str:
    """Returns the whole finding as text, since a job's log hides an annotation's other fields."""
    lines = [f"{finding.key}: {finding.message}" if finding.key else finding.message]
    if finding.fix:
        lines.append(f"Fix: {finding.fix}")
    if patch := finding.fix_yaml:
        lines += [f"    {row}" for row in patch.splitlines()]
    place = f"{finding.file}:{finding.line}" if finding.file and finding.line else finding.file
    about = {"Release": finding.release, "Pool": finding.pool, "Source": place and one_line(place)}
    about["In"] = listed(finding.variants)
    return "\n".join(lines + [f"{label}: {value}" for label, value in about.items() if value])


def _is_placeholder(file: str) -> bool:
    """Whether the name stands for input that is not a file, as `<stdin>` does."""
    return file.startswith("<") and file.endswith(">")


def _path_from(root: Path | None, file: str) -> Path:
    """Returns the path relative to `root`, or the absolute path of a file outside it."""
    path, top = Path(os.path.realpath(file)), Path(os.path.realpath(root or "."))
    if not path.is_relative_to(top):
        path = Path(located(file))  # A link that leads out of the repository is still in it.
    return path.relative_to(top) if path.is_relative_to(top) else path


def _uri(root: Path | None, file: str) -> str:
    path = Path(file) if _is_placeholder(file) else _path_from(root, file)
    return path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))


def _message(text: str) -> dict[str, str]:
    """Escapes a text for SARIF, which reads `{0}` as a placeholder and `[a](b)` as a link."""
    plain = printable(text).replace("{", "{{").replace("}", "}}")
    return {"text": re.sub(r"[\\\[\]]", r"\\\g<0>", plain) if "](" in plain else plain}


def _result(finding: Finding, rule_index: int, root: Path | None) -> dict[str, Any]:
    location = {
        "artifactLocation": {"uri": _uri(root, finding.file or _NO_FILE)},
        "region": {"startLine": finding.line or 1},
    }
    about = {"key": finding.key, "release": finding.release, "pool": finding.pool}
    return {
        "ruleId": finding.rule,
        "ruleIndex": rule_index,
        "level": "note" if finding.is_assumption else finding.severity.value,
        "message": _message(_text(finding)),
        "locations": [{"physicalLocation": location}],
        "properties": {name: value for name, value in about.items() if value},
    }


def _rule(example: Finding) -> dict[str, Any]:
    """Describes the finding's rule for SARIF. A finding about bad input has no registered rule."""
    fix, severity = "Correct what the message names, and run gpufleet again.", example.severity
    if rule := ALL_RULES.get(example.rule):
        explanation, fix, severity = rule.explanation, rule.fix, rule.severity
    elif example.rule == CANNOT_RUN:
        explanation, severity = "gpufleet could not run, so nothing was checked.", Severity.ERROR
    else:
        explanation = f"gpufleet reports {example.rule} about its input."
    summary = re.split(r"(?<=\.) (?=[A-Z`])", explanation, maxsplit=1)[0]
    return {
        "id": example.rule,
        "name": example.rule,
        "shortDescription": _message(summary[:_MAX_DESCRIPTION_CHARACTERS]),
        "fullDescription": _message(explanation[:_MAX_DESCRIPTION_CHARACTERS]),
        "help": _message(f"{explanation}\nFix: {fix}"),
        "defaultConfiguration": {"level": severity.value},
    }
