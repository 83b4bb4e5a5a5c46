"""What gpufleet says that an edit does to an EKS or GKE pool, judged by the providers' plans."""

from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple
from unittest.mock import Mock

import pytest

from gpufleet import EksGpuNodePool, GcpSpotGpuPool, testing
from gpufleet.eks.settings import EksGpuNodePoolArgs
from gpufleet.gcp.settings import GcpSpotGpuPoolArgs
from gpufleet.testing import clouds
from sandbox.terraform import judge, providers
from sandbox.tools import SandboxError

RESTARTS, EVICTS = "restarts-operands", "evicts-gpu-pods"


class Edit(NamedTuple):
    before: dict
    change: dict
    """None unsets a setting."""
    in_kubernetes: str | None = None
    """The effect that is expected although the nodes stay. No plan can show it."""

    @property
    def after(self):
        return {
            key: value for key, value in (self.before | self.change).items() if value is not None
        }


def common_edits(plain, mig_capable):
    return {
        "unchanged": Edit(plain, {}),
        "label": Edit(plain, {"labels": {"team": "ml"}}),
        "dra": Edit(plain, {"allocation": "dra"}),
        "no-schedule": Edit(plain, {"taints": ["team=ml:NoSchedule"]}),
        "no-execute": Edit(plain, {"taints": ["team=ml:NoExecute"]}, EVICTS),
        "taint-removed": Edit(plain | {"taints": ["team=ml:NoExecute"]}, {"taints": None}, EVICTS),
        "time-slicing": Edit(plain, {"sharing": 4}, RESTARTS),
        "mps": Edit(plain, {"sharing": {"mps": 4}}, EVICTS),
        "mig": Edit(mig_capable, {"sharing": "1g.10gb"}, EVICTS),
        "min-size": Edit(plain, {"min_size": 3}),
        "max-size": Edit(plain, {"max_size": 8}),
        "disk": Edit(plain, {"disk_size_gib": 300}),
        "cluster": Edit(plain, {"cluster_name": "staging"}),
        # This restarts the operands of a release, but these programs have none.
        "upcoming-taint": Edit(plain, {"upcoming_taints": ["team=ml:NoExecute"]}),
        "guards": Edit(plain, {"protect_workloads": True, "waive": ["alias-missing"]}),
        "token": Edit(plain, {"accept": ["gpus-0123456789"]}),
    }


ROLE = "arn:aws:iam::123456789012:role/"
OWN_ROLE = {"cluster_name": "prod", "instance_types": ["g6.xlarge"]}
# A role of the pool's own is four more resources to plan, so most edits start without one.
G6 = OWN_ROLE | {"node_role_arn": f"{ROLE}nodes"}
TWO_TYPES = G6 | {"instance_types": ["g6.xlarge", "g6.2xlarge"]}
SWAPPED = {"instance_types": ["g6.2xlarge", "g6.xlarge"]}
SUBNETS = G6 | {"subnet_ids": ["subnet-1", "subnet-2"]}
GROUPS = G6 | {"security_group_ids": ["sg-1", "sg-2"]}
P5 = G6 | {"instance_types": ["p5.48xlarge"], "subnet_ids": ["subnet-1"]}
RESERVED = P5 | {"capacity_reservation_id": "cr-1"}
HAS_ROOM = {"waive": ["update-needs-spare-capacity"]}
BLOCK = RESERVED | {"capacity_block": True}
NEW_TYPE = G6 | {"instance_types": ["g9.xlarge"], "gpu": "L4"}
EFA = P5 | {"efa": True}
PINNED = G6 | {"release_version": "1.34.1-20260101"}
CUSTOM = G6 | {"ami_id": "ami-1"}
TAGS = {"tags": {"team": "ml"}}
SCRIPT = "#!/bin/sh\ntrue\n"
GROWING = "growing"
"""A cluster that gains a subnet between the two runs."""
CLUSTERS_OWN = clouds.looked_up(clouds.EKS_CLUSTER, {})["vpcConfig"]

