"""Namespaces and other objects that are in the cluster before the stack creates them."""

import pytest

from gpufleet.core.kube.objects import labels_of, manifest
from sandbox.tools import SandboxError
from support.fleets import alive, needs_real_provider, project, refused, write

pytestmark = pytest.mark.sandbox

RELEASE = 'GpuOperatorRelease("gpu", pools=[gpus], context="sandbox", namespace="ml", {})'.format
THROUGH_OWN_PROVIDER = """
mine = k8s.Provider("mine", kubeconfig="", context="sandbox", cluster_identifier="c", {})
GpuOperatorRelease("gpu", Opts(provider=mine), pools=[gpus], namespace="ml", {})
""".format
NAMESPACE = """
provider = k8s.Provider("platform", kubeconfig="", context="sandbox")
ml = k8s.core.v1.Namespace("ml", metadata={"name": "ml"}, opts=Opts(provider=provider))
"""
NOTEBOOK = "/api/v1/namespaces/ml/configmaps/notebook"
DRIVER = "/apis/nvidia.com/v1alpha1/nvidiadrivers/gpufleet-gpus"
either_provider = pytest.mark.parametrize("use_stand_in", [False, True], ids=["real", "stand-in"])


def store_work(cluster):
    cluster.apply(manifest("v1", "ConfigMap", "notebook", "ml"))
    return alive(cluster)["Namespace/ml"]


def assert_work_is_kept(cluster, namespace_uid):
    assert alive(cluster).get("Namespace/ml") == namespace_uid
    assert cluster.api.get(NOTEBOOK)


@either_provider
def test_the_sandbox_creates_objects_as_the_provider_that_users_get_does(use_stand_in):
    with project(use_stand_in=use_stand_in) as first:
        write(first, NAMESPACE).up()
        fields = first.rig.cluster.api.get("/api/v1/namespaces/ml")["metadata"]["managedFields"]
        assert [entry["manager"] for entry in fields] == ["pulumi-kubernetes"]

        second = write(first.rig.project("fleet", "second"), NAMESPACE)
        assert ("create", "ml") in second.pending()
        with pytest.raises(SandboxError, match="already exists"):
            second.up()
        write(second, NAMESPACE.replace("kubeconfig", "upsert_existing_objects=True, kubeconfig"))
        second.up()


@needs_real_provider
def test_another_stacks_namespace_outlives_any_edit():
    with project() as platform:
        cluster = platform.rig.cluster
        write(platform, NAMESPACE).up()
        uid, stack = store_work(cluster), platform.rig.project("fleet", "gpus")
        for is_existing in (True, False, True, False):
            write(stack, RELEASE(f"existing_namespace={is_existing}")).up()
        write(stack, RELEASE("").replace('"ml"', '"gpu"')).up()
        stack.destroy()
        assert_work_is_kept(cluster, uid)


@either_provider
def test_a_namespace_that_the_release_made_is_left_and_can_be_used_again(use_stand_in):
    with project(use_stand_in=use_stand_in) as stack:
        cluster = stack.rig.cluster
        write(stack, RELEASE("")).up()
        uid = store_work(cluster)
        stack.destroy()
        assert_work_is_kept(cluster, uid)

        assert "namespace-not-ours" not in stack.pulumi("up", "--yes")
        assert stack.pending() == []
        assert_work_is_kept(cluster, uid)


@needs_real_provider
def test_a_namespace_that_exists_is_used_or_stops_the_preview():
    with project() as stack:
        cluster = stack.rig.cluster
        cluster.apply(manifest("v1", "Namespace", "ml"))
        uid = store_work(cluster)
        write(stack, THROUGH_OWN_PROVIDER("", ""))
        assert "existing_namespace" in refused(stack, "namespace-not-ours", "preview")
        write(stack, THROUGH_OWN_PROVIDER("", "existing_namespace=True")).up()
        stack.destroy()

        assert "warning: [namespace-not-ours]" in write(stack, RELEASE("")).pulumi("up", "--yes")
        assert "privileged" in labels_of(cluster.api.get("/api/v1/namespaces/ml")).values()
        stack.destroy()
        assert_work_is_kept(cluster, uid)


@needs_real_provider
def test_a_namespace_that_the_same_update_creates_is_used():
    with project() as stack:
        write(stack, NAMESPACE + RELEASE("opts=Opts(depends_on=[ml])")).pulumi("up", "--yes")
        assert stack.pending() == []


@needs_real_provider
def test_a_release_can_move_into_the_namespace_of_one_that_leaves():
    program = """
        pool = Pool("gpus", "kubeadm", host_driver=True, host_toolkit=True)
        gpufleet.{}("{}", pools=[pool], context="sandbox", namespace="ml")
    """
    with project() as stack:
        write(stack, program.format("DevicePluginRelease", "plugin")).up()
        uid = store_work(stack.rig.cluster)
        write(stack, program.format("GpuOperatorRelease", "gpu")).up()
        assert_work_is_kept(stack.rig.cluster, uid)
        assert "ClusterPolicy/cluster-policy" in alive(stack.rig.cluster)


@needs_real_provider
@pytest.mark.parametrize(
    ("program", "mended"),
    [
        (RELEASE(""), RELEASE('waive=["already-exists"]')),
        (
            THROUGH_OWN_PROVIDER("", ""),
            THROUGH_OWN_PROVIDER("upsert_existing_objects=True", 'waive=["already-exists"]'),
        ),
    ],
    ids=["gpufleet's provider", "the caller's provider"],
)
def test_what_a_killed_update_left_is_taken_over_by_the_steps_that_are_printed(program, mended):
    with project() as stack:
        api = stack.rig.cluster.api
        write(stack, program).up()
        uid = api.get(DRIVER)["metadata"]["uid"]
        # The state is then as if the update had been killed just after it created the object.
        urns = stack.pulumi("stack", "--show-urns").split()
        stack.pulumi("state", "delete", "--yes", next(it for it in urns if ":NVIDIADriver::" in it))

        text = refused(stack, "already-exists", "preview")
        assert ("upsert_existing_objects" in text) == ("upsert_existing_objects" in mended)
        write(stack, mended).pulumi("up", "--yes")
        write(stack, program).up()
        assert (api.get(DRIVER)["metadata"]["uid"], stack.pending()) == (uid, [])
