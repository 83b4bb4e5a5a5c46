"""Runs the bad and the good example that docs/reference/rules.md shows for each rule."""

import json
import re
import shlex
from collections import defaultdict
from fnmatch import fnmatchcase

import pulumi
import pulumi_kubernetes
import pytest
import yaml

import gpufleet
from gpufleet import testing
from gpufleet.cli import rule_examples
from gpufleet.cli.main import main
from gpufleet.core.diagnosis.diagnose import diagnose
from gpufleet.core.diagnosis.scaling import waiting_pods
from gpufleet.core.diagnosis.snapshot import Monitoring, Scaling, Snapshot
from scripts.rules_page import every_rule
from support import ROOT

ALL_RULES, EXAMPLES = every_rule(), rule_examples.load()
RUNNABLE = [rule for rule, pair in EXAMPLES.items() if not pair.bad.story]
HEALTHY_CLUSTER = yaml.safe_load(rule_examples.HEALTHY_CLUSTER.read_text())
NAMESPACE = "gpu-operator"
LONG_AGO = "2020-01-01T00:00:00Z"


def test_every_rule_has_examples():
    assert sorted(ALL_RULES.keys() - EXAMPLES.keys()) == []


def test_no_example_names_an_unknown_rule():
    assert sorted(EXAMPLES.keys() - ALL_RULES.keys()) == []


@pytest.mark.parametrize("rule", RUNNABLE)
def test_the_bad_example_draws_the_rule(rule, drawn_by):
    assert (rule, ALL_RULES[rule].severity) in drawn_by(EXAMPLES[rule].bad)


@pytest.mark.parametrize("rule", RUNNABLE)
def test_the_good_example_draws_nothing(rule, drawn_by):
    drawn = drawn_by(EXAMPLES[rule].good)
    if rule != "driver-unpinned":
        drawn.discard(("driver-unpinned", "warning"))  # The page says that examples may draw it.
    assert drawn == set()


@pytest.mark.parametrize(
    ("cluster", "rule"),
    [
        ("ClusterPolicy/*: {spec: {driver: {version: 570.211.01}}}", "driver-out-of-support"),
        ("ClusterPolicy/*: {spec: {driver: {version: 580.105.08}}}", "security-bulletin"),
        (
            "ClusterPolicy/*: {metadata: {labels: {app.kubernetes.io/version: v25.10.1}}}",
            "chart-out-of-support",
        ),
    ],
)
def test_doctor_also_warns_about_support(cluster, rule, drawn_by):
    assert (rule, "warning") in drawn_by(rule_examples.Example(cluster=cluster))


def test_a_sandbox_test_draws_each_rule_whose_example_is_a_story():
    tests = "".join(path.read_text() for path in (ROOT / "tests/sandbox_runs").glob("test_*.py"))
    assert [rule for rule in EXAMPLES.keys() - RUNNABLE if rule not in tests] == []


@pytest.fixture
def drawn_by(tmp_path, monkeypatch, capsys):
    """Runs an example, and returns the rule and the severity of each finding."""

    def run(example):
        for name, value in example.env.items():
            monkeypatch.setenv(name, value)
        if example.check:
            for name, text in example.files.items():
                (tmp_path / name).write_text(text)
            monkeypatch.chdir(tmp_path)
            main([*shlex.split(example.command)[1:], "--json"])
            printed = json.loads(capsys.readouterr().out)
            findings = [*printed["findings"], *printed.get("assumptions", ())]
            return {(_rule_of(finding), finding["severity"]) for finding in findings}
        if example.python:
            names = {"pulumi": pulumi, "pulumi_kubernetes": pulumi_kubernetes}
            deployed = run_program(example.deployed, names) if example.deployed else None
            result = run_program(example.python, names, deployed)
        else:
            result = diagnose(snapshot_of(example))
        return {(finding.rule, finding.severity.value) for finding in result.findings}

    return run


def _rule_of(finding):
    """A refusal of the input names the rule that waives it."""
    waiver = re.search(r"--waive ([\w-]+)", finding["message"])
    return waiver[1] if waiver and finding["rule"] == "cannot-run" else finding["rule"]


def run_program(code, names, deployed=None):
    # Importing every name would load each cloud's SDK, which is slow.
    names |= {name: getattr(gpufleet, name) for name in gpufleet.__all__ if name in code}
    return testing.run(lambda: exec(code, names), raise_on_refusal=False, against=deployed)


def snapshot_of(example):
    objects = defaultdict(list)
    for key, fields in changed_cluster(yaml.safe_load(example.cluster)).items():
        kind, name = key.split("/")
        metadata = {"name": name, "namespace": NAMESPACE, "creationTimestamp": LONG_AGO}
        objects[kind].append(merged({"kind": kind, "metadata": metadata}, fields))
    snapshot = Snapshot(
        nodes=objects["Node"],
        policies=objects["ClusterPolicy"],
        daemonsets=objects["DaemonSet"],
        operators=objects["Deployment"],
        refusals={(NAMESPACE, e["involvedObject"]["name"]): e["message"] for e in objects["Event"]},
        namespaces={item["metadata"]["name"]: item for item in objects["Namespace"]},
        quotas={NAMESPACE: objects["ResourceQuota"]},
        kubevirts=objects["KubeVirt"],
        plugin_config=next((item["data"] for item in objects["ConfigMap"]), None),
        unreadable=[f"Listing {example.forbidden} is forbidden."] if example.forbidden else [],
    )
    snapshot.scaling = Scaling(waiting=waiting_pods(objects["Pod"]), is_complete=True)
    monitors = [*objects["ServiceMonitor"], *objects["PodMonitor"]]
    snapshot.monitoring = Monitoring(objects["Prometheus"], monitors, objects["Service"])
    snapshot.add_pods(objects["Pod"])
    snapshot.add_workloads(objects["Pod"])
    return snapshot


def changed_cluster(changes):
    cluster = HEALTHY_CLUSTER
    for pattern, change in changes.items():
        keys = [key for key in cluster if fnmatchcase(key, pattern)]
        if not keys:
            assert change is not None and "*" not in pattern, f"No object matches {pattern}."
        cluster = merged(cluster, dict.fromkeys(keys or [pattern], change))
    return cluster


def merged(old, change):
    """Applies a JSON merge patch: mappings merge, null removes, and anything else replaces."""
    if not isinstance(change, dict):
        return change
    old = old if isinstance(old, dict) else {}
    new = old | {key: merged(old.get(key), value) for key, value in change.items()}
    return {key: value for key, value in new.items() if value is not None}
