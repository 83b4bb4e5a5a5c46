"""Works out what a change of quotas does to the queues that are running."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from gpufleet.core.kube.capacity import whole_number
from gpufleet.core.kube.labels import CONTAINER_RESOURCES
from gpufleet.core.kube.objects import Object
from gpufleet.core.plan.impact import Effect, Impact, Step
from gpufleet.core.text import some_of
from gpufleet.core.values import lookup, mappings_in
from gpufleet.quotas.division import UNASSIGNED, Quotas


def quota_in(spec: Object) -> dict[str, int]:
    """Returns the GPUs that a ClusterQueue's spec gives it, by flavor."""
    flavors = [it for group in spec["resourceGroups"] for it in group["flavors"]]
    return _gpus(flavors, "nominalQuota")


def _gpus(flavors: Any, field: str) -> dict[str, int]:
    def count(flavor: Object) -> int:
        gpus = (it for it in flavor["resources"] if it["name"].startswith(CONTAINER_RESOURCES))
        return sum(whole_number(it.get(field)) for it in gpus)

    return {it["name"]: count(it) for it in mappings_in(flavors)}


class Change:
    def __init__(
        self, wanted: Quotas, specs: Mapping[str, Object], statuses: Mapping[str, Object] | None
    ) -> None:
        """Takes the specs of our deployed queues, and their statuses if those can be read."""
        self._wanted, self._specs, self._statuses = wanted, specs, statuses
        self._before = {name: quota_in(spec) for name, spec in specs.items()}

    def to_close(self, *, is_retained: bool) -> list[str]:
        """Returns the queues that leave the program, but that must first give up their quota.

        Pulumi deletes last, and Kueue keeps a queue while its jobs run. Until then, jobs could be
        admitted both on its quota and on that of the teams that inherit it.
        """
        is_contested = any(self._status(it, "pendingWorkloads") for it in self._before)
        may_linger = is_contested or is_retained or self._statuses is None
        return [
            name
            for name, quota in self._before.items()
            if name not in self._wanted
            and (self._status(name, "reservingWorkloads") or (may_linger and any(quota.values())))
        ]

    def turns(self, names: Iterable[str]) -> dict[str, int]:
        """Ranks the queues, so that one gives GPUs up before another can admit jobs on them."""
        moves = {it: (self._before.get(it, {}), self._wanted.get(it, {})) for it in names}
        losses = {name: _above(old, new) for name, (old, new) in moves.items()}
        given_up = set[str]().union(*losses.values())
        return {
            name: 0 if given_up.isdisjoint(_above(new, old)) else 1 if losses[name] else 2
            for name, (old, new) in moves.items()
        }

    def evictions(self, pools: Iterable[str]) -> Iterator[Impact]:
        """With `reclaim`, yields an impact for each pool where the edit lets Kueue evict a job."""
        policies = {lookup(it, "preemption.reclaimWithinCohort") for it in self._specs.values()}
        was_on = policies == {"Any"}
        edit = "its quotas change while `reclaim` is on" if was_on else "`reclaim` is turned on"
        for pool in pools:
            old = {name: quota[pool] for name, quota in self._before.items() if pool in quota}
            new = {name: quota[pool] for name, quota in self._wanted.items()}
            if was_on and old == new:
                continue
            owned = {name: count for name, count in new.items() if name != UNASSIGNED}
            # A pool that only grows evicts nothing that is not seen to be beyond its quota.
            unseen = 0 if was_on and not _above(old, new) else float("inf")
            exposed = [
                repr(name)
                for name in sorted(old.keys() & owned.keys())
                if sum(owned.values()) > new[name]
                and self._used(name).get(pool, unseen) > new[name]
            ]
            if exposed:
                cause = f"{edit}, so jobs of {some_of(exposed)} beyond their quota can be evicted"
                step = Step.of("quotas", [was_on, old], new)
                yield Impact(pool, Effect.EVICTS_GPU_PODS, cause, is_certain=False, step=step)

    def _used(self, queue: str) -> dict[str, int]:
        return _gpus(self._status(queue, "flavorsReservation"), "total")

    def _status(self, queue: str, field: str) -> Any:
        return lookup(self._statuses, (queue, field))


def _above(one: Mapping[str, int], other: Mapping[str, int]) -> set[str]:
    return {key for key, count in one.items() if count > other.get(key, 0)}
