"""Lists a stack's pools."""

from typing import Any

from gpufleet.config import Members, pools_of, written_order


def written_names() -> list[str]:
    """Returns the pools' names in the order of the stack file."""
    return [*written_order("pools"), *written_order("existing_pools")]


def by_name(members: Members) -> dict[str, Any]:
    """Returns each pool or its component. A migration has each of its two only at some stages."""
    served: list[Any] = [it for member in members for it in getattr(member, "pools", [member])]
    return {pool.name: it for pool, it in zip(pools_of(served), served, strict=True)}
