"""Tests the parts of the plugin for other languages that need no Pulumi engine."""

import json
import re
import subprocess
import sys

import pulumi
import pytest
from google.protobuf.struct_pb2 import Struct
from pulumi.runtime import rpc

from gpufleet import Architecture, EksGpuNodePool, Gpu, Pool, Refused, testing
from gpufleet.provider import schema
from gpufleet.provider.inputs import Inputs
from gpufleet.provider.outputs import camel_cased
from scripts import declarations
from scripts import schema as generator
from support import ROOT

RESOURCES = schema.package()["resources"]
BARE = {"name": "gpus", "platform": "kubeadm"}


def secret(value):
    return rpc.wrap_rpc_secret(value)


def output(*value, urn="urn:pulumi:s::p::x:y:Z::other"):
    """Returns an Output as the engine sends it. Without a value, the Output is unknown."""
    known = {"value": value[0]} if value else {}
    return {rpc._special_sig_key: rpc._special_output_value_sig, "dependencies": [urn], **known}


def read(kind, given, inputs=None):
    wire = Struct()
    wire.update(given)
    spec = RESOURCES[f"gpufleet:index:{kind}"]["inputProperties"]
    return (inputs or Inputs()).read(kind, wire, spec)


def in_a_program(test):
    def run():
        testing.run(test)

    return run


def test_the_schema_is_current():
    assert schema.FILE.read_text() == generator.text(), "run `make schema`"


def test_a_component_is_in_the_schema_or_the_manual_says_why_not():
    page = (ROOT / "docs/features/languages.md").read_text()
    for cls in declarations.components():
        is_offered = pulumi.get_type_token(cls) in RESOURCES
        assert is_offered != (f"`{cls.__name__}` is for Python alone" in page)


@pytest.mark.parametrize("token", RESOURCES)
def test_every_argument_and_output_is_described_in_camel_case(token):
    resource = RESOURCES[token]
    for name, spec in [*resource["inputProperties"].items(), *resource["properties"].items()]:
        assert "_" not in name
        assert spec["description"]
        assert "](" not in spec["description"]


def test_a_description_holds_no_enumeration_because_yaml_could_not_pass_it_on():
    types = schema.package()["types"]
    waiting = ["gpufleet:index:Pool"]
    while waiting:
        spec = types[waiting.pop()]
        assert "enum" not in spec
        waiting += re.findall(r'"#/types/([^"]+)"', json.dumps(spec))


