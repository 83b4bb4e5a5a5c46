"""What we ask of Claudie and Karpenter, judged by the API server; and the wait for Claudie."""

import base64
from copy import deepcopy

import pytest

from gpufleet import ClaudieGpuCluster, KarpenterGpuNodePool, testing
from gpufleet.core.kube.objects import manifest
from sandbox import crds
from sandbox.cluster import running_cluster
from sandbox.rehearsal import configure, rehearsal, stack_config
from sandbox.tools import SandboxError
from support.claudie_clusters import EXAMPLES
from support.fleets import impact_lines, refused
from support.karpenter import karpenter_deployment

pytestmark = pytest.mark.sandbox

MANIFESTS = "/apis/claudie.io/v1beta1/inputmanifests"
OVERLAYS = "/apis/karpenter.sh/v1alpha1/nodeoverlays"


def objects_of(program):
    resources = testing.run(program).resources
    return [resource.inputs for resource in resources if resource.type.startswith("kubernetes:")]


@pytest.mark.parametrize(("line", "other"), [("0.15", "0.16"), ("0.16", "0.15")])
def test_each_claudie_schema_takes_its_own_manifests_only(upstream, line, other):
    def objects(example, version):
        settings = {**example, "claudie_version": version}
        return objects_of(lambda: ClaudieGpuCluster("gpu-example", context="m", **settings))

    with running_cluster() as cluster:
        cluster.install_crds(*crds.CLAUDIE[line])
        for example in EXAMPLES.values():
            cluster.apply(*objects(example, line))
        with pytest.raises(SandboxError, match="templates"):
            cluster.apply(objects(EXAMPLES["gcp"], other)[0])


def test_karpenters_schemas_take_every_option(upstream):
    def program():
        shared = {"cluster_name": "prod", "node_role": "Node"}
        KarpenterGpuNodePool("plain", ami_version="v20260801", **shared)
        slices = {"mig": "1g.10gb", "mig_strategy": "mixed"}
        KarpenterGpuNodePool("mig", ami_version="v20260801", sharing=slices, **shared)
        KarpenterGpuNodePool(
            "full",
            image="bottlerocket",
            ami_version="v1.50.0",
            instance_types=["g5g.xlarge", "g6.xlarge"],
            capacity_types=["on-demand"],
            consolidate_after="Never",
            subnet_ids=["subnet-0a1b"],
            security_group_ids=["sg-0a1b"],
            labels={"team": "ml"},
            taints=["team=ml:NoExecute"],
            tags={"team": "ml"},
            **shared,
        )

    with running_cluster() as cluster:
        cluster.install_crds(*crds.KARPENTER, crds.NODE_OVERLAY)
        cluster.apply(*objects_of(program))
        assert len(cluster.api.items("/apis/karpenter.sh/v1/nodepools")) == 3
        assert cluster.api.items(OVERLAYS)
        with pytest.raises(SandboxError, match="Required"):
            cluster.apply(manifest("karpenter.sh/v1", "NodePool", "empty", spec={}))


def test_a_shared_pool_gets_its_overlays_once_karpenter_can_use_them():
    config = stack_config("eks-karpenter")
    (name, settings), *_ = config["gpufleet:pools"].items()
    shared = {"instance_types": ["g6.xlarge"], "sharing": 16, "gpu_limit": 8}
    config["gpufleet:pools"] = {name: settings | shared}
    with rehearsal("eks-karpenter", config) as staged:
        stack, cluster, rule = staged.stack, staged.cluster, "[karpenter-counts-whole-gpus]"
        path = f"/apis/karpenter.sh/v1/nodepools/{name}"
        assert f"warning: {rule}" in stack.up()
        before = cluster.api.get(path)["spec"]
        assert before["limits"] == {"nvidia.com/gpu": 8}

        cluster.install_crds(crds.NODE_OVERLAY)
        cluster.apply(karpenter_deployment("NodeOverlay=true"))
        printed = stack.pulumi("up", "--yes")
        assert (rule in printed, impact_lines(printed)) == (False, {})
        (overlay,) = cluster.api.items(OVERLAYS)
        assert overlay["spec"]["capacity"] == {"nvidia.com/gpu": "16"}
        # Karpenter finds drift in the template alone.
        assert cluster.api.get(path)["spec"] == {**before, "limits": {"nvidia.com/gpu": 16}}
        assert stack.pending() == []


