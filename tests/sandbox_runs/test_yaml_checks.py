"""A YAML program gets the refusals, warnings and impact lines that a Python program gets."""

import json
import re

import pytest

from gpufleet.core.kube.objects import name_of
from sandbox.rehearsal import rehearsal
from sandbox.tools import SandboxError
from support.engines import require_new_engine
from support.fleets import alive, impact_lines, refused
from support.other_languages import component, eks_pool, release, use_yaml, write, yaml_project
from support.yaml_twins import resources_of

pytestmark = pytest.mark.sandbox

BARE = {"name": "gpus", "platform": "kubeadm", "gpu": "L4"}
TAINTED = {"taints": ["team=ml:NoSchedule"]}
PASSWORD = "hunter2-correct-horse"


def previewed(stack, resources, rule=None):
    write(stack, resources)
    return refused(stack, rule, "preview") if rule else stack.pulumi("preview")


def test_components_notice_each_other():
    with yaml_project() as stack:
        one = {"a": eks_pool(), "gpu": release("a")}
        text = previewed(stack, one | {"b": eks_pool(), "again": release("b")}, "invalid-setting")
        assert re.search("GpuOperatorRelease '(gpu|again)' already manages the GPUs", text)

        text = previewed(stack, one | {"b": eks_pool(**TAINTED)}, "operands-blocked-by-taint")
        assert "Pool 'b' is not in the `pools` of 'gpu'" in text
        late = eks_pool({"dependsOn": ["${gpu}"]}, **TAINTED)
        text = previewed(stack, one | {"b": late}, "operands-blocked-by-taint")
        assert "Pool 'b' is not in the `pools` of 'gpu'" in text
        assert "the values happen to suit it" in previewed(stack, one | {"b": eks_pool()})

        far = {"b": eks_pool(clusterName="far", **TAINTED), "other": release("b")}
        assert "Pool 'b'" not in previewed(stack, one | far)


def test_an_update_says_what_it_disturbs_and_protection_stops_it():
    protected = {"protectWorkloads": True}
    with yaml_project() as stack:
        fleet = {"a": eks_pool(), "b": eks_pool(**protected), "gpu": release("a", "b")}
        write(stack, fleet).up()
        before = alive(stack.rig.cluster)

        edited = fleet | {"a": eks_pool(diskSizeGib=300, sharing={"timeSlicing": 4})}
        lines = impact_lines(previewed(stack, edited))
        assert lines["a"].startswith("rolls its nodes, because `diskSizeGib` changed the launch")
        assert lines["b"].startswith("restarts")

        write(stack, fleet | {"b": eks_pool(diskSizeGib=300, **protected)})
        assert "protectWorkloads: Pool 'b' is protected" in refused(stack, "workloads-protected")

        printed = previewed(stack, {"b": fleet["b"], "gpu": release("b")})
        assert impact_lines(printed) == {
            "a": "deletes the pool, because it is no longer in the program"
        }
        write(stack, {"a": fleet["a"], "gpu": release("a")})
        assert "Pool 'b' is protected" in refused(stack, "workloads-protected")
        write(stack, {"a": fleet["a"], "b": fleet["b"]})
        assert "its release 'gpu' is no longer" in refused(stack, "workloads-protected")

        renamed = {"a": fleet["a"], "b": fleet["b"], "renamed": release("a", "b")}
        text = refused(write(stack, renamed), "alias-missing")
        renamed["renamed"]["options"] = {"aliases": [re.search(r'"(urn:[^"]+)"', text)[1]]}
        assert impact_lines(write(stack, renamed).up()) == {}
        assert alive(stack.rig.cluster) == before


def test_a_release_that_comes_late_is_not_taken_for_gone():
    with yaml_project() as stack:
        write(stack, {"a": eks_pool(), "gpu": release("a")}).up()
        grown = {
            "a": eks_pool(),
            "maker": eks_pool(clusterName="far"),
            "b": eks_pool(clusterName="${maker.nodeRoleArn}"),  # A preview does not know it.
            "new": release("b"),
            "gpu": release("a", options={"dependsOn": ["${new}"]}),
        }
        assert impact_lines(previewed(stack, grown)) == {}


