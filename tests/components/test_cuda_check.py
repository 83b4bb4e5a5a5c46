import pulumi
import pulumi_kubernetes

from gpufleet import EksGpuNodePool, GpuOperatorRelease, Pool, testing
from support import assert_refused


def checks(pools, **args):
    result = testing.run(lambda: GpuOperatorRelease("gpu", pools=pools(), context="prod", **args))
    return {run.inputs["pool"]: run for run in result.of_type("CudaCheck")}


def test_it_is_opt_in_and_for_container_pools_alone():
    def pools():
        return [Pool("a", "kubeadm"), Pool("vms", "kubeadm", workload="vm-passthrough")]

    assert checks(pools) == {}
    assert list(checks(pools, cuda_check=True)) == ["a"]


def test_the_pod_asks_as_a_workload_would_and_pulls_from_the_mirror():
    sharing = {"mig": "1g.10gb", "mig_strategy": "mixed"}
    pool = Pool("a", "kubeadm", gpu="H100", sharing=sharing, taints=["a=b:NoSchedule"])
    args = {"registry": "mirror.test", "image_pull_secrets": ["login"]}
    run = checks(lambda: [pool], cuda_check=True, **args)["a"]
    pod = run.inputs["pod"]
    (container,) = pod["containers"]
    assert (pod["nodeSelector"], pod["tolerations"]) == (pool.node_selector, pool.tolerations)
    assert container["resources"] == {"limits": {"nvidia.com/mig-1g.10gb": "1"}}
    assert container["image"].startswith("mirror.test/nvidia/k8s/cuda-sample:")
    assert pod["imagePullSecrets"] == [{"name": "login"}]
    assert run.inputs["driver"]["version"] == "595.91.07"
    assert {"gpu-release", "gpu-nvidiadriver-a"} <= set(run.depends_on)


def test_only_a_pool_with_a_minimum_must_have_a_node_unless_waking_is_asked_for():
    def pools():
        shared = {"cluster_name": "prod", "instance_types": ["g6.xlarge"]}
        return [EksGpuNodePool("base", min_size=1, **shared), EksGpuNodePool("burst", **shared)]

    def needing_a_node(**args):
        runs = checks(pools, cuda_check=True, **args)
        assert "base-nodes" in runs["base"].depends_on
        return {name for name, run in runs.items() if run.inputs["needs_node"]}

    assert needing_a_node() == {"base"}
    assert needing_a_node(cuda_check_wake=True) == {"base", "burst"}


def test_settings_that_cannot_take_effect_are_refused():
    def with_provider_alone():
        opts = pulumi.ResourceOptions(provider=pulumi_kubernetes.Provider("theirs"))
        GpuOperatorRelease("gpu", opts, pools=[Pool("a", "kubeadm")], cuda_check=True)

    assert_refused(with_provider_alone, "kubeconfig", "cannot be borrowed")
    assert_refused(
        lambda: GpuOperatorRelease(
            "g", pools=[Pool("a", "k3s")], context="c", cuda_check_wake=True
        ),
        "cuda_check_wake",
        "without cuda_check",
    )
