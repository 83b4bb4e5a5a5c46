"""Reads a state from the engine, from `pulumi stack export` or from an earlier plan.

Each released format is converted here, once, so that no check has to ask which one it was given.
Format 1 saved no record, and neither does a first update that fails. For those, a component is
rebuilt from its children.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from gpufleet.core import kinds
from gpufleet.core.chart import cluster_policy
from gpufleet.core.chart.lines import CHART_NAME
from gpufleet.core.deployed import records
from gpufleet.core.deployed.state import (
    HELM_RELEASE,
    KUBERNETES_PROVIDER,
    Deployed,
    DeployedRelease,
    Identity,
    Resource,
    State,
    applied_spec,
    is_healthy,
)
from gpufleet.core.plan.changes import changed_keys
from gpufleet.core.plan.release_impact import Installed
from gpufleet.core.values import (
    NOT_LOOKED_UP,
    SECRET,
    UNKNOWN,
    Opaque,
    from_pulumi,
    lookup,
    mappings_in,
)

_SIGNATURE, _SECRET = "4dabf18193072939515e22adb298388d", "1b47061264138c4ac30d75fd1eb44270"
_CHART_OF_FORMAT_1 = "v26.7.0"


def is_relevant(urn: str) -> bool:
    """Whether a check may need this resource. The rest of a large stack is not decoded."""
    return kinds.TOKEN_START in urn or KUBERNETES_PROVIDER in urn


def state_of(outputs_by_urn: Iterable[tuple[str, Any]]) -> State:
    return _converted([Resource(Identity.of(urn), it or {}, urn) for urn, it in outputs_by_urn])


def read_state(document: Any, stack: tuple[str, str] | None = None) -> State:
    """Reads the JSON of `pulumi stack export` or `gpufleet plan --json`. Raises ValueError.

    :param stack: The names of the stack and the project that the document must be about.
    """
    if any(it.get("severity") == "error" for it in mappings_in(lookup(document, "findings"))):
        raise ValueError("It is a plan that failed, so it does not list all its resources.")
    is_export = isinstance(lookup(document, "deployment"), Mapping)
    if not (is_export or (isinstance(lookup(document, "resources"), list) and "pools" in document)):
        raise ValueError(
            "It is the output of neither `gpufleet plan --json` nor `pulumi stack export`."
        )
    try:
        urns, state = _exported(document) if is_export else _planned(document)
        stacks = {tuple(urn.removeprefix("urn:pulumi:").split("::")[:2]) for urn in urns}
    except (LookupError, TypeError, ValueError, AttributeError):
        raise ValueError("One of its resources is malformed.") from None
    if stack and (others := stacks - {stack}):
        names = ("/".join(reversed(it)) for it in (min(others), stack))
        raise ValueError("It is about the stack {!r}, and not about {!r}.".format(*names))
    return state


def plain(value: Any, *, opens_secrets: bool = True) -> Any:
    """Decodes Pulumi's wire form. A secret that it cannot or must not open becomes Opaque."""
    if isinstance(value, dict) and value.get(_SIGNATURE) == _SECRET:
        if not (opens_secrets and value.keys() & {"plaintext", "value"}):
            return Opaque()
        return plain(json.loads(value["plaintext"]) if "plaintext" in value else value["value"])
    if isinstance(value, dict):
        return {key: plain(item, opens_secrets=opens_secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item, opens_secrets=opens_secrets) for item in value]
    is_placeholder = isinstance(value, str) and (
        value in (SECRET, UNKNOWN) or NOT_LOOKED_UP in value
    )
    return Opaque() if is_placeholder else from_pulumi(value)


def _exported(export: Mapping[str, Any]) -> tuple[list[str], State]:
    resources = mappings_in(export["deployment"].get("resources"))
    kept = (it for it in resources if is_relevant(it["urn"]) and not it.get("delete"))
    return [it["urn"] for it in resources], state_of((it["urn"], it.get("outputs")) for it in kept)


