"""Finds Kubernetes objects that an update would delete although something still needs them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from gpufleet.cluster.client import path_of
from gpufleet.core import kinds
from gpufleet.core.deployed.state import HELM_RELEASE, Deployed, Resource
from gpufleet.core.findings import Finding
from gpufleet.core.kube.objects import name_of
from gpufleet.core.rules.base import error_rule
from gpufleet.engine.checks import Case, Results, resolved
from gpufleet.safeguards.children import OBJECT_REPLACED
from gpufleet.safeguards.identity import may_be_in, standing_of

OBJECT_IN_USE = error_rule("object-in-use", on=kinds.COMPONENTS, pools=True)(
    "The update would delete a namespace or a Secret that something else still needs.",
    "Take the steps that the finding gives.",
)


def is_deleted_with(component: Deployed, child: Resource) -> bool:
    """Whether Pulumi deletes this child's Kubernetes object when the child leaves the program."""
    if not child.is_whole_object or component.is_retained:
        return False
    return path_of(child.outputs) not in component.retained_paths


def unretained_namespaces(component: Deployed, leaving: Iterable[Resource]) -> Iterator[Finding]:
    """Reports a namespace that would go, because no update has marked it as retained yet."""
    for it in leaving:
        if it.type.endswith(":Namespace") and is_deleted_with(component, it):
            message = (
                f"This would delete the namespace {name_of(it.outputs)}, and all that is in it."
            )
            fix = "Undo the edit and run pulumi up once, which protects it. Then redo the edit."
            yield OBJECT_IN_USE.finding("namespace", message, fix)


def _by_path(resources: Iterable[Resource]) -> dict[str, Resource]:
    return {path_of(it.outputs): it for it in resources if it.is_whole_object}


async def check_deletions(case: Case) -> Results:
    standing, old = await standing_of(case), case.old
    if not standing.is_settled:
        return
    declared = {path_of(child.props) for child in case.children if "kind" in child.props}
    deployed = _by_path(standing.objects)
    yield _taken_by_others(case, declared - deployed.keys())
    if not old:
        return
    leaving = (it for path, it in deployed.items() if standing.is_replaced or path not in declared)
    yield unretained_namespaces(old, leaving)
    if not old.retains_release or standing.is_elsewhere:
        return
    before = old.child(HELM_RELEASE, "release")
    now = next((it.props for it in case.children if it.type == HELM_RELEASE), before)
    first_step = "Turn retain_on_delete off" if old.is_retained else "Change nothing"
    message = "The old Helm release would be retained, and keep the new one from installing."
    for key, setting in (("namespace", "namespace"), ("name", "release_name")):
        if isinstance(before.get(key), str) and await resolved(now[key]) != before[key]:
            fix = f"{first_step} in one update, and change {setting} in the next."
            yield OBJECT_REPLACED.finding(setting, message, fix)


async def _taken_by_others(case: Case, new: set[str]) -> Results:
    """Reports an object that this component starts to use, and that a removed one would delete."""
    others = [it for it in case.state.components if it.kind != case.kind] if new else []
    holders = {it.kind for it in others if new & _by_path(it.children).keys()}
    for old in await case.run.removed(*holders):
        needed = (it for path, it in _by_path(old.children).items() if path in new)
        shared = [it for it in needed if is_deleted_with(old, it)]
        if shared and await may_be_in(case, old):
            what = f"{shared[0].outputs['kind']} {name_of(shared[0].outputs)}"
            message = f"Removing {old.name!r} would delete the {what}, which {case.name!r} needs."
            fix = f"Remove {old.name!r} in one update, and add {case.name!r} in the next."
            yield OBJECT_IN_USE.finding("name", message, fix)


async def check_secrets(case: Case) -> Results:
    """Reports a Secret that gpufleet made and would now delete, while a child still names it."""
    if not case.old or case.old.is_retained or case.run.errors:
        return
    declared = (it.props for it in case.children if it.props.get("kind") == "Secret")
    deployed = (it.outputs for it in case.old.objects if it.outputs.get("kind") == "Secret")
    if leaving := {*map(name_of, deployed)} - {*map(name_of, declared)}:
        inputs = await resolved([dict(child.props) for child in case.children])
        for name in sorted(leaving.intersection(_secrets_named_in(inputs))):
            message = (
                f"gpufleet made the Secret {name} and would now delete it, but it is still named."
            )
            fix = "Copy the Secret to another name, and give that name."
            yield OBJECT_IN_USE.finding("secret", message, fix)


def _secrets_named_in(value: Any, path: str = "") -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _secrets_named_in(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from _secrets_named_in(item, path)
    elif isinstance(value, str) and "secret" in path.lower():
        yield value
