"""What `auto` learns about a pool from the live cluster: its nodes' taints and OS."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gpufleet.cluster.client import Forbidden, Reader
from gpufleet.core import kinds
from gpufleet.core.diagnosis import detection
from gpufleet.core.findings import Finding
from gpufleet.core.kube.labels import GPU_PRESENT
from gpufleet.core.kube.objects import (
    CLUSTER_POLICIES,
    NVIDIA_DRIVERS,
    Object,
    labels_of,
    name_of,
    policy_in_force,
)
from gpufleet.core.kube.taints import CLOUD_EFFECTS, GPU_TAINT, Taint, tolerating, untolerated
from gpufleet.core.plan.driver_objects import driver_name
from gpufleet.core.pools.pool import Pool
from gpufleet.core.rules.base import warning_rule
from gpufleet.core.text import listed
from gpufleet.core.values import lookup, mappings_in

NODE_TAINT_UNDECLARED = warning_rule("node-taint-undeclared", on=[kinds.ADAPTER], pools=True)(
    "GpuPolicyAdapter found a taint on the Nodes that the running operator does not tolerate. It "
    "takes taints from the Nodes only for a first install, because a new toleration restarts the "
    "operator's pods on every GPU node.",
    "Add the taint to the pool's `taints`.",
)

_TOLERATIONS = "daemonsets.tolerations"
_CONTROL_PLANE = "node-role.kubernetes.io/control-plane"


class Observed(NamedTuple):
    nodes: Sequence[Object]
    policy: Object | None = None
    drivers: Sequence[Object] = ()
    is_partial: bool = False
    """Only the Nodes could be read, so it is not known whether an operator runs."""

    @classmethod
    def read(cls, cluster: Reader) -> "Observed":
        nodes = list(cluster.items("/api/v1/nodes", required=True))
        try:
            policy = policy_in_force(cluster.items(CLUSTER_POLICIES))
            return cls(nodes, policy, list(cluster.items(NVIDIA_DRIVERS)) if policy else ())
        except Forbidden:
            return cls(nodes, is_partial=True)

    def settings_of(self, pool: Pool, values: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the pool's `os` and `taints`, as far as the cluster shows them."""
        if self.is_partial:
            return {}
        # A pool that has no node now is more likely to run the others' OS than the default one.
        nodes = self._nodes_of(pool) or self._likely_gpu_nodes()
        known = filter(detection.has_gpu, nodes) if self.policy else nodes
        systems = {detection.os_of(node) for node in known} - {""}
        taints = self._taints_on(pool) if self.policy is None else self._taints_kept(pool, values)
        found = {"os": systems.pop() if len(systems) == 1 else None, "taints": [*map(str, taints)]}
        return {key: value for key, value in found.items() if value}

    def warnings_about(self, pool: Pool, values: Mapping[str, Any]) -> Iterator[Finding]:
        tolerations = tolerating(pool.tolerated_taints, [GPU_TAINT.toleration])
        if not self._own_driver(pool):
            tolerations += mappings_in(lookup(values, _TOLERATIONS))
        if taints := [str(taint) for taint in untolerated(self._taints_on(pool), tolerations)]:
            message = (
                f"Nodes that may belong to pool {pool.name!r} have {listed(taints)}, which the "
                "pool lacks. The operator's pods may not reach them."
            )
            settings = f"node_selector {pool.node_selector} and taints {taints}"
            fix = f"If they have GPUs, give pools.{pool.name} the {settings}."
            yield NODE_TAINT_UNDECLARED.finding("pools", message, fix, pool.name)

    def _nodes_of(self, pool: Pool) -> list[Object]:
        if pool.node_selector != {GPU_PRESENT: "true"}:
            return [n for n in self.nodes if pool.node_selector.items() <= labels_of(n).items()]
        return self._likely_gpu_nodes()

    def _likely_gpu_nodes(self) -> list[Object]:
        # Until NFD has seen a node, nothing says that it has a GPU. So any worker may have one.
        workers = [node for node in self.nodes if _CONTROL_PLANE not in labels_of(node)]
        return [*filter(detection.has_gpu, self.nodes)] or workers or list(self.nodes)

    def _taints_on(self, pool: Pool) -> list[Taint]:
        """Returns the taints on the pool's nodes. A pool takes one for each key and effect."""
        taints = sorted(it for node in self._nodes_of(pool) for it in detection.taints_of(node))
        return [*{(taint.key, taint.effect): taint for taint in taints}.values()]

    def _own_driver(self, pool: Pool) -> Object | None:
        return next((it for it in self.drivers if name_of(it) == driver_name(pool)), None)

    def _taints_kept(self, pool: Pool, values: Mapping[str, Any]) -> list[Taint]:
        """Returns the taints that keep the operator's tolerations the same, so no pod restarts."""
        if driver := self._own_driver(pool):
            tolerations = mappings_in(lookup(driver, "spec.tolerations"))
        elif lookup(values, _TOLERATIONS) is None:
            tolerations = mappings_in(lookup(self.policy, f"spec.{_TOLERATIONS}"))
        else:
            return []
        present = [t for t in self._taints_on(pool) if not untolerated([t], tolerations)]
        # A taint's nodes may be gone for now, as in a pool that scales to zero.
        keyed = (it for it in tolerations if it.get("key") and it.get("effect") in CLOUD_EFFECTS)
        earlier = [Taint(it["key"], "", it["effect"]) for it in keyed]
        lacking = untolerated(earlier, tolerating(present, [GPU_TAINT.toleration]))
        return [*dict.fromkeys(present + lacking)]
