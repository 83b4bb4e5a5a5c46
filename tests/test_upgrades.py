"""An upgrade of gpufleet alone replaces no resource and changes no driver."""

import importlib
import json

import pulumi
import pytest

import gpufleet
from gpufleet import Pool, testing
from gpufleet.core.chart import values
from gpufleet.core.inputs.project import Project
from gpufleet.core.plan.release import plan_operator
from support import saved_states
from support.identities import SNAPSHOT, identities_of, lost, programs, run_stack
from support.released_stacks import CASES

RECORDED = json.loads(SNAPSHOT.read_text())


@pytest.mark.parametrize("name", sorted({*programs(), *RECORDED["stacks"]}))
def test_every_recorded_resource_keeps_its_identity_or_has_an_alias(name):
    result = programs()[name]()
    recorded = RECORDED["stacks"].get(name, [])
    assert lost(recorded, result) == [], "add a pulumi.Alias for each"
    assert set(identities_of(result)) <= set(recorded), "run `make snapshot`"


def component(token="a:b:Pool", name="pool", child="child", aliases=(), child_aliases=()):
    def program():
        parent = pulumi.ComponentResource(
            token, name, None, pulumi.ResourceOptions(aliases=aliases)
        )
        opts = pulumi.ResourceOptions(parent=parent, aliases=child_aliases)
        pulumi.CustomResource("a:b:Group", f"{name}-{child}", {}, opts)

    return testing.run(program)


@pytest.mark.parametrize(
    ("change", "alias"),
    [
        ({"child": "nodes"}, {"child_aliases": [pulumi.Alias(name="pool-child")]}),
        ({"token": "a:b:Renamed"}, {"aliases": [pulumi.Alias(type_="a:b:Pool")]}),
    ],
)
def test_the_comparison_notices_a_change_and_accepts_its_alias(change, alias):
    recorded = identities_of(component())
    assert "a:b:Pool$a:b:Group::pool-child" in lost(recorded, component(**change))
    assert lost(recorded, component(**change, **alias)) == []


@pytest.mark.parametrize("path", RECORDED["providers"])
def test_the_providers_that_a_state_pickles_can_still_be_loaded(path):
    module, _, name = path.rpartition(".")
    assert isinstance(
        getattr(importlib.import_module(module), name)(), pulumi.dynamic.ResourceProvider
    )


@pytest.mark.parametrize(("gpu", "version"), [("H100", "595.91.07"), ("V100", "580.173.02")])
def test_the_driver_is_pinned_whatever_the_chart_defaults_to(gpu, version, monkeypatch):
    keys = dict(values.keys_of("26.7"))
    keys["driver.version"] = keys["driver.version"]._replace(default="610.10.01")
    monkeypatch.setattr(values, "keys_of", lambda _: keys)
    pools = [Pool("a", "kubeadm", gpu=gpu)]
    assert [item["spec"]["version"] for item in plan_operator(pools).after] == [version]
    one_driver = {"driver": {"nvidiaDriverCRD": {"enabled": False}}}
    assert plan_operator(pools, overrides=one_driver).values["driver"]["version"] == version


@pytest.mark.parametrize(("number", "count"), [(1, 13), (2, 17)])
def test_every_released_stack_file_still_plans(number, count, releases):
    project = Project.find(releases[number].source)
    files = sorted((releases[number].source / "stacks").glob("Pulumi.*.yaml"))
    assert len(files) == count
    for name in (file.stem.removeprefix("Pulumi.") for file in files):
        # This one names no OS, which only a pool that is deployed already may do.
        is_refused_when_new = (number, name) == (1, "kubevirt-vgpu")
        deployed = saved_states.load(number, name)[1] if is_refused_when_new else None
        assert run_stack(name, project.config(name)[0], against=deployed).resources, name


@pytest.mark.parametrize(("number", "name"), saved_states.SAVED)
def test_a_saved_state_keeps_every_resource_and_no_pool_is_disturbed(number, name):
    config, state = saved_states.load(number, name)
    result = run_stack(name, config, against=state)
    assert {it.pool: it.effect for it in result.impact} == CASES[name].effects
    urns = (item["urn"] for item in state["deployment"]["resources"])
    # Only the sandbox gives a Talos pool nodes, and so the resources that configure them.
    ours = [
        it.split("::", 2)[2] for it in urns if "::gpufleet:index:" in it and "$talos:" not in it
    ]
    assert ours
    assert lost(ours, result) == []


def test_the_released_stacks_cover_every_component_and_pickled_provider():
    public = (getattr(gpufleet, name) for name in gpufleet.__all__)
    components = {cls.__name__ for cls in public if hasattr(cls, "register_outputs")}
    components -= {"EksClusterAutoscaler", "GpuQuotas"}  # No release has them yet.
    assert {name for case in CASES.values() for name in case.components.split()} == components
    providers = {f"gpufleet.{name}" for case in CASES.values() for name in case.providers.split()}
    assert providers == {path.rpartition(".")[0] for path in RECORDED["providers"]}
