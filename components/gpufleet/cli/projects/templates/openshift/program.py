"""A GPU worker pool on Red Hat OpenShift on IBM Cloud, and the GPU Operator."""

import pulumi
from gpufleet import GpuOperatorRelease, IbmGpuWorkerPool

config = pulumi.Config()

# On any other OpenShift, import Pool and describe the nodes in place of this:
# l4 = Pool("l4", "openshift", gpu="L4")
l4 = IbmGpuWorkerPool(
    "l4",
    cluster_name=config.require("cluster_name"),
    vpc_id=config.require("vpc_id"),
    zones={config.require("zone"): config.require("subnet_id")},
    flavor="gx3.16x80.l4",
    size_per_zone=1,
)

# Installs Node Feature Discovery and the GPU Operator through OLM.
GpuOperatorRelease(
    "gpu",
    pools=[l4],
    context=config.require("context"),
    # existing_nfd=True,  # If the cluster has Node Feature Discovery already.
    # cuda_check=True,  # Fails `pulumi up` unless a CUDA sample runs on the GPUs.
)

# What a pod needs to run on the pool. `pulumi stack output pools` shows it.
outputs = {
    "node_selector": l4.node_selector,
    "tolerations": l4.tolerations,
    "resource_name": l4.resource_name,
}
pulumi.export("pools", {"l4": outputs})
