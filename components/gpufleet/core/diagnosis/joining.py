"""Whether a pool's GPUs would work under what a cluster runs now, before it has a node there."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpufleet.core import rules
from gpufleet.core.catalog.platforms import Layer
from gpufleet.core.chart.placement import Node, registers_as_gpu_node
from gpufleet.core.chart.plugin_config import PluginConfig
from gpufleet.core.diagnosis.evidence import Running
from gpufleet.core.diagnosis.live_values import live_values
from gpufleet.core.diagnosis.pods import DRA_ROLE, NFD_ROLE
from gpufleet.core.diagnosis.snapshot import Snapshot
from gpufleet.core.findings import Finding, Severity
from gpufleet.core.kube import labels
from gpufleet.core.kube.taints import untolerated
from gpufleet.core.pools.claims import DEVICE_PLUGIN, DRA
from gpufleet.core.pools.pool import Agent, Pool
from gpufleet.core.text import listed
from gpufleet.core.values import lookup, mappings_in

# Kubernetes, the clouds and the discovery tools label a node under these domains.
_AUTOMATIC_DOMAINS = (
    *("kubernetes.io", "nvidia.com", "karpenter.sh"),
    *("amazonaws.com", "k8s.aws", "google.com", "azure.com"),
)
_HOOK_MISSING = "cdi-hook-missing"
_IN_THE_IMAGE_OF = {
    Agent.COS_INSTALLER: "cos-nvidia-installer",
    Agent.EFA_PLUGIN: "efa-k8s-device-plugin",
    Agent.GIB_INSTALLER: "nccl-plugin-gib",
}


class Obstacle(NamedTuple):
    reason: str
    is_certain: bool = True


def is_served_at_all(pool: Pool, snapshot: Snapshot) -> bool:
    """Whether the cluster has an operator, or a standalone plugin that could be enough."""
    if snapshot.policy or snapshot.gpu_clusters:
        return True
    needs_only_plugin = pool.released_layers == [Layer.DEVICE_PLUGIN] and pool.runs_containers
    return not pool.released_layers or (needs_only_plugin and bool(_plugins(snapshot)))


def obstacles(pool: Pool, snapshot: Snapshot) -> list[Obstacle]:
    """Returns every reason why the pool's GPUs would not work as it describes them."""
    has_operator = snapshot.policy or snapshot.gpu_clusters
    found = _under_operator(pool, snapshot) if has_operator else _under_plugin(pool, snapshot)
    return [*dict.fromkeys([*found, *_missing_agents(pool, snapshot)])]


def _under_operator(pool: Pool, snapshot: Snapshot) -> Iterator[Obstacle]:
    values = live_values(snapshot)
    drivers = [{**it, "kind": "NVIDIADriver"} for it in snapshot.drivers]
    alone, joined = (rules.Subject(values, it, drivers, is_policy=True) for it in ([], [pool]))
    known = {(it.rule, it.key) for it in rules.check(alone, rules.NOT_FOR_LIVE_VALUES)}
    (site,) = joined.sites
    selectors = (it["spec"].get("nodeSelector") for it in snapshot.drivers)
    may_get_driver = any(_may_match(it, pool) for it in selectors) and not site.operand("driver")

    def is_certain(finding: Finding) -> bool:
        if finding.key == "migManager.enabled" and pool.sharing.mig:
            return True  # The hosts of a pool component cut no slices themselves.
        is_open = may_get_driver and finding.key == "driver.nvidiaDriverCRD"
        is_unread = finding.rule == "sharing-overridden" and "configmaps" in snapshot.unread_kinds
        return finding.severity is Severity.ERROR and not (is_open or is_unread)

    for it in rules.check(joined, rules.NOT_FOR_LIVE_VALUES):
        # The other warnings are for whoever owns the operator.
        stops_gpus = rules.RULES[it.rule].severity is Severity.ERROR or it.rule == _HOOK_MISSING
        if stops_gpus and (it.pool == pool.name or (it.rule, it.key) not in known):
            yield Obstacle(f"[{it.rule}] {it.message}", is_certain(it))
    if pool.allocation not in (None, DRA if values.uses_dra else DEVICE_PLUGIN):
        yield Obstacle(f"The operator does not hand GPUs out as its allocation, {pool.allocation}.")
    workers = _with_role(snapshot, NFD_ROLE)
    if workers and not (values.on("nfd.enabled") or registers_as_gpu_node(site.node)):
        yield from _unreached(pool, workers, "NFD worker")
    installed = (site.operators_driver or {}).get("version")
    if pool.driver_version and installed and not pool.driver_version.startswith(str(installed)):
        reason = f"It would get the driver {installed}, and not its driver_version."
        yield Obstacle(reason, is_certain=False)