def test_a_program_in_main_yaml_is_read_too():
    with yaml_project() as stack:
        pool = {"a": eks_pool(protectWorkloads=True)}
        write(stack, pool | {"gpu": release("a")}).up()
        (write(stack, {}).folder / "Main.yaml").write_text(json.dumps({"resources": pool}))
        refused(stack, "workloads-protected", "preview")


def test_a_provider_of_ones_own_is_refused():
    own = {"own": {"type": "pulumi:providers:gpufleet"}, "a": eks_pool({"provider": "${own}"})}
    with yaml_project() as stack, pytest.raises(SandboxError, match="needs its default provider"):
        previewed(stack, own)


def test_secrets_stay_secret():
    secret = {"fn::secret": PASSWORD}
    with yaml_project() as stack:
        faulty = release(BARE, context="sandbox", registry=secret, values={"x": [secret]})
        text = previewed(stack, {"gpu": faulty}, "invalid-setting")
        assert "registry decides what is created" in text
        assert PASSWORD not in text

        with pytest.raises(SandboxError) as failure:
            write(stack, {"gpu": release(BARE, context=secret)}).up()
        warning = re.search(r"warning: \[update-unchecked\].*", str(failure.value))[0]
        assert "[secret]" in warning
        assert PASSWORD not in warning
        stack.destroy()

        good = release(
            BARE,
            kubeconfig={"fn::secret": stack.rig.cluster.kubeconfig.read_text()},
            registry="mirror.example.com",
            registryLogin={"username": "me", "password": secret},
            values={"dcgmExporter": {"env": [{"name": "TOKEN", "value": secret}]}},
            cudaCheck=True,
        )
        write(stack, {"gpu": good}, outputs={"values": "${gpu.values}"})
        printed = stack.pulumi("preview", "--diff") + stack.up() + stack.pulumi("refresh", "--yes")
        assert "Pool 'gpus' was not checked: no node has its labels" in printed
        for shown in (printed, stack.pulumi("stack", "export")):
            assert PASSWORD not in shown
            assert stack.rig.cluster.api.token not in shown
        (policy,) = stack.rig.cluster.api.items("/apis/nvidia.com/v1/clusterpolicies")
        assert {"name": "TOKEN", "value": PASSWORD} in policy["spec"]["dcgmExporter"]["env"]


def test_a_dynamic_resource_fails_without_a_traceback():
    pool = {"name": "vms", "platform": "kubeadm", "gpu": "T4", "workload": "vm-passthrough"}
    # The waiver lets the update reach the dynamic resource, which makes the same check.
    settings = {"kubevirtVersion": "v1.9.0", "context": "sandbox", "waive": ["kubevirt-missing"]}
    kubevirt = component("KubevirtPassthrough", pools=[pool], **settings)
    with yaml_project() as stack:
        text = refused(write(stack, {"kubevirt": kubevirt}), "kubevirt-missing")
        assert "The cluster has no KubeVirt resource" in text


def test_a_stale_talos_configuration_is_refused_at_preview():
    require_new_engine()
    with rehearsal("talos") as staged:
        stack, api = staged.stack, staged.cluster.api
        resources = resources_of(stack)
        stack.configure({})
        write(use_yaml(stack), resources).up()
        (node,) = api.items("/api/v1/nodes?labelSelector=gpufleet.io/pool")
        newer = {"status": {"nodeInfo": {"kubeletVersion": "v1.99.0"}}}
        api.patch(f"/api/v1/nodes/{name_of(node)}/status", newer)
        resources["workers"]["properties"]["labels"] = {"team": "ml"}
        assert "from v1.99.0 back to" in previewed(stack, resources, "kubelet-downgraded")
