"""Other owners' gates and devices, against the real API server's field ownership."""

import pytest

from gpufleet.core.kube.objects import manifest
from sandbox.processes import output_of
from sandbox.rehearsal import OTHERS_GATES, install_kubevirt
from sandbox.rig import running_rig
from sandbox.tools import SandboxError

pytestmark = pytest.mark.sandbox

PATH = "/apis/kubevirt.io/v1/namespaces/kubevirt/kubevirts/kubevirt"
THEIR_DEVICE = {"pciVendorSelector": "8086:6F54", "resourceName": "intel.com/qat"}
PROGRAM = """
from gpufleet import KubevirtPassthrough, Pool
pool = Pool("vms", "talos", workload="vm-passthrough", gpu="L4")
KubevirtPassthrough("kv", pools=[pool], kubevirt_version={version!r}, context="sandbox")
"""


@pytest.fixture(scope="module")
def rig():
    with running_rig() as running:
        install_kubevirt(running.cluster)
        yield running


@pytest.fixture
def stack_for(rig, request):
    def make(version, configuration):
        rig.cluster.kubectl("delete", "kubevirt", "--all", "--namespace=kubevirt")
        if configuration is not None:
            spec = {"configuration": configuration} if configuration else {}
            rig.cluster.apply(
                manifest("kubevirt.io/v1", "KubeVirt", "kubevirt", "kubevirt", spec=spec)
            )
        stack = rig.project("kv", request.node.originalname[:90].replace("_", "-"))
        (stack.folder / "__main__.py").write_text(PROGRAM.format(version=version))
        return stack

    return make


def live(rig):
    return rig.cluster.api.get(PATH)["spec"].get("configuration", {})


def refused(stack):
    with pytest.raises(SandboxError) as failure:
        stack.up()
    assert "Traceback" not in str(failure.value)
    return str(failure.value)


def run_the_suggested_commands(rig, message):
    commands = {
        line.partition("By hand: ")[2] for line in message.splitlines() if "By hand: " in line
    }
    for command in commands:
        output_of(["sh", "-c", command], rig.cluster.env)


def test_lists_of_theirs_stop_the_update_until_they_hold_ours_and_then_survive(rig, stack_for):
    theirs = {
        "developerConfiguration": {"featureGates": OTHERS_GATES},
        "permittedHostDevices": {"pciHostDevices": [THEIR_DEVICE]},
    }
    stack = stack_for("v1.7.0", theirs)
    message = refused(stack)
    assert "cluster-admin owns this field" in message
    assert live(rig) == theirs

    run_the_suggested_commands(rig, message)
    stack.up()
    assert stack.pending() == []
    stack.destroy()
    assert live(rig)["developerConfiguration"]["featureGates"] == [
        *OTHERS_GATES,
        "DisableMDEVConfiguration",
    ]
    assert THEIR_DEVICE in live(rig)["permittedHostDevices"]["pciHostDevices"]


def test_an_empty_resource_gets_the_gates_and_loses_them_again(rig, stack_for):
    stack = stack_for("v1.3.1", {})
    run_the_suggested_commands(rig, refused(stack))
    stack.up()
    assert live(rig)["developerConfiguration"]["featureGates"] == [
        "GPU",
        "DisableMDEVConfiguration",
    ]
    stack.destroy()
    assert live(rig) == {}


def test_a_device_added_by_hand_to_our_list_survives_destroy(rig, stack_for):
    stack = stack_for("v1.9.0", {"developerConfiguration": {"featureGates": OTHERS_GATES}})
    stack.up()
    devices = [*live(rig)["permittedHostDevices"]["pciHostDevices"], THEIR_DEVICE]
    rig.cluster.api.patch(
        PATH, {"spec": {"configuration": {"permittedHostDevices": {"pciHostDevices": devices}}}}
    )
    stack.destroy()
    assert THEIR_DEVICE in live(rig)["permittedHostDevices"]["pciHostDevices"]


def test_a_new_name_or_provider_keeps_the_devices(rig, stack_for):
    stack = stack_for("v1.9.0", {"developerConfiguration": {"featureGates": OTHERS_GATES}})
    stack.up()
    before = live(rig)
    program = stack.folder / "__main__.py"
    original = program.read_text()
    mine = 'pulumi_kubernetes.Provider("mine", kubeconfig="", context="sandbox")'
    for start in ('"renamed"', f'"renamed", pulumi.ResourceOptions(provider={mine})'):
        program.write_text("import pulumi, pulumi_kubernetes\n" + original.replace('"kv"', start))
        stack.up()
        assert live(rig) == before


def test_a_missing_kubevirt_fails_the_preview(stack_for):
    with pytest.raises(SandboxError, match=r"\[kubevirt-missing\].*resource kubevirt/kubevirt"):
        stack_for("v1.9.0", None).pending()


def test_a_resource_that_hyperconverged_manages_is_refused_until_it_has_the_devices(rig, stack_for):
    stack = stack_for("v1.9.0", {"developerConfiguration": {"featureGates": OTHERS_GATES}})
    managed = {"labels": {"app.kubernetes.io/managed-by": "hco-operator"}}
    rig.cluster.api.patch(PATH, {"metadata": managed})
    before = live(rig)
    message = refused(stack)
    assert "[kubevirt-managed]" in message
    assert '"pciDeviceSelector": "10DE:27B8"' in message
    assert "kubectl -n kubevirt patch kubevirt" not in message
    assert live(rig) == before

    device = {
        "pciVendorSelector": "10DE:27B8",
        "resourceName": "nvidia.com/AD104GL_L4",
        "externalResourceProvider": True,
    }
    reconciled = {
        "permittedHostDevices": {"pciHostDevices": [device]},
        "developerConfiguration": {"featureGates": [*OTHERS_GATES, "DisableMDEVConfiguration"]},
    }
    rig.cluster.api.patch(PATH, {"spec": {"configuration": reconciled}})
    stack.up()
    assert live(rig) == reconciled
