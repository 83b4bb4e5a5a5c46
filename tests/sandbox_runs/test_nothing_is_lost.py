"""Edits that would delete the operator or a pool as a side effect."""

import base64
import json
import re

import pytest

from gpufleet.core.kube.objects import manifest
from sandbox.cluster import running_cluster
from sandbox.provisioners import karpenter
from sandbox.rehearsal import rehearsal
from support.fleets import alive, needs_real_provider, project, refused, write

pytestmark = [pytest.mark.sandbox, needs_real_provider]

RELEASE = 'GpuOperatorRelease("gpu", pools=[gpus], context="sandbox")'
KARPENTER = """
gpufleet.KarpenterGpuNodePool(
    "burst", {}, cluster_name="prod", node_role="nodes", ami_version="v20260801"
)
"""


def with_authority(api, copies):
    """A kubeconfig for the same cluster. During a rotation, its bundle has two certificates."""
    document = api.kubeconfig()
    bundle = base64.b64encode(api.certificate.read_bytes() * copies).decode()
    document["clusters"][0]["cluster"] = {
        "server": api.server,
        "certificate-authority-data": bundle,
    }
    return json.dumps(document)


def aliases_in(text):
    return re.search(r"aliases=\[.*?\]", text)[0]


def test_a_new_authority_on_eks_updates_only_the_provider():
    with rehearsal("eks") as staged:
        stack, clouds = staged.stack, staged.stack.rig.clouds
        stack.up()
        before = alive(staged.cluster)
        clouds.authority *= 2
        clouds.lookups.clear()
        assert stack.pending() == [("update", "gpu-cluster")]
        assert clouds.lookups["aws:eks/getCluster:getCluster"] == 1
        assert clouds.lookups["aws:eks/getNodeGroups:getNodeGroups"] == 1
        stack.up()
        assert alive(staged.cluster) == before


def test_a_claudie_cluster_is_never_replaced():
    with rehearsal("claudie") as staged:
        stack, management = staged.stack, staged.stack.rig.cluster
        config = {**stack.config, "gpufleet:kubeconfig": with_authority(management.api, 1)}
        stack.configure(config)
        stack.up()
        management.apply(manifest("v1", "Namespace", "elsewhere"))
        before = alive(management), alive(staged.cluster)

        config["gpufleet:kubeconfig"] = with_authority(management.api, 2)
        stack.configure(config)
        stack.up()
        moved = {**config["gpufleet:claudie"], "namespace": "elsewhere"}
        for edit in ({"gpufleet:claudie": moved}, {"gpufleet:cluster_name": "renamed"}):
            stack.configure(config | edit)
            refused(stack, "cluster-replaced")
        assert (alive(management), alive(staged.cluster)) == before
        stack.configure(config)
        assert stack.pending() == []
        providers = "--replace=**ClaudieGpuCluster$pulumi:providers:kubernetes::*"
        assert "InputManifest" in refused(stack, "object-replaced", "up", "--yes", providers)


def test_moving_to_ones_own_provider_stops_with_steps_that_work():
    def through(settings):
        return f"""
            mine = k8s.Provider("mine", {settings})
            GpuOperatorRelease("gpu", Opts(provider=mine), pools=[gpus])
        """

    with project() as stack:
        cluster = stack.rig.cluster
        write(stack, RELEASE).up()
        before = alive(cluster)
        login = f"kubeconfig={with_authority(cluster.api, 1)!r}"
        steps = refused(write(stack, through(login)), "provider-changed", "preview")
        identifier = re.search(r'cluster_identifier="\w+"', steps)[0]
        write(stack, through(f"{login}, {identifier}, opts=Opts({aliases_in(steps)})")).up()
        assert alive(cluster) == before

        refused(write(stack, RELEASE), "provider-changed")
        assert alive(cluster) == before


def test_replacing_ones_own_provider_is_stopped():
    def program(copies, more=""):
        return f"""
            mine = k8s.Provider("mine", kubeconfig={with_authority(cluster.api, copies)!r}, {more})
            GpuOperatorRelease("gpu", Opts(provider=mine), pools=[gpus])
        """

    with project() as stack:
        cluster = stack.rig.cluster
        write(stack, program(1)).up()
        before = alive(cluster)
        assert "cluster_identifier" in refused(
            write(stack, program(2)), "provider-changed", "up", "-y"
        )
        for copies in (1, 2):
            write(stack, program(copies, 'cluster_identifier="prod"')).up()
        assert alive(cluster) == before


