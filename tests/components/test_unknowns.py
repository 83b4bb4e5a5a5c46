"""What the mocks cannot know is unknown, and every component can do without it."""

import json
from functools import partial

import pulumi
import pulumi_aws as aws
import pulumi_azure as azure
import pulumi_gcp as gcp
import pulumi_kubernetes as k8s
import pytest

import gpufleet
from gpufleet import EksGpuNodePool, GpuOperatorRelease, Pool, testing
from gpufleet.provider import schema
from gpufleet.testing import UNKNOWN

eks = partial(EksGpuNodePool, "a", instance_types=["g6.xlarge"])
gke = partial(gpufleet.GcpSpotGpuPool, "a", machine_type="g2-standard-4")
aks = partial(gpufleet.AksGpuNodePool, "a", vm_size="Standard_NC4as_T4_v3")


def reference():
    return pulumi.StackReference(f"{pulumi.get_organization()}/infra/{pulumi.get_stack()}")


def eks_cluster(**settings):
    role = aws.iam.Role("role", assume_role_policy={"Version": "2012-10-17"})
    return aws.eks.Cluster("c", role_arn=role.arn, vpc_config={"subnet_ids": ["s-1"]}, **settings)


def aks_cluster():
    nodes = {"default_node_pool": {"name": "d"}, "node_provisioning_profile": {}}
    return azure.containerservice.KubernetesCluster("c", resource_group_name="g", **nodes)


def remote_cluster():
    """As `pulumi_eks.Cluster` declares itself."""
    props = {"name": "prod", "eksCluster": None}
    return pulumi.ComponentResource("eks:index:Cluster", "c", props, remote=True)


def encrypted():
    return pulumi.Config().require_secret("blob")


SOURCES = {
    "get_output": lambda: reference().get_output("name"),
    "require_output": lambda: reference().require_output("name"),
    "outputs": lambda: reference().outputs["name"],
    "auto-named": lambda: eks_cluster().name,
    "id": lambda: eks_cluster().id,
    "nested output": lambda: eks_cluster().identities[0].oidcs[0].issuer,
    "computed field of an input": lambda: eks_cluster().vpc_config.cluster_security_group_id,
    "type that gpufleet makes too": lambda: aws.iam.Role("r", assume_role_policy="{}").arn,
    "GKE": lambda: gcp.container.Cluster("c").name,
    "AKS": lambda: aks_cluster().name,
    "auto-named object": lambda: k8s.core.v1.Namespace("n", metadata={"labels": {}}).metadata.name,
    "remote component": lambda: remote_cluster().eksCluster.name,
    "its input": lambda: remote_cluster().name,
    "method": lambda: pulumi.runtime.call("eks:index:Cluster/getKubeconfig", {}, remote_cluster()),
    "read": lambda: aws.eks.Cluster.get("c", "prod").name,
    "look-up": lambda: aws.ec2.get_subnets_output().ids[0],
    "look-up that gpufleet makes too": lambda: aws.eks.get_cluster_output("prod").endpoint,
    "encrypted config": encrypted,
}


@pytest.mark.parametrize("source", SOURCES)
def test_an_apply_is_not_called_and_the_rest_is_still_reported(source):
    seen = []

    def program():
        pool = eks(cluster_name=SOURCES[source]().apply(seen.append))
        GpuOperatorRelease("gpu", pools=[pool], values={"drivr": 1})

    result = testing.run(program, config={"blob": testing.SECRET})
    assert seen == []
    shown = testing.SECRET if SOURCES[source] is encrypted else UNKNOWN
    assert result.one("NodeGroup").inputs["clusterName"] == shown
    assert [pool.name for pool in result.pools] == ["a"]
    assert result.values["driver"] == {"enabled": False}
    assert [finding.key for finding in result.findings] == ["drivr"]


def test_what_the_program_states_is_known():
    def program():
        cluster = eks_cluster(name="prod")
        pulumi.export("name", cluster.name)
        pulumi.export("subnets", cluster.vpc_config.subnet_ids)
        pulumi.export("space", k8s.core.v1.Namespace("n", metadata={"name": "ml"}).metadata.name)
        pulumi.export("read", aws.ec2.Vpc.get("v", "vpc-1").id)
        pulumi.export("is_preview", pulumi.runtime.is_dry_run())

    expected = {"name": "prod", "subnets": ["s-1"], "space": "ml", "read": "vpc-1"}
    assert testing.run(program).outputs == expected | {"is_preview": True}


def test_a_dependency_or_a_provider_does_not_hide_the_cluster():
    def program():
        provider = aws.Provider("aws", region="us-west-2")
        opts = pulumi.ResourceOptions(depends_on=[eks_cluster()], providers=[provider])
        pulumi.export("kubeconfig", eks(opts, cluster_name="prod").kubeconfig)

    assert "prod.cluster.invalid" in testing.run(program).outputs["kubeconfig"]


