"""Declares a CUDA check for each pool of a release."""

import pulumi

from gpufleet.arguments.pools import Pool
from gpufleet.base.component import flattened, groups_in
from gpufleet.base.installation import Installation, Resources
from gpufleet.core.plan.registry import Registry
from gpufleet.core.pools import claims
from gpufleet.cuda_check.job import pod_spec
from gpufleet.cuda_check.run import CudaCheckRun
from gpufleet.cuda_check.settings import CudaCheckSettings

_TEMPLATE = "gpufleet-cuda-check"


def declare_cuda_checks(
    installation: Installation,
    args: CudaCheckSettings,
    registry: Registry,
    after: Resources,
    runtime_class: str | None = None,
) -> dict[str, pulumi.Output[str]]:
    """Returns each pool's result."""
    if not args["cuda_check"]:
        return {}
    cluster, results = installation.cluster, {}
    cluster.require_readable("cuda_check runs a Job and reads its result")
    groups = groups_in(cluster.members)
    after = [*after, *(step for group in groups for step in group.steps)]
    plan = installation.plan
    uses_dra = plan.uses_dra
    if uses_dra:
        template = claims.template(_TEMPLATE, 1, plan.namespace)
        after.append(installation.declare(template, installation.without_drivers(after)))
    for member in flattened(cluster.members):
        component = None if isinstance(member, Pool) else member
        pool = member if isinstance(member, Pool) else member.pool
        if not pool.runs_containers or any(pool.name in g.inactive_pools for g in groups):
            continue
        pod = pod_spec(pool, args["cuda_check_image"], registry, runtime_class)
        props = {
            "pool": pool.name,
            "namespace": installation.plan.namespace,
            "pod": claims.with_claim(pod, pool.resource_name, _TEMPLATE) if uses_dra else pod,
            "minutes": args["cuda_check_minutes"],
            "needs_node": args["cuda_check_wake"] or bool(pool.min_size),
            "driver": installation.input_of(installation.plan.driver_of(pool)),
            "node_image": component.node_image if component else pool.os,
            "resource": claims.GPU_CLASS if uses_dra else pool.resource_name,
            "image": args["cuda_check_image"],
            "result": None,
        }
        own = [*filter(None, [component]), *installation.rollouts.get(pool.name, ())]
        opts = installation.after([*installation.without_drivers(after, but=pool), *own])
        run = CudaCheckRun(f"{installation.name}-cuda-{pool.name}", cluster, props, opts)
        results[pool.name] = run.result
    return results
