"""Parses the command line, runs one command and turns its outcome into an exit status."""

import argparse
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib import import_module
from keyword import iskeyword
from pathlib import Path

from gpufleet.cli import display
from gpufleet.cli.outcome import CannotRun, Outcome, cannot_run
from gpufleet.cli.streams import forgiving_streams
from gpufleet.core.catalog.platforms import PLATFORMS
from gpufleet.core.findings import CANNOT_RUN, Finding, errors
from gpufleet.core.text import listed, one_line, printable_json

_INTERRUPTED = 130
_HELM_SWITCHES = (
    *("-i", "--install", "-g", "--generate-name", "--create-namespace", "--wait", "--atomic"),
    *("--wait-for-jobs", "--debug", "--devel", "--dry-run", "--force", "--reset-values"),
    *("--disable-openapi-validation", "--skip-crds", "--include-crds", "--cleanup-on-fail"),
    *("--rollback-on-failure", "--dependency-update", "--no-hooks", "--take-ownership"),
    *("--insecure-skip-tls-verify", "--pass-credentials", "--plain-http"),
)
_HELM_OPTIONS = (
    *("-n", "--namespace", "--repo", "--timeout", "--kube-context", "--kubeconfig", "--ca-file"),
    *("--history-max", "--username", "--password", "--description", "--post-renderer-args"),
)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        # Importing the metadata library would slow every other command down.
        print(f"gpufleet {import_module('importlib.metadata').version('gpufleet')}")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gpufleet",
        description="Starts a project for GPU nodes, and finds out why such nodes do not work.",
        epilog="Exit status: 0 no errors, 1 errors found, 2 could not run.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        added.add_argument("--json", action="store_true", help="print one JSON object")
        return added

    init = command("init", "write a project of your own into this folder")
    init.add_argument(
        "kind", metavar="KIND", nargs="?", help="such as eks; leave it out for a list"
    )

    plan = command("plan", "run the Pulumi project in this folder with no cloud or cluster")
    stack = plan.add_mutually_exclusive_group()
    which = "default: the selected or only one"
    stack.add_argument("stack", metavar="STACK", nargs="?", default=argparse.SUPPRESS, help=which)
    stack.add_argument("-s", "--stack", metavar="STACK", help="the same, as Pulumi takes it")
    more = "also show each layer's owner, the values and the resources"
    plan.add_argument("--details", action="store_true", help=more)
    plan.add_argument("--out", metavar="DIR", type=Path, help="write values, manifests and patches")
    earlier = "an earlier `plan --json`, or `pulumi stack export`: says what the update disturbs"
    plan.add_argument("--against", metavar="FILE", type=Path, help=earlier)

    check = command("check", "check the operator's values in files or in a whole repository")
    files = "a folder, values, or a file that installs the chart; - or none for standard input"
    check.add_argument("files", metavar="PATH", nargs="*", default=[], help=files)
    check.add_argument("--config", metavar="FILE", help="default: the nearest gpufleet.yaml")
    check.add_argument("--format", choices=("text", "json", "github", "sarif"), default="text")
    check.add_argument("--platform", metavar="P", help=listed(PLATFORMS))
    check.add_argument("--gpu", metavar="G", help="the pool's GPU model, such as L4")
    check.add_argument("--os", help="the nodes' OS, such as 'ubuntu 22.04'")
    _repeatable(check, "--taint", "k=v:Effect", "a taint on the pool", "taints")
    _repeatable(check, "--label", "k=v", "a label on the pool", "labels")
    check.add_argument("--machine-type", metavar="TYPE", help="such as g6.xlarge")
    check.add_argument("--arch", metavar="A", help="amd64 or arm64")
    check.add_argument("--kernel", metavar="RELEASE", help="what `uname -r` prints")
    check.add_argument("--secure-boot", action="store_true", help="the nodes use secure boot")
    check.add_argument("--runtime", metavar="R", help="such as containerd://1.7.27")
    check.add_argument("--kubernetes", metavar="V", help="the nodes' version, such as 1.33")
    version = "default: the input's, or the newest"
    check.add_argument("--chart-version", "--version", metavar="V", help=version)
    _add_helm_options(check)

    doctor = command("doctor", "say why a live cluster's GPU nodes do not work (read-only)")
    adopt = command("import", "write a project or stack file that adopts a running operator")
    for live in (doctor, adopt):
        live.add_argument("--kubeconfig", metavar="PATH", help="default: your usual one")
        live.add_argument("--context", metavar="NAME", help="default: the current one")
    writing = "write a project into this folder, in place of printing a stack file"
    adopt.add_argument("--project", action="store_true", help=writing)
    copying = "copy the values that the file leaves out into a stack; default: the selected one"
    adopt.add_argument("--set-secrets", metavar="STACK", nargs="?", const="", help=copying)
    _repeatable(check, "--waive", "RULE", "a rule to skip")
    _repeatable(doctor, "--waive", "RULE[:POOL]", "a rule to skip, everywhere or on one pool")

    explain = command("explain", "print what a rule means, with an example")
    explain.add_argument("rule", metavar="RULE", nargs="?", help="omit it for a list")
    completion = command("completion", "print the script that makes a shell complete commands")
    completion.add_argument("shell", choices=("bash", "zsh", "fish", "powershell"))
    return parser


