import inspect
import json
import os
import re

import pulumi
import pulumi_azure
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from pydantic.alias_generators import to_snake

from gpufleet import AksGpuNodePool, GpuOperatorRelease, testing
from gpufleet.aks.identity import azure_name
from gpufleet.aks.settings import AksGpuNodePoolArgs
from gpufleet.core.catalog.azure_sizes import resolve_size
from gpufleet.core.findings import Problems
from support import assert_refused, refusal

A100, A10 = "Standard_NC24ads_A100_v4", "Standard_NV36ads_A10_v5"
NEW_SIZE = {"vm_size": "Standard_NC9_v9", "gpu": "L4"}
TYPE = "KubernetesClusterNodePool"
SPOT = "kubernetes.azure.com/scalesetpriority"


def pool(name="gpus", **settings):
    required = {"cluster_name": "prod", "resource_group": "ml", "vm_size": A100}
    return AksGpuNodePool(name, **required | settings)


def run(against=None, **settings):
    return testing.run(lambda: GpuOperatorRelease("gpu", pools=[pool(**settings)]), against=against)


def inputs(**settings):
    return run(**settings).one(TYPE).inputs


def test_the_default_pool_is_tainted_scales_from_zero_and_gets_the_operators_driver():
    result = run()
    made = result.one(TYPE)
    assert made.inputs.pop("kubernetesClusterId").endswith(
        "/ml/providers/Microsoft.ContainerService/managedClusters/prod"
    )
    assert made.inputs == {
        # Deployed pools have this name, so a change to it would replace them.
        "name": "gpus110a7",
        "vmSize": A100,
        "osSku": "Ubuntu2404",
        "osDiskSizeGb": 200,
        "gpuDriver": "None",
        "priority": "Regular",
        "autoScalingEnabled": True,
        "minCount": 0,
        "maxCount": 4,
        "nodeCount": 0,
        "nodeLabels": {"gpufleet.io/pool": "gpus"},
        "nodeTaints": ["nvidia.com/gpu=present:NoSchedule"],
        "upgradeSettings": {"maxSurge": "10%"},
    }
    assert "nodeCount" in made.ignore_changes
    assert (result.findings, result.one("NVIDIADriver").parent) == ([], "gpu")


def test_a_spot_pool_lists_what_aks_adds_and_has_no_upgrade_settings():
    result = run(spot=True, taints=["bare:NoSchedule"])
    made = result.one(TYPE).inputs
    assert (made["priority"], made["evictionPolicy"], made["spotMaxPrice"]) == (
        "Spot",
        "Delete",
        -1,
    )
    assert made["nodeLabels"][SPOT] == "spot"
    assert {f"{SPOT}=spot:NoSchedule", "bare=:NoSchedule"} < set(made["nodeTaints"])
    assert "upgradeSettings" not in made
    assert SPOT in [it["key"] for it in result.values["daemonsets"]["tolerations"]]
    assert result.findings == []


@pytest.mark.parametrize(
    "settings",
    [
        {"aks_driver": True},
        {"vm_size": A10},
        {"vm_size": "Standard_NC8ads_A10_v4"},
        {"vm_size": "Standard_NC144ds_xl_RTXPRO6000BSE_v6"},
        {"image": "azure-linux"},
        NEW_SIZE | {"gpu": "A10"},
    ],
)
def test_akss_driver_is_used_when_asked_for_and_where_the_operators_would_not_load(settings):
    result = run(**settings)
    assert result.one(TYPE).inputs["gpuDriver"] == "Install"
    assert (result.values["driver"], result.values["toolkit"]) == ({"enabled": False},) * 2
    assert result.values["operator"] == {"runtimeClass": "nvidia-container-runtime"}
    assert result.findings == []


@pytest.mark.parametrize("settings", [{"vm_size": A10}, {"image": "azure-linux"}])
def test_the_operators_driver_where_it_cannot_load_is_reported_with_the_setting(settings):
    (finding,) = run(**settings, aks_driver=False).findings
    assert "aks_driver" in finding.fix


def test_pools_with_different_drivers_are_told_how_to_agree():
    findings = refusal(lambda: GpuOperatorRelease("gpu", pools=[pool(), pool("grid", vm_size=A10)]))
    assert any("aks_driver" in it.fix for it in findings)


def test_every_size_in_azures_list_is_known_or_refused_for_its_own_reason(upstream):
    sizes = yaml.safe_load((upstream / "azure/supported-gpus.yaml").read_text())
    for name, described in sizes.items():
        problems = Problems("pool")
        _, size = resolve_size(name, problems, None, None)
        if described["gpu"] == "amd":
            assert "AMD" in problems.findings[0].message
        elif size:
            assert size.needs_ubuntu == ("azurelinux3" not in described["os"]), name
        else:
            # No series that gets a current image is among these.
            assert "too old" in problems.findings[0].message, name
            assert "azurelinux3" not in described["os"]


