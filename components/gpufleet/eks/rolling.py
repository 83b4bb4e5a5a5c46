"""How EKS replaces a node group's nodes in an update."""

from typing import Any

import pulumi

from gpufleet.arguments.pools import max_size_of
from gpufleet.core import kinds
from gpufleet.core.findings import Finding
from gpufleet.core.plan.impact import Effect
from gpufleet.core.rules.base import error_rule
from gpufleet.core.values import lookup
from gpufleet.eks.impact import recovered
from gpufleet.eks.login import deployed_group
from gpufleet.eks.settings import EksPoolSettings
from gpufleet.engine.inputs import resolved
from gpufleet.engine.run import Case

UPDATE_NEEDS_SPARE_CAPACITY = error_rule("update-needs-spare-capacity", on=[kinds.EKS])(
    "The update rolls or replaces a node group on a reservation, and new nodes would start before "
    "the old ones stop. The provider applies a new strategy only after it has rolled the nodes.",
    "First set `update_strategy` to `minimal`, in an update of its own. If the reservation has "
    "room for two more nodes, set it to `default`.",
)

_MINIMAL = "MINIMAL"
_PROVIDERS_MINUTES, _MINUTES_PER_NODE = 60, 20


def update_config(args: EksPoolSettings) -> dict[str, Any] | None:
    """Returns the group's `updateConfig`, in the provider's spelling. None leaves it as it is."""
    limit, chosen = args["max_unavailable"], _strategy(args)
    if not chosen and limit is None:
        return None
    strategy = {"updateStrategy": chosen} if chosen else {}
    if isinstance(limit, str):
        return {"maxUnavailablePercentage": int(limit.removesuffix("%")), **strategy}
    return {"maxUnavailable": limit or 1, **strategy}


def timeouts(args: EksPoolSettings) -> pulumi.CustomTimeouts:
    """Allows time to roll every node, one at a time. The provider's hour is too short for many."""
    minutes = max(_PROVIDERS_MINUTES, _MINUTES_PER_NODE * max_size_of(args))
    return pulumi.CustomTimeouts(update=f"{minutes}m")


async def must_make_room(case: Case, args: EksPoolSettings) -> bool:
    """Whether a replacement should delete the old group first, as the two share a reservation."""
    if _strategy(args) != _MINIMAL or not case.old:
        return False
    deployed = recovered(case.old).get("capacity_reservation_id")
    return bool(deployed) and deployed == await resolved(args["capacity_reservation_id"])


async def lack_of_room(
    case: Case,
    args: EksPoolSettings,
    size: pulumi.Output[int],
    deletes_first: bool,
    counts_uncertain: bool = False,
) -> Finding | None:
    """Reports an update that needs room in the reservation for old and new nodes at once.

    :param counts_uncertain: Also counts the impacts that may not happen.
    """
    if not await must_make_room(case, args) or (case.is_live and await resolved(size) == 0):
        return None
    effects = {it.effect for it in case.impacts if it.is_certain or counts_uncertain}
    # The provider applies a new strategy only after it has rolled the nodes.
    is_ready = lookup(deployed_group(case), "updateConfig.updateStrategy") == _MINIMAL
    pool, ending = f"pool {case.name!r}", "which fails if its reservation is full."
    if Effect.REPLACES_POOL in effects:
        if deletes_first:
            return None
        message = f"The new group of {pool} starts before the old one stops, {ending}"
        fix = (
            "First set min_size to 0, and scale the group down to no node. If the reservation "
            "has room for both groups, waive this rule."
        )
        return UPDATE_NEEDS_SPARE_CAPACITY.finding("min_size", message, fix)
    if Effect.ROLLS_NODES in effects and not (is_ready or args["capacity_block"]):
        message = f"EKS starts new nodes for {pool} before it stops any, {ending}"
        return UPDATE_NEEDS_SPARE_CAPACITY.finding("update_strategy", message)
    return None


def _strategy(args: EksPoolSettings) -> str:
    # On a reservation, an old node must by default stop before its successor can start.
    is_reserved = args["capacity_reservation_id"] is not None
    return (args["update_strategy"] or "").upper() or (_MINIMAL if is_reserved else "")