def test_a_python_program_loads_no_provider():
    script = """
import sys
from gpufleet.cli.main import main
sys.argv = ["gpufleet", "plan", "eks", "--json"]
try:
    main()
finally:
    print([it for it in sys.modules if it.startswith("gpufleet.provider")], file=sys.stderr)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, check=True)
    assert json.loads(done.stdout)["pools"]
    assert done.stderr.decode().splitlines()[-1] == "[]"


def test_settings_are_renamed_and_data_is_not():
    given = {
        "minSize": 2,
        "labels": {"minSize": "x"},
        "sharing": {"timeSlicing": 4, "migStrategy": "mixed"},
        "gpu": {"name": "X1", "architecture": "Hopper", "oldestBranch": 580},
        "noSuchSetting": 1.5,
    }
    args = read("EksGpuNodePool", given)
    assert args == {
        "min_size": 2,
        "labels": {"minSize": "x"},
        "sharing": {"time_slicing": 4, "mig_strategy": "mixed"},
        "gpu": {"name": "X1", "architecture": "Hopper", "oldest_branch": 580},
        "noSuchSetting": 1.5,
    }
    assert type(args["min_size"]) is int


def test_helm_values_keep_their_keys_and_nulls():
    values = {
        "driver": {"usePrecompiled": None, "env": [{"name": "A", "value": ""}]},
        "toolkit": {},
    }
    assert read("GpuOperatorRelease", {"values": values}) == {"values": values}


@in_a_program
def test_only_what_python_takes_as_an_output_stays_one():
    given = {
        "clusterName": output("prod"),
        "instanceTypes": output(["g6.xlarge"]),
        "subnetIds": output(["subnet-1"]),
        "minSize": output(1),
        "nodeRoleArn": output(),
        "userData": secret("echo"),
    }
    args = read("EksGpuNodePool", given)
    assert (args["instance_types"], args["min_size"]) == (["g6.xlarge"], 1)
    later = [args["cluster_name"], args["subnet_ids"][0], args["node_role_arn"], args["user_data"]]
    assert all(isinstance(it, pulumi.Output) for it in later)


@in_a_program
def test_the_rules_can_read_values_that_come_from_an_output():
    values = {"driver": {"enabled": True, "version": "580.1"}}
    assert read("GpuOperatorRelease", {"values": output(values)}) == {"values": values}


@in_a_program
def test_two_uses_of_one_secret_are_one_output_but_two_unknowns_are_not():
    inputs, given = Inputs(), {"kubeconfig": secret("text"), "context": output()}
    first, second = (read("GpuOperatorRelease", given, inputs) for _ in range(2))
    assert first["kubeconfig"] is second["kubeconfig"]
    assert first["context"] is not second["context"]


@pytest.mark.parametrize(
    "settings",
    [
        {"gpu": [Gpu("X1", Architecture.HOPPER, 580, {"ffff": "X1"}, ("1g.10gb",)), "H100"]},
        {"gpu": "H100", "sharing": {"mig": "1g.10gb", "time_slicing": 2, "mig_strategy": "mixed"}},
        {"node_selector": {"team_name": "ml"}, "labels": {"camelCase": "x"}, "min_size": 0},
        {"gpu": "A10", "workload": "vm-vgpu", "vgpu_profile": "A10-12Q", "host_driver": True},
    ],
)
def test_a_description_survives_the_way_out_and_back(settings):
    pools = [Pool("gpus", "kubeadm", **settings)]
    sent = camel_cased(pools, {"items": schema.POOL})
    assert read("GpuOperatorRelease", {"pools": sent}) == {"pools": pools}


@in_a_program
def test_a_description_stands_for_the_component_that_it_came_from():
    inputs = Inputs()
    for cluster in ("east", "west"):
        opts = pulumi.ResourceOptions(parent=pulumi.ComponentResource(f"x:y:{cluster}", cluster))
        pool = EksGpuNodePool("a", opts, cluster_name=cluster, instance_types=["g6.xlarge"])
        inputs.pools[pool] = f"urn:pulumi:s::p::x:y:Z::{cluster}"
    sent = camel_cased(pool, schema.POOL)

    def member(description):
        return read("GpuOperatorRelease", {"pools": [description]}, inputs)["pools"][0]

    for component, urn in inputs.pools.items():
        assert member(output(sent, urn=urn)) is component
    assert isinstance(member(output({**sent, "minSize": 1}, urn=urn)), Pool)


@pytest.mark.parametrize(
    ("pools", "said"),
    [
        (output(), "not known yet"),
        ([output()], "not known yet"),
        (["gpus"], "is not a pool's description"),
        ([{"name": "gpus"}], "needs a name and a platform"),
        ([{**BARE, "gpuCuont": 1}], "'gpuCuont' is not a setting"),
        ([{**BARE, "os": secret("hunter2")}], "cannot be an Output"),
        ([secret({**BARE, "os": "hunter2"})], "name decides what is created"),
        ([{**BARE, "taints": [secret("hunter2")]}], "cannot be an Output"),
        ([{**BARE, "gpu": secret("hunter2")}], "cannot be an Output"),
        ([{**BARE, "sharing": output()}], "cannot be an Output"),
    ],
)
def test_a_bad_pool_is_refused_with_its_cause(pools, said):
    with pytest.raises(Refused, match=said) as refused:
        testing.run(lambda: read("GpuOperatorRelease", {"pools": pools}))
    assert "hunter2" not in str(refused.value)
