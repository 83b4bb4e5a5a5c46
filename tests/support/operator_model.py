"""What the recorded runs of the real operator show, beyond what the rules need to know."""

from dataclasses import replace

from gpufleet.core.catalog.systems import image_suffix
from gpufleet.core.chart.placement import Placement
from gpufleet.core.kube import labels


def _without_deploy_labels(node, kept=None):
    return {
        k: v for k, v in node.labels.items() if k == kept or not k.startswith(labels.DEPLOY_PREFIX)
    }


def relabelled(placement, changes, objects):
    """The placement after the operator has seen the nodes and someone has set these labels."""
    nodes = []
    for node in placement.nodes.values():
        kept = dict(node.labels)
        if kept.get(labels.ALL_OPERANDS) == "false" or placement.strips_opt_outs(node):
            kept = _without_deploy_labels(node, kept=labels.ALL_OPERANDS)
        if placement.is_discovered(node):
            kept[labels.NVIDIA_PCI] = "true"
        nodes.append(replace(node, labels=kept | changes.get(node.name, {})))
    return Placement(placement.values, nodes, objects)


def driver_images(placement):
    """The image of each driver DaemonSet."""
    nodes = [node for node in placement.nodes.values() if placement.is_discovered(node)]
    if nodes and not placement.uses_driver_crd:
        # The first node's OS picks the one image, even while every node opts out of the driver.
        first = min(nodes, key=lambda node: node.name)
        nodes.append(replace(first, labels=_without_deploy_labels(first)))
        nodes = [replace(node, os=first.os) for node in nodes]
    return {
        item.name: "{repository}/{image}:{version}-".format(**item.driver) + image_suffix(node.os)
        for node in nodes
        for item in placement.operands(node)
        if item.driver
    }
