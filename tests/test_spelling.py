"""A program in YAML or TypeScript reads each message in its own spelling."""

import json
import re
import shlex

import pulumi
import pulumi_kubernetes
import pytest
from google.protobuf.struct_pb2 import Struct

import gpufleet
from gpufleet import Refused, testing
from gpufleet.cli import rule_examples
from gpufleet.cli.main import main
from gpufleet.core.plan.impact import as_lines
from gpufleet.provider import schema
from gpufleet.provider.inputs import Inputs
from gpufleet.provider.spelling import Spelling
from scripts.rules_page import every_rule
from support import write_tree

EXAMPLES = rule_examples.load()
PROGRAMS = [name for name, pair in EXAMPLES.items() if pair.bad.python]
PACKAGE = schema.package()
NAMES = {
    schema.python_name(name)
    for owner in (*PACKAGE["resources"].values(), *PACKAGE["types"].values())
    for name in (*owner.get("inputProperties", ()), *owner.get("properties", ()))
}
PYTHONS_NAMES = {name for name in NAMES if "_" in name} | {"depends_on", "retain_on_delete"}


def assert_respelled(text):
    respelled = Spelling().of(text)
    assert PYTHONS_NAMES.isdisjoint(re.findall(r"\w+", respelled)), respelled
    assert not re.search(r"=(True|False|None|\[)| in opts\b", respelled), respelled
    # Nothing is lost, and nothing changes but the spelling.
    assert letters(respelled) == letters(text)


def letters(text):
    return re.sub(r"[_=: ]", "", text).lower().replace("options", "opts")


def test_every_rules_description_and_fix():
    for rule in every_rule().values():
        assert_respelled(f"{rule.explanation} {rule.fix}")


@pytest.mark.parametrize("rule", PROGRAMS)
def test_all_that_each_rules_example_says(rule, monkeypatch):
    example, names = EXAMPLES[rule].bad, {"pulumi": pulumi, "pulumi_kubernetes": pulumi_kubernetes}
    for name, value in example.env.items():
        monkeypatch.setenv(name, value)

    def run(code, deployed=None):
        names.update({name: getattr(gpufleet, name) for name in gpufleet.__all__ if name in code})
        return testing.run(lambda: exec(code, names), raise_on_refusal=False, against=deployed)

    result = run(example.python, run(example.deployed) if example.deployed else None)
    assert result.findings
    for text in (*result.findings, *result.report.notes, *as_lines(result.impact)):
        assert_respelled(str(text))


def test_the_keys_of_helms_values_stay_in_every_rules_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for example in (pair.bad for pair in EXAMPLES.values() if pair.bad.check):
        write_tree(tmp_path, example.files)
        main([*shlex.split(example.command)[1:], "--json"])
        for finding in json.loads(capsys.readouterr().out)["findings"]:
            heading = f"[{finding['rule']}] {finding['key']}:"
            assert Spelling().of(heading) == heading or finding["key"] in PYTHONS_NAMES


@pytest.mark.parametrize(
    ("python", "other"),
    [
        ("With `protect_workloads=True` it is.", "With `protectWorkloads: true` it is."),
        ("Give it pools=[...], or ami_id=None.", "Give it pools: [...], or amiId: null."),
        ("A GPU with `sharing=4`", "A GPU with `sharing: 4`"),
        ("[x] driver_upgrade.wait_for.0: a", "[x] driverUpgrade.waitFor.0: a"),
        ("[x] pools.gpu_count: a", "[x] pools.gpuCount: a"),
        ("[x] control_pools.max_size.server_type: a", "[x] controlPools.max_size.serverType: a"),
        ("[x] opts: Give a provider in opts.", "[x] options: Give a provider in options."),
        ("{'time_slicing': [None, True]} is bad", "{'timeSlicing': [null, true]} is bad"),
        (
            "The pool's min_size and its nodes' gpu_type",
            "The pool's minSize and its nodes' gpuType",
        ),
    ],
)
def test_pythons_syntax_is_rewritten(python, other):
    assert Spelling().of(python) == other


@pytest.mark.parametrize(
    "text",
    [
        "[x] values.driver.gpu_type: a",
        "[x] labels.cluster_name: 'max_size' is not valid here.",
        "The label example.com/gpu_type and the taint gpu_type=a100:NoSchedule",
        "Run it with --max_size, or `aws eks list --query node_role`.",
        'AWS says "subnet_ids": conflicts with {"vpc_id": 1}.',
        "None of its nodes has Ready=True. A label opts it out.",
        "Set enable_cdi, and load ib_umad.",
        "Traceback (most recent call last):\n  f(max_size=None)",
    ],
)
def test_other_text_stays(text):
    assert Spelling().of(text) == text


def refusal_of(**given):
    spelling, wire = Spelling(), Struct()
    wire.update({"clusterName": "c", "instanceTypes": ["g6.xlarge"]} | given)
    spec = PACKAGE["resources"]["gpufleet:index:EksGpuNodePool"]["inputProperties"]
    with pytest.raises(Refused) as refused:
        testing.run(lambda: gpufleet.EksGpuNodePool("a", **Inputs(spelling).read("a", wire, spec)))
    return spelling, spelling.of(str(refused.value))


@pytest.mark.parametrize(
    ("given", "phrase"),
    [
        ({"maxSise": 1}, "maxSise: 'maxSise' is not a setting.\n  fix: Did you mean 'maxSize'?"),
        ({"zzz": 1}, "protectWorkloads, "),
        ({"instanceTypes": None}, "instanceTypes: instanceTypes is required."),
        ({"minSize": {"a": 1}}, "minSize: This mapping is not valid here."),
        ({"labels": True}, "labels: true is not valid here.\n  fix: It should be a valid mapping"),
        ({"subnetIds": "a"}, "subnetIds: It is of type string."),
        ({"minSize": 9, "maxSize": 2}, "minSize is 9, above maxSize"),
    ],
)
def test_mistakes_in_arguments(given, phrase):
    assert phrase in refusal_of(**given)[1]


def test_a_users_own_word_stays_even_if_it_is_a_settings_name():
    spelling, _ = refusal_of(tags={"cluster_name": "x"}, taints=["gpu_type:NoSchedule"], zzz=1)
    said = "[x] cluster_name: `cluster_name` changed, the tag cluster_name and gpu_type:NoSchedule"
    assert spelling.of(said) == said.replace("cluster_name", "clusterName", 2)
