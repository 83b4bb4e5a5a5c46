"""GPU containers on Talos 1.12, with NVIDIA's standalone device plugin."""

import pulumi
from gpufleet import DevicePluginRelease, TalosGpuPatches

config = pulumi.Config()

# Works out the image and the machine patches. Change it to match your nodes.
workers = TalosGpuPatches(
    "workers",
    talos_version="v1.12.6",
    gpu="L4",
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

# From Talos 1.13 on, you can use GpuOperatorRelease in its place.
plugin = DevicePluginRelease("gpu", pools=[workers], context=config.require("context"))

# What a pod needs to run on the pool. Without the runtime class it gets no GPU.
outputs = {
    "node_selector": workers.node_selector,
    "tolerations": workers.tolerations,
    "resource_name": workers.resource_name,
    "runtime_class_name": plugin.runtime_class_name,
}
pulumi.export("pools", {"workers": outputs})

# Without `nodes`, apply the patches yourself. A running node gets the new image only
# when you run upgrade_command.
image = {
    "schematic": workers.schematic,
    "patches": workers.patches,
    "upgrade_command": workers.upgrade_command,
}
pulumi.export("talos", {"workers": image})
