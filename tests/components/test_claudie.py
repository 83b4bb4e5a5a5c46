import copy
import json

import pytest

from gpufleet import ClaudieGpuCluster, GpuOperatorRelease, testing
from support import assert_refused, refusal, summary
from support.claudie_clusters import EXAMPLES, GCP_IMAGE, T4_ON_N1, TEMPLATES, cluster_on

GCP = EXAMPLES["gcp"]
ONE_T4 = {"nvidiaGpuCount": 1, "nvidiaGpuType": "nvidia-tesla-t4"}


def program(settings, name="gpu-example"):
    def run():
        cluster = ClaudieGpuCluster(name, context="management", **settings)
        GpuOperatorRelease("gpu", pools=cluster.pools)

    return run


def spec_of(settings):
    return testing.run(program(settings)).one("InputManifest").inputs["spec"]


def test_a_spot_pool_scales_from_zero_and_gets_the_operator():
    result = testing.run(program(EXAMPLES["gcp-spot"]))
    item = result.one("InputManifest").inputs
    assert item["metadata"]["labels"] == {"app.kubernetes.io/part-of": "claudie"}
    assert item["spec"]["nodePools"]["dynamic"][1] == {
        "name": "gpus",
        "providerSpec": {"name": "gcp-1", "region": "us-central1", "zone": "us-central1-a"},
        "serverType": "n1-standard-4",
        "image": GCP_IMAGE,
        "autoscaler": {"min": 0, "max": 4},
        "storageDiskSize": 50,
        "machineSpec": ONE_T4,
        "spot": True,
        "labels": {"gpufleet.io/pool": "gpus"},
    }
    assert item["spec"]["kubernetes"]["clusters"] == [
        {
            "name": "gpu-example",
            "version": "v1.34.0",
            "network": "172.16.2.0/24",
            "pools": {"control": ["control"], "compute": ["gpus"]},
        }
    ]
    values = result.values
    assert values["cdi"]["nriPluginEnabled"] is True
    assert values["cdi"].get("enabled", True) is True
    for pods in (values["daemonsets"], values["node-feature-discovery"]["worker"]):
        assert "claudie.io/spot" in [toleration["key"] for toleration in pods["tolerations"]]
    assert summary(result.findings) == [("autoscaler-is-paid", "warning", "pools.gpus.max_size")]


def test_a_shared_pool_is_labelled_with_its_entry_and_counts_its_replicas():
    settings = copy.deepcopy(GCP)
    settings["pools"]["gpus"]["sharing"] = 4
    result = testing.run(program(settings))
    labels = result.one("InputManifest").inputs["spec"]["nodePools"]["dynamic"][1]["labels"]
    entry = result.values["devicePlugin"]["config"]["data"][
        labels["nvidia.com/device-plugin.config"]
    ]
    assert "replicas: 4" in entry
    assert result.pools[0].count_per_node == 4


@pytest.mark.parametrize(
    ("example", "machine_spec", "gpu"),
    [("aws", {"nvidiaGpuCount": 1}, "T4"), ("gcp", ONE_T4, "T4"), ("exoscale", None, "V100")],
)
def test_claudie_is_told_what_is_known_of_the_gpus(example, machine_spec, gpu):
    result = testing.run(program(EXAMPLES[example]))
    entry = result.one("InputManifest").inputs["spec"]["nodePools"]["dynamic"][1]
    assert entry.get("machineSpec") == machine_spec
    assert [model.name for model in result.pools[0].gpus] == [gpu]
    assert result.findings == []


def test_the_autoscaler_is_told_the_gpus_of_a_pool_that_starts_empty():
    settings = cluster_on("aws", {"server_type": "g4dn.12xlarge", "max_size": 2})
    assert spec_of(settings)["nodePools"]["dynamic"][1]["machineSpec"] == {"nvidiaGpuCount": 4}


def machine_specs(result):
    pools = result.one("InputManifest").inputs["spec"]["nodePools"]["dynamic"]
    return [pool.get("machineSpec") for pool in pools[1:]]


@pytest.mark.parametrize("order", [1, -1])
def test_the_machine_spec_stays_when_autoscaling_is_turned_on_or_off(order):
    result = None
    for size in [{"count": 1}, {"max_size": 2}][::order]:
        settings = cluster_on("aws", {"server_type": "g4dn.xlarge", **size})
        result = testing.run(program(settings), against=result)
        assert machine_specs(result) == [{"nvidiaGpuCount": 1}]


def test_a_pool_that_was_deployed_without_a_machine_spec_gains_none():
    deployed = testing.run(program(EXAMPLES["aws"]))
    deployed.one("InputManifest").inputs["spec"]["nodePools"]["dynamic"][1].pop("machineSpec", None)
    settings = copy.deepcopy(EXAMPLES["aws"])
    settings["pools"]["more"] = settings["pools"]["gpus"]
    result = testing.run(program(settings), against=deployed)
    assert machine_specs(result) == [None, {"nvidiaGpuCount": 1}]


@pytest.mark.parametrize(
    "given",
    [
        {"credentials": "12345678"},
        {"secret": "12345678"},
        {"credentials": {"gcpproject": 12345678}},
    ],
)
def test_a_misplaced_credential_is_not_shown(given):
    findings = refusal(program({**GCP, "providers": {"gcp-1": {"type": "gcp", **given}}}))
    assert "12345678" not in str(findings)


def test_the_paid_option_can_be_waived():
    settings = {**EXAMPLES["gcp-spot"], "waive": ["autoscaler-is-paid"]}
    assert testing.run(program(settings)).findings == []


