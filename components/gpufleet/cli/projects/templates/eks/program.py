"""GPU node groups on an existing EKS cluster, and the GPU Operator."""

import pulumi
from gpufleet import EksGpuNodePool, GpuOperatorRelease

cluster_name = pulumi.Config().require("cluster_name")

# One node always runs. Without min_size, a pool starts with no nodes.
base = EksGpuNodePool(
    "base",
    cluster_name=cluster_name,
    instance_types=["g6.xlarge"],
    min_size=1,
    max_size=2,
    # By default it uses the cluster's subnets, whose zones may lack this type.
    # subnet_ids=["subnet-0123456789abcdef0"],
)

# Several instance types make Spot capacity easier to get.
burst = EksGpuNodePool(
    "burst",
    cluster_name=cluster_name,
    instance_types=["g6.xlarge", "g6.2xlarge"],
    spot=True,
    max_size=20,
)

# Installs the GPU Operator, with the Helm values that these pools need.
GpuOperatorRelease(
    "gpu",
    pools=[base, burst],
    # cuda_check=True,  # Fails `pulumi up` unless a CUDA sample runs on the GPUs.
)

# A pool at zero nodes stays empty until an autoscaler grows it, and EKS has none.
# Unless your cluster runs one, turn these lines on. It prefers the first pool.
# from gpufleet import EksClusterAutoscaler
# EksClusterAutoscaler("autoscaler", pools=[burst, base])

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
