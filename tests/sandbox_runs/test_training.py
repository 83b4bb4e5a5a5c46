"""Training pools under the real engine and scheduler."""

import base64

import pytest
import yaml

from sandbox.processes import wait_for
from sandbox.rehearsal import configure, rehearsal, stack_config
from sandbox.stand_in.eks_updates import NEWEST_RELEASE
from support.fleets import accepting, impact_lines, refused

pytestmark = pytest.mark.sandbox

EFA = "vpc.amazonaws.com/efa"
SPARE = "update-needs-spare-capacity"
OLDER, PIN, NEWER = (f"1.34.1-2026{day}" for day in ("0701", "0801", "0901"))


def edit(stack, pool="train", **settings):
    config = stack.config
    merged = config["gpufleet:pools"][pool] | settings
    config["gpufleet:pools"][pool] = {key: it for key, it in merged.items() if it is not None}
    configure(stack, config)


def only(stack, key):
    (found,) = (it for it in stack.rig.clouds.resources.values() if key in it)
    return found


def why_a_second_pod_waits(staged, pod_spec, limits):
    """It asks for no GPU, so only the network can keep it pending."""
    container = {"name": "more", "image": "never-pulled", "resources": {"limits": limits}}
    spec = {key: pod_spec[key] for key in ("nodeSelector", "tolerations")}
    pods = "/api/v1/namespaces/default/pods"
    pod = {"metadata": {"name": "second"}, "spec": spec | {"containers": [container]}}
    staged.cluster.api.request("POST", pods, pod)
    status = wait_for(
        "the scheduler's verdict",
        lambda: staged.cluster.api.get(f"{pods}/second")["status"].get("conditions"),
    )
    return status[0].get("message", "")


def karpenter_training():
    config = stack_config("eks-karpenter")
    train = {
        "ami_id": "ami-0123",
        "instance_types": ["p6-b300.48xlarge"],
        "gpu_limit": 128,
        "efa": True,
        "zone": "us-west-2a",
        "local_nvme": True,
        "user_data": "#!/bin/sh\ntrue",
        "kms_key_arn": "arn:aws:kms:us-west-2:123456789012:key/1",
        "capacity_reservation_ids": ["cr-0123"],
        "placement_group": "reserved",
        "weight": 50,
    }
    return config | {"gpufleet:pools": {"train": train}}


@pytest.mark.parametrize(
    ("name", "config", "efas"),
    [("eks-training", None, 32), ("eks-karpenter", karpenter_training(), 16)],
)
def test_a_pod_made_from_the_exports_gets_all_the_gpus_and_efas(name, config, efas):
    with rehearsal(name, config) as staged:
        stack = staged.stack
        edit(stack, taints=["team=ml:NoSchedule", "strict:NoExecute"])
        stack.up()
        assert stack.pending() == []
        needs = stack.outputs()["pools"]["train"]
        assert needs["resource_limits"] == {"nvidia.com/gpu": 8, EFA: efas}
        # The node offers its EFAs only once the plugin's pod has got past its taints.
        assert staged.place_pod("train", needs)["status"]["allocatable"][EFA] == str(efas)
        edit(stack, disk_size_gib=300)
        accepting(stack)
        assert f"Insufficient {EFA}" in why_a_second_pod_waits(staged, needs["pod_spec"], {EFA: 1})
        stack.destroy()
        assert stack.rig.clouds.resources == {}


def test_a_pod_made_from_the_exports_gets_all_the_rdma_interfaces_of_a_queued_node():
    with rehearsal("gcp-training") as staged:
        stack, clouds = staged.stack, staged.stack.rig.clouds
        queued = {"reservation": None, "flex_start": True, "queued_provisioning": True}
        edit(stack, **queued, gke_driver="default")
        clouds.answers = {"datapathProvider": "ADVANCED_DATAPATH", "masterVersion": "1.34.1-gke.99"}
        refused(stack, "cluster-lacks-dranet")
        clouds.answers = {"datapathProvider": "LEGACY_DATAPATH"}
        assert "Dataplane V2" in refused(stack, "cluster-lacks-dranet")
        assert clouds.resources == {}

        clouds.answers = {"datapathProvider": "ADVANCED_DATAPATH", "masterVersion": "1.35.0-gke.1"}
        stack.up()
        node = staged.place_pod("train", stack.outputs()["pools"]["train"])
        assert "cloud.google.com/gke-queued" in [it["key"] for it in node["spec"]["taints"]]
        (claim,) = staged.cluster.api.items("/apis/resource.k8s.io/v1/resourceclaims")
        assert len(claim["status"]["allocation"]["devices"]["results"]) == 8


def test_a_pin_survives_a_new_launch_template_on_a_full_reservation():
    with rehearsal("eks-training") as staged:
        stack = staged.stack
        stack.rig.clouds.reservations["cr-1"] = 2
        edit(stack, capacity_reservation_id="cr-1", min_size=2, release_version=PIN)
        stack.up()

        def after(**settings):
            """The preview's effect, whether the group is still the same one, and its release."""
            before = only(stack, "nodeGroupName")["id"]
            edit(stack, **settings)
            said = impact_lines(stack.pulumi("preview")).get("train", "").partition(",")[0]
            stack.up()
            group = only(stack, "nodeGroupName")
            assert group["scalingConfig"]["desiredSize"] == 2
            return said, group["id"] == before, group["releaseVersion"]

        assert after(disk_size_gib=300) == ("replaces the pool", False, PIN)
        assert after(disk_size_gib=400, release_version=NEWER) == ("rolls its nodes", True, NEWER)
        stack.rig.clouds.reservations["cr-1"] = 4  # A rollback creates the new group first.
        assert after(release_version=OLDER, waive=[SPARE]) == ("replaces the pool", False, OLDER)
        # Without the pin, the same kind of edit changes the driver.
        unpinned = after(disk_size_gib=500, release_version=None, waive=None)
        assert unpinned == ("rolls its nodes", True, NEWEST_RELEASE)
        assert after(release_version=NEWEST_RELEASE) == ("", True, NEWEST_RELEASE)
        assert stack.pending() == []


