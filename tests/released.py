"""The released gpufleet, taken from git history, for the tests of upgrades."""

import io
import os
import subprocess
import tarfile

import pytest

from support import ROOT

COMMIT = "b88ce48a3aeca160118f323cde818d9d4edaf826"


def source_in(folder):
    """Unpacks the released commit. Without it the test is skipped, except in CI."""
    archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, capture_output=True, check=False)
    if archive.returncode:
        reason = f"This clone lacks the released commit {COMMIT:.7}. Run `git fetch --unshallow`."
        (pytest.fail if os.environ.get("GPUFLEET_REQUIRE_HISTORY") else pytest.skip)(reason)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder
