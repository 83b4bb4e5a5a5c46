"""The operator through OLM, against the real API server and a stand-in for OLM."""

import json
import os

import pytest
import yaml

from gpufleet import Pool
from gpufleet.core.chart import cluster_policy
from gpufleet.core.chart.lines import DEFAULT_VERSION
from gpufleet.core.chart.values import ChartValues
from gpufleet.core.kube.taints import Taint
from gpufleet.core.plan.release import plan_operator
from gpufleet.core.values import leaves
from sandbox import tools
from sandbox.olm import CATALOGS, GPU_PACKAGE, NAMESPACE, POLICY, make_policy_by_hand
from sandbox.processes import output_of
from sandbox.rehearsal import configure, rehearsal
from sandbox.tools import SandboxError
from support import gpufleet

pytestmark = pytest.mark.sandbox

OLM = "/apis/operators.coreos.com/v1alpha1"


def config(operator=None, **pool):
    return {
        "gpufleet:program": "openshift",
        "gpufleet:context": "any",
        "gpufleet:existing_pools": {"gpu": {"gpu": "A100-80GB", **pool}},
        "gpufleet:operator": operator or {},
    }


def names(api, path):
    return sorted(item["metadata"]["name"] for item in api.items(path))


def refused(stack, settings, phrase):
    configure(stack, settings)
    with pytest.raises(SandboxError, match=phrase) as failure:
        stack.up()
    assert "Traceback" not in str(failure.value)


def test_it_installs_the_first_version_and_approves_no_later_one():
    settings = config(sharing={"mig": "1g.10gb", "time_slicing": 2}, taints=["a=b:NoExecute"])
    with rehearsal("openshift", settings) as staged:
        stack, api = staged.stack, staged.cluster.api
        refused(stack, settings, r"\[nfd-tolerations-unsupported\].*4\.18")
        staged.openshift.set_version("4.19.2")
        stack.up()
        spec = api.get(POLICY)["spec"]
        name = spec["devicePlugin"]["config"]["name"]
        assert "pool-gpu" in api.get(f"/api/v1/namespaces/{NAMESPACE}/configmaps/{name}")["data"]
        (nfd,) = api.items("/apis/nfd.openshift.io/v1/nodefeaturediscoveries")
        assert [item["key"] for item in nfd["spec"]["operand"]["workerTolerations"]] == ["a"]

        installed = names(api, f"{OLM}/clusterserviceversions")
        staged.openshift.heads[GPU_PACKAGE, "v26.7"] = f"{GPU_PACKAGE}.v26.7.1"
        configure(stack, config())
        stack.up()
        assert names(api, f"{OLM}/clusterserviceversions") == installed
        refused(stack, config({"existing_operator": True}), "this would uninstall it")
        refused(stack, config({"existing_policy": True}), "this would delete it")
        assert api.get(POLICY)


def test_a_missing_catalog_is_named_before_anything_is_made():
    with rehearsal("openshift", config()) as staged:
        stack, api = staged.stack, staged.cluster.api
        api.request("DELETE", f"{CATALOGS}/certified-operators")
        refused(stack, config(), r"(?s)\[catalog-missing\].*disableAllDefaultSources")
        refused(stack, config({"catalog_source": "mirror"}), "It has: redhat-operators")
        assert api.get(f"/api/v1/namespaces/{NAMESPACE}") is None
        staged.openshift.add_catalog("mirror")
        stack.up()
        assert api.get(POLICY)


def test_a_new_line_moves_the_subscription_to_its_channel():
    with rehearsal("openshift", config({"chart_version": "v26.3.3"})) as staged:
        staged.openshift.heads[GPU_PACKAGE, "v26.3"] = f"{GPU_PACKAGE}.v26.3.3"
        for version in ("v26.3.3", "v26.7.0"):
            configure(staged.stack, config({"chart_version": version}))
            staged.stack.up()
            installed = names(staged.cluster.api, f"{OLM}/clusterserviceversions")
            assert installed[:-1] == [f"{GPU_PACKAGE}.{version}"]


def test_it_attaches_to_an_installed_operator_and_leaves_it_installed():
    attach = config({"existing_operator": True})
    with rehearsal("openshift", attach) as staged:
        stack, api = staged.stack, staged.cluster.api
        refused(stack, config(), "Set existing_operator to use it")
        assert len(api.items("/apis/operators.coreos.com/v1/operatorgroups")) == 1
        refused(stack, config({"existing_policy": True}), "has no ClusterPolicy")
        configure(stack, attach)
        stack.up()
        assert names(api, "/apis/nvidia.com/v1alpha1/nvidiadrivers") == ["gpufleet-gpu"]
        stack.destroy()
        assert api.get(POLICY) is None
        assert names(api, f"{OLM}/subscriptions") == [GPU_PACKAGE]

        make_policy_by_hand(staged.cluster)
        theirs = api.get(POLICY)
        refused(stack, attach, "Set existing_policy to keep it")
        keep = {"existing_policy": True}
        refused(stack, config(keep, taints=["a=b:NoSchedule"]), "operands-blocked-by-taint")
        configure(stack, config(keep))
        stack.up()
        marks = {"node.openshift.io/os_id": "rhcos", "nvidia.com/gpu.present": "true"}
        staged.cluster.kubelet.register("gpu-1", marks, [Taint.parse("a=b:NoSchedule")])
        staged.cluster.kubelet.advertise("gpu-1", {"nvidia.com/gpu": 1})
        imported = gpufleet("import", "--json", env=staged.cluster.env).json["config"]
        assert imported["gpufleet:operator"]["existing_policy"] is True
        stack.configure(imported)
        stack.up()
        pools = gpufleet("doctor", "--json", env=staged.cluster.env).json["pools"]
        assert [pool["name"] for pool in pools] == [*imported["gpufleet:pools"]] == ["gpus"]
        stack.destroy()
        assert api.get(POLICY) == theirs


@pytest.mark.skipif(not os.environ.get("GPUFLEET_CHART"), reason="needs NVIDIA's chart")
@pytest.mark.parametrize(
    "overrides",
    [{}, {"toolkit": {"version": "v1.19.1"}, "driver": {"upgradePolicy": {"maxUnavailable": 2}}}],
)
def test_the_cluster_policy_is_the_charts_but_for_images(overrides):
    pools = [
        Pool("a", "openshift", gpu="L4", sharing=4, taints=["a=b:NoSchedule"]),
        Pool("b", "openshift", gpu="L4", workload="vm-passthrough"),
    ]
    values = plan_operator(pools, overrides=overrides).values
    helm = [tools.installed() / "bin/helm", "template", os.environ["GPUFLEET_CHART"], "--values=-"]
    rendered = output_of(
        [*helm, "--show-only=templates/clusterpolicy.yaml"], {}, json.dumps(values)
    )
    ours = dict(leaves(cluster_policy.spec_of(ChartValues(values, DEFAULT_VERSION))))
    theirs = {
        key: value
        for key, value in leaves(yaml.safe_load(rendered)["spec"])
        if value not in (None, "", [], {}) and not key.startswith("daemonsets.labels")
    }
    images = {key for key in theirs if key.endswith((".repository", ".image", ".version"))}
    assert {key: ours.get(key) for key in theirs.keys() - images} == {
        key: theirs[key] for key in theirs.keys() - images
    }
    assert {key: ours[key] for key in images & ours.keys()} == {
        key: theirs[key] for key in images if overrides and key.startswith("toolkit.")
    }
