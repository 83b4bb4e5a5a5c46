"""A pool in one stack, and the release that serves it in another."""

import pulumi
import pytest

from gpufleet import (
    DevicePluginRelease,
    EksGpuNodePool,
    GcpSpotGpuPool,
    GpuOperatorRelease,
    Pool,
    testing,
)
from gpufleet.cli import plan
from gpufleet.cluster.client import Forbidden
from gpufleet.core.chart.cluster_policy import spec_of
from gpufleet.core.kube.objects import manifest
from gpufleet.core.values import NFD, lookup
from gpufleet.provider import schema
from gpufleet.provider.outputs import camel_cased
from support import assert_refused
from support.fake_cluster import FakeCluster, preview, unknown, update
from support.fleets import token_in

TAINTED = {"taints": ["team=ml:NoSchedule"]}
EFA = {"instance_types": ["p5.48xlarge"], "efa": True, "subnet_ids": ["subnet-0a1"]}
COS = {"image": "cos"}


def eks(name="team", **settings):
    settings = {"instance_types": ["g6.xlarge"], "min_size": 1, "max_size": 1, **settings}
    return EksGpuNodePool(name, cluster_name="prod", **settings)


def gke(name="team", **settings):
    return GcpSpotGpuPool(name, cluster_name="prod", machine_type="g2-standard-8", **settings)


def daemonset(name, namespace="gpu-operator", **pod):
    return manifest("apps/v1", "DaemonSet", name, namespace, spec={"template": {"spec": pod}})


def cluster_with(pools, **release):
    """The objects that the chart and the stack of a release leave in their cluster."""
    result = testing.run(lambda: GpuOperatorRelease("gpu", pools=pools(), **release))
    cluster, values = FakeCluster.after(result), result.report.releases[0].chart_values
    policy = cluster.objects.pop("/apis/nvidia.com/v1/clusterpolicies/cluster-policy")
    policy |= {"spec": spec_of(values), "status": {"namespace": "gpu-operator"}}
    if values.uses_dra:
        spec = {"daemonsets": policy["spec"]["daemonsets"]}
        policy = manifest("nvidia.com/v1alpha1", "GPUCluster", "gpu-cluster", spec=spec)
    if data := values.get("devicePlugin.config.data"):
        name = values.get("devicePlugin.config.name")
        cluster.add(manifest("v1", "ConfigMap", name, "gpu-operator", data=data))
    tolerations = values.get(f"{NFD}.worker.tolerations")
    return cluster.add(policy, daemonset("nfd-worker", tolerations=tolerations))


def verdict(program, cluster):
    """The severity of the one finding about a pool's operator, and its text."""
    findings = [it for it in preview(program, None, cluster).findings if it.key == "pools"]
    assert len(findings) <= 1, findings
    return next(((it.severity.value, str(it)) for it in findings), (None, ""))


@pytest.mark.parametrize(
    ("make", "settings", "reason"),
    [
        (eks, TAINTED, "team=ml:NoSchedule"),
        (eks, {"sharing": 8}, "does not give pool 'team' its sharing"),
        (
            eks,
            {"instance_types": ["p4d.24xlarge"], "sharing": "1g.5gb"},
            "not apply all-1g.5gb",
        ),
        (eks, EFA, "No EFA device plugin selects"),
        (gke, {}, "Nothing would provide the driver"),
        (gke, COS, "No installer of Google's driver selects"),
    ],
)
def test_a_pool_is_refused_until_the_operators_stack_has_it(make, settings, reason):
    base = COS if settings == COS else {}
    severity, text = verdict(lambda: make(**settings), cluster_with(lambda: [make("a", **base)]))
    assert (severity, reason in text) == ("error", True), text
    served = cluster_with(lambda: [make("a", **base), make(**settings).pool])
    assert verdict(lambda: make(**settings), served) == (None, "")


def test_a_pool_that_the_running_operator_suits_passes():
    assert verdict(eks, cluster_with(lambda: [eks("a")])) == (None, "")


def test_nothing_of_a_refused_pool_is_made():
    result = update(lambda: eks(**TAINTED), None, cluster_with(lambda: [eks("a")]))
    assert [it.rule for it in result.errors] == ["pool-left-out"]
    assert result.resources == []


def test_the_token_lets_that_description_go_first_and_no_other():
    cluster = cluster_with(lambda: [eks("a")])
    accept = [token_in(verdict(lambda: eks(**TAINTED), cluster)[1])]
    severity, text = verdict(lambda: eks(**TAINTED, accept=accept), cluster)
    assert (severity, "deploy that stack" in text) == ("warning", True)
    assert verdict(lambda: eks(**TAINTED, sharing=2, accept=accept), cluster)[0] == "error"
    assert verdict(lambda: eks(**TAINTED, waive=["pool-left-out"]), cluster) == (None, "")


def test_a_release_in_the_program_is_trusted_over_what_runs():
    def program():
        GpuOperatorRelease("gpu", pools=[eks("a"), eks(**TAINTED)])

    deployed = testing.run(lambda: GpuOperatorRelease("gpu", pools=[eks("a")]))
    result = preview(program, deployed, cluster_with(lambda: [eks("a")]))
    assert "pool-left-out" not in {it.rule for it in result.findings}