def _planned(plan: Mapping[str, Any]) -> tuple[list[str], State]:
    by_urn = plan.get("components", {})
    components = [Resource(Identity.of(urn), it or {}, urn) for urn, it in by_urn.items()]
    known = {(component.type, component.name) for component in components}
    # A plan has only inputs. For what is compared, they are what the outputs would be.
    planned = {(it["type"], it["name"]): it["inputs"] for it in plan["resources"]}
    others = [Resource(Identity(None, *key), it) for key, it in planned.items() if key not in known]
    state = _converted([*components, *others], [pool["name"] for pool in plan["pools"]])
    return [*by_urn], replace(state, is_simulated=True)


def _converted(encoded: Sequence[Resource], pool_names: Collection[str] = ()) -> State:
    """Returns the state. `pool_names` are all of the stack's pools, if the source lists them."""
    resources = [replace(it, outputs=_in_current_format(it)) for it in encoded]
    ours = {it: raw for it, raw in zip(resources, encoded, strict=True) if _is_ours(it)}
    children = _children_by_parent(resources, ours)
    components = [Deployed(it.identity, it.outputs, it.urn, tuple(children[it])) for it in ours]
    if sum(it.kind in kinds.RELEASES for it in components) != 1:
        pool_names = ()
    claudie = {child.name: it.name for it in components for child in it.children if _is_ours(child)}
    completed = (
        _completed(it, raw.outputs, claudie.get(it.name), pool_names)
        for it, raw in zip(components, ours.values(), strict=True)
    )
    return State(tuple(completed), tuple(it for it in resources if it.type == KUBERNETES_PROVIDER))


def _in_current_format(resource: Resource) -> Any:
    """Decodes outputs. Format 2 saved `protect_workloads` as false where it was not given."""
    outputs = plain(resource.outputs)
    if _is_ours(resource) and not lookup(outputs, (records.RECORD, records.FORMAT)):
        for pool in (outputs, *(lookup(outputs, (records.RECORD, "pools")) or {}).values()):
            if lookup(pool, "description.protect_workloads") is False:
                del pool["description"]["protect_workloads"]
    return outputs


def _is_ours(resource: Resource) -> bool:
    return resource.type.startswith(kinds.TOKEN_START)


def _children_by_parent(
    resources: Iterable[Resource], components: Iterable[Resource]
) -> dict[Resource, list[Resource]]:
    """Matches children to components by name, because a URN has only its parent's type."""
    by_name, children = defaultdict(list), defaultdict(list)
    for component in components:
        by_name[component.name].append(component)
    for child in resources:
        parts, above = child.name.split("-"), child.identity.parents
        # The child `gpu-b-release` belongs to `gpu-b`, and not to `gpu`. So the last one wins.
        found = (it for end in range(1, len(parts)) for it in by_name["-".join(parts[:end])])
        near = (it for it in found if above in (None, (*(it.identity.parents or ()), it.type)))
        parents = [*near]
        for parent in (it for it in parents if it.name == parents[-1].name):
            children[parent].append(child)
    return children


def _completed(
    component: Deployed, encoded: Mapping[str, Any], parent: str | None, pools: Collection[str]
) -> Deployed:
    record, pool = component.outputs.get(records.RECORD) or {}, None
    # The names of a Claudie cluster's pool components start with the cluster's name.
    cluster = parent if component.kind == kinds.CLAUDIE_POOL else None
    if component.kind in kinds.POOLS:
        pool = component.name.removeprefix(f"{cluster}-" if cluster else "")
        settings = lookup(encoded, f"{records.RECORD}.settings") or {}
        cluster = cluster or lookup(plain(settings.get(pool), opens_secrets=False), "cluster_name")
    is_retained = bool(record.get("is_retained"))
    # An update that fails keeps the old record, although it has lifted the option.
    release = _release(component, record, pools) if component.kind in kinds.RELEASES else None
    is_whole = is_healthy(component.child(HELM_RELEASE, "release"))
    is_whole = is_whole and not (release and release.unfinished)
    return replace(
        component,
        record=record,
        pool=pool,
        release=release,
        cluster_name=cluster if isinstance(cluster, str) else record.get("cluster_name"),
        is_retained=is_retained,
        retains_release=is_retained or (is_whole and bool(record.get(records.JUST_ADOPTED))),
        retained_paths=record.get(records.RETAINED_PATHS) or (),
    )


