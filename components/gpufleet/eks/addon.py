"""Installs the node monitoring agent for a release's pools, unless the cluster has one."""

import json
from collections.abc import Callable, Sequence

import pulumi
import pulumi_aws as aws

from gpufleet.base.component import Component
from gpufleet.core.findings import ServiceError
from gpufleet.core.pools.pool import Pool
from gpufleet.core.rules.monitoring import NODE_REPAIR_UNCHECKED
from gpufleet.eks import agent
from gpufleet.eks.repair import ADDON, Access, Repair, find_agent, is_among
from gpufleet.updates.guard import Guard

_RECORD = "repairs_without_agent"


class WatchedByAgent(Component):
    """What a node group and a Karpenter pool give their release, so that it can add the agent."""

    _access: Access

    def _repair(self) -> Repair:
        """As far as the pool's own settings decide it."""
        return Repair()

    def _declare_agent(
        self, release: Guard, pools: Sequence[Component], is_wanted: bool | None
    ) -> None:
        def repairs() -> list[Repair]:
            return [pool._repair() for pool in pools if isinstance(pool, WatchedByAgent)]

        _AgentAddon(release, self._access, self.get_provider(ADDON), repairs, is_wanted)


class _AgentAddon:
    """A cluster has one such add-on. Only the cluster can say whether ours is to be declared."""

    def __init__(
        self,
        guard: Guard,
        cluster: Access,
        provider: pulumi.ProviderResource | None,
        repairs: Callable[[], Sequence[Repair]],
        is_wanted: bool | None,
    ) -> None:
        """:param guard: The release's. `is_wanted` is its setting `monitoring_agent`."""
        self._guard, self._cluster, self._provider = guard, cluster, provider
        self._repairs, self._is_wanted = repairs, is_wanted
        if guard.is_active:
            guard.checks.append(self._declare_if_lacking)
        elif self._is_needed(is_deployed=False):
            self._declare(guard.pools)

    def _is_needed(self, *, is_deployed: bool) -> bool:
        guard, repairs = self._guard, self._repairs()
        is_on = any(it.is_on for it in repairs)
        # Repair that was deployed without an agent does not start to act on GPU faults unasked.
        ran_without = any(it.was_on for it in repairs) and not is_deployed
        stays_without = bool(guard.old and guard.old.record.get(_RECORD, ran_without))
        guard.record[_RECORD] = stays_without and is_on and not self._is_wanted
        return is_on and not stays_without if self._is_wanted is None else self._is_wanted

    async def _declare_if_lacking(self) -> None:
        guard = self._guard
        for pool in guard.waits_for:
            await pool.checked
        children = guard.state.children(guard.old) if guard.old else []
        own = [it for it in children if it.type == ADDON]
        is_deployed = await is_among(own, self._cluster) if guard.is_live else bool(own)
        if self._is_needed(is_deployed=is_deployed) and (is_deployed or await self._is_lacking()):
            self._declare(guard.pools)

    async def _is_lacking(self) -> bool:
        """A failed attempt to install over another agent could end in deleting that one."""
        guard = self._guard
        if not guard.is_live:
            return True
        await guard.waits_for_other_work()
        try:
            if await find_agent(guard, self._cluster) is None:
                return True
            if await guard.update.state is None:
                raise ServiceError("It has one, and only the stack's state says whose that is.")
        except ServiceError as reason:
            message = f"gpufleet cannot tell whether to give the cluster an agent. {reason}"
            guard.found(NODE_REPAIR_UNCHECKED, "monitoring_agent", message)
        return False

    def _declare(self, pools: Sequence[Pool]) -> None:
        aws.eks.Addon(
            f"{self._guard.name}-monitoring-agent",
            addon_name=agent.NAME,
            cluster_name=self._cluster.name,
            configuration_values=json.dumps(agent.configuration(pools)),
            opts=pulumi.ResourceOptions(
                parent=self._guard.component, provider=self._provider, delete_before_replace=True
            ),
        )
