"""GPU node pools on an existing AKS cluster, and the GPU Operator."""

import pulumi
from gpufleet import AksGpuNodePool, GpuOperatorRelease

config = pulumi.Config()
cluster_name = config.require("cluster_name")
resource_group = config.require("resource_group")

# One node always runs. Without min_size, a pool scales to zero.
base = AksGpuNodePool(
    "base",
    cluster_name=cluster_name,
    resource_group=resource_group,
    vm_size="Standard_NC4as_T4_v3",
    min_size=1,
    max_size=2,
)

# It starts empty, and AKS adds nodes when pods need them.
burst = AksGpuNodePool(
    "burst",
    cluster_name=cluster_name,
    resource_group=resource_group,
    vm_size="Standard_NC24ads_A100_v4",
    spot=True,
    max_size=10,
    # zones=["1", "2"],
)

# Installs the GPU Operator, with the Helm values that these pools need.
GpuOperatorRelease(
    "gpu",
    pools=[base, burst],
    # cuda_check=True,  # Fails `pulumi up` unless a CUDA sample runs on the GPUs.
)

# What a pod needs to run on each pool. `pulumi stack output pools` shows it.
outputs = {
    it.pool.name: {
        "node_selector": it.node_selector,
        "tolerations": it.tolerations,
        "resource_name": it.resource_name,
    }
    for it in (base, burst)
}
pulumi.export("pools", outputs)
