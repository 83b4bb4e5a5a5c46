"""A node group with EFA, for multi-node training on an existing EKS cluster."""

import pulumi
from gpufleet import EksGpuNodePool, GpuOperatorRelease

config = pulumi.Config()

# As written, this starts no node. Set min_size, or turn the autoscaler on.
train = EksGpuNodePool(
    "train",
    cluster_name=config.require("cluster_name"),
    instance_types=["p5.48xlarge"],
    # min_size=2,
    max_size=16,
    subnet_ids=[config.require("subnet_id")],
    efa=True,
    local_nvme=True,
    # A reservation is billed whether or not its nodes run.
    # capacity_reservation_id="cr-0123456789abcdef0",
    # capacity_block=True,
    # release_version="1.34.1-20260801",  # Pins the AMI version, and so the driver.
    # node_repair=True,
    # protect_workloads=True,  # Also guards against `pulumi destroy`.
)

# Installs the GPU Operator, and the device plugin for EFA.
GpuOperatorRelease(
    "gpu",
    pools=[train],
    # cuda_check=True,  # Fails `pulumi up` unless a CUDA sample runs on the GPUs.
)

# A pool at zero nodes stays empty until an autoscaler grows it, and EKS has none.
# Unless your cluster runs one, turn these lines on.
# from gpufleet import EksClusterAutoscaler
# EksClusterAutoscaler("autoscaler", pools=[train])

# What a pod needs. pod_spec takes a whole node; add your image to it.
outputs = {
    "node_selector": train.node_selector,
    "tolerations": train.tolerations,
    "resource_name": train.resource_name,
    "resource_limits": train.resource_limits,
    "pod_spec": train.pod_spec,
}
pulumi.export("pools", {"train": outputs})
