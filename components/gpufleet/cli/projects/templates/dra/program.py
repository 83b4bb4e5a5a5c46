"""The GPU Operator with dynamic resource allocation, for nodes made elsewhere."""

import pulumi
from gpufleet import GpuOperatorRelease, Pool

# A Pool describes nodes, and creates nothing. Change these to match yours.
serve = Pool("serve", "kubeadm", gpu="L4", gpu_count=1)
train = Pool(
    "train",
    "kubeadm",
    gpu="H100",
    gpu_count=2,
    driver_version="580.173.02",
    taints=["team=ml:NoSchedule"],
)

# This needs Kubernetes 1.34.2 or newer, and a container runtime with CDI.
GpuOperatorRelease(
    "gpu",
    pools=[serve, train],
    context=pulumi.Config().require("context"),
    allocation="dra",
    # NVIDIA calls this mode experimental. Once you have tried it, end the warning:
    # waive=["dra-experimental"],
    # cuda_check=True,  # Fails `pulumi up` unless a CUDA sample runs on the GPUs.
)

# Create gpu_claim_template in a pod's namespace, and add your image to claim_pod_spec.
# The pool's nodes must have the node_labels.
outputs = {
    it.name: {
        "node_selector": it.node_selector,
        "tolerations": it.tolerations,
        "gpu_claim_template": it.gpu_claim_template,
        "claim_pod_spec": it.claim_pod_spec,
        "node_labels": it.node_labels,
    }
    for it in (serve, train)
}
pulumi.export("pools", outputs)
