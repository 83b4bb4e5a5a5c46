import json

import pulumi
import pytest

from gpufleet import GcpSpotGpuPool, GpuOperatorRelease, Refused, testing
from support import assert_refused, refusal

T4 = {"machine_type": "n1-standard-4", "gpu_type": "nvidia-tesla-t4"}


def pool(name="infer", **settings):
    return lambda: GcpSpotGpuPool(
        name, cluster_name="prod", location="us-central1", **(settings or T4)
    )


def inputs(**settings):
    return testing.run(pool(**settings)).one("NodePool").inputs


def test_the_default_is_tainted_spot_from_zero_to_four_without_gkes_gpu_software():
    resource = testing.run(pool()).one("NodePool")
    config = resource.inputs["nodeConfig"]
    scaling = {"totalMinNodeCount": 0, "totalMaxNodeCount": 4, "locationPolicy": "ANY"}
    assert resource.inputs["autoscaling"] == scaling
    assert (config["spot"], config["imageType"]) == (True, "UBUNTU_CONTAINERD")
    assert config["taints"] == [
        {"key": "cloud.google.com/gke-spot", "value": "true", "effect": "NO_SCHEDULE"}
    ]
    assert config["labels"]["gke-no-default-nvidia-gpu-device-plugin"] == "true"
    assert config["guestAccelerators"] == [
        {
            "type": "nvidia-tesla-t4",
            "count": 1,
            "gpuDriverInstallationConfig": {"gpuDriverVersion": "INSTALLATION_DISABLED"},
        }
    ]
    assert "https://www.googleapis.com/auth/devstorage.read_only" in config["oauthScopes"]
    assert "nodeCount" not in resource.inputs
    assert resource.ignore_changes == ("initialNodeCount",)


def test_on_demand_has_no_spot_taint_but_still_tolerates_gkes_own():
    result = testing.run(pool(**T4, spot=False))
    assert result.one("NodePool").inputs["nodeConfig"]["taints"] == []
    assert [str(taint) for taint in result.pools[0].taints] == ["nvidia.com/gpu=present:NoSchedule"]


@pytest.mark.parametrize(
    ("machine", "accelerator", "count", "disk"),
    [
        ("g2-standard-24", "nvidia-l4", 2, "pd-balanced"),
        ("a2-megagpu-16g", "nvidia-tesla-a100", 16, "pd-balanced"),
        ("g4-standard-192", "nvidia-rtx-pro-6000", 4, "hyperdisk-balanced"),
    ],
)
def test_a_machine_with_built_in_gpus_needs_no_more(machine, accelerator, count, disk):
    config = inputs(machine_type=machine)["nodeConfig"]
    (attached,) = config["guestAccelerators"]
    assert (attached["type"], attached["count"], config["diskType"]) == (accelerator, count, disk)


@pytest.mark.parametrize(
    ("sizes", "per_zone"),
    [
        ({}, 0),
        ({"min_size": 3}, 1),
        ({"min_size": 3, "zones": ["us-central1-a"]}, 3),
        ({"min_size": 1, "max_size": 1}, 0),
    ],
)
def test_the_pool_starts_at_its_minimum_without_passing_its_maximum(sizes, per_zone):
    assert inputs(**T4, **sizes)["initialNodeCount"] == per_zone


def test_a_pool_that_starts_below_its_minimum_says_so():
    (finding,) = testing.run(pool(**T4, min_size=1, max_size=2)).findings
    assert (finding.severity, finding.fix) == (
        "warning",
        "Set zones to fewer, or raise max_size to 3.",
    )


def test_googles_installer_runs_on_each_cos_pool_alone():
    result = testing.run(lambda: GpuOperatorRelease("gpu", pools=[pool(**T4, image="cos")()]))
    pod = result.one("DaemonSet").inputs["spec"]["template"]["spec"]
    assert pod["nodeSelector"] == {"gpufleet.io/pool": "infer"}
    assert pod["initContainers"][0]["image"] == "cos-nvidia-installer:fixed"
    assert {"name": "NVIDIA_INSTALL_DIR_HOST", "value": "/home/kubernetes/bin/nvidia"} in pod[
        "initContainers"
    ][0]["env"]
    assert result.of_type("NVIDIADriver") == []


def test_ubuntu_gets_the_operators_driver_and_the_quota_comes_first():
    result = testing.run(lambda: GpuOperatorRelease("gpu", pools=[pool()()]))
    assert result.of_type("DaemonSet") == []
    assert result.one("ResourceQuota").name in result.one("Release").depends_on
    assert "gpu-release" in result.one("NVIDIADriver").depends_on


@pytest.mark.parametrize(
    ("machine", "count"),
    [("a3-highgpu-1g", 2), ("a3-edgegpu-8g", 16), ("a4-highgpu-8g", 32), ("a2-ultragpu-4g", 4)],
)
def test_bundled_ssds_are_declared_and_never_replace_the_pool(machine, count):
    resource = testing.run(pool(machine_type=machine)).one("NodePool")
    declared = resource.inputs["nodeConfig"]["ephemeralStorageLocalSsdConfig"]
    assert declared == {"localSsdCount": count}
    assert "nodeConfig.ephemeralStorageLocalSsdConfig" in resource.ignore_changes


