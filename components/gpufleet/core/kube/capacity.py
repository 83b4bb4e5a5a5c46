"""Reads how many GPUs a live Node offers, and how many a Pod uses."""

from collections import Counter
from collections.abc import Iterable, Iterator

from gpufleet.core.kube.objects import Object
from gpufleet.core.kube.quantities import amount
from gpufleet.core.values import lookup, mappings_in


def allocatable(node: Object, resource: str) -> int:
    return whole_number(lookup(node, ("status", "allocatable", resource)))


def capacity(node: Object, resource: str) -> int:
    return whole_number(lookup(node, ("status", "capacity", resource)))


def nodes_with_devices(slices: Iterable[Object]) -> set[str]:
    """Returns the names of the nodes for which these ResourceSlices offer something."""
    return {lookup(item, "spec.nodeName") for item in slices if lookup(item, "spec.devices")}


def whole_number(quantity: object) -> int:
    """Reads a count of devices, such as `8` or `1k`. Anything that is not a count gives 0."""
    number = amount(quantity) or 0.0
    return int(number) if number > 0 and number.is_integer() else 0


def gpus_used(pod: Object) -> dict[str, int]:
    """Counts the `nvidia.com/` resources that a pod holds, by name."""

    def limits(kind: str) -> Iterator[Counter[str]]:
        for container in mappings_in(lookup(pod, f"spec.{kind}")):
            stated = (lookup(container, "resources.limits") or {}).items()
            yield Counter({k: whole_number(v) for k, v in stated if k.startswith("nvidia.com/")})

    used = sum(limits("containers"), Counter[str]())
    for init in limits("initContainers"):
        used |= init  # Init containers run one at a time, so the largest need counts.
    return dict(used)
