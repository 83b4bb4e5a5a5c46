"""Refuses a vGPU pool on an unsupported OS, unless the release serves it on that OS already."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpufleet.core.deployed.state import DeployedRelease
from gpufleet.core.findings import Finding, errors
from gpufleet.core.plan.release import ReleasePlan
from gpufleet.core.rules.vgpu import vgpu_host_unsupported
from gpufleet.engine.checks import Case, Results


def set_aside(plan: ReleasePlan) -> tuple[ReleasePlan, list[Finding]]:
    """Takes the findings about hosts out of a plan, unless another error refuses it anyway."""
    hosts = [it for it in plan.findings if it.rule == vgpu_host_unsupported.name]
    others = [it for it in plan.findings if it not in hosts]
    return (plan, []) if errors(others) else (replace(plan, findings=others), hosts)


async def check_hosts(case: Case, findings: Sequence[Finding]) -> Results:
    """Reports unsupported hosts. A deployed one may work, so it gets only a warning."""
    old, wanted = case.old and case.old.release, {it.name: it.description for it in case.pools}
    for finding in findings:
        name = finding.pool or ""
        yield finding.lowered(old and name in wanted and _serves(old, name, wanted[name]))


def _serves(old: DeployedRelease, pool: str, wanted: Mapping[str, object]) -> bool:
    if deployed := old.pools.get(pool):
        return all(deployed.get(key) == wanted[key] for key in ("os", "workload"))
    # With no description on record, only the pool's driver shows that it is served.
    return pool in old.pools or not (old.lists_every_pool or wanted.get("vgpu_manager_image"))
