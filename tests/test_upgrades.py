"""An upgrade of gpufleet alone replaces no resource and changes no driver."""

import importlib
import json
import shutil

import pulumi
import pytest

from gpufleet import Pool, testing
from gpufleet.core.chart import values
from gpufleet.core.plan.release import plan_operator
from identities import SNAPSHOT, identities_of, lost, programs
from support import ROOT, gpufleet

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


def test_every_released_stack_file_still_plans(released_source, tmp_path):
    for name in ("Pulumi.yaml", "__main__.py"):
        shutil.copy(ROOT / name, tmp_path)
    shutil.copytree(ROOT / "stacks", tmp_path / "stacks", ignore=shutil.ignore_patterns("*.yaml"))
    files = sorted((released_source / "stacks").glob("Pulumi.*.yaml"))
    assert len(files) == 13
    for file in files:
        shutil.copy(file, tmp_path / "stacks")
        done = gpufleet("plan", file.stem.removeprefix("Pulumi."), "--json", cwd=tmp_path)
        assert done.returncode == 0, (file.name, done.json["findings"])
        assert done.json["resources"], file.name
