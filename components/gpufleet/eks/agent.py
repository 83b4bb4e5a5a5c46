"""The EKS node monitoring agent: the configuration that it needs, and whether a live one has it.

The agent runs on every node. On a GPU node it needs a pod of its second DaemonSet, `dcgm-server`,
and without one it reports the node as broken.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import yaml

from gpufleet.cluster.client import Reader
from gpufleet.cluster.karpenter import karpenter_has_gate
from gpufleet.core import yaml_text
from gpufleet.core.catalog.aws_instances import ARM, INSTANCES
from gpufleet.core.kube import labels
from gpufleet.core.kube.affinity import admits, node_affinity
from gpufleet.core.kube.objects import Object, name_of, namespace_of
from gpufleet.core.kube.taints import untolerated
from gpufleet.core.pools.pool import Pool
from gpufleet.core.text import listed
from gpufleet.core.values import lookup, mappings_in
from gpufleet.eks.node_settings import types_in

NAME = "eks-node-monitoring-agent"

# As the agent itself does. A list of our taints would miss other people's GPU nodes, and each
# change to it would restart dcgm-server, which the agent can take for a failed GPU.
_EVERY_TAINT = {"tolerations": [{"operator": "Exists"}]}
_OUR_NODES = {"matchExpressions": [{"key": labels.POOL, "operator": "Exists"}]}
_UNLISTED = ("p7-", "g7.metal")
"""Types that gpufleet knows, and that version 1.7.0 leaves out of dcgm-server's affinity."""
_OLDER_TYPES = "g3.4xlarge g3.8xlarge g3.16xlarge g3s.xlarge p2.xlarge p2.8xlarge p2.16xlarge"
"""Types that are in that affinity, and that gpufleet does not know."""
_INSTANCE_TYPE = labels.INSTANCE_TYPES[0]

PodSpec = Mapping[str, Any]


class Agent(NamedTuple):
    """The agent as it runs in a cluster."""

    pod: PodSpec
    server: PodSpec | None
    """The pod of `dcgm-server`. None if there is no such DaemonSet."""
    watches_gpus: bool = True


def configuration(pools: Sequence[Pool]) -> dict[str, Any]:
    """Returns the add-on's values with which `dcgm-server` reaches these pools."""
    types = (name for pool in pools for name in types_in(pool.machine_types))
    if all(name in INSTANCES and not name.startswith(_UNLISTED) for name in types):
        return {"dcgmAgent": _EVERY_TAINT}
    # These terms replace the add-on's own, so the first keeps the nodes that those select.
    conditions = (
        (_INSTANCE_TYPE, "In", [*INSTANCES, *_OLDER_TYPES.split()]),
        ("eks.amazonaws.com/compute-type", "NotIn", ["auto", "hybrid"]),
        ("sagemaker.amazonaws.com/compute-type", "NotIn", ["hyperpod"]),
    )
    known = [{"key": key, "operator": test, "values": values} for key, test, values in conditions]
    affinity = node_affinity({"matchExpressions": known}, _OUR_NODES)
    return {"dcgmAgent": {**_EVERY_TAINT, "affinity": affinity}}


def read_agent(reader: Reader) -> Agent | None:
    """Finds the agent in any namespace, whether EKS or Helm installed it."""

    def daemonset(selector: str) -> Object | None:
        return next(reader.items("/apis/apps/v1/daemonsets", labelSelector=selector), None)

    if (agent := daemonset(f"app.kubernetes.io/name={NAME}")) is None:
        return None
    pod = lookup(agent, "spec.template.spec")
    server = lookup(daemonset("k8s-app=dcgm-server"), "spec.template.spec")
    config = f"{name_of(agent)}-monitor-config"
    if any(lookup(it, "configMap.name") == config for it in mappings_in(pod.get("volumes"))):
        found = reader.get(f"/api/v1/namespaces/{namespace_of(agent)}/configmaps/{config}")
        with suppress(yaml.YAMLError, ValueError):
            (settings,) = yaml_text.load_all(lookup(found, "data", {}).get("config.yaml", ""))
            return Agent(pod, server, lookup(settings, "monitors.nvidia.enabled") is not False)
    return Agent(pod, server)


def karpenter_repairs_nodes(reader: Reader) -> bool | None:
    """Whether Karpenter's node repair is on. None if Karpenter does not run in the cluster."""
    return karpenter_has_gate(reader, "NodeRepair")


def shortfall(agent: Agent, pool: Pool) -> tuple[str, str] | None:
    """Returns a message and a fix, if the agent would report the pool's healthy nodes as broken."""
    if not (faults := dict(_faults(agent, pool))):
        return None
    message = (
        f"The cluster's {NAME} {', and '.join(faults)}. It would report every node of pool "
        f"{pool.name!r} as broken, and node repair would replace them."
    )
    fix = (
        f"Have the add-on's owner {', and '.join(faults.values())}. If this program manages the "
        "add-on, also put it in the pool's depends_on."
    )
    return message, fix


def _faults(agent: Agent, pool: Pool) -> Iterator[tuple[str, str]]:
    """Yields each reason why dcgm-server would miss a watched node, with the step that mends it."""
    watched = {name: node for name, node in _nodes_of(pool) if _runs_on(agent.pod, pool, node)}
    if not (watched and agent.watches_gpus):
        return
    if (server := agent.server) is None:
        yield "has no DaemonSet dcgm-server", "install the whole add-on again"
        return
    # An add-on that keeps dcgm-server off Arm nodes does not watch their GPUs either.
    watched = {
        name: node
        for name, node in watched.items()
        if node[labels.ARCHITECTURE] == "amd64" or _selects(server, node)
    }
    if watched and (taints := untolerated(pool.taints, mappings_in(server.get("tolerations")))):
        step = f"add {json.dumps({'dcgmAgent': _EVERY_TAINT})} to its configuration"
        yield f"runs a dcgm-server that does not tolerate {listed(taints)}", step
    if missed := [name for name, node in watched.items() if not _selects(server, node)]:
        step = (
            f"add {json.dumps(_OUR_NODES)} to the nodeSelectorTerms that dcgmAgent.affinity has "
            "now, and see that dcgmAgent.nodeSelector matches the pool"
        )
        yield f"keeps dcgm-server off {listed(missed)} nodes", step


def _nodes_of(pool: Pool) -> Iterator[tuple[str, dict[str, str]]]:
    """Yields each of the pool's instance types, with the labels that its nodes surely have."""
    common = {**pool.node_labels, "kubernetes.io/os": "linux", labels.ARCHITECTURE: "amd64"}
    if not pool.machine_types:
        yield "GPU", common
    for name in types_in(pool.machine_types):
        is_arm = name in INSTANCES and INSTANCES[name].architecture == ARM
        own = {labels.ARCHITECTURE: "arm64"} if is_arm else {}
        # A family that gpufleet does not know names no type.
        yield name, {**common, **own, **({_INSTANCE_TYPE: name} if "." in name else {})}


def _runs_on(pod: PodSpec, pool: Pool, node: Mapping[str, str]) -> bool:
    return _selects(pod, node) and not untolerated(pool.taints, mappings_in(pod.get("tolerations")))


def _selects(pod: PodSpec, node: Mapping[str, str]) -> bool:
    """Whether the pod may select the node. The cloud or the operator may add a missing label."""
    selector = pod.get("nodeSelector") or {}
    is_labelled = all(node.get(key, value) == value for key, value in selector.items())
    return is_labelled and admits(pod.get("affinity"), node) is not False
