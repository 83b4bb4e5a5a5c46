"""Leaves a node group's size to the autoscaler, even while its bounds change.

Ignoring the desired size is not enough. When a bound changes, the provider sends the size in
Pulumi's state with it: EKS refuses one below the new minimum, and a stale one removes busy
nodes. So for that one update the live size is sent, moved inside the new bounds.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import pulumi
import pulumi_aws as aws

from gpufleet.core.kube import labels
from gpufleet.core.plan.impact import Effect, Impact, Step
from gpufleet.eks.login import deployed_group
from gpufleet.engine.checks import Case, Edit, Results

PATH = "scalingConfig.desiredSize"


class DesiredSize:
    def __init__(self, case: Case, cluster: pulumi.Output[Any], bounds: tuple[int, int]) -> None:
        self._case, self._bounds = case, bounds
        self._groups = case.run.shared(
            ("groups", cluster), lambda: _NodeGroups(cluster, case.resource)
        )
        self.groups: pulumi.Output[Any] = pulumi.Output.from_input(self._live_groups())
        """The pool's group as EKS describes it, in a list that is empty if there is none."""
        self._live = self.groups.apply(lambda found: [group.scaling_configs[0] for group in found])
        self.value = self._live.apply(lambda live: min(bounds[1], self._size_of(live)))

    async def check(self, case: Case) -> Results:
        """Lets Pulumi set the desired size if a bound changes, and says if that removes nodes."""
        live = await self._live.future() or []
        if any((it.min_size, it.max_size) != self._bounds for it in live):
            yield Edit("nodes", _send_size)
        if case.is_live and case.old and self._size_of(live) > self._bounds[1]:
            step = Step.of("max_size", [int(it.max_size) for it in live], self._bounds[1])
            cause = "`max_size` is below its size"
            yield Impact(case.name, Effect.EVICTS_GPU_PODS, cause, step=step)

    def _size_of(self, live: Sequence[Any]) -> int:
        return max([self._bounds[0], *(int(it.desired_size) for it in live)])

    async def _live_groups(self) -> pulumi.Input[Sequence[Any]]:
        """Finds the pool's group by its deployed name, or by its label if there is no state."""
        case = self._case
        if case.is_live and not (await case.ready()).state.failure:
            name = deployed_group(case).get("nodeGroupName")
            return self._groups.named(name) if name else []
        return self._groups.every.apply(
            lambda groups: [g for g in groups if (g.labels or {}).get(labels.POOL) == case.name]
        )


def _send_size(args: pulumi.ResourceTransformArgs) -> None:
    args.opts.ignore_changes = [path for path in args.opts.ignore_changes or () if path != PATH]


class _NodeGroups:
    """A cluster's live node groups. It lists them once, and only if some pool asks."""

    def __init__(self, cluster: pulumi.Output[Any], parent: pulumi.Resource) -> None:
        self._cluster, self._opts = cluster.name, pulumi.InvokeOptions(parent=parent)

    @cached_property
    def _names(self) -> pulumi.Output[Sequence[str]]:
        listing = aws.eks.get_node_groups_output(self._cluster, opts=self._opts)
        return listing.apply(lambda found: found.names or [])

    @cached_property
    def every(self) -> pulumi.Output[list[Any]]:
        return self._names.apply(self._described)

    def named(self, name: str) -> pulumi.Output[list[Any]]:
        """Returns the group in a list, which is empty if it is gone. A look-up would fail then."""
        return self._names.apply(lambda names: self._described([name] if name in names else []))

    def _described(self, names: Sequence[str]) -> pulumi.Output[list[Any]]:
        return pulumi.Output.all(
            *(aws.eks.get_node_group_output(self._cluster, name, opts=self._opts) for name in names)
        )