def test_what_a_users_mocks_answer_is_known():
    class Answering(testing.Mocks):
        def new_resource(self, args):
            id_, outputs = super().new_resource(args)
            return ("id-1", outputs | {"name": "prod"}) if args.name == "c" else (id_, outputs)

        def call(self, args):
            is_mine = args.token.endswith("getCallerIdentity")
            return ({"accountId": "42"}, []) if is_mine else super().call(args)

    def program():
        cluster = eks_cluster()
        account = [aws.get_caller_identity(), aws.get_caller_identity_output()]
        pulumi.export("all", [cluster.id, cluster.name, *(it.account_id for it in account)])

    result = testing.run(program, mocks=Answering())
    assert result.outputs["all"] == ["id-1", "prod", "42", "42"]
    assert result.report.notes == []


def test_a_look_up_that_cannot_be_unknown_gets_a_stand_in():
    def program():
        zones = aws.get_availability_zones().names
        pulumi.export("zones", zones[:2])
        pulumi.export("issuer", aws.eks.get_cluster("prod").identities[0].oidcs[0].issuer)
        pulumi.export("tag", aws.ec2.get_vpc().tags["Name"])
        eks(cluster_name="prod", ami_id=aws.ec2.get_ami().id)

    result = testing.run(program)
    assert result.outputs == {
        "zones": ["not-looked-up-1", "not-looked-up-2"],
        "issuer": "not-looked-up-1",
        "tag": "not-looked-up",
    }
    assert result.one("LaunchTemplate").inputs["imageId"] == UNKNOWN
    assert "aws.getAmi, aws.getAvailabilityZones" in result.report.notes[-1]


def test_so_does_another_stacks_output_that_is_awaited():
    async def program():
        eks(cluster_name=(await reference().get_output_details("name")).value)

    assert testing.run(program).one("NodeGroup").inputs["clusterName"] == UNKNOWN


def served(pool):
    return lambda **settings: GpuOperatorRelease("gpu", pools=[pool(**settings)])


def talos(name="a", **settings):
    return gpufleet.TalosGpuPatches(name, talos_version="v1.13.7", gpu="L4", **settings)


def talos_node(address, base_configuration, endpoint, client_key):
    client = {"ca_certificate": "ca", "client_certificate": "crt", "client_key": client_key}
    node = {"name": "one", "address": address, "base_configuration": base_configuration}
    talos(nodes=[node], client_configuration=client, endpoint=endpoint)


def ibm(zone_subnet, **settings):
    zones = {"us-south-1": zone_subnet}
    pool = gpufleet.IbmGpuWorkerPool("a", flavor="gx3.16x80.l4", zones=zones, **settings)
    GpuOperatorRelease("gpu", pools=[pool], context="prod")


def with_values(value, password):
    values = {"driver": {"env": [{"name": "A", "value": value}], "repository": value}}
    login = {"registry": "r.example.com", "registry_login": {"username": "u", "password": password}}
    GpuOperatorRelease("gpu", pools=[Pool("a", "rke2")], context="c", values=values, **login)


def claudie(**settings):
    nodes = {"provider": "gcp", "region": "us-central1", "image": "ubuntu", "count": 1}
    gpufleet.ClaudieGpuCluster(
        "cluster",
        claudie_version="v0.16.0",
        kubernetes_version="v1.34.0",
        providers={"gcp": {"type": "gcp", "secret": {"name": "a", "namespace": "b"}}},
        control_pools={"control": {**nodes, "server_type": "e2-medium"}},
        pools={"a": {**nodes, "server_type": "g2-standard-8"}},
        **settings,
    )


def autoscaled(cluster_name, **settings):
    gpufleet.EksClusterAutoscaler("as", pools=[eks(cluster_name=cluster_name)], **settings)


def shared(cluster_name, **settings):
    pools = [eks(cluster_name=cluster_name)]
    gpufleet.GpuQuotas("quotas", pools=pools, teams={"ml": {"share": 1}}, **settings)


def kubevirt(**settings):
    pools = [talos(mode="passthrough", pci_addresses=["0000:01:00.0"])]
    gpufleet.KubevirtPassthrough("vms", pools=pools, kubevirt_version="v1.9.0", **settings)


ARN = "arn:aws:iam::123456789012:role/x"
ROUTE = {"kubeconfig": "/nowhere/kubeconfig", "context": "prod"}
EC2 = {"cluster_name": "c", "subnet_ids": ["s-1"], "security_group_ids": ["sg-1"]}
EC2 |= {"ami_id": "ami-1", "user_data": "#!/bin/sh\ntrue", "kms_key_arn": ARN, "aws_role_arn": ARN}
EFA = {"instance_types": ["p5.48xlarge"], "efa": True}
karpenter = partial(gpufleet.KarpenterGpuNodePool, "a", instance_types=["g6.xlarge"], gpu_limit=8)
adapter = partial(gpufleet.GpuPolicyAdapter, kubernetes_provider="rke2")

