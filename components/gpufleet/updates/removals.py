"""Checks what has left the program, once everything that stays is known."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from shlex import quote
from typing import TYPE_CHECKING, Any

from gpufleet.core.findings import Finding
from gpufleet.core.plan.impact import Effect, Impact
from gpufleet.core.rules.component_warnings import finding_of
from gpufleet.core.rules.update_rules import OWNED_TWICE, WORKLOADS_PROTECTED
from gpufleet.core.rules.waivers import is_waived
from gpufleet.core.values import lookup
from gpufleet.updates.ownership import is_deleted_with, unretained_namespaces
from gpufleet.updates.state import Deployed, State

if TYPE_CHECKING:
    from gpufleet.updates.guard import Guard
    from gpufleet.updates.program import Update

CLAUDIE_POOL = "gpufleet:index:ClaudieGpuPool"
POOL_TYPES = (
    "gpufleet:index:AksGpuNodePool",
    "gpufleet:index:EksGpuNodePool",
    "gpufleet:index:GcpSpotGpuPool",
    "gpufleet:index:IbmGpuWorkerPool",
    "gpufleet:index:KarpenterGpuNodePool",
    "gpufleet:index:TalosGpuPatches",
    CLAUDIE_POOL,
)
RELEASE_TYPES = ("gpufleet:index:GpuOperatorRelease", "gpufleet:index:DevicePluginRelease")
GONE = "it is no longer in the program"


def protection_of(impact: Impact) -> Finding:
    message = f"Pool {impact.pool!r} is protected, and this update {impact.consequence}."
    return finding_of(WORKLOADS_PROTECTED, "protect_workloads", message, pool=impact.pool)


def pool_name_of(component: Deployed, state: State) -> str:
    if name := lookup(component.outputs, "description.name"):
        return str(name)
    # Format 1 kept no description, and a Claudie pool's component is named after its cluster too.
    clusters = state.of_type("gpufleet:index:ClaudieGpuCluster")
    prefixes = [f"{it.name}-" for it in clusters if component.type == CLAUDIE_POOL]
    return min((component.name.removeprefix(it) for it in [*prefixes, ""]), key=len)


async def check(update: "Update", among: Collection[Deployed] | None = None) -> None:
    """:param among: The only components that can be taken to have left. Default: any."""
    if not (state := await update.state):
        return
    kept = {guard.old for guard in update.guards}
    removed = [it for it in state.resources if it.type.startswith("gpufleet:") and it not in kept]
    removed = [it for it in removed if among is None or it in among]
    findings = [*_owned_twice(state, removed, [it for it in kept if it])]
    if not findings:
        findings = [f for it in removed for f in unretained_namespaces(it, state.children(it))]
    for impact, description in _impacts(update, state, removed):
        update.impacts.append(impact)
        if lookup(description, "protect_workloads"):
            findings.append(protection_of(impact))
    # A component that has left has no waivers of its own any more.
    waivers = [waiver for guard in update.guards for waiver in guard.waivers]
    update.errors += [f for f in findings if not is_waived(f.rule, f.pool, waivers)]


def _impacts(
    update: "Update", state: State, removed: list[Deployed]
) -> Iterator[tuple[Impact, Mapping[str, Any] | None]]:
    """Each impact comes with the description that says whether its pool is protected."""

    def pools_of(guards: Iterable["Guard"]) -> dict[str, Any]:
        return {pool.name: pool.description for guard in guards for pool in guard.pools}

    # A deployed component's pool of the same name is in another cluster.
    arriving = pools_of(guard for guard in update.guards if guard.old is None)
    staying = pools_of(guard for guard in update.guards if guard.token in POOL_TYPES) | arriving
    for component in removed:
        if component.is_retained:
            continue
        if component.type in POOL_TYPES:
            name = pool_name_of(component, state)
            effect = Effect.REPLACES_POOL if name in arriving else Effect.DELETES_POOL
            cause = "another resource takes its place" if name in arriving else GONE
            description = arriving.get(name) or component.outputs.get("description")
            yield Impact(name, effect, cause), description
        elif component.type in RELEASE_TYPES and not state.retains_release_of(component):
            cause = f"its release {component.name!r} is no longer in the program"
            for name, pool in component.record.get("pools", {}).items():
                impact = Impact(name, Effect.EVICTS_GPU_PODS, cause)
                yield impact, staying.get(name) or pool["description"]
    if not any(component.record for component in state.resources):
        former = {name for guard in update.guards for name in guard.former_pool_names}
        declared = pools_of(update.guards)
        for name in state.pool_names:
            if name not in declared and name not in former:
                yield Impact(name, Effect.DELETES_POOL, GONE), None


def _owned_twice(state: State, removed: list[Deployed], kept: list[Deployed]) -> Iterator[Finding]:
    leaving = [
        child
        for component in removed
        for child in state.children(component)
        if lookup(child.outputs, "metadata.uid") and is_deleted_with(component, child)
    ]
    staying = (child for component in kept if leaving for child in state.children(component))
    needed = {lookup(child.outputs, "metadata.uid") for child in staying}
    for child in leaving:
        if lookup(child.outputs, "metadata.uid") in needed:
            what = f"{child.outputs['kind']} {child.outputs['metadata']['name']}"
            message = f"Deleting {child.name!r} would delete the {what}, which is still in use."
            fix = f"Run: pulumi state delete {quote(child.urn)} --target-dependents --yes"
            yield finding_of(OWNED_TWICE, "state", message, fix)
