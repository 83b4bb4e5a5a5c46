"""One GPU Operator for EKS pools that differ in their OS and their driver."""

import pulumi
from gpufleet import EksGpuNodePool, GpuOperatorRelease, Pool

cluster_name = pulumi.Config().require("cluster_name")

# Node groups that this program creates. Their images bring the driver.
al2023 = EksGpuNodePool(
    "al2023",
    cluster_name=cluster_name,
    instance_types=["g6.xlarge"],
    min_size=1,
)
bottlerocket = EksGpuNodePool(
    "bottlerocket",
    cluster_name=cluster_name,
    instance_types=["g5.xlarge"],
    image="bottlerocket",
)

# Ubuntu nodes that something else made. The operator gives each pool its own driver.
volta = Pool(
    "volta",
    "eks-ubuntu",
    gpu="V100",  # It gets driver branch 580, the last that supports it.
    os="ubuntu 22.04",
    node_selector={"eks.amazonaws.com/nodegroup": "volta"},
    taints=["nvidia.com/gpu=present:NoSchedule"],
)
hopper = Pool(
    "hopper",
    "eks-ubuntu",
    gpu="H100",
    os="ubuntu 24.04",
    node_selector={"eks.amazonaws.com/nodegroup": "hopper"},
    taints=["nvidia.com/gpu=present:NoSchedule"],
    # driver_version="580.173.02",
)

# Installs the GPU Operator, with the Helm values that these pools need.
GpuOperatorRelease(
    "gpu",
    pools=[al2023, bottlerocket, volta, hopper],
    # cuda_check=True,  # Fails `pulumi up` unless a CUDA sample runs on the GPUs.
)

# A pool at zero nodes stays empty until an autoscaler grows it, and EKS has none.
# Unless your cluster runs one, turn these lines on. It prefers the first pool.
# from gpufleet import EksClusterAutoscaler
# EksClusterAutoscaler("autoscaler", pools=[al2023, bottlerocket])

# What a pod needs to run on each pool, and the labels that the pool's nodes must have.
outputs = {
    it.name: {
        "node_selector": it.node_selector,
        "tolerations": it.tolerations,
        "resource_name": it.resource_name,
        "node_labels": it.node_labels,
    }
    for it in (al2023.pool, bottlerocket.pool, volta, hopper)
}
pulumi.export("pools", outputs)
