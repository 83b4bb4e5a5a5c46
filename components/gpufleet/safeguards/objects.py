"""Keeps a component off other people's Kubernetes objects, and in charge of its own."""

from collections.abc import Collection, Iterator, Mapping
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from gpufleet.cluster.client import path_of
from gpufleet.core.deployed.records import RETAINED_PATHS
from gpufleet.core.deployed.state import applied_spec
from gpufleet.core.kube.objects import Object, annotated, annotations_of, name_of
from gpufleet.core.plan.changes import changed_keys
from gpufleet.core.values import Opaque, lookup, mappings_in, merge
from gpufleet.engine.checks import Case, Edit, Results, resolved
from gpufleet.safeguards.identity import standing_of
from gpufleet.safeguards.new_objects import check_new_objects

# Annotations that instruct the Kubernetes provider.
FORCE = "pulumi.com/patchForce"
WAIT_FOR = "pulumi.com/waitFor"
WAIT_SECONDS = "pulumi.com/timeoutSeconds"

_FORCED_KINDS = ("NVIDIADriver", "ClusterPolicy", "NodePool", "EC2NodeClass", "ClusterQueue")
"""People patch these by hand, after which an apply that is not forced fails."""


async def check_objects(case: Case, built_on_siblings: Collection[str] = ()) -> Results:
    """Edits each object's inputs as needed. It cannot wait for the specs in `built_on_siblings`."""
    standing, cluster = await standing_of(case), case.cluster
    if not (cluster and standing.is_settled):
        return
    here = standing.objects_here
    deployed = {path_of(it.outputs): it.outputs for it in here if "metadata" in it.outputs}
    new, retained = [], []
    for child in case.children:
        if "kind" not in child.props or child.type.endswith("Patch"):
            continue
        kind, path = child.props["kind"], path_of(child.props)
        old, suffix = deployed.get(path), child.name.removeprefix(f"{case.name}-")
        spec = None if suffix in built_on_siblings else child.props.get("spec")
        if kind == "Namespace":
            retained.append(path)
        elif kind == "RuntimeClass" and (case.state.failure or (old and _was_taken_over(old))):
            retained.append(path)
            yield Edit.options(suffix, retain_on_delete=True)
        elif kind == "RuntimeClass" and not old:
            # A declared object cannot be withdrawn, so ours takes a spare name while theirs exists.
            spare = {"metadata": {"name": f"gpufleet-{name_of(child.props)}"}}
            is_there = await cluster.has(path)
            if path_of(merge(child.props, spare)) in deployed if is_there is None else is_there:
                yield Edit.inputs(suffix, partial(merge, override=spare))
                child = child._replace(props=merge(child.props, spare))
        elif old and await is_as_applied(spec, old):
            yield Edit.inputs(suffix, partial(without_new_instructions, old))
        elif kind in _FORCED_KINDS:
            yield Edit.inputs(suffix, lambda props: annotated(props, {FORCE: "true"}))
        if not case.state.failure and path_of(child.props) not in deployed:
            new.append(child)
    if retained:
        yield {RETAINED_PATHS: retained}
    yield check_new_objects(case, cluster, new)


def _was_taken_over(item: Object) -> bool:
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


async def is_as_applied(spec: Any, old: Object) -> bool:
    """Whether the spec equals the deployed one. False if the object has the `FORCE` annotation."""
    if FORCE in annotations_of(old) or spec is None:
        return False
    applied, wanted = applied_spec(old), await resolved(spec)
    if not (isinstance(applied, Mapping) and isinstance(wanted, Mapping)):
        return False
    return not (any(drifted_fields(wanted, old.get("spec"))) or changed_keys(applied, wanted))


def drifted_fields(applied: Any, live: Any, path: str = "") -> Iterator[str]:
    """Yields the fields of `applied` that `live` does not have. Gained defaults do not count."""
    if isinstance(applied, Opaque) or isinstance(live, Opaque) or applied in (None, {}, []):
        return
    if isinstance(applied, Mapping) and isinstance(live, Mapping):
        for key, value in applied.items():
            yield from drifted_fields(value, live.get(key), f"{path}.{key}".lstrip("."))
    elif isinstance(applied, list) and isinstance(live, list) and len(applied) == len(live):
        if any(any(drifted_fields(a, b, path)) for a, b in zip(applied, live, strict=True)):
            yield path
    elif applied != live:
        yield path


def without_new_instructions(old: Object, props: Object) -> dict[str, Any]:
    """Leaves out the `pulumi.com` annotations that the deployed object lacks.

    Pulumi would update the object only to add them, which could fail or undo someone's edit.
    """
    metadata = dict(props["metadata"])
    annotations = metadata.pop("annotations", None) or {}
    new = {FORCE, WAIT_FOR, WAIT_SECONDS} - annotations_of(old).keys()
    if kept := {key: value for key, value in annotations.items() if key not in new}:
        metadata["annotations"] = kept
    return {**props, "metadata": metadata}
