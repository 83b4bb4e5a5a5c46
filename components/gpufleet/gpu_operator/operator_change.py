"""Checks a deployed operator's move to another chart, or to a driver for each pool."""

from functools import partial

import pulumi

from gpufleet.cluster.client import Reader
from gpufleet.core.adoption.driver_move import obstacles_to_move
from gpufleet.core.findings import Finding
from gpufleet.core.kube.objects import NVIDIA_DRIVERS
from gpufleet.core.plan.release import ReleasePlan
from gpufleet.core.plan.upgrade_risks import has_shared_driver, value_risks, version_risks
from gpufleet.engine.checks import Case, Edit, Results
from gpufleet.engine.inputs import without_key
from gpufleet.safeguards.releases import compare


async def check_operator_change(case: Case, plan: ReleasePlan) -> Results:
    if not (it := await compare(case)):
        return
    old, new = it.running[0], it.new
    findings = [*version_risks(old.version, new.version)]
    if not it.hidden:
        findings += value_risks(old, old.comparable(new))
        if case.cluster and new.drivers and (old.existing_drivers or has_shared_driver(old)):
            findings += await case.cluster.read(lambda reader: _obstacles(plan, reader)) or ()
    yield findings
    # The provider previews an object against the CRD that the chart has yet to upgrade.
    if pulumi.runtime.is_dry_run() and not old.chart_values.line.has_upgrade_policy_per_driver:
        for pool in new.drivers:
            yield Edit.inputs(
                f"nvidiadriver-{pool}", partial(without_key, path="spec.upgradePolicy")
            )


def _obstacles(plan: ReleasePlan, reader: Reader) -> list[Finding]:
    nodes, drivers = (list(reader.items(path)) for path in ("/api/v1/nodes", NVIDIA_DRIVERS))
    return list(obstacles_to_move(plan, nodes, drivers))
