"""A Spot GPU node pool on an existing GKE Standard cluster, and the GPU Operator."""

import pulumi
from gpufleet import GcpSpotGpuPool, GpuOperatorRelease

config = pulumi.Config()

# By default a pool has 0 to 4 Spot nodes on Ubuntu, and GKE scales it.
inference = GcpSpotGpuPool(
    "inference",
    cluster_name=config.require("cluster_name"),
    location=config.require("location"),
    zones=config.require("zones").split(","),
    machine_type="g2-standard-4",  # It has one L4. An N1 type also needs a gpu_type.
    # spot=False,
    # min_size=1,
    # image="cos",
)

# Installs the GPU Operator, with the Helm values that this pool needs.
GpuOperatorRelease(
    "gpu",
    pools=[inference],
    # cuda_check=True,  # Fails `pulumi up` unless a CUDA sample runs on the GPUs.
)

# What a pod needs to run on the pool. `pulumi stack output pools` shows it.
outputs = {
    "node_selector": inference.node_selector,
    "tolerations": inference.tolerations,
    "resource_name": inference.resource_name,
}
pulumi.export("pools", {"inference": outputs})
