"""Pools whose cluster is made by the same program."""

import pytest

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
