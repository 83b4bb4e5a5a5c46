import pytest

from sandbox import shortcuts
from sandbox.terraform.tofu import started

# The files of each group stay on one worker, because they share a fixture that is slow to make.
KEPT_TOGETHER = {
    "test_doctor": "doctor",
    "test_predictions": "tofu",
    "test_tofu": "tofu",
    "test_typescript": "node",
}


@pytest.fixture(scope="session", autouse=True)
def shared_by_this_worker():
    with shortcuts.taken():
        yield


@pytest.fixture(scope="session")
def tofu(shared_by_this_worker):
    with started() as it:
        yield it


@pytest.hookimpl(tryfirst=True)  # xdist reads the groups in its own hook.
def pytest_collection_modifyitems(items):
    # The long tests start first, and the quick ones fill the gaps at the end.
    items.sort(key=lambda item: "sandbox" not in item.keywords)
    for item in items:
        if "everyday" in item.keywords:  # They are too few to be worth a second API server.
            item.add_marker(pytest.mark.xdist_group("everyday"))
        elif "sandbox" in item.keywords and item.path.stem in KEPT_TOGETHER:
            item.add_marker(pytest.mark.xdist_group(KEPT_TOGETHER[item.path.stem]))
