"""A value that is unknown, is not known to be harmless, or differs in Helm is never unchanged."""

import runpy
from functools import partial

import pulumi
import pytest

from gpufleet import GcpSpotGpuPool, GpuOperatorRelease, Pool, testing
from gpufleet.core.chart.keys import keys_of
from gpufleet.core.plan import release_impact as tables
from gpufleet.core.plan.changes import changed_keys, with_changes
from gpufleet.core.values import Opaque, Unknown, merge
from support import ROOT, as_values, saved_states
from support.fake_cluster import FakeCluster, lines, preview, rules, unknown

SHARED = {"driver.nvidiaDriverCRD.enabled": False, "driver.version": "580.173.02"}
MAY_EVICT, EVICTS = ["a: may evict its GPU pods"], ["a: evicts its GPU pods"]
RESTARTS = ["a: restarts its operands"]


def release(values, pool=None, **settings):
    def program():
        given = {key: it() if callable(it) else it for key, it in values.items()}
        pools = [Pool("a", "kubeadm", **{"gpu": "A100-40GB"} | (pool or {}))]
        GpuOperatorRelease("gpu", pools=pools, context="c", values=as_values(given), **settings)

    return program


def run(before, after, **settings):
    deployed = testing.run(release(before, **settings))
    return testing.run(release(after, **settings), against=deployed, raise_on_refusal=False)


def previewed(before, after, **settings):
    deployed = testing.run(release(before, **settings))
    return preview(release(after, **settings), deployed, FakeCluster.after(deployed))


@pytest.mark.parametrize("is_secret", [False, True])
@pytest.mark.parametrize(
    ("before", "edit"),
    [
        (SHARED, {"driver.version": unknown}),
        ({}, {"driver.repository": unknown}),
        ({"driver.kernelModuleType": "open"}, {"driver.kernelModuleType": unknown}),
        ({}, {"driver.env": lambda: [{"name": "A", "value": unknown()}]}),
        ({"driver.manager.version": "v0.9.0"}, {"driver.manager.version": unknown}),
        ({}, {"migManager.config.name": unknown}),
    ],
)
def test_an_unknown_value_may_evict_and_is_left_to_the_update(before, edit, is_secret):
    settings = {"pool": {"protect_workloads": True}, "secret_values": is_secret}
    result = previewed(before, before | edit, **settings)
    assert (lines(result), rules(result)) == (MAY_EVICT, [])
    assert "is not known until the update runs" in result.impact[0].cause


def test_an_unknown_value_of_a_harmless_key_only_may_restart():
    result = previewed({}, {"dcgmExporter.version": unknown})
    assert lines(result) == ["a: may restart its operands"]
    assert lines(previewed({}, {"operator.logging.level": unknown})) == []


def test_a_plan_says_which_secrets_it_cannot_compare_and_sees_one_go():
    secret = {"driver.repository": lambda: pulumi.Output.secret("mirror.test/nvidia")}
    unchanged = run(secret, secret)
    assert lines(unchanged) == []
    assert [(it.rule, it.key) for it in unchanged.findings] == [
        ("update-unchecked", "driver.repository")
    ]
    assert lines(run({}, secret)) == EVICTS


def layout(profile):
    text = "version: v1\nmig-configs:\n  mine:\n  - {devices: all, mig-enabled: true, mig-devices: "
    config = {"create": True, "name": "layouts", "data": {"config.yaml": f"{text}{profile}}}\n"}}
    return {"migManager.config": config}


def sharing(method, replicas=2, default="any"):
    resources = f"[{{name: nvidia.com/gpu, replicas: {replicas}}}]"
    data = {"any": f"version: v1\nsharing: {{{method}: {{resources: {resources}}}}}\n"}
    data["other"] = "version: v1\n"
    return {"devicePlugin.config": {"create": True, "name": "c", "default": default, "data": data}}


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (layout("{1g.5gb: 7}"), layout("{2g.10gb: 3}"), MAY_EVICT),
        (sharing("timeSlicing"), sharing("mps"), MAY_EVICT),
        (sharing("mps"), sharing("mps", 4), MAY_EVICT),
        (sharing("mps"), {}, MAY_EVICT),
        (sharing("mps", default="other"), sharing("mps"), MAY_EVICT),
        ({"devicePlugin.config.name": "a"}, {"devicePlugin.config.name": "b"}, MAY_EVICT),
        ({}, {"migManager.gpuClientsConfig.name": "clients"}, MAY_EVICT),
        ({}, {"devicePlugin.mps.root": "/run/other"}, MAY_EVICT),
        ({}, {"nfd.enabled": False}, MAY_EVICT),
        ({}, {"node-feature-discovery.worker.config.core.sleepInterval": "9s"}, MAY_EVICT),
        ({}, {"someFutureOperand.enabled": True}, MAY_EVICT),
        (sharing("timeSlicing"), sharing("timeSlicing", 4), RESTARTS),
        (sharing("mps", default="other"), sharing("mps", 4, default="other"), []),
        ({}, {"node-feature-discovery.gc.interval": "2h"}, []),
    ],
)
def test_a_value_that_is_not_known_to_be_harmless_may_evict(before, after, expected):
    result = run(before, after, pool={"protect_workloads": True})
    assert lines(result) == expected
    assert rules(result) == (["workloads-protected"] if expected == MAY_EVICT else [])


