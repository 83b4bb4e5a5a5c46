"""GpuQuotas on mocks: how it divides the pools, what it declares, and what it refuses."""

from fractions import Fraction
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpufleet
from gpufleet import GpuOperatorRelease, GpuQuotas, Pool, Refused, testing
from gpufleet.core.findings import Problems
from gpufleet.core.inputs.project import Project
from gpufleet.core.kube.objects import name_of
from gpufleet.quotas.changes import quota_in
from gpufleet.quotas.division import UNASSIGNED, divided
from gpufleet.quotas.objects import ANY_NODE, QUEUE_LABEL
from support import ROOT, STACKS
from support.identities import run_stack

TEAMS = {"vision": {"share": 3}, "speech": {"share": 1}}
ONE_TEAM = {"ml": {"share": 1}}


def pool(name="gpus", platform="kubeadm", **more):
    return Pool(name, platform, **{"gpu": "H100", "gpu_count": 8, "max_size": 2, **more})


def run(pools, teams=TEAMS, **more):
    """:param pools: A function, if it makes components."""

    def program():
        members = pools() if callable(pools) else pools
        GpuQuotas("quotas", pools=members, teams=teams, context="prod", **more)

    return testing.run(program)


def specs(result, kind):
    return {name_of(it.inputs): it.inputs.get("spec") for it in result.of_type(kind)}


def quotas(result):
    found = {name: quota_in(spec) for name, spec in specs(result, "ClusterQueue").items()}
    return {name: {k: v for k, v in it.items() if k != ANY_NODE} for name, it in found.items()}


def offers(result, team):
    flavors = (
        it for g in specs(result, "ClusterQueue")[team]["resourceGroups"] for it in g["flavors"]
    )
    return {it["name"]: {r["name"]: r["nominalQuota"] for r in it["resources"]} for it in flavors}


def karpenter(**more):
    more["ami_version"] = "v20260801"
    return [gpufleet.KarpenterGpuNodePool("gpus", cluster_name="prod", node_role="r", **more)]


def test_each_team_gets_its_share_of_every_pool_in_the_order_given():
    result = run([pool("spot", max_size=1), pool("reserved")])
    assert quotas(result) == {
        "vision": {"spot": 6, "reserved": 12},
        "speech": {"spot": 2, "reserved": 4},
    }
    assert [*offers(result, "vision")] == [ANY_NODE, "spot", "reserved"]
    assert result.findings == result.report.notes == []


def test_it_exports_what_a_job_needs():
    made = []
    teams = {"vision": {"share": 3}, "speech": {"gpus": {"gpus": 2}, "namespace": "asr"}}
    result = testing.run(
        lambda: made.append(GpuQuotas("q", pools=[pool()], teams=teams, context="c"))
    )
    assert made[0].queue_labels["speech"] == {QUEUE_LABEL: "speech"}
    assert made[0].namespaces == {"vision": "vision", "speech": "asr"}
    assert made[0].quotas == {"vision": {"gpus": 14}, "speech": {"gpus": 2}}
    places = {
        (it.inputs["metadata"]["namespace"], name_of(it.inputs))
        for it in result.of_type("LocalQueue")
    }
    assert places == {("vision", "vision"), ("asr", "speech")}
    assert all(it.retain_on_delete for it in result.of_type("NamespacePatch"))


def test_what_no_team_owns_is_in_a_queue_that_only_lends():
    result = run([pool(), pool("spot")], {"ml": {"gpus": {"gpus": 10}}})
    assert quotas(result) == {"ml": {"gpus": 10, "spot": 0}, UNASSIGNED: {"gpus": 6, "spot": 16}}
    assert {"namespaceSelector", "stopPolicy"}.isdisjoint(specs(result, "ClusterQueue")[UNASSIGNED])


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    size=st.integers(0, 5000),
    shares=st.lists(st.integers(1, 50) | st.sampled_from([0.1, 0.25, 1e-9, 1e12]), max_size=7),
    part=st.fractions(0, 1),
)
def test_quotas_add_up_exactly_and_are_within_one_of_each_share(size, shares, part):
    fixed = int(size * part)
    teams = {f"t{at}": {"share": share, "gpus": None} for at, share in enumerate(shares)}
    teams["fixed"] = {"share": None, "gpus": {"p": fixed}}
    found = divided({"p": size}, teams, Problems("test"))
    assert sum(it["p"] for it in found.values()) == size
    assert found["fixed"] == {"p": fixed}
    for at, share in enumerate(shares):
        exact = (size - fixed) * Fraction(share) / sum(map(Fraction, shares))
        assert abs(found[f"t{at}"]["p"] - exact) < 1
    assert divided({"p": size}, dict(reversed(teams.items())), Problems("test")) == found


MIXED = {"mig": "1g.10gb", "mig_strategy": "mixed"}
A100S = {"instance_types": ["p4de.24xlarge"]}


