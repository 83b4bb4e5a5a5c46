"""One of this project's stacks, copied into the sandbox with whatever it expects to exist."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpufleet.core.catalog.platforms import PLATFORMS
from gpufleet.core.inputs.project import Project
from gpufleet.core.kube.labels import as_selector
from gpufleet.core.kube.objects import manifest, privileged_namespace
from gpufleet.core.kube.taints import Taint
from gpufleet.core.values import lookup, merge
from sandbox import crds, devices, talosctl
from sandbox.cluster import Cluster, running_cluster
from sandbox.ibm import IbmCloud, ibm_cloud
from sandbox.nodes import reported_by
from sandbox.olm import OpenShift, openshift
from sandbox.processes import reconciling, wait_for
from sandbox.prometheus import install_prometheus
from sandbox.provisioners import Claudie, Karpenter, karpenter
from sandbox.rig import Stack, running_rig

ROOT = Path(__file__).parent.parent
_MAKES_NO_NODES = ("existing", "kubevirt-vgpu", "rancher")
_PLATFORM_OF_EXISTING_POOLS = {
    "aks": "aks",
    "eks": "eks-ubuntu",
    "eks-karpenter": "eks-ubuntu",
    "gcp-spot": "gke-ubuntu",
    "openshift": "openshift",
}
RDMA_NAMESPACE = "training"
OTHERS_GATES = ["Snapshot", "HotplugVolumes"]


def stack_config(name: str) -> dict[str, Any]:
    return Project.find(ROOT).config(name)[0]


def install_kubevirt(cluster: Cluster, name: str = "kubevirt", namespace: str = "kubevirt") -> None:
    cluster.install_crds(crds.KUBEVIRT)
    configuration = {"developerConfiguration": {"featureGates": OTHERS_GATES}}
    cluster.apply(
        manifest("v1", "Namespace", namespace),
        manifest(
            "kubevirt.io/v1", "KubeVirt", name, namespace, spec={"configuration": configuration}
        ),
    )


def configure(stack: Stack, config: Mapping[str, Any]) -> None:
    """Sets the config, with every cluster, credential and chart in it swapped for the sandbox's."""
    config = dict(config)
    if config.pop("gpufleet:kubeconfig", None) or "gpufleet:context" in config:
        config["gpufleet:context"] = "sandbox"
    if path := config.get("gpufleet:manifest_file"):
        config["gpufleet:manifest_file"] = str(ROOT / path)
    for key in ("gpufleet:operator", "gpufleet:device_plugin"):
        if isinstance(config.get(key), Mapping):
            config[key] = {name: value for name, value in config[key].items() if name != "chart"}
    if "gpufleet:talos_version" in config:
        if not (stack.folder / "talosconfig").exists():
            talosctl.generate(stack.folder)
        config["gpufleet:talosconfig"] = "talosconfig"
        config["gpufleet:pools"] = {
            name: {
                **pool,
                "nodes": [{"address": f"{name}.invalid", "base_configuration_file": "worker.yaml"}],
            }
            for name, pool in config["gpufleet:pools"].items()
        }
    stack.configure(config)


@dataclass
class Rehearsal:
    stack: Stack
    cluster: Cluster
    """The one with the GPU pools. For Claudie, that is not the rig's own."""
    claudie: Claudie | None = None
    hand_made_nodes: list[str] = field(default_factory=list)
    ibm: IbmCloud | None = None
    openshift: OpenShift | None = None
    karpenter: Karpenter | None = None

    def make_existing_node(self, pool: str, needs: Mapping[str, Any]) -> None:
        """Gives a node to a pool that the stack only describes."""
        config, name = self.stack.config, f"existing-{pool}"
        is_bare = config.get("gpufleet:program", self.stack.name) in _MAKES_NO_NODES
        is_bare = is_bare or pool in config.get("gpufleet:existing_pools", ())
        if is_bare and name not in self.hand_made_nodes:
            self.hand_made_nodes.append(name)
            taints = [*map(Taint.parse, needs["taints"])]
            reports = _described(config, config.get("gpufleet:program", self.stack.name), pool)
            self.cluster.kubelet.register(name, needs["node_labels"], taints, reports=reports)

    def place_pod(self, pool: str, needs: Mapping[str, Any]) -> dict[str, Any]:
        """Has the real scheduler place a pod made from a pool's exports. Returns its Node."""
        kubelet, selector = self.cluster.kubelet, as_selector(needs["node_selector"])
        self.make_existing_node(pool, needs)
        nodes = wait_for(
            f"a node in pool {pool}",
            lambda: self.cluster.api.items(f"/api/v1/nodes?labelSelector={selector}"),
        )
        # A node's own settings do not say what NVIDIA's plugins would advertise on these.
        for name in (node["metadata"]["name"] for node in nodes):
            if "gpu_claim_template" in needs:
                devices.publish_gpus(self.cluster.api, name, needs["count_per_node"] or 1)
            elif name in self.hand_made_nodes or "vm_snippet" in needs:
                kubelet.advertise(name, {needs["resource_name"]: 1})
        return _schedule(self.cluster, pool, needs)