EKS_EDITS = {
    **common_edits(G6, P5),
    "unchanged-block": Edit(BLOCK | {"security_group_ids": ["sg-1"], "tags": {"a": "b"}}, {}),
    "type": Edit(G6, {"instance_types": ["g6.2xlarge"]}),
    "types-swapped": Edit(TWO_TYPES, SWAPPED),
    "type-repeated": Edit(G6, {"instance_types": ["g6.xlarge", "g6.xlarge"]}),
    "spot-types-swapped": Edit(TWO_TYPES | {"spot": True}, SWAPPED),
    "spot-gpus-swapped": Edit(
        G6 | {"spot": True, "instance_types": ["g5.xlarge", "g6.xlarge"]},
        {"instance_types": ["g6.xlarge", "g5.xlarge"]},
    ),
    "spot-type-added": Edit(G6 | {"spot": True}, SWAPPED),
    "spot": Edit(G6, {"spot": True}),
    "image": Edit(G6, {"image": "bottlerocket"}),
    "reservation-set": Edit(P5, {"capacity_reservation_id": "cr-1"}),
    "reservation-unset": Edit(RESERVED, {"capacity_reservation_id": None}),
    "block": Edit(RESERVED | HAS_ROOM, {"capacity_block": True}),
    "next-block": Edit(BLOCK, {"capacity_reservation_id": "cr-2"}),
    "block-type": Edit(BLOCK, {"instance_types": ["p5en.48xlarge"]}),
    "subnets": Edit(SUBNETS, {"subnet_ids": ["subnet-1"]}),
    "subnets-swapped": Edit(SUBNETS, {"subnet_ids": ["subnet-2", "subnet-1"]}),
    "subnets-set": Edit(G6, {"subnet_ids": ["subnet-1"]}),
    "subnets-set-same": Edit(G6, {"subnet_ids": CLUSTERS_OWN["subnetIds"]}),
    "subnets-unset": Edit(SUBNETS, {"subnet_ids": None}),
    "default-subnets": Edit(G6 | {"cluster_name": GROWING}, {}),
    "groups": Edit(GROUPS, {"security_group_ids": ["sg-1"]}),
    "groups-swapped": Edit(GROUPS, {"security_group_ids": ["sg-2", "sg-1"]}),
    "groups-set": Edit(G6, {"security_group_ids": ["sg-1"]}),
    "groups-unset": Edit(GROUPS, {"security_group_ids": None}),
    "groups-name-clusters": Edit(
        GROUPS, {"security_group_ids": ["sg-1", "sg-2", CLUSTERS_OWN["clusterSecurityGroupId"]]}
    ),
    "node-group-set": Edit(G6, {"node_security_group_id": "sg-1"}),
    "node-group": Edit(
        EFA | {"node_security_group_id": "sg-1"}, {"node_security_group_id": "sg-2"}
    ),
    "node-group-unset": Edit(
        G6 | {"node_security_group_id": "sg-1"}, {"node_security_group_id": None}
    ),
    "node-group-primary": Edit(
        G6, {"node_security_group_id": CLUSTERS_OWN["clusterSecurityGroupId"]}
    ),
    "node-group-displaces": Edit(GROUPS, {"node_security_group_id": "sg-1"}),
    "role": Edit(G6, {"node_role_arn": f"{ROLE}other"}),
    "role-set": Edit(OWN_ROLE, {"node_role_arn": f"{ROLE}nodes"}),
    "role-unset": Edit(G6, {"node_role_arn": None}),
    "cni-policy": Edit(OWN_ROLE, {"attach_cni_policy": False}),
    "hop-limit": Edit(G6, {"metadata_hop_limit": 2}),
    "tags": Edit(OWN_ROLE, TAGS),
    "tags-pinned": Edit(PINNED | TAGS, {"tags": {"team": "vision"}}),
    "tags-removed": Edit(PINNED | TAGS, {"tags": None}),
    "tags-ami": Edit(CUSTOM, TAGS),
    "tags-efa": Edit(EFA, TAGS),
    "tags-block": Edit(BLOCK, TAGS),
    "tags-and-disk": Edit(G6, TAGS | {"disk_size_gib": 300}),
    "gpu": Edit(NEW_TYPE, {"gpu": "L40S"}),
    "gpu-count": Edit(NEW_TYPE, {"gpu_count": 2}),
    "architecture": Edit(NEW_TYPE, {"architecture": "arm64"}),
    "architecture-same": Edit(NEW_TYPE, {"architecture": "x86_64"}),
    "unchanged-efa": Edit(EFA | {"local_nvme": True, "security_group_ids": ["sg-1"]}, {}),
    "efa-on": Edit(P5, {"efa": True}),
    "efa-off": Edit(EFA, {"efa": None}),
    "efa-groups": Edit(EFA, {"security_group_ids": ["sg-1"]}),
    "efa-cards": Edit(EFA, {"efa_cards": [0, 1]}),
    "efa-cards-same": Edit(EFA, {"efa_cards": [*range(32)]}),
    "efa-on-primary": Edit(EFA, {"efa_on_primary": True}),
    "placement-group": Edit(EFA, {"placement_group": "near"}),
    "nvme": Edit(G6, {"local_nvme": True}),
    "user-data": Edit(G6, {"user_data": SCRIPT}),
    "user-data-resaved": Edit(G6 | {"user_data": SCRIPT}, {"user_data": "#!/bin/sh\r\ntrue"}),
    "kms-key": Edit(G6, {"kms_key_arn": "arn:aws:kms:us-west-2:123456789012:key/1"}),
    "unchanged-ami": Edit(CUSTOM, {}),
    "ami-set": Edit(G6, {"ami_id": "ami-1"}),
    "ami": Edit(CUSTOM, {"ami_id": "ami-2"}),
    "ami-unset": Edit(CUSTOM, {"ami_id": None}),
    "ami-label": Edit(CUSTOM, {"labels": {"team": "ml"}}),
    "ami-taint": Edit(CUSTOM, {"taints": ["team=ml:NoSchedule"]}),
    "ami-driver": Edit(CUSTOM, {"image_driver_branch": 595}),
    "release-set": Edit(G6, {"release_version": "1.34.1-20260801"}),
    "release-newer": Edit(PINNED, {"release_version": "1.34.1-20260801", "disk_size_gib": 300}),
    "release-older": Edit(PINNED, {"release_version": "1.34.1-20251201"}),
    "release-unset": Edit(PINNED, {"release_version": None}),
    "release-kept": Edit(PINNED, {"disk_size_gib": 300}),
    "repair": Edit(G6, {"node_repair": True}),
    "rolling": Edit(G6, {"update_strategy": "minimal", "max_unavailable": 2, "force_update": True}),
    "login": Edit(G6, {"aws_profile": "admin", "aws_role_arn": f"{ROLE}admin"}),
}