def test_a_new_pool_with_only_a_reservation_rolls_without_spare_capacity():
    with rehearsal("eks") as staged:
        stack = staged.stack
        stack.rig.clouds.reservations["cr-1"] = 1
        edit(stack, "base", capacity_reservation_id="cr-1", subnet_ids=["subnet-1"])
        stack.up()
        assert stack.pending() == []
        edit(stack, "base", disk_size_gib=300)
        assert "spare-capacity" not in stack.up()
        assert only(stack, "updateConfig")["launchTemplate"]["version"] == "2"


def test_a_roll_with_no_room_changes_nothing_and_an_empty_group_needs_no_room():
    with rehearsal("eks") as staged:
        stack, clouds = staged.stack, staged.stack.rig.clouds
        clouds.reservations["cr-1"] = 1
        reserved = {"capacity_reservation_id": "cr-1", "subnet_ids": ["subnet-1"]}
        configure(
            stack, stack.config | {"gpufleet:pools": {"base": {"instance_types": ["g6.xlarge"]}}}
        )
        edit(stack, "base", **reserved, update_strategy="default")
        stack.up()
        size = only(stack, "nodeGroupName")["scalingConfig"]
        size["desiredSize"] = 1
        edit(stack, "base", update_strategy="minimal", disk_size_gib=300)
        refused(stack, SPARE)
        # A new version of the template would roll the nodes even once the edit is undone.
        assert only(stack, "latestVersion")["latestVersion"] == 1
        size["desiredSize"] = 0
        assert SPARE not in stack.up()


def test_karpenters_efa_groups_can_go_once_its_nodes_have():
    with rehearsal("eks-karpenter", karpenter_training()) as staged:
        stack = staged.stack
        stack.up()
        wait_for("a node", lambda: staged.cluster.api.get("/api/v1/nodes/karpenter-train"))
        edit(stack, efa=None)
        assert "karpenter-train" in refused(stack, "efa-group-in-use", "preview")
        staged.cluster.kubelet.remove("karpenter-train")
        assert ("delete", "train-efa") in stack.pending()


def test_what_the_look_ups_show_is_judged_and_a_new_zone_gets_a_new_placement_group():
    with rehearsal("eks-training") as staged:
        stack, clouds = staged.stack, staged.stack.rig.clouds
        edit(stack, release_version=PIN)
        clouds.answers = {"version": "1.35"}
        refused(stack, "release-not-for-cluster")
        clouds.answers = {"version": "1.34", "mapPublicIpOnLaunch": True}
        refused(stack, "efa-subnet-is-public")
        clouds.answers = {"version": "1.34"}
        stack.up()

        # Once the group runs, an upgrade of the cluster only draws a warning.
        clouds.answers = {"version": "1.35"}
        assert "release-not-for-cluster" in stack.pulumi("preview")
        clouds.answers, before = {}, only(stack, "strategy")["id"]
        edit(stack, tags={"team": "ml"})
        assert ("update", "train-placement") in stack.pending()
        edit(stack, subnet_ids=["subnet-far"])
        clouds.answers = {"availabilityZone": "us-west-2d"}
        stack.up()
        assert only(stack, "strategy")["id"] != before


def test_encrypted_user_data_stays_out_of_the_state():
    with rehearsal("eks-training") as staged:
        stack, path = staged.stack, "gpufleet:pools.train.user_data"
        stack.pulumi("config", "set", "--secret", "--path", path, "#!/bin/sh\r\necho hunter2\r\n")
        stack.up()
        encoded = only(stack, "userData")["userData"]
        assert "echo hunter2\n" in base64.b64decode(encoded).decode()
        state = stack.pulumi("stack", "export")
        assert "hunter2" not in state
        assert encoded not in state


def test_a_new_size_on_aks_has_its_nodes_before_the_old_ones_go():
    with rehearsal("aks") as staged:
        stack = staged.stack
        stack.rig.clouds.answers = {"kubernetesVersion": "1.31.9"}
        assert "image-not-for-cluster" in stack.up()
        edit(stack, "base", vm_size="Standard_NC8as_T4_v3")
        assert "disruption budget" in impact_lines(stack.pulumi("preview"))["base"]
        printed = stack.up()
        assert printed.index("created replacement") < printed.index("deleted original")
        assert stack.pending() == []


def test_a_credential_in_akss_kubeconfig_stays_out_of_the_state_and_the_output():
    with rehearsal("aks") as staged:
        stack, api = staged.stack, staged.cluster.api
        stack.rig.clouds.answers = {"kubeConfigRaw": yaml.safe_dump(api.kubeconfig())}
        printed = stack.pulumi("up", "--yes", "--diff")
        assert len(api.items("/apis/nvidia.com/v1/clusterpolicies")) == 1
        assert api.token not in printed + stack.pulumi("stack", "export")
