"""Finds waivers that can have no effect where they are given."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from gpufleet.core.findings import Finding, invalid
from gpufleet.core.rules.base import ALL_RULES
from gpufleet.core.text import did_you_mean, listed, not_among


def mistakes_in_waivers(
    waivers: Iterable[str], reporters: Sequence[str], pools: Collection[str] | None = None
) -> Iterator[Finding]:
    """Yields an error for each waiver that none of the `reporters` could use.

    :param reporters: The component or command that is given the waivers, then those that it serves.
    :param pools: The pools that a waiver may name. None if they are not all known.
    """
    usable = [name for name, rule in ALL_RULES.items() if any(it in rule.on for it in reporters)]
    for waiver in sorted(set(waivers)):
        name, colon, pool = waiver.partition(":")
        rule = ALL_RULES.get(name)
        if rule and not rule.on:
            yield invalid("waive", f"{name} cannot be waived.", rule.fix)
        elif not rule or name not in usable:
            hint = f"It belongs to {listed(rule.on)}. " if rule else did_you_mean(name, usable)
            message = f"{name!r} is not a rule that {reporters[0]} reports."
            yield invalid("waive", message, f"{hint}docs/reference/rules.md lists the rules.")
        elif colon and not rule.names_pools:
            yield invalid("waive", f"{name} is about the whole release.", f"Remove ':{pool}'.")
        elif pools is not None:
            yield from unknown_pools([waiver], pools)


def unknown_pools(
    waivers: Iterable[str], pools: Collection[str], *, may_be_gone: bool = False
) -> Iterator[Finding]:
    """Yields an error for each `rule:pool` whose pool is not among these."""
    for waiver in sorted(set(waivers)):
        name, colon, pool = waiver.partition(":")
        if colon and pool not in pools:
            message, fix = not_among(pool, f"a pool here, so {waiver} has no effect", pools)
            found = invalid("waive", message, fix if pools else "Remove it.")
            # The program that removes a protected pool must still pass when it runs again.
            yield found.lowered(may_be_gone and name == "workloads-protected")