def test_a_size_may_be_in_any_case_or_described():
    assert inputs(vm_size=A100.lower()) == inputs()
    assert run(**NEW_SIZE, gpu_count=2).pools[0].count_per_node == 2


@given(st.from_regex(r"[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?", fullmatch=True))
def test_any_pool_has_a_name_that_aks_takes(name):
    assert re.fullmatch(r"[a-z][a-z0-9]{0,11}", azure_name(name, {}))
    assert azure_name(name, {}) != azure_name(f"{name}-b", {})


def test_the_autoscaler_is_told_of_shares_and_slices():
    prefix = "k8s.io_cluster-autoscaler_node-template_resources_nvidia.com_"
    assert inputs(sharing=4, tags={"a": "b"})["tags"] == {f"{prefix}gpu": "4", "a": "b"}
    slices = inputs(sharing={"mig": "1g.10gb", "mig_strategy": "mixed"})["tags"]
    assert slices == {f"{prefix}gpu": "0", f"{prefix}mig-1g.10gb": "7"}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"capacity_reservation_group_id": "/a"}, {"maxUnavailable": "1"}),
        ({"capacity_reservation_group_id": "/a", "max_surge": 2}, {"maxSurge": "2"}),
        ({"max_unavailable": "25%"}, {"maxUnavailable": "25%"}),
    ],
)
def test_a_pool_on_a_reservation_upgrades_without_a_spare_machine(settings, expected):
    assert inputs(**settings)["upgradeSettings"] == expected


EDITS = {
    "cluster_name": "staging",
    "resource_group": "other",
    "vm_size": "Standard_NC48ads_A100_v4",
    "image": "ubuntu-22.04",
    "aks_driver": True,
    "spot": True,
    "zones": [1],
    "subnet_id": "/a",
    "pod_subnet_id": "/a",
    "capacity_reservation_group_id": "/a",
    "proximity_placement_group_id": "/a",
    "disk_size_gib": 300,
    "driver_version": "580.105.08",
    "gpu": "A100-80GB",
    "gpu_count": 1,
    "labels": {"team": "ml"},
    "login": "msi",
    "max_size": 9,
    "max_surge": 2,
    "max_unavailable": 2,
    "min_size": 1,
    "protect_workloads": True,
    "accept": ["gpus-0123456789"],
    "driver_upgrade": {"max_parallel": 2},
    "sharing": 2,
    "tags": {"team": "ml"},
    "taints": ["team=ml:NoSchedule"],
    "upcoming_taints": ["team=ml:NoExecute"],
    "waive": ["alias-missing"],
}


def test_every_setting_has_an_edit():
    assert EDITS.keys() == AksGpuNodePoolArgs.__annotations__.keys()


@pytest.fixture(scope="module")
def deployed():
    return run()


@pytest.mark.parametrize("setting", EDITS)
def test_what_the_provider_cannot_change_in_place_gets_a_new_name_and_is_predicted(
    deployed, setting
):
    """The SDK's documentation says which inputs replace a pool, and which rotate its nodes."""
    arguments = pulumi_azure.containerservice.KubernetesClusterNodePoolArgs
    result = run(deployed, **{setting: EDITS[setting]})
    before, after = deployed.one(TYPE).inputs, result.one(TYPE).inputs
    changed = {key for key in before | after if before.get(key) != after.get(key)} - {"name"}
    described = " ".join(inspect.getdoc(getattr(arguments, to_snake(key))) or "" for key in changed)
    is_fixed = "forces a new resource" in described or "temporary_name_for_rotation" in described
    assert [it.effect for it in result.impact if "replaces" in it.effect] == [
        "replaces-pool"
    ] * is_fixed
    assert (before["name"] != after["name"]) == (is_fixed and changed != {"kubernetesClusterId"})
    assert all("disruption budget" in it.cause for it in result.impact if is_fixed)


def test_the_order_of_zones_is_no_change():
    assert run(run(zones=[2, 1]), zones=["1", "2"]).impact == []


CERTIFICATE = "users: [{name: u, user: {client-certificate-data: a2V5}}]\n"
LEGACY = """\
current-context: c
contexts: [{name: c, context: {cluster: k}}]
clusters: [{name: k, cluster: {server: "https://old.invalid", certificate-authority-data: Y2E=}}]
users: [{name: u, user: {auth-provider: {name: azure}}}]
"""


def kubeconfig(answers=None, **settings):
    class Azure(testing.Mocks):
        def call(self, args):
            answer, failures = super().call(args)
            return answer | (answers or {}), failures

    def program():
        made = pool(**settings)
        pulumi.export("secret", made.kubeconfig)
        pulumi.export("text", pulumi.Output.unsecret(made.kubeconfig))

    outputs = testing.run(program, mocks=Azure()).outputs
    assert outputs["secret"] == testing.SECRET
    return outputs["text"]


def login_flags(text):
    return json.loads(text)["users"][0]["user"]["exec"]["args"]


@pytest.fixture(autouse=True)
def no_azure_identity(monkeypatch):
    for name in [it for it in os.environ if it.startswith(("ARM_", "ACTIONS_ID_TOKEN_"))]:
        monkeypatch.delenv(name)


