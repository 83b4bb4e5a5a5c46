"""Leaves a node group's size to the autoscaler, even while its bounds change.

Ignoring the desired size is not enough. When a bound changes, the provider sends the size in
Pulumi's state with it: EKS refuses one below the new minimum, and a stale one removes busy
nodes. So for that one update the live size is sent, moved inside the new bounds.
"""

from collections.abc import Sequence
from typing import Any

import pulumi
import pulumi_aws as aws

from gpufleet.core.kube import labels

PATH = "scalingConfig.desiredSize"


class DesiredSize:
    def __init__(
        self,
        pool_name: str,
        cluster_name: pulumi.Output[str],
        bounds: tuple[int, int],
        opts: pulumi.InvokeOptions,
    ) -> None:
        self._pool_name = pool_name
        self._bounds = bounds
        self._bounds_change = False

        def describe(found: aws.eks.GetNodeGroupsResult) -> pulumi.Output[list[Any]]:
            ours = [name for name in found.names or [] if name.startswith(f"{pool_name}-nodes-")]
            return pulumi.Output.all(
                *(aws.eks.get_node_group_output(cluster_name, name, opts=opts) for name in ours)
            )

        listing = aws.eks.get_node_groups_output(cluster_name, opts=opts)
        groups: pulumi.Output[list[Any]] = listing.apply(describe)
        self.value = groups.apply(self._choose)

    def _choose(self, groups: Sequence[aws.eks.GetNodeGroupResult]) -> int:
        low, high = self._bounds
        ours = (g for g in groups if (g.labels or {}).get(labels.POOL) == self._pool_name)
        live = [group.scaling_configs[0] for group in ours]
        self._bounds_change = any((it.min_size, it.max_size) != self._bounds for it in live)
        return min(high, max([low, *(int(it.desired_size) for it in live)]))

    def stop_ignoring_if_bounds_change(
        self, args: pulumi.ResourceTransformArgs
    ) -> pulumi.ResourceTransformResult | None:
        """A transform runs once the inputs are known, which an option alone cannot wait for."""
        if not self._bounds_change:
            return None
        args.opts.ignore_changes = [path for path in args.opts.ignore_changes or [] if path != PATH]
        return pulumi.ResourceTransformResult(args.props, args.opts)
