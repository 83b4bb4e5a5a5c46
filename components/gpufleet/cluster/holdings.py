"""Reads which GPUs a live cluster's pods and resource claims hold."""

from collections.abc import Sequence

from gpufleet.cluster.client import Reader
from gpufleet.cluster.pods import each_pod_on
from gpufleet.cluster.snapshot import dra_api
from gpufleet.core.chart.placement import OPERANDS
from gpufleet.core.diagnosis import shapes
from gpufleet.core.diagnosis.occupancy import Holdings, may_hold_gpus
from gpufleet.core.diagnosis.snapshot import Snapshot
from gpufleet.core.kube.objects import Object
from gpufleet.core.pools.claims import GPU_CLASS

# The operands hold no GPU, and in a large fleet they are most of the pods.
_NO_OPERAND = f"app notin ({','.join(it.daemonset for it in OPERANDS)})"


def read_holdings(
    reader: Reader, snapshot: Snapshot, nodes: Sequence[Object], *, with_claims: bool
) -> Holdings:
    holdings = Holdings()
    holdings.add_pods(snapshot.own_gpu_pods)
    found = each_pod_on(
        reader, nodes, outside=snapshot.operator_namespace, labelSelector=_NO_OPERAND
    )
    pods = filter(may_hold_gpus, found)
    holdings.add_pods(filter(None, (shapes.conformed(it, shapes.POD, set()) for it in pods)))
    if with_claims and (api := dra_api(reader)):
        slices = reader.items(f"{api}/resourceslices", fieldSelector=f"spec.driver={GPU_CLASS}")
        kept = (shapes.conformed(it, shapes.RESOURCE_SLICE, set()) for it in slices)
        holdings.add_slices(filter(None, kept))
        holdings.add_claims(reader.items(f"{api}/resourceclaims"))
    return holdings
