"""Works out what a change of quotas does to the queues that are running."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from gpufleet.core.deployed.state import applied_spec
from gpufleet.core.kube.capacity import whole_number
from gpufleet.core.kube.labels import CONTAINER_RESOURCES
from gpufleet.core.kube.objects import Object
from gpufleet.core.plan.impact import Effect, Impact, Step
from gpufleet.core.text import some_of
from gpufleet.core.values import lookup, mappings_in
from gpufleet.quotas.division import UNASSIGNED, Quotas


def quota_in(spec: Object | None) -> dict[str, int]:
    """Returns the GPUs that a ClusterQueue's spec gives it, by flavor."""
    groups = mappings_in(lookup(spec, "resourceGroups"))
    return _gpus(
        (it for group in groups for it in mappings_in(group.get("flavors"))), "nominalQuota"
    )


def _gpus(flavors: Iterable[Object], field: str) -> dict[str, int]:
    def count(flavor: Object) -> int:
        resources = mappings_in(flavor.get("resources"))
        gpus = (it for it in resources if it["name"].startswith(CONTAINER_RESOURCES))
        return sum(whole_number(it.get(field)) for it in gpus)

    return {it["name"]: count(it) for it in flavors}


@dataclass(frozen=True)
class Change:
    wanted: Quotas
    deployed: Mapping[str, Object]
    """Our ClusterQueues in the state, by name."""
    live: Mapping[str, Object] | None
    """All the cluster's ClusterQueues. None if it cannot be read."""

    def must_stay(self) -> list[str]:
        """Returns the queues that leave the program, but that this update can only close.

        Kueue does not let a queue go while its jobs run, so deleting it would hang. And Pulumi
        deletes last, so until then waiting jobs could borrow a quota that was also given away.
        """
        leaving = [name for name in self.deployed if name not in self.wanted]
        has_quota = {name for name in leaving if any(self._before(name).values())}
        if (live := self.live) is None:
            return sorted(has_quota)
        is_contested = any(lookup(live.get(it), "status.pendingWorkloads") for it in self.wanted)
        return [
            name
            for name in leaving
            if lookup(live.get(name), "status.reservingWorkloads")
            or (is_contested and name in has_quota and name in live)
        ]

    def turns(self, names: Iterable[str]) -> dict[str, int]:
        """Ranks the queues, so that one gives GPUs up before another gets them.

        In the other order Kueue would at once admit more waiting jobs than the pool can hold.
        """
        moves = {name: (self._before(name), self.wanted.get(name, {})) for name in names}
        losses = {name: _above(old, new) for name, (old, new) in moves.items()}
        given_up = set[str]().union(*losses.values())
        return {
            name: 0 if given_up.isdisjoint(_above(new, old)) else 1 if losses[name] else 2
            for name, (old, new) in moves.items()
        }

    def evictions(self, pools: Iterable[str]) -> Iterator[Impact]:
        """With `reclaim`, yields an impact for each pool where a running job loses its safety."""
        specs = {name: applied_spec(it) for name, it in self.deployed.items()}
        was_on = all(lookup(it, "preemption.reclaimWithinCohort") == "Any" for it in specs.values())
        teams = {name: quota for name, quota in self.wanted.items() if name != UNASSIGNED}
        before = {name: quota_in(spec) for name, spec in specs.items() if name in teams}
        for pool in pools:
            now = {name: quota[pool] for name, quota in teams.items()}
            old = {name: quota[pool] for name, quota in before.items() if pool in quota}
            exposed = [
                repr(name)
                for name in sorted(old)
                if (now[name] < old[name] or not was_on or specs[name].get("stopPolicy") == "Hold")
                and sum(now.values()) > now[name]
                and self._may_use_more(name, pool)
            ]
            if exposed:
                edit = (
                    "the quotas change while `reclaim` is on"
                    if was_on
                    else "`reclaim` is turned on"
                )
                cause = f"{edit}, so jobs of {some_of(exposed)} beyond their quota can be evicted"
                step = Step.of("quotas", [was_on, old], now)
                yield Impact(pool, Effect.EVICTS_GPU_PODS, cause, is_certain=False, step=step)

    def _before(self, name: str) -> dict[str, int]:
        return quota_in(applied_spec(self.deployed.get(name, {})))

    def _may_use_more(self, name: str, pool: str) -> bool:
        status = lookup((self.live or {}).get(name), "status.flavorsReservation")
        used = _gpus(mappings_in(status), "total").get(pool)
        return used is None or used > self.wanted[name][pool]


def _above(one: Mapping[str, int], other: Mapping[str, int]) -> set[str]:
    return {pool for pool, count in one.items() if count > other.get(pool, 0)}
