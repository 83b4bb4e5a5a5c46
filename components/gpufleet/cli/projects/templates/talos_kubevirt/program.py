"""GPU containers and passthrough VMs on Talos 1.13 or newer, with KubeVirt."""

import pulumi
from gpufleet import GpuOperatorRelease, KubevirtPassthrough, TalosGpuPatches

config = pulumi.Config()
context = config.require("context")
talos_version = "v1.13.7"

# These work out each pool's image and machine patches. Change them to match your nodes.
containers = TalosGpuPatches(
    "containers",
    talos_version=talos_version,
    gpu="L40S",
    # To have gpufleet apply the patches, give each node's configuration as it was
    # before any GPU patch, and the credentials. The new image has only the extensions
    # that you list.
    # nodes=[
    #     {
    #         "address": "192.0.2.11",
    #         "base_configuration": config.require_secret("worker_configuration"),
    #     },
    # ],
    # client_configuration=config.require_secret_object("talos_client"),
    # extra_extensions=["siderolabs/iscsi-tools"],
)
vms = TalosGpuPatches(
    "vms",
    talos_version=talos_version,
    mode="passthrough",
    # Every GPU of the node. `talosctl get pcidevices` lists them.
    pci_addresses=["0000:01:00.0", "0000:11:00.0"],
    pci_ids=["10de:2bb5"],
)
pools = [containers, vms]

# Installs the GPU Operator, with the Helm values that these pools need.
GpuOperatorRelease("gpu", pools=pools, context=context)

# Lets KubeVirt give these GPUs to VMs.
kubevirt = KubevirtPassthrough(
    "kubevirt",
    pools=pools,
    context=context,
    kubevirt_version="v1.9.0",
)

# What a pod needs to run on the container pool, and the fields to merge into a VM.
outputs = {
    "node_selector": containers.node_selector,
    "tolerations": containers.tolerations,
    "resource_name": containers.resource_name,
}
pulumi.export("pools", {"containers": outputs})
pulumi.export("vm_snippets", kubevirt.vm_snippets)

# Without `nodes`, apply the patches yourself. A running node gets the new image only
# when you run upgrade_command.
images = {
    it.pool.name: {
        "schematic": it.schematic,
        "patches": it.patches,
        "upgrade_command": it.upgrade_command,
    }
    for it in pools
}
pulumi.export("talos", images)
