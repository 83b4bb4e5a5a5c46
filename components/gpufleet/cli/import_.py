"""`gpufleet import`: writes the project or stack file that takes a running operator over."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import replace

from gpufleet.cli import display
from gpufleet.cli.outcome import CannotRun, Outcome
from gpufleet.cli.projects import next_steps, writer
from gpufleet.cli.set_secrets import set_secrets
from gpufleet.cluster import client
from gpufleet.cluster.kubeconfig import address_of
from gpufleet.cluster.operator import read_operator
from gpufleet.cluster.snapshot import read_snapshot
from gpufleet.core.adoption.managers import Operator, no_release, obstacles, other_tools
from gpufleet.core.adoption.pools import usual_platform
from gpufleet.core.adoption.program import program, unit_test
from gpufleet.core.adoption.running import ADOPTION_DIFFERS, RunningRelease
from gpufleet.core.adoption.secrets import SECRETS_COMMAND, SECRETS_KEY
from gpufleet.core.adoption.stack import AdoptingStack, stack_for_olm, stack_for_release
from gpufleet.core.adoption.stack_file import config_of, stack_file
from gpufleet.core.chart.lines import CHART_NAME
from gpufleet.core.diagnosis.diagnose import diagnose
from gpufleet.core.diagnosis.snapshot import Snapshot
from gpufleet.core.findings import Finding, ServiceError, Severity, errors, errors_first
from gpufleet.core.kube.commands import ClusterAddress
from gpufleet.core.pools.listing import ListedPool
from gpufleet.core.pools.pool import MAX_POOLS
from gpufleet.core.values import SECRET

_ABOUT_CONFIG = {
    "context": "The cluster that `gpufleet import` read.",
    SECRETS_KEY: "`gpufleet import --set-secrets` replaces each placeholder with a Pulumi secret.",
}


def run(args: argparse.Namespace) -> Outcome:
    address = address_of(args.kubeconfig, args.context)
    present = _as_project if args.project else _as_stack_file
    try:
        cluster = client.Reader(args.kubeconfig, args.context)  # A login may ask questions.
        with cluster, display.progress("Reading the cluster"):
            snapshot = read_snapshot(cluster)
            is_olm = usual_platform(snapshot.nodes).uses_olm
            operator = Operator([]) if is_olm else read_operator(cluster)
        found = obstacles(operator)
        if is_olm and snapshot.policy:
            stack = stack_for_olm(snapshot, snapshot.policy)
        elif errors(found):
            return present(found, None, address)
        elif operator.release:
            stack = _stack_for(snapshot, operator.release)
            found += operator.release.unkept()
            # The stack does not waive these, so the takeover waits until the user has seen to them.
            found += (it.lowered() for it in other_tools(operator))
        else:
            missing = address.put_in_finding(no_release(operator))
            raise CannotRun(f"{missing.message} {missing.fix if operator.objects else ''}".strip())
    except ServiceError as reason:
        raise CannotRun(str(reason)) from None
    if len(stack.pools) > MAX_POOLS:
        raise CannotRun(f"It has {len(stack.pools)} GPU pools, and one release takes {MAX_POOLS}.")
    if args.set_secrets is not None:
        return set_secrets(stack, address.context, args.set_secrets)
    what = "program" if args.project else "file"
    return present([*found, *_findings(stack, snapshot, what)], stack, address)


def _stack_for(snapshot: Snapshot, running: RunningRelease) -> AdoptingStack:
    name, chart = running.revision.name, running.revision.chart.get("name")
    if chart != CHART_NAME:
        raise CannotRun(f"The Helm release {name} is of the chart {chart}, and not NVIDIA's own.")
    try:
        return stack_for_release(snapshot, running)
    except ValueError as reason:
        advice = "Upgrade it with Helm first, as docs/reference/chart-versions.md describes."
        raise CannotRun(
            f"The Helm release {name} cannot be taken over. {reason} {advice}"
        ) from None


def _findings(stack: AdoptingStack, snapshot: Snapshot, what: str) -> Iterator[Finding]:
    """Yields what is wrong with the running operator, as warnings, since none stops a takeover."""
    if stack.secrets:
        count = display.counted(len(stack.secrets), "value")
        message = f"The {what} leaves out {count} that may be secret."
        fix = f"Once the stack exists, run: {SECRETS_COMMAND}"
        yield ADOPTION_DIFFERS.finding("values", message, fix).lowered()
    for finding in stack.findings:
        waived = f" The {what} waives this." if finding.severity is Severity.ERROR else ""
        yield replace(finding.lowered(), message=finding.message + waived)
    known = {finding.rule for finding in stack.findings}
    # A pod's last message may repeat any of its variables.
    secrets = stack.redactor
    planned = {it.name: ListedPool(it.pool.node_selector) for it in stack.pools}
    for finding in diagnose(replace(snapshot, planned_pools=planned)).findings:
        if finding.rule not in known:
            yield replace(finding.without(secrets).lowered(), patch=None)


def _route(address: ClusterAddress) -> dict[str, str]:
    return {key: value for key in ("kubeconfig", "context") if (value := getattr(address, key))}


def _as_project(
    findings: Sequence[Finding], stack: AdoptingStack | None, address: ClusterAddress
) -> Outcome:
    findings = errors_first(map(address.put_in_finding, findings))
    written = _write(stack, address) if stack and not errors(findings) else None

    def show() -> None:
        display.findings(findings)
        display.line("" if written else "Nothing was written.")
        if written:
            written.show()

    return Outcome(findings, written.fields if written else {"project": None}, show)


def _write(stack: AdoptingStack, address: ClusterAddress) -> Outcome:
    if not address.context:
        raise CannotRun(
            "The project must name its cluster, and no context leads to this one.",
            "Give a kubeconfig's path with --kubeconfig, and a context with --context.",
        )
    route = _route(address)
    secrets = {SECRETS_KEY: dict.fromkeys(stack.secret_names.values(), SECRET)}
    project = writer.NewProject(
        "The NVIDIA GPU Operator of a running cluster",
        program(stack, route),
        unit_test(stack, writer.STACK),
        {**route, **(secrets if stack.secrets else {})},
        comments=_ABOUT_CONFIG,
    )
    configuring = [address.put_in(SECRETS_COMMAND)] if stack.secrets else []
    advice = "The cluster is unchanged. Read __main__.py."
    return next_steps.outcome(writer.write(project), configuring, advice)


def _as_stack_file(
    findings: Sequence[Finding], stack: AdoptingStack | None, address: ClusterAddress
) -> Outcome:
    route = _route(address)
    text = stack_file(stack, route) if stack else None
    findings = errors_first(map(address.put_in_finding, findings))

    def show() -> None:
        sys.stdout.write(text or "")
        with redirect_stdout(sys.stderr):
            display.findings(findings)

    fields = {"config": config_of(stack, route) if stack else None, "stack_file": text}
    return Outcome(findings, fields, show)
