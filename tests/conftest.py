import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

import released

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


@pytest.fixture(scope="session")
def upstream():
    if folder := os.environ.get("GPUFLEET_UPSTREAM"):
        return Path(folder)
    pytest.skip("GPUFLEET_UPSTREAM does not name the folder of upstream CRDs and values")


@pytest.fixture(scope="session")
def releases(tmp_path_factory):
    """Each released gpufleet, by the number of its format."""
    return released.releases_in(tmp_path_factory.mktemp("released"))
