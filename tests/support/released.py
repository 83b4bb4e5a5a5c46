"""The released versions of gpufleet, taken from git history, for the tests of upgrades."""

import io
import os
import subprocess
import tarfile
from functools import cached_property

import pytest

from support import ROOT, environment_with

COMMITS = {
    1: "b88ce48a3aeca160118f323cde818d9d4edaf826",
    2: "10c63a2996dfc374aa59d0720f01d6a347b488b8",
}
"""By the number of the format in which it stores things, each released commit."""
NEWEST = max(COMMITS)


class Release:
    """Unpacks and installs itself in `folder` when it is first needed."""

    def __init__(self, number, folder):
        self.number, self._folder = number, folder / f"format-{number}"

    @cached_property
    def source(self):
        """If the clone lacks the commit, the test is skipped, except in CI."""
        commit = COMMITS[self.number]
        archive = subprocess.run(
            ["git", "archive", commit], cwd=ROOT, capture_output=True, check=False
        )
        if archive.returncode:
            reason = (
                f"This clone lacks the released commit {commit:.7}. Run `git fetch --unshallow`."
            )
            (pytest.fail if os.environ.get("GPUFLEET_REQUIRE_HISTORY") else pytest.skip)(reason)
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(self._folder / "source", filter="data")
        return self._folder / "source"

    @cached_property
    def python(self):
        """A virtual environment that has this release."""
        python = environment_with(self.source.as_uri(), self._folder / "python")
        if self.number == 1:
            # Its providers can deadlock when two threads first import these at the same moment.
            packages = next(python.glob("lib/python*/site-packages"))
            (packages / "early.pth").write_text("import requests, urllib3\n")
        return python


def releases_in(folder):
    return {number: Release(number, folder) for number in COMMITS}
