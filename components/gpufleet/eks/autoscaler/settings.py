"""The arguments of EksClusterAutoscaler."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Required

from pydantic import PlainValidator

from gpufleet.arguments.pools import Pool
from gpufleet.arguments.secrets import RegistrySettings
from gpufleet.arguments.validation import BadValue, Shape, default
from gpufleet.base.chart_source import ChartSettings
from gpufleet.base.component import PoolComponent, flattened
from gpufleet.base.target import ClusterArgs
from gpufleet.core.text import listed
from gpufleet.eks.node_pool import EksGpuNodePool

_MAX_POOLS = 50
"""The role's policy names each pool's group, and IAM limits its length."""


def _node_groups(value: Any) -> list[EksGpuNodePool]:
    fix = "Give a list of this program's EksGpuNodePool components, with the preferred one first."
    if not isinstance(value, list | tuple) or not value:
        raise BadValue("It is not a list with at least one pool.", fix)
    value = flattened(value)
    for item in value:
        if isinstance(item, Pool):
            raise BadValue(f"Pool {item.name!r} is a description, which has no node group.", fix)
        if not isinstance(item, EksGpuNodePool):
            message = f"It holds a {type(item).__name__}, and only node groups can be managed."
            raise BadValue(message, fix)
    names = Counter(item.pool.name for item in value)
    if repeated := [repr(name) for name, count in names.items() if count > 1]:
        raise BadValue(f"More than one pool is named {listed(repeated)}.", "List each pool once.")
    if len(value) > _MAX_POOLS:
        message = f"There are {len(value)} pools, and one autoscaler's role can name {_MAX_POOLS}."
        raise BadValue(message, "Give the rest to a second EksClusterAutoscaler.")
    return list(value)


class AutoscalerSettings(ChartSettings, RegistrySettings, total=False):
    pod_identity_agent: Annotated[bool | None, default(None)]
    """Install [EKS's Pod Identity agent](autoscaling.md#its-role). Default: if there is none."""
    values: Annotated[Mapping[str, Any], default({})]
    """Helm values merged over the derived ones, such as the autoscaler's flags in `extraArgs`."""
    waive: Annotated[Sequence[str], default([])]
    """Names of rules to skip."""


class EksClusterAutoscalerArgs(AutoscalerSettings, ClusterArgs, total=False):
    pools: Required[
        Annotated[
            Sequence[EksGpuNodePool], PlainValidator(_node_groups), Shape(Sequence[PoolComponent])
        ]
    ]
    """The `EksGpuNodePool` components that it manages, with the preferred one first."""