@pytest.mark.parametrize(
    ("pools", "expected"),
    [
        ([pool(sharing=4)], {"nvidia.com/gpu": "64"}),
        ([pool(sharing={"mps": 2})], {"nvidia.com/gpu": "32"}),
        ([pool(sharing="1g.10gb")], {"nvidia.com/gpu": "112"}),
        ([pool(sharing={**MIXED, "time_slicing": 2})], {"nvidia.com/mig-1g.10gb": "224"}),
        ([pool(max_size=0)], {"nvidia.com/gpu": "0"}),
        ([pool(max_size=250)], {"nvidia.com/gpu": "2k"}),
        (karpenter, {"nvidia.com/gpu": "8"}),
        (partial(karpenter, gpu_limit=20, **A100S), {"nvidia.com/gpu": "16"}),
        (
            partial(karpenter, gpu_limit=10, sharing=4, instance_types=["g6.xlarge"]),
            {"nvidia.com/gpu": "8"},
        ),
        (partial(karpenter, gpu_limit=8, sharing="1g.10gb", **A100S), {"nvidia.com/gpu": "56"}),
        (
            partial(karpenter, gpu_limit=16, sharing=MIXED, **A100S),
            {"nvidia.com/mig-1g.10gb": "112"},
        ),
    ],
)
def test_a_quota_is_what_the_grown_pool_offers(pools, expected):
    found = offers(run(pools, ONE_TEAM), "ml")["gpus"]
    assert {name: it for name, it in found.items() if name.startswith("nvidia")} == expected


def test_a_size_that_is_not_known_can_be_stated():
    pools = [pool(max_size=None), pool("shared", max_size=None, sharing=4)]
    result = run(pools, ONE_TEAM, sizes={"gpus": 5, "shared": 5})
    assert quotas(result) == {"ml": {"gpus": 5, "shared": 20}}


def test_a_job_finds_each_resource_only_where_it_is_offered():
    pools = [pool("efa", "eks-al2023", efa_count=32), pool("mig", "eks-al2023", sharing=MIXED)]
    found = offers(
        run(pools, ONE_TEAM, other_resources=["rdma/hca", "cpu", "vpc.amazonaws.com/efa"]), "ml"
    )
    ample = {"cpu", "memory", "ephemeral-storage", "hugepages-2Mi", "hugepages-1Gi", "rdma/hca"}
    assert {name: {k for k, v in it.items() if v != "0"} for name, it in found.items()} == {
        ANY_NODE: ample,
        "efa": ample | {"nvidia.com/gpu", "vpc.amazonaws.com/efa"},
        "mig": ample | {"nvidia.com/mig-1g.10gb"},
    }
    assert len({tuple(it) for it in found.values()}) == 1


def test_a_flavor_tolerates_the_taints_that_its_nodes_have_or_will_have():
    taints = {
        "taints": ["a=1:NoSchedule", "b:PreferNoSchedule"],
        "upcoming_taints": ["c:NoExecute"],
    }
    flavors = specs(run([pool(**taints)]), "ResourceFlavor")
    assert [it["key"] for it in flavors["gpus"]["tolerations"]] == ["a", "c"]
    assert flavors["gpus"]["nodeLabels"] == {"gpufleet.io/pool": "gpus"}
    assert flavors[ANY_NODE] is None


def test_a_flavor_has_the_labels_by_which_other_pools_are_selected():
    own = pool("own", labels={"rack": "b", "other": "x"})
    theirs = pool("theirs", node_selector={"rack": "a"}, labels={"gpufleet.io/pool": "theirs"})
    flavors = specs(run([own, theirs]), "ResourceFlavor")
    assert flavors["own"]["nodeLabels"] == {"gpufleet.io/pool": "own", "rack": "b"}
    assert flavors["theirs"]["nodeLabels"] == {"gpufleet.io/pool": "theirs", "rack": "a"}


def test_only_reclaim_lets_kueue_evict():
    for reclaim, policy in ((None, "Never"), (True, "Any")):
        found = specs(run([pool()], reclaim=reclaim), "ClusterQueue")
        assert [it["preemption"] for it in found.values()] == [{"reclaimWithinCohort": policy}] * 2


def test_queues_wait_for_their_flavors_and_flavors_for_their_pools():
    result = run(karpenter)
    assert all("quotas-flavor-gpus" in it.depends_on for it in result.of_type("ClusterQueue"))
    assert all("gpus-pool" in it.depends_on for it in result.of_type("ResourceFlavor"))


def test_it_says_which_pools_have_smaller_nodes():
    (note,) = run([pool(), pool("small", gpu_count=1)]).report.notes
    assert "'small' has 1" in note


@pytest.mark.parametrize(
    ("stage", "expected"),
    [("prepare", [("new", 16), ("old", 16)]), ("drain", [("new", 16), ("old", 0)])],
)
@pytest.mark.parametrize("is_given_whole", [True, False])
def test_a_migration_sends_jobs_to_its_new_pool(stage, expected, is_given_whole):
    def pools():
        old, new = pool("old"), pool("new")
        move = gpufleet.GpuOsMigration("m", old=old, new=new, stage=stage, context="prod")
        return [move] if is_given_whole else [old, new]

    assert [*quotas(run(pools, ONE_TEAM))["ml"].items()] == expected


def many(count, **more):
    return [pool(f"p{at}", **more) for at in range(count)]