G2 = {"cluster_name": "prod", "location": "us-central1", "machine_type": "g2-standard-8"}
A100 = G2 | {"machine_type": "a2-ultragpu-1g"}
T4 = G2 | {"machine_type": "n1-standard-4", "gpu_type": "nvidia-tesla-t4"}
A, B, C = (f"us-central1-{letter}" for letter in "abc")
ZONES = G2 | {"zones": [A, B]}
ZONAL = G2 | {"location": providers.ZONE}
ACCOUNT = {"service_account": "nodes@ml.iam.gserviceaccount.com"}
ONE_ZONE = G2 | {"zones": [A], "spot": False}
COS = G2 | {"image": "cos"}
ON_DEMAND = G2 | {"spot": False}
RDMA = G2 | {"machine_type": "a4-highgpu-8g", "zones": [A], "image": "cos", "gvnic": True}
NEW_MACHINE = G2 | {
    "machine_type": "g9-standard-8",
    "gpu": "L4",
    "gpu_type": "nvidia-l4",
    "gpu_count": 1,
}

GKE_EDITS = {
    **common_edits(G2, A100),
    "unchanged-a3": Edit(G2 | {"machine_type": "a3-highgpu-2g"}, {}),
    "unchanged-a4": Edit(G2 | {"machine_type": "a4-highgpu-8g"}, {}),
    "machine": Edit(G2, {"machine_type": "g2-standard-16"}),
    "machine-gpu-count": Edit(G2, {"machine_type": "g2-standard-24"}),
    "machine-gpu-model": Edit(G2, {"machine_type": "a2-highgpu-1g"}),
    "machine-disk-type": Edit(NEW_MACHINE, {"machine_type": "g2-standard-8"}),
    "gpu-type": Edit(T4, {"gpu_type": "nvidia-tesla-v100"}),
    "gpu-count": Edit(T4, {"gpu_count": 2}),
    "gpus-same": Edit(G2, {"gpu_type": "nvidia-l4", "gpu_count": 1}),
    "gpu": Edit(NEW_MACHINE, {"gpu": "L40S"}),
    "image": Edit(G2, {"image": "cos"}),
    "spot": Edit(G2, {"spot": False}),
    "zone-added": Edit(ZONES, {"zones": [A, B, C]}),
    "zone-removed": Edit(ZONES, {"zones": [A]}, EVICTS),
    "zones-swapped": Edit(ZONES, {"zones": [B, A]}),
    "zones-set-fewer": Edit(G2, {"zones": [A]}, EVICTS),
    "zones-set-same": Edit(G2, {"zones": [A, B, C]}),
    "zones-unset": Edit(ZONES, {"zones": None}),
    "account": Edit(G2 | ACCOUNT, {"service_account": "other@ml.iam.gserviceaccount.com"}),
    "account-set": Edit(G2, ACCOUNT),
    "account-unset": Edit(G2 | ACCOUNT, {"service_account": None}),
    # The driver belongs to the operator's release, and these programs have none.
    "driver": Edit(G2, {"driver_version": "580.105.08"}),
    "rollout": Edit(G2, {"driver_upgrade": {"max_parallel": 2}}),
    "login": Edit(G2, {"login": "gcloud"}),
    "location": Edit(G2, {"location": "europe-west4"}),
    "location-set-same": Edit(ZONAL | {"location": None}, {"location": providers.ZONE}),
    "location-unset": Edit(G2, {"location": None}),
    "project": Edit(G2 | {"project": "one"}, {"project": "two"}),
    "project-set": Edit(G2, {"project": "one"}),
    "project-set-same": Edit(G2, {"project": providers.PROJECT}),
    "unchanged-rdma": Edit(RDMA | {"rdma": True, "reservation": "mine"}, {}),
    "unchanged-flex": Edit(G2 | {"flex_start": True, "queued_provisioning": True}, {}),
    "reservation-set": Edit(ONE_ZONE, {"reservation": "one"}),
    "reservation": Edit(ONE_ZONE | {"reservation": "one"}, {"reservation": "two"}),
    "reservation-unset": Edit(ONE_ZONE | {"reservation": "one"}, {"reservation": None}),
    "flex-start": Edit(ON_DEMAND, {"flex_start": True}),
    "flex-start-off": Edit(ON_DEMAND | {"flex_start": True}, {"flex_start": None}),
    "run-time": Edit(G2 | {"flex_start": True}, {"max_run_seconds": 3600}),
    "queue": Edit(ON_DEMAND, {"queued_provisioning": True}),
    "queue-off": Edit(ON_DEMAND | {"queued_provisioning": True}, {"queued_provisioning": None}),
    "rdma": Edit(RDMA, {"rdma": True}),
    "rdma-off": Edit(RDMA | {"rdma": True}, {"rdma": None}, RESTARTS),
    "gvnic": Edit(COS, {"gvnic": True}),
    "gvnic-off": Edit(COS | {"gvnic": True}, {"gvnic": None}),
    "compact": Edit(ONE_ZONE, {"compact_placement": True}),
    "compact-off": Edit(ONE_ZONE | {"compact_placement": True}, {"compact_placement": None}),
    "policy": Edit(ONE_ZONE | {"compact_placement": True}, {"placement_policy": "near"}),
    "ssds": Edit(G2, {"local_ssd_count": 1}),
    "ssds-off": Edit(G2 | {"local_ssd_count": 1}, {"local_ssd_count": None}),
    "ssds-restated": Edit(A100, {"local_ssd_count": 1}),
    "gke-driver": Edit(G2, {"gke_driver": "default"}),
    "gke-driver-latest": Edit(COS | {"gke_driver": "default"}, {"gke_driver": "latest"}),
    "upgrades": Edit(G2, {"max_surge": 2, "max_unavailable": 1, "auto_upgrade": False}),
    "project-unset": Edit(G2 | {"project": "one"}, {"project": None}),
}

