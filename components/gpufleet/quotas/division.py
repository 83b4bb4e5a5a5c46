"""Works out what each pool can offer, and divides that among the teams."""

from collections.abc import Mapping, Sequence
from fractions import Fraction

from gpufleet.core.findings import Finding, Problems, invalid
from gpufleet.core.kube import labels
from gpufleet.core.pools.claims import DRA
from gpufleet.core.pools.pool import Pool
from gpufleet.core.pools.supply import Supply
from gpufleet.core.text import some_of
from gpufleet.engine.run import Run
from gpufleet.quotas.settings import QuotaSettings, Team, check_teams

Quotas = dict[str, dict[str, int]]
"""How many of its GPUs each pool gives to each queue, by the queue's name and then the pool's."""

UNASSIGNED = "gpufleet.unassigned"
"""The queue that lends what no team owns. No team has a dot in its name."""


def quotas_for(pools: Sequence[Pool], args: QuotaSettings, run: Run, problems: Problems) -> Quotas:
    """Returns each queue's quotas, or raises a refusal with all the problems."""
    check_teams(args, [pool.name for pool in pools], problems)
    sizes = {it.name: _size_of(it, args["sizes"].get(it.name), run, problems) for it in pools}
    problems.refuse_if_any()
    quotas = divided(sizes, args["teams"], problems)
    problems.refuse_if_any()
    # A job that is sent to a pool that a migration holds back or drains would never start.
    closed = {pool.name: 0 for pool in pools if pool in run.inactive_pools}
    return {name: quota | closed for name, quota in quotas.items()}


def uses_dra(pool: Pool, run: Run) -> bool:
    return pool.allocation == DRA or any(pool in it.pools and it.uses_dra for it in run.releases)


def under_dra(what: str) -> Finding:
    message = f"{what} hands GPUs out by DRA, and these quotas count only a device plugin's."
    return invalid("pools", message, "Remove the quotas, or use the device plugin.")


def _size_of(pool: Pool, stated: int | None, run: Run, problems: Problems) -> int:
    known, subject = _offered_by(pool, run.supplies.get(pool, Supply())), f"Pool {pool.name!r}"
    if uses_dra(pool, run):
        problems.findings.append(under_dra(subject))
    elif not pool.runs_containers or (pool.has_named_slices and not pool.sharing):
        what = "MIG slices of several sizes" if pool.runs_containers else "GPUs to virtual machines"
        problems.add("pools", f"{subject} gives {what}, which no quota counts.", "Leave it out.")
    elif known is None and stated is None:
        fix = "Give it max_size and gpu_count if it takes those, or state its GPUs in `sizes`."
        problems.add("pools", f"{subject} has no known size.", fix, pool.name)
    elif known is not None and stated is not None:
        problems.add("sizes", f"{subject} is known to offer {known}.", "Remove it here.", pool.name)
    return known or (stated or 0) * (pool.sharing.count_per_gpu(pool.gpus) or 1)


def _offered_by(pool: Pool, supply: Supply) -> int | None:
    """Returns how many of its `resource_name` the pool offers once it has fully grown."""
    layouts = {pool.labels.get(key) for key in (labels.MIG_CONFIG, labels.PLUGIN_CONFIG)}
    if not pool.sharing and layouts - {None, "all-disabled"}:
        return None  # The user's own label decides how its GPUs are split.
    if (limit := supply.gpu_limit) and (per_gpu := pool.sharing.count_per_gpu(pool.gpus)):
        return (limit - limit % (pool.gpu_count or 1)) * per_gpu  # Karpenter starts whole nodes.
    return pool.max_size and pool.count_per_node and pool.max_size * pool.count_per_node


def divided(sizes: Mapping[str, int], teams: Mapping[str, Team], problems: Problems) -> Quotas:
    """Gives out the stated numbers first, and the rest by share. Each pool adds up exactly."""
    shares = {name: Fraction(str(it["share"])) for name, it in teams.items() if it["share"]}
    quotas: Quotas = {name: dict.fromkeys(sizes, 0) for name in (*teams, UNASSIGNED)}
    for pool, size in sizes.items():
        stated = {name: (it["gpus"] or {}).get(pool, 0) for name, it in teams.items()}
        if (rest := size - sum(stated.values())) < 0:
            parts = some_of([f"{count} for {name!r}" for name, count in stated.items() if count])
            message = f"Pool {pool!r} offers {size}, and the teams' gpus are more: {parts}."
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