def many_kinds():
    cards = {
        "A100-40GB": "1g.5gb 2g.10gb 3g.20gb 4g.20gb 7g.40gb",
        "H100": "1g.10gb 2g.20gb 3g.40gb",
    }
    pairs = [(gpu, mig) for gpu, profiles in cards.items() for mig in profiles.split()]
    return [
        *many(50),
        *(
            pool(f"m{at}", gpu=gpu, sharing={**MIXED, "mig": mig})
            for at, (gpu, mig) in enumerate(pairs)
        ),
    ]


@pytest.mark.parametrize(
    ("pools", "more", "expected"),
    [
        (
            [pool()],
            {"teams": {"a": {"gpus": {"gpus": 9}}, "b": {"gpus": {"gpus": 8}}}},
            "offers 16",
        ),
        ([pool()], {"teams": {"a": {"gpus": {"gpu": 1}}}}, "Did you mean 'gpus'"),
        ([pool()], {"teams": {"a": {"gpus": {"gpus": -1}}}}, "teams.a.gpus.gpus"),
        ([pool()], {"teams": {"a": {}}}, "either share or gpus"),
        ([pool()], {"teams": {"a": {"share": 1, "gpus": {}}}}, "either share or gpus"),
        ([pool()], {"teams": {"a": {"share": 0}}}, "teams.a.share"),
        ([pool()], {"teams": {"a": {"shares": 1}}}, "Did you mean 'share'"),
        ([pool()], {"teams": {"Vision Lab": {"share": 1}}}, "not a valid name"),
        ([pool()], {"teams": {"default": {"share": 1}}}, "every job in its namespace"),
        ([pool()], {"teams": {}}, "teams"),
        (
            [pool()],
            {"teams": {it: {"share": 1, "namespace": "ml", "default_queue": True} for it in "ab"}},
            "More than one team",
        ),
        ([pool()], {"other_resources": ["nvidia.com/gpu"]}, "would have no quota"),
        ([pool()], {"topology_name": "racks"}, "topology-aware scheduling"),
        ([pool(max_size=None)], {}, "no known size"),
        ([pool(gpu_count=None)], {}, "no known size"),
        ([pool(labels={"nvidia.com/mig.config": "all-1g.10gb"})], {}, "no known size"),
        ([pool(labels={"nvidia.com/mig.config": "all-balanced"})], {}, "several sizes"),
        ([pool()], {"sizes": {"gpus": 99}}, "known to offer 16"),
        ([pool()], {"sizes": {"gpu": 1}}, "Did you mean 'gpus'"),
        ([pool(allocation="dra")], {}, "by DRA"),
        ([pool(workload="vm-passthrough")], {}, "virtual machines"),
        ([pool(taints=[f"t{at}:NoSchedule" for at in range(9)])], {}, "needs 9 tolerations"),
        ([pool(), pool("theirs", node_selector={"rack": "a"})], {}, "pools-not-told-apart"),
        (many(64), {}, "with 6 resources takes 63"),
        (many_kinds(), {}, "with 14 resources takes 35"),
    ],
)
def test_it_refuses(pools, more, expected):
    with pytest.raises(Refused) as refusal:
        run(pools, **more)
    assert expected in " ".join(str(refusal.value).split())


def test_it_refuses_dra_that_only_a_later_release_asks_for():
    def program():
        GpuQuotas("quotas", pools=[pool()], teams=TEAMS, context="prod")
        GpuOperatorRelease("gpu", pools=[pool()], allocation="dra", context="prod")

    with pytest.raises(Refused, match="operator hands GPUs out by DRA"):
        testing.run(program)


def test_a_cluster_has_only_one():
    def program():
        for name in "ab":
            GpuQuotas(name, pools=[pool(name)], teams=TEAMS, context="prod")

    with pytest.raises(Refused, match="already manages Kueue's queues"):
        testing.run(program)


def stack_with(stack, given):
    return run_stack(stack, Project.find(ROOT).config(stack)[0] | {"gpufleet:quotas": given})


@pytest.mark.parametrize("stack", [it for it in STACKS if it != "dra"])
def test_every_stack_takes_quotas(stack):
    given = {"teams": TEAMS, "waive": ["pools-not-told-apart"]}
    try:
        result = stack_with(stack, given)
    except Refused as refusal:
        result = stack_with(stack, given | {"sizes": {it.pool: 8 for it in refusal.findings}})
    assert {team: it["gpus"] for team, it in result.outputs["quotas"].items()} == quotas(result)
    assert any(quotas(result)["vision"].values())


def test_the_dra_stack_says_why_it_cannot():
    with pytest.raises(Refused, match="by DRA"):
        stack_with("dra", {"teams": TEAMS})


def test_a_stack_shares_the_pools_that_it_names():
    result = stack_with("eks", {"teams": ONE_TEAM, "pools": ["burst", "base"]})
    assert [*offers(result, "ml")] == [ANY_NODE, "burst", "base"]
    for key, value, expected in (
        ("pools", ["brust"], "'burst'"),
        ("topology", {}, "topology-aware"),
    ):
        with pytest.raises(Refused, match=expected):
            stack_with("eks", {"teams": ONE_TEAM, key: value})
