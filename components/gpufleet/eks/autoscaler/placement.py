"""What a pod needs in order to reach any of several pools."""

from collections.abc import Sequence
from typing import Any

from gpufleet.core.kube import labels
from gpufleet.core.kube.affinity import node_affinity
from gpufleet.core.pools.pool import Pool


def node_selector(pools: Sequence[Pool]) -> dict[str, str]:
    """Returns the labels that all the pools have. An empty group shows its labels too."""
    if len(pools) == 1:
        return pools[0].node_selector
    return {
        key: value
        for key, value in pools[0].node_labels.items()
        if all(it.node_labels.get(key) == value for it in pools)
        and not key.startswith(labels.DEPLOY_PREFIX)  # The operator switches these.
    }


def affinity(pools: Sequence[Pool]) -> dict[str, Any]:
    names = [pool.node_labels[labels.POOL] for pool in pools]
    in_a_pool = {"key": labels.POOL, "operator": "In", "values": names}
    return node_affinity({"matchExpressions": [in_a_pool]})


def tolerations(pools: Sequence[Pool]) -> list[dict[str, str]]:
    distinct = {tuple(it.items()): it for pool in pools for it in pool.tolerations}
    return [*distinct.values()]
