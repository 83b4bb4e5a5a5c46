"""Checks that a component still goes to the cluster, and through the provider, that it did."""

import hashlib
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import pulumi
import pulumi_kubernetes
from pulumi.runtime import rpc
from pydantic.alias_generators import to_camel

from gpufleet.base.report import note
from gpufleet.cluster import client
from gpufleet.cluster.kubeconfig import active_cluster, address_of, is_contents
from gpufleet.core.findings import ServiceError
from gpufleet.core.kube.commands import ClusterAddress
from gpufleet.core.plan.impact import Impact, Unknown, holds
from gpufleet.core.rules.update_rules import OTHER_CLUSTER, PROVIDER_CHANGED, UPDATE_UNCHECKED
from gpufleet.core.values import Opaque, lookup
from gpufleet.updates import deletions, objects
from gpufleet.updates.engine import in_thread, provider_setting, resolved
from gpufleet.updates.guard import Guard
from gpufleet.updates.removals import POOL_TYPES
from gpufleet.updates.state import KUBERNETES_PROVIDER, Deployed, Identity

T = TypeVar("T")

ANY_CLUSTER = "gpufleet"
"""The `cluster_identifier` of our providers. We tell clusters apart by what they hold."""

_ROUTE = ["kubeconfig", "context"]


class OwnProvider(NamedTuple):
    name: str
    kubeconfig: pulumi.Input[str] | None
    context: pulumi.Input[str] | None
    identifier: str


class Route(NamedTuple):
    """How a provider reaches its cluster."""

    kubeconfig: str | None
    context: str | None

    @property
    def cluster(self) -> Mapping[str, Any]:
        return active_cluster(*self)

    @property
    def server(self) -> str | None:
        """A digest, because the address may come from a secret."""
        address = self.cluster.get("server")
        return address and hashlib.sha256(str(address).encode()).hexdigest()[:16]


def _route_in(settings: Mapping[str, Any]) -> Route | None:
    """None if it is not known yet, or if the provider has settings that lead elsewhere."""
    if holds(settings, Opaque) or settings.get("cluster") or settings.get("renderYamlToDirectory"):
        return None
    return Route(settings.get("kubeconfig") or None, settings.get("context") or None)


async def read_through(guard: Guard, route: Route, look: Callable[[client.Reader], T]) -> T:
    """Looks at a cluster, with one login for the whole update. Raises ServiceError."""
    reader = await guard.update.once(route, lambda: in_thread(lambda: client.Reader(*route)))
    return await in_thread(lambda: look(reader))


