"""EksClusterAutoscaler, and what a pool says when nothing scales it."""

import json
import re
from functools import partial

import pulumi
import pulumi_aws as aws
import pytest
import yaml

import gpufleet
from gpufleet import EksClusterAutoscaler, GpuOperatorRelease, Pool, testing
from gpufleet.core.kube.affinity import admits
from gpufleet.core.kube.objects import manifest
from gpufleet.core.kube.taints import Taint, untolerated
from gpufleet.eks.autoscaler import chart
from sandbox.stand_in import monitoring_agent
from support import assert_refused, identities
from support.autoscalers import DISCOVERY, OnVersion, deployment, group_of, pool, spot_first
from support.ec2_pools import KARPENTER, build
from support.fake_cluster import FakeCluster, preview, rules

pytestmark = pytest.mark.usefixtures("served_elsewhere")

AGENT = manifest("apps/v1", "DaemonSet", "eks-pod-identity-agent", "kube-system")


def values_of(result):
    return result.one("Release").inputs["values"]


def alone(**settings):
    return lambda: EksClusterAutoscaler("scaler", pools=[pool("gpu")], **settings)


def cluster_with(*objects):
    return FakeCluster([]).add(*objects)


def test_it_manages_and_may_resize_only_its_own_groups():
    result = testing.run(spot_first)
    own = [group_of("gpu-spot"), group_of("gpu")]
    assert values_of(result)["autoscalingGroups"] == [
        {"name": own[0], "minSize": 0, "maxSize": 20},
        {"name": own[1], "minSize": 1, "maxSize": 4},
    ]
    assert "autoDiscovery" not in values_of(result)
    statements = json.loads(result.one("RolePolicy").inputs["policy"])["Statement"]
    (writes,) = (it for it in statements if not re.search(":(Describe|Get)", it["Action"][0]))
    assert [arn.rpartition("/")[2] for arn in writes["Resource"]] == own
    reads = [action for it in statements if it is not writes for action in it["Action"]]
    assert all(re.search(":(Describe|Get)", action) for action in reads)
    assert {"autoscaling:DescribeScalingActivities", "eks:DescribeNodegroup"} <= {*reads}


def test_each_priority_matches_one_group_in_the_order_given():
    ranked = values_of(testing.run(spot_first))["expanderPriorities"]
    groups = [*map(group_of, ("gpu", "gpu-spot", "other")), f"{group_of('gpu')}-2"]
    patterns = (ranked[rank][0] for rank in sorted(ranked, key=int, reverse=True))
    matched = [[it for it in groups if re.search(pattern, it)] for pattern in patterns]
    assert matched == [[group_of("gpu-spot")], [group_of("gpu")]]


def test_the_release_waits_for_its_role_and_runs_as_the_associated_account():
    result = testing.run(spot_first)
    release, association = result.one("Release"), result.one("PodIdentityAssociation").inputs
    account = release.inputs["values"]["rbac"]["serviceAccount"]["name"]
    assert (association["namespace"], association["serviceAccount"]) == (
        release.inputs["namespace"],
        account,
    )
    assert {"scaler-identity", "scaler-policy", "scaler-pod-identity-agent"} <= {
        *release.depends_on
    }
    assert "prod.cluster.invalid" in result.one("kubernetes").inputs["kubeconfig"]


def test_its_cloud_resources_go_through_the_pools_provider():
    def program():
        opts = pulumi.ResourceOptions(providers=[aws.Provider("europe", region="eu-west-1")])
        EksClusterAutoscaler("scaler", pools=[pool("gpu", opts=opts, taints=["a:NoExecute"])])

    made = (it for it in testing.run(program).resources if it.type.startswith("aws:"))
    assert {it.provider for it in made} == {"europe"}


@pytest.mark.parametrize(
    ("version", "tag", "severity"),
    [
        ("1.33", "v1.33.6", None),
        ("1.36", "v1.36.1", None),
        ("1.37", "v1.36.1", "warning"),
        ("1.27", None, "error"),
    ],
)
def test_the_image_fits_the_cluster(version, tag, severity):
    result = testing.run(alone(), mocks=OnVersion(version), raise_on_refusal=False)
    found = [it.severity.value for it in result.findings if it.rule == "autoscaler-version"]
    assert found == ([severity] if severity else [])
    assert [it.inputs["values"]["image"]["tag"] for it in result.of_type("Release")] == (
        [tag] if tag else []
    )


def test_a_tag_of_ones_own_settles_the_version():
    result = testing.run(alone(values={"image": {"tag": "v1.37.0"}}), mocks=OnVersion("1.37"))
    assert (values_of(result)["image"]["tag"], result.findings) == ("v1.37.0", [])


