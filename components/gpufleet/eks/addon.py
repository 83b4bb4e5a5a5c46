"""Installs the node monitoring agent for a release's pools, unless the cluster has one."""

import json
from collections.abc import Sequence
from functools import partial

import pulumi
import pulumi_aws as aws

from gpufleet.base.component import Component, PoolComponent
from gpufleet.core.findings import ServiceError
from gpufleet.eks import agent, repair
from gpufleet.eks.repair import ADDON, NODE_REPAIR_UNCHECKED, Access, Repair
from gpufleet.engine.checks import Case, Results

_RECORD = "repairs_without_agent"


class WatchedByAgent(PoolComponent):
    """A pool on EKS, for whose nodes a release can install the node monitoring agent."""

    _access: Access

    def _repair(self) -> Repair:
        """Returns whether the pool's own settings have its nodes repaired."""
        return Repair()

    def _declare_agent(
        self, release: Component, pools: Sequence["WatchedByAgent"], is_wanted: bool | None
    ) -> None:
        """Has the release install the agent if needed. `is_wanted` is its `monitoring_agent`."""
        if release._case.run.environment:
            release._gate.add(partial(self._check_agent, pools=pools, is_wanted=is_wanted))
        elif any(pool._repair().is_on for pool in pools) if is_wanted is None else is_wanted:
            self._add_agent(release._case)

    async def _check_agent(
        self, release: Case, pools: Sequence["WatchedByAgent"], is_wanted: bool | None
    ) -> Results:
        """Has the add-on declared, unless the cluster has someone else's. It can have only one."""
        for pool in pools:
            await pool._case.ready()
        old, repairs = release.old, [pool._repair() for pool in pools]
        is_deployed = bool(release.deployed(ADDON, "monitoring-agent"))
        if old and release.is_live:
            is_deployed = await repair.has_our_agent([old], self._access)
        is_on = any(it.is_on for it in repairs)
        # Repair that was deployed without an agent does not start to act on GPU faults unasked.
        ran_without = any(it.was_on for it in repairs) and not is_deployed
        stays_without = bool(old and old.record.get(_RECORD, ran_without))
        yield {_RECORD: stays_without and is_on and not is_wanted}
        if not (is_on and not stays_without if is_wanted is None else is_wanted):
            return
        try:
            if is_deployed or not release.is_live or await self._lacks_agent(release):
                yield partial(self._add_agent, release)
        except ServiceError as reason:
            message = f"gpufleet cannot tell whether to give the cluster an agent. {reason}"
            yield NODE_REPAIR_UNCHECKED.finding("monitoring_agent", message)

    async def _lacks_agent(self, release: Case) -> bool:
        """Whether the cluster has no agent. A failed install over another one could delete it."""
        await release.waits_for_other_work()
        found = await repair.find_agent(release, self._access)
        if found and release.state.failure:
            raise ServiceError("It has one, and only the stack's state says whose that is.")
        return found is None

    def _add_agent(self, release: Case) -> None:
        aws.eks.Addon(
            f"{release.name}-monitoring-agent",
            addon_name=agent.NAME,
            cluster_name=self._access.name,
            configuration_values=json.dumps(agent.configuration(release.pools)),
            opts=pulumi.ResourceOptions(
                parent=release.resource,
                provider=self.get_provider(ADDON),
                delete_before_replace=True,
            ),
        )
