import pytest

from gpufleet import Refused
from gpufleet.core.catalog.gpus import gpu_with_device
from gpufleet.kubevirt.devices import Device, configuration, plugin_resource_name
from gpufleet.kubevirt.ownership import MARK_PREFIX, safe_to_write

L4 = [Device("27b8", "nvidia.com/AD104GL_L4")]


@pytest.mark.parametrize(
    ("device_id", "name"),
    [
        ("2bb5", "GB202GL_RTX_PRO_6000_BLACKWELL_SERVER_EDITION"),
        ("1eb8", "TU104GL_TESLA_T4"),
        ("2236", "GA102GL_A10"),
        ("27b8", "AD104GL_L4"),
        ("26b9", "AD102GL_L40S"),
        ("20b0", "GA100_A100_SXM4_40GB"),
        ("20b5", "GA100_A100_PCIE_80GB"),
        ("2330", "GH100_H100_SXM5_80GB"),
        ("25b6", "GA107GL_A2___A16"),
    ],
)
def test_resource_names_are_those_of_nvidias_plugin(device_id, name):
    assert (
        plugin_resource_name(gpu_with_device(device_id).devices[device_id]) == f"nvidia.com/{name}"
    )


@pytest.mark.parametrize(
    ("version", "gates", "mediated"),
    [
        ((1, 3), ["GPU", "DisableMDEVConfiguration"], None),
        ((1, 4), ["DisableMDEVConfiguration"], None),
        ((1, 7), ["DisableMDEVConfiguration"], None),
        ((1, 8), None, {"enabled": False}),
        ((1, 10), None, {"enabled": False}),
    ],
)
def test_only_the_gates_that_the_version_needs(version, gates, mediated):
    wanted = configuration(L4, version, disable_mdev=True)
    assert wanted.get("developerConfiguration", {}).get("featureGates") == gates
    assert wanted.get("mediatedDevicesConfiguration") == mediated


def live(existing, owner="them"):
    fields = {
        f"f:{section}": {f"f:{name}": {} for name in body} for section, body in existing.items()
    }
    marks = (
        {}
        if owner == "them"
        else {"f:metadata": {"f:annotations": {f"f:{MARK_PREFIX}{owner}": {}}}}
    )
    managed = [{"manager": owner, "fieldsV1": {"f:spec": {"f:configuration": fields}, **marks}}]
    metadata = {"name": "kubevirt", "namespace": "kubevirt", "managedFields": managed}
    return {"metadata": metadata, "spec": {"imagePullPolicy": "Always", "configuration": existing}}


def gates(*names):
    return {"developerConfiguration": {"featureGates": list(names)}}


US = f"{MARK_PREFIX}us"
OLD = configuration(L4, (1, 7), disable_mdev=True)


def test_fields_that_are_free_or_ours_are_written():
    assert safe_to_write(OLD, live({}), US) == OLD
    assert safe_to_write(OLD, live(gates("GPU"), owner="us"), US) == OLD


def test_another_of_our_patches_is_joined_if_equal_and_never_relied_on():
    assert safe_to_write(OLD, live(OLD, owner="old-name"), US) == OLD
    with pytest.raises(Refused, match="Another KubevirtPassthrough"):
        safe_to_write(OLD, live(gates("GPU", "DisableMDEVConfiguration"), owner="other"), US)


def test_a_list_of_theirs_that_has_what_we_need_is_left_alone():
    written = safe_to_write(OLD, live(gates("Snapshot", "DisableMDEVConfiguration")), US)
    assert list(written) == ["permittedHostDevices"]


@pytest.mark.parametrize(
    ("existing", "phrase"),
    [
        (gates("Snapshot"), "them owns this field"),
        (gates(), "featureGates/-"),
        (
            {"permittedHostDevices": {"pciHostDevices": [{"pciVendorSelector": "8086:1"}]}},
            "10DE:27B8",
        ),
        (
            {"mediatedDevicesConfiguration": {"mediatedDeviceTypes": ["i915"]}},
            "disable_mdev_configuration",
        ),
    ],
)
def test_anything_that_would_displace_theirs_is_refused(existing, phrase):
    with pytest.raises(Refused, match=phrase):
        safe_to_write(OLD, live(existing), US)