@pytest.mark.parametrize("is_undone", [False, True])
@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ({"driver.startupProbe": None}, RESTARTS),
        ({"driver.licensingConfig": None}, EVICTS),
        ({"migManager.gpuClientsConfig": None}, MAY_EVICT),
        ({"daemonsets.priorityClassName": None}, RESTARTS),
        ({"node-feature-discovery.worker.config.sources.pci.deviceClassWhitelist": []}, MAY_EVICT),
        ({"devicePlugin.env": []}, []),
    ],
)
def test_a_null_or_an_empty_list_is_a_change_if_it_removes_a_default(edit, expected, is_undone):
    sides = [SHARED, SHARED | edit]
    assert lines(run(*sides[:: -1 if is_undone else 1])) == expected
    assert lines(run(sides[1], sides[1])) == []


@pytest.mark.parametrize(("gpu", "expected"), [("L4", []), (None, MAY_EVICT)])
def test_a_mig_layout_reaches_every_pool_that_may_have_mig(gpu, expected):
    before, after = layout("{1g.5gb: 7}"), layout("{2g.10gb: 3}")
    assert lines(run(before, after, pool={"gpu": gpu})) == expected


def test_the_tables_of_harmless_values_name_only_the_charts_own_keys():
    keys = [f"{key}." for line in ("25.10", "26.7") for key in keys_of(line)]
    paths = f"{tables._LEAVES_GPU_PODS_RUNNING} {tables._SAFE_TO_RESTART}".split()
    assert [path for path in paths if not any(key.startswith(f"{path}.") for key in keys)] == []


UNRELATED = {"operator.logging.level": "debug"}
THEIRS = {"driver": {"version": "595.91.07"}}


def after_helm(edit, *upgrades, is_down=False, **pool):
    """:param upgrades: For each upgrade by hand, the values that it changed and its outcome."""
    deployed = testing.run(release(SHARED, pool))
    cluster = FakeCluster.after(deployed)
    for changes, status in upgrades:
        cluster.helm_upgrade(merge(cluster.release["values"], changes), status)
    cluster.is_down = is_down
    return preview(release(SHARED | edit, pool), deployed, cluster)


@pytest.mark.parametrize(
    ("edit", "upgrades", "expected"),
    [
        (UNRELATED, [], []),
        (UNRELATED, [(THEIRS, "deployed")], EVICTS),
        ({}, [(THEIRS, "deployed")], MAY_EVICT),
        (UNRELATED, [(THEIRS, "failed")], MAY_EVICT),
        (UNRELATED, [(THEIRS, "deployed"), ({}, "failed")], MAY_EVICT),
        (UNRELATED, [(THEIRS, "failed"), ({}, "deployed")], []),
        (UNRELATED, [({"gfd": {"version": "v9"}}, "deployed")], RESTARTS),
        ({"driver.version": "595.91.07"}, [(THEIRS, "deployed")], []),
    ],
)
def test_the_comparison_is_with_the_release_that_runs(edit, upgrades, expected):
    result = after_helm(edit, *upgrades, protect_workloads=True)
    assert lines(result) == expected
    assert rules(result) == (["workloads-protected"] if expected in (EVICTS, MAY_EVICT) else [])


def test_a_value_that_helm_changed_is_named_but_not_quoted():
    (found,) = after_helm(UNRELATED, (THEIRS, "deployed")).findings
    assert (found.rule, "driver.version" in found.message) == ("edited-by-hand", True)
    assert "595" not in str(found)


def test_a_chart_that_helm_upgraded_is_not_silently_taken_back():
    program = release(SHARED | UNRELATED, chart_version="v26.3.3")
    deployed = testing.run(release(SHARED, chart_version="v26.3.3"))
    cluster = FakeCluster.after(deployed)
    cluster.helm_upgrade(cluster.release["values"], version="v26.7.0")
    result = preview(program, deployed, cluster)
    assert (lines(result), rules(result)) == (EVICTS, ["chart-downgraded"])


def test_a_release_that_changes_and_cannot_be_read_may_evict():
    assert lines(after_helm(UNRELATED, is_down=True)) == MAY_EVICT
    assert lines(after_helm({}, is_down=True)) == []


