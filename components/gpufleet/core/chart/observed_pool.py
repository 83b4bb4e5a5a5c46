"""Pools for nodes that we did not make, and of which only the outside is known."""

from dataclasses import replace

from gpufleet.core.catalog.gpus import Gpu, gpu_in_product
from gpufleet.core.catalog.machines import machine_named
from gpufleet.core.catalog.platforms import PLATFORMS
from gpufleet.core.chart.placement import Node, Placement, discovered_labels
from gpufleet.core.chart.values import ChartValues
from gpufleet.core.kube import labels
from gpufleet.core.pools.pool import Pool, Workload


def observed(node: Node, platform: str, gpu: Gpu | None, values: ChartValues) -> tuple[Pool, Node]:
    """The node's pool, and the node as discovery will label it."""
    node = node.completed_by_labels()
    machine = machine_named(node.machine_type)
    gpu = gpu or (
        machine.gpu if machine else gpu_in_product(node.labels.get(labels.GPU_PRODUCT, ""))
    )
    stated = node.labels.get(labels.WORKLOAD, "")
    workload = stated if stated in list(Workload) else Placement(values, []).workload(node)
    pool = Pool("observed", platform, os=node.os, gpu=gpu, workload=workload)
    customised = PLATFORMS.get(pool.platform.customised or "")
    if customised and customised.node_labels.items() <= node.labels.items():
        return observed(node, customised.name, gpu, values)
    return pool, replace(node, os=pool.os, labels={**discovered_labels(pool), **node.labels})
