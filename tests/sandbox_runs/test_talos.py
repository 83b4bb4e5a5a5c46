"""The talos stack on nodes that are running already."""

import re

import pytest
import yaml

from gpufleet.core.kube.objects import manifest, name_of
from sandbox.processes import wait_for
from sandbox.rehearsal import configure, rehearsal, stack_config
from sandbox.tools import SandboxError
from support.fleets import refused

pytestmark = pytest.mark.sandbox

CLASSES = "/apis/node.k8s.io/v1/runtimeclasses"
POLICIES = "/apis/nvidia.com/v1/clusterpolicies"
PLUGIN_PODS = "/api/v1/namespaces/nvidia-device-plugin/pods"


def phases(api):
    return [pod["status"]["phase"] for pod in api.items(PLUGIN_PODS)]


def test_the_first_up_ends_before_the_nodes_are_upgraded_and_uses_their_runtime_class():
    config = stack_config("talos")
    config["gpufleet:pools"]["more"] = {"gpu": "L4"}
    with rehearsal("talos", config) as staged:
        stack, cluster = staged.stack, staged.cluster
        stack.rig.clouds.talos_nodes_are_running = True
        cluster.apply(manifest("node.k8s.io/v1", "RuntimeClass", "nvidia", handler="nvidia"))
        theirs = cluster.api.items(CLASSES)

        assert "upgrade_command" in stack.up()
        wait_for("the plugin's pods", lambda: phases(cluster.api) == ["Pending"] * 2)
        cluster.kubelet.without_handlers.clear()
        wait_for("the plugin to start", lambda: phases(cluster.api) == ["Running"] * 2)
        assert stack.pending() == []

        stack.destroy()
        assert cluster.api.items(CLASSES) == theirs


def test_a_runtime_class_that_its_owner_removes_is_made_again():
    with rehearsal("talos") as staged:
        stack, cluster = staged.stack, staged.cluster
        cluster.apply(manifest("node.k8s.io/v1", "RuntimeClass", "nvidia", handler="nvidia"))
        stack.up()
        cluster.api.request("DELETE", f"{CLASSES}/nvidia")
        stack.pulumi("up", "--yes")
        assert [*map(name_of, cluster.api.items(CLASSES))] == ["nvidia"]
        stack.destroy()
        assert cluster.api.items(CLASSES) == []


def test_a_stale_base_configuration_does_not_take_the_kubelet_back():
    with rehearsal("talos") as staged:
        stack, api = staged.stack, staged.cluster.api
        stack.up()
        (node,) = api.items("/api/v1/nodes?labelSelector=gpufleet.io/pool")
        path, stale = f"/api/v1/nodes/{name_of(node)}", node["status"]["nodeInfo"]["kubeletVersion"]
        upgraded = re.sub(r"\d+$", "99", stale)
        api.patch(f"{path}/status", {"status": {"nodeInfo": {"kubeletVersion": upgraded}}})
        assert "[kubelet-downgraded]" in stack.up()

        config = stack.config
        config["gpufleet:pools"]["workers"]["labels"] = {"team": "ml"}
        stack.configure(config)
        assert f"from {upgraded} back to {stale}" in refused(stack, "kubelet-downgraded")
        assert api.get(path)["status"]["nodeInfo"]["kubeletVersion"] == upgraded

        base = stack.folder / "worker.yaml"
        base.write_text(base.read_text().replace(f"kubelet:{stale}", f"kubelet:{upgraded}"))
        assert "kubelet-downgraded" not in stack.up()
        assert api.get(path)["metadata"]["labels"]["team"] == "ml"


def test_a_pool_that_has_the_former_default_mode_reboots_no_node_at_its_next_edit():
    config = stack_config("talos")
    config["gpufleet:pools"]["workers"]["apply_mode"] = "staged_if_needing_reboot"
    with rehearsal("talos", config) as staged:
        stack, machines = staged.stack, staged.stack.rig.clouds.talos
        stack.up()
        configure(stack, stack_config("talos"))
        assert stack.pending() == []

        base = stack.folder / "worker.yaml"
        documents = [*yaml.safe_load_all(base.read_text())]
        documents[0]["machine"]["env"] = {"https_proxy": "http://proxy.invalid"}
        base.write_text(yaml.safe_dump_all(documents))
        machines.dry_runs_fail = True
        with pytest.raises(SandboxError, match="needs a reboot"):
            stack.up()
        assert machines.reboots == []


def test_an_extension_that_only_the_running_node_shows_is_not_dropped():
    with rehearsal("talos") as staged:
        stack, api = staged.stack, staged.cluster.api
        stack.up()
        (node,) = api.items("/api/v1/nodes?labelSelector=gpufleet.io/pool")
        # Talos reports each extension as a label, or as an annotation if no label can hold it.
        metadata = {
            "labels": {
                "extensions.talos.dev/iscsi-tools": "v0.2.0",
                "extensions.talos.dev/modules.dep": "6.18.0-talos",
                "extensions.talos.dev/nonfree-kmod-nvidia-lts": "580.105.08-v1.12.6",
            },
            "annotations": {
                "extensions.talos.dev/schematic": "a" * 64,
                "extensions.talos.dev/zfs": "2.4.0+talos",
            },
        }
        api.patch(f"/api/v1/nodes/{name_of(node)}", {"metadata": metadata})
        assert "has the extensions iscsi-tools, zfs," in refused(stack, "extensions-unstated")


def test_on_1_13_the_stack_moves_from_the_plugin_to_the_operator():
    config = {**stack_config("talos"), "gpufleet:talos_version": "v1.13.7"}
    with rehearsal("talos", config) as staged:
        stack, api = staged.stack, staged.cluster.api
        stack.up()
        assert api.items(POLICIES) == []
        configure(stack, {**config, "gpufleet:release": "none"})
        stack.up()
        assert api.items(CLASSES) == []
        configure(stack, {**config, "gpufleet:release": "operator"})
        stack.up()
        (policy,) = api.items(POLICIES)
        assert policy["spec"]["driver"]["enabled"] is False
        staged.place_pod("workers", stack.outputs()["pools"]["workers"])
