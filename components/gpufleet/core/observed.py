"""Pools for nodes that we did not make, and of which only the outside is known."""

from dataclasses import replace

from gpufleet.core import labels
from gpufleet.core.chart import ChartValues
from gpufleet.core.gpus import Gpu
from gpufleet.core.placement import Node, Placement, discovered_labels
from gpufleet.core.pool import Pool, Workload


def observed(node: Node, platform: str, gpu: Gpu | None, values: ChartValues) -> tuple[Pool, Node]:
    """The node's pool, and the node as discovery will label it."""
    stated = node.labels.get(labels.WORKLOAD, "")
    workload = stated if stated in list(Workload) else Placement(values, []).workload(node)
    pool = Pool("observed", platform, os=node.os, gpu=gpu, workload=workload)
    return pool, replace(node, os=pool.os, labels={**discovered_labels(pool), **node.labels})
