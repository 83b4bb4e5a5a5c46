"""How EKS replaces a node group's nodes in an update."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import pulumi

from gpufleet.arguments.pools import max_size_of
from gpufleet.core.plan.impact import Effect
from gpufleet.core.rules.update_rules import UPDATE_NEEDS_SPARE_CAPACITY
from gpufleet.core.values import lookup
from gpufleet.eks.settings import EksPoolSettings
from gpufleet.updates.engine import resolved
from gpufleet.updates.guard import Guard

_MINIMAL = "MINIMAL"
_RECORD = "has_minimal_updates"
_PROVIDERS_MINUTES, _MINUTES_PER_NODE = 60, 20
# A pool that uses none of these may have been deployed by release format 1, and must not change.
_LATER_SETTINGS = (
    *("efa", "local_nvme", "release_version", "ami_id", "user_data", "kms_key_arn"),
    *("placement_group", "node_repair", "max_unavailable", "force_update"),
)


class Rolling:
    """On a reservation, an old node must stop before its successor can start."""

    def __init__(
        self,
        guard: Guard,
        args: EksPoolSettings,
        deployed_group: Callable[[], Mapping[str, Any]],
        deployed_reservation: Callable[[], Any],
    ) -> None:
        self._guard, self._args, self._deployed_group = guard, args, deployed_group
        self._deployed_reservation = deployed_reservation
        self.deletes_first = False
        self._is_reserved = args["capacity_reservation_id"] is not None
        self._strategy = (args["update_strategy"] or "").upper()
        is_later = any(args.get(key) not in (None, False) for key in _LATER_SETTINGS)
        if self._is_reserved and is_later:
            self._strategy = self._strategy or _MINIMAL

    @property
    def config(self) -> dict[str, Any] | None:
        """The group's `updateConfig`, in the provider's spelling. None leaves it as it is."""
        limit = self._args["max_unavailable"]
        if not self._strategy and limit is None:
            return None
        strategy = {"updateStrategy": self._strategy} if self._strategy else {}
        if isinstance(limit, str):
            return {"maxUnavailablePercentage": int(limit.removesuffix("%")), **strategy}
        return {"maxUnavailable": limit or 1, **strategy}

    @property
    def timeouts(self) -> pulumi.CustomTimeouts:
        """The provider's hour is too short to roll a large pool, one node at a time."""
        minutes = max(_PROVIDERS_MINUTES, _MINUTES_PER_NODE * max_size_of(self._args))
        return pulumi.CustomTimeouts(update=f"{minutes}m")

    async def choose_strategy(self) -> None:
        """A group that was deployed without a strategy keeps its inputs, so the state decides."""
        guard = self._guard
        if self._is_reserved and not self._strategy:
            had_it = guard.old and guard.old.record.get(_RECORD)
            if had_it or await guard.is_known_to_lack(self._deployed_group()):
                self._strategy = _MINIMAL
        if self._is_reserved and self._strategy == _MINIMAL:
            guard.record[_RECORD] = True

    async def make_room_if_needed(self) -> None:
        """Has a replacement delete the old group first, if the two would share a reservation."""
        self.deletes_first = self._strategy == _MINIMAL and await self._keeps_its_reservation()

    async def check_spare_capacity(self, size: pulumi.Output[int], *, is_last: bool) -> None:
        """Refuses an update that needs room in the reservation for old and new nodes at once.

        :param is_last: No later check will know more, so an uncertain effect is reported too.
        """
        guard = self._guard
        if self._args["update_strategy"] == "default" or not await self._keeps_its_reservation():
            return
        if guard.is_live and await resolved(size) == 0:
            return
        impacts = [it for it in guard.update.impacts if it.pool == guard.name]
        certain = {it.effect for it in impacts if it.is_certain}
        if found := self._lack_of_room(certain):
            guard.found(UPDATE_NEEDS_SPARE_CAPACITY, *found)
        elif is_last and (found := self._lack_of_room(guard.effects)):
            guard.found(UPDATE_NEEDS_SPARE_CAPACITY, *found, is_certain=False)

    def _lack_of_room(self, effects: Collection[Effect]) -> tuple[str, str, str] | None:
        """The setting at fault, the message and the fix."""
        # The provider applies a new strategy only after it has rolled the nodes.
        is_ready = lookup(self._deployed_group(), "updateConfig.updateStrategy") == _MINIMAL
        pool, ending = f"pool {self._guard.name!r}", "which fails if its reservation is full."
        if Effect.REPLACES_POOL in effects:
            message = f"The new group of {pool} starts before the old one stops, {ending}"
            fix = (
                "First set min_size to 0, and scale the group down to no node. If the reservation "
                "has room for both groups, waive this rule."
            )
            return None if self.deletes_first else ("min_size", message, fix)
        if Effect.ROLLS_NODES in effects and not (is_ready or self._args["capacity_block"]):
            message = f"EKS starts new nodes for {pool} before it stops any, {ending}"
            return "update_strategy", message, UPDATE_NEEDS_SPARE_CAPACITY.fix
        return None

    async def _keeps_its_reservation(self) -> bool:
        deployed = self._deployed_reservation()
        return bool(deployed) and deployed == await resolved(self._args["capacity_reservation_id"])
