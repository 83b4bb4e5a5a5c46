"""`gpufleet doctor`: reads a live cluster, and says why its GPU nodes do not work."""

import argparse
import gc
from collections import Counter
from collections.abc import Mapping, Sequence

from gpufleet.cli import display
from gpufleet.cli.outcome import CannotRun, Outcome, checked_waivers
from gpufleet.cluster import client
from gpufleet.cluster.holdings import read_holdings
from gpufleet.cluster.kubeconfig import address_of
from gpufleet.cluster.snapshot import read_snapshot
from gpufleet.core import kinds
from gpufleet.core.diagnosis.diagnose import Diagnosis, diagnose
from gpufleet.core.diagnosis.occupancy import Holdings, Occupancy, occupancy_of
from gpufleet.core.diagnosis.pods import DRA_ROLE, role_of
from gpufleet.core.diagnosis.snapshot import Snapshot
from gpufleet.core.findings import errors
from gpufleet.core.kube.objects import Object, name_of


def run(args: argparse.Namespace) -> Outcome:
    waived = checked_waivers(args.waive, kinds.DOCTOR)
    # A large cluster's objects hold no cycles, so looking for garbage among them only costs time.
    gc.disable()
    try:
        # A login command may ask questions, so the spinner starts after it.
        reader = client.Reader(args.kubeconfig, args.context)
        with reader, display.progress("Reading the cluster"):
            snapshot = read_snapshot(reader, with_scaling=True, with_metrics=True)
            diagnosis = diagnose(snapshot, waived)
            nodes = _nodes_of_pools(snapshot, diagnosis)
            holdings = Holdings() if args.json else _holdings(reader, snapshot, nodes)
    except client.Unreadable as reason:
        raise CannotRun(str(reason)) from None
    finally:
        gc.enable()
    address = address_of(args.kubeconfig, args.context)
    diagnosis = diagnosis._replace(findings=[*map(address.put_in_finding, diagnosis.findings)])
    status = "healthy" if diagnosis.pools else "waiting" if snapshot.scaling.waiting else "idle"
    status = "broken" if errors(diagnosis.findings) else status
    fields = {"status": status, "pools": [pool._asdict() for pool in diagnosis.pools]}
    return Outcome(diagnosis.findings, fields, lambda: _show(diagnosis, nodes, holdings))


def _nodes_of_pools(snapshot: Snapshot, diagnosis: Diagnosis) -> dict[str, list[Object]]:
    by_name = {name_of(node): node for node in snapshot.nodes}
    return {pool: [by_name[it] for it in names] for pool, names in diagnosis.nodes_by_pool.items()}


def _holdings(
    reader: client.Reader, snapshot: Snapshot, nodes: Mapping[str, Sequence[Object]]
) -> Holdings | client.Unreadable:
    """The diagnosis stands without these, so a failure to read them is only shown."""
    every_node = [node for pool in nodes.values() for node in pool]
    roles = (role_of(name_of(it)) for it in snapshot.daemonsets)
    has_dra = bool(snapshot.gpu_clusters) or DRA_ROLE in roles
    try:
        return read_holdings(reader, snapshot, every_node, with_claims=has_dra)
    except client.Unreadable as reason:
        return reason


def _show(
    diagnosis: Diagnosis,
    nodes: Mapping[str, Sequence[Object]],
    holdings: Holdings | client.Unreadable,
) -> None:
    if not diagnosis.pools:
        idle = "Idle: the cluster has no GPU nodes now. That is normal for pools scaled to zero.\n"
        display.line("The cluster has no GPU nodes now.\n" if diagnosis.findings else idle)
    known = holdings if isinstance(holdings, Holdings) else None
    rows = []
    for pool in diagnosis.pools:
        occupancy = occupancy_of(nodes[pool.name], known or Holdings())
        colour = "green" if pool.working == pool.nodes else "red"
        working = display.text(f"{pool.working} of {pool.nodes}", colour)
        counts = _counts(occupancy) if known else ["?", "?"]
        drivers = _drivers(occupancy.drivers, pool.nodes)
        name = display.text(pool.name, "bold")
        rows.append([name, pool.platform, pool.gpu or "?", working, *counts, drivers])
    headers = ["pool", "platform", "GPU", "working nodes", "in use", "free", "driver"]
    display.table("What runs where", headers, rows)
    if not known:
        display.line(f"The GPUs in use cannot be counted. {holdings}\n")
    display.findings(diagnosis.findings)


def _counts(occupancy: Occupancy) -> list[str]:
    return [f"{count} {occupancy.unit}".strip() for count in (occupancy.in_use, occupancy.free)]


def _drivers(versions: Counter[str], nodes: int) -> str:
    """Says how many nodes have each version, unless they all have the same."""
    lines = (it if count == nodes else f"{it} on {count}" for it, count in sorted(versions.items()))
    return "\n".join(lines) or "?"
