"""Updates after a killed one, and after someone has edited the cluster by hand."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from gpufleet.core.kube.objects import manifest
from sandbox.processes import wait_for
from sandbox.provisioners import karpenter
from support.fleets import kill_with_descendants, needs_real_provider, project, refused, write

pytestmark = [pytest.mark.sandbox, needs_real_provider]

RELEASE = 'GpuOperatorRelease("gpu", pools=[gpus], context="sandbox", values={})'
DRIVER = "/apis/nvidia.com/v1alpha1/nvidiadrivers/gpufleet-gpus"
POLICY = "/apis/nvidia.com/v1/clusterpolicies/cluster-policy"
HANG = "/api/v1/namespaces/default/configmaps/hang"
# While the ConfigMap exists, Helm waits for a hook that no node can run.
HOOK = """
{{- if lookup "v1" "ConfigMap" "default" "hang" }}
apiVersion: v1
kind: Pod
metadata:
  name: hang-{{ .Release.Revision }}
  annotations: {helm.sh/hook: "post-install,post-upgrade"}
spec:
  nodeSelector: {no-such: node}
  containers: [{name: hang, image: never-pulled}]
{{- end }}
"""


def test_a_killed_helm_run_is_freed_by_the_command_that_the_rerun_gives():
    with project() as stack:
        rig, api = stack.rig, stack.rig.cluster.api
        chart = Path(shutil.copytree(rig.env["GPUFLEET_CHART"], stack.folder / "chart"))
        (chart / "templates/hang.yaml").write_text(HOOK)
        rig.env["GPUFLEET_CHART"] = str(chart)

        for revision, status in enumerate(["pending-install", "pending-upgrade"], 1):
            write(stack, RELEASE.format({"dcgm": {"enabled": revision == 2}}))
            rig.cluster.apply(manifest("v1", "ConfigMap", "hang", "default"))
            process = stack.start("up", "--yes", "--skip-preview")
            try:
                hook = f"/api/v1/namespaces/gpu-operator/pods/hang-{revision}"
                wait_for("Helm to be at work", lambda hook=hook: api.get(hook))
            finally:
                kill_with_descendants(stack, process)
            api.request("DELETE", HANG)
            stack.pulumi("cancel", "--yes")
            policy = api.get(POLICY)["metadata"]["uid"]

            text = refused(stack, "release-interrupted")
            assert status in text
            rig.cluster.kubectl(*shlex.split(re.search(r"again: kubectl (.*)", text)[1]))
            stack.up()
            assert api.get(POLICY)["metadata"]["uid"] == policy
            assert api.get(POLICY)["spec"]["dcgm"]["enabled"] == (revision == 2)


def test_hand_edits_are_named_and_repaired():
    with project() as stack:
        api = stack.rig.cluster.api
        write(stack, RELEASE.format({})).up()
        version, spec = api.get(DRIVER)["spec"]["version"], api.get(POLICY)["spec"]
        api.patch(DRIVER, {"spec": {"version": "570.1.1"}})
        api.request("DELETE", POLICY)

        printed = stack.pulumi("up", "--refresh", "--yes")
        assert "[edited-by-hand] release: The ClusterPolicy is gone" in printed
        assert "its driver's `version` was edited by hand" in printed
        assert (api.get(DRIVER)["spec"]["version"], api.get(POLICY)["spec"]) == (version, spec)
        steps = json.loads(stack.pulumi("preview", "--refresh", "--json"))
        assert set(steps["changeSummary"]) == {"same"}
        assert "edited-by-hand" not in str(steps)


def test_a_protected_pool_keeps_a_driver_that_was_set_by_hand():
    with project() as stack:
        api = stack.rig.cluster.api
        pool = 'gpus = Pool("gpus", "kubeadm", gpu="L4", protect_workloads=True)\n'
        write(stack, pool + RELEASE.format({})).up()
        api.patch(DRIVER, {"spec": {"version": "580.173.02"}})
        refused(stack, "workloads-protected", "up", "--refresh", "--yes", "--skip-preview")
        assert api.get(DRIVER)["spec"]["version"] == "580.173.02"


def test_a_cluster_that_cannot_be_read_draws_a_warning():
    with project() as stack:
        pool = """
            gpufleet.KarpenterGpuNodePool(
                "a", context="decoy", cluster_name="c", node_role="r", ami_version="v20260801"
            )
        """
        assert "[update-unchecked] kubeconfig" in write(stack, pool).pulumi("preview")


def test_a_refresh_restores_a_deleted_karpenter_pool():
    with project() as stack, karpenter(stack.rig.cluster):
        cluster, path = stack.rig.cluster, "/apis/karpenter.sh/v1/nodepools/a"
        pool = 'gpufleet.KarpenterGpuNodePool("a", cluster_name="c", node_role="r", {})'
        write(stack, pool.format('ami_version="v20260801"')).up()
        cluster.api.request("DELETE", path)
        stack.pulumi("up", "--refresh", "--yes")
        assert cluster.api.get(path)
