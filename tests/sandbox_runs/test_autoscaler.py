"""The autoscaler under the real engine, and what Helm renders from its real chart."""

import json
import os
import re
import subprocess

import pytest
import yaml

from gpufleet import testing
from gpufleet.core.kube.autoscalers import autoscalers_in
from gpufleet.core.kube.objects import DEPLOYMENTS
from sandbox import tools
from sandbox.rehearsal import configure, rehearsal, stack_config
from support import fleets
from support.autoscalers import DISCOVERY, deployment, group_of, spot_first
from support.fleets import refused
from support.other_languages import write, yaml_project

pytestmark = pytest.mark.sandbox


def managed_groups(api):
    found = autoscalers_in(api.items(DEPLOYMENTS))
    (ours,) = (it for it in found if it.namespace != "kube-system")
    return ours.groups.keys()


def groups_in(clouds):
    node_groups = (it for it in clouds.resources.values() if "nodeGroupName" in it)
    return {it["resources"][0]["autoscalingGroups"][0]["name"] for it in node_groups}


def test_a_new_autoscaler_is_refused_on_a_cluster_that_cannot_be_read():
    code = """
    pool = gpufleet.EksGpuNodePool("gpu", cluster_name="prod", instance_types=["g6.xlarge"])
    gpufleet.EksClusterAutoscaler("autoscaler", pools=[pool])
    """
    with fleets.project() as stack:
        stack.rig.clouds.authority = b"Not the cluster's."
        refused(fleets.write(stack, code), "autoscaler-unchecked", "preview")


def test_a_stack_gains_an_autoscaler_that_follows_a_replaced_pool():
    config = stack_config("eks")
    with rehearsal("eks", config) as staged:
        stack, cluster, clouds = staged.stack, staged.cluster, staged.stack.rig.clouds
        assert "no-autoscaler" in stack.up()

        config["gpufleet:autoscaler"] = {"pools": ["burst", "base"]}
        configure(stack, config)
        cluster.apply(deployment(f"{DISCOVERY}k8s.io/cluster-autoscaler/my-cluster"))
        clouds.answers["version"] = "1.27"
        assert "autoscaler-version" in refused(stack, "second-autoscaler", "preview")
        cluster.apply(deployment("--nodes=1:3:cpus"))
        clouds.answers["version"] = "1.34"

        assert {name.partition("-")[0] for _, name in stack.pending()} == {"autoscaler"}
        assert "no-autoscaler" not in stack.up()
        assert managed_groups(cluster.api) == (before := groups_in(clouds))
        assert stack.pending() == []

        config["gpufleet:pools"]["burst"]["instance_types"] = ["g5.xlarge"]
        configure(stack, config)
        stack.up()
        assert managed_groups(cluster.api) == groups_in(clouds) != before
        (policy,) = (it["policy"] for it in clouds.resources.values() if "policy" in it)
        assert {*re.findall(r'autoScalingGroupName/([^"]+)', policy)} == groups_in(clouds)

        stack.destroy()
        assert [str(it) for it in autoscalers_in(cluster.api.items(DEPLOYMENTS))] == [
            "kube-system/theirs"
        ]
        assert [it.get("addonName") for it in clouds.resources.values()] == [
            "eks-pod-identity-agent"
        ]


def test_a_yaml_program_is_warned_only_about_the_pool_that_it_leaves_out():
    settings = {"clusterName": "prod", "instanceTypes": ["g6.xlarge"]}
    pool = {"type": "gpufleet:index:EksGpuNodePool", "properties": settings}
    scaler = {
        "type": "gpufleet:index:EksClusterAutoscaler",
        "properties": {"pools": ["${scaled.description}"]},
    }
    with yaml_project() as stack:
        resources = {"scaled": pool, "forgotten": pool, "scaler": scaler}
        write(stack, resources, outputs={"selector": "${scaler.nodeSelector}"})
        for printed in (stack.pulumi("preview"), stack.up()):
            assert {*re.findall(r"No autoscaler manages pool '(\w+)'", printed)} == {"forgotten"}
        assert stack.outputs() == {"selector": {"gpufleet.io/pool": "scaled"}}
        assert len(managed_groups(stack.rig.cluster.api)) == 1


def test_the_real_chart_renders_an_autoscaler_for_our_groups_alone():
    if not (chart := os.environ.get("GPUFLEET_AUTOSCALER_CHART")):
        pytest.skip("GPUFLEET_AUTOSCALER_CHART does not name a copy of the autoscaler's chart")
    result = testing.run(lambda: spot_first(registry="mirror.test", image_pull_secrets=["mine"]))
    release = result.one("Release").inputs
    helm = [tools.installed() / "bin/helm", "template", release["name"], chart, "--values=-"]
    command = [*helm, f"--namespace={release['namespace']}"]
    text = subprocess.check_output(command, input=json.dumps(release["values"]), text=True, env={})
    objects = {it["kind"]: it for it in yaml.safe_load_all(text) if it}

    (found,) = autoscalers_in([objects["Deployment"]])
    spot, steady = group_of("gpu-spot"), group_of("gpu")
    assert [it[:3] for it in found.groups.values()] == [(spot, 0, 20), (steady, 1, 4)]
    assert found.discovery_tags == {}
    ranks = yaml.safe_load(objects["ConfigMap"]["data"]["priorities"])
    assert re.search(ranks[20][0], spot)
    assert re.search(ranks[10][0], steady)
    pod = objects["Deployment"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert (
        pod["serviceAccountName"] == result.one("PodIdentityAssociation").inputs["serviceAccount"]
    )
    assert container["image"].startswith("mirror.test/autoscaling/cluster-autoscaler:v1.")
    assert pod["imagePullSecrets"] == [{"name": "mine"}]
    assert {"--expander=priority", "--max-drain-parallelism=0"} <= {*container["command"]}
    assert [it["name"] for it in pod["volumes"]] == [it["name"] for it in container["volumeMounts"]]
    assert objects["ClusterRole"]["metadata"]["name"] == release["namespace"]
