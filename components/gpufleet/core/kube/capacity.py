"""What live Nodes and Pods say about room for GPU work."""

from collections.abc import Mapping
from typing import Any

from gpufleet.core.kube.objects import Object
from gpufleet.core.values import lookup, mappings_in


def allocatable(node: Object, resource: str) -> int:
    return _count((lookup(node, "status.allocatable") or {}).get(resource))


def _count(quantity: object) -> int:
    """The API server writes 1000 as 1k."""
    text = str(quantity or 0)
    return int(text.removesuffix("k")) * (1000 if text.endswith("k") else 1)


def gpus_used(pod: Object) -> dict[str, int]:
    """Init containers run one at a time, before the others."""

    def limits(kind: str) -> list[Mapping[str, Any]]:
        containers = mappings_in(lookup(pod, f"spec.{kind}"))
        return [lookup(container, "resources.limits") or {} for container in containers]

    main, first = limits("containers"), limits("initContainers")
    names = {name for limit in (*main, *first) for name in limit if name.startswith("nvidia.com/")}
    counts = {
        name: max([sum(_count(m.get(name)) for m in main), *(_count(f.get(name)) for f in first)])
        for name in names
    }
    return {name: count for name, count in counts.items() if count}