def test_the_selector_and_the_tolerations_reach_every_pool_and_the_affinity_no_other():
    made = []
    result = testing.run(lambda: made.append(spot_first()))
    (scaler,) = made
    for group in result.of_type("NodeGroup"):
        labels, is_own = group.inputs["labels"], group.parent != "other"
        assert scaler.node_selector.items() <= labels.items()
        assert not untolerated(
            [*map(Taint.from_object, group.inputs["taints"])], scaler.tolerations
        )
        assert bool(admits(scaler.affinity, labels)) is is_own
        assert not admits(values_of(result)["affinity"], labels)
    assert any("also reaches 'other'" in note for note in result.report.notes)


@pytest.mark.parametrize("names", [["a"], ["a", "b"]])
def test_one_pool_or_a_label_in_common_makes_the_selector_exact(names):
    def program():
        pools = [pool(name, labels={"work": "infer"}) for name in names]
        selector = EksClusterAutoscaler("scaler", pools=pools).node_selector
        assert not selector.items() <= pool("other", min_size=4).pool.node_labels.items()

    assert testing.run(program).report.notes == []


def test_adding_it_changes_no_pool():
    before = testing.run(lambda: pool("gpu"))
    after = testing.run(alone(), against=before)
    assert after.impact == []
    kept = [it.inputs for it in after.resources if it.name.startswith("gpu")]
    assert kept == [it.inputs for it in before.resources]


def test_a_taint_without_a_value_is_stated_on_the_auto_scaling_group():
    tag = testing.run(spot_first).one("Tag").inputs
    assert tag["autoscalingGroupName"] == group_of("gpu-spot")
    assert (tag["tag"]["key"], tag["tag"]["value"]) == (
        "k8s.io/cluster-autoscaler/node-template/taint/spot",
        ":NoSchedule",
    )


def test_it_honours_the_registry():
    result = testing.run(alone(**identities.LOGIN))
    image, secret = values_of(result)["image"], result.one("Secret").inputs["metadata"]
    assert image["repository"] == "mirror.test/autoscaling/cluster-autoscaler"
    assert image["pullSecrets"] == [secret["name"]]
    assert secret["namespace"] == result.one("Release").inputs["namespace"]


def test_the_chart_has_every_key_that_we_set(upstream):
    known = yaml.safe_load((upstream / chart.NAME / f"values-{chart.VERSION}.yaml").read_text())

    def unknown_in(values, defaults):
        for key, value in values.items():
            if key not in defaults:
                yield key
            elif isinstance(value, dict) and defaults[key] and key != "extraArgs":
                yield from unknown_in(value, defaults[key])

    assert [*unknown_in(values_of(testing.run(spot_first)), known)] == []


@pytest.mark.parametrize(
    ("pools", "phrase"),
    [
        (list, "at least one pool"),
        (lambda: [Pool("a", "eks-al2023")], "is a description"),
        (lambda: [build(KARPENTER)], "KarpenterGpuNodePool"),
        (lambda: [pool("a")] * 2, "More than one pool is named 'a'"),
        (lambda: [pool("a"), pool("b", cluster_name="test")], "different clusters"),
    ],
)
def test_pools_that_it_cannot_manage_are_refused(pools, phrase):
    assert_refused(lambda: EksClusterAutoscaler("scaler", pools=pools()), "pools", phrase)


def test_values_cannot_widen_what_it_manages():
    program = alone(values={"autoDiscovery": {"clusterName": "prod"}})
    assert_refused(program, "values.autoDiscovery", "what the autoscaler manages")


def test_two_in_one_program_share_no_pool_and_no_namespace():
    def program(second):
        pools = {name: pool(name) for name in "ab"}
        EksClusterAutoscaler("one", pools=[pools["a"]])
        EksClusterAutoscaler("two", pools=[pools[second]])

    assert_refused(lambda: program("a"), "pools", "'one' already manages pool 'a'")
    result = testing.run(lambda: program("b"))
    releases = [*result.of_type("Release"), *testing.run(lambda: program("b"), stack="b").resources]
    assert len({it.inputs["namespace"] for it in releases if it.type.endswith(":Release")}) == 4
    assert len(result.of_type("Addon")) == 1


@pytest.mark.parametrize(
    ("other", "is_rival"),
    [
        (deployment(f"{DISCOVERY}k8s.io/cluster-autoscaler/prod"), True),
        (deployment(f"{DISCOVERY}k8s.io/cluster-autoscaler/prod,team=web"), False),
        (deployment(f"{DISCOVERY}k8s.io/cluster-autoscaler/prod", replicas=0), False),
        (deployment("--nodes=1:3:cpus"), False),
    ],
)
def test_the_clusters_own_autoscaler_either_manages_the_pool_or_does_not(other, is_rival):
    with_ours = preview(alone(), None, cluster_with(other))
    assert rules(with_ours) == (["second-autoscaler"] if is_rival else [])
    found = preview(lambda: pool("gpu"), None, cluster_with(other)).findings
    assert [it.rule for it in found] == ([] if is_rival else ["no-autoscaler"])