def _release(
    component: Deployed, record: Mapping[str, Any], pool_names: Collection[str]
) -> DeployedRelease | None:
    """Returns what a release component has installed, or None if the state shows nothing."""
    found = shown = shown_by_children(component, record.get("chart"))
    if has_record := "values" in record:
        found = records.confirmed(record, shown, record.get(records.UNCONFIRMED, ()))
    if not found:
        return None
    # An update that fails keeps the old record, although it may have changed some children.
    ahead = _drivers_ahead_of(record, component)
    is_policy_ahead = _is_ahead(record, component.policy)
    renamed: Collection[str] = ()
    if ahead:
        # A pool that was renamed has kept its selector, and lost the child of its former name.
        selectors = [lookup(spec, "nodeSelector") for spec in ahead.values()]
        gone = found["drivers"].keys() - component.drivers.keys()
        renamed = {it for it in gone if lookup(found["drivers"][it], "nodeSelector") in selectors}
        kept = {pool: it for pool, it in found["drivers"].items() if pool not in renamed}
        found = {**found, "drivers": kept | ahead}
    if is_policy_ahead:
        found = {**found, "values": shown["values"]}
    helm, is_hidden = component.child(HELM_RELEASE, "release"), isinstance(found["values"], Opaque)
    given = {it.name: found[it.name] for it in fields(Installed) if it.name in found}
    given |= {"values": {}} if is_hidden else {}
    given |= {"namespace": None} if isinstance(given["namespace"], Opaque) else {}
    named = (*given["drivers"], *(() if has_record else pool_names))
    pools: dict[str, Any] = {name: {} for name in named}
    pools |= {name: pool["description"] for name, pool in record.get("pools", {}).items()}
    pools = {name: pool for name, pool in pools.items() if name not in renamed}
    # The provider also keeps the inputs of an update that failed before it could save its record.
    revision = lookup(helm, "status.revision")
    is_in_step = is_healthy(helm) and record.get(records.REVISION, revision) == revision
    return DeployedRelease(
        **given,
        pools=pools,
        lists_every_pool=has_record or bool(pool_names),
        sent=helm.get("__inputs") if is_in_step or not has_record else None,
        is_policy=is_policy_ahead or not (has_record or helm),
        is_hidden=is_hidden,
        unfinished=[*(pools if is_policy_ahead or not is_in_step else ahead)],
    )


def _drivers_ahead_of(record: Mapping[str, Any], release: Deployed) -> dict[str, Any]:
    """Returns the spec of each NVIDIADriver that is newer than the record."""
    ahead = {}
    for pool, child in release.drivers.items():
        spec, recorded = applied_spec(child.outputs), lookup(record, ("drivers", pool))
        # An older record has no generations. Any other field may differ because of a transform.
        is_other_version = changed_keys(lookup(recorded, "version"), lookup(spec, "version"))
        is_older = records.GENERATIONS not in record
        is_changed = is_other_version if is_older else _is_ahead(record, child.outputs)
        if is_changed if recorded else "values" in record:
            ahead[pool] = spec
    return ahead


def _is_ahead(record: Mapping[str, Any], item: Mapping[str, Any]) -> bool:
    recorded = lookup(record, (records.GENERATIONS, str(lookup(item, "metadata.name"))))
    return bool(recorded and changed_keys(recorded, lookup(item, "metadata.generation")))


def shown_by_children(release: Deployed, chart: str | None) -> Mapping[str, Any]:
    """Returns a release's record, as far as its children show it."""
    drivers = {pool: applied_spec(child.outputs) for pool, child in release.drivers.items()}
    if helm := release.child(HELM_RELEASE, "release"):
        where = {key: helm[key] for key in ("name", "version", "namespace")}
        chart = chart or helm["name"]  # Format 1 named every release after its chart.
        return {**where, "chart": chart, "values": helm.get("values") or {}, "drivers": drivers}
    if policy := release.policy:
        values = cluster_policy.values_of(policy.get("__inputs") or policy)
        where = {"version": _CHART_OF_FORMAT_1, "namespace": release.outputs.get("namespace")}
        return {**where, "chart": CHART_NAME, "values": values, "drivers": drivers}
    return {}
