"""The operator's CUDA validation is turned off for GPUs on which it can never pass."""

import pytest

from gpufleet import GpuOperatorRelease, Pool, testing
from gpufleet.core.values import lookup
from support import summary

KEY = "validator.cuda.env"
OFF = [{"name": "WITH_WORKLOAD", "value": "false"}]
WARNED = [("validation-cannot-pass", "warning", KEY)]


def run(gpu="V100", against=None, pool=None, **settings):
    def program():
        pools = [Pool("new", "kubeadm", gpu="L4"), Pool("old", "kubeadm", gpu=gpu, **pool or {})]
        GpuOperatorRelease("gpu", pools=pools, context="prod", **settings)

    return testing.run(program, against=against)


@pytest.mark.parametrize("gpu", ["V100", "P4"])
def test_it_is_off_with_a_pascal_or_volta_pool(gpu):
    result = run(gpu)
    assert (lookup(result.values, KEY), result.findings) == (OFF, [])


@pytest.mark.parametrize(
    "settings",
    [{"gpu": "T4"}, {"chart_version": "v26.3.3"}, {"pool": {"workload": "vm-passthrough"}}],
)
def test_it_stays_on_where_it_can_pass(settings):
    assert lookup(run(**settings).values, KEY) is None


def test_values_that_turn_it_on_again_draw_a_warning():
    assert summary(run(values={"validator": {"cuda": {"env": []}}}).findings) == WARNED


@pytest.fixture
def deployed_with_it_on():
    result = run()
    (release,) = result.components.values()
    for values in (release["record"]["values"], result.one("Release").inputs["values"]):
        values.pop("validator", None)
    return result


def test_a_release_that_has_it_on_is_left_alone_while_nothing_else_changes(deployed_with_it_on):
    result = run(against=deployed_with_it_on)
    assert (result.impact, summary(result.findings)) == ([], WARNED)


@pytest.mark.parametrize(
    "edit",
    [{"service_monitor_interval": "1m"}, {"values": {"validator": {"cuda": {"env": OFF}}}}],
)
def test_it_goes_off_with_the_next_change_to_the_values(edit, deployed_with_it_on):
    result = run(against=deployed_with_it_on, **edit)
    assert ({it.effect for it in result.impact}, result.findings) == ({"restarts-operands"}, [])
