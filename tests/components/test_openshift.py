import pytest

from gpufleet import GpuOperatorRelease, Pool, testing
from support import assert_refused, summary


def program(platform="openshift", pool=None, **args):
    pools = [Pool("a", platform, **{"gpu": "L4", **(pool or {})})]
    return lambda: GpuOperatorRelease("gpu", pools=pools, context="prod", **args)


def kinds(result):
    return sorted(r.inputs["kind"] for r in result.resources if "kind" in r.inputs)


def test_the_policy_waits_for_both_operators_and_names_no_image():
    result = testing.run(program())
    assert result.of_type("Release") == []
    subscriptions = {r.inputs["spec"]["name"]: r.inputs for r in result.of_type("Subscription")}
    gpu = subscriptions["gpu-operator-certified"]
    assert gpu["metadata"]["namespace"] == "nvidia-gpu-operator"
    assert (gpu["spec"]["channel"], gpu["spec"]["source"]) == ("v26.7", "certified-operators")
    assert subscriptions["nfd"]["metadata"]["namespace"] == "openshift-nfd"
    policy, nfd = result.one("ClusterPolicy"), result.one("NodeFeatureDiscovery")
    assert {"gpu-gpu-operator-certified", nfd.name} <= set(policy.depends_on)
    assert "gpu-nfd" in nfd.depends_on
    assert policy.name in result.one("NVIDIADriver").depends_on
    spec = policy.inputs["spec"]
    required = "daemonsets dcgm dcgmExporter devicePlugin driver gfd nodeStatusExporter toolkit"
    assert spec.keys() >= {*required.split(), "operator"}
    assert spec["driver"]["useNvidiaDriverCRD"] is True
    assert "'repository'" not in repr(spec)


def test_one_part_of_an_images_name_brings_the_others():
    result = testing.run(program(values={"toolkit": {"version": "v1.19.1"}}))
    toolkit = result.one("ClusterPolicy").inputs["spec"]["toolkit"]
    assert (toolkit["image"], toolkit["version"]) == ("container-toolkit", "v1.19.1")


@pytest.mark.parametrize(
    ("setting", "made"),
    [
        ("existing_nfd", "ClusterPolicy NVIDIADriver Namespace OperatorGroup Subscription"),
        ("existing_operator", "ClusterPolicy NVIDIADriver Namespace"),
        ("existing_policy", ""),
    ],
)
def test_what_exists_is_not_made(setting, made):
    assert kinds(testing.run(program(**{setting: True}))) == made.split()


def test_secret_values_stay_secret_in_the_policy():
    values = {"driver": {"env": [{"name": "PROXY", "value": "hunter22"}]}}
    result = testing.run(program(values=values, secret_values=True, cuda_check=True))
    assert "hunter22" not in repr(result.resources)


@pytest.mark.parametrize(
    ("run", "key", "phrase"),
    [
        (program(chart="./chart"), "chart", "catalog_source"),
        (program(values={"operator": {"tolerations": []}}), "operator.tolerations", "no chart"),
        (program("kubeadm", existing_operator=True), "existing_operator", "not on OpenShift"),
        (program(existing_operator=True, catalog_source="x"), "catalog_source", "already"),
        (program(existing_policy=True, values={"a": 1}), "values", "changes nothing"),
        (program(pool={"sharing": 4}, existing_policy=True), "sharing", "nothing would set"),
        (program(pool={"os": "rhel 8"}), "driver.nvidiaDriverCRD.enabled", "passes over"),
    ],
)
def test_what_cannot_work_is_refused(run, key, phrase):
    assert_refused(run, key, phrase)


@pytest.mark.parametrize(
    ("os", "found"),
    [("rhel 8", []), ("rhel 9.4", [("openshift-driver-needs-rhcos", "warning", "pools")])],
)
def test_the_policys_own_driver_serves_rhel(os, found):
    one_driver = {"driver": {"nvidiaDriverCRD": {"enabled": False}}}
    assert summary(testing.run(program(pool={"os": os}, values=one_driver)).findings) == found


@pytest.mark.parametrize(
    ("gpu", "driver", "version"),
    [
        ("L4", {}, None),
        ("L4", {"version": ""}, None),
        ("L4", {"version": "580.173.02"}, "580.173.02"),
        ("L4", {"repository": "mirror.test/nvidia"}, "595.91.07"),
        ("V100", {}, "580.173.02"),
    ],
)
def test_a_shared_driver_is_olms_default_wherever_that_will_do(gpu, driver, version):
    values = {"driver": {"nvidiaDriverCRD": {"enabled": False}, **driver}}
    result = testing.run(program(pool={"gpu": gpu}, values=values))
    assert result.one("ClusterPolicy").inputs["spec"]["driver"].get("version") == version
    assert result.findings == []


def test_a_tag_that_cannot_be_dropped_is_explained():
    values = {"driver": {"nvidiaDriverCRD": {"enabled": False}, "version": ""}}
    (finding,) = testing.run(program(pool={"gpu": "V100"}, values=values)).findings
    assert "keeps the tag 580.173.02" in finding.message
