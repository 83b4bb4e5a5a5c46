import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpufleet import Pool
from gpufleet.core.chart.lines import DEFAULT_VERSION
from gpufleet.core.chart.placement import Node, Placement
from gpufleet.core.chart.values import ChartValues
from gpufleet.core.kube import labels
from gpufleet.core.plan.release import plan_operator
from support import as_values, summary
from support.operator_model import driver_images

FLEET = [
    Pool("al2023", "eks-al2023", gpu="L4"),
    Pool("bottlerocket", "eks-bottlerocket", gpu="A10G"),
    Pool("volta", "eks-ubuntu", gpu="V100", os="ubuntu 22.04", taints=["old=true:NoSchedule"]),
    Pool("hopper", "eks-ubuntu", gpu="H100"),
    Pool("own-driver", "eks-ubuntu", gpu="T4", host_driver=True),
]
ESSENTIAL = ("driver", "toolkit", "device-plugin")


def placed(plan):
    return Placement(
        ChartValues(plan.values, DEFAULT_VERSION), map(Node.of, plan.pools), plan.after
    )


def essentials(placement, pool):
    names = " ".join(placement.daemonsets(pool.name))
    return [layer for layer in ESSENTIAL if layer in names]


def test_each_pool_gets_from_the_operator_just_what_its_image_lacks():
    plan = plan_operator(FLEET)
    placement = placed(plan)
    assert plan.findings == []
    assert {pool.name: essentials(placement, pool) for pool in FLEET} == {
        "al2023": ["device-plugin"],
        "bottlerocket": [],
        "volta": ["driver", "toolkit", "device-plugin"],
        "hopper": ["driver", "toolkit", "device-plugin"],
        "own-driver": ["toolkit", "device-plugin"],
    }
    assert sorted(driver_images(placement).values()) == [
        "nvcr.io/nvidia/driver:580.173.02-ubuntu22.04",
        "nvcr.io/nvidia/driver:595.91.07-ubuntu24.04",
    ]
    assert plan.values["cdi"] == {"enabled": False}


@given(st.lists(st.sampled_from(FLEET), min_size=1, unique=True))
def test_a_pools_driver_and_operands_do_not_depend_on_the_other_pools(pools):
    whole, part = plan_operator(FLEET), plan_operator(pools)
    assert part.findings == []
    assert all(driver in whole.after for driver in part.after)
    for pool in pools:
        assert essentials(placed(part), pool) == essentials(placed(whole), pool)


@pytest.mark.parametrize(
    ("first", "second", "key"),
    [
        (Pool("a", "gke-cos"), Pool("b", "gke-ubuntu"), "hostPaths.driverInstallDir"),
        (Pool("a", "talos"), Pool("b", "kubeadm"), "hostPaths.driverInstallDir"),
        (Pool("a", "rke2"), Pool("b", "kubeadm"), "toolkit.env"),
        (Pool("a", "k3s"), Pool("b", "kubeadm"), "cdi.nriPluginEnabled"),
        (Pool("a", "kubeadm", host_toolkit=True), Pool("b", "kubeadm"), "toolkit.enabled"),
        (
            Pool("a", "k3s", host_toolkit=True, labels=labels.TOOLKIT_OPT_OUT),
            Pool("b", "k3s"),
            "cdi.enabled",
        ),
        (
            Pool("a", "aks", host_driver=True, host_toolkit=True, labels=labels.TOOLKIT_OPT_OUT),
            Pool("b", "aks"),
            "operator.runtimeClass",
        ),
    ],
)
def test_a_mix_that_one_operator_cannot_serve_names_both_pools_and_the_setting(first, second, key):
    for pools in ([first, second], [second, first]):
        found = [f for f in plan_operator(pools).findings if f.rule == "pools-disagree"]
        (finding,) = (f for f in found if f.key == key)
        assert finding.severity == "error"
        assert all(part in finding.message for part in ("'a'", "'b'", key))


def test_the_labels_that_the_refusal_names_let_a_host_toolkit_join():
    pools = [
        Pool("a", "kubeadm", host_toolkit=True, labels=labels.TOOLKIT_OPT_OUT),
        Pool("b", "kubeadm"),
    ]
    plan = plan_operator(pools)
    assert (plan.findings, plan.values["cdi"]) == ([], {"enabled": False})


def test_cdi_beside_a_pool_without_the_operators_toolkit_draws_a_warning():
    findings = plan_operator(FLEET, overrides={"cdi": {"enabled": True}}).findings
    assert summary(findings) == [("cdi-hook-missing", "warning", "cdi.enabled")]
    assert "'al2023'" in findings[0].message


def test_a_pool_that_opts_out_of_the_one_driver_can_still_decide_its_image():
    opt_out = {"nvidia.com/gpu.deploy.driver": "false", labels.NVIDIA_PCI: "true"}
    pools = [
        Pool("a-old", "kubeadm", os="ubuntu 22.04", host_driver=True, labels=opt_out),
        Pool("b-new", "kubeadm"),
    ]
    plan = plan_operator(pools, overrides=as_values({"driver.nvidiaDriverCRD.enabled": False}))
    assert summary(plan.findings) == [
        ("mixed-os-under-one-driver", "warning", "driver.nvidiaDriverCRD.enabled")
    ]
    assert driver_images(placed(plan))["nvidia-driver-daemonset"].endswith("ubuntu22.04")