def test_a_waiver_for_a_pool_that_the_cluster_lacks_is_refused():
    settings = {**GCP, "waive": ["autoscaler-is-paid:nope"]}
    (found,) = refusal(program(settings))
    assert (found.key, "'nope' is not a pool here" in found.message) == ("waive", True)


def test_templates_are_inline_in_0_15_and_an_object_in_0_16():
    (old,) = spec_of({**GCP, "claudie_version": "v0.15.1"})["providers"]
    assert old["templates"] == GCP["providers"]["gcp-1"]["templates"]
    assert "templatesRef" not in old

    result = testing.run(program(GCP))
    (new,) = result.one("InputManifest").inputs["spec"]["providers"]
    reference = result.one("TemplateGitReference").inputs
    assert "templates" not in new
    assert new["templatesRef"] == reference["metadata"]
    assert reference["spec"]["commit"] == "v0.11.4"
    assert reference["spec"]["endpoint"]["url"] == TEMPLATES.removeprefix("https://")
    assert reference["spec"]["paths"]["terraformer"] == "templates/terraformer"


def test_credentials_and_the_new_kubeconfig_are_secrets():
    credentials = {"credentials": "very-private", "gcpproject": "p"}
    result = testing.run(
        program({**GCP, "providers": {"gcp-1": {"type": "gcp", "credentials": credentials}}})
    )
    assert "very-private" not in json.dumps([resource.inputs for resource in result.resources])
    (provider,) = result.one("InputManifest").inputs["spec"]["providers"]
    assert provider["secretRef"] == result.one("Secret").inputs["metadata"]
    providers = {r.name: r.inputs for r in result.of_type("pulumi:providers:kubernetes")}
    assert providers[result.one("Release").provider]["kubeconfig"] == testing.SECRET
    assert providers[result.one("InputManifest").provider]["context"] == "management"


def test_the_guides_own_spot_pool_name_is_too_long():
    settings = {**GCP, "pools": {"spot-gpu-workers": GCP["pools"]["gpus"]}}
    (finding,) = refusal(program(settings))
    assert "'spot-gpu-workers' has 16 characters, and Claudie allows 14" in finding.message


@pytest.mark.parametrize(
    ("cloud", "pool", "key", "phrase"),
    [
        ("gcp", {"server_type": "n1-standard-4", "count": 1}, "gpu_type", "nvidia-tesla-t4"),
        ("gcp", {**T4_ON_N1, "gpu_type": "nvidia-l4", "count": 1}, "gpu_type", "g2"),
        ("gcp", {**T4_ON_N1, "gpu_count": 3, "count": 1}, "gpu_count", "3"),
        ("gcp", {**T4_ON_N1, "min_size": 5, "max_size": 4}, "min_size", "5"),
        ("gcp", {**T4_ON_N1, "count": 1, "max_size": 4}, "count", "exactly one"),
        ("gcp", T4_ON_N1, "count", "exactly one"),
        ("gcp", {**T4_ON_N1, "count": 256}, "count", "255"),
        ("gcp", {**T4_ON_N1, "count": 1, "storage_disk_size": 20}, "storage_disk_size", "20"),
        ("gcp", {**T4_ON_N1, "count": 1, "provider": "gcp-2"}, "provider", "gcp-1"),
        ("gcp", {**T4_ON_N1, "count": 1, "labels": {"team": "ML"}}, "labels", "team=ML"),
        ("aws", {"server_type": "t3.medium", "count": 1}, "server_type", "t3.medium"),
        ("aws", {**T4_ON_N1, "server_type": "g4dn.xlarge", "count": 1}, "gpu_type", "Remove"),
        ("aws", {"server_type": "g4dn.xlarge", "count": 1, "region": ""}, "region", "at least 1"),
        ("exoscale", {"server_type": "gpu2.small", "count": 1, "gpu": "H100"}, "gpu", "V100"),
        ("exoscale", {"server_type": "standard.large", "count": 1}, "server_type", "gpu2"),
        ("exoscale", {"server_type": "gpu2.small", "count": 1, "spot": True}, "spot", "no spot"),
        ("exoscale", {"server_type": "gpu2.small", "max_size": 2}, "gpu_count", "autoscaler"),
    ],
)
def test_a_bad_pool_gets_one_message(cloud, pool, key, phrase):
    (finding,) = refusal(program(cluster_on(cloud, pool)))
    assert finding.key == f"pools.gpus.{key}"
    assert phrase in str(finding)


CONTROL = GCP["control_pools"]["control"]
PROVIDER = GCP["providers"]["gcp-1"]


@pytest.mark.parametrize(
    ("settings", "key", "phrase"),
    [
        ({"claudie_version": "v0.14.0"}, "claudie_version", "0.15"),
        ({"kubernetes_version": "v1.33.0"}, "kubernetes_version", "v1.34.Z"),
        ({"network": "172.16.2.0"}, "network", "/24"),
        ({"control_pools": {"c": {**CONTROL, "spot": True}}}, "control_pools.c.spot", "etcd"),
        ({"cpu_pools": {"gpus": CONTROL}}, "pools", "More than one"),
        ({"providers": {"gcp-1": {"type": "gcp"}}}, "providers.gcp-1", "exactly one"),
        (
            {"providers": {"gcp-1": {"type": "gcp", "credentials": {"key": "x"}}}},
            "providers.gcp-1.credentials",
            "gcpproject",
        ),
        (
            {"providers": {"gcp-1": PROVIDER, "a" * 16: PROVIDER}},
            f"providers.{'a' * 16}",
            "allows 15",
        ),
    ],
)
def test_a_bad_cluster_is_refused(settings, key, phrase):
    assert_refused(program({**GCP, **settings}), key, phrase)


def test_a_long_cluster_name_is_refused():
    assert_refused(program(GCP, "a" * 29), "name", "allows 28")
