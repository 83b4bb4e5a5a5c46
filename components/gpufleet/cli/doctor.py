"""`gpufleet doctor`: reads a live cluster, and says why its GPU nodes do not work."""

import argparse
from typing import Any

from gpufleet.cli import display
from gpufleet.cli.outcome import CannotRun, Outcome, checked_waivers
from gpufleet.cluster import client
from gpufleet.cluster.kubeconfig import address_of
from gpufleet.cluster.snapshot import read_snapshot
from gpufleet.core import kinds
from gpufleet.core.diagnosis.diagnose import Diagnosis, diagnose
from gpufleet.core.findings import errors


def run(args: argparse.Namespace) -> Outcome:
    waived = checked_waivers(args.waive, kinds.DOCTOR)
    try:
        with client.Reader(args.kubeconfig, args.context) as cluster:
            snapshot = read_snapshot(cluster, with_scaling=True)
    except client.Unreadable as reason:
        raise CannotRun(str(reason)) from None
    address, diagnosis = address_of(args.kubeconfig, args.context), diagnose(snapshot, waived)
    diagnosis = diagnosis._replace(findings=[*map(address.put_in_finding, diagnosis.findings)])
    status = "healthy" if diagnosis.pools else "waiting" if snapshot.scaling.waiting else "idle"
    status = "broken" if errors(diagnosis.findings) else status
    fields = {"status": status, "pools": [pool._asdict() for pool in diagnosis.pools]}
    return Outcome(diagnosis.findings, fields, lambda: _show(diagnosis))


def _show(diagnosis: Diagnosis) -> None:
    if not diagnosis.pools:
        idle = "Idle: the cluster has no GPU nodes now. That is normal for pools scaled to zero.\n"
        display.line("The cluster has no GPU nodes now.\n" if diagnosis.findings else idle)
    rows: list[list[Any]] = []
    for pool in diagnosis.pools:
        colour = "green" if pool.working == pool.nodes else "red"
        name = display.text(pool.name, "bold")
        working = display.text(f"{pool.working} of {pool.nodes}", colour)
        rows.append([name, pool.platform, pool.runtime, pool.gpu, working, pool.broken_link or ""])
    headers = ["pool", "platform", "runtime", "GPU", "working nodes", "first broken link"]
    display.table("GPU pools", headers, rows)
    display.findings(diagnosis.findings)
