"""Finds deployed objects that Pulumi would delete although they may be someone else's."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from gpufleet.cluster.client import path_of
from gpufleet.core.findings import Finding
from gpufleet.core.kube.objects import Object, name_of
from gpufleet.core.rules.component_warnings import finding_of
from gpufleet.core.rules.update_rules import OBJECT_IN_USE
from gpufleet.core.values import lookup, mappings_in
from gpufleet.updates.state import Deployed


def was_taken_over(item: Object) -> bool:
    """Whether Pulumi first applied this object some time after it was created.

    Each resource applies under a field manager of its own, and the API server notes when.
    """
    created = lookup(item, "metadata.creationTimestamp")
    if not isinstance(created, str):
        return False
    latest = datetime.fromisoformat(created) + timedelta(seconds=1)
    entries = mappings_in(lookup(item, "metadata.managedFields"))
    times = (it.get("time") for it in entries if it.get("manager") == item.get("__fieldManager"))
    # An apply that changed nothing has no time.
    return any(not time or datetime.fromisoformat(time) > latest for time in times)


def is_deleted_with(component: Deployed, child: Deployed) -> bool:
    """Whether Pulumi deletes this child's Kubernetes object when the child leaves the program."""
    if not child.is_whole_object or component.is_retained:
        return False
    return path_of(child.outputs) not in component.retained_paths


def unretained_namespaces(component: Deployed, leaving: Iterable[Deployed]) -> Iterator[Finding]:
    """Version 0.1.0 did not retain every namespace, and only an update can mark one as retained."""
    for it in leaving:
        if it.type.endswith(":Namespace") and is_deleted_with(component, it):
            message = (
                f"This would delete the namespace {name_of(it.outputs)}, and all that is in it."
            )
            fix = "Undo the edit and run pulumi up once, which protects it. Then redo the edit."
            yield finding_of(OBJECT_IN_USE, "namespace", message, fix)
