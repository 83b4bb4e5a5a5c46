"""What live Nodes and Pods say about room for GPU work."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from gpufleet.core.kube.objects import Object
from gpufleet.core.values import lookup, mappings_in

_WHOLE = re.compile(r"([0-9]{1,18})(k|M|Ki|Mi|)")
_FACTORS = {"": 1, "k": 1000, "M": 1000**2, "Ki": 1024, "Mi": 1024**2}


def allocatable(node: Object, resource: str) -> int:
    return whole_number((lookup(node, "status.allocatable") or {}).get(resource))


def capacity(node: Object, resource: str) -> int:
    return whole_number((lookup(node, "status.capacity") or {}).get(resource))


def nodes_with_devices(slices: Iterable[Object]) -> set[str]:
    """The names of the nodes for which these ResourceSlices offer something."""
    return {lookup(item, "spec.nodeName") for item in slices if lookup(item, "spec.devices")}


def whole_number(quantity: object) -> int:
    """The API server writes 1000 as 1k. What is no count of devices gives 0."""
    match = _WHOLE.fullmatch(str(quantity))
    return int(match[1]) * _FACTORS[match[2]] if match else 0


def gpus_used(pod: Object) -> dict[str, int]:
    """Init containers run one at a time, before the others."""

    def limits(kind: str) -> list[Mapping[str, Any]]:
        containers = mappings_in(lookup(pod, f"spec.{kind}"))
        return [lookup(container, "resources.limits") or {} for container in containers]

    main, first = limits("containers"), limits("initContainers")
    names = {name for limit in (*main, *first) for name in limit if name.startswith("nvidia.com/")}
    counts = {
        name: max(
            [
                sum(whole_number(m.get(name)) for m in main),
                *(whole_number(f.get(name)) for f in first),
            ]
        )
        for name in names
    }
    return {name: count for name, count in counts.items() if count}
