"""Judges a pool that no release in the program serves, against the operator in its cluster."""

from functools import partial

from gpufleet.core import kinds
from gpufleet.core.findings import Finding, ServiceError, errors
from gpufleet.core.pools.pool import Pool
from gpufleet.core.rules.base import warning_rule
from gpufleet.core.text import listed
from gpufleet.engine.checks import Case, Results, note
from gpufleet.engine.gate import UPDATE_UNCHECKED
from gpufleet.engine.reach import read_wanted_cluster, share_a_server
from gpufleet.engine.tokens import ACCEPT, given_tokens, token_for_description
from gpufleet.safeguards.left_out import POOL_LEFT_OUT, has_release_beside

POOL_WITHOUT_OPERATOR = warning_rule("pool-without-operator", on=kinds.POOLS)(
    "No release in the program serves a pool, and its cluster runs no operator. Its nodes will "
    "offer no GPU until one is installed. On GKE they also have no driver until then.",
    "Give the pool to a GpuOperatorRelease, in this stack or in another.",
)


async def check_unserved_early(case: Case) -> Results:
    """Stops the pool before any of it changes, unless a release turns out to serve it."""
    environment = case.run.environment
    if not (environment and case.is_live and case.kubeconfig) or has_release_beside(case):
        return
    # A release that the stack has already may still be on its way, from an `apply`.
    if case.old and case.state.releases_of(case.old):
        return
    if case.would_stop(found := await _judged(case)):
        await environment.wait_for_releases()
        if not (environment.expects_a_release(case.state) or has_release_beside(case)):
            yield errors(found)


async def check_unserved(case: Case) -> Results:
    (pool,), run = case.pools, case.run
    if has_release_beside(case) or not (run.environment and await run.environment.is_whole()):
        return
    if case.is_live:
        # After a refusal, a cluster that the program makes will never be there.
        if case.kubeconfig or not run.errors:
            yield await _judged(case)
    elif pool.released_layers:
        yield partial(run.unserved.append, pool)
        text = (
            f"No release in this program serves pool {pool.name!r}, so nothing here provides its "
            f"{_needs(pool)}. Whether its cluster runs an operator that does cannot be seen here. "
            "pulumi preview checks that."
        )
        yield note(case, text)


async def _judged(case: Case) -> list[Finding]:
    (pool,), run = case.pools, case.run
    if not (found := await run.once((_in_its_cluster, case), partial(_in_its_cluster, case))):
        return []
    token = token_for_description(pool)
    if errors(found) and token in given_tokens(run):
        fix = "Have the stack that installs the operator serve the pool, and deploy that stack."
        return [POOL_LEFT_OUT.finding("pools", it.message, fix).lowered() for it in found]
    return found


async def _in_its_cluster(case: Case) -> list[Finding]:
    # Only a pool without a release needs the doctor's modules.
    from gpufleet.cluster.snapshot import read_installation  # noqa: PLC0415
    from gpufleet.core.diagnosis import joining  # noqa: PLC0415

    (pool,), kubeconfig = case.pools, getattr(case.resource, "kubeconfig", None)
    try:
        snapshot = await read_wanted_cluster(case, kubeconfig, read_installation, is_shared=True)
    except ServiceError as reason:
        return _unchecked(pool, str(reason))
    if not snapshot:
        has_login = kubeconfig is not None
        return _unchecked(pool, "It is not known yet." if has_login else "The pool has no login.")
    start = f"No release in this program serves pool {pool.name!r}"
    if not joining.is_served_at_all(pool, snapshot):
        message = f"{start}, and its cluster runs no operator to provide its {_needs(pool)}."
        return [POOL_WITHOUT_OPERATOR.finding("pools", message)]
    if not (found := joining.obstacles(pool, snapshot)):
        return []
    # The program's own release may be about to change that operator.
    releases = [it for it in case.run.cases if it.kind in kinds.RELEASES]
    is_ours = any([await share_a_server(case, release) for release in releases])
    is_certain = any(it.is_certain for it in found) and not is_ours
    verdict = "would not work" if is_certain else "may not work as described"
    reasons = " ".join(it.reason for it in found)
    message = f"{start}, and its GPUs {verdict} under what its cluster runs. {reasons}"
    fix = "Add its `description` to `pools` in the stack that installs the operator."
    if is_certain:
        fix += (
            " If that stack reads it from this one's outputs, the pool must go first: run again "
            f"with {ACCEPT}={token_for_description(pool)}, and then deploy that stack."
        )
    return [POOL_LEFT_OUT.finding("pools", message, fix).lowered(not is_certain)]


def _unchecked(pool: Pool, reason: str) -> list[Finding]:
    message = (
        f"No release in this program serves pool {pool.name!r}, and gpufleet cannot see whether "
        f"its cluster runs an operator that suits it. {reason}"
    )
    fix = "Give the pool to a release, or run gpufleet doctor once it has a node."
    return [UPDATE_UNCHECKED.finding("pools", message, fix)] if pool.released_layers else []


def _needs(pool: Pool) -> str:
    return listed(layer.noun for layer in pool.released_layers)
