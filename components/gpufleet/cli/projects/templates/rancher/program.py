"""The GPU Operator on k3s, RKE2 or RKE."""

import pulumi
from gpufleet import GpuPolicyAdapter

adapter = GpuPolicyAdapter(
    "gpu",
    context=pulumi.Config().require("context"),
    kubernetes_provider="rke2",  # Or k3s, or rke.
    container_runtime="containerd",
    # Change these to match your nodes. Without pools, all GPU nodes form one pool.
    pools={"gpus": {"gpu": "L4"}},
    # template={"dcgm": {"enabled": True}},  # Part of a ClusterPolicy's spec.
    # cuda_check=True,  # Fails `pulumi up` unless a CUDA sample runs on the GPUs.
)

# What a pod needs to run on each pool, and the labels that the pool's nodes must have.
outputs = {
    it.name: {
        "node_selector": it.node_selector,
        "tolerations": it.tolerations,
        "resource_name": it.resource_name,
        "node_labels": it.node_labels,
    }
    for it in adapter.pools
}
pulumi.export("pools", outputs)
