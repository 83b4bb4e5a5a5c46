"""A state that cannot be read, or that is another stack's, is never taken for an empty one."""

import asyncio

import pulumi
import pytest

from gpufleet import GpuOperatorRelease, Pool, testing
from gpufleet.core.deployed.reading import read_state
from gpufleet.core.deployed.state import State
from gpufleet.core.findings import ServiceError
from gpufleet.engine import environment
from gpufleet.engine.environment import Environment, Offline
from support import saved_states
from support.fake_cluster import rules


def read(monkeypatch, organization, failures):
    """Returns the state, and the name of the stack in each request to the engine."""
    asked = []

    async def ask_engine(function, stackName):  # noqa: N803
        asked.append(stackName)
        if len(asked) <= failures:
            raise ServiceError("503 Service Unavailable")
        return {"outputs": {}}

    async def main():
        return await Environment(None).read_state(list)

    monkeypatch.setattr(environment, "ask_engine", ask_engine)
    monkeypatch.setattr(environment, "RETRY_SECONDS", (0, 0))
    monkeypatch.setattr(pulumi.runtime, "is_dry_run", lambda: False)
    for name, value in {"organization": organization, "project": "ml", "stack": "prod"}.items():
        monkeypatch.setattr(pulumi, f"get_{name}", lambda value=value: value)
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(main()), asked


def test_a_passing_fault_is_outlasted(monkeypatch):
    state, asked = read(monkeypatch, "acme", failures=2)
    assert (state.failure, asked) == (None, ["acme/ml/prod"] * 3)


def test_a_lasting_fault_never_leads_to_another_organisations_stack(monkeypatch):
    state, asked = read(monkeypatch, "acme", failures=99)
    assert (state.failure, asked) == ("503 Service Unavailable", ["acme/ml/prod"] * 3)


def test_an_old_file_backend_is_asked_by_the_bare_name(monkeypatch):
    state, asked = read(monkeypatch, "organization", failures=1)
    assert (state.failure, asked) == (None, ["organization/ml/prod", "prod"])


@pytest.fixture
def without_state(monkeypatch):
    async def unreadable(*_):
        return State(failure="503 Service Unavailable")

    def run(**settings):
        def program():
            GpuOperatorRelease("gpu", pools=[Pool("a", "kubeadm")], context="c", **settings)

        return testing.run(program, raise_on_refusal=False)

    monkeypatch.setattr(Offline, "read_state", unreadable)
    return run


@pytest.mark.parametrize("waive", [[], ["update-unchecked"], ["workloads-protected"]])
def test_nothing_is_registered_without_a_state(without_state, waive):
    result = without_state(waive=waive)
    assert (rules(result), result.resources) == (["state-unreadable"], [])
    assert "503 Service Unavailable" in result.errors[0].message
    assert "GPUFLEET_ACCEPT=state-unreadable" in result.errors[0].fix


@pytest.mark.parametrize("by_variable", [True, False])
def test_it_can_be_waived_and_then_warns(without_state, by_variable, monkeypatch):
    monkeypatch.setenv("GPUFLEET_ACCEPT", "other,state-unreadable" if by_variable else "other")
    result = without_state(waive=[] if by_variable else ["state-unreadable"])
    assert [(it.rule, it.severity) for it in result.findings] == [("update-unchecked", "warning")]
    assert result.of_type("Release")


@pytest.mark.parametrize("stack", [("other", "gpufleet"), ("eks-mixed", "other")])
def test_the_export_of_another_stack_or_project_is_refused(stack):
    _, export = saved_states.load(2, "eks-mixed")
    assert read_state(export, ("eks-mixed", "gpufleet")).components
    with pytest.raises(ValueError, match="It is about the stack 'gpufleet/eks-mixed', and not"):
        testing.run(lambda: None, stack=stack[0], project=stack[1], against=export)


@pytest.mark.parametrize(("number", "name"), saved_states.SAVED)
def test_every_format_gives_the_same_kind_of_release(number, name):
    state = read_state(saved_states.load(number, name)[1])
    releases = [it for it in state.components if it.release]
    assert releases or name == "openshift-migration"  # That one installs nothing.
    for component in releases:
        assert component.release.pools.keys() >= component.drivers.keys()
        assert component.release.chart in ("gpu-operator", "nvidia-device-plugin")
    for pool in (it for it in state.components if it.pool):
        assert len(state.releases_of(pool)) == min(len(releases), 1), pool.name
