"""Parses the command line, runs one command and turns its outcome into an exit status."""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from gpufleet.cli.outcome import CannotRun, Outcome
from gpufleet.core.findings import Finding, Severity, errors
from gpufleet.core.text import printable


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gpufleet",
        description="Finds out why GPU nodes would not work, before or after they exist.",
        epilog="Exit status: 0 no errors, 1 errors found, 2 could not run.",
    )
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        added.add_argument("--json", action="store_true", help="print one JSON object")
        return added

    plan = command("plan", "run the Pulumi project in this folder with no cloud or cluster")
    plan.add_argument("stack", metavar="STACK")
    plan.add_argument("--out", metavar="DIR", type=Path, help="write values, manifests and patches")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        # Each command imports only what it needs.
        outcome: Outcome = import_module(f"gpufleet.cli.{args.command}").run(args)
    except CannotRun as reason:
        print(f"gpufleet {args.command}: {printable(str(reason))}", file=sys.stderr)
        if args.json:
            failure = Finding("cannot-run", Severity.ERROR, "", str(reason), "")
            print(json.dumps({"findings": [failure.as_json()]}, indent=2))
        return 2
    try:
        if args.json:
            findings = [finding.as_json() for finding in outcome.findings]
            print(json.dumps({"findings": findings, **outcome.fields}, indent=2))
        else:
            outcome.show()
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 1 if errors(outcome.findings) else 0
