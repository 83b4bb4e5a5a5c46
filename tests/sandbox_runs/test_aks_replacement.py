"""In which order the real engine replaces an AKS pool, and what the new pool keeps."""

import json

import pytest

from gpufleet.cluster.kubeconfig import exec_kubeconfig
from gpufleet.core.kube.objects import manifest
from sandbox.processes import wait_for
from support.aks_networks import PODS, system_node_labels
from support.fleets import alive, impact_lines, project, refused, token_in, write
from support.workloads import ONE_GPU

pytestmark = pytest.mark.sandbox

PROGRAM = """
    pulumi.runtime.register_resource_transform(
        lambda args: pulumi.ResourceTransformResult(args.props, args.opts)
    )
    pool = gpufleet.AksGpuNodePool("gpus", cluster_name="prod", resource_group="ml", %s)
    GpuOperatorRelease("gpu", pools=[pool])
"""
SMALL, LARGE = 'vm_size="Standard_NC4as_T4_v3"', 'vm_size="Standard_NC8as_T4_v3"'
REPLACE = ("up", "--yes", "--replace=**::gpus-pool")
BY_HAND = {"maxSurge": "10%", "drainTimeoutInMinutes": 45}


def pool_in(stack):
    (pool,) = (it for it in stack.rig.clouds.resources.values() if "vmSize" in it)
    return pool


def refresh_with(stack, **outputs):
    """Leaves the state as a refresh would, after someone had changed the pool with `az`."""
    state, file = json.loads(stack.pulumi("stack", "export")), stack.folder / "state.json"
    for resource in state["deployment"]["resources"]:
        if resource["urn"].endswith("::gpus-pool"):
            resource["inputs"] |= outputs
            resource["outputs"] |= outputs
    file.write_text(json.dumps(state))
    stack.pulumi("stack", "import", f"--file={file}")


def start_job(cluster, node):
    spec = {"nodeName": node, "containers": [{**ONE_GPU[0], "image": "never-pulled"}]}
    pods = "/api/v1/namespaces/default/pods"
    cluster.apply(manifest("v1", "Pod", "job", spec=spec))
    wait_for("the job", lambda: cluster.api.get(f"{pods}/job")["status"]["phase"] == "Running")


def test_a_pool_is_deleted_first_only_under_its_own_name_and_its_work_is_protected():
    with project() as stack:
        cluster = stack.rig.cluster
        cluster.kubelet.register("system-1", system_node_labels(), [])
        write(stack, PROGRAM % SMALL).up()
        refresh_with(stack, upgradeSettings=BY_HAND)
        assert stack.pending() == []

        before, objects = pool_in(stack), alive(cluster)
        start_job(cluster, before["id"])
        token = token_in(refused(stack, "workloads-protected", *REPLACE))
        assert pool_in(stack) == before
        stack.rig.env["GPUFLEET_ACCEPT"] = token
        stack.pulumi(*REPLACE)
        after = pool_in(stack)
        assert (after["name"], after["id"] != before["id"]) == (before["name"], True)
        assert (after["podSubnetId"], after["upgradeSettings"]) == (PODS, BY_HAND)
        assert alive(cluster) == objects

        # A transform must not undo the order, although the provider asks to delete first.
        printed = write(stack, PROGRAM % LARGE).up()
        assert printed.index("created replacement") < printed.index("deleted original")
        assert (pool_in(stack)["podSubnetId"], impact_lines(printed).keys()) == (PODS, {"gpus"})


def test_a_private_cluster_that_refuses_this_machine_is_explained():
    with project() as stack:
        # Without the cluster's authority, no connection to it succeeds.
        closed = exec_kubeconfig(stack.rig.cluster.api.server, None, ["kubelogin"])
        stack.rig.clouds.answers = {"privateClusterEnabled": True, "kubeConfigRaw": closed}
        program = (PROGRAM % SMALL).replace("GpuOperatorRelease", "# ")
        printed = write(stack, program).pulumi("preview")
        assert "[cluster-out-of-reach]" in printed
        assert "The cluster is private" in printed