def test_a_rename_or_a_new_parent_stops_with_the_alias_to_add():
    def program(name="gpu", release="", pool=""):
        return "\n".join(
            [
                'team = pulumi.ComponentResource("my:index:Team", "team")',
                f'GpuOperatorRelease("{name}", Opts({release}), pools=[gpus], context="sandbox")',
                KARPENTER.format(f"Opts({pool})"),
            ]
        )

    with project() as stack, karpenter(stack.rig.cluster):
        cluster = stack.rig.cluster
        write(stack, program()).up()
        before = alive(cluster)
        text = refused(write(stack, program("renamed", pool="parent=team")), "alias-missing")
        assert alive(cluster) == before
        assert write(stack, program()).pending() == []

        found = re.findall(r"Give '(\w+)' the option (aliases=\[.*?\])", text)
        aliases = dict(found)
        write(stack, program("renamed", aliases["renamed"], f"parent=team, {aliases['burst']}"))
        assert "because" not in stack.pulumi("up", "--yes")
        assert alive(cluster) == before


def test_a_second_stack_is_refused_before_it_owns_anything():
    with project() as first, karpenter(first.rig.cluster):
        cluster = first.rig.cluster
        write(first, RELEASE + KARPENTER.format(None)).up()
        before = alive(cluster)
        second = write(first.rig.project("fleet", "second"), RELEASE + KARPENTER.format(None))
        refused(second, "already-exists", "preview")
        text = refused(second, "already-exists")
        assert "the Helm release gpu-operator" in text
        assert "the NodePool burst" in text
        refused(write(second, RELEASE.replace("pools=", 'namespace="b", pools=')), "already-exists")
        second.destroy()
        assert alive(cluster) == before


def test_a_context_that_names_another_cluster_is_stopped():
    with project() as stack, running_cluster() as other:
        cluster, file = stack.rig.cluster, stack.folder / "kubeconfig"
        stack.rig.env["KUBECONFIG"] = str(file)

        def use(**contexts):
            file.write_text(
                json.dumps(
                    {
                        section: [
                            {**api.kubeconfig()[section][0], "name": name}
                            | (
                                {"context": {"cluster": name, "user": name}}
                                if section == "contexts"
                                else {}
                            )
                            for name, api in contexts.items()
                        ]
                        for section in ("clusters", "users", "contexts")
                    }
                )
            )

        use(sandbox=cluster.api, same=cluster.api, other=other.api)
        write(stack, RELEASE).up()
        before, empty = alive(cluster), alive(other)
        refused(write(stack, RELEASE.replace("sandbox", "other")), "other-cluster", "preview")
        write(stack, RELEASE.replace("sandbox", "same")).up()
        use(same=other.api)
        refused(stack, "other-cluster")
        # The old cluster is out of reach, so a waiver moves nothing, and is not remembered.
        write(stack, RELEASE.replace('"sandbox"', '"same", waive=["other-cluster"]')).up()
        refused(write(stack, RELEASE.replace("sandbox", "same")), "other-cluster", "preview")
        assert (alive(cluster), alive(other)) == (before, empty)

        use(same=cluster.api, other=other.api)
        write(stack, RELEASE.replace('"sandbox"', '"other", waive=["other-cluster"]')).up()
        assert alive(other).keys() == before.keys()
        assert alive(cluster).keys() == {*empty, "Namespace/gpu-operator"}


def test_retain_on_delete_reaches_the_children():
    with project() as stack:
        write(
            stack,
            """
            keep = Opts(retain_on_delete=True)
            a = gpufleet.EksGpuNodePool("a", keep, cluster_name="c", instance_types=["g6.xlarge"])
            GpuOperatorRelease("gpu", keep, pools=[a, Pool("b", "eks-ubuntu", gpu="L4")])
            """,
        ).up()
        before = alive(stack.rig.cluster), dict(stack.rig.clouds.resources)
        stack.destroy()
        assert (alive(stack.rig.cluster), stack.rig.clouds.resources) == before


def test_a_retained_release_can_still_change_its_login():
    def program(password):
        login = {
            "registry": "mirror.test",
            "registry_login": {"username": "a", "password": password},
        }
        return RELEASE.replace("pools=", f"Opts(retain_on_delete=True), **{login}, pools=")

    with project() as stack:
        path, data = "/api/v1/namespaces/gpu-operator/secrets/gpufleet-registry", []
        for password in ("old", "new"):
            write(stack, program(password)).up()
            data.append(stack.rig.cluster.api.get(path)["data"])
        assert data[0] != data[1]