OIDC = {"ARM_USE_OIDC": "true", "ARM_CLIENT_ID": "me", "ARM_TENANT_ID": "us"}
GITHUB = {"ACTIONS_ID_TOKEN_REQUEST_URL": "u", "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "hunter2"}


@pytest.mark.parametrize(
    ("variables", "mode"),
    [
        ({}, "azurecli"),
        ({"ARM_USE_MSI": "false"}, "azurecli"),
        ({"ARM_USE_MSI": "true"}, "msi"),
        ({"ARM_USE_AKS_WORKLOAD_IDENTITY": "true"}, "workloadidentity"),
        ({"ARM_CLIENT_SECRET": "hunter2"}, "spn"),
        (OIDC | GITHUB, "workloadidentity"),
        (OIDC | {"ARM_OIDC_TOKEN": "hunter2"}, "azurecli"),
        (GITHUB | {"ARM_USE_OIDC": "true"}, "azurecli"),
        (OIDC | GITHUB | {"ARM_USE_OIDC": "false"}, "azurecli"),
    ],
)
def test_with_entra_id_the_login_needs_no_person_and_is_the_providers(monkeypatch, variables, mode):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    text = kubeconfig()
    assert f"--login={mode}" in login_flags(text)
    assert "devicecode" not in text
    assert "hunter2" not in text


@pytest.mark.parametrize(
    ("variables", "flags"),
    [
        ({}, []),
        (OIDC | GITHUB, ["--use-azurerm-env-vars"]),
        (
            OIDC | {"ARM_OIDC_TOKEN_FILE_PATH": "/a b"},
            ["--use-azurerm-env-vars", "--federated-token-file=/a b"],
        ),
    ],
)
def test_a_workload_identity_is_the_providers_only_under_oidc(monkeypatch, variables, flags):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert login_flags(kubeconfig(login="workloadidentity"))[3:] == flags


@pytest.mark.parametrize("key", ["agentpool", "accelerator", "node.kubernetes.io/instance-type"])
def test_a_reserved_label_is_refused_unless_the_deployed_pool_has_it(key):
    assert_refused(lambda: pool(labels={key: "a"}), "labels", "label-reserved", key)
    deployed = run(labels={key: "a"}, waive=["label-reserved"])
    assert run(deployed, labels={key: "a"}).findings == []


def test_the_other_kinds_of_kubeconfig():
    assert kubeconfig({"kubeConfigRaw": CERTIFICATE}) == CERTIFICATE
    assert kubeconfig({"kubeAdminConfigRaw": CERTIFICATE}, login="admin") == CERTIFICATE
    converted = kubeconfig({"kubeConfigRaw": LEGACY})
    assert ("https://old.invalid" in converted, login_flags(converted)[0]) == (True, "get-token")
    with pytest.raises(Exception, match="no administrator's kubeconfig"):
        kubeconfig(login="admin")
    with pytest.raises(Exception, match="Cluster User Role"):
        kubeconfig({"kubeConfigRaw": ""})


def test_pools_in_two_resource_groups_are_in_two_clusters():
    def program():
        GpuOperatorRelease("gpu", pools=[pool(), pool("far", resource_group="other")])

    assert_refused(program, "pools", "different clusters")


@pytest.mark.parametrize(
    ("settings", "key", "phrase"),
    [
        ({"vm_size": "Standard_D4s_v5"}, "vm_size", "not a size with an NVIDIA GPU"),
        ({"vm_size": "NC24ads_A100_v4"}, "vm_size", f"Did you mean {A100!r}"),
        ({"vm_size": "Standard_NC25ads_A100_v4"}, "vm_size", "state its gpu"),
        ({"vm_size": "Standard_ND96isr_MI300X_v5", "gpu": "H100"}, "vm_size", "AMD"),
        ({"gpu": "T4"}, "gpu", "has 1 A100-80GB"),
        ({"vm_size": "Standard_ND128isr_GB300_v6", "image": "azure-linux"}, "image", "only Ubuntu"),
        ({"vm_size": A10, "driver_version": "580.105.08"}, "driver_version", "AKS installs"),
        ({"labels": {"kubernetes.azure.com/mode": "user"}}, "labels", "AKS reserves"),
        ({"min_size": 5, "max_size": 2}, "min_size", "max_size"),
        ({"max_size": 1001}, "max_size", "at most 1000"),
        ({"spot": True, "max_surge": 1}, "max_surge", "Spot"),
        ({"max_surge": 1, "max_unavailable": 1}, "max_surge", "either"),
        ({"spot": True, "capacity_reservation_group_id": "/a"}, "spot", "reservation"),
        ({"zones": [1, 2], "proximity_placement_group_id": "/a"}, "zones", "one zone"),
        ({"zones": ["eastus-1"]}, "zones.0", "'1', '2'"),
    ],
)
def test_bad_settings_are_refused(settings, key, phrase):
    assert_refused(lambda: pool(**settings), key, phrase)
