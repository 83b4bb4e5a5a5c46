"""The tokens with which a user accepts one edit of one pool."""

import hashlib
import json
import os
import re
from collections.abc import Collection, Iterable
from functools import partial

import pulumi

from gpufleet.core.catalog.drivers import is_release
from gpufleet.core.deployed.records import HAS_SECRETS, SPENT_TOKENS
from gpufleet.core.deployed.state import Deployed, State
from gpufleet.core.plan.impact import Effect, Impact
from gpufleet.core.pools.pool import Pool
from gpufleet.core.values import all_leaves
from gpufleet.engine.inputs import resolved
from gpufleet.engine.run import Case, Run
from gpufleet.engine.secrets import concealed
from gpufleet.engine.sources import Source, cluster_of, deployed_of

ACCEPT = "GPUFLEET_ACCEPT"
_DIGITS = 10


def given_tokens(run: Run) -> set[str]:
    """Returns the tokens in the environment, and in the components that are declared so far."""
    texts = [os.environ.get(ACCEPT, ""), *(text for case in run.cases for text in case.accept)]
    texts += (text for case in run.cases for pool in case.pools for text in pool.accept)
    return set(re.findall(r"[^\s,=]+", " ".join(texts)))


def spent_tokens(source: Source) -> list[str]:
    old = deployed_of(source)
    return [*old.record.get(SPENT_TOKENS, ())] if old else []


def fresh_tokens(case: Case) -> dict[str, str]:
    """Returns the given tokens that no earlier update was given, each with its pool among ours."""
    old, unspent = case.old, given_tokens(case.run) - {*spent_tokens(case)}
    pools = {*(it.name for it in case.pools), *(old.release.pools if old and old.release else ())}
    return {it: pool for it in sorted(unspent) if (pool := it[: -_DIGITS - 1]) in pools}


async def token_for(state: State, source: Source, impacts: Collection[Impact]) -> str:
    """Returns the token for these impacts on one pool. An offline plan arrives at the same one."""
    (pool,) = {impact.pool for impact in impacts}
    cluster, secrets = cluster_of(state, source), set[str]()
    if isinstance(source, Case):
        secrets = await source.run.once((secrets_in, source), partial(secrets_in, source))
    had_secrets = bool((old := deployed_of(source)) and old.record.get(HAS_SECRETS))
    place = cluster.identity if isinstance(cluster, Deployed) else cluster.name
    edits = sorted({_described(impact, secrets, had_secrets) for impact in impacts})
    token = _token(pool, [pulumi.get_project(), pulumi.get_stack(), place, edits])
    # An edit can be undone and made again, which is a later edit.
    while token in spent_tokens(source):
        token = _token(pool, token)
    return token


def token_for_description(pool: Pool) -> str:
    """Returns the token that lets a pool go ahead of its release. Any edit of it changes that."""
    description = json.dumps(pool.description, sort_keys=True)
    return _token(pool.name, [pulumi.get_project(), pulumi.get_stack(), description])


def _token(pool: str, content: object) -> str:
    return f"{pool}-{hashlib.sha256(json.dumps([pool, content]).encode()).hexdigest()[:_DIGITS]}"


def _described(impact: Impact, secrets: Iterable[str], had_secrets: bool) -> tuple[str, ...]:
    if impact.effect is Effect.DELETES_POOL:
        return (impact.effect,)  # The pool and its release both report that, in their own words.
    if not (step := impact.step):
        return impact.effect, impact.cause
    # A token is printed, and would let anyone test a guess at a secret in it.
    old = "" if had_secrets and not is_release(step.old.strip('"')) else step.old
    new = "" if any(secret in step.new for secret in secrets) else step.new
    return impact.effect, step.key, old, new


async def secrets_in(case: Case) -> set[str]:
    """Returns the secret texts in what a component is compared by, each as JSON."""
    compared = concealed([case.record.get(key) for key in ("settings", "values", "drivers")])
    outputs = (leaf for leaf in all_leaves(compared) if isinstance(leaf, pulumi.Output))
    secret = [await resolved(output) for output in outputs if await output.is_secret()]
    # With `secret_values` a whole driver is secret, but one of NVIDIA's versions is worth no guess.
    texts = (it for it in all_leaves(secret) if isinstance(it, str) and not is_release(it))
    return set(map(json.dumps, texts))
