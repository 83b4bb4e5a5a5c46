import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

from gpufleet.core.rules.base import ALL_RULES
from gpufleet.engine.run import Case
from support import released

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=150
)
settings.load_profile("seeded")
# The clouds' SDKs are a great many lasting objects, which the collector would walk again and again.
gc.set_threshold(50_000, 20, 100)


@pytest.fixture(autouse=True)
def default_chart_sources(request, monkeypatch):
    """Only the sandbox tests follow a developer's own copies of the charts."""
    if "sandbox" not in request.keywords:
        monkeypatch.delenv("GPUFLEET_CHART", raising=False)
        monkeypatch.delenv("GPUFLEET_PLUGIN_CHART", raising=False)
        monkeypatch.delenv("GPUFLEET_AUTOSCALER_CHART", raising=False)


@pytest.fixture(autouse=True)
def findings_can_be_waived_where_they_are_reported(monkeypatch):
    """Keeps each rule's `on` true: a component that reports a rule must take a waiver of it."""
    judged = Case.judged

    def checked(case, findings):
        findings = list(findings)
        reporters = {case.kind, *(it.kind for it in case.serves)}
        for rule in filter(None, (ALL_RULES.get(it.rule) for it in findings)):
            assert not rule.on or reporters & {*rule.on}, f"Add {case.kind} to {rule.name}'s `on`."
        return judged(case, findings)

    monkeypatch.setattr(Case, "judged", checked)


@pytest.fixture
def served_elsewhere(monkeypatch):
    """For tests of a pool that stands alone, and that are not about its operator."""
    monkeypatch.setattr("gpufleet.safeguards.unserved.has_release_beside", lambda _: True)


@pytest.fixture
def scaled_elsewhere(monkeypatch):
    """For tests of an EKS pool that are not about its autoscaler."""
    monkeypatch.setattr("gpufleet.eks.scaling._needs_an_autoscaler", lambda _: False)


@pytest.fixture(scope="session")
def upstream():
    if folder := os.environ.get("GPUFLEET_UPSTREAM"):
        return Path(folder)
    pytest.skip("GPUFLEET_UPSTREAM does not name the folder of upstream CRDs and values")


@pytest.fixture(scope="session")
def releases(tmp_path_factory):
    """Each released gpufleet, by the number of its format."""
    return released.releases_in(tmp_path_factory.mktemp("released"))
