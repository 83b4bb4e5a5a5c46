"""`gpufleet check`: runs the rules on every release in some files. It never imports Pulumi."""

import argparse
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpufleet.cli import ci_formats, display
from gpufleet.cli.check_request import Request, read_request
from gpufleet.cli.outcome import CannotRun, Outcome, cannot_run
from gpufleet.core.chart.lines import CHART_NAME, DEFAULT_VERSION
from gpufleet.core.findings import CANNOT_RUN, Finding, Findings, errors_first
from gpufleet.core.inputs.check import check_release, finding_of_remark, version_note
from gpufleet.core.inputs.files import Unreadable
from gpufleet.core.inputs.gathering import NOT_OPERATOR_VALUES, Gathered, gather
from gpufleet.core.inputs.helm_options import add_settings
from gpufleet.core.inputs.release import Release
from gpufleet.core.secret_texts import redacted
from gpufleet.core.text import listed, one_line

_Checked = dict[str, Any]
"""An entry of `releases` in the JSON."""


def run(args: argparse.Namespace) -> Outcome:
    request = read_request(args)
    about_input = Findings([*request.waive, *(request.config.waive if request.config else ())])
    takes_any = about_input.waives(NOT_OPERATOR_VALUES.name)
    checked: list[_Checked] = []
    is_long = any(Path(it).is_dir() for it in request.paths)
    with display.progress("Checking the files") if is_long else nullcontext():
        gathered = gather(
            request.paths, request.files, request.is_ignored, takes_any_values=takes_any
        )
        gathered.remarks += request.remarks
        found = [_refusal(fault) for fault in gathered.faults]
        for release in gathered.releases:
            found += _check(release, request, checked)
    if not (found or checked):
        raise CannotRun(*_nothing_found(gathered))
    found += about_input.add(map(finding_of_remark, gathered.remarks))
    found = errors_first(_without_repeats(map(_for_a_log, found)))
    # This holds for most plain values, so it is said once, of the run and not of a file.
    has_default = checked and any(not (it.chart_version or it.assumed) for it in gathered.releases)
    default = f"Chart {DEFAULT_VERSION} is assumed where no version is stated."
    notes = [version_note(default)] if has_default else []

    def show() -> None:
        if args.format in ci_formats.WRITERS:
            print(ci_formats.WRITERS[args.format]([*found, *notes]), end="")
        elif checked:
            display.line(f"{_summary(checked)}\n", "dark", wrap=display.has_width())
            judged = [finding for finding in found if finding.rule != CANNOT_RUN]
            display.findings([*judged, *notes], unchecked=len(found) - len(judged))

    extra = {
        "assumptions": [finding.as_json() for finding in found if finding.is_assumption],
        "notes": [note.message for note in notes],
        "daemonsets": list(dict.fromkeys(name for it in checked for name in it["daemonsets"])),
        "releases": checked,
    }
    return Outcome([finding for finding in found if not finding.is_assumption], extra, show)


def _check(release: Release, request: Request, checked: list[_Checked]) -> Iterator[Finding]:
    try:
        add_settings(release, request.settings)
    except Unreadable as fault:
        raise CannotRun(str(fault)) from None
    if request.args.reuse_values:
        release.add_gap("the installed release", release.place, is_first=True)
    if request.args.post_renderer:
        release.pass_over_patch(release.place, "--post-renderer", "")
    release.name = release.name or request.release_name
    pools, waive, version = request.assignment(release)
    # A version that the user gives is better than any that was taken from the files around.
    own = None if release.version_file else release.chart_version
    if given := request.args.chart_version or (None if own else version):
        release.chart_version, release.version_file, release.assumed = given, None, None
    if failure := release.failure or (None if pools else _without_pool(release, request)):
        yield replace(_refusal(failure), release=release.name)
        return
    for pool in pools:
        findings, daemonsets = check_release(release, pool, waive)
        yield from findings
        checked.append(
            {
                "release": release.name and redacted(release.name),
                "variant": release.variant and redacted(release.variant),
                "file": release.place.file,
                "line": release.place.line,
                "pool": pool.node.pool,
                "chart_version": release.chart_version,
                "daemonsets": daemonsets,
            }
        )


def _without_pool(release: Release, request: Request) -> Unreadable:
    which = "this Helm release" + (f" for {release.variant}" if release.variant else "")
    file = request.config.file if request.config else ""
    reason = f"{file} gives {which} no pool. Add its path to paths, or to ignore."
    return Unreadable(release.place, reason)


def _refusal(fault: Unreadable) -> Finding:
    return replace(cannot_run(str(fault)), file=fault.place.file, line=fault.place.line)


def _nothing_found(gathered: Gathered) -> list[str]:
    held = f"Found {listed(sorted(gathered.other_forms))}, but" if gathered.other_forms else "Found"
    reason = (
        f"{held} no values for the {CHART_NAME} chart. Give plain values, a ClusterPolicy, or the "
        "file that installs the chart, such as its HelmRelease or Application."
    )
    return [reason, *(remark.message for remark in gathered.remarks)]


def _for_a_log(finding: Finding) -> Finding:
    """Makes each text one harmless line, except the file's name, which tools need as it is."""

    def line(text: str) -> str:
        return one_line(redacted(text))

    return replace(
        finding,
        key=line(finding.key),
        message=line(finding.message),
        fix=line(finding.fix),
        pool=finding.pool and line(finding.pool),
        release=finding.release and line(finding.release),
        variants=tuple(map(line, finding.variants)),
    )


def _without_repeats(findings: Iterable[Finding]) -> list[Finding]:
    """Merges findings that differ only in their overlay, so a base's mistake is listed once."""
    variants: dict[Finding, dict[str, None]] = {}
    for finding in findings:
        general = replace(finding, variants=())
        variants.setdefault(general, {}).update(dict.fromkeys(finding.variants))
    return [replace(finding, variants=tuple(names)) for finding, names in variants.items()]


def _summary(checked: Sequence[_Checked]) -> str:
    if len(checked) == 1:
        return f"Would run on the pool: {listed(checked[0]['daemonsets']) or 'nothing'}"
    releases = {(it["file"], it["line"], it["variant"]) for it in checked}
    pools = {it["pool"] for it in checked}
    counts = display.counted(len(releases), "Helm release"), display.counted(len(pools), "pool")
    return "Checked {} for {}.".format(*counts)