# Each edit has a pool of its own, so that one plan judges them all.
POOLS = {
    **{f"eks-{name}": (EksGpuNodePool, edit) for name, edit in EKS_EDITS.items()},
    **{f"gke-{name}": (GcpSpotGpuPool, edit) for name, edit in GKE_EDITS.items()},
}


class Clouds(testing.Mocks):
    def __init__(self, new_subnets=()):
        self._new_subnets = new_subnets

    def call(self, args):
        answer, failures = super().call(args)
        if args.token == clouds.EKS_CLUSTER and answer["name"] == GROWING:
            answer["vpcConfig"]["subnetIds"] += self._new_subnets
        return answer, failures


@pytest.fixture(scope="module")
def before():
    def program():
        for name, (component, edit) in POOLS.items():
            component(name, **edit.before)

    return testing.run(program, mocks=Clouds())


@pytest.fixture(scope="module")
def after(before):
    def program():
        for name, (component, edit) in POOLS.items():
            component(name, **edit.after)

    # A real state also holds the values that the provider and GKE chose.
    deployed = replace(before, resources=deepcopy(before.resources))
    chosen = {"project": providers.PROJECT, "location": providers.ZONE, "nodeLocations": [A, B, C]}
    for pool in deployed.of_type("NodePool"):
        pool.inputs.update(chosen | pool.inputs)
    return testing.run(program, mocks=Clouds(["subnet-0c3"]), against=deployed)