def _add_helm_options(check: argparse.ArgumentParser) -> None:
    values = "a values file, as in Helm"
    check.add_argument("-f", "--values", metavar="FILE", action="append", default=[], help=values)
    for option in ("--set", "--set-string", "--set-json", "--set-file", "--set-literal"):
        _repeatable(check, option, "KEY=VALUE", "as in Helm")
    hidden = argparse.SUPPRESS
    reusing = ("--reuse-values", "--reset-then-reuse-values")
    check.add_argument(*reusing, action="store_true", help=hidden)
    check.add_argument("--post-renderer", help=hidden)
    # These change no value. They are accepted so that a Helm command can be pasted.
    check.add_argument(*_HELM_SWITCHES, dest="unused", action="store_true", help=hidden)
    check.add_argument(*_HELM_OPTIONS, dest="unused", help=hidden)


def _repeatable(
    parser: argparse.ArgumentParser, flag: str, metavar: str, summary: str, dest: str | None = None
) -> None:
    parser.add_argument(flag, dest=dest, metavar=metavar, action="append", default=[], help=summary)


def main(argv: Sequence[str] | None = None) -> int:
    with forgiving_streams():
        try:
            return _run(argv)
        except KeyboardInterrupt:
            return _INTERRUPTED


def _run(argv: Sequence[str] | None) -> int:
    parser = _parser()
    if "_ARGCOMPLETE" in os.environ:  # The shell's script sets it.
        import_module("gpufleet.cli.completion").complete(parser)
    args, rest = parser.parse_known_args(argv)
    # argparse takes files from one place only, and `check a --gpu L4 b` has them in two.
    has_option = any(item.startswith("-") and item != "-" for item in rest)
    if args.command == "check" and not has_option:
        args.files += rest
    elif rest:
        # A pasted Helm command may have a token as the value of an option that is not known here.
        options = [item.partition("=")[0] for item in rest if item.startswith("-")]
        parser.error(one_line(f"unrecognized arguments: {' '.join(options or rest)}"))
    output = "json" if args.json else getattr(args, "format", "text")
    try:
        # Each command imports only what it needs.
        module = f"{args.command}_" if iskeyword(args.command) else args.command
        outcome: Outcome = import_module(f"gpufleet.cli.{module}").run(args)
    except CannotRun as reason:
        outcome = _failed(cannot_run(str(reason)), output)
    failures = [finding for finding in outcome.findings if finding.rule == CANNOT_RUN]
    for failure in failures:
        with redirect_stdout(sys.stderr):
            for line in f"gpufleet {args.command}: {failure.message}".split("\n"):
                # An indented line is code or a command.
                display.line(line, wrap=sys.stdout.isatty() and not line.startswith(" "))
    if output == "json":
        findings = [finding.as_json() for finding in outcome.findings]
        print(printable_json({"findings": findings, **outcome.fields}))
    else:
        outcome.show()
    return 2 if failures else 1 if errors(outcome.findings) else 0


def _failed(failure: Finding, output: str) -> Outcome:
    def show() -> None:
        if output != "text":
            print(import_module("gpufleet.cli.ci_formats").WRITERS[output]([failure]), end="")

    return Outcome([failure], {}, show)
