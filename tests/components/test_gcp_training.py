"""How a GKE pool is bought and wired, and who installs its driver."""

import pytest

from gpufleet import GcpSpotGpuPool, GpuOperatorRelease, testing
from gpufleet.core.kube.labels import GKE_PLUGIN_OFF
from gpufleet.core.kube.taints import Taint, untolerated
from support import GkeClusters, assert_refused, refusal

ZONE = {"zones": ["us-central1-b"]}
RESERVED = ZONE | {"reservation": "mine"}
RDMA = ZONE | {"machine_type": "a3-ultragpu-8g", "rdma": True}


def pool(name="train", **settings):
    given = {"cluster_name": "prod", "location": "us-central1", "machine_type": "g2-standard-8"}
    return GcpSpotGpuPool(name, **given | settings)


def released(release=None, **settings):
    return testing.run(lambda: GpuOperatorRelease("gpu", pools=[pool(**settings)], **release or {}))


def inputs(**settings):
    result = released(**settings)
    assert result.findings == []
    return result.one("NodePool").inputs


def test_a_reservation_turns_spot_off_and_upgrades_without_a_spare_machine():
    made = inputs(**RESERVED)
    assert (made["nodeConfig"]["spot"], made["nodeConfig"]["taints"]) == (False, [])
    assert made["nodeConfig"]["reservationAffinity"] == {
        "consumeReservationType": "SPECIFIC_RESERVATION",
        "key": "compute.googleapis.com/reservation-name",
        "values": ["mine"],
    }
    assert made["upgradeSettings"] == {"strategy": "SURGE", "maxSurge": 0, "maxUnavailable": 1}


@pytest.mark.parametrize(
    "name", ["r-1/reservationBlocks/r-1-block-0001", "projects/owner/reservations/shared"]
)
def test_a_block_or_another_projects_reservation_can_be_named(name):
    assert inputs(**ZONE, reservation=name)["nodeConfig"]["reservationAffinity"]["values"] == [name]


def test_flex_start_brings_what_google_requires_with_it():
    made = inputs(flex_start=True, max_run_seconds=3600)
    config = made["nodeConfig"]
    assert (config["flexStart"], config["spot"], config["maxRunDuration"]) == (True, False, "3600s")
    assert config["reservationAffinity"] == {"consumeReservationType": "NO_RESERVATION"}
    assert (made["management"], made["initialNodeCount"]) == ({"autoRepair": False}, 0)
    assert made["autoscaling"]["locationPolicy"] == "ANY"


def test_the_taints_of_flex_start_and_the_queue_are_tolerated_and_gkes_own_is_not_repeated():
    result = released(flex_start=True, queued_provisioning=True, image="cos")
    made, (described,) = result.one("NodePool").inputs, result.pools
    flex, queued = (Taint(f"cloud.google.com/gke-{it}", "true") for it in ("flex-start", "queued"))
    assert (made["queuedProvisioning"], made["nodeConfig"]["taints"]) == (
        {"enabled": True},
        [flex.for_cloud()],
    )
    assert made["nodeConfig"]["labels"][queued.key] == "true"
    nfd = result.values["node-feature-discovery"]["worker"]
    for tolerations in (nfd, result.values["daemonsets"], {"tolerations": described.tolerations}):
        assert untolerated([flex, queued], tolerations["tolerations"]) == []


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"max_surge": 2}, (2, 0)),
        ({"max_surge": 0}, (0, 1)),
        ({"max_unavailable": 3}, (0, 3)),
        ({"max_unavailable": 0}, (1, 0)),
        ({"max_surge": 1, "max_unavailable": 2}, (1, 2)),
    ],
)
def test_one_upgrade_setting_implies_the_other(settings, expected):
    upgrade = inputs(**settings)["upgradeSettings"]
    assert (upgrade["maxSurge"], upgrade["maxUnavailable"]) == expected


def test_disks_nic_and_placement():
    result = released(**ZONE, image="cos", local_ssd_count=1, gvnic=True, placement_policy="near")
    made = result.one("NodePool")
    assert made.inputs["nodeConfig"]["ephemeralStorageLocalSsdConfig"] == {"localSsdCount": 1}
    assert made.inputs["nodeConfig"]["gvnic"] == {"enabled": True}
    assert made.inputs["placementPolicy"] == {"type": "COMPACT", "policyName": "near"}
    assert made.ignore_changes == ("initialNodeCount",)