def test_a_build_that_outlasts_the_wait_is_reported_and_can_be_waited_for_again():
    config = stack_config("claudie")
    settings = config["gpufleet:claudie"]
    settings["wait_minutes"] = 0.05
    settings["providers"]["gcp-1"] = {
        "type": "gcp",
        "credentials": {"credentials": "very-private", "gcpproject": "p"},
        "templates": EXAMPLES["gcp"]["providers"]["gcp-1"]["templates"],
    }
    with rehearsal("claudie", config) as staged:
        stack, management = staged.stack, staged.stack.rig.cluster
        staged.claudie.is_stuck = True
        with pytest.raises(SandboxError, match="Last status: IN_PROGRESS") as failure:
            stack.up()
        printed = str(failure.value)
        assert "Waiting for gpu-cluster" in printed
        assert "Traceback" not in printed
        assert management.api.items(MANIFESTS)

        staged.claudie.is_stuck = False
        printed += stack.up()
        assert staged.cluster.api.items("/apis/nvidia.com/v1/clusterpolicies")
        assert management.api.get("/api/v1/namespaces/gpu-operator") is None
        assert stack.outputs()["kubeconfig"] == "[secret]"
        for secret in ("very-private", "dmVyeS1wcml2YXRl", staged.cluster.api.token):
            assert secret not in printed + stack.pulumi("stack", "export")


@pytest.mark.parametrize("use_stand_in", [False, True])
def test_the_manifest_can_be_changed_after_claudie_has_rewritten_it(use_stand_in):
    with rehearsal("claudie", use_stand_in=use_stand_in) as staged:
        stack, api = staged.stack, staged.stack.rig.cluster.api
        stack.up()
        (before,) = api.items(MANIFESTS)
        assert "claudie-operator" in [it["manager"] for it in before["metadata"]["managedFields"]]
        assert stack.pending() == []

        config = stack.config
        config["gpufleet:claudie"]["kubernetes_version"] = "v1.35.0"
        stack.configure(config)
        stack.pulumi("up", "--yes", "--refresh")
        (after,) = api.items(MANIFESTS)
        assert after["spec"]["kubernetes"]["clusters"][0]["version"] == "v1.35.0"
        for kept in ("uid", "finalizers"):
            assert after["metadata"][kept] == before["metadata"][kept]


def test_a_claudie_pool_on_aws_can_turn_autoscaling_on():
    config = stack_config("claudie")
    config["gpufleet:claudie"] = settings = deepcopy(EXAMPLES["aws"])
    config["gpufleet:pools"] = pools = settings.pop("pools")
    with rehearsal("claudie", config) as staged:
        stack, api = staged.stack, staged.stack.rig.cluster.api
        stack.up()
        pools["gpus"]["max_size"] = pools["gpus"].pop("count")
        configure(stack, config)
        stack.up()
        (item,) = api.items(MANIFESTS)
        assert item["spec"]["nodePools"]["dynamic"][1]["autoscaler"]["max"] == 2


def test_a_wrong_role_or_image_fails_the_update_and_is_named():
    config = stack_config("eks-karpenter")
    config["gpufleet:pools"]["gpus"]["wait_minutes"] = 0.1
    with rehearsal("eks-karpenter", config) as staged:
        stack, api = staged.stack, staged.cluster.api
        staged.karpenter.missing = {config["gpufleet:node_role"], "al2023@v20200101"}
        assert "Check `node_role`" in refused(stack, "node-class-not-ready")
        assert api.items("/apis/karpenter.sh/v1/nodepools") == []

        staged.karpenter.missing.remove(config["gpufleet:node_role"])
        stack.up()
        assert stack.pending() == []

        config = stack.config
        config["gpufleet:pools"]["gpus"]["ami_version"] = "v20200101"
        stack.configure(config)
        printed = refused(stack, "node-class-not-ready")
        assert "Check `ami_version`" in printed
        assert "Check `node_role`" not in printed


def test_a_refresh_picks_up_a_renewed_kubeconfig_and_replaces_nothing():
    with rehearsal("claudie") as staged:
        stack = staged.stack
        stack.up()
        renewed = staged.cluster.kubeconfig.read_text() + "\n# renewed\n"
        data = {"kubeconfig": base64.b64encode(renewed.encode()).decode()}
        secret = "/api/v1/namespaces/claudie/secrets/built-kubeconfig"
        stack.rig.cluster.api.patch(secret, {"data": data})

        assert staged.cluster.api.token not in stack.pulumi("refresh", "--yes", "--diff")
        assert {operation for operation, _ in stack.pending()} <= {"update"}
        stack.up()
        assert "# renewed" in stack.pulumi("stack", "output", "kubeconfig", "--show-secrets")
        assert staged.cluster.api.token not in stack.pulumi("stack", "export")