def _described(config: Mapping[str, Any], program: str, pool: str) -> dict[str, Any]:
    """What a node reports, if it is as the stack describes its pool."""
    sections = (config.get(f"gpufleet:{key}") or {} for key in ("existing_pools", "pools"))
    settings = next((pools[pool] for pools in sections if pool in pools), None) or {}
    stated = (config.get(f"gpufleet:{key}") for key in ("platform", "kubernetes_provider"))
    candidates = (settings.get("platform"), *stated, _PLATFORM_OF_EXISTING_POOLS.get(program))
    platform = next((name for name in candidates if name in PLATFORMS), None)
    return reported_by(platform, settings.get("os")) if platform else {}


@contextmanager
def rehearsal(
    name: str, config: Mapping[str, Any] | None = None, *, use_stand_in: bool = False
) -> Iterator[Rehearsal]:
    """:param config: In place of the stack file's."""
    config = config or stack_config(name)
    program = config.get("gpufleet:program", name)
    is_gke = program == "gcp-spot" or str(config.get("gpufleet:platform")).startswith("gke")
    with ExitStack() as running:
        rig = running.enter_context(
            running_rig(limit_critical_pods=is_gke, use_stand_in=use_stand_in)
        )
        stack = rig.project("gpufleet", name)
        shutil.copy(ROOT / "__main__.py", stack.folder)
        shutil.copytree(
            ROOT / "stacks", stack.folder / "stacks", ignore=shutil.ignore_patterns("*.yaml")
        )
        staged = Rehearsal(stack, rig.cluster)
        if "openshift" in (program, config.get("gpufleet:platform")):
            operator = config.get("gpufleet:operator") or {}
            staged.openshift = running.enter_context(
                openshift(
                    rig.cluster,
                    has_operator=bool(operator.get("existing_operator")),
                    has_policy=bool(operator.get("existing_policy")),
                )
            )
        if ibm := config.get("gpufleet:ibm"):
            staged.ibm = cloud = running.enter_context(ibm_cloud(rig.cluster))
            rig.env["IBMCLOUD_API_KEY"] = cloud.api_key
            own = {"endpoint": cloud.url, "iam_endpoint": cloud.url, "api_key": None}
            config = {**config, "gpufleet:ibm": {**ibm, **own}}
        configure(stack, config)
        if kubevirt := config.get("gpufleet:kubevirt"):
            install_kubevirt(
                rig.cluster,
                kubevirt.get("kubevirt_name", "kubevirt"),
                kubevirt.get("namespace", "kubevirt"),
            )
        if program == "eks-karpenter":
            staged.karpenter = running.enter_context(karpenter(rig.cluster))
        if claudie := config.get("gpufleet:claudie"):
            staged.cluster = running.enter_context(running_cluster())
            staged.claudie = _install_claudie(rig.cluster, staged.cluster, claudie)
            running.enter_context(reconciling(staged.claudie.reconcile))
        if lookup(config, "gpufleet:operator.alerts"):
            install_prometheus(staged.cluster)
        if "gpufleet:quotas" in config:
            staged.cluster.install_crds(*crds.KUEUE)
        yield staged


def _install_claudie(management: Cluster, built: Cluster, settings: Mapping[str, Any]) -> Claudie:
    management.install_crds(
        *crds.CLAUDIE["0.15" if "0.15" in str(settings.get("claudie_version")) else "0.16"]
    )
    own = settings.get("claudie_namespace", "claudie")
    management.apply(
        *(manifest("v1", "Namespace", name) for name in {own, settings.get("namespace", own)})
    )
    return Claudie(management, built, own)


def _schedule(cluster: Cluster, pool: str, needs: Mapping[str, Any]) -> dict[str, Any]:
    pod = start_pod(cluster, f"on-{pool}", needs)
    node = wait_for(
        f"the scheduler to place a pod on pool {pool}",
        lambda: cluster.api.get(pod)["spec"].get("nodeName"),
        seconds=30,
    )
    return dict(cluster.api.get(f"/api/v1/nodes/{node}"))


def start_pod(cluster: Cluster, name: str, needs: Mapping[str, Any]) -> str:
    """Creates a pod from a pool's exports, with its claims' templates. Returns its path."""
    spec = (
        needs.get("claim_pod_spec")
        or needs.get("pod_spec")
        or {
            "nodeSelector": needs["node_selector"],
            "tolerations": needs["tolerations"],
            "runtimeClassName": needs.get("runtime_class_name"),
            "containers": [{"name": "work", "resources": {"limits": {needs["resource_name"]: 1}}}],
        }
    )
    spec = {**spec, "containers": [{**it, "image": "never-pulled"} for it in spec["containers"]]}
    namespace = "default"
    if "claim_template" in needs:
        # Such a pod mounts Google's libraries from the host, which the default namespace forbids.
        namespace = RDMA_NAMESPACE
        cluster.apply(privileged_namespace(namespace))
        account = f"/api/v1/namespaces/{namespace}/serviceaccounts/default"
        wait_for("the namespace's account", lambda: cluster.api.get(account))
    for key in needs.keys() & {"claim_template", "gpu_claim_template"}:
        cluster.apply(merge(needs[key], {"metadata": {"namespace": namespace}}))
    pods = f"/api/v1/namespaces/{namespace}/pods"
    cluster.api.request("POST", pods, manifest("v1", "Pod", name, spec=spec))
    return f"{pods}/{name}"
