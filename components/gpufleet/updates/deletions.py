"""Finds Kubernetes objects that an update would delete although something still needs them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from gpufleet.cluster.client import path_of
from gpufleet.core.kube.objects import name_of
from gpufleet.core.rules.update_rules import OBJECT_IN_USE, OBJECT_REPLACED
from gpufleet.updates.engine import is_created_anew, resolved
from gpufleet.updates.guard import Declared, Guard
from gpufleet.updates.ownership import is_deleted_with, unretained_namespaces
from gpufleet.updates.state import HELM_RELEASE, Deployed

if TYPE_CHECKING:
    from gpufleet.updates.cluster import ClusterWatch

_HOLD_GPU_WORK = ("Namespace", "InputManifest", "NodePool", "EC2NodeClass", "ClusterPolicy")


def _paths(children: Iterable[Declared]) -> dict[str, Declared]:
    return {path_of(child.props): child for child in children if "kind" in child.props}


def _owned(objects: Iterable[Deployed]) -> Iterator[tuple[str, Deployed]]:
    """The resources that stand for a whole Kubernetes object, each with its path."""
    for it in objects:
        if it.is_whole_object:
            yield path_of(it.outputs), it


async def check_before(guard: Guard, cluster: "ClusterWatch") -> None:
    declared = _paths(guard.children)
    await _check_other_components(guard, cluster, declared)
    if not guard.old:
        return
    staying = () if cluster.is_replaced else declared
    leaving = (it for path, it in _owned(cluster.deployed_objects) if path not in staying)
    for finding in unretained_namespaces(guard.old, leaving):
        guard.add(finding)
    if guard.state.retains_release_of(guard.old) and not cluster.is_another:
        await _check_release_stays(guard, guard.old)


async def _check_release_stays(guard: Guard, old: Deployed) -> None:
    before = guard.state.child(old, HELM_RELEASE, "release")
    now = next((it.props for it in guard.children if it.type == HELM_RELEASE), before)
    first_step = "Turn retain_on_delete off" if old.is_retained else "Change nothing"
    for key, setting in (("namespace", "namespace"), ("name", "release_name")):
        if isinstance(before.get(key), str) and await resolved(now[key]) != before[key]:
            message = (
                "The old Helm release would be retained, and keep the new one from installing."
            )
            fix = f"{first_step} in one update, and change {setting} in the next."
            guard.found(OBJECT_REPLACED, setting, message, fix)


async def _check_other_components(
    guard: Guard, cluster: "ClusterWatch", declared: dict[str, Declared]
) -> None:
    """A component that leaves takes its objects with it, after this one has begun to use them."""
    state = guard.state
    new = declared.keys() - dict(_owned(cluster.deployed_objects)).keys()
    if not any(path in new for path, _ in _owned(state.resources if new else ())):
        return
    types = {it.type for it in state.resources if it.type.startswith("gpufleet:")} - {guard.token}
    for old in await guard.update.unclaimed(*types):
        needed = (it for path, it in _owned(state.children(old)) if path in new)
        shared = [it for it in needed if is_deleted_with(old, it)]
        if shared and await cluster.may_be_in(old):
            what = f"{shared[0].outputs['kind']} {name_of(shared[0].outputs)}"
            message = f"Removing {old.name!r} would delete the {what}, which {guard.name!r} needs."
            fix = f"Remove {old.name!r} in one update, and add {guard.name!r} in the next."
            guard.found(OBJECT_IN_USE, "name", message, fix)


async def check_secrets(guard: Guard, cluster: "ClusterWatch") -> None:
    """Pulumi deletes only at the end of an update, so this may wait for the other children."""
    declared = (it.props for it in guard.children if it.props.get("kind") == "Secret")
    deployed = (it.outputs for it in cluster.deployed_objects if it.outputs.get("kind") == "Secret")
    leaving = {*map(name_of, deployed)} - {*map(name_of, declared)}
    if not (leaving and guard.old) or guard.old.is_retained:
        return
    inputs = await resolved([dict(child.props) for child in guard.children])
    for name in sorted(leaving.intersection(_secrets_named_in(inputs))):
        message = f"gpufleet made the Secret {name} and would now delete it, but it is still named."
        fix = "Copy the Secret to another name, and give that name."
        guard.found(OBJECT_IN_USE, "secret", message, fix)


def _secrets_named_in(value: Any, path: str = "") -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _secrets_named_in(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from _secrets_named_in(item, path)
    elif isinstance(value, str) and "secret" in path.lower():
        yield value


async def check_replacements(guard: Guard, cluster: "ClusterWatch") -> None:
    """Catches what has no check of its own, such as `--replace` on a provider."""
    deployed = dict(_owned(cluster.deployed_objects))
    for path, child in _paths(guard.children).items():
        kind = child.props["kind"]
        is_deployed = path in deployed and kind in _HOLD_GPU_WORK
        # With --refresh, Pulumi also creates anew an object that someone has deleted.
        if is_deployed and await is_created_anew(child.resource) and await cluster.has(path):
            what = f"{kind} {name_of(child.props)}"
            message = f"Pulumi would replace the {what}, which GPU work depends on."
            guard.found(OBJECT_REPLACED, "opts", message)
