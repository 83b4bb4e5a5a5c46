"""What stands in KubeVirt's way is found before anything changes."""

import pulumi
import pytest

from gpufleet import GpuOperatorRelease, KubevirtPassthrough, Pool, TalosGpuPatches, testing
from gpufleet.core.kube.objects import manifest
from support import summary
from support.fake_cluster import FakeCluster, preview, unknown, update

MISSING = ("kubevirt-missing", "error", "kubevirt_name")
MAY_BE_MISSING = ("kubevirt-missing", "warning", "kubevirt_name")
VMS = Pool("vms", "kubeadm", gpu="A30", workload="vm-passthrough")


def kubevirt(name="kubevirt", namespace="kubevirt", **configuration):
    spec = {"imagePullPolicy": "Always", "configuration": configuration}
    return manifest("kubevirt.io/v1", "KubeVirt", name, namespace, spec=spec)


def cluster_with(*objects):
    return FakeCluster([]).add(*objects)


def passthrough(pools=(VMS,), after=None, **settings):
    opts = pulumi.ResourceOptions(depends_on=after)
    usual = {"pools": pools, "kubevirt_version": "v1.9.0", "context": "c"}
    return KubevirtPassthrough("kv", opts, **usual | settings)


def whole_stack():
    vms = TalosGpuPatches(
        "vms",
        talos_version="v1.13.7",
        mode="passthrough",
        gpu="L4",
        pci_addresses=["0000:01:00.0"],
        nodes=[{"address": "192.0.2.1", "base_configuration": "machine: {type: worker}"}],
        client_configuration={"ca_certificate": "a", "client_certificate": "b", "client_key": "c"},
    )
    GpuOperatorRelease("gpu", pools=[vms], context="c")
    passthrough([vms])


@pytest.mark.parametrize("run", [preview, update])
def test_without_kubevirt_no_resource_of_the_stack_is_touched(run):
    result = run(whole_stack, None, cluster_with())
    assert summary(result.findings) == [MISSING]
    assert [it.name for it in result.resources if it.is_custom] == []


def test_with_kubevirt_nothing_is_found():
    result = preview(whole_stack, None, cluster_with(kubevirt()))
    assert (result.findings, len(result.of_type("ConfigurationApply"))) == ([], 1)


def test_the_fix_names_what_the_cluster_has_instead():
    name, namespace = "kubevirt-kubevirt-hyperconverged", "openshift-cnv"
    (finding,) = preview(passthrough, None, cluster_with(kubevirt(name, namespace))).errors
    assert finding.fix == f"Set kubevirt_name to {name} and namespace to {namespace}."
    only_the_operator = cluster_with()
    only_the_operator.objects["/apis/hco.kubevirt.io"] = {"kind": "APIGroup"}
    (finding,) = preview(passthrough, None, only_the_operator).errors
    assert "Create the HyperConverged resource" in finding.fix


def test_hyperconverged_and_other_owners_stop_the_preview_too():
    managed = kubevirt()
    managed["metadata"]["labels"] = {"app.kubernetes.io/managed-by": "hco-operator"}
    (finding,) = preview(passthrough, None, cluster_with(managed)).errors
    assert (finding.rule, "10DE:20B7" in finding.fix) == ("kubevirt-managed", True)
    theirs = kubevirt(permittedHostDevices={"pciHostDevices": [{"pciVendorSelector": "8086:1"}]})
    (finding,) = preview(passthrough, None, cluster_with(theirs)).errors
    assert "owns this field" in finding.message


def after_an_installer():
    passthrough(after=[pulumi.CustomResource("test:index:Installer", "installer")])


def test_what_the_component_depends_on_may_yet_install_it():
    assert summary(preview(after_an_installer, None, cluster_with()).findings) == [MAY_BE_MISSING]
    assert summary(update(after_an_installer, None, cluster_with()).findings) == [MISSING]


def test_the_update_looks_again_once_that_is_deployed():
    class Installing(FakeCluster):
        def items(self, path, **query):
            found = [*super().items(path, **query)]
            if path.endswith("/kubevirts"):
                self.add(kubevirt())
            return iter(found)

    assert update(after_an_installer, None, Installing([])).findings == []


def test_a_cluster_that_cannot_be_read_or_is_yet_to_be_made_is_not_refused():
    down = cluster_with()
    down.is_down = True
    assert [it.rule for it in preview(passthrough, None, down).findings] == ["update-unchecked"]
    assert preview(lambda: passthrough(kubeconfig=unknown()), None, cluster_with()).errors == []


def test_a_deployed_component_is_stopped_only_by_an_edit_that_needs_kubevirt():
    deployed = testing.run(passthrough)
    gate = deployed.one("KubevirtGate").inputs
    gate["wanted"] = gate["configuration"]
    unchanged = preview(passthrough, deployed, cluster_with())
    assert (unchanged.errors, MAY_BE_MISSING in summary(unchanged.findings)) == ([], True)
    edited = preview(lambda: passthrough(kubevirt_version="v1.7.0"), deployed, cluster_with())
    assert summary(edited.errors) == [MISSING]


def test_a_vm_gets_the_hosts_address_width_and_keeps_its_own_firmware():
    profile = {"vgpu_profile": "A10-24Q", "vgpu_manager_image": "my.test/manager:580.95.02"}
    pools = [VMS, Pool("vgpu", "kubeadm", os="ubuntu 22.04", workload="vm-vgpu", **profile)]
    result = testing.run(lambda: pulumi.export("vms", passthrough(pools).vm_snippets))
    domains = [it["spec"]["template"]["spec"]["domain"] for it in result.outputs["vms"].values()]
    assert [it["cpu"] for it in domains] == [{"model": "host-passthrough"}] * 2
    assert not any("firmware" in it for it in domains)
