"""Only the real engine opens a state's secret values, which decide what an upgrade holds back."""

import pytest

from support.fleets import needs_real_provider, project, write

pytestmark = [pytest.mark.sandbox, needs_real_provider]

AS_RELEASED = """
from gpufleet.core.catalog.platforms import PLATFORMS
row = PLATFORMS["k0s"]
PLATFORMS["k0s"] = row._replace(kubelet_dir=None, toolkit_env=dict([*row.toolkit_env.items()][:4]))
"""
PROGRAM = """
pools = [Pool("a", "k0s", gpu="L4")]
GpuOperatorRelease("gpu", pools=pools, context="sandbox", secret_values=True)
"""


def test_an_upgrade_alone_changes_nothing_even_if_the_values_are_secret():
    with project() as stack:
        write(stack, AS_RELEASED + PROGRAM).up()
        assert "[wrong-kubelet-root]" in write(stack, PROGRAM).pulumi("preview")
        assert stack.pending() == []
