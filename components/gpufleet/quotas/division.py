"""Works out what each pool can offer, and divides that among the teams."""

from collections.abc import Collection, Mapping
from fractions import Fraction

from gpufleet.core.findings import Finding, Problems, invalid
from gpufleet.core.kube import labels
from gpufleet.core.pools.claims import DRA
from gpufleet.core.pools.pool import Pool
from gpufleet.core.pools.supply import Supply
from gpufleet.core.text import listed, some_of
from gpufleet.quotas.settings import Team

Quotas = dict[str, dict[str, int]]
"""How many of its GPUs each pool gives to each queue, by the queue's name and then the pool's."""

UNASSIGNED = "gpufleet.unassigned"
"""The queue that lends what no team owns. No team has a dot in its name."""


def under_dra(what: str) -> Finding:
    message = f"{what} hands GPUs out by DRA, and these quotas count only a device plugin's."
    return invalid("pools", message, "Remove the quotas, or use the device plugin.")


def size_of(pool: Pool, supply: Supply | None, problems: Problems) -> int:
    """Returns how many of its `resource_name` the pool offers once it has fully grown."""
    limit, per_gpu = supply and supply.gpu_limit, pool.sharing.count_per_gpu(pool.gpus)
    layouts = (pool.labels.get(key) for key in (labels.MIG_CONFIG, labels.PLUGIN_CONFIG))
    unknown = f"The size of pool {pool.name!r} is not known, because"
    if pool.allocation == DRA:
        problems.findings.append(under_dra(f"Pool {pool.name!r}"))
    elif not pool.runs_containers:
        message = f"Pool {pool.name!r} gives its GPUs to virtual machines, not to jobs."
        problems.add("pools", message, "Leave it out.", pool.name)
    elif not pool.sharing and {*layouts} - {None, "all-disabled"}:
        message = f"{unknown} one of its labels decides how its GPUs are split."
        problems.add("pools", message, "Say that in `sharing`, or leave the pool out.", pool.name)
    elif limit and per_gpu:
        return (limit - limit % (pool.gpu_count or 1)) * per_gpu  # Karpenter starts whole nodes.
    elif pool.max_size is not None and pool.count_per_node:
        return pool.max_size * pool.count_per_node
    else:
        needs = {"max_size": limit or pool.max_size, "gpu_count": pool.gpu_count, "gpu": per_gpu}
        missing = listed(key for key, value in needs.items() if value is None)
        fix = f"Give it {missing}, or give the quotas a Pool that describes it with its size."
        problems.add("pools", f"{unknown} it has no {missing}.", fix, pool.name)
    return 0


def divided(
    sizes: Mapping[str, int],
    inactive: Collection[str],
    teams: Mapping[str, Team],
    problems: Problems,
) -> Quotas:
    """Gives out the stated numbers first, and the rest by share. Each pool adds up exactly."""
    shares = {name: Fraction(str(it["share"])) for name, it in teams.items() if it["share"]}
    quotas: Quotas = {name: dict.fromkeys(sizes, 0) for name in (*teams, UNASSIGNED)}
    for pool in (name for name in sizes if name not in inactive):
        stated = {name: (it["gpus"] or {}).get(pool, 0) for name, it in teams.items()}
        if (rest := sizes[pool] - sum(stated.values())) < 0:
            parts = some_of([f"{count} for {name!r}" for name, count in stated.items() if count])
            message = f"Pool {pool!r} offers {sizes[pool]}, and the teams' gpus are more: {parts}."
            problems.add("teams", message, "Lower them, or make the pool larger.", pool)
        for name, count in (stated | _by_share(rest, shares or {UNASSIGNED: Fraction(1)})).items():
            quotas[name][pool] = count
    if not any(quotas[UNASSIGNED].values()):
        del quotas[UNASSIGNED]
    return quotas


def _by_share(count: int, shares: Mapping[str, Fraction]) -> dict[str, int]:
    """Rounds each part down, and gives what is left to those that lost the most."""
    total = sum(shares.values())
    exact = {name: count * share / total for name, share in shares.items()}
    parts = {name: int(part) for name, part in exact.items()}
    # Names break a tie, because Pulumi does not keep the order of a stack file's keys.
    losers = sorted(exact, key=lambda name: (parts[name] - exact[name], name))
    for name in losers[: count - sum(parts.values())]:
        parts[name] += 1
    return parts