def _under_plugin(pool: Pool, snapshot: Snapshot) -> Iterator[Obstacle]:
    if not pool.released_layers:
        return
    yield from _unreached(pool, _plugins(snapshot), "device plugin")
    sharing = pool.sharing
    if sharing.mig:
        yield Obstacle(f"Only the operator can give it {sharing}.")
    elif sharing.method:
        text = (snapshot.plugin_config or {}).get(pool.plugin_entry)
        if not (text and PluginConfig(text).resources(sharing.method)):
            reason = f"The plugin's ConfigMap has no entry {pool.plugin_entry!r} for its sharing."
            yield Obstacle(reason, "configmaps" not in snapshot.unread_kinds)


def _missing_agents(pool: Pool, snapshot: Snapshot) -> Iterator[Obstacle]:
    daemonsets = [*map(Running.of, (*snapshot.daemonsets, *snapshot.other_daemonsets))]
    for agent in pool.agents:
        yield from _unreached(pool, _with_image(daemonsets, _IN_THE_IMAGE_OF[agent]), agent)


def _with_role(snapshot: Snapshot, *roles: str) -> list[Running]:
    return [it for it in map(Running.of, snapshot.daemonsets) if it.role in roles]


def _plugins(snapshot: Snapshot) -> list[Running]:
    return _with_role(snapshot, "device-plugin", DRA_ROLE)


def _with_image(daemonsets: Sequence[Running], name: str) -> list[Running]:
    def images(it: Running) -> Iterator[str]:
        for kind in ("initContainers", "containers"):
            yield from (str(lookup(item, "image")) for item in mappings_in(it.pod_spec.get(kind)))

    return [it for it in daemonsets if any(name in image for image in images(it))]


def _unreached(pool: Pool, candidates: Sequence[Running], what: str) -> Iterator[Obstacle]:
    """Yields an obstacle unless one of these DaemonSets may run on the pool's nodes."""
    node = Node.of(pool)
    selecting = [
        it
        for it in candidates
        if _may_match(it.pod_spec.get("nodeSelector"), pool)
        and node.is_admitted_by(it.pod_spec.get("affinity")) is not False
    ]
    blocking = [untolerated(pool.taints, it.tolerations) for it in selecting]
    if not selecting:
        yield Obstacle(f"No {what} selects its nodes.")
    elif all(blocking):
        yield Obstacle(f"The {what} {selecting[0]} does not tolerate {listed(blocking[0])}.")


def _may_match(selector: dict[str, str] | None, pool: Pool) -> bool:
    """Whether a new node of the pool may have these labels, counting those that it gets unasked."""
    known = Node.of(pool).known_labels

    def may_have(key: str, value: str) -> bool:
        if key in labels.INSTANCE_TYPES and pool.machine_types:
            return value in pool.machine_types
        is_automatic = key.rpartition("/")[0].endswith(_AUTOMATIC_DOMAINS)
        is_open = is_automatic and key not in pool.platform.pool_labels
        return known[key] == value if key in known else is_open

    return all(may_have(key, value) for key, value in (selector or {}).items())
