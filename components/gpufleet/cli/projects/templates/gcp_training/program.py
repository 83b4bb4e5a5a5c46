"""A node pool with RDMA, for multi-node training on GKE with Dataplane V2."""

import pulumi
from gpufleet import GcpSpotGpuPool, GpuOperatorRelease

config = pulumi.Config()

train = GcpSpotGpuPool(
    "train",
    cluster_name=config.require("cluster_name"),
    location=config.require("location"),
    zones=[config.require("zone")],
    machine_type="a3-ultragpu-8g",
    max_size=16,
    rdma=True,
    reservation=config.require("reservation"),
    # flex_start=True,  # In place of a reservation.
    # gke_driver="default",  # Uses GKE's own driver and device plugin.
    # protect_workloads=True,  # Also guards against `pulumi destroy`.
)

# Installs the GPU Operator, and Google's libraries for RDMA.
GpuOperatorRelease(
    "gpu",
    pools=[train],
    # cuda_check=True,  # Fails `pulumi up` unless a CUDA sample runs on the GPUs.
)

# What a pod needs. pod_spec takes a whole node; add your image to it.
# Create claim_template in the pod's namespace first.
outputs = {
    "node_selector": train.node_selector,
    "tolerations": train.tolerations,
    "resource_name": train.resource_name,
    "resource_limits": train.resource_limits,
    "pod_spec": train.pod_spec,
    "claim_template": train.claim_template,
}
pulumi.export("pools", {"train": outputs})