def test_a_zonal_cluster_gives_its_zone_to_a_pool_that_needs_one():
    assert inputs(location="us-central1-a", compact_placement=True)["nodeLocations"] == [
        "us-central1-a"
    ]
    assert "nodeLocations" not in inputs(location="us-central1-a")


@pytest.mark.parametrize("machine", ["a3-ultragpu-8g", "a4-highgpu-8g"])
def test_rdma_is_one_word(machine):
    made = inputs(**RDMA | {"machine_type": machine})
    config = made["nodeConfig"]
    assert made["networkConfig"] == {"acceleratorNetworkProfile": "auto"}
    assert (config["imageType"], config["gvnic"]) == ("COS_CONTAINERD", {"enabled": True})
    assert config["labels"]["cloud.google.com/gke-networking-dra-driver"] == "true"


def on_private_cluster(against=None, mocks=None, **settings):
    def program():
        pool(**RDMA | {"cluster_name": "private"} | settings)

    mocks = mocks or GkeClusters()
    return testing.run(program, mocks=mocks, against=against, raise_on_refusal=False)


def is_private(result):
    return result.one("NodePool").inputs["networkConfig"].get("enablePrivateNodes", False)


def test_a_pool_that_gains_rdma_stays_private():
    result = on_private_cluster(on_private_cluster(rdma=False))
    assert (is_private(result), result.errors) == (True, [])


def test_public_nodes_on_a_private_cluster_are_refused_and_never_rolled():
    public = on_private_cluster(mocks=testing.Mocks())
    (finding,) = on_private_cluster(public).errors
    assert finding.rule == "nodes-are-public"
    assert "--cluster private --location us-central1 " in finding.fix
    kept = on_private_cluster(public, waive=[finding.rule])
    assert (kept.one("NodePool"), kept.impact) == (public.one("NodePool"), [])
    replaced = on_private_cluster(public, reservation="mine")
    assert (is_private(replaced), replaced.errors) == (True, [])


def test_private_nodes_stay_private_when_the_clusters_default_changes():
    result = on_private_cluster(on_private_cluster(), testing.Mocks())
    assert (is_private(result), result.findings) == (True, [])


@pytest.mark.parametrize(
    ("settings", "rule", "remedy"),
    [
        ({"machine_type": "g4-standard-12"}, "partial-gpu-driver", {"gke_driver": "latest"}),
        ({"reservation": "mine"}, "reservation-zones-unstated", ZONE),
        (
            RESERVED | {"machine_type": "a4x-highgpu-4g", "max_size": 1},
            "placement-policy-missing",
            {"placement_policy": "rack"},
        ),
    ],
)
def test_a_pool_that_may_get_no_node_or_no_gpu_is_refused(settings, rule, remedy):
    assert [it.rule for it in refusal(lambda: pool(image="cos", **settings))] == [rule]
    for answer in (remedy, {"waive": [rule]}):
        assert released(image="cos", **settings, **answer).errors == []


def test_a_pod_claims_every_interface_and_mounts_what_the_installer_copied():
    result = released({"registry": "mirror.test"}, **RDMA)
    (train,) = result.pools
    (request,) = train.claim_template["spec"]["spec"]["devices"]["requests"]
    assert (request["exactly"]["deviceClassName"], request["exactly"]["count"]) == (
        "mrdma.google.com",
        8,
    )
    (claim,) = train.pod_spec["resourceClaims"]
    assert claim["resourceClaimTemplateName"] == train.claim_template["metadata"]["name"]

    def host_paths(pod):
        return [it["hostPath"]["path"] for it in pod["volumes"] if "hostPath" in it]

    (installer,) = (it for it in result.of_type("DaemonSet") if "gib" in it.name)
    pod = installer.inputs["spec"]["template"]["spec"]
    assert all(path.startswith(tuple(host_paths(train.pod_spec))) for path in host_paths(pod))
    images = [it["image"] for it in (*pod["initContainers"], *pod["containers"])]
    assert [image.partition("/")[0] for image in images] == ["mirror.test"] * 2


