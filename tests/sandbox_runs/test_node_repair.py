"""The real DaemonSet controller says whether `dcgm-server` reaches a pool that is repaired."""

import pytest

from sandbox.processes import wait_for
from sandbox.rehearsal import configure, rehearsal, stack_config
from sandbox.stand_in import monitoring_agent
from support.fleets import project, refused, write
from support.karpenter import karpenter_deployment

pytestmark = pytest.mark.sandbox

SERVER = "/apis/apps/v1/namespaces/kube-system/daemonsets/dcgm-server"
REPAIRED = {"instance_types": ["g6.xlarge"], "min_size": 1, "node_repair": True}
RULE = "repair-replaces-healthy-nodes"


def with_pools(**pools):
    return stack_config("eks") | {"gpufleet:pools": pools}


def wait_for_a_server_on_each_gpu_node(api):
    def is_everywhere():
        nodes = api.items("/api/v1/nodes?labelSelector=gpufleet.io/pool")
        pods = api.items("/api/v1/pods?labelSelector=k8s-app=dcgm-server")
        served = {it["spec"].get("nodeName") for it in pods}
        return nodes and served == {it["metadata"]["name"] for it in nodes}

    wait_for("dcgm-server on each GPU node", is_everywhere)


def addons_of(stack):
    return [it for it in stack.rig.clouds.resources.values() if "addonName" in it]


def test_the_release_installs_an_agent_that_reaches_later_pools_and_taints():
    with rehearsal("eks", with_pools(a=REPAIRED)) as staged:
        stack, api = staged.stack, staged.cluster.api
        assert ("create", "gpu-monitoring-agent") in stack.pending()
        stack.up()
        wait_for_a_server_on_each_gpu_node(api)

        # EKS goes on repairing a pool that no longer has the setting.
        a = {"instance_types": ["g6.xlarge"], "min_size": 1, "taints": ["team=ml:NoSchedule"]}
        configure(stack, with_pools(a=a, b=a | {"taints": ["strict:NoExecute"]}))
        stack.up()
        wait_for_a_server_on_each_gpu_node(api)
        assert api.get(SERVER)["metadata"]["generation"] == 1, (
            "A restart can mark a node as failed."
        )

        unlisted = {"instance_types": ["g7.metal"], "max_size": 1, "image_driver_branch": 595}
        configure(stack, with_pools(a=a, b=REPAIRED | unlisted))
        stack.up()
        wait_for_a_server_on_each_gpu_node(api)
        stack.destroy()
        assert api.get(SERVER) is None


def test_someone_elses_agent_must_reach_the_pool_and_is_never_touched():
    with rehearsal("eks", with_pools(a=REPAIRED)) as staged:
        stack, api = staged.stack, staged.cluster.api
        monitoring_agent.install(api, {})
        text = refused(stack, RULE)
        assert "nvidia.com/gpu=present:NoSchedule" in text
        assert '{"dcgmAgent": {"tolerations": [{"operator": "Exists"}]}}' in text
        assert stack.rig.clouds.resources == {}

        gpu_taint = {"key": "nvidia.com/gpu", "operator": "Exists"}
        monitoring_agent.install(api, {"dcgmAgent": {"tolerations": [gpu_taint]}})
        theirs = api.get(SERVER)["spec"]
        stack.up()
        wait_for_a_server_on_each_gpu_node(api)
        assert addons_of(stack) == []

        configure(stack, with_pools(a=REPAIRED | {"taints": ["team=ml:NoSchedule"]}))
        assert "team=ml:NoSchedule" in refused(stack, RULE)
        stack.destroy()
        assert api.get(SERVER)["spec"] == theirs


def test_repair_is_not_turned_on_in_a_cluster_that_cannot_be_read():
    with rehearsal("eks", with_pools(a=REPAIRED)) as staged:
        login = staged.cluster.folder / "bin" / "aws"
        login.write_text("#!/bin/sh\nexit 1\n")
        refused(staged.stack, "node-repair-unchecked")
        assert staged.stack.rig.clouds.resources == {}

        # The release's own way into the cluster serves its pools too.
        configure(staged.stack, with_pools(a=REPAIRED) | {"gpufleet:context": "sandbox"})
        assert ("create", "gpu-monitoring-agent") in staged.stack.pending()


def test_a_karpenter_pool_is_refused_only_if_karpenter_repairs_nodes():
    def run_karpenter(gates):
        staged.cluster.apply(karpenter_deployment(gates))

    with rehearsal("eks-karpenter") as staged:
        monitoring_agent.install(staged.cluster.api, {})
        run_karpenter("NodeOverlay=false,NodeRepair=true")
        refused(staged.stack, RULE, "preview")
        run_karpenter("NodeOverlay=true,NodeRepair=false")
        assert RULE not in staged.stack.pulumi("preview")


def test_a_program_that_owns_the_add_on_can_mend_it_in_the_same_update():
    program = """
        import json
        import pulumi_aws as aws
        theirs = aws.eks.Addon(
            "agent", addon_name="eks-node-monitoring-agent", cluster_name="prod",
            configuration_values=json.dumps(%s),
        )
        pool = gpufleet.EksGpuNodePool(
            "a", Opts(depends_on=[theirs]), cluster_name="prod", instance_types=["g6.xlarge"],
            node_repair=True,
        )
        GpuOperatorRelease("gpu", pools=[pool])
    """
    with project() as stack:
        refused(write(stack, program % {}), RULE)
        write(stack, program % {"dcgmAgent": {"tolerations": [{"operator": "Exists"}]}})
        assert f"warning: [{RULE}]" in stack.pulumi("up", "--yes")
        assert len(addons_of(stack)) == 1