def test_a_release_for_another_cluster_does_not_count():
    def program():
        eks(**TAINTED)
        far = GcpSpotGpuPool("a", cluster_name="far", machine_type="g2-standard-8")
        GpuOperatorRelease("gpu", pools=[far])

    findings = preview(program, None, cluster_with(lambda: [eks("a")])).errors
    assert ("pool-left-out", "team") in {(it.rule, it.pool) for it in findings}


@pytest.mark.parametrize("program", [eks, gke, lambda: gke(**COS)])
def test_a_cluster_without_an_operator_draws_a_warning(program):
    # GKE has these DaemonSets on every cluster.
    cluster = FakeCluster([])
    if program is not eks:
        cluster.add(daemonset("nvidia-gpu-device-plugin-small-cos", "kube-system"))
    severity, text = verdict(program, cluster)
    assert (severity, "[pool-without-operator]" in text) == ("warning", True)


@pytest.mark.parametrize(
    "program", [lambda: eks(image="bottlerocket"), lambda: gke(gke_driver="default")]
)
def test_a_pool_that_brings_every_layer_needs_no_operator(program):
    assert verdict(program, FakeCluster([])) == (None, "")
    assert not testing.run(program).report.unserved


def test_a_cluster_that_cannot_be_read_is_named_as_unchecked():
    cluster = cluster_with(lambda: [eks("a")])
    cluster.is_down = True
    severity, text = verdict(lambda: eks(**TAINTED), cluster)
    assert (severity, "cannot be reached" in text) == ("warning", True)


def test_sharing_is_not_refused_for_a_config_map_that_cannot_be_read(monkeypatch):
    cluster = cluster_with(lambda: [eks("a", sharing=8)])

    def get(path, **query):
        if "configmaps" in path:
            raise Forbidden("A permission is missing.")

    monkeypatch.setattr(cluster, "get", get)
    assert verdict(lambda: eks(sharing=8), cluster)[0] == "warning"


@pytest.mark.parametrize(
    ("selector", "severity"),
    [
        ({}, None),
        ({"feature.node.kubernetes.io/system-os_release.ID": "ubuntu"}, "warning"),
        ({"cloud.google.com/gke-nodepool": "other"}, "error"),
        ({"team": "other"}, "error"),
    ],
)
def test_a_driver_that_selects_by_a_label_that_the_node_may_get_is_no_certain_fault(
    selector, severity
):
    cluster = cluster_with(lambda: [gke("a")])
    (driver,) = (it for it in cluster.objects.values() if it["kind"] == "NVIDIADriver")
    driver["spec"]["nodeSelector"] = selector
    assert verdict(gke, cluster)[0] == severity
    if not selector:
        assert (
            "not its driver_version" in verdict(lambda: gke(driver_version="580.95.05"), cluster)[1]
        )


def test_an_nfd_of_the_clusters_own_must_reach_the_pool():
    cluster = cluster_with(lambda: [gke("a"), gke(**TAINTED)])
    del cluster.objects["/apis/apps/v1/namespaces/gpu-operator/daemonsets/nfd-worker"]
    cluster.add(daemonset("nfd-worker", "nfd"))
    assert (
        "NFD worker nfd/nfd-worker does not tolerate" in verdict(lambda: gke(**TAINTED), cluster)[1]
    )


def test_a_pool_is_judged_under_dra_too():
    dra = {"allocation": "dra"}
    cluster = cluster_with(lambda: [eks("a", **dra)], **dra)
    assert verdict(lambda: eks(**dra), cluster) == (None, "")
    assert verdict(lambda: eks(**dra, **TAINTED), cluster)[0] == "error"
    assert verdict(lambda: eks(sharing=2), cluster)[0] == "error"
    assert "allocation" in verdict(lambda: eks(**dra), cluster_with(lambda: [eks("a")]))[1]


@pytest.mark.parametrize(
    ("name", "settings", "severity"),
    [
        ("a", {"sharing": 2}, None),
        ("a", TAINTED, "error"),
        ("a", {"sharing": 4}, "error"),
        ("b", {}, "error"),
    ],
)
def test_a_pool_is_judged_against_a_standalone_plugin(name, settings, severity):
    result = testing.run(lambda: DevicePluginRelease("gpu", pools=[eks("a", sharing=2)]))
    values = result.report.releases[0].values
    pod = {"affinity": values["affinity"], "volumes": [{"configMap": {"name": "entries"}}]}
    pod["tolerations"] = [{"key": "nvidia.com/gpu", "operator": "Exists"}]
    entries = manifest("v1", "ConfigMap", "entries", "gpu-operator", data=values["config"]["map"])
    cluster = FakeCluster([]).add(daemonset("nvidia-device-plugin", **pod), entries)
    assert verdict(lambda: eks(name, **settings), cluster)[0] == severity