@pytest.mark.parametrize(("driver", "image"), [("default", "UBUNTU"), ("latest", "COS")])
def test_with_gkes_driver_and_plugin_the_operator_adds_the_rest(driver, image):
    result = released(gke_driver=driver, machine_type="a2-highgpu-1g")
    config, values = result.one("NodePool").inputs["nodeConfig"], result.values
    installation = config["guestAccelerators"][0]["gpuDriverInstallationConfig"]
    assert installation == {"gpuDriverVersion": driver.upper()}
    assert (config["imageType"], config["labels"]) == (
        f"{image}_CONTAINERD",
        {"gpufleet.io/pool": "train"},
    )
    off = [key for key, section in values.items() if section.get("enabled") is False]
    assert sorted(off) == ["devicePlugin", "driver", "migManager"]
    assert values["hostPaths"]["driverInstallDir"] == values["toolkit"]["installDir"]
    assert (result.findings, result.of_type("DaemonSet") + result.of_type("NVIDIADriver")) == (
        [],
        [],
    )


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("image", ["cos", "ubuntu"])
def test_gkes_plugin_and_the_operators_cannot_share_a_cluster(order, image):
    def program():
        pools = [pool("theirs", image=image, gke_driver="default"), pool("ours", image=image)]
        GpuOperatorRelease("gpu", pools=pools[::order])

    (fix,) = {it.fix for it in refusal(program) if it.rule == "pools-disagree"}
    assert "on every pool, or on none" in fix


@pytest.mark.parametrize(
    ("machine", "settings", "is_sold"),
    [
        ("a3-ultragpu-8g", RESERVED, True),
        ("a4-highgpu-8g", {"flex_start": True}, True),
        ("a3-highgpu-1g", {"queued_provisioning": True}, True),
        ("a3-highgpu-1g", RESERVED, False),
        ("a4x-highgpu-4g", RESERVED | {"placement_policy": "rack"}, True),
        ("a4x-highgpu-4g", {"flex_start": True}, False),
    ],
)
def test_a_machine_is_bought_only_as_it_is_sold(machine, settings, is_sold):
    def program():
        pool(machine_type=machine, image="cos", max_size=1, **settings)

    found = testing.run(program, raise_on_refusal=False).findings
    assert [it.rule for it in found] == ([] if is_sold else ["machine-not-sold"])


@pytest.mark.parametrize(
    ("settings", "key", "phrase"),
    [
        (RESERVED | {"spot": True}, "spot", "together with reservation"),
        ({"flex_start": True, "spot": True}, "spot", "together with flex_start"),
        ({"queued_provisioning": True, "spot": True}, "spot", "queued_provisioning"),
        (RESERVED | {"flex_start": True}, "flex_start", "reservation"),
        (RESERVED | {"queued_provisioning": True}, "queued_provisioning", "reservation"),
        ({"queued_provisioning": True, "min_size": 1}, "min_size", "only for pending work"),
        ({"flex_start": True, "min_size": 1}, "min_size", "only for pending work"),
        ({"max_run_seconds": 3600}, "max_run_seconds", "flex_start"),
        ({"reservation": "My Reservation"}, "reservation", "does not name"),
        ({"compact_placement": True}, "zones", "one zone"),
        (ZONE | {"compact_placement": True, "flex_start": True}, "compact_placement", "A3 Ultra"),
        (
            ZONE | {"compact_placement": True, "queued_provisioning": True},
            "compact_placement",
            "queued_provisioning",
        ),
        (ZONE | {"compact_placement": False, "placement_policy": "a"}, "compact_placement", "kind"),
        ({"max_surge": 0, "max_unavailable": 0}, "max_surge", "both at 0"),
        ({"machine_type": "a3-megagpu-8g", "local_ssd_count": 8}, "local_ssd_count", "with 16"),
        (RDMA | {"machine_type": "a3-highgpu-8g"}, "rdma", "TCPX, which is not supported"),
        (RDMA | {"machine_type": "a3-megagpu-8g"}, "rdma", "TCPXO, which is not supported"),
        (RDMA | {"machine_type": "g2-standard-8"}, "rdma", "no RDMA interfaces"),
        (RDMA | {"image": "ubuntu"}, "image", "COS alone"),
        ({"gvnic": True}, "gvnic", "COS alone"),
        (RDMA | {"gvnic": False}, "gvnic", "needs gVNIC"),
        (RDMA | {"zones": ["us-central1-a", "us-central1-b"]}, "zones", "one zone"),
        ({"gke_driver": "latest", "image": "ubuntu"}, "gke_driver", "COS alone"),
        ({"gke_driver": "default", "labels": {GKE_PLUGIN_OFF: "true"}}, "labels", "turns off"),
        ({"gke_driver": "default", "sharing": 2}, "sharing", "cloud's device plugin"),
        ({"gke_driver": "default", "driver_version": "580.105.08"}, "driver_version", "no effect"),
    ],
)
def test_what_google_refuses_is_refused_at_preview(settings, key, phrase):
    assert_refused(lambda: pool(**settings), key, phrase)
    assert len(refusal(lambda: pool(**settings))) == 1
