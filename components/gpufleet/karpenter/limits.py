"""Holds a pool to its `gpu_limit` under DRA, where its nodes offer no `nvidia.com/gpu` to count."""

import re
from collections.abc import Sequence

from gpufleet.core.catalog.aws_instances import INSTANCES
from gpufleet.eks.node_settings import types_in

_VCPUS_OF_XLARGE = 4


def equal_limit(types: Sequence[str], gpu_limit: int) -> dict[str, int]:
    """A limit on CPUs or on nodes that allows just as many GPUs. Empty if there is none.

    :param types: Instance types, or whole families.
    """
    names = types_in(types)
    if not names or any(name not in INSTANCES for name in names):
        return {}
    gpus = {name: INSTANCES[name].gpu_count for name in names}
    # Karpenter keeps to a limit on CPUs more closely, when it starts several nodes at once.
    cpus = {_vcpus(name) * gpu_limit // count for name, count in gpus.items()}
    if len(cpus) == 1 and 0 not in cpus:
        return {"cpu": cpus.pop()}
    counts = {*gpus.values()}
    return {"nodes": gpu_limit // counts.pop()} if len(counts) == 1 else {}


def _vcpus(instance_type: str) -> int:
    """0 for a size such as `metal`, whose name does not say."""
    size = re.fullmatch(r".+\.(\d*)xlarge", instance_type)
    return _VCPUS_OF_XLARGE * int(size[1] or 1) if size else 0
