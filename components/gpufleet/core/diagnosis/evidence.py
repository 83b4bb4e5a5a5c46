"""Everything in a snapshot that bears on one GPU node."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from gpufleet.core import detection
from gpufleet.core.diagnosis.snapshot import (
    Object,
    Pod,
    Snapshot,
    name_of,
    namespace_of,
    required_terms,
    role_of,
)
from gpufleet.core.rules.base import Site
from gpufleet.core.taints import Taint, untolerated
from gpufleet.core.values import lookup, mappings_in

# Those without which no GPU is advertised, each before the ones that wait for it.
ESSENTIAL_ROLES = (
    "driver",
    "vfio-manager",
    "vgpu-manager",
    "container-toolkit",
    "vgpu-device-manager",
    "operator-validator",
    "sandbox-validator",
    "device-plugin",
    "sandbox-device-plugin",
)


class Running(NamedTuple):
    """A live DaemonSet."""

    namespace: str
    name: str
    role: str
    pod_spec: Object

    @classmethod
    def of(cls, daemonset: Object) -> "Running":
        name, spec = name_of(daemonset), lookup(daemonset, "spec.template.spec")
        return cls(namespace_of(daemonset), name, role_of(name) or "", spec)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    def selects(self, labels: Mapping[str, str]) -> bool:
        selector = self.pod_spec.get("nodeSelector") or {}
        if not selector.items() <= labels.items():
            return False
        terms = [
            mappings_in(term.get("matchExpressions")) for term in required_terms(self.pod_spec)
        ]
        return not terms or any(all(_holds(item, labels) for item in term) for term in terms)


def _holds(expression: Mapping[str, Any], labels: Mapping[str, str]) -> bool:
    value, values = labels.get(expression["key"]), expression.get("values") or ()
    outcomes = {
        "In": value in values,
        "NotIn": value not in values,
        "Exists": value is not None,
        "DoesNotExist": value is None,
    }
    return outcomes.get(expression["operator"], value is not None)


@dataclass
class Evidence:
    node: Object
    site: Site
    snapshot: Snapshot
    daemonsets: Sequence[Running]

    @property
    def name(self) -> str:
        return name_of(self.node)

    @cached_property
    def has_operator(self) -> bool:
        return bool(self.snapshot.policies)

    @cached_property
    def is_discovered(self) -> bool:
        return detection.is_discovered(self.node)

    @cached_property
    def advertised(self) -> list[str]:
        return detection.advertised_by(self.node)

    @cached_property
    def selecting(self) -> list[Running]:
        labels = detection.labels_of(self.node)
        return [item for item in self.daemonsets if item.selects(labels)]

    @property
    def pods(self) -> Sequence[Pod]:
        return self.snapshot.pods.get(self.name, ())

    @cached_property
    def roles(self) -> set[str]:
        """Of the DaemonSets that select it, and of the pods that it has."""
        return {item.role for item in self.selecting} | {pod.role for pod in self.pods}

    def blocking(self, daemonset: Running) -> list[Taint]:
        return untolerated(
            self.site.node.taints, mappings_in(daemonset.pod_spec.get("tolerations"))
        )

    @cached_property
    def podless(self) -> list[Running]:
        """DaemonSets that should have a pod here, and have none."""
        present = {(pod.namespace, pod.role) for pod in self.pods}
        return [
            item
            for item in self.selecting
            if (item.namespace, item.role) not in present and not self.blocking(item)
        ]

    def refusal_of(self, daemonset: Running) -> str:
        """What admission said, or else would say, of its pods. Empty if nothing."""
        snapshot, namespace = self.snapshot, daemonset.namespace
        if message := snapshot.refusals.get((namespace, daemonset.name)):
            return message
        # Events expire after an hour.
        settings = detection.labels_of(snapshot.namespaces.get(namespace, {}))
        level = settings.get("pod-security.kubernetes.io/enforce", "privileged")
        if level != "privileged":
            return f"the namespace enforces the PodSecurity level {level}"
        is_critical = str(daemonset.pod_spec.get("priorityClassName")).endswith("-critical")
        needs_quota = is_critical and self.site.pool.platform.needs_priority_quota
        if needs_quota and namespace != "kube-system" and snapshot.quotas.get(namespace) == []:
            return "GKE admits critical-priority pods only to a namespace with a quota for them"
        return ""
