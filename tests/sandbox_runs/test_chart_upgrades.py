"""A release goes from line 25.10 to 26.3 to 26.7, under the real engine."""

from contextlib import suppress

import pytest

from gpufleet.core.kube.labels import DRIVER_OWNER, GPU_PRESENT, POOL
from gpufleet.core.kube.objects import labels_of, manifest
from sandbox.processes import wait_for
from sandbox.tools import SandboxError
from support.fleets import impact_lines, write
from support.helm_installs import edit_operator, site

pytestmark = pytest.mark.sandbox

PROGRAM = """
    pools = [Pool("gpus", "k3s", gpu="L4"), Pool("own", "k3s", gpu="L4", host_driver=True)]
    values = {{"driver": {{"upgradePolicy": {{"maxParallelUpgrades": 2}}}}}}
    version = {!r}
    if version != "v25.10.1":
        values["gfd"] = {{"hostNetwork": True}}
    GpuOperatorRelease(
        "gpu", pools=pools, context="sandbox", namespace="gpus", values=values,
        chart_version=version,
    )
"""


def test_each_upgrade_keeps_the_driver_and_says_what_it_disturbs():
    with site() as it:
        stack = it.rig.project("fleet", "prod")
        it.use_chart("v25.10.1")
        write(stack, PROGRAM.format("v25.10.1")).up()
        policy, driver = it.policy, it.objects()["nvidiadrivers/gpufleet-gpus"]
        assert "CONTAINERD_SOCKET" in str(policy["spec"]["toolkit"]["env"])

        for old, new in (("v25.10.1", "v26.3.3"), ("v26.3.3", "v26.7.0")):
            it.use_chart(new)
            preview = write(stack, PROGRAM.format(new)).pulumi("preview")
            change = f"because the chart goes from {old} to {new}"
            lines = impact_lines(preview)
            assert lines["gpus"].startswith(f"evicts its GPU pods, {change}")
            assert lines["own"] == f"restarts its operands, {change}"
            assert "chart-line-skipped" not in preview
            stack.up()
            assert "CONTAINERD_SOCKET" in str(it.policy["spec"]["toolkit"]["env"])
            # Only a CRD of 26.3 or later keeps this field, so the hook has run in time.
            assert it.policy["spec"]["gfd"]["hostNetwork"] is True
            assert not it.policy["spec"].get("cdi", {}).get("nriPluginEnabled")
            now = it.objects()["nvidiadrivers/gpufleet-gpus"]
            assert driver["spec"].items() <= now["spec"].items()
            assert (it.policy["uid"], now["uid"]) == (policy["uid"], driver["uid"])
            assert stack.pending() == []
        assert now["spec"]["upgradePolicy"]["maxParallelUpgrades"] == 2


def test_the_step_to_26_7_is_taken_only_once_the_nodes_have_their_owner():
    group, path = "admissionregistration.k8s.io/v1", "/api/v1/nodes/gpu-1"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"]}
    policy = {
        "matchConstraints": {"resourceRules": [{**rule, "resources": ["nodes"]}]},
        "validations": [{"expression": "false", "message": "Nodes are frozen."}],
    }
    binding = {"policyName": "frozen", "validationActions": ["Deny"]}
    with site() as it:

        def is_frozen():
            with suppress(SandboxError):
                return not it.api.patch(path, {"metadata": {"labels": {"probe": "yes"}}})
            return True

        stack = it.rig.project("fleet", "prod")
        it.node("gpu-1", {POOL: "gpus", GPU_PRESENT: "true"})
        it.use_chart("v26.3.3")
        write(stack, PROGRAM.format("v26.3.3")).up()
        it.cluster.apply(
            manifest(group, "ValidatingAdmissionPolicy", "frozen", spec=policy),
            manifest(group, "ValidatingAdmissionPolicyBinding", "frozen", spec=binding),
        )
        wait_for("the policy", is_frozen)
        it.use_chart("v26.7.0")
        with pytest.raises(SandboxError, match=r"cannot prepare the GPU nodes") as failure:
            write(stack, PROGRAM.format("v26.7.0")).up()
        assert "Traceback" not in str(failure.value)
        assert it.history() == ["deployed"]

        it.cluster.kubectl("delete", "validatingadmissionpolicybinding", "frozen")
        wait_for("the policy to go", lambda: not is_frozen())
        stack.up()
        assert labels_of(it.api.get(path))[DRIVER_OWNER] == "gpufleet-gpus"


def test_an_adopted_release_keeps_its_shared_driver_through_the_lines():
    with site() as it:
        it.node("gpu-1", {"eks.amazonaws.com/nodegroup": "train"})
        name = it.install({}, None, "v25.10.1")
        stack, _ = it.imported()
        stack.up()
        uid = it.policy["uid"]

        def ask_for(version):
            it.use_chart(version)
            edit_operator(stack, lambda settings: settings.update(chart_version=version))

        ask_for("v26.7.0")
        assert "which skips chart line 26.3" in stack.pulumi("preview")
        for version in ("v26.3.3", "v26.7.0"):
            ask_for(version)
            stack.up()
            # The stand-in chart has no default, so its ClusterPolicy never had a version.
            assert it.policy["spec"]["driver"].get("version", "580.105.08") == "580.105.08"
            assert "version: 580.105.08" in it.helm("get", "values", name)
            assert it.policy["uid"] == uid
