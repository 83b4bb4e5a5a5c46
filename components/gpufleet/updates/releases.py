"""Compares a release with the deployed one, and with what its cluster holds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pulumi

from gpufleet.core.chart.lines import CHART_NAME
from gpufleet.core.kube.objects import NVIDIA_DRIVERS, name_of
from gpufleet.core.plan.driver_objects import driver_name
from gpufleet.core.plan.impact import Effect, Impact
from gpufleet.core.plan.release import ReleasePlan
from gpufleet.core.plan.release_impact import (
    Installed,
    changed_keys,
    driver_field_impacts,
    release_impacts,
)
from gpufleet.core.pools.pool import Pool
from gpufleet.core.rules.update_rules import EDITED_BY_HAND, UPDATE_UNCHECKED
from gpufleet.core.text import listed
from gpufleet.core.values import Opaque, lookup, merge
from gpufleet.updates import helm
from gpufleet.updates.adoption import adopt, is_due, stay_adopted
from gpufleet.updates.cuda_validation import values_to_deploy
from gpufleet.updates.engine import resolved
from gpufleet.updates.former_pin import keeps_pin, with_pin
from gpufleet.updates.guard import Guard
from gpufleet.updates.left_out import check_left_out_pools
from gpufleet.updates.nri import keep_nri_off
from gpufleet.updates.objects import drifted_fields
from gpufleet.updates.operator_change import check_operator_change
from gpufleet.updates.records import (
    UNCONFIRMED,
    DeployedRelease,
    deployed_drivers,
    deployed_release,
    shown_by_children,
    to_confirm,
)
from gpufleet.updates.removals import GONE, POOL_TYPES, pool_name_of
from gpufleet.updates.state import Deployed, applied_spec
from gpufleet.updates.vgpu_hosts import check_hosts


class ReleaseWatch:
    def __init__(
        self, guard: Guard, plan: ReleasePlan, version: str, values: Any, drivers: Mapping[str, Any]
    ) -> None:
        """:param values: They and each pool's driver spec are inputs, so secrets stay secret."""
        self._guard, self._plan = guard, plan
        guard.pools, guard.effect_of_replacement = plan.pools, Effect.EVICTS_GPU_PODS
        where = {"chart": plan.chart, "version": version, "namespace": plan.namespace}
        self._wanted = {**where, "name": plan.name, "values": values, "drivers": drivers}
        self._wanted["existing_drivers"] = plan.existing_drivers
        pools = {pool.name: {"description": pool.description} for pool in plan.pools}
        guard.record |= {**self._wanted, "pools": pools}
        guard.checks.append(self._check)
        self._check_left_out = partial(check_left_out_pools, guard, plan)
        guard.late_checks.append(self._check_left_out)

    async def _check(self) -> None:
        guard = self._guard
        old = deployed_release(guard.state, guard.old) if guard.old else None
        drivers = deployed_drivers(guard.state, guard.old) if guard.old else {}
        if without_nri := keep_nri_off(guard, self._plan, old):
            self._wanted["values"] = guard.record["values"] = without_nri
        if await keeps_pin(guard, self._plan):
            pinned = with_pin(self._wanted["values"], self._plan)
            self._wanted["values"] = guard.record["values"] = pinned
        values = await values_to_deploy(guard, self._plan, old, self._wanted)
        self._wanted["values"] = guard.record["values"] = values
        check_hosts(guard, self._plan, old)
        renames = self._renames(old, drivers)
        guard.former_pool_names += renames
        drivers = {renames.get(pool, pool): child for pool, child in drivers.items()}
        self._keep_drivers(drivers)
        is_changed = old is None or await self._compare(old, renames, drivers)
        if await is_due(guard, self._plan):
            await adopt(guard, self._plan, self._wanted["version"], self._wanted["values"])
        # Reading the cluster slows a preview down, so one that leaves the release alone skips it.
        elif is_changed or drivers or not pulumi.runtime.is_dry_run():
            await helm.check_live_release(guard, self._plan)
        helm.keep_repair_mark(guard)
        if not is_changed:
            helm.spare_unchanged_release(guard, self._plan)
        stay_adopted(guard, self._plan)

    async def _compare(
        self, old: DeployedRelease, renames: Mapping[str, str], drivers: Mapping[str, Deployed]
    ) -> bool:
        """Returns whether the Helm release changes."""
        guard, wanted = self._guard, await resolved(self._wanted)
        if guard.old and not (old.is_policy or old.is_hidden):
            shown = shown_by_children(guard.state, guard.old)
            guard.record[UNCONFIRMED] = to_confirm(vars(old), shown, wanted)
        await self._check_dropped(old, renames)
        pools = [
            pool
            for pool in self._plan.pools
            if pool.name in renames.values() or self._was_served(old, pool.name)
        ]
        is_hidden = old.is_hidden or isinstance(wanted["values"], Opaque)
        if is_hidden:
            old, wanted["values"] = replace(old, values={}), {}
            self._compare_pinned_drivers(old, pools)
        new = Installed(**wanted)
        guard.disturbs(release_impacts(old.renamed(renames), old.comparable(new), pools))
        if new.chart == CHART_NAME:
            await check_operator_change(guard, self._plan, old, new, is_hidden=is_hidden)
        await self._check_hand_edits(drivers, new)
        return old.identity != new.identity or bool(changed_keys(old.values, new.values))

    def _compare_pinned_drivers(self, old: DeployedRelease, pools: Sequence[Pool]) -> None:
        """This much can be told without the values."""
        guard = self._guard
        if not guard.is_live:
            message = (
                f"The values of {guard.name!r} are secret, so a change to them is not seen here."
            )
            guard.found(
                UPDATE_UNCHECKED, "values", message, "Run pulumi preview, which reads them."
            )
        for pool in pools:
            before = (old.pools or {}).get(pool.name)
            if before and before.get("driver_version") != pool.driver_version:
                guard.disturbs(
                    [Impact(pool.name, Effect.EVICTS_GPU_PODS, "`driver_version` changed")]
                )

    def _was_served(self, old: DeployedRelease, pool: str) -> bool:
        state = self._guard.state
        if listed_pools := old.pools or state.pool_names:
            return pool in listed_pools
        # Format 1 recorded no pools. One is new if its driver or its component is.
        if old.drivers and pool in self._wanted["drivers"]:
            return pool in old.drivers
        has_component = any(it.about.get("pool") == pool for it in self._guard.update.guards)
        return not has_component or any(
            pool_name_of(it, state) == pool for it in state.of_type(*POOL_TYPES)
        )

    def _renames(
        self, old: DeployedRelease | None, drivers: Mapping[str, Deployed]
    ) -> dict[str, str]:
        """A new pool that selects the nodes of one that has gone is that pool under a new name."""
        selectors = {pool: lookup(it.outputs, "spec.nodeSelector") for pool, it in drivers.items()}
        if old and old.pools:
            selectors |= {name: pool["node_selector"] for name, pool in old.pools.items()}
        added = [pool for pool in self._plan.pools if pool.name not in selectors]
        gone = selectors.keys() - {pool.name for pool in self._plan.pools}
        pairs = ((name, pool) for name in sorted(gone) for pool in added)
        return {name: pool.name for name, pool in pairs if selectors[name] == pool.node_selector}

    def _keep_drivers(self, deployed: Mapping[str, Deployed]) -> None:
        """A renamed pool keeps its NVIDIADriver, since a new one would reinstall the driver."""
        guard = self._guard
        taken = {name_of(child.outputs) for child in deployed.values()}
        for pool in self._plan.pools:
            if pool.name not in self._wanted["drivers"]:
                continue
            name, child = driver_name(pool), deployed.get(pool.name)
            while child is None and name in taken:
                name += ".new"  # No pool's name has a dot.
            name = name_of(child.outputs) if child else name
            own = f"{guard.name}-nvidiadriver-{pool.name}"
            if name != driver_name(pool) or (child and child.name != own):
                guard.adjustments[own].append(partial(_keep, name, child))

    async def _check_dropped(self, old: DeployedRelease, renames: Mapping[str, str]) -> None:
        guard, state = self._guard, self._guard.state
        served = {pool.name for pool in self._plan.pools}
        dropped = sorted({*old.drivers, *(old.pools or ())} - served - renames.keys())
        if not (dropped and await guard.update.has_run_through()):
            return
        # A pool that is dropped but still declared must stop the release before it changes.
        guard.late_checks.remove(self._check_left_out)
        guard.checks.append(self._check_left_out)
        drained = {name for other in guard.update.guards for name in other.drained_pools}
        dropped = [name for name in dropped if name not in drained]
        declared = {pool.name: pool for other in guard.update.guards for pool in other.pools}
        components = {pool_name_of(it, state): it for it in state.of_type(*POOL_TYPES)}
        impacts, protected = [], []
        for name in dropped:
            loss = (
                ", so any node of it that still runs loses its driver"
                if name in old.drivers
                else ""
            )
            is_retained = name in components and components[name].is_retained
            if name not in declared and not is_retained:
                impacts.append(Impact(name, Effect.DELETES_POOL, GONE + loss))
            elif loss:
                impacts.append(Impact(name, Effect.EVICTS_GPU_PODS, f"it has left `pools`{loss}"))
            description = (
                declared[name].description if name in declared else (old.pools or {}).get(name)
            )
            if lookup(description, "protect_workloads"):
                protected.append(name)
        guard.disturbs(impacts, protected)

    async def _check_hand_edits(self, drivers: Mapping[str, Deployed], new: Installed) -> None:
        guard = self._guard
        if not (guard.cluster and drivers and guard.is_live):
            return
        live = await guard.cluster.read(
            lambda reader: {name_of(it): it for it in reader.items(NVIDIA_DRIVERS)}
        )
        for pool, child in drivers.items():
            if pool not in new.drivers or guard.cluster.is_another:
                continue
            name, seen = name_of(child.outputs), child.outputs.get("spec")
            applied = applied_spec(child.outputs)
            now = seen if live is None else lookup(live.get(name), "spec")
            # An edit that the program has since taken over is not undone.
            differing = set(drifted_fields(new.drivers[pool], now))
            fields = [field for field in drifted_fields(applied, now) if field in differing]
            if now is None:
                guard.found(EDITED_BY_HAND, "pools", f"The NVIDIADriver {name} is gone.", pool=pool)
            elif fields:
                message = f"The NVIDIADriver {name} was edited in the cluster: {listed(fields)}."
                guard.found(EDITED_BY_HAND, "pools", message, pool=pool)
                cause = "its driver's `{}` was edited by hand, which a refresh or a change undoes"
                # A program cannot tell whether it runs with --refresh, so protection assumes so.
                is_undone = (
                    any(drifted_fields(applied, seen))
                    or any(drifted_fields(new.drivers[pool], applied))
                    or any(it.protect_workloads for it in self._plan.pools if it.name == pool)
                )
                impacts = driver_field_impacts(pool, fields, new, cause)
                guard.disturbs(impact._replace(is_certain=is_undone) for impact in impacts)


def _keep(name: str, deployed: Deployed | None, args: pulumi.ResourceTransformArgs) -> None:
    args.props = merge(args.props, {"metadata": {"name": name}})
    if deployed:
        args.opts.aliases = [*(args.opts.aliases or ()), deployed.urn]
