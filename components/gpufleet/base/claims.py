"""Notices when two components of one program would manage the same thing."""

from collections.abc import Hashable, Iterable
from contextvars import ContextVar
from typing import NamedTuple


class _Claim(NamedTuple):
    thing: str
    holder: str
    places: frozenset[Hashable]


# A context variable, so that each program, and each of a user's tests, starts with none.
_CLAIMS: ContextVar[tuple[_Claim, ...]] = ContextVar("gpufleet_claims", default=())


def claim(thing: str, places: Iterable[Hashable], holder: str) -> str | None:
    """Returns whoever already holds `thing` in one of these places."""
    new = _Claim(thing, holder, frozenset(places))
    earlier = _CLAIMS.get()
    _CLAIMS.set((*earlier, new))
    return next((c.holder for c in earlier if c.thing == thing and c.places & new.places), None)
