"""Refuses a vGPU pool on an unsupported OS, unless the release serves it on that OS already."""

from collections.abc import Mapping
from dataclasses import replace

from gpufleet.core.findings import Finding, Severity
from gpufleet.core.plan.release import ReleasePlan
from gpufleet.core.rules.vgpu import vgpu_host_unsupported
from gpufleet.updates.guard import Guard
from gpufleet.updates.records import DeployedRelease


def unsupported_hosts(plan: ReleasePlan) -> list[Finding]:
    """The findings whose severity depends on what is deployed."""
    return [it for it in plan.findings if it.rule == vgpu_host_unsupported.name]


def check_hosts(guard: Guard, plan: ReleasePlan, old: DeployedRelease | None) -> None:
    """Hosts that are deployed may well work, and a refusal would block every other edit."""
    wanted = {pool.name: pool.description for pool in plan.pools}
    for finding in unsupported_hosts(plan):
        name = finding.pool or ""
        is_deployed = old and name in wanted and _serves(old, name, wanted[name])
        guard.add(replace(finding, severity=Severity.WARNING) if is_deployed else finding)


def _serves(old: DeployedRelease, pool: str, wanted: Mapping[str, object]) -> bool:
    if old.pools is None:  # Format 1 recorded no pools, so only a pool's driver shows it.
        return pool in old.drivers or not wanted.get("vgpu_manager_image")
    deployed = old.pools.get(pool, {})
    return all(deployed.get(key) == wanted[key] for key in ("os", "workload"))
