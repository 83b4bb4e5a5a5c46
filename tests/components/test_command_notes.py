"""A note that asks for a command prints it, and only while it is left to do."""

import shlex
import subprocess

import pytest

from gpufleet import GpuOperatorRelease, Pool, TalosGpuPatches, testing
from gpufleet.core.kube.labels import DRIVER_OWNER, POOL
from gpufleet.core.kube.objects import manifest
from gpufleet.core.values import merge
from support.fake_cluster import FakeCluster, preview

SHARED = {"driver": {"nvidiaDriverCRD": {"enabled": False}}}
TEAM = {"team": "ml"}
SLICED = {"nvidia.com/device-plugin.config": "pool-a"}
CLIENT = {"ca_certificate": "ca", "client_certificate": "crt", "client_key": "key"}


def described(name="a", pool=None, **args):
    def program():
        pools = [Pool(name, "kubeadm", gpu="L4", **(pool or {}))]
        GpuOperatorRelease("gpu", pools=pools, context="prod", **args)

    return program


def commands(result, program="kubectl"):
    notes = (it.partition(f": {program} ")[2] for it in result.report.notes)
    return [f"{program} {it}" for it in notes if it]


def with_nodes(program, *nodes):
    deployed = testing.run(program)
    return preview(program, deployed, FakeCluster.after(deployed).add(*nodes))


def node(name, labels, **more):
    return merge(merge(manifest("v1", "Node", name), {"metadata": {"labels": labels}}), more)


def labelling(*words):
    return [f"kubectl label nodes {' '.join(words)} --overwrite --context=prod"]


def test_a_late_label_comes_with_the_one_that_the_operator_watches():
    both = labelling("NODE", f"{POOL}=a", f"{DRIVER_OWNER}=gpufleet-a")
    assert commands(testing.run(described())) == both
    for args in ({"chart_version": "v26.3.3"}, {"values": SHARED}, {"pool": {"host_driver": True}}):
        assert commands(testing.run(described(**args))) == labelling("NODE", f"{POOL}=a")


def test_that_label_names_the_driver_that_a_renamed_pool_keeps():
    renamed = described("b", {"node_selector": {POOL: "a"}})
    (command,) = commands(testing.run(renamed, against=testing.run(described())))
    assert f"{DRIVER_OWNER}=gpufleet-a " in command


def test_nobody_is_asked_for_a_label_that_the_nodes_have():
    assert testing.run(described(pool={"node_selector": TEAM})).report.notes == []
    assert commands(with_nodes(described(), node("n", {POOL: "a"}))) == []
    assert commands(with_nodes(described(), node("n", {POOL: "other"})))


def test_further_labels_go_on_the_nodes_that_the_selector_picks():
    program = described(pool={"node_selector": TEAM, "sharing": 2})
    expected = labelling("--selector=team=ml", "nvidia.com/device-plugin.config=pool-a")
    assert commands(testing.run(program)) == expected
    assert commands(with_nodes(program, node("m", TEAM | SLICED), node("n", TEAM))) == expected
    assert commands(with_nodes(program, node("m", TEAM | SLICED))) == []


def talos(version="v1.13.7", made=None, **settings):
    def program():
        pool = TalosGpuPatches("gpu", talos_version=version, gpu="L4", **settings)
        GpuOperatorRelease("gpu", pools=[pool], context="prod")
        if made is not None:
            made.append(pool)

    return program


def with_addresses(*addresses):
    nodes = [{"address": it, "base_configuration": "machine: {type: worker}"} for it in addresses]
    return {"nodes": nodes, "client_configuration": CLIENT}


def talos_node(name, address, schematic, taints=()):
    status = {
        "addresses": [{"type": "InternalIP", "address": address}],
        "nodeInfo": {"osImage": "Talos (v1.13.7)"},
    }
    annotations = {"annotations": {"extensions.talos.dev/schematic": schematic}}
    return node(name, {POOL: "gpu"}, status=status, metadata=annotations, spec={"taints": taints})


def test_a_new_image_prints_its_upgrade_and_an_unchanged_pool_nothing():
    made = []
    first = testing.run(talos(made=made, taints=["ml:NoSchedule"]))
    upgrade = f'talosctl upgrade --nodes "${{NODE:?}}" --image {made[0].installer_image}'
    assert commands(first, "talosctl") == [upgrade]
    assert commands(first) == ["kubectl taint nodes NODE ml:NoSchedule --overwrite --context=prod"]
    assert testing.run(talos(taints=["ml:NoSchedule"]), against=first).report.notes == []
    newer = testing.run(talos("v1.13.9", taints=["ml:NoSchedule"]), against=first)
    assert [len(commands(newer, it)) for it in ("talosctl", "printf", "kubectl")] == [1, 0, 0]


def test_the_printed_command_posts_the_schematic_as_it_is():
    made = []
    result = testing.run(talos(made=made, extra_kernel_args=["a=b"]))
    (command,) = commands(result, "printf")
    script = f"curl() {{ cat; }}; {command}"
    posted = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True)
    assert posted.stdout == made[0].schematic
    assert shlex.split(command)[-1] == "https://factory.talos.dev/schematics"


@pytest.mark.parametrize("listed", [{}, with_addresses("192.0.2.1", "192.0.2.2")])
def test_only_the_nodes_that_are_behind_are_named(listed):
    made = []
    program = talos(made=made, taints=["ml:NoSchedule"], **listed)
    testing.run(program)
    current, taints = made[0].schematic_id, [{"key": "ml", "effect": "NoSchedule"}]
    done = talos_node("done", "192.0.2.1", current, taints)
    result = with_nodes(program, done, talos_node("behind", "192.0.2.2", "0" * 64))
    upgrade = f"talosctl upgrade --nodes 192.0.2.2 --image {made[0].installer_image}"
    assert commands(result, "talosctl") == [upgrade]
    assert "nodes behind ml:NoSchedule" in commands(result)[0]
    result = with_nodes(program, done, talos_node("behind", "192.0.2.2", current, taints))
    assert result.report.notes == []
