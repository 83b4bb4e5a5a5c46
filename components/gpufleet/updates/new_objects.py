"""Decides what happens when an object that Pulumi is about to create is in the cluster already.

The provider fails to create such an object unless it has `upsertExistingObjects`, and a preview
hides that failure. So each one is either reported here, or let through by that setting.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pulumi

from gpufleet.cluster.client import path_of
from gpufleet.core.kube.objects import Object, labels_of, name_of
from gpufleet.core.rules.update_rules import ALREADY_EXISTS, NAMESPACE_NOT_OURS
from gpufleet.updates.guard import Declared, Guard
from gpufleet.updates.state import KUBERNETES_PROVIDER

if TYPE_CHECKING:
    from gpufleet.updates.cluster import ClusterWatch

_UPSERT = "upsertExistingObjects"
_JUDGED_BY_THE_PREFLIGHT = ("Subscription", "ClusterPolicy")


async def check(guard: Guard, cluster: "ClusterWatch", new: Sequence[Declared]) -> None:
    """:param new: The children that the state lacks."""
    if not new:
        # The setting matters only when something is created, so it is not worth an update.
        if guard.state.child(guard.old, KUBERNETES_PROVIDER, "cluster").get(_UPSERT) == "true":
            _let_own_provider_upsert(guard)
        return
    live = await cluster.read(lambda reader: [reader.get(path_of(it.props)) for it in new])
    if live is None:
        return
    existing = [(child, item) for child, item in zip(new, live, strict=True) if item]
    if any(_is_someone_elses_on_openshift(child, item) for child, item in existing):
        return  # OpenShift's preflight refuses that, with better advice.
    can_upsert = await cluster.can_upsert()
    for child, item in existing:
        if child.props["kind"] == "Namespace":
            _report_namespace(guard, child, item, can_upsert=can_upsert)
        else:
            _report_object(guard, child, can_upsert=can_upsert)
    # What the component depends on may create the namespace in this very update.
    may_appear = guard.depends_on is not None and any(it.props["kind"] == "Namespace" for it in new)
    if existing or may_appear:
        _let_own_provider_upsert(guard)


def _is_someone_elses_on_openshift(child: Declared, live: Object) -> bool:
    marks = {key for key in labels_of(child.props) if key.startswith("gpufleet.io/")}
    return child.props["kind"] in _JUDGED_BY_THE_PREFLIGHT and not marks <= labels_of(live).keys()


def _report_namespace(guard: Guard, child: Declared, live: Object, *, can_upsert: bool) -> None:
    exists = f"The namespace {name_of(live)} exists already"
    has_setting = child.name == f"{guard.name}-namespace"
    if not can_upsert:
        fix = None if has_setting else "Give your provider upsert_existing_objects=True."
        message = f"{exists}, and your provider would fail to create it."
        guard.found(NAMESPACE_NOT_OURS, "namespace", message, fix)
    elif has_setting and not labels_of(child.props).items() <= labels_of(live).items():
        message = f"{exists}. gpufleet labels it privileged, and pulumi destroy leaves that label."
        guard.found(NAMESPACE_NOT_OURS, "namespace", message, is_certain=False)


def _report_object(guard: Guard, child: Declared, *, can_upsert: bool) -> None:
    what = f"{child.props['kind']} {name_of(child.props)}"
    message = f"The cluster has the {what} already, and this stack did not deploy it."
    also = "" if can_upsert else ", and give your provider upsert_existing_objects=True,"
    fix = (
        "If another stack manages it, make your change there. If a killed update of this stack "
        f"left it, waive this rule{also} for one update. The stack then takes it over."
    )
    guard.found(ALREADY_EXISTS, "name", message, fix)


def _let_own_provider_upsert(guard: Guard) -> None:
    def adjust(args: pulumi.ResourceTransformArgs) -> None:
        args.props = {**args.props, _UPSERT: "true"}

    guard.adjustments[f"{guard.name}-cluster"].append(adjust)
