"""The Pulumi engines that the sandbox can run."""

import os

import pytest

from sandbox import new_engine
from sandbox.tools import SANDBOX

USUAL, NEW = SANDBOX["pulumi-core"], new_engine.VERSION


def require(found, reason):
    """Without the tool the test is skipped, except in CI."""
    if not found:
        (pytest.fail if os.environ.get("GPUFLEET_REQUIRE_TOOLS") else pytest.skip)(reason)
    return found


def require_new_engine():
    return require(new_engine.find(), "It needs a newer Pulumi. Run `make engine`, which needs Go.")


def use_engine(rig, version):
    if version == NEW:
        require_new_engine()
        rig.use_new_engine()
