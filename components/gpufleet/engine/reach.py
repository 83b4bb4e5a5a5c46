"""Reads the cluster in which a pool's nodes are or will be, whichever component is asking."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TypeVar

import pulumi

from gpufleet.cluster.client import Reader
from gpufleet.core import kinds
from gpufleet.core.deployed.state import KUBERNETES_PROVIDER, Deployed, State
from gpufleet.core.findings import ServiceError
from gpufleet.core.secret_texts import Secrets
from gpufleet.engine.cluster import Route
from gpufleet.engine.environment import RESOURCE_SECONDS
from gpufleet.engine.inputs import resolved
from gpufleet.engine.run import Case, Run
from gpufleet.engine.sources import Source, cluster_of, deployed_of, makers_of

T = TypeVar("T")


async def read_pools_cluster(
    run: Run, state: State, source: Source, pool: str, look: Callable[[Reader], T]
) -> T:
    """Returns what `look` finds by the first route that works. Raises ServiceError if none does."""
    failures: dict[Route, str] = run.shared(read_pools_cluster, dict)
    reason = "No release serves the pool, and nothing else says how to reach its cluster."
    async for route in _routes(run, state, source, pool):
        if route not in failures:
            try:
                return await run.read(route, look)
            except ServiceError as error:
                failures[route] = Secrets(route).hidden_in(str(error))
        reason = failures[route]
    raise ServiceError(reason)


async def read_wanted_cluster(
    case: Case,
    kubeconfig: pulumi.Input[str] | None,
    look: Callable[[Reader], T],
    *,
    is_shared: bool = False,
) -> T | None:
    """Reads the cluster that the program names. None if that is unknown. Raises ServiceError.

    :param kubeconfig: The pool's own login. A way in that the component was given comes first.
    :param is_shared: Another component's answer will do, however early in this run it was read.
    """

    async def read(route: Route, secrets: Secrets) -> T:
        start = partial(case.run.read, route, look)
        try:
            return await (case.run.once((look, route), start) if is_shared else start())
        except ServiceError as reason:
            raise ServiceError(secrets.hidden_in(str(reason))) from None

    for cluster in (it.cluster for it in (case, *case.releases) if it.cluster):
        if cluster.route:
            return await read(cluster.route, cluster.secrets)
    if not (isinstance(text := await resolved(kubeconfig), str) and case.run.environment):
        return None
    try:
        return await read(Route(text, None), Secrets([text]))
    except ServiceError:
        # A release is given its own way into the cluster where the pools' login does not work.
        await case.run.environment.wait_for_releases()
        for cluster in (it.cluster for it in (case, *case.releases) if it.cluster):
            await cluster.find_route()
            if cluster.route:
                return await read(cluster.route, cluster.secrets)
        raise


async def share_a_server(one: Case, other: Case) -> bool:
    """Whether the program gives two components the same API server."""
    wanted = (one.run.once((_wanted_route, it), partial(_wanted_route, it)) for it in (one, other))
    first, second = (route and route.server for route in await asyncio.gather(*wanted))
    return bool(first) and first == second


async def _routes(run: Run, state: State, source: Source, pool: str) -> AsyncIterator[Route]:
    """Yields the deployed routes first, because the program may be moving to another cluster."""
    makers, old = makers_of(state, source, pool), deployed_of(source)
    releases = [cluster_of(state, it) for it in (source, *makers)]
    for component in (*releases, *makers, *([old] if old else [])):
        for route in _deployed_routes(state, component) if isinstance(component, Deployed) else ():
            yield route
    if run.environment:
        await run.environment.wait_for_releases()
    # The login may have changed since. A pool that is leaving borrows that of its neighbours.
    name = old and old.cluster_name
    for case in run.cases:
        is_beside = cluster_of(state, case) in releases or (name and case.cluster_name == name)
        is_moving = case.old and case.old.cluster_name not in (None, case.cluster_name or name)
        if not is_beside or is_moving:
            continue
        if wanted := await run.once((_wanted_route, case), partial(_wanted_route, case)):
            yield wanted


def _deployed_routes(state: State, component: Deployed) -> Iterator[Route]:
    kubeconfig = component.record.get("kubeconfig") or component.outputs.get("kubeconfig")
    if isinstance(kubeconfig, str):
        yield Route(kubeconfig, None)
    if component.kind == kinds.CLAUDIE:
        return  # Its provider leads to the management cluster.
    own, server = component.child(KUBERNETES_PROVIDER, "cluster"), component.record.get("server")
    providers = [own] if own else [it.outputs for it in state.providers if server]
    for route in filter(None, map(Route.of, providers)):
        # A context or a file of that name may lead to another cluster by now.
        if not server or route.server == server:
            yield route


async def _wanted_route(case: Case) -> Route | None:
    """Returns the route that the program gives. That may itself wait for whoever asks."""
    with suppress(TimeoutError):
        return await asyncio.wait_for(asyncio.shield(_find_route(case)), RESOURCE_SECONDS)
    return None


async def _find_route(case: Case) -> Route | None:
    if case.cluster and case.kind != kinds.CLAUDIE:
        await case.cluster.find_route()
        return case.cluster.route
    kubeconfig = await resolved(case.kubeconfig)
    return Route(kubeconfig, None) if isinstance(kubeconfig, str) else None
