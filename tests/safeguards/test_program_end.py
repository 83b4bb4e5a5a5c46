"""However a program ends, and however long it takes, what it leaves out counts as removed."""

import asyncio
import sys

import grpc
import pytest
from pulumi.runtime import settings
from pulumi.runtime.proto import callback_pb2, callback_pb2_grpc

from gpufleet import EksGpuNodePool, GpuOperatorRelease, Pool, testing
from gpufleet.engine import environment, sdk
from support.fake_cluster import lines, rules

AWS = {"cluster_name": "prod", "instance_types": ["g6.xlarge"]}
KINDS = {
    "described": lambda name, **more: Pool(name, "eks-ubuntu", gpu="L4", **more),
    "component": lambda name, **more: EksGpuNodePool(name, **AWS, **more),
}


def run(program, deployed):
    return testing.run(program, against=testing.run(deployed), raise_on_refusal=False)


def release(kind, *names, name="gpu"):
    pools = [KINDS[kind](it, protect_workloads=it == "train") for it in names]
    return GpuOperatorRelease(name, pools=pools, context="prod")


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(environment, "PROGRAM_SECONDS", 0.01)


@pytest.mark.parametrize("kind", KINDS)
def test_a_protected_pool_is_not_dropped_by_a_program_that_outlasts_the_wait(kind, impatient):
    async def slow():
        release(kind, "serve")
        await asyncio.sleep(0.3)

    result = run(slow, lambda: release(kind, "serve", "train"))
    assert (rules(result), lines(result)) == (["workloads-protected"], ["train: deletes the pool"])
    assert not result.of_type("Release")


def test_a_rename_is_stopped_in_a_program_that_outlasts_the_wait(impatient):
    async def slow():
        release("described", "serve", name="renamed")
        await asyncio.sleep(0.3)

    assert rules(run(slow, lambda: release("described", "serve"))) == ["alias-missing"]


def test_a_program_that_waits_for_its_own_release_is_judged_and_goes_on(impatient):
    async def waiting():
        await release("component", "serve").release.urn.future()

    result = run(waiting, lambda: release("component", "serve", "spare"))
    assert (rules(result), lines(result)) == ([], ["spare: deletes the pool"])
    assert result.of_type("Release")


@pytest.mark.parametrize("status", [0, None])
@pytest.mark.parametrize("declared", [[], ["serve"]])
def test_a_successful_exit_before_a_protected_pool_is_stopped(declared, status):
    def program(names, exits):
        for name in names:
            KINDS["component"](name, protect_workloads=name == "train")
        if exits:
            sys.exit(status)

    result = run(lambda: program(declared, True), lambda: program(["serve", "train"], False))
    assert [(it.rule, it.pool) for it in result.errors] == [("workloads-protected", "train")]


def test_an_exit_with_an_error_stays_the_programs_own_failure():
    with pytest.raises(SystemExit, match="3"):
        run(lambda: sys.exit(3), lambda: release("component", "train"))


def test_no_call_is_left_open_when_the_sdk_stops_serving_transforms():
    """gRPC would print a traceback for such a call as the process exits."""

    async def program():
        server = sdk.share_callback_server()
        with grpc.insecure_channel(server._target, [("grpc.enable_http_proxy", 0)]) as channel:
            grpc.channel_ready_future(channel).result(10)
            invoke = callback_pb2_grpc.CallbacksStub(channel).Invoke
            calls = [invoke.future(callback_pb2.CallbackInvokeRequest()) for _ in range(50)]
            while not any(call.done() for call in calls):
                await asyncio.sleep(0)
            await settings._shutdown_callbacks()
            assert [it for it in asyncio.all_tasks() if "rpc_coro" in it.get_coro().__name__] == []

    testing.run(program)