# Each program, with a known value for every argument that can be an Output.
PROGRAMS = {
    "EksGpuNodePool": (served(eks), EC2 | {"node_role_arn": ARN, "node_security_group_id": "sg-2"}),
    "EksGpuNodePool with EFA": (
        served(partial(eks, **EFA, node_repair=True)),
        {"cluster_name": "c", "subnet_ids": ["s-1"], "placement_group": "p"}
        | {"release_version": "1.34.1-20260101", "capacity_reservation_id": "cr-1"},
    ),
    "KarpenterGpuNodePool": (
        served(karpenter),
        EC2 | ROUTE | {"node_role": "r", "capacity_reservation_ids": ["cr-1"]},
    ),
    "EksClusterAutoscaler": (autoscaled, ROUTE | {"cluster_name": "c"}),
    "GpuQuotas": (shared, ROUTE | {"cluster_name": "c"}),
    "GcpSpotGpuPool": (
        served(partial(gke, spot=False, zones=["us-central1-a"])),
        {"cluster_name": "c", "location": "us-central1", "project": "p", "reservation": "r"}
        | {"placement_policy": "p", "service_account": "a@p.iam.gserviceaccount.com"},
    ),
    "AksGpuNodePool": (
        served(aks),
        {"cluster_name": "c", "resource_group": "g", "subnet_id": "/a", "pod_subnet_id": "/b"}
        | {"capacity_reservation_group_id": "/c", "proximity_placement_group_id": "/d"},
    ),
    "IbmGpuWorkerPool": (
        ibm,
        dict.fromkeys(("cluster_name", "vpc_id", "resource_group_id", "api_key"), "x")
        | {"zone_subnet": "s"},
    ),
    "TalosGpuPatches": (
        talos_node,
        {"address": "10.0.0.1", "endpoint": "10.0.0.2", "client_key": "key"}
        | {"base_configuration": "machine: {type: worker}"},
    ),
    "ClaudieGpuCluster": (claudie, ROUTE),
    "KubevirtPassthrough": (kubevirt, ROUTE),
    "GpuPolicyAdapter": (partial(adapter, "gpu", container_runtime="containerd"), ROUTE),
    "GpuOperatorRelease": (partial(GpuOperatorRelease, "gpu", pools=[Pool("a", "rke2")]), ROUTE),
    "GpuOperatorRelease's values": (with_values, {"value": "r.example.com", "password": "secret"}),
    "DevicePluginRelease": (
        lambda **settings: gpufleet.DevicePluginRelease("gpu", pools=[talos()], **settings),
        ROUTE,
    ),
}


def test_every_component_has_a_program():
    assert {it.rpartition(":")[2] for it in schema.package()["resources"]} <= PROGRAMS.keys()


@pytest.mark.parametrize("name", PROGRAMS)
def test_an_unknown_argument_is_neither_an_error_nor_an_edit(name):
    build, known = PROGRAMS[name]

    def plan(unknown_keys, against=None):
        def program():
            build(**known | {key: reference().get_output(key) for key in unknown_keys})

        return testing.run(program, against=against)

    plain = plan([])
    for keys in [*([key] for key in known), [*known]]:
        blind = plan(keys, plain)
        for result in (blind, plan(keys, blind), plan([], blind)):
            assert (keys, result.impact, result.pools) == (keys, [], plain.pools)
            new = {it.rule for it in result.findings} - {it.rule for it in plain.findings}
            assert new <= {"update-unchecked"}, keys
        assert "04da6b54" not in json.dumps([vars(it) for it in blind.resources])


def test_against_says_what_it_cannot_compare_and_compares_the_rest():
    def program(**settings):
        def declare():
            other = reference()
            pool = eks(cluster_name="c", subnet_ids=other.get_output("subnets"), **settings)
            values = {"gfd": {"repository": other.get_output("mirror")}}
            GpuOperatorRelease("gpu", pools=[pool], values=values)

        return declare

    result = testing.run(program(disk_size_gib=300), against=testing.run(program()))
    assert [(it.pool, it.effect) for it in result.impact] == [("a", "rolls-nodes")]
    uncompared = {it.key for it in result.findings if it.rule == "update-unchecked"}
    assert uncompared == {"subnet_ids", "gfd.repository"}


def test_against_sees_that_an_unknown_comes_from_another_resource():
    def program(chosen):
        subnets = {name: aws.ec2.Subnet(name, vpc_id="vpc-1") for name in "xy"}
        pool = eks(cluster_name="prod", subnet_ids=[subnets[chosen].id], protect_workloads=True)
        GpuOperatorRelease("gpu", pools=[pool])

    earlier = testing.run(partial(program, "x"))
    same, other = (
        testing.run(partial(program, it), against=earlier, raise_on_refusal=False) for it in "xy"
    )
    assert (same.impact, same.errors) == ([], [])
    assert [it.effect for it in other.impact] == ["replaces-pool"]
    assert [it.rule for it in other.errors] == ["workloads-protected"]


def test_a_plain_look_up_repeats_the_name_that_it_was_given():
    def program():
        cluster = aws.eks.get_cluster(name="prod")
        eks(cluster_name=cluster.name)
        pulumi.export("arn", cluster.arn)

    result = testing.run(program)
    assert result.one("NodeGroup").inputs["clusterName"] == "prod"
    assert result.outputs["arn"] != "prod"
