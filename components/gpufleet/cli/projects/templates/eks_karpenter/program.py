"""GPU nodes on demand, on an EKS cluster that already runs Karpenter."""

import pulumi
from gpufleet import GpuOperatorRelease, KarpenterGpuNodePool

config = pulumi.Config()

# Karpenter starts a node when a pod needs one, and removes it once it is empty.
gpus = KarpenterGpuNodePool(
    "gpus",
    cluster_name=config.require("cluster_name"),
    node_role=config.require("node_role"),
    ami_version=config.require("ami_version"),
    instance_types=["g5", "g6"],
    capacity_types=["spot", "on-demand"],  # Spot where there is some.
    gpu_limit=8,
)

# Installs the GPU Operator, with the Helm values that this pool needs.
GpuOperatorRelease(
    "gpu",
    pools=[gpus],
    # cuda_check=True,  # Fails `pulumi up` unless a CUDA sample runs on the GPUs.
)

# What a pod needs to run on the pool. `pulumi stack output pools` shows it.
outputs = {
    "node_selector": gpus.node_selector,
    "tolerations": gpus.tolerations,
    "resource_name": gpus.resource_name,
}
pulumi.export("pools", {"gpus": outputs})
