"""How many shares each kind of node in a pool offers, as NodeOverlays and as limits."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpufleet.core import kinds
from gpufleet.core.catalog.aws_instances import INSTANCES, X86, Instance
from gpufleet.core.findings import Finding
from gpufleet.core.kube.labels import GPU_RESOURCE
from gpufleet.core.kube.objects import Manifest, manifest
from gpufleet.core.pools.pool import Pool
from gpufleet.core.rules.base import warning_rule
from gpufleet.core.text import listed
from gpufleet.eks.node_settings import types_in

GPU_LIMIT_COUNTS_SHARES = warning_rule("gpu-limit-counts-shares", on=[kinds.KARPENTER])(
    "Karpenter's limit counts what a node offers, so a GPU with `sharing=4` counts as four. One of "
    "the pool's instance types offers more than the limit, and Karpenter never starts it.",
    "Raise `gpu_limit`, or remove that type.",
)

API_VERSION = "karpenter.sh/v1alpha1"
_GPU_COUNTS = sorted({it.gpu_count for it in INSTANCES.values()})


class NodeShares(NamedTuple):
    """The nodes of a pool that have the same number of GPUs, and of shares on each."""

    gpus: int
    per_gpu: int
    types: Sequence[str]
    """Their instance types, or the family of those that gpufleet does not know."""

    @property
    def total(self) -> int:
        return self.gpus * self.per_gpu


def shares_of(pool: Pool) -> list[NodeShares]:
    """Returns each kind of node that the pool can start, if it has `sharing`."""
    found, mig = defaultdict(list), pool.sharing.mig
    for name, instance in _instances(pool) if pool.sharing else ():
        if not mig or mig in instance.gpu.mig_profiles:
            found[instance.gpu_count, pool.sharing.count_per_gpu([instance.gpu]) or 1].append(name)
    return [NodeShares(*key, types) for key, types in sorted(found.items())]


def _instances(pool: Pool) -> Iterator[tuple[str, Instance]]:
    if not pool.machine_types:
        yield from (it for it in INSTANCES.items() if it[1].architecture == X86)
    for name in types_in(pool.machine_types):
        if name in INSTANCES:
            yield name, INSTANCES[name]
        else:
            # Its GPU is the one that the user stated, and its number of them could be any.
            known = {INSTANCES[it].gpu for it in types_in(pool.machine_types) if it in INSTANCES}
            gpu = next((it for it in pool.gpus if it not in known), pool.gpus[0])
            yield from ((name, Instance(gpu, count, X86)) for count in _GPU_COUNTS)


def overlay(pool: Pool, shares: NodeShares, weight: int) -> tuple[str, Manifest]:
    """Returns the suffix of the child's name, and the NodeOverlay for one kind of node."""
    suffix = f"{shares.gpus}-gpu"
    requirements = {
        "karpenter.sh/nodepool": [pool.name],
        "karpenter.k8s.aws/instance-gpu-count": [str(shares.gpus)],
    }
    if pool.sharing.mig:  # The number of slices depends on the GPU's model.
        suffix += f"-{shares.total}-slices"
        families = {name.partition(".")[0] for name in shares.types}
        requirements["karpenter.k8s.aws/instance-family"] = sorted(families)
    spec = {
        "weight": weight,
        "requirements": [
            {"key": key, "operator": "In", "values": values} for key, values in requirements.items()
        ],
        # With slices that go by name, a node offers no whole GPU, although EC2 counts some.
        "capacity": {GPU_RESOURCE: "0", pool.resource_name: str(shares.total)},
    }
    # No pool has a dot in its name, so those of two pools never meet.
    name = f"gpufleet.{pool.name}.{suffix}"
    return f"overlay-{suffix}", manifest(API_VERSION, "NodeOverlay", name, spec=spec)


def slice_limit(pool: Pool, gpu_limit: int) -> dict[str, int]:
    """Returns a limit on slices that go by name, whose nodes `gpu_limit` would not count."""
    if not (pool.sharing.is_mixed and (nodes := shares_of(pool))):
        return {}
    return {pool.resource_name: gpu_limit * min(it.per_gpu for it in nodes)}


def limit_for_one_node(pool: Pool, gpu_limit: int) -> int:
    """Returns `gpu_limit`, or more if with the overlays Karpenter could start no node under it."""
    totals = () if pool.sharing.is_mixed else (it.total for it in shares_of(pool))
    return max(gpu_limit, min(totals, default=0))


def most_gpus(pool: Pool, gpu_limit: int) -> int:
    """Returns how many GPUs the limit allows, if Karpenter counts shares by the overlays."""
    per_gpu = () if pool.sharing.is_mixed else (it.per_gpu for it in shares_of(pool))
    return limit_for_one_node(pool, gpu_limit) // min(per_gpu, default=1)


def limit_findings(pool: Pool, gpu_limit: int) -> Iterator[Finding]:
    """Warns of the named instance types that the limit rules out only because of their shares."""
    limit = slice_limit(pool, gpu_limit).get(pool.resource_name)
    limit = limit or limit_for_one_node(pool, gpu_limit)
    large = (it for it in shares_of(pool) if it.gpus <= gpu_limit and it.total > limit)
    named = {name: it.total for it in large for name in it.types if name in pool.machine_types}
    if known := [f"{name} ({total})" for name, total in named.items() if name in INSTANCES]:
        message = (
            f"Pool {pool.name!r} may offer {limit} shares in all, so Karpenter starts no node "
            f"with more: {listed(known)}."
        )
        yield GPU_LIMIT_COUNTS_SHARES.finding("gpu_limit", message)
