"""The CUDA check under the real Job controller and scheduler. No CUDA runs."""

import pytest

from gpufleet.core.kube.taints import Taint
from sandbox.rehearsal import configure, rehearsal, stack_config
from sandbox.tools import SandboxError

pytestmark = pytest.mark.sandbox

GPU = "nvidia.com/gpu"
LOADED = "nvidia.com/cuda.driver-version.full"


def change(stack, key, **settings):
    config = stack.config
    configure(stack, {**config, f"gpufleet:{key}": config.get(f"gpufleet:{key}", {}) | settings})


def taken_runs(staged):
    runs, staged.cluster.kubelet.jobs_run = staged.cluster.kubelet.jobs_run, []
    return [run for run in runs if run["containers"][0]["name"] == "cuda"]  # Not Helm's hooks.


def test_each_job_lands_on_its_own_pool_and_runs_again_only_for_a_new_image():
    with rehearsal("eks-shared") as staged:
        stack, api = staged.stack, staged.cluster.api
        change(stack, "operator", cuda_check=True)
        stack.up()
        runs = taken_runs(staged)
        for run in runs:
            labels = api.get(f"/api/v1/nodes/{run['nodeName']}")["metadata"]["labels"]
            assert labels.items() >= run["nodeSelector"].items()
        assert len({run["nodeName"] for run in runs}) == len(runs) == 3
        assert api.items("/apis/batch/v1/jobs") == []
        assert stack.pending() == []

        pools = stack.config["gpufleet:pools"]
        bigger = {**pools["inference"], "max_size": 9}
        other_image = {"instance_types": ["g6.xlarge"], "image": "bottlerocket"}
        change(stack, "pools", inference=bigger, notebooks=other_image)
        stack.up()
        assert [run["nodeSelector"] for run in taken_runs(staged)] == [
            {"gpufleet.io/pool": "notebooks"}
        ]


def test_the_standalone_plugins_job_names_its_runtime_class():
    with rehearsal("talos") as staged:
        change(staged.stack, "device_plugin", cuda_check=True)
        staged.stack.up()
        assert {run["runtimeClassName"] for run in taken_runs(staged)} == {"nvidia"}


def test_failures_name_the_pool_and_the_cause_and_a_new_driver_is_proved_anew():
    config = stack_config("existing") | {"gpufleet:operator": {"cuda_check": True}}
    pool = config["gpufleet:pools"]["spot"]
    with rehearsal("existing", config) as staged:
        stack, api, kubelet = staged.stack, staged.cluster.api, staged.cluster.kubelet

        def fails(*phrases):
            with pytest.raises(SandboxError, match="did not succeed on pool 'spot'") as failure:
                stack.up()
            for phrase in phrases:
                assert phrase in str(failure.value)
            assert "Traceback" not in str(failure.value)
            assert api.items("/apis/batch/v1/jobs") == []

        def join(name, gpus, driver):
            labels = {**pool["node_selector"], "nvidia.com/gpu.present": "true", LOADED: driver}
            kubelet.register(name, labels, [*map(Taint.parse, pool["taints"])], {GPU: gpus})

        assert "Pool 'spot' was not checked" in stack.up()
        assert (taken_runs(staged), stack.pending()) == ([], [])
        change(stack, "operator", cuda_check_wake=True, cuda_check_minutes=0.05)
        fails("No node has its labels")
        join("first", 0, "595.91.07")
        fails(f"None of its nodes offers {GPU}", "Likely cause [")
        kubelet.advertise("first", {GPU: 1})
        kubelet.job_failure = "CUDA driver version is insufficient"
        fails("On node first", kubelet.job_failure)
        kubelet.job_failure = None
        change(stack, "operator", cuda_check_minutes=0.2)
        stack.up()

        taken_runs(staged)
        change(stack, "pools", spot={**pool, "driver_version": "580.173.02"})
        fails("still run driver 595.91.07")
        join("second", 1, "580.173.02")
        stack.up()
        assert [run["nodeName"] for run in taken_runs(staged)] == ["second"]
