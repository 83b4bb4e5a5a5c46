"""Pools whose cluster is made by the same program."""

import pytest

from support import gpufleet
from support.fleets import impact_lines, project, write

pytestmark = pytest.mark.sandbox

PROGRAM = """
    cluster = pulumi.CustomResource("{token}", "cluster", {{"name": "fresh"}})
    after = [cluster, *(pulumi.CustomResource("{token}", name, {{}}) for name in {more})]
    pool = gpufleet.{component}("a", Opts(depends_on=after), cluster_name="fresh", {settings})
    GpuOperatorRelease("gpu", pools=[pool])
"""


@pytest.mark.parametrize(
    ("token", "component", "settings"),
    [
        ("aws:eks/cluster:Cluster", "EksGpuNodePool", "instance_types=['g6.xlarge']"),
        ("gcp:container/cluster:Cluster", "GcpSpotGpuPool", "machine_type='g2-standard-4'"),
    ],
)
def test_the_look_up_waits_for_depends_on_until_the_pool_is_deployed(token, component, settings):
    def program(*more):
        return PROGRAM.format(token=token, component=component, settings=settings, more=more)

    with project() as stack:
        stack.rig.clouds.clusters_to_be_made.add("fresh")
        write(stack, program()).pulumi("up", "--yes")
        assert stack.pending() == []
        # A new dependency must not make the running pool's cluster look unknown.
        assert write(stack, program("addon")).pending() == [("create", "addon")]
        assert impact_lines(stack.pulumi("preview")) == {}


AUTO_NAMED = """
    def name_of(token):
        return pulumi.CustomResource(token, token.partition(":")[0], {"name": None}).name

    eks = name_of("aws:eks/cluster:Cluster")
    gke = name_of("gcp:container/cluster:Cluster")
    aks = name_of("azure:containerservice/kubernetesCluster:KubernetesCluster")
    size = "Standard_NC4as_T4_v3"
    for pool in (
        gpufleet.EksGpuNodePool("a", cluster_name=eks, instance_types=["g6.xlarge"]),
        gpufleet.GcpSpotGpuPool("b", cluster_name=gke, machine_type="g2-standard-4"),
        gpufleet.AksGpuNodePool("c", cluster_name=aks, resource_group="g", vm_size=size),
    ):
        GpuOperatorRelease(f"gpu-{pool.pool.name}", pools=[pool])
"""


def test_a_preview_and_a_plan_agree_on_clusters_whose_names_are_unknown():
    with project() as stack:
        previewed = {name for _, name in write(stack, AUTO_NAMED).pending()}
        (stack.folder / "Pulumi.other.yaml").touch()  # So only Pulumi's selection names the stack.
        plan = gpufleet("plan", "--json", cwd=stack.folder, env=stack.rig.env)
        assert plan.returncode == 0, plan.stderr
        planned = {it["name"] for it in plan.json["resources"]}
        assert len(plan.json["pools"]) == 3
        assert planned == previewed - {"fleet-prod"}
        assert all("urn:pulumi:prod::" in urn for urn in plan.json["components"])


def test_a_preview_knows_the_kubeconfig_under_a_provider_that_names_no_profile():
    program = """
        import pulumi_aws
        opts = Opts(providers=[pulumi_aws.Provider("aws", region="us-west-2")])
        pool = gpufleet.EksGpuNodePool("a", opts, cluster_name="c", instance_types=["g6.xlarge"])
        pool.kubeconfig.apply(lambda _: pulumi.log.info("The kubeconfig is known."))
    """
    with project() as stack:
        assert "The kubeconfig is known." in write(stack, program).pulumi("preview")
