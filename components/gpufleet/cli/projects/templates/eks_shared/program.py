"""Three ways to share GPUs on an existing EKS cluster."""

import pulumi
from gpufleet import EksGpuNodePool, GpuOperatorRelease

cluster_name = pulumi.Config().require("cluster_name")

# Time slicing: four pods take turns on each GPU, with no memory limit between them.
notebooks = EksGpuNodePool(
    "notebooks",
    cluster_name=cluster_name,
    instance_types=["g6.xlarge"],
    min_size=1,
    sharing=4,
)

# MPS: two pods run at once, each with half of the memory.
inference = EksGpuNodePool(
    "inference",
    cluster_name=cluster_name,
    instance_types=["g6e.xlarge"],
    sharing={"mps": 2},
)

# MIG: each of the eight H100s becomes seven isolated slices.
slices = EksGpuNodePool(
    "slices",
    cluster_name=cluster_name,
    instance_types=["p5.48xlarge"],
    max_size=1,
    sharing="1g.10gb",
)

# Installs the GPU Operator, with the Helm values that these pools need.
GpuOperatorRelease(
    "gpu",
    pools=[notebooks, inference, slices],
    # cuda_check=True,  # Fails `pulumi up` unless a CUDA sample runs on the GPUs.
)

# A pool at zero nodes stays empty until an autoscaler grows it, and EKS has none.
# Unless your cluster runs one, turn these lines on. It prefers the first pool.
# from gpufleet import EksClusterAutoscaler
# EksClusterAutoscaler("autoscaler", pools=[notebooks, inference, slices])

# What a pod needs to run on each pool. `pulumi stack output pools` shows it.
outputs = {
    it.pool.name: {
        "node_selector": it.node_selector,
        "tolerations": it.tolerations,
        "resource_name": it.resource_name,
        "count_per_node": it.count_per_node,
    }
    for it in (notebooks, inference, slices)
}
pulumi.export("pools", outputs)
