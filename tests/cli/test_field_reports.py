"""Mistakes that people really made. Each is found on its key, and its fix draws no error."""

import pytest
import yaml

import gpufleet
from bench import field_reports
from gpufleet import testing
from gpufleet.core.values import lookup
from support import cases
from support.fake_cluster import FakeCluster, preview

# Only its author's intention shows that this one is a mistake, so it is in the closing note.
UNKNOWABLE = {"passthrough-node-not-labelled"}
# Each of these is found, but on a neighbour of the key in its report.
ON_ANOTHER_KEY = {"scrape-interval-below-timeout", "talos-on-v26-3-0"}
FILES = sorted(field_reports.REPORTS.glob("*.yaml"))
STUDIED = [report for file in FILES for report in yaml.safe_load(file.read_text())]
LATER = cases("field-reports-3")
PROGRAMS = {it["id"]: it["bad_program"] for it in LATER if it["kind"] == "program"}
ABOUT_VALUES = [*cases("field-reports"), *STUDIED, *(it for it in LATER if it["kind"] == "values")]


@pytest.mark.parametrize("report", ABOUT_VALUES, ids=lambda it: it["id"])
def test_a_report_is_found_and_its_fix_is_accepted(report):
    verdict = field_reports.judge(report)
    is_found = verdict.is_noticed if report["id"] in ON_ANOTHER_KEY else verdict.is_found
    assert (is_found, verdict.false_errors) == (report["id"] not in UNKNOWABLE, [])


def program(name):
    return lambda: exec(PROGRAMS[name], {"g": gpufleet})


def test_a_gke_pool_without_a_release_is_told_that_nothing_installs_its_driver():
    result = testing.run(program("gke-nobody-installs-driver"))
    assert "nothing here provides its driver" in str(result.report.notes)
    live = preview(program("gke-nobody-installs-driver"), None, FakeCluster([]))
    [warning] = live.findings
    assert warning.rule == "pool-without-operator" and "its driver" in warning.message


def test_the_snippet_for_a_large_card_widens_the_pci_window():
    snippet = testing.run(program("kubevirt-efi-large-card")).outputs["vm"]
    assert lookup(snippet, "spec.template.spec.domain.cpu.model") == "host-passthrough"


def test_a_finding_on_another_key_does_not_score():
    report = {"platform": "k3s", "key": "driver", "bad_values": {}, "good_values": {}}
    assert field_reports.judge({**report, "good_platform": "kubeadm"}) == (False, True, [])


def test_input_that_check_refuses_counts_as_a_false_error():
    report = {"platform": "mars", "key": "driver", "bad_values": {}, "good_values": {}}
    assert field_reports.judge(report) == (False, False, ["input refused"])