@pytest.mark.parametrize("number", [1, 2])
def test_a_released_state_is_compared_with_the_release_that_runs(number):
    config, state = saved_states.load(number, "rancher")
    resources = state["deployment"]["resources"]
    cluster = FakeCluster((it["type"], it.get("outputs", {})) for it in resources)

    def effects():
        main = partial(runpy.run_path, str(ROOT / "__main__.py"))
        result = preview(main, state, cluster, config=config, project="gpufleet", stack="rancher")
        return {it.effect for it in result.impact}

    assert effects() == set()
    cluster.helm_upgrade(merge(cluster.release["values"], {"hostPaths": {"rootFS": "/host"}}))
    assert effects() == {"evicts-gpu-pods"}


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ({"a": {"b": 1}}, {"a": Unknown()}, ["a"]),
        ({"a": [Opaque(), 1]}, {"a": ["x", 2]}, ["a"]),
        ({"a": [Opaque(), 1]}, {"a": ["x", 1]}, []),
        ({"a": Opaque()}, {}, ["a"]),
        ({"a": {}, "b": None}, {"b": []}, []),
    ],
)
def test_what_counts_as_changed(old, new, changed):
    assert changed_keys(old, new) == changed


def test_a_transforms_value_is_not_taken_for_a_change_by_hand():
    recorded, sent = {"a": 1, "b": {"c": 1}}, {"a": 2, "b": {"c": 1}, "added": 1}
    assert with_changes(recorded, sent, sent) == recorded
    assert with_changes(recorded, sent, {**sent, "b": {"d": 1}}) == {"a": 1, "b": {"d": 1}}


def test_a_driver_that_was_set_by_hand_in_openshifts_policy_is_not_silently_reverted():
    def program(values):
        pools, given = [Pool("a", "openshift", gpu="L4")], as_values(SHARED | values)
        return lambda: GpuOperatorRelease("gpu", pools=pools, context="c", values=given)

    deployed = testing.run(program({}))
    cluster, edited = FakeCluster.after(deployed), program({"gfd.version": "v9"})
    assert lines(preview(edited, deployed, cluster)) == RESTARTS
    path = "/apis/nvidia.com/v1/clusterpolicies/gpu-cluster-policy"
    cluster.objects[path] = merge(cluster.objects[path], {"spec": THEIRS})
    assert lines(preview(edited, deployed, cluster)) == EVICTS


def test_switching_between_a_shared_driver_and_a_driver_for_each_pool_evicts():
    deployed = testing.run(release({}))
    cluster = FakeCluster.after(deployed)
    cluster.helm_upgrade(merge(cluster.release["values"], as_values(SHARED)))
    assert lines(preview(release(UNRELATED), deployed, cluster)) == EVICTS
    for key in ("enabled", "deployDefaultCR"):
        before, after = ({f"driver.nvidiaDriverCRD.{key}": it} for it in (True, False))
        assert lines(run(before, after, existing_drivers=True)) == EVICTS


@pytest.mark.parametrize(("version", "expected"), [("v26.3.3", EVICTS), ("v26.7.0", RESTARTS)])
def test_the_settings_of_every_daemonset_reach_a_shared_driver(version, expected):
    labelled = SHARED | {"daemonsets.labels": {"team": "ml"}}
    assert lines(run(SHARED, labelled, chart_version=version)) == expected


def test_restarting_or_ending_mps_may_evict():
    mps = {"sharing": {"mps": 2}}
    assert lines(run({}, {"devicePlugin.version": "v0.20.1"}, pool=mps)) == MAY_EVICT
    assert lines(run({}, {"gfd.version": "v0.20.1"}, pool=mps)) == RESTARTS
    assert lines(testing.run(release({}), against=testing.run(release({}, mps)))) == MAY_EVICT


@pytest.mark.parametrize("joins", [False, True])
def test_a_shared_driver_also_reaches_a_pool_that_is_not_in_pools(joins):
    def program(version, is_listed):
        def declare():
            gke = {"cluster_name": "c", "machine_type": "g2-standard-8"}
            pools = [GcpSpotGpuPool(it, protect_workloads=it == "b", **gke) for it in "ab"]
            values = as_values(SHARED | {"driver.version": version})
            GpuOperatorRelease("gpu", pools=pools if is_listed else pools[:1], values=values)

        return declare

    deployed = testing.run(program("580.173.02", False))
    result = testing.run(program("595.91.07", joins), against=deployed, raise_on_refusal=False)
    assert [(it.rule, it.pool) for it in result.errors] == [("workloads-protected", "b")]


def test_a_secret_version_is_not_in_a_pools_line():
    version = {"driver.version": lambda: pulumi.Output.secret("595.91.07")}
    (impact,) = run(SHARED, version).impact
    assert impact.cause == "it gets a driver of its own"
