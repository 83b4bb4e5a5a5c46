"""Our reading of values, against Helm's own."""

import json
import os
import subprocess

import pytest

from gpufleet import Pool
from gpufleet.core.chart.lines import DEFAULT_VERSION
from gpufleet.core.chart.values import ChartValues
from gpufleet.core.inputs.check import read_sources
from gpufleet.core.rules import RULES, Subject
from gpufleet.core.values import nested
from sandbox import tools

pytestmark = pytest.mark.sandbox

AWKWARD = """
scalars: [y, N, on, 09, 0o17, 017, 1_000, 1e3, .5, 1:30, 2026-01-01, 0x1F, 0b11, +1, 1., !!str 1]
more: [!unknown 3, "on", 580.10, 580.173.02, =, 1e, !!int "3", 0000:01:00.0, 0x, 0_]
on: a boolean key
twice: {a: 1}
twice: {b: 2}
merge_after: {a: 1, <<: {a: 2, b: 2}, b: 3}
merge_list: {<<: [{a: 1}, {a: 2}]}
list: [1, 2]
---
twice: {c: 3}
list: [3]
"""


def helm_template(chart, values):
    command = [tools.installed() / "bin/helm", "template", chart, "--values=-"]
    return subprocess.run(
        command, input=values, capture_output=True, text=True, env={}, check=False
    )


def test_scalars_repeats_and_merges_are_read_as_helm_reads_them(tmp_path):
    (tmp_path / "Chart.yaml").write_text("apiVersion: v2\nname: echo\nversion: 1.0.0\n")
    (tmp_path / "templates").mkdir()
    (tmp_path / "templates/values.yaml").write_text("values: {{ toJson .Values }}\n")
    theirs = json.loads(helm_template(tmp_path, AWKWARD).stdout.partition("values: ")[2])
    assert read_sources([("values.yaml", AWKWARD)]).values == theirs


def test_an_empty_section_is_an_error_exactly_when_nvidias_chart_fails():
    if not (chart := os.environ.get("GPUFLEET_CHART")):
        pytest.skip("GPUFLEET_CHART does not name a copy of NVIDIA's chart")
    for section in ChartValues({}, DEFAULT_VERSION).sections:
        values = nested(section, None)
        findings = list(
            RULES["invalid-value"].findings(
                Subject(ChartValues(values, DEFAULT_VERSION), [Pool("a", "kubeadm")])
            )
        )
        assert bool(findings) is bool(helm_template(chart, json.dumps(values)).returncode), section