class ClusterWatch:
    route: Route | None = None
    is_another: bool = False
    """The deployed objects are in another cluster."""
    is_replaced: bool = False
    """Pulumi would replace all the deployed objects."""
    is_settled: bool = True
    """False after an error about the cluster or the provider, which makes its objects moot."""

    def __init__(
        self, guard: Guard, provider: pulumi.ProviderResource, own: OwnProvider | None
    ) -> None:
        self._guard, self._provider, self._own = guard, provider, own
        self._is_unreadable = self._is_route_pending = False
        guard.cluster = self
        guard.checks.append(self._check)

    @cached_property
    def deployed_objects(self) -> list[Deployed]:
        return self._objects_of(self._guard.old) if self._guard.old else []

    @property
    def address(self) -> ClusterAddress:
        return self._address if self.route else ClusterAddress()

    @cached_property
    def _address(self) -> ClusterAddress:
        return address_of(*self.route or (None, None))

    async def read(self, look: Callable[[client.Reader], T]) -> T | None:
        """Looks at the live cluster. None if there is none, or if it cannot be read."""
        route, guard = self.route, self._guard
        if not (route and guard.is_live) or self._is_unreadable:
            return None
        try:
            return await read_through(guard, route, look)
        except ServiceError as reason:
            self._is_unreadable = True
            message = f"gpufleet cannot check {guard.name!r} against its cluster. {reason}"
            guard.found(UPDATE_UNCHECKED, "kubeconfig", message)
            return None

    async def has(self, path: str) -> bool | None:
        """Whether the live cluster has that object. None if it cannot be read."""
        return await self.read(lambda reader: reader.get(path) is not None)

    async def can_upsert(self) -> bool:
        """Whether the provider takes over an object that exists, or can be told to."""
        if self._own:
            return True
        setting = getattr(self._provider, "upsert_existing_objects", None)
        return setting is not None and await provider_setting(setting) in (True, "true")

    async def find_route(self) -> None:
        settings = await self._settings()
        self.route = _route_in(settings)
        for name in _ROUTE:
            given = getattr(self._own or self._provider, name, None)
            if isinstance(given, pulumi.Output) and await given.is_secret():
                self._guard.secrets.remember(settings.get(name))
                if name == "kubeconfig" and not is_contents(str(settings.get(name))):
                    self._guard.secrets.remember(self.address.kubeconfig)

    async def _check(self) -> None:
        guard = self._guard
        await self.find_route()
        if guard.is_live:
            guard.record |= {"provider": self._provider.id, "server": self._server}
        if guard.old is None:
            await self._check_it_was_not_renamed()
        elif self.deployed_objects:
            if self._owns_objects(guard.old):
                await self._check_same_provider(guard.old)
            await self._check_same_cluster(guard.old)
        self.is_settled = not guard.has_errors
        if self._own:
            await self._keep_provider(self._own)
        if self.is_settled:
            await deletions.check_before(guard, self)
            await objects.check(guard, self)
            guard.late_checks.append(partial(deletions.check_secrets, guard, self))
        if not (self.is_replaced or self.is_another):
            guard.preview_checks.append(partial(deletions.check_replacements, guard, self))

    async def _settings(self) -> Mapping[str, Any]:
        if self._own:
            known = await resolved(
                {"kubeconfig": self._own.kubeconfig, "context": self._own.context}
            )
        elif isinstance(self._provider, pulumi_kubernetes.Provider):
            names = (*_ROUTE, "cluster", "render_yaml_to_directory")
            known = {to_camel(n): await provider_setting(getattr(self._provider, n)) for n in names}
        else:
            known = {"kubeconfig": Opaque()}  # Another language's SDK made it.
        self._is_route_pending = holds(known, Unknown)
        return dict(known)

    @cached_property
    def _server(self) -> str | None:
        return self.route.server if self.route else None

    def _objects_of(self, component: Deployed) -> list[Deployed]:
        children = self._guard.state.children(component)
        return [child for child in children if child.type.startswith("kubernetes:")]

    def _owns_objects(self, component: Deployed) -> bool:
        """Replacing a patch loses nothing, because the new one shares the old one's fields."""
        return any(not it.is_patch for it in self._objects_of(component))

    def _own_provider_of(self, component: Deployed | None) -> Mapping[str, Any]:
        return self._guard.state.child(component, KUBERNETES_PROVIDER, "cluster")

    async def _holds(self, component: Deployed) -> bool | None:
        """Whether this cluster has one of the component's objects. None if that cannot be told."""
        found = [it.outputs for it in self._objects_of(component) if "metadata" in it.outputs]

        def has(reader: client.Reader, item: Mapping[str, Any]) -> bool:
            live, uid = reader.get(client.path_of(item)), item["metadata"].get("uid")
            return bool(live) and uid in (None, lookup(live, "metadata.uid"))

        return (
            await self.read(lambda reader: any(has(reader, it) for it in found)) if found else None
        )

    async def _check_it_was_not_renamed(self) -> None:
        guard = self._guard
        if guard.token in POOL_TYPES:
            return  # A pool with another name is another pool.
        for old in await guard.update.unclaimed(guard.token):
            if self._owns_objects(old) and await self.may_be_in(old):
                guard.renamed_from(old)
                self.deployed_objects = self._objects_of(old)
                return

    async def may_be_in(self, old: Deployed) -> bool:
        """Whether a deployed component may have objects in this cluster."""
        if not self._objects_of(old):
            return False
        await self.find_route()
        if self._is_route_pending and not await self._guard.update.is_whole():
            return False  # `old` may yet arrive. The update itself knows the cluster, and decides.
        if self._guard.is_live:
            is_same_server = self._server and old.record.get("server") == self._server
            return bool(is_same_server) or await self._holds(old) is not False
        before, now = _route_in(self._own_provider_of(old)), self.route
        if not (self._own and self._own_provider_of(old) and before and now):
            return True
        # Only two runs on mocks have comparable addresses.
        return before == now if self._guard.state.is_simulated else before.context == now.context

    async def _check_same_provider(self, old: Deployed) -> None:
        guard, own_before = self._guard, self._own_provider_of(old)
        if self._own and own_before:
            return
        if self._own:
            message = "was deployed through a provider of yours, and now has none"
            fix = "Keep giving it that provider in opts. It may have kubeconfig or context as well."
        elif await self._is_callers_provider_kept(old, was_own=bool(own_before)):
            return
        elif own_before:
            message = "was deployed through gpufleet's own provider, and now has yours"
            fix = self._steps_to_adopt(old, own_before)
        else:
            message = "has another provider, or Pulumi is about to replace its provider"
            fix = (
                "Undo that. If you renamed the provider, give it an alias. If its kubeconfig has a "
                "new address or authority, first run an update that only gives the provider a "
                "cluster_identifier, and change the kubeconfig in the next."
            )
        loss = "Pulumi would replace all its objects, which deletes them."
        is_certain = bool(self._own or own_before) or not self._is_route_pending
        guard.found(
            PROVIDER_CHANGED,
            "opts",
            f"{guard.name!r} {message}. {loss}",
            fix,
            is_certain=is_certain,
        )
        self._replace_all("its Kubernetes provider is replaced", is_certain=is_certain)

    async def _is_callers_provider_kept(self, old: Deployed, *, was_own: bool) -> bool:
        if not self._guard.is_live:
            return not was_own
        id_ = await resolved(self._provider.id)
        if recorded := old.record.get("provider"):
            return bool(id_ == recorded)
        # Format 1 recorded no provider, so this follows the provider's own rule for a replacement.
        before = self._guard.state.find(Identity.of(str(await self._provider.urn.future())))
        if was_own or id_ == rpc.UNKNOWN or not isinstance(id_, str) or before is None:
            return False
        return "clusterIdentifier" in before.outputs or not self._has_moved(before.outputs)

    def _steps_to_adopt(self, old: Deployed, provider: Mapping[str, Any]) -> str:
        prefix = old.urn.removesuffix(f"::{old.name}")
        identifier = provider.get("clusterIdentifier")
        steps = [
            f'Give your provider cluster_identifier="{identifier or ANY_CLUSTER}" and the option '
            f'aliases=["{prefix}${KUBERNETES_PROVIDER}::{old.name}-cluster"], so that it takes the '
            "place of gpufleet's. Each such component needs a provider of its own."
        ]
        if "provider" not in old.record:
            steps.insert(0, "First undo the change and run pulumi up once. Then make it again.")
        return " ".join(steps)

    def _has_moved(self, provider: Mapping[str, Any]) -> bool:
        """Whether a provider with no identifier would see another cluster in its kubeconfig."""
        before = _route_in(provider)
        if not (before and before.kubeconfig):
            return False
        if self.route is None:
            return self._is_route_pending
        return bool(self.route.kubeconfig) and before.cluster != self.route.cluster

    async def _check_same_cluster(self, old: Deployed) -> None:
        guard, recorded = self._guard, old.record.get("server")
        if self._is_rebuilt(old):
            self.is_another = True
        if self.is_another or not self.route or (recorded and recorded == self._server):
            return
        holds_it = await self._holds(old)
        if holds_it is None:
            guard.record["server"] = recorded  # The next update then checks again.
        elif not holds_it:
            before = _route_in(self._own_provider_of(old))
            # Without a sign of a new address, someone may just have deleted the objects.
            is_certain = bool(recorded) or (before is not None and before != self.route)
            where = f"context {self.route.context!r}" if self.route.context else "its kubeconfig"
            message = (
                f"The cluster that {where} leads to does not hold what {guard.name!r} deployed. "
                "If it is another cluster, the old one would keep all that, unmanaged."
            )
            fix = (
                "Point it at the old cluster again, and use a new stack for the new one. To move "
                "this stack, run pulumi destroy first. If the objects are gone for good, run "
                "pulumi refresh, with PULUMI_K8S_DELETE_UNREACHABLE=true if their cluster is too."
            )
            key = "context" if self.route.context else "kubeconfig"
            guard.found(OTHER_CLUSTER, key, message, fix, is_certain=is_certain)
            if self._own and before not in (None, self.route):
                self.is_another = True
                self._replace_all("it moves to another cluster")
            elif recorded:
                # Pulumi has no way back to the old cluster, so a waiver moves nothing.
                guard.record["server"] = recorded

    def _is_rebuilt(self, old: Deployed) -> bool:
        """Claudie's clusters have names of their own, and its component guards a change of name."""
        before = self._own_provider_of(old).get("clusterIdentifier", ANY_CLUSTER)
        names = {before, self._own.identifier if self._own else ANY_CLUSTER}
        return len(names) == 2 and ANY_CLUSTER not in names

    def _replace_all(self, cause: str, *, is_certain: bool = True) -> None:
        guard, self.is_replaced = self._guard, True
        effect = guard.effect_of_replacement
        guard.disturbs(Impact(pool.name, effect, cause, is_certain) for pool in guard.pools)

    async def _keep_provider(self, own: OwnProvider) -> None:
        """Makes sure that the provider is replaced only for a move that was asked for."""
        guard, before = self._guard, self._own_provider_of(self._guard.old)
        ignored, replacing = [], []
        if await guard.update.state is None:
            ignored = ["clusterIdentifier"]
        elif not before or (guard.old and self._is_rebuilt(guard.old)):
            return
        elif self.is_another:
            replacing = _ROUTE
        elif before.get("clusterIdentifier", own.identifier) != own.identifier:
            ignored = ["clusterIdentifier"]
        elif "clusterIdentifier" not in before and guard.is_live and self._has_moved(before):
            # The identifier protects a provider only from the update after the one that adds it.
            ignored = _ROUTE
            text = f"{guard.name!r} keeps its old kubeconfig for this update, which makes changing "
            note(f"{text}it safe. Run pulumi up once more to apply the new one.", guard.component)

        def adjust(args: pulumi.ResourceTransformArgs) -> None:
            args.opts.ignore_changes = [*(args.opts.ignore_changes or ()), *ignored]
            args.opts.replace_on_changes = [*(args.opts.replace_on_changes or ()), *replacing]

        if ignored or replacing:
            guard.adjustments[own.name].append(adjust)
