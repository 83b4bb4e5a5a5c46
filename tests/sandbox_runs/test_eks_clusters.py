"""EKS pools on the real engine: in clusters that the common tools make, and when a group fails."""

import json
import re
import shlex

import pytest

from gpufleet.core.kube.objects import manifest
from sandbox.stand_in import eks_clusters
from sandbox.stand_in.eks_clusters import INTRA, NODES, PRIMARY, SUBNETS
from sandbox.stand_in.eks_failures import NO_CAPACITY, NO_DRAIN
from sandbox.tools import SandboxError
from support.fleets import impact_lines, project, refused, token_in, write

pytestmark = pytest.mark.sandbox

FAILED = "node-group-failed"


def pool(name="a", **settings):
    given = {"cluster_name": "prod", "instance_types": ["g6.xlarge"], "min_size": 1, **settings}
    return f"gpufleet.EksGpuNodePool({name!r}, **{given!r})\n"


def groups(stack):
    return [it for it in stack.rig.clouds.resources.values() if "nodeGroupName" in it]


def template_of(stack, group):
    template = group["launchTemplate"]
    return stack.rig.clouds.template_versions[template["id"], int(template["version"])]


def fails(stack, cause):
    stack.rig.clouds.failures.cause = cause
    with pytest.raises(SandboxError, match=cause[0]):
        stack.up()
    stack.rig.clouds.failures.cause = None


@pytest.fixture
def stack():
    with project() as it:
        it.rig.clouds.failures.explain_through(it.rig.cluster.folder / "bin" / "aws")
        yield it


def test_a_new_pool_joins_the_clusters_nodes_and_a_deployed_one_waits_for_its_edit(stack):
    clouds = stack.rig.clouds
    clouds.subnets = INTRA
    write(stack, pool("old")).up()
    clouds.subnets, clouds.eks = None, eks_clusters.terraform_aws_eks().with_intra_subnets()
    printed = write(stack, pool("old") + pool("new")).up()
    warned = {*re.findall(r"warning: \[(\S+)\]", printed)} - {
        "no-autoscaler",
        "pool-without-operator",
    }
    assert warned == {"security-group-unfit", "subnet-unfit"}
    old, new = groups(stack)
    assert (old["subnetIds"], old["launchTemplate"]["version"]) == (INTRA, "1")
    assert (new["subnetIds"], template_of(stack, new)["vpcSecurityGroupIds"]) == (
        SUBNETS[:1],
        [NODES],
    )

    clouds.eks.add_node(PRIMARY)
    assert stack.pending() == []
    printed = write(stack, pool("old", node_security_group_id=NODES) + pool("new")).up()
    assert [(name, it[:15]) for name, it in impact_lines(printed).items()] == [
        ("old", "rolls its nodes")
    ]
    assert template_of(stack, groups(stack)[0])["vpcSecurityGroupIds"] == [NODES]


def test_a_new_pool_is_told_all_that_its_cluster_lacks(stack):
    cluster = stack.rig.clouds.eks = eks_clusters.pulumi_eks().with_auto_mode()
    cluster.with_vpc_config(publicAccessCidrs=["192.0.2.0/24"]).denied.add("getInstances")
    env = [{"name": "AWS_VPC_K8S_CNI_CUSTOM_NETWORK_CFG", "value": "true"}]
    labels, pod = {"app": "cni"}, {"containers": [{"name": "cni", "image": "cni", "env": env}]}
    spec = {
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    cni = manifest("apps/v1", "DaemonSet", "aws-node", spec=spec)
    stack.rig.cluster.api.request("POST", "/apis/apps/v1/namespaces/kube-system/daemonsets", cni)
    write(stack, pool(instance_types=["p5.48xlarge"], efa=True, subnet_ids=SUBNETS[:1]))
    with pytest.raises(SandboxError) as failure:
        stack.up()
    assert {*re.findall(r"\[([a-z-]+)\]", str(failure.value))} == {
        "auto-mode-lacks-addons",
        "efa-leaves-no-pod-interface",
        "endpoint-restricted",
        "role-only-in-aws-auth",
        "security-group-unclear",
    }
    assert "Traceback" not in str(failure.value)
    assert stack.rig.clouds.resources == {}


def test_a_group_that_failed_is_replaced_and_a_roll_that_failed_stops_the_next_update(stack):
    stack.rig.clouds.eks = eks_clusters.terraform_aws_eks()
    fails(write(stack, pool()), NO_CAPACITY)
    del stack.rig.clouds.resources[groups(stack)[0]["id"]]  # As in the EKS console.
    fails(stack, NO_CAPACITY)
    assert [it["status"] for it in groups(stack)] == ["CREATE_FAILED"]
    stack.pulumi("refresh", "--yes")  # The engine now forgets that the group failed.
    printed = stack.pulumi("up", "--yes")
    assert f"warning: [{FAILED}]" in printed and NO_CAPACITY[1].rstrip(".") in printed
    (group,) = groups(stack)
    assert (group["status"], template_of(stack, group)["vpcSecurityGroupIds"]) == (
        "ACTIVE",
        [NODES],
    )
    assert stack.pending() == []

    fails(write(stack, pool(disk_size_gib=300)), NO_DRAIN)
    said = refused(stack, FAILED)
    assert NO_DRAIN[0] in said
    stack.pulumi(*shlex.split(re.search(r"`pulumi (refresh .*?)`", said)[1]), "--yes")
    assert impact_lines(stack.up())["a"].startswith("rolls its nodes")
    (rolled,) = groups(stack)
    assert rolled["id"] == group["id"]
    assert template_of(stack, rolled)["blockDeviceMappings"][0]["ebs"]["volumeSize"] == 300


def test_a_protected_group_that_failed_is_replaced_once_that_is_accepted(stack):
    fails(write(stack, pool(protect_workloads=True)), NO_CAPACITY)
    said = refused(stack, "workloads-protected")
    assert NO_CAPACITY[0] in said
    stack.rig.env["GPUFLEET_ACCEPT"] = token_in(said)
    stack.pulumi("up", "--yes")
    assert [it["status"] for it in groups(stack)] == ["ACTIVE"]


def test_the_old_group_outlives_a_replacement_that_fails(stack):
    write(stack, pool()).up()
    (old,) = groups(stack)
    fails(write(stack, pool(ami_id="ami-1")), NO_CAPACITY)
    fails(stack, NO_CAPACITY)
    assert [it["status"] for it in groups(stack)] == ["ACTIVE", "CREATE_FAILED"]
    stack.up()
    (new,) = groups(stack)
    assert (new["id"] != old["id"], new["status"], new["amiType"]) == (True, "ACTIVE", "CUSTOM")
    assert stack.pending() == []


def test_a_group_that_was_sent_the_custom_ami_type_stays(stack):
    as_released = """
def typed(args):
    if args.type_.endswith("NodeGroup"):
        return pulumi.ResourceTransformationResult({**args.props, "ami_type": "CUSTOM"}, args.opts)

pulumi.runtime.register_stack_transformation(typed)
"""
    write(stack, as_released + pool(ami_id="ami-1")).up()
    state = json.loads(stack.pulumi("stack", "export"))["deployment"]["resources"]
    assert [it["inputs"]["amiType"] for it in state if "NodeGroup" in it["type"]] == ["CUSTOM"]
    assert write(stack, pool(ami_id="ami-1")).pending() == []