@pytest.mark.parametrize(
    ("settings", "rule"),
    [
        *(
            ({"machine_type": machine, "spot": False}, "machine-not-sold")
            for machine in ("a3-highgpu-1g", "a3-highgpu-4g", "a3-ultragpu-8g", "a4-highgpu-8g")
        ),
        ({"machine_type": "a4x-highgpu-4g", "image": "cos"}, "machine-not-sold"),
        ({"machine_type": "g4-standard-6", "gke_driver": "default"}, "machine-unfit"),
    ],
)
def test_a_pool_that_gets_no_node_is_refused_unless_it_or_its_release_waives_that(settings, rule):
    def program(on_pool=(), on_release=()):
        made = pool(**settings, waive=on_pool)
        return lambda: GpuOperatorRelease("gpu", pools=[made()], waive=on_release)

    assert [(it.rule, it.pool) for it in refusal(program())] == [(rule, "infer")]
    for waived in (program(on_pool=[rule]), program(on_release=[f"{rule}:infer"])):
        assert testing.run(waived).one("NodePool")


def test_every_reason_against_part_of_a_gpu_is_given_at_once():
    found = refusal(pool(machine_type="g4-standard-24", sharing=2))
    assert [(it.rule, it.key) for it in found] == [
        ("machine-unfit", "image"),
        ("partial-gpu-driver", "machine_type"),
        ("machine-unfit", "sharing"),
    ]


def test_a_known_machine_may_be_described_but_not_contradicted():
    edge = {"machine_type": "a3-edgegpu-8g", "gpu_type": "nvidia-h100-80gb", "gpu_count": 8}
    assert testing.run(pool(**edge, gpu="H100")).pools[0].gpu_count == 8
    assert_refused(pool(**edge, gpu="H200"), "gpu", "is H100")


@pytest.mark.parametrize("machine", ["a3-highgpu-8g", "a3-megagpu-8g", "g4-standard-48"])
def test_the_whole_machines_are_sold_on_demand(machine):
    assert testing.run(pool(machine_type=machine, spot=False)).findings == []


def kubeconfig(endpoint="192.0.2.1", config=None, **settings):
    class Gke(testing.Mocks):
        def call(self, args):
            return {**super().call(args)[0], "endpoint": endpoint}, []

    def program():
        pulumi.export("kubeconfig", pool(**T4, **settings)().kubeconfig)

    found = json.loads(testing.run(program, mocks=Gke(), config=config).outputs["kubeconfig"])
    return found["clusters"][0]["cluster"], found["users"][0]["user"]["exec"]["args"]


def test_only_an_ip_endpoint_is_checked_against_the_clusters_own_authority():
    assert "certificate-authority-data" in kubeconfig()[0]
    name = "gke-0123.us-central1.gke.goog"
    assert kubeconfig(name)[0] == {"server": f"https://{name}"}


def test_the_login_uses_default_credentials_where_the_provider_does(monkeypatch):
    default = ["--use_application_default_credentials"]
    assert kubeconfig()[1] == default
    assert kubeconfig(login="gcloud")[1] == []
    assert kubeconfig(config={"gcp:credentials": "key.json"})[1] == []
    monkeypatch.setenv("GOOGLE_OAUTH_ACCESS_TOKEN", "dummy")
    assert kubeconfig()[1] == []
    assert kubeconfig(login="application-default")[1] == default


def test_autopilot_is_refused():
    class Autopilot(testing.Mocks):
        def call(self, args):
            return {**super().call(args)[0], "enableAutopilot": True}, []

    with pytest.raises(Refused, match="Autopilot"):
        testing.run(pool(), mocks=Autopilot())


@pytest.mark.parametrize(
    ("settings", "key", "phrase"),
    [
        ({"machine_type": "n1-standard-4"}, "gpu_type", "missing"),
        ({**T4, "gpu_type": "nvidia-l4"}, "gpu_type", "g2-standard-4"),
        ({**T4, "gpu_type": "nvidia-tesla-a100"}, "gpu_type", "cannot attach"),
        ({**T4, "gpu_type": "T4"}, "gpu_type", "Did you mean 'nvidia-tesla-t4'"),
        ({**T4, "gpu_type": "nvidia-tesla-p100"}, "gpu_type", "ended support"),
        ({**T4, "gpu_count": 3}, "gpu_count", "1, 2, 4"),
        ({**T4, "machine_type": "n1-standard-64"}, "machine_type", "48 vCPUs"),
        ({**T4, "machine_type": "e2-medium"}, "machine_type", "that can have a GPU"),
        ({**T4, "machine_type": "g2-standard-8"}, "gpu_type", "comes with 1 nvidia-l4"),
        ({"machine_type": "g2-standard-8", "gpu_count": 2}, "gpu_count", "g2-standard-24 (2)"),
        ({"machine_type": "g2-standard-5"}, "machine_type", "state its gpu"),
        ({**T4, "machine_type": "n1-standard-7"}, "machine_type", "that can have a GPU"),
        ({**T4, "zones": ["europe-west4-a"]}, "zones", "us-central1-a"),
        ({**T4, "name": None}, "name", "cannot name a pool"),
        ({**T4, "min_size": 5, "max_size": 4}, "min_size", "above max_size"),
        ({**T4, "image": "cos", "driver_version": "580.173.02"}, "driver_version", "no effect"),
        ({**T4, "name": "a" * 28}, "name", "27"),
    ],
)
def test_bad_settings_are_refused(settings, key, phrase):
    assert_refused(pool(**settings), key, phrase)
