"""Checks that a component still has the name, the provider and the cluster that it had."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpufleet.cluster.client import Reader, path_of
from gpufleet.core import kinds
from gpufleet.core.deployed.state import KUBERNETES_PROVIDER, Deployed, Identity, Resource
from gpufleet.core.findings import Finding
from gpufleet.core.plan.impact import Effect, Impact
from gpufleet.core.rules.base import error_rule
from gpufleet.core.values import lookup
from gpufleet.engine.checks import Case, Edit, Results, note, resolved
from gpufleet.engine.cluster import Cluster, Route
from gpufleet.engine.sdk import UNKNOWN_TEXT

ALIAS_MISSING = error_rule("alias-missing", on=kinds.COMPONENTS, pools=True)(
    "A component was renamed or given another parent. Pulumi would create it again and then delete "
    "the old one, which in Kubernetes is the same object.",
    "Add the alias that the finding gives.",
)
PROVIDER_CHANGED = error_rule("provider-changed", on=kinds.WITH_OBJECTS, pools=True)(
    "A deployed component would get another Kubernetes provider, or its provider would be "
    "replaced. Pulumi would then replace all of its objects, which deletes them.",
    "Keep the provider. To move to one of your own, give it the alias and the "
    "`cluster_identifier` that the finding names.",
)
OTHER_CLUSTER = error_rule("other-cluster", on=kinds.WITH_OBJECTS, pools=True)(
    "The kubeconfig or the context now leads to a cluster that does not hold what was deployed. "
    "The old cluster would keep it, unmanaged, and the new one would get nothing.",
    "Point it at the old cluster again, and use a new stack for the new one.",
)
CLUSTER_REPLACED = error_rule("cluster-replaced", on=[kinds.CLAUDIE])(
    "A Claudie cluster's name or namespace changed. Claudie would destroy the cluster, with every "
    "node and volume, and build another.",
    "Undo the change. To rebuild, remove the cluster in one update and add it in the next.",
)

ANY_CLUSTER = "gpufleet"
"""The `cluster_identifier` of our providers. We tell clusters apart by what they hold."""


@dataclass
class Standing:
    """Whether a component's deployed objects stay in its cluster, under its name and provider."""

    objects: Sequence[Resource] = ()
    """Its deployed objects, also if it has lost them by a rename without an alias."""
    is_elsewhere: bool = False
    """Those objects are in another cluster."""
    is_replaced: bool = False
    """Pulumi would replace all of them."""
    is_settled: bool = True
    """False after an error about its name, provider or cluster, which makes its objects moot."""
    results: list[Any] = field(default_factory=list)

    @property
    def objects_here(self) -> Sequence[Resource]:
        return () if self.is_elsewhere else self.objects


async def standing_of(case: Case) -> Standing:
    return await case.run.once((standing_of, case), lambda: _standing(case))


async def check_identity(case: Case) -> Results:
    yield (await standing_of(case)).results


def renamed(case: Case, old: Deployed) -> Iterator[Finding | Impact]:
    """Reports that a component is the deployed `old`, but that Pulumi does not know it."""
    if old.name != case.name and case.kind == kinds.CLAUDIE:
        yield from rebuilt(case, "name", old)  # An alias would not save it.
        return
    change = f"is now named {case.name!r}" if old.name != case.name else "has another parent"
    alias = f'"{old.urn}"' if old.urn else f'pulumi.Alias(name="{old.name}")'
    fix = f"Give {case.name!r} the option aliases=[{alias}], or undo the change."
    if parent := case.parent:
        if parent.old is None and kinds.TOKEN_START + parent.kind in (old.identity.parents or ()):
            return  # The parent has been renamed, and says so itself.
        fix = f"Undo the change, because {case.name!r} is internal and takes no alias."
    loss = "Pulumi would delete what it has deployed."
    message = f"{old.kind} {old.name!r} {change}, and has no alias. {loss}"
    yield ALIAS_MISSING.finding("opts", message, fix)


def rebuilt(case: Case, key: str, old: Deployed) -> Iterator[Finding | Impact]:
    """Reports that a Claudie cluster has another name or namespace."""
    message = f"With a new {key}, Claudie would destroy the cluster {old.name!r} and build another."
    yield CLUSTER_REPLACED.finding(key, message)
    for pool in case.pools:
        yield Impact(pool.name, Effect.REPLACES_POOL, f"its cluster's {key} changed")


