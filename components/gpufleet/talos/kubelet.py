"""Stops a stale base configuration from putting an older kubelet back on a running node."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from gpufleet.core import yaml_text
from gpufleet.core.diagnosis.detection import kubernetes_of
from gpufleet.core.kube.objects import Object, name_of
from gpufleet.core.rules.component_warnings import KUBELET_DOWNGRADED
from gpufleet.core.values import lookup, mappings_in
from gpufleet.core.versions import version_in
from gpufleet.updates.engine import PATIENCE_SECONDS, resolved
from gpufleet.updates.guard import Guard

APPLY = "talos:machine/configurationApply:ConfigurationApply"


async def check_kubelets(guard: Guard, nodes: Sequence[Any], patches: Sequence[str]) -> None:
    """The Talos provider never reads a node, so this asks Kubernetes what each one runs."""
    live = await _live_nodes(guard)
    for node in await resolved(list(nodes)) if live else ():
        base, name = node["base_configuration"], node["name"] or node["address"]
        found = next((it for it in live if node["address"] in _addresses(it)), None)
        running, named = version_in(found and kubernetes_of(found)), version_in(_kubelet_tag(base))
        if not (running and named and named < running):
            continue
        applied = guard.state.child(guard.old, APPLY, name)
        deployed = (applied.get("machineConfigurationInput"), applied.get("configPatches"))
        is_applied = deployed != (base, patches)
        message = (
            f"{'This update' if is_applied else 'The next change to the patches'} would take the "
            f"kubelet of {name} from v{running} back to v{named}, which its base_configuration "
            "names."
        )
        fix = f"Bring that configuration up to date, with v{running} in machine.kubelet.image."
        guard.found(KUBELET_DOWNGRADED, "nodes", message, fix, is_certain=is_applied)


async def _live_nodes(guard: Guard) -> list[Object]:
    """Only a release that serves the pool knows the way to its cluster."""
    if not guard.is_live:
        return []
    await guard.update.let_it_run()
    serving = (it for it in guard.update.guards if any(m is guard.component for m in it.members))
    if not (cluster := next((it.cluster for it in serving), None)):
        return []
    # The release's kubeconfig may itself wait for this pool.
    await asyncio.wait([asyncio.ensure_future(cluster.find_route())], timeout=PATIENCE_SECONDS)
    return await cluster.read(lambda reader: list(reader.items("/api/v1/nodes"))) or []


def _addresses(node: Mapping[str, Any]) -> list[Any]:
    reported = mappings_in(lookup(node, "status.addresses"))
    return [name_of(node), *(it.get("address") for it in reported)]


def _kubelet_tag(base: object) -> str:
    try:
        documents = yaml_text.load_all(base) if isinstance(base, str) else []
    except yaml.YAMLError:
        return ""  # The apply reports that.
    images = (lookup(document, "machine.kubelet.image") for document in documents)
    reference = str(next(filter(None, images), "")).partition("@")[0]
    return reference.rpartition("/")[2].partition(":")[2]
