"""Pools for nodes that we did not make, and of which only the outside is known."""

from dataclasses import replace

from gpufleet.core.catalog.gpus import Gpu
from gpufleet.core.chart.placement import Node, Placement, discovered_labels
from gpufleet.core.chart.values import ChartValues
from gpufleet.core.kube import labels
from gpufleet.core.pools.pool import Pool, Workload


def observed(node: Node, platform: str, gpu: Gpu | None, values: ChartValues) -> tuple[Pool, Node]:
    """The node's pool, and the node as discovery will label it."""
    stated = node.labels.get(labels.WORKLOAD, "")
    workload = stated if stated in list(Workload) else Placement(values, []).workload(node)
    pool = Pool("observed", platform, os=node.os, gpu=gpu, workload=workload)
    return pool, replace(node, os=pool.os, labels={**discovered_labels(pool), **node.labels})