async def may_be_in(case: Case, old: Deployed) -> bool:
    """Whether a deployed component may have objects in this component's cluster."""
    cluster, environment = case.cluster, case.run.environment
    if not (cluster and environment and old.objects):
        return False
    await cluster.find_route()
    if cluster.is_pending and not await environment.is_whole():
        return False  # `old` may yet arrive. The update itself knows the cluster, and decides.
    if case.is_live:
        is_same_server = cluster.server and old.record.get("server") == cluster.server
        return bool(is_same_server) or await _holds(cluster, old) is not False
    before, now = Route.of(_own_provider_of(old)), cluster.route
    if not (cluster.own and _own_provider_of(old) and before and now):
        return True
    # Only two runs on mocks have comparable addresses.
    return before == now if case.state.is_simulated else before.context == now.context


async def _standing(case: Case) -> Standing:
    cluster, old = case.cluster, case.old
    assert cluster, "Only a component with a Kubernetes provider has objects."
    it = Standing(old.objects if old else ())
    if case.is_live:
        it.results.append({"provider": cluster.provider.id, "server": cluster.server})
    if old and old.objects:
        it.is_elsewhere = _is_rebuilt(cluster, old)
        if _owns_objects(old):
            await _compare_providers(case, cluster, old, it)
        if not it.is_elsewhere:
            await _compare_clusters(case, cluster, old, it)
    elif not old and case.kind not in kinds.POOLS:  # A pool with another name is another pool.
        async for former in _former_selves(case):
            it.objects = former.objects
            it.results += renamed(case, former)
            break
    it.is_settled = not case.would_stop(f for f in it.results if isinstance(f, Finding))
    if cluster.own:
        it.results += _keep_provider(case, cluster, cluster.own.identifier, it.is_elsewhere)
    return it


async def _former_selves(case: Case) -> AsyncIterator[Deployed]:
    for old in await case.run.removed(case.kind):
        if _owns_objects(old) and await may_be_in(case, old):
            yield old


def _owns_objects(component: Deployed) -> bool:
    """Whether the component owns whole objects. Replacing a mere patch loses nothing."""
    return any(not it.is_patch for it in component.objects)


def _own_provider_of(component: Deployed | None) -> Mapping[str, Any]:
    return component.child(KUBERNETES_PROVIDER, "cluster") if component else {}


async def _holds(cluster: Cluster, component: Deployed) -> bool | None:
    """Whether the cluster has one of the component's objects. None if that cannot be told."""
    found = [it.outputs for it in component.objects if "metadata" in it.outputs]

    def has(reader: Reader, item: Mapping[str, Any]) -> bool:
        live, uid = reader.get(path_of(item)), item["metadata"].get("uid")
        return bool(live) and uid in (None, lookup(live, "metadata.uid"))

    if not found:
        return None
    return await cluster.read(lambda reader: any(has(reader, it) for it in found))


async def _compare_providers(case: Case, cluster: Cluster, old: Deployed, it: Standing) -> None:
    own_before = _own_provider_of(old)
    if cluster.own and own_before:
        return
    if cluster.own:
        message = "was deployed through a provider of yours, and now has none"
        fix = "Keep giving it that provider in opts. It may have kubeconfig or context as well."
    elif await _is_callers_provider_kept(case, cluster, old):
        return
    elif own_before:
        message = "was deployed through gpufleet's own provider, and now has yours"
        fix = _steps_to_adopt(old, own_before.get("clusterIdentifier"))
    else:
        message = "has another provider, or Pulumi is about to replace its provider"
        fix = (
            "Undo that. If you renamed the provider, give it an alias. If its kubeconfig has a "
            "new address or authority, first run an update that only gives the provider a "
            "cluster_identifier, and change the kubeconfig in the next."
        )
    message = f"{case.name!r} {message}. Pulumi would replace all its objects, which deletes them."
    is_pending = cluster.is_pending and not (cluster.own or own_before)
    it.is_replaced = True
    it.results.append(PROVIDER_CHANGED.finding("opts", message, fix).lowered(is_pending))
    impacts = _replacing_all(case, "its Kubernetes provider is replaced")
    it.results += (impact.pending(is_pending) for impact in impacts)


async def _is_callers_provider_kept(case: Case, cluster: Cluster, old: Deployed) -> bool:
    was_own = bool(_own_provider_of(old))
    if not case.is_live:
        return not was_own
    id_ = await resolved(cluster.provider.id)
    if recorded := old.record.get("provider"):
        return bool(id_ == recorded)
    # With no provider on record, this follows the provider's own rule for a replacement.
    identity = Identity.of(str(await cluster.provider.urn.future()))
    before = next((it for it in case.state.providers if it.identity == identity), None)
    if was_own or id_ == UNKNOWN_TEXT or not isinstance(id_, str) or before is None:
        return False
    return "clusterIdentifier" in before.outputs or not _has_moved(cluster, before.outputs)


