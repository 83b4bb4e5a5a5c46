"""The GPU Operator, for nodes that something else made."""

import pulumi
from gpufleet import GpuOperatorRelease, Pool

# A Pool describes nodes, and creates nothing. Change this one to match yours.
spot = Pool(
    "spot",
    "aks",  # The platform. Others are kubeadm, eks-ubuntu, k0s and microk8s.
    gpu="T4",
    # Labels that pick out these nodes. Without it, label them gpufleet.io/pool=spot.
    node_selector={"kubernetes.azure.com/agentpool": "gpuspot"},
    # Every taint that the nodes have.
    taints=["kubernetes.azure.com/scalesetpriority=spot:NoSchedule"],
    # If the hosts bring their own:
    # host_driver=True,
    # host_toolkit=True,
)

# Installs the GPU Operator, with the Helm values that this pool needs.
GpuOperatorRelease(
    "gpu",
    pools=[spot],
    context=pulumi.Config().require("context"),
    # cuda_check=True,  # Fails `pulumi up` unless a CUDA sample runs on the GPUs.
)

# What a pod needs to run on the pool, and the labels that its nodes must have.
outputs = {
    "node_selector": spot.node_selector,
    "tolerations": spot.tolerations,
    "resource_name": spot.resource_name,
    "node_labels": spot.node_labels,
}
pulumi.export("pools", {"spot": outputs})
