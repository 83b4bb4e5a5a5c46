"""One of this project's stacks, copied into the sandbox with whatever it expects to exist."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpufleet.cli.project import Project
from gpufleet.core import labels
from gpufleet.core.objects import manifest
from sandbox import crds, talosctl
from sandbox.cluster import Cluster
from sandbox.processes import wait_for
from sandbox.rig import Stack, running_rig

ROOT = Path(__file__).parent.parent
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
    config = {key: value for key, value in config.items() if key != "gpufleet:kubeconfig"}
    if "gpufleet:context" in config or "gpufleet:talos_version" in config:
        config["gpufleet:context"] = "sandbox"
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


@contextmanager
def rehearsal(name: str, *, use_stand_in: bool = False) -> Iterator[Stack]:
    config = stack_config(name)
    is_gke = config.get("gpufleet:program", name) == "gcp-spot"
    with running_rig(limit_critical_pods=is_gke, use_stand_in=use_stand_in) as rig:
        stack = rig.project("gpufleet", name)
        shutil.copy(ROOT / "__main__.py", stack.folder)
        shutil.copytree(
            ROOT / "stacks", stack.folder / "stacks", ignore=shutil.ignore_patterns("*.yaml")
        )
        configure(stack, config)
        if kubevirt := config.get("gpufleet:kubevirt"):
            install_kubevirt(
                rig.cluster,
                kubevirt.get("kubevirt_name", "kubevirt"),
                kubevirt.get("namespace", "kubevirt"),
            )
        yield stack


def place_pod(cluster: Cluster, pool: str, needs: Mapping[str, Any]) -> dict[str, Any]:
    """Has the real scheduler place a pod made from a pool's exports. Returns the Node it chose."""
    resource = needs["resource_name"]
    if "vm_snippet" in needs:
        # NVIDIA's KubeVirt plugin would advertise this.
        for node in cluster.api.items(f"/api/v1/nodes?labelSelector={labels.POOL}={pool}"):
            cluster.kubelet.advertise(node["metadata"]["name"], {resource: 1})
    spec = {
        "nodeSelector": needs["node_selector"],
        "tolerations": needs["tolerations"],
        "runtimeClassName": needs.get("runtime_class_name"),
        "containers": [
            {"name": "work", "image": "never-pulled", "resources": {"limits": {resource: 1}}}
        ],
    }
    pods = "/api/v1/namespaces/default/pods"
    cluster.api.request("POST", pods, manifest("v1", "Pod", f"on-{pool}", spec=spec))
    node = wait_for(
        f"the scheduler to place a pod on pool {pool}",
        lambda: cluster.api.get(f"{pods}/on-{pool}")["spec"].get("nodeName"),
        seconds=30,
    )
    return dict(cluster.api.get(f"/api/v1/nodes/{node}"))
