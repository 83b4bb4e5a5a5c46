"""Keeps a component off other people's Kubernetes objects, and in charge of its own."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import pulumi

from gpufleet.base.config_secrets import concealed
from gpufleet.base.kubernetes_object import FORCE, WAIT_FOR, WAIT_SECONDS
from gpufleet.cluster.client import path_of
from gpufleet.core.kube.objects import Object, annotated, annotations_of, name_of
from gpufleet.core.plan.release_impact import changed_keys
from gpufleet.core.values import Opaque, merge
from gpufleet.updates import new_objects
from gpufleet.updates.engine import resolved
from gpufleet.updates.guard import Adjustment, Declared, Guard
from gpufleet.updates.ownership import was_taken_over
from gpufleet.updates.state import RETAINED_PATHS, applied_spec

if TYPE_CHECKING:
    from gpufleet.updates.cluster import ClusterWatch

_FORCED_KINDS = ("NVIDIADriver", "ClusterPolicy", "NodePool", "EC2NodeClass")
"""People patch these by hand, after which an apply that is not forced fails."""


async def check(guard: Guard, cluster: "ClusterWatch") -> None:
    deployed = [] if cluster.is_another else cluster.deployed_objects
    by_path = {path_of(it.outputs): it.outputs for it in deployed if "metadata" in it.outputs}
    is_state_known = await guard.update.state is not None
    new = []
    for child in guard.children:
        if "kind" not in child.props or child.type.endswith("Patch"):
            continue
        kind, path = child.props["kind"], path_of(child.props)
        old, former_spec = by_path.get(path), guard.former_specs.get(child.name)
        spec = None if child.name in guard.built_on_siblings else child.props.get("spec")
        adjustment: Adjustment | None = None
        if kind == "Namespace":
            guard.record.setdefault(RETAINED_PATHS, []).append(path)
        elif kind == "RuntimeClass" and (not is_state_known or (old and was_taken_over(old))):
            guard.record.setdefault(RETAINED_PATHS, []).append(path)
            adjustment = retain
        elif kind == "RuntimeClass" and not old and await _leaves_theirs(cluster, child, by_path):
            adjustment = partial(_rename, _spare_name(child))
            child = child._replace(props=_with_spare_name(child))
        elif old is not None and await _is_unchanged(spec, old):
            adjustment = partial(_withhold_new_instructions, old)
        elif old is not None and await _is_unchanged(former_spec, old):
            adjustment = partial(_with_spec, former_spec)
        elif kind in _FORCED_KINDS:
            adjustment = _force
        if adjustment:
            guard.adjustments[child.name].append(adjustment)
        if is_state_known and path_of(child.props) not in by_path:
            new.append(child)
    await new_objects.check(guard, cluster, new)


async def _leaves_theirs(
    cluster: "ClusterWatch", child: Declared, deployed: Mapping[str, Object]
) -> bool:
    """A declared object cannot be withdrawn, so ours takes a spare name while theirs exists."""
    is_there = await cluster.has(path_of(child.props))
    return path_of(_with_spare_name(child)) in deployed if is_there is None else is_there


def _spare_name(child: Declared) -> str:
    return f"gpufleet-{name_of(child.props)}"


def _with_spare_name(child: Declared) -> Object:
    return merge(child.props, {"metadata": {"name": _spare_name(child)}})


async def _is_unchanged(spec: Any, old: Object) -> bool:
    """False too for an object that has our instructions already, and so must keep them."""
    if FORCE in annotations_of(old) or spec is None:
        return False
    applied = applied_spec(old)
    wanted = await resolved(spec)
    if not (isinstance(applied, Mapping) and isinstance(wanted, Mapping)):
        return False
    return not (any(drifted_fields(wanted, old.get("spec"))) or changed_keys(applied, wanted))


def drifted_fields(applied: Any, live: Any, path: str = "") -> Iterator[str]:
    """The fields of `applied` that `live` does not have. Defaults that it gained do not count."""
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


def retain(args: pulumi.ResourceTransformArgs) -> None:
    args.opts.retain_on_delete = True


def _with_spec(spec: Any, args: pulumi.ResourceTransformArgs) -> None:
    args.props = {**args.props, "spec": concealed(spec)}


def _rename(name: str, args: pulumi.ResourceTransformArgs) -> None:
    args.props = merge(args.props, {"metadata": {"name": name}})


def _force(args: pulumi.ResourceTransformArgs) -> None:
    args.props = annotated(args.props, {FORCE: "true"})


def _withhold_new_instructions(old: Object, args: pulumi.ResourceTransformArgs) -> None:
    """Adding one is an update, which alone must neither undo someone's edit nor fail."""
    metadata: dict[str, Any] = dict(cast(Any, args.props)["metadata"])
    annotations = metadata.pop("annotations", None) or {}
    new = {FORCE, WAIT_FOR, WAIT_SECONDS} - annotations_of(old).keys()
    if kept := {key: value for key, value in annotations.items() if key not in new}:
        metadata["annotations"] = kept
    args.props = {**args.props, "metadata": metadata}
