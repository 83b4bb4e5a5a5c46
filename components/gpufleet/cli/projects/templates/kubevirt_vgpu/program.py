"""GPUs for containers, whole GPUs for VMs and vGPUs, on a cluster with KubeVirt."""

import pulumi
from gpufleet import GpuOperatorRelease, KubevirtPassthrough, Pool

config = pulumi.Config()
context = config.require("context")

# A Pool describes nodes, and creates nothing. Change these to match yours.
containers = Pool("containers", "kubeadm", gpu="L4")
passthrough = Pool("passthrough", "kubeadm", gpu="L40S", workload="vm-passthrough")
vgpu = Pool(
    "vgpu",
    "kubeadm",
    gpu="A10",
    workload="vm-vgpu",
    os="ubuntu 22.04",  # NVIDIA supports vGPU hosts only on kernels before 6.0.
    vgpu_profile="A10-12Q",
    vgpu_manager_image=config.require("vgpu_manager_image"),
)
pools = [containers, passthrough, vgpu]

# Installs the GPU Operator, with the Helm values that these pools need.
GpuOperatorRelease(
    "gpu",
    pools=pools,
    context=context,
    # image_pull_secrets=["my-registry"],
    # cuda_check=True,  # Fails `pulumi up` unless a CUDA sample runs on the GPUs.
)

# Lets KubeVirt give these GPUs to VMs.
kubevirt = KubevirtPassthrough(
    "kubevirt",
    pools=pools,
    context=context,
    kubevirt_version="v1.9.0",
    # The VMs' licence, from `pulumi config set --secret vgpu_token < token.tok`:
    # vgpu_license={"client_token": config.require_secret("vgpu_token")},
)

# What a pod needs to run on the container pool, and the fields to merge into a VM.
outputs = {
    "node_selector": containers.node_selector,
    "tolerations": containers.tolerations,
    "resource_name": containers.resource_name,
}
pulumi.export("pools", {"containers": outputs})
pulumi.export("vm_snippets", kubevirt.vm_snippets)

# The labels that each pool's nodes must have.
pulumi.export("node_labels", {it.name: it.node_labels for it in pools})
