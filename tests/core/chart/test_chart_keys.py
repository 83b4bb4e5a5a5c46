"""Our knowledge of the chart, against the chart's own values and CRD."""

import pytest
import yaml

from gpufleet import Pool
from gpufleet.core.chart.cluster_policy import values_of
from gpufleet.core.chart.keys import Kind, file_of
from gpufleet.core.chart.lines import LINES
from gpufleet.core.chart.values import ChartValues
from gpufleet.core.rules import RULES, Subject
from gpufleet.core.values import NFD, leaves, lookup, merge
from scripts.chart_keys import table_of

TAGS = {name: row.release for name, row in LINES.items()}
pytestmark = pytest.mark.parametrize("line", TAGS)


def read(upstream, line, name):
    return yaml.safe_load((upstream / "gpu-operator" / TAGS[line] / name).read_text())


def all_values(upstream, line):
    return merge(
        {NFD: read(upstream, line, "nfd-values.yaml")}, read(upstream, line, "values.yaml")
    )


@pytest.mark.parametrize("rule", ["unknown-key", "ignored-key", "invalid-value"])
def test_the_charts_own_values_are_all_known_and_valid(upstream, line, rule):
    subject = Subject(ChartValues(all_values(upstream, line), line), [Pool("a", "kubeadm")])
    assert list(RULES[rule].findings(subject)) == []


def test_every_default_that_we_record_is_the_charts(upstream, line):
    theirs = all_values(upstream, line)
    ours = {
        path: key.default
        for path, key in ChartValues({}, line).keys.items()
        if key.default is not None
    }
    # Sections that repeat a shape have these defaults in the CRD or the template instead.
    implied = ("imagePullPolicy", "hostNetwork")
    for path, default in ours.items():
        assert lookup(theirs, path, default if path.endswith(implied) else None) == default, path


def test_every_scalar_default_of_the_chart_is_recorded(upstream, line):
    keys = ChartValues({}, line).keys
    for path, value in leaves(read(upstream, line, "values.yaml")):
        if path in keys and keys[path].kind is not Kind.ANY and isinstance(value, str | int):
            assert keys[path].default == value, path


def test_every_field_of_a_cluster_policy_is_known(upstream, line):
    crd = read(upstream, line, "crds/nvidia.com_clusterpolicies.yaml")

    def filled(schema):
        return {
            name: filled(field) if "properties" in field else 1
            for name, field in schema["properties"].items()
        }

    policy = filled(crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"])
    subject = Subject(ChartValues(values_of(policy), line), [Pool("a", "kubeadm")])
    assert list(RULES["unknown-key"].findings(subject)) == []


def test_choices_are_those_of_the_crd(upstream, line):
    crd = read(upstream, line, "crds/nvidia.com_clusterpolicies.yaml")
    spec = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    compared = 0
    for path, key in ChartValues({}, line).keys.items():
        enum = lookup(spec, ".".join(f"properties.{part}" for part in path.split(".")) + ".enum")
        if enum:
            assert sorted(key.allowed) == sorted(enum), path
            compared += 1
    assert compared >= 6


def test_the_committed_table_is_what_the_script_writes(upstream, line):
    assert file_of(line).read_text() == table_of(LINES[line], upstream), "run `make chart-keys`"
