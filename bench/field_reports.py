"""Scores `gpufleet check` on public bug reports, as docs/reference/verification.md explains."""

import io
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import yaml

from gpufleet.cli.main import main

REPORTS = Path(__file__).parent / "reports"
_FACTS = ("platform", "gpu", "os", "machine_type", "arch", "kernel", "runtime", "kubernetes")
_POLICY = {"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy", "metadata": {"name": "policy"}}
_CANNOT_RUN = 2
_REFUSAL = {"rule": "input refused", "key": "", "severity": "error"}


class Verdict(NamedTuple):
    is_found: bool
    """The faulty side draws a finding on the report's key, and the mended side does not draw it."""
    is_noticed: bool
    """The same, on any key."""
    false_errors: list[str]
    """The rules that refuse the mended side."""


def judge(report: Mapping[str, Any]) -> Verdict:
    mended = {
        key.removeprefix("good_"): it for key, it in report.items() if key.startswith("good_")
    }
    bad, good = (
        _findings({**report, "values": report["bad_values"]}),
        _findings({**report, **mended}),
    )
    remaining = {(finding["rule"], finding["key"], finding["severity"]) for finding in good}
    keys = [f["key"] for f in bad if (f["rule"], f["key"], f["severity"]) not in remaining]
    return Verdict(
        is_found=any(f"{key}.".startswith(f"{report['key']}.") for key in keys),
        is_noticed=bool(keys),
        false_errors=[finding["rule"] for finding in good if finding["severity"] == "error"],
    )


def _findings(side: Mapping[str, Any]) -> list[dict[str, Any]]:
    is_policy = side.get("form") == "ClusterPolicy"
    document = {**_POLICY, "spec": side["values"]} if is_policy else side["values"]
    with TemporaryDirectory() as folder, redirect_stdout(io.StringIO()) as printed:
        path = Path(folder) / "values.yaml"
        path.write_text(yaml.safe_dump_all([document, *side.get("extra_documents", ())]))
        with redirect_stderr(io.StringIO()):
            status = main(["check", str(path), *_options(side), "--json"])
    return [_REFUSAL] if status == _CANNOT_RUN else json.loads(printed.getvalue())["findings"]


def _options(side: Mapping[str, Any]) -> Iterator[str]:
    for fact in (*_FACTS, "chart_version"):
        if side.get(fact):
            yield f"--{fact.replace('_', '-')}={side[fact]}"
    yield from (f"--label={label}" for label in side.get("labels") or ())
    yield from (f"--taint={taint}" for taint in side.get("taints") or ())
    if side.get("secure_boot"):
        yield "--secure-boot"


def measure() -> Iterator[str]:
    """Prints only counts, so that a new file of reports can be scored without being seen."""
    for path in sorted(REPORTS.glob("*.yaml")):
        counts: Counter[str] = Counter()
        for report in yaml.safe_load(path.read_text()):
            if "bad_values" not in report:
                continue  # A report about a program is not for `check` to find.
            verdict, evidence = judge(report), report["evidence"]
            counts[evidence] += 1
            counts[f"{evidence} found"] += verdict.is_found and not verdict.false_errors
            counts["elsewhere"] += verdict.is_noticed and not verdict.is_found
            counts["refused"] += bool(verdict.false_errors)
        yield (
            f"{path.stem}: found {counts['confirmed found']} of {counts['confirmed']} confirmed "
            f"and {counts['inferred found']} of {counts['inferred']} inferred; "
            f"{counts['elsewhere']} more on another key; {counts['refused']} false errors"
        )
