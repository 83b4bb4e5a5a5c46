"""A deployed release on k0s keeps its values through an upgrade, and gets the new ones safely."""

import pytest

from gpufleet import GpuOperatorRelease, Pool, testing
from gpufleet.core.catalog.platforms import PLATFORMS
from gpufleet.core.values import lookup, nested
from support import summary

ROOT = "hostPaths.kubeletRootDir"
HELD = {("wrong-kubelet-root", "warning", ROOT), ("wrong-config-source", "warning", "toolkit.env")}
MPS = {"sharing": {"mps": 2}}


def run(against=None, pool=None, **settings):
    def program():
        pools = [Pool("a", "k0s", **{"gpu": "L4", **(pool or {})})]
        GpuOperatorRelease("gpu", pools=pools, context="prod", **settings)

    return testing.run(program, against=against)


def deployed_before(**arguments):
    """Deploys with the values that the released versions derive."""
    row = PLATFORMS["k0s"]
    former = row._replace(kubelet_dir=None, toolkit_env=dict([*row.toolkit_env.items()][:4]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(PLATFORMS, "k0s", former)
        return run(**arguments)


def sent(result):
    return result.one("Release").inputs["values"]


@pytest.mark.parametrize("pool", [{}, MPS])
def test_an_upgrade_alone_changes_nothing_and_neither_does_the_next_update(pool):
    before = deployed_before(pool=pool)
    upgraded = run(before, pool)
    for result in (upgraded, run(upgraded, pool)):
        assert (result.impact, set(summary(result.findings))) == ([], HELD)
        assert sent(result) == sent(before)


def test_they_are_held_back_together_with_the_cuda_validation():
    before = deployed_before(pool={"gpu": "V100"})
    (release,) = before.components.values()
    for values in (release["record"]["values"], sent(before)):
        values.pop("validator", None)
    result = run(before, {"gpu": "V100"})
    assert (result.impact, len(result.findings), sent(result)) == ([], 3, sent(before))


@pytest.mark.parametrize("pool", [{}, MPS])
def test_the_next_change_brings_them_and_evicts_nothing(pool):
    result = run(deployed_before(pool=pool), pool, service_monitor_interval="1m")
    assert ({it.effect for it in result.impact}, result.findings) == ({"restarts-operands"}, [])
    assert lookup(sent(result), ROOT) == "/var/lib/k0s/kubelet"
    assert len(lookup(sent(result), "toolkit.env")) == 6


def test_secret_values_do_not_make_the_upgrade_a_refusal():
    result = run(deployed_before(secret_values=True), secret_values=True)
    assert {it.effect for it in result.impact} <= {"restarts-operands"}


def test_a_kubelet_in_the_usual_folder_can_be_stated():
    result = run(values=nested(ROOT, "/var/lib/kubelet"))
    assert (lookup(result.values, ROOT), result.findings) == ("/var/lib/kubelet", [])
