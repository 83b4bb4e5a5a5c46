"""Looks a cluster up once it exists, and lets its pools share the answer."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import pulumi

from gpufleet.engine import sdk
from gpufleet.engine.inputs import resolved
from gpufleet.engine.run import Case

T = TypeVar("T")


def cluster_look_up(
    case: Case, key: Hashable, name: pulumi.Input[str], invoke: Callable[[pulumi.InvokeOptions], T]
) -> T:
    """Calls `invoke` after the pool's `depends_on`, which may be what creates the cluster.

    :param key: Whatever decides the answer, the provider included.
    """
    given = [] if case.opts.depends_on is None else case.opts.depends_on
    dependencies: Any = tuple(given) if isinstance(given, Sequence) else (given,)

    def look_up() -> T:
        after: Any = _to_wait_for(case, name, dependencies) if dependencies else None
        after = after and pulumi.Output.from_input(after)
        return invoke(pulumi.InvokeOutputOptions(parent=case.resource, depends_on=after))

    # Each of a user's tests may bring other mocks, and so another monitor.
    return case.run.shared((key, dependencies, sdk.monitor()), look_up)


async def _to_wait_for(case: Case, name: pulumi.Input[str], after: Sequence[Any]) -> Any:
    """Returns the resources in `after`, or none if the stack has a pool in that cluster already.

    Behind a new resource, a preview's answer is unknown, and running pools would seem changed.
    """
    deployed = (await case.ready()).state.components
    recorded = (pool for it in deployed for pool in it.record.get("settings", {}).values())
    shown = (child.outputs for it in deployed for child in it.children)
    keys = ("cluster_name", "clusterName", "cluster")
    names = [it[key] for it in (*recorded, *shown) for key in keys if it.get(key)]
    if (case.old and not case.old.record) or (names and await resolved(name) in names):
        return []
    return pulumi.Output.all(*after).apply(
        lambda items: [it for item in items for it in (item if isinstance(item, list) else [item])]
    )