@pytest.fixture(scope="module")
def verdicts(tofu, before, after):
    return judge.verdicts(tofu, before.resources, after.resources)


@pytest.mark.parametrize(
    ("arguments", "edits"),
    [(EksGpuNodePoolArgs, EKS_EDITS), (GcpSpotGpuPoolArgs, GKE_EDITS)],
    ids=["eks", "gke"],
)
def test_every_setting_has_an_edit(arguments, edits):
    edited = {
        key
        for edit in edits.values()
        for key in edit.change
        if edit.before.get(key) != edit.after.get(key)
    }
    assert edited == arguments.__annotations__.keys()


def test_the_judge_does_not_guess_what_an_update_in_place_does():
    resources = testing.run(lambda: GcpSpotGpuPool("train", **G2)).resources
    old, new = (
        {"node_config": [{"sandbox_config": [{"enabled": is_on}]}]} for is_on in (False, True)
    )
    tofu = Mock()
    tofu.plan.return_value = {"train-pool": {"actions": ["update"], "before": old, "after": new}}
    with pytest.raises(SandboxError, match=r"changes node_config\.sandbox_config in place"):
        judge.verdicts(tofu, resources, resources)


@pytest.mark.sandbox
@pytest.mark.parametrize("pool", POOLS)
def test_the_prediction_agrees_with_the_plan(pool, after, verdicts):
    _, edit = POOLS[pool]
    verdict, predicted = verdicts[pool], [it for it in after.impact if it.pool == pool]
    assert not (verdict.effect and edit.in_kubernetes), f"The nodes do not stay: {verdict}"
    expected = verdict.effect or edit.in_kubernetes
    assert [it.effect for it in predicted] == ([expected] if expected else []), (verdict, predicted)


@pytest.mark.sandbox
@pytest.mark.parametrize(
    "pool",
    [
        # A change to one of these would mean that a fake cloud has lost or invented a value.
        "eks-unchanged",
        "eks-unchanged-block",
        "eks-unchanged-efa",
        "eks-unchanged-ami",
        "gke-unchanged",
        "gke-unchanged-rdma",
        "gke-unchanged-flex",
        # GKE fills in the local SSDs that these machines come with.
        "gke-unchanged-a3",
        "gke-unchanged-a4",
        # These two edits must disturb nothing, and agreeing on a replacement would not show that.
        "eks-spot-types-swapped",
        "eks-default-subnets",
    ],
)
def test_the_plan_leaves_the_pool_alone(pool, verdicts):
    assert verdicts[pool] == judge.Verdict(None, ())