@pytest.mark.parametrize("settings", [{}, COS])
def test_a_plan_says_that_nobody_in_it_provides_a_lone_pools_layers(settings):
    result = testing.run(lambda: gke(**settings))
    assert set(plan._pools(result)[0]["owners"].values()) == {"nobody"}
    assert result.findings == []
    assert "cannot be seen here" in result.report.notes[-1]


class OtherStack(testing.Mocks):
    def __init__(self, pools, secret=()):
        self._outputs = {"outputs": {"pools": pools}, "secretOutputNames": [*secret]}

    def new_resource(self, args):
        id_, outputs = super().new_resource(args)
        return id_, outputs | (self._outputs if args.typ.endswith("StackReference") else {})


def theirs(name="pools"):
    return pulumi.StackReference("acme/team/prod").get_output(name)


def platform():
    return GpuOperatorRelease("gpu", pools=[eks("a"), theirs()])


def described():
    settings = {"sharing": 8, "labels": {"costCentre": "x"}, **TAINTED}
    return testing.run(lambda: eks(**settings)).pools[0]


@pytest.mark.parametrize(
    "exported",
    [
        lambda pool: [pool.description],
        lambda pool: pool.description,
        lambda pool: {pool.name: pool.description},
        lambda pool: [camel_cased(pool, schema.POOL)],
    ],
)
def test_a_release_takes_descriptions_from_another_stack(exported):
    pool = described()
    result = testing.run(platform, mocks=OtherStack(exported(pool)))
    assert result.pools[-1] == pool
    assert pool.plugin_entry in lookup(result.values, "devicePlugin.config.data")
    assert result.findings == []


def test_all_of_a_releases_pools_may_come_from_another_stack():
    def program():
        GpuOperatorRelease("gpu", pools=theirs(), context="prod")

    assert testing.run(program, mocks=OtherStack([described().description])).pools == [described()]


def test_a_plan_says_that_it_leaves_another_stacks_pools_out():
    result = testing.run(platform)
    assert [pool.name for pool in result.pools] == ["a"]
    assert [(it.rule, it.key) for it in result.findings] == [("update-unchecked", "pools")]


@pytest.mark.parametrize(
    ("item", "phrase"),
    [
        (lambda: pulumi.StackReference("acme/team/prod"), "get_output"),
        (lambda: pulumi.Output.secret([Pool("b", "eks-al2023").description]), "is a secret"),
        (unknown, "not known"),
        (lambda: pulumi.Output.from_input(["b"]), "A str is not a pool"),
        (lambda: [{"platform": "eks-al2023"}], "has no name"),
        (lambda: [Pool("a", "eks-al2023").description], "More than one pool is named 'a'"),
    ],
)
def test_an_output_that_cannot_give_pools_is_refused(item, phrase):
    assert_refused(lambda: GpuOperatorRelease("gpu", pools=[eks("a"), item()]), "pools", phrase)


def test_an_output_that_the_other_stack_lacks_is_refused():
    def program():
        GpuOperatorRelease("gpu", pools=[eks("a"), theirs("typo")])

    (finding,) = preview(program, None, FakeCluster([]), mocks=OtherStack([])).errors
    assert "may not export that name" in finding.message


@pytest.mark.parametrize("left_behind", ["taint", "label", None])
def test_a_release_follows_a_description_only_once_the_nodes_have(left_behind):
    old, new = described(), testing.run(lambda: eks(sharing=2)).pools[0]

    def program(pool):
        return lambda: GpuOperatorRelease("gpu", pools=[pool.description], context="prod")

    node = manifest("v1", "Node", "gpu-1")
    node["metadata"]["labels"] = (old if left_behind == "label" else new).node_labels
    taints = (old if left_behind == "taint" else new).taints
    node["spec"] = {"taints": [it.for_kubernetes() for it in taints]}
    deployed = testing.run(program(old))
    errors = preview(program(new), deployed, FakeCluster.after(deployed).add(node)).errors
    found = [it.message for it in errors if it.rule == "description-ahead-of-nodes"]
    assert [f"still has the {left_behind}" in it for it in found] == [True] * bool(left_behind)


def test_a_plan_claims_nothing_about_the_pools_that_it_cannot_read():
    def program():
        named = {"rollout_order": ["team"], "waive": ["two-owners:team"]}
        GpuOperatorRelease("gpu", pools=[eks("a"), theirs()], **named)

    deployed = testing.run(program, mocks=OtherStack([described().description]))
    result = testing.run(program, against=deployed)
    assert (result.impact, [it.rule for it in result.findings]) == ([], ["update-unchecked"])
    assert_refused(
        lambda: GpuOperatorRelease("gpu", pools=[theirs()], context="c"), "pools", "pulumi preview"
    )


def test_an_operator_that_the_program_itself_installs_draws_only_a_warning():
    def program():
        elsewhere = [Pool("a", "kubeadm")]
        GpuOperatorRelease("gpu", pools=elsewhere, kubeconfig=eks(**TAINTED).kubeconfig)

    findings = preview(program, None, cluster_with(lambda: [eks("a")])).findings
    assert [it.severity.value for it in findings if it.rule == "pool-left-out"] == ["warning"]