def test_it_is_not_its_own_rival_and_does_not_count_once_it_is_removed():
    deployed = testing.run(alone())
    namespace = deployed.one("Release").inputs["namespace"]
    own = deployment(f"{DISCOVERY}k8s.io/cluster-autoscaler/prod", namespace=namespace)
    cluster = FakeCluster.after(deployed).add(own, AGENT)
    again = preview(alone(), deployed, cluster)
    assert (again.findings, len(again.of_type("Addon"))) == ([], 1)
    (finding,) = preview(lambda: pool("gpu"), deployed, cluster).findings
    assert (finding.rule, finding.pool) == ("no-autoscaler", "gpu")
    assert "stays empty" in finding.message


@pytest.mark.parametrize(
    ("setting", "objects", "count"), [(None, [], 1), (None, [AGENT], 0), (False, [], 0)]
)
def test_the_agent_is_installed_only_where_there_is_none(setting, objects, count):
    result = preview(alone(pod_identity_agent=setting), None, cluster_with(*objects))
    assert [it.retain_on_delete for it in result.of_type("Addon")] == [True] * count


def test_an_unreadable_cluster_stops_a_new_autoscaler_and_is_admitted_for_a_pool():
    cluster = cluster_with()
    cluster.is_down = True
    assert rules(preview(alone(), None, cluster)) == ["autoscaler-unchecked"]
    assert rules(preview(alone(), testing.run(alone()), cluster)) == []
    result = preview(lambda: pool("gpu"), None, cluster)
    assert result.findings == []
    assert "The cluster cannot be read" in result.report.notes[0]


@pytest.mark.parametrize(
    ("settings", "phrase"),
    [
        ({"min_size": 1}, "never grows"),
        ({"min_size": 2, "max_size": 2}, None),
        ({"waive": ["no-autoscaler"]}, None),
    ],
)
def test_only_a_pool_that_is_meant_to_grow_draws_the_warning(settings, phrase):
    result = preview(lambda: pool("gpu", **settings), None, cluster_with())
    assert [phrase in it.message for it in result.findings] == ([True] if phrase else [])


def test_a_plan_names_the_empty_pools_in_one_note():
    def program():
        GpuOperatorRelease("gpu", pools=[pool("a"), pool("b"), pool("c", min_size=1)])

    (note,) = testing.run(program).report.notes
    assert "no EksClusterAutoscaler for 'a', 'b'." in note


def test_its_add_on_is_not_taken_for_the_node_monitoring_agent():
    def program():
        EksClusterAutoscaler("scaler", pools=[pool("gpu", node_repair=True)])

    deployed = testing.run(alone())
    cluster = FakeCluster.after(deployed).add(*monitoring_agent.daemonsets({}))
    assert rules(preview(program, deployed, cluster)) == ["repair-replaces-healthy-nodes"]


def eks_stack(autoscaler, **more):
    pools = {name: {"instance_types": ["g6.xlarge"]} for name in ("base", "burst", "other")}
    config = {"cluster_name": "prod", "pools": pools, "autoscaler": autoscaler, **more}
    return identities.run_stack("eks", config)


def test_the_eks_stacks_offer_it_with_the_operators_registry():
    result = eks_stack({"pools": ["burst", "base"]}, operator={"registry": "mirror.test"})
    (values,) = (it.inputs["values"] for it in result.of_type("Release") if it.parent != "gpu")
    assert [it["name"] for it in values["autoscalingGroups"]] == [*map(group_of, ("burst", "base"))]
    assert values["image"]["repository"].startswith("mirror.test/")
    assert result.outputs["autoscaler"]["tolerations"]


def test_a_stack_names_a_misspelt_pool():
    with pytest.raises(gpufleet.Refused, match="Did you mean 'burst'"):
        eks_stack({"pools": ["brust"]})


@pytest.mark.parametrize(
    ("stage", "first"), [("start", "old"), ("prepare", "new"), ("drain", "new")]
)
def test_a_pool_that_a_migration_keeps_work_off_is_tried_last(stage, first):
    def program():
        place = {"cluster_name": "prod", "instance_types": ["g6.xlarge"], "min_size": 1}
        sides = {it: partial(gpufleet.EksGpuNodePool, it, **place) for it in ("old", "new")}
        EksClusterAutoscaler(
            "scaler", pools=[gpufleet.GpuOsMigration("move", stage=stage, **sides)]
        )

    ranked = values_of(testing.run(program))["expanderPriorities"]
    assert re.search(ranked[max(ranked)][0], group_of(first))


def test_it_says_where_its_pull_secrets_must_be():
    result = testing.run(alone(registry="mirror.test", image_pull_secrets=["mine"]))
    assert any(result.one("Release").inputs["namespace"] in it for it in result.report.notes)