def _steps_to_adopt(old: Deployed, identifier: str | None) -> str:
    prefix = old.urn.removesuffix(f"::{old.name}")
    first = "First undo the change and run pulumi up once. Then make it again. "
    return ("" if "provider" in old.record else first) + (
        f'Give your provider cluster_identifier="{identifier or ANY_CLUSTER}" and the option '
        f'aliases=["{prefix}${KUBERNETES_PROVIDER}::{old.name}-cluster"], so that it takes the '
        "place of gpufleet's. Each such component needs a provider of its own."
    )


def _has_moved(cluster: Cluster, provider: Mapping[str, Any]) -> bool:
    """Whether the kubeconfig now names another cluster, for a provider with no identifier."""
    before = Route.of(provider)
    if not (before and before.kubeconfig):
        return False
    if cluster.route is None:
        return cluster.is_pending
    return bool(cluster.route.kubeconfig) and before.cluster != cluster.route.cluster


async def _compare_clusters(case: Case, cluster: Cluster, old: Deployed, it: Standing) -> None:
    route, recorded = cluster.route, old.record.get("server")
    if not route or (recorded and recorded == cluster.server):
        return
    if holds_it := await _holds(cluster, old):
        return
    before = Route.of(_own_provider_of(old))
    is_new_route = before not in (None, route)
    if holds_it is False:
        where = f"context {route.context!r}" if route.context else "its kubeconfig"
        message = (
            f"The cluster that {where} leads to does not hold what {case.name!r} deployed. "
            "If it is another cluster, the old one would keep all that, unmanaged."
        )
        fix = (
            "Point it at the old cluster again, and use a new stack for the new one. To move "
            "this stack, run pulumi destroy first. If the objects are gone for good, run "
            "pulumi refresh, with PULUMI_K8S_DELETE_UNREACHABLE=true if their cluster is too."
        )
        found = OTHER_CLUSTER.finding("context" if route.context else "kubeconfig", message, fix)
        # Without a sign of a new address, someone may just have deleted the objects.
        it.results.append(found.lowered(not (recorded or is_new_route)))
    if holds_it is False and cluster.own and is_new_route:
        it.is_elsewhere = it.is_replaced = True
        it.results += _replacing_all(case, "it moves to another cluster")
    elif holds_it is None or recorded:
        # Nothing moves, even if this is waived. So the next update must check again.
        it.results.append({"server": recorded})


def _is_rebuilt(cluster: Cluster, old: Deployed) -> bool:
    """Whether it goes to a Claudie cluster of another name, which Claudie's component guards."""
    before = _own_provider_of(old).get("clusterIdentifier", ANY_CLUSTER)
    names = {before, cluster.own.identifier if cluster.own else ANY_CLUSTER}
    return len(names) == 2 and ANY_CLUSTER not in names


def _replacing_all(case: Case, cause: str) -> Iterator[Impact]:
    effect = Effect.EVICTS_GPU_PODS if case.kind in kinds.RELEASES else Effect.REPLACES_POOL
    pools = () if case.kind == kinds.QUOTAS else case.pools  # Running jobs outlive their queue.
    return (Impact(pool.name, effect, cause) for pool in pools)


def _keep_provider(case: Case, cluster: Cluster, identifier: str, moves: bool) -> Iterator[Any]:
    """Makes sure that our own provider is replaced only for a move that the user asked for."""
    before, route = _own_provider_of(case.old), [*Route._fields]
    if case.state.failure:
        yield Edit.options("cluster", ignore_changes=["clusterIdentifier"])
    elif not (before and case.old) or _is_rebuilt(cluster, case.old):
        return
    elif moves:
        yield Edit.options("cluster", replace_on_changes=route)
    elif before.get("clusterIdentifier", identifier) != identifier:
        yield Edit.options("cluster", ignore_changes=["clusterIdentifier"])
    elif "clusterIdentifier" not in before and case.is_live and _has_moved(cluster, before):
        # The identifier protects a provider only from the update after the one that adds it.
        yield Edit.options("cluster", ignore_changes=route)
        text = f"{case.name!r} keeps its old kubeconfig for this update, which makes changing it "
        yield note(case, f"{text}safe. Run pulumi up once more to apply the new one.")
