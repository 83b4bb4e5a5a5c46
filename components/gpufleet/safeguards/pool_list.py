"""Lets a release replace the list of pools that an earlier stack left on its namespace."""

from gpufleet.cluster.client import path_of
from gpufleet.core.kube.objects import Manifest, annotated, annotations_of, labels_of
from gpufleet.core.pools.listing import POOL_LIST
from gpufleet.engine.checks import Case, Edit, Results
from gpufleet.safeguards.objects import FORCE


async def replace_pool_list(case: Case, namespace: Manifest) -> Results:
    """Forces the apply, which would fail if the old list has another field manager.

    A namespace outlives `pulumi destroy`, and so does its annotation.
    """
    live = await case.cluster.get(path_of(namespace)) if case.cluster else None
    now, wanted = annotations_of(live), annotations_of(namespace)[POOL_LIST]
    is_needed = now.get(POOL_LIST, wanted) != wanted
    # It stays forced afterwards, or the next update would have that instruction to remove.
    if live and (is_needed or FORCE in now):
        labels = labels_of(namespace).items()
        # Forcing must not lower a security level that someone has chosen.
        if all(labels_of(live).get(key, value) == value for key, value in labels):
            yield Edit.inputs("namespace", lambda props: annotated(props, {FORCE: "true"}))
